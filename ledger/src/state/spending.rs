//! The totals that daily limits are held against. An attempt counts on the day that it starts: at first with what it
//! reserved, and once it ends with what it spent.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::Serialize;

use crate::event::{Amount, Amounts, Meter, Run, Started, Sureness};
use crate::occasion::Cause;
use crate::{IntentId, OperationId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spending {
    days: BTreeMap<Date, Totals>,
    costs: BTreeMap<(IntentId, Date), Amount>,
    /// What each intent last said that it spent.
    reported: BTreeMap<IntentId, Amounts>,
    running: BTreeMap<OperationId, Reservation>,
}

/// Of the attempts that have ended, but for `runs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    pub runs: u64,
    pub tokens: Amount,
    pub cost: Amount,
    /// Some of it is an estimate.
    pub estimated: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Reservation {
    intent: IntentId,
    day: Date,
    amounts: Amounts,
}

impl Spending {
    pub fn on(&self, day: Date) -> Totals {
        self.days.get(&day).copied().unwrap_or_default()
    }

    pub fn cost_of(&self, intent: &IntentId, day: Date) -> Amount {
        self.costs.get(&(intent.clone(), day)).copied().unwrap_or_default()
    }

    pub fn last_reported(&self, intent: &IntentId, meter: Meter) -> Option<Amount> {
        self.reported.get(intent)?.get(&meter).copied()
    }

    /// What the attempts that are running have set aside.
    pub fn reserved(&self, meter: Meter, day: Date) -> Amount {
        let amounts = self.running.values().filter(|held| held.day == day).filter_map(|held| held.amounts.get(&meter));
        amounts.copied().fold(Amount::ZERO, Amount::plus)
    }

    pub(super) fn start(&mut self, operation: &OperationId, started: &Started, day: Date) {
        self.days.entry(day).or_default().runs += u64::from(started.occasion.cause != Cause::Accept);
        self.running.insert(
            operation.clone(),
            Reservation { intent: started.intent.clone(), day, amounts: started.reserved.clone() },
        );
    }

    /// An end that no attempt reported, as after a crash, has no figures. The reservation then stands.
    pub(super) fn settle(&mut self, operation: &OperationId, run: &Run) {
        let Some(Reservation { intent, day, amounts }) = self.running.remove(operation) else { return };
        let totals = self.days.entry(day).or_default();
        for (meter, total) in [(Meter::Tokens, &mut totals.tokens), (Meter::Cost, &mut totals.cost)] {
            let unsettled =
                amounts.get(&meter).filter(|_| run.duration_ms.is_none()).map(|amount| (*amount, Sureness::Estimated));
            let Some((amount, how)) = run.spent.get(&meter).map(|spent| (spent.amount, spent.how)).or(unsettled) else {
                continue;
            };
            *total = total.plus(amount);
            if how == Sureness::Estimated {
                totals.estimated = true;
            } else {
                self.reported.entry(intent.clone()).or_default().insert(meter, amount);
            }
            if meter == Meter::Cost {
                let cost = self.costs.entry((intent.clone(), day)).or_default();
                *cost = cost.plus(amount);
            }
        }
    }

    pub(super) fn rename(&mut self, old: &IntentId, new: &IntentId) {
        let moved: Vec<_> = self.costs.extract_if(.., |(intent, _), _| intent == old).collect();
        self.costs.extend(moved.into_iter().map(|((_, day), cost)| ((new.clone(), day), cost)));
        let reported = self.reported.remove(old);
        self.reported.extend(reported.map(|amounts| (new.clone(), amounts)));
    }
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let runs = crate::text::count(self.runs as usize, "run");
        write!(
            f,
            "{runs}, {} tokens and a cost of {}{}",
            self.tokens,
            self.cost,
            if self.estimated { ", in part estimated" } else { "" }
        )
    }
}
