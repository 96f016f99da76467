//! The totals that are checked against daily limits. An attempt counts on the day that it starts: at first with what it
//! reserved, and once it ends with what it spent.

use std::collections::BTreeMap;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::civil::Date;
use serde::Serialize;

use crate::event::{Amount, AmountSource, Amounts, Asked, Meter, Run, Started};
use crate::occasion::Cause;
use crate::{AgentName, IntentId, OperationId};

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Spending {
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    days: BTreeMap<Date, Totals>,
    /// The share of each agent: its conversations, and the operations that it asked for.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    agents: BTreeMap<(AgentName, Date), Totals>,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    costs: BTreeMap<(IntentId, Date), Amount>,
    /// What each intent last said that it spent.
    reported: BTreeMap<IntentId, Amounts>,
    running: BTreeMap<OperationId, Reservation>,
    in_all: BTreeMap<IntentId, IntentTotals>,
}

/// One day's totals. `runs` counts the attempts that have started, and the other fields those that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Totals {
    pub runs: u64,
    pub tokens: Amount,
    pub cost: Amount,
    /// Some of it is an estimate.
    pub estimated: bool,
}

/// The sums over all the recorded attempts of one intent.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct IntentTotals {
    pub duration_ms: u64,
    pub tokens: Amount,
    pub cost: Amount,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
struct Reservation {
    /// `None` for a conversation.
    intent: Option<IntentId>,
    agent: Option<AgentName>,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    day: Date,
    amounts: Amounts,
}

impl Spending {
    pub fn on(&self, day: Date) -> Totals {
        self.days.get(&day).copied().unwrap_or_default()
    }

    /// Each day on which something ran, the oldest first.
    pub fn days(&self) -> impl DoubleEndedIterator<Item = (Date, Totals)> {
        self.days.iter().map(|(day, totals)| (*day, *totals))
    }

    pub fn of_intent(&self, intent: &IntentId) -> IntentTotals {
        self.in_all.get(intent).copied().unwrap_or_default()
    }

    pub fn of_agent(&self, agent: &AgentName, day: Date) -> Totals {
        self.agents.get(&(agent.clone(), day)).copied().unwrap_or_default()
    }

    pub fn cost_of(&self, intent: &IntentId, day: Date) -> Amount {
        self.costs.get(&(intent.clone(), day)).copied().unwrap_or_default()
    }

    pub fn last_reported(&self, intent: &IntentId, meter: Meter) -> Option<Amount> {
        self.reported.get(intent)?.get(&meter).copied()
    }

    /// The total reserved by running attempts whose agent passes `counts`. Conversations are excluded: a conversation
    /// waits for its tool calls, so blocking those on its reservation would deadlock.
    pub fn reserved(&self, meter: Meter, day: Date, counts: impl Fn(Option<&AgentName>) -> bool) -> Amount {
        let running = self
            .running
            .values()
            .filter(|held| held.day == day && held.intent.is_some() && counts(held.agent.as_ref()));
        running.filter_map(|held| held.amounts.get(&meter)).copied().fold(Amount::ZERO, Amount::plus)
    }

    fn count(&mut self, agent: Option<&AgentName>, day: Date, add: impl Fn(&mut Totals)) {
        add(self.days.entry(day).or_default());
        agent.into_iter().for_each(|agent| add(self.agents.entry((agent.clone(), day)).or_default()));
    }

    pub(super) fn start(&mut self, operation: &OperationId, started: &Started, day: Date) {
        let intent = Some(started.intent.clone());
        let agent = started.occasion.agent.clone();
        self.count(agent.as_ref(), day, |totals| totals.runs += u64::from(started.occasion.cause != Cause::Accept));
        self.running.insert(operation.clone(), Reservation { intent, agent, day, amounts: started.reserved.clone() });
    }

    pub(super) fn start_conversation(&mut self, trace: &OperationId, asked: &Asked, day: Date) {
        let agent = Some(asked.agent.clone());
        let amounts = asked.reserved.clone();
        self.running.insert(trace.clone(), Reservation { intent: None, agent, day, amounts });
    }

    /// Settles the conversations that an earlier session left open, since none outlives its session.
    pub(super) fn end_conversations(&mut self) {
        let cut_off: Vec<_> =
            self.running.iter().filter(|(_, held)| held.intent.is_none()).map(|(id, _)| id.clone()).collect();
        cut_off.iter().for_each(|trace| self.settle(trace, &Run::default()));
    }

    /// Replaces a reservation with what was spent. With no figures, as after a crash, the reserved amount is charged.
    pub(super) fn settle(&mut self, operation: &OperationId, run: &Run) {
        let Some(Reservation { intent, agent, day, amounts }) = self.running.remove(operation) else { return };
        if let Some((intent, ms)) = intent.as_ref().zip(run.duration_ms) {
            let total = &mut self.in_all.entry(intent.clone()).or_default().duration_ms;
            *total = total.saturating_add(ms);
        }
        for meter in [Meter::Tokens, Meter::Cost] {
            let unsettled = amounts
                .get(&meter)
                .filter(|_| run.duration_ms.is_none())
                .map(|amount| (*amount, AmountSource::Estimated));
            let Some((amount, how)) = run.spent.get(&meter).map(|spent| (spent.amount, spent.how)).or(unsettled) else {
                continue;
            };
            self.count(agent.as_ref(), day, |totals| {
                let total = if meter == Meter::Cost { &mut totals.cost } else { &mut totals.tokens };
                *total = total.plus(amount);
                totals.estimated |= how == AmountSource::Estimated;
            });
            let Some(intent) = &intent else { continue };
            let in_all = self.in_all.entry(intent.clone()).or_default();
            let total = if meter == Meter::Cost { &mut in_all.cost } else { &mut in_all.tokens };
            *total = total.plus(amount);
            if how != AmountSource::Estimated {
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
        let in_all = self.in_all.remove(old);
        self.in_all.extend(in_all.map(|totals| (new.clone(), totals)));
        let reported = self.reported.remove(old);
        self.reported.extend(reported.map(|amounts| (new.clone(), amounts)));
    }
}

impl Totals {
    pub fn plus(self, other: Self) -> Self {
        Self {
            runs: self.runs + other.runs,
            tokens: self.tokens.plus(other.tokens),
            cost: self.cost.plus(other.cost),
            estimated: self.estimated || other.estimated,
        }
    }

    pub fn of(self, meter: Meter) -> Amount {
        if meter == Meter::Cost { self.cost } else { self.tokens }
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
