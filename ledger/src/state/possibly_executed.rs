//! Work that may have run in entries which a repair could not keep in the chain. It starts only if a person says so.

use std::collections::BTreeMap;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;

use crate::event::{Doubted, Started};
use crate::occasion::{Cause, Occasion};
use crate::{Digest, OperationId, WorkPath};

/// The possibly executed work of one intent.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct PossiblyExecuted {
    work: BTreeMap<Work, PossibleRun>,
    pub(super) contract: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
struct PossibleRun {
    /// The last slot that may have run.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    until: Option<Timestamp>,
    reason: String,
}

/// A key by which an operation is recognized after a repair. Its id is not enough, as it derives from the old history.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
enum Work {
    Trigger(Cause),
    File(WorkPath, Digest),
    Line(Digest),
    Value(Digest),
    Operation(OperationId),
}

fn work_keys(
    operation: Option<&OperationId>,
    occasion: &Occasion,
    once_key: Option<Digest>,
) -> impl Iterator<Item = Work> {
    let by_occasion = match (occasion.key(), occasion.item()) {
        (Some(key), _) => Some(Work::Line(key.what)),
        (_, Some(file)) => Some(Work::File(file.path.clone(), file.sha256)),
        // Each call of a webhook is work of its own, which its operation's id identifies.
        _ if occasion.cause == Cause::Webhook => None,
        _ => (!occasion.cause.is_persons()).then_some(Work::Trigger(occasion.cause)),
    };
    [operation.cloned().map(Work::Operation), once_key.map(Work::Value), by_occasion].into_iter().flatten()
}

impl PossiblyExecuted {
    /// Why an operation may have run already.
    pub fn about(&self, operation: &OperationId, occasion: &Occasion, once_key: Option<Digest>) -> Option<&str> {
        let mut possible_runs = work_keys(Some(operation), occasion, once_key).filter_map(|work| self.work.get(&work));
        possible_runs.find(|run| occasion.slot <= run.until).map(|run| run.reason.as_str())
    }

    pub(super) fn add(&mut self, Doubted { operation, occasion, once_key, contract, reason, .. }: &Doubted) {
        self.contract = contract.or(self.contract);
        for work in work_keys(operation.as_ref(), occasion, *once_key) {
            let until = self.work.get(&work).and_then(|known| known.until).max(occasion.slot);
            self.work.insert(work, PossibleRun { until, reason: reason.clone() });
        }
    }

    /// Clears the work that has now started. Slots stay: one start says nothing of other slots, which expire anyway.
    pub(super) fn start(&mut self, operation: &OperationId, started: &Started) {
        let answered = work_keys(Some(operation), &started.occasion, started.once_key);
        for work in answered.chain([Work::Trigger(Cause::Change)]).filter(|work| *work != Work::Trigger(Cause::Slot)) {
            self.work.remove(&work);
        }
    }
}
