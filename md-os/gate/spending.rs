//! Holds a budget to the policy's `limits`, and sets aside what an attempt may spend of the day's totals.

use mdos_ledger::event::{Amount, Amounts, Basis, Check, Meter};
use mdos_ledger::occasion::Cause;
use mdos_workspace::budget::{Budget, Limit};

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
            if let Some(asked) = budget.get(limit).filter(|asked| asked > ceiling) {
                let (asked, ceiling) = (limit.show(asked), limit.show(*ceiling));
                return Err(format!(
                    "its `budget.{limit}` of {asked} is above the limit of {ceiling} in {file}; lower it"
                ));
            }
            budget.lower_to(limit, *ceiling);
        }
        Ok(budget)
    }

    pub(super) fn allowance(&self, budget: Budget) -> Result<Allowance, Hold> {
        let mut allowance = Allowance { budget, ..Allowance::default() };
        if self.due.occasion.cause == Cause::Accept || self.due.purpose != Purpose::Run {
            return Ok(allowance);
        }
        if let Some((runs, file)) = self.policy.front.daily.get(&Limit::Runs) {
            if self.state.spending.on(self.today).runs >= runs.floor() {
                return Err(Hold::waiting(
                    Check::State,
                    format!("`daily.runs` in {file} allows {runs}, and today's are used up"),
                ));
            }
            allowance.is_counted = true;
        }
        Limit::METERED
            .into_iter()
            .try_for_each(|(limit, meter)| self.reserve(limit, meter, &mut allowance))
            .map(|()| allowance)
    }

    fn reserve(&self, limit: Limit, meter: Meter, allowance: &mut Allowance) -> Result<(), Hold> {
        let (intent, contract) = (&self.due.intent, &self.due.intent.contract);
        let last = self.state.spending.last_reported(&intent.id, meter);
        let is_declared = contract
            .budget
            .get(limit)
            .or(contract.budget.get(Limit::DailyCost).filter(|_| meter == Meter::Cost))
            .is_some();
        let is_model = intent.manifest.as_ref().is_some_and(|manifest| manifest.basis == Basis::Inferred);
        let is_presumed = is_declared || last.is_some() || is_model || self.needs.is_online();
        // A job with no way out has nothing to pay with, unless it says so itself.
        let is_mute = contract.blocks.run.as_ref().is_some_and(|run| !run.code.contains("MDOS_USAGE"));
        if !is_presumed && (is_mute || intent.built_in.is_some()) {
            return Ok(());
        }
        let (caps, bound) = (self.caps(limit, meter, &allowance.budget), allowance.budget.get(limit));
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

    fn caps(&self, limit: Limit, meter: Meter, budget: &Budget) -> Vec<Cap> {
        let (spending, totals) = (&self.state.spending, self.state.spending.on(self.today));
        let of_root = self.policy.front.daily.get(&limit).map(|(total, file)| Cap {
            name: format!("`daily.{limit}` in {file}"),
            total: *total,
            spent: if meter == Meter::Cost { totals.cost } else { totals.tokens },
            reserved: spending.reserved(meter, self.today),
        });
        // An intent never overlaps itself, so nothing of its own is reserved.
        let own = budget.get(Limit::DailyCost).filter(|_| meter == Meter::Cost).map(|total| Cap {
            name: "`budget.daily_cost`".to_owned(),
            total,
            spent: spending.cost_of(&self.due.intent.id, self.today),
            reserved: Amount::ZERO,
        });
        of_root.into_iter().chain(own).collect()
    }
}
