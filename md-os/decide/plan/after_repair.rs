//! Finds work that might run a second time because a repair could not keep every entry in the chain.

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::event::{Doubted, Event, Started, When};
use mdos_ledger::line::Entry;
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::state::{Record, State};
use mdos_ledger::{Code, IntentId};

use super::{AgendaView, ItemVerdict, ObservedFiles, Planner, checkboxes};

/// Operations that started in entries which are not part of the repaired chain.
#[derive(Default)]
pub struct OffChainRuns {
    /// Work that the chain has not run, and so might repeat.
    pub possible_repeats: Vec<Doubted>,
    /// Work that the chain has also run.
    pub ran_twice: Vec<Doubted>,
}

/// Finds the operations that started in `entries`. `keys` are the chain's idempotency keys, which identify the starts
/// that the chain already has.
pub fn off_chain_runs(entries: &[Entry], keys: &BTreeSet<String>, state: &State) -> OffChainRuns {
    let mut found = OffChainRuns::default();
    let mut starts = BTreeMap::new();
    for entry in entries {
        if let Some(Event::Started(started)) = &entry.event
            && !keys.contains(&started.idempotency_key)
        {
            starts.insert(&entry.trace, (entry.timestamp, started));
        }
    }
    for (operation, (at, started)) in starts {
        let record = state.intents.get(&started.intent);
        let occasion = &started.occasion;
        let doubted = |occasion: Occasion| Doubted {
            intent: started.intent.clone(),
            occasion,
            operation: Some(operation.clone()),
            once_key: started.once_key,
            contract: Some(started.contract),
            reason: format!("operation {operation} started this at {at:.0}, in entries that are lost or set aside"),
            code: Code::MayHaveRun,
        };
        if record.is_some_and(|record| has_run(record, started)) {
            found.ran_twice.push(doubted(occasion.clone()));
            continue;
        }
        // A manual run also satisfies the intent's trigger. This chain lacks that run, so flag the trigger.
        let trigger = match record.and_then(|record| record.seen.as_ref()).map(|seen| seen.when) {
            _ if occasion.cause != Cause::Request => occasion.cause,
            Some(When::Once) | None => Cause::Once,
            Some(When::Changed) => Cause::Change,
            Some(_) => Cause::Request,
        };
        found.possible_repeats.push(doubted(Occasion { cause: trigger, ..occasion.clone() }));
    }
    found
}

fn has_run(record: &Record, started: &Started) -> bool {
    let occasion = &started.occasion;
    let last = record.last_run.as_ref().and_then(|last| last.started.as_ref());
    match occasion.cause {
        Cause::Once => record.counters.last_done.is_some(),
        Cause::Change => {
            last.is_some_and(|last| (last.contract, last.inputs.digest) == (started.contract, started.inputs.digest))
        }
        Cause::Slot => {
            record.history.iter().any(|(_, run)| run.started.is_some() && run.occasion.slot == occasion.slot)
        }
        Cause::Item => occasion.item().is_some_and(|item| record.items.contains(&(item.path.clone(), item.sha256))),
        Cause::Checkbox => occasion.checkbox.as_ref().is_some_and(|line| {
            record.checkboxes.unticked.contains_key(&line.key)
                || record.checkboxes.ticked.get(&line.key).is_some_and(|tick| tick.closed > line.closed)
        }),
        _ => false,
    }
}

impl Planner<'_> {
    /// Flags all due work, since any of it may have run in lost entries. No entry after seq `whole_after` is lost.
    pub fn possibly_executed(
        &self,
        observed: &ObservedFiles,
        items: &AgendaView<'_>,
        whole_after: u64,
    ) -> Vec<Doubted> {
        let id = &self.intent.id;
        let record = self.trigger.record;
        let mut due = self.trigger.occasions(observed, &self.state.alerts).0;
        // Flag these triggers even if they are not due now: enabling the intent or rerunning its producer can make them
        // due.
        match self.intent.contract.timing.when {
            When::Once if record.counters.last_done.is_none() => due = vec![Cause::Once.into()],
            When::Changed => due = vec![Cause::Change.into()],
            _ => due.iter_mut().for_each(|occasion| occasion.slot = occasion.slot.map(|_| self.trigger.now)),
        }
        // A run after the lost entries has already brought the slot or change trigger up to date.
        let has_run_since = record.last_run.as_ref().is_some_and(|last| last.head.seq > whole_after);
        due.retain(|occasion| !(has_run_since && matches!(occasion.cause, Cause::Slot | Cause::Change)));
        let is_due = |call: &&_| matches!(self.trigger.verdict(call, items), ItemVerdict::Due | ItemVerdict::Held(_));
        due.extend(items.calls(id).iter().filter(is_due).map(checkboxes::occasion));
        let begun = record
            .open
            .iter()
            .filter(|open| open.is_pending() && (open.started.is_some() || open.occasion.cause.is_asked()));
        let begun = begun.map(|open| (Some(open.id.clone()), open.occasion.clone()));
        let doubted =
            |(operation, occasion)| Doubted { operation, contract: Some(self.intent.digest), ..suspect(id, occasion) };
        due.into_iter().map(|occasion| (None, occasion)).chain(begun).map(doubted).collect()
    }
}

/// Flags the `once` and `changed` triggers of an intent that cannot be read, since what is due is unknown.
pub fn possibly_executed_if_unreadable(id: &IntentId) -> [Doubted; 2] {
    [Cause::Once, Cause::Change].map(|cause| suspect(id, cause.into()))
}

fn suspect(id: &IntentId, occasion: Occasion) -> Doubted {
    let reason = "it may have run already, in entries that a repair found lost".to_owned();
    Doubted {
        intent: id.clone(),
        occasion,
        operation: None,
        once_key: None,
        contract: None,
        reason,
        code: Code::MayHaveRun,
    }
}
