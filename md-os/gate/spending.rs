//! Holds a budget to the policy's `limits`, and sets aside what an attempt may spend of the day's totals.

use std::fmt::Display;

use mdos_ledger::AgentName;
use mdos_ledger::event::{Amount, Amounts, Basis, Check, Meter};
use mdos_ledger::occasion::Cause;
use mdos_ledger::state::Totals;
use mdos_workspace::agents::Authority;
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::built_in::BuiltIn;

use super::{Case, denied};
use crate::plan::{Hold, Purpose};

#[derive(Clone, Default)]
pub struct Allowance {
    /// The intent's, with the policy's ceilings for what that leaves open.
    pub budget: Budget,
    pub reserved: Amounts,
    /// The meters on which silence does not mean that nothing was spent.
    pub presumed: Vec<Meter>,
    /// A daily total counts it, so it must leave entries.
    pub is_counted: bool,
    /// It fits only if attempts that are running spend less than they reserved, so it must wait for their end.
    pub is_crowded: bool,
}

/// A daily total, and how much of it is gone.
struct Cap {
    name: String,
    total: Amount,
    spent: Amount,
    reserved: Amount,
}

impl Case<'_> {
    /// An error is a denial.
    pub(super) fn budget(&self) -> Result<Budget, String> {
        let mut budget = self.due.intent.contract.budget.clone();
        for (&limit, (ceiling, file)) in &self.policy.front.limits {
            if self.due.purpose == Purpose::Talk {
                budget.narrow(limit, *ceiling);
            } else if let Some(asked) = budget.get(limit).filter(|asked| asked > ceiling) {
                let (asked, ceiling) = (limit.show(asked), limit.show(*ceiling));
                return Err(format!(
                    "its `budget.{limit}` of {asked} is above the limit of {ceiling} in {file}; lower it"
                ));
            }
            budget.lower_to(limit, *ceiling);
        }
        Ok(budget)
    }

    pub(super) fn allowance(&self, budget: Budget, agent: Option<&Authority<'_>>) -> Result<Allowance, Hold> {
        let mut allowance = Allowance { budget, ..Allowance::default() };
        if self.due.purpose == Purpose::Talk {
            return self.talk_allowance(allowance, agent);
        } else if self.due.occasion.cause == Cause::Accept || self.due.purpose != Purpose::Run {
            return Ok(allowance);
        }
        for Cap { name, total, spent, .. } in self.caps(Limit::Runs, &allowance.budget, agent) {
            if spent.floor() >= total.floor() {
                return Err(Hold::waiting(Check::State, format!("{name} allows {total}, and today's are used up")));
            }
            allowance.is_counted = true;
        }
        Limit::METERED
            .into_iter()
            .try_for_each(|(limit, meter)| self.reserve(limit, meter, &mut allowance, agent))
            .map(|()| allowance)
    }

    /// A conversation stops by itself, so it is given what is left, where an operation would wait for its budget to fit.
    fn talk_allowance(&self, mut allowance: Allowance, agent: Option<&Authority<'_>>) -> Result<Allowance, Hold> {
        let is_free = matches!(self.due.intent.built_in.as_deref(), Some(BuiltIn::Llm(llm)) if llm.model.is_free());
        for (limit, meter) in Limit::METERED.into_iter().filter(|(limit, _)| !(is_free && *limit == Limit::Cost)) {
            for Cap { name, total, spent, .. } in self.caps(limit, &allowance.budget, agent) {
                if spent >= total {
                    return Err(Hold::waiting(Check::State, format!("{name} allows {total}, and today's is used up")));
                }
                allowance.budget.narrow(limit, total.minus(spent));
            }
            allowance.reserved.extend(allowance.budget.get(limit).map(|most| (meter, most)));
            allowance.presumed.push(meter);
        }
        Ok(allowance)
    }

    fn reserve(
        &self,
        limit: Limit,
        meter: Meter,
        allowance: &mut Allowance,
        agent: Option<&Authority<'_>>,
    ) -> Result<(), Hold> {
        let (intent, contract) = (&self.due.intent, &self.due.intent.contract);
        let last = self.state.spending.last_reported(&intent.id, meter);
        let is_declared = contract
            .budget
            .get(limit)
            .or(contract.budget.get(Limit::DailyCost).filter(|_| meter == Meter::Cost))
            .is_some();
        let is_model = intent.basis() == Basis::Inferred;
        let is_presumed = is_declared || last.is_some() || is_model || self.needs.is_online();
        // A job with no way out has nothing to pay with, unless it says so itself.
        let is_mute = contract.blocks.run.as_ref().is_some_and(|run| !run.code.contains("MDOS_USAGE"));
        if !is_presumed && (is_mute || intent.built_in.is_some()) {
            return Ok(());
        }
        let (caps, bound) = (self.caps(limit, &allowance.budget, agent), allowance.budget.get(limit));
        let (least, left) =
            (caps.iter().map(|cap| cap.total).min(), caps.iter().map(|cap| cap.total.minus(cap.spent)).min());
        // With no bound, its last run is the best guess. With none of that either, it may take all that is left.
        let Some(needed) = bound.or(last.zip(least).map(|(last, least)| last.min(least))).or(left) else {
            return Ok(());
        };
        for Cap { name, total, spent, reserved } in caps {
            if needed > total {
                return Err(denied(format!(
                    "its `budget.{limit}` of {needed} can never fit {name}, which allows {total}; lower it"
                )));
            } else if needed > Amount::ZERO && spent.plus(needed) > total || bound.is_none() && spent >= total {
                let hint = if self.state.spending.on(self.today).estimated {
                    format!(
                        "; a job that has no `budget.{limit}` and reports none is taken to spend it all, so give a free one `{limit}: 0`"
                    )
                } else {
                    String::new()
                };
                return Err(Hold::waiting(
                    Check::State,
                    format!("{name} allows {total}, and too little of today's is left{hint}"),
                ));
            }
            allowance.is_crowded |= needed > Amount::ZERO && spent.plus(reserved).plus(needed) > total;
            allowance.is_counted |= needed > Amount::ZERO;
        }
        allowance.reserved.insert(meter, needed);
        allowance.presumed.extend(is_presumed.then_some(meter));
        Ok(())
    }

    /// The root's, the intent's own, and those of the agent that asks and of its parents.
    fn caps(&self, limit: Limit, budget: &Budget, agent: Option<&Authority<'_>>) -> Vec<Cap> {
        let (spending, meter) =
            (&self.state.spending, Limit::METERED.into_iter().find(|(own, _)| *own == limit).map(|(_, meter)| meter));
        let figure = |totals: Totals| meter.map_or(Amount::whole(totals.runs), |meter| totals.of(meter));
        let cap = |file: &dyn Display, total, settled: Amount, counts: &dyn Fn(Option<&AgentName>) -> bool| {
            let talking =
                self.talks.iter().filter(|(agent, _)| counts(Some(agent))).filter_map(|(_, spent)| spent.get(&meter?));
            let reserved = meter.map_or(Amount::ZERO, |meter| spending.reserved(meter, self.today, counts));
            Cap {
                name: format!("`daily.{limit}` in {file}"),
                total,
                spent: talking.copied().fold(settled, Amount::plus),
                reserved,
            }
        };
        let of_root = self
            .policy
            .front
            .daily
            .get(&limit)
            .map(|(total, file)| cap(file, *total, figure(spending.on(self.today)), &|_| true));
        let of_agents = agent.iter().flat_map(|agent| &agent.descriptors).filter_map(|descriptor| {
            let (total, family) = (descriptor.daily.get(limit)?, self.agents.family(&descriptor.name));
            let settled =
                family.iter().map(|name| figure(spending.of_agent(name, self.today))).fold(Amount::ZERO, Amount::plus);
            Some(cap(&descriptor.file.path, total, settled, &|name| name.is_some_and(|name| family.contains(name))))
        });
        // An intent never overlaps itself, so nothing of its own is reserved.
        let own = budget
            .get(Limit::DailyCost)
            .filter(|_| limit == Limit::Cost && self.due.purpose == Purpose::Run)
            .map(|total| Cap {
                name: "`budget.daily_cost`".to_owned(),
                total,
                spent: spending.cost_of(&self.due.intent.id, self.today),
                reserved: Amount::ZERO,
            });
        of_root.into_iter().chain(own).chain(of_agents).collect()
    }
}
