//! Checks a budget against the policy's `limits`, and reserves an attempt's share of the daily totals.

use std::collections::BTreeMap;
use std::fmt::Display;

use mdos_ledger::AgentName;
use mdos_ledger::event::{Amount, Amounts, Basis, Meter};
use mdos_ledger::occasion::Cause;
use mdos_ledger::state::Totals;
use mdos_workspace::agents::Authority;
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::models::Model;
use mdos_workspace::policy::Policy;

use super::GateInput;
use crate::hold::Hold;
use crate::plan::Purpose;

#[derive(Clone, Default)]
pub struct Allowance {
    /// The intent's budget, with the policy's ceilings filled in for the limits that it leaves unset.
    pub budget: Budget,
    pub reserved: Amounts,
    /// The meters that are charged the reserved amount if the job reports no figure for them.
    pub charged_if_unreported: Vec<Meter>,
    /// For each limit in `budget` that is only what is left of a daily total, that total.
    pub daily_caps: BTreeMap<Limit, DailyCap>,
    /// The attempt counts towards a daily total, so it must be recorded in the ledger.
    pub is_counted: bool,
    /// The attempt fits only if running attempts spend less than they reserved, so it must wait for them to end.
    pub must_wait_for_running: bool,
}

/// A daily total, and how much of it is spent or reserved.
#[derive(Clone, Debug, PartialEq)]
pub struct DailyCap {
    pub limit: Limit,
    pub total: Amount,
    /// The policy file or agent descriptor that sets the total. `None` for the intent's own `budget.daily_cost`.
    file: Option<String>,
    spent: Amount,
    reserved: Amount,
}

impl Display for DailyCap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.file {
            Some(file) => write!(f, "`daily.{}` in {file}", self.limit),
            None => f.write_str("`budget.daily_cost`"),
        }
    }
}

impl Allowance {
    /// The setting from which a limit comes, for a message.
    pub fn source_of(&self, limit: Limit) -> String {
        match self.daily_caps.get(&limit) {
            Some(cap) => format!("what was left of {cap}"),
            None => format!("`budget.{limit}`"),
        }
    }
}

pub(super) fn above_limit(budget: &Budget, policy: &Policy) -> Option<Hold> {
    policy.front.limits.iter().find_map(|(&limit, (ceiling, file))| {
        let asked = budget.get(limit).filter(|asked| asked > ceiling)?;
        Some(Hold::BudgetAboveLimit { limit, asked, ceiling: *ceiling, file: file.clone() })
    })
}

impl GateInput<'_> {
    /// The intent's budget, within the policy's `limits`.
    pub(super) fn budget(&self) -> Result<Budget, Hold> {
        let mut budget = self.due.intent.contract.budget.clone();
        let is_conversation = self.due.purpose == Purpose::Conversation;
        if let Some(hold) = above_limit(&budget, self.policy).filter(|_| !is_conversation) {
            return Err(hold);
        }
        for (&limit, (ceiling, _)) in &self.policy.front.limits {
            if is_conversation {
                budget.narrow(limit, *ceiling);
            }
            budget.lower_to(limit, *ceiling);
        }
        Ok(budget)
    }

    pub(super) fn allowance(&self, budget: Budget, agent: Option<&Authority<'_>>) -> Result<Allowance, Hold> {
        let mut allowance = Allowance { budget, ..Allowance::default() };
        if self.due.purpose == Purpose::Conversation {
            return self.conversation_allowance(allowance, agent);
        } else if self.due.occasion.cause == Cause::Accept || self.due.purpose != Purpose::Run {
            return Ok(allowance);
        }
        for cap in self.caps(Limit::Runs, &allowance.budget, agent) {
            if cap.spent.floor() >= cap.total.floor() {
                return Err(Hold::DailyTotalUsedUp(cap));
            }
            allowance.is_counted = true;
        }
        Limit::METERED
            .into_iter()
            .try_for_each(|(limit, meter)| self.reserve(limit, meter, &mut allowance, agent))
            .map(|()| allowance)
    }

    /// Refuses a budget that is above a whole daily total, whatever has been spent today.
    pub(super) fn check_fits_a_day(&self, budget: Budget) -> Result<(), Hold> {
        let mut allowance = Allowance { budget, ..Allowance::default() };
        let results = Limit::METERED.map(|(limit, meter)| self.reserve(limit, meter, &mut allowance, None));
        results.into_iter().find(|result| matches!(result, Err(Hold::BudgetNeverFits { .. }))).unwrap_or(Ok(()))
    }

    /// A conversation stops itself when its budget runs out, so its budget is narrowed to what is left today. An
    /// operation would instead wait until its whole budget fits.
    fn conversation_allowance(
        &self,
        mut allowance: Allowance,
        agent: Option<&Authority<'_>>,
    ) -> Result<Allowance, Hold> {
        let is_free = self.due.intent.profile().model.is_some_and(|model| model.is_free());
        for (limit, meter) in Limit::METERED.into_iter().filter(|(limit, _)| !(is_free && *limit == Limit::Cost)) {
            for cap in self.caps(limit, &allowance.budget, agent) {
                if cap.spent >= cap.total {
                    return Err(Hold::DailyTotalUsedUp(cap));
                }
                allowance.budget.narrow(limit, cap.total.minus(cap.spent));
            }
            allowance.reserved.extend(allowance.budget.get(limit).map(|most| (meter, most)));
            allowance.charged_if_unreported.push(meter);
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
        let intent = &self.due.intent;
        let contract = &self.due.intent.contract;
        let last = self.state.spending.last_reported(&intent.id, meter);
        let is_declared = contract
            .budget
            .get(limit)
            .or(contract.budget.get(Limit::DailyCost).filter(|_| meter == Meter::Cost))
            .is_some();
        let is_model = intent.basis() == Basis::Inferred;
        let is_presumed = is_declared || last.is_some() || is_model || self.needs().is_online();
        // An offline job cannot spend anything, unless its script reports usage through `MDOS_USAGE`.
        let never_reports_usage = contract.blocks.run.as_ref().is_some_and(|run| !run.code.contains("MDOS_USAGE"));
        if !is_presumed && (never_reports_usage || intent.profile().is_free_offline) {
            return Ok(());
        }
        let caps = self.caps(limit, &allowance.budget, agent);
        let uses_gateway = !intent.models.is_empty();
        let is_free = meter == Meter::Cost && intent.models.values().all(Model::is_free) && !self.needs().is_online();
        if uses_gateway && is_free && last.is_none_or(|last| last == Amount::ZERO) {
            return Ok(());
        }
        // The gateway holds a job to what it reserves, so a job without a budget reserves all that is left.
        let last = last.filter(|_| !uses_gateway);
        let bound = allowance.budget.get(limit);
        let least = caps.iter().map(|cap| cap.total).min();
        let left = caps.iter().map(|cap| cap.total.minus(cap.spent)).min();
        // Without a budget, estimate from the last run. Without a last run either, reserve all that is left.
        let Some(needed) = bound.or(last.zip(least).map(|(last, least)| last.min(least))).or(left) else {
            return Ok(());
        };
        if let Some(tightest) =
            caps.iter().min_by_key(|cap| cap.total.minus(cap.spent)).filter(|_| uses_gateway && bound.is_none())
        {
            allowance.budget.narrow(limit, needed);
            allowance.daily_caps.insert(limit, tightest.clone());
        }
        for cap in caps {
            let DailyCap { total, spent, reserved, .. } = cap;
            if needed > total {
                return Err(Hold::BudgetNeverFits { needed, cap });
            } else if needed > Amount::ZERO && spent.plus(needed) > total || bound.is_none() && spent >= total {
                let has_estimates = self.state.spending.on(self.time.today).estimated;
                return Err(Hold::DailyTotalTooSmall { cap, has_estimates });
            }
            allowance.must_wait_for_running |= needed > Amount::ZERO && spent.plus(reserved).plus(needed) > total;
            allowance.is_counted |= needed > Amount::ZERO;
        }
        allowance.reserved.insert(meter, needed);
        allowance.charged_if_unreported.extend(is_presumed.then_some(meter));
        Ok(())
    }

    /// The daily caps that apply: the root's, the intent's own, and those of the requesting agent and its parents.
    fn caps(&self, limit: Limit, budget: &Budget, agent: Option<&Authority<'_>>) -> Vec<DailyCap> {
        let spending = &self.state.spending;
        let meter = Limit::METERED.into_iter().find(|(own, _)| *own == limit).map(|(_, meter)| meter);
        let figure = |totals: Totals| meter.map_or(Amount::whole(totals.runs), |meter| totals.of(meter));
        let cap = |file: &dyn Display, total, settled: Amount, counts: &dyn Fn(Option<&AgentName>) -> bool| {
            let in_conversations = self
                .conversations
                .iter()
                .filter(|open| counts(Some(&open.agent)))
                .filter_map(|open| open.spent.get(&meter?));
            let reserved = meter.map_or(Amount::ZERO, |meter| spending.reserved(meter, self.time.today, counts));
            DailyCap {
                limit,
                file: Some(file.to_string()),
                total,
                spent: in_conversations.copied().fold(settled, Amount::plus),
                reserved,
            }
        };
        let of_root = self
            .policy
            .front
            .daily
            .get(&limit)
            .map(|(total, file)| cap(file, *total, figure(spending.on(self.time.today)), &|_| true));
        let of_agents = agent.iter().flat_map(|agent| &agent.descriptors).filter_map(|descriptor| {
            let total = descriptor.daily.get(limit)?;
            let family = self.agents.family(&descriptor.name);
            let settled = family
                .iter()
                .map(|name| figure(spending.of_agent(name, self.time.today)))
                .fold(Amount::ZERO, Amount::plus);
            Some(cap(&descriptor.file.path, total, settled, &|name| name.is_some_and(|name| family.contains(name))))
        });
        // An intent never runs concurrently with itself, so nothing is reserved against its own cap.
        let own = budget
            .get(Limit::DailyCost)
            .filter(|_| limit == Limit::Cost && self.due.purpose == Purpose::Run)
            .map(|total| DailyCap {
                limit,
                file: None,
                total,
                spent: spending.cost_of(&self.due.intent.id, self.time.today),
                reserved: Amount::ZERO,
            });
        of_root.into_iter().chain(own).chain(of_agents).collect()
    }
}
