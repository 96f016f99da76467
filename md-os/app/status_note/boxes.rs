//! The decisions that the status note offers as boxes. They follow from the ledger alone, so a cycle that reads a tick
//! finds the same box that an earlier one wrote, unless the matter has moved on.

use std::collections::BTreeSet;

use anyhow::Result;
use mdos_ledger::event::WorkState;
use mdos_ledger::inbox::Action;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Record, State};
use mdos_ledger::{Digest, OperationId, words};

use crate::app::{approvals, start};

words! {
    /// Where several boxes of one operation are ticked, the first of these counts, since it is the most careful.
    Choice {
        Reject = "Reject",
        Approve = "Approve",
        Happened = "It happened",
        NotHappened = "It did not happen, so run it again",
        RunAgain = "Run it again",
    }
}

pub struct DecisionBox {
    pub choice: Choice,
    /// The id of the request that a tick makes. The ledger takes each id once.
    pub id: OperationId,
}

/// Each operation that a tick can decide on, with its boxes.
pub fn offered(state: &State) -> impl Iterator<Item = (&Operation, Vec<DecisionBox>)> {
    let asking: BTreeSet<_> = state.awaiting_answer(jiff::Timestamp::now()).map(|open| &open.id).collect();
    let of_open = state.open_operations().map(move |open| match &open.phase {
        _ if asking.contains(&open.id) => (open, &[Choice::Reject, Choice::Approve][..]),
        Phase::Ended(WorkState::Unknown, _) => (open, &[Choice::Happened, Choice::NotHappened][..]),
        _ => (open, &[][..]),
    });
    let records = state.intents.values().filter(|record| !record.removed && record.invalid.is_none());
    let of_failed = records.flat_map(failed).map(|operation| (operation, &[Choice::RunAgain][..]));
    of_open.chain(of_failed).filter(|(_, choices)| !choices.is_empty()).map(|(operation, choices)| {
        (
            operation,
            choices.iter().map(|&choice| DecisionBox { choice, id: unused_id(operation, choice, state) }).collect(),
        )
    })
}

/// The checkboxes and files on which the intent failed, and its latest run if that is neither and failed.
fn failed(record: &Record) -> impl Iterator<Item = &Operation> {
    let is_plain = |last: &&Operation| {
        let occasion = &last.occasion;
        occasion.checkbox.is_none() && occasion.file.is_none() && occasion.agent.is_none() && occasion.facts.is_none()
    };
    let runs = record
        .checkboxes
        .resting
        .values()
        .chain(record.bad_items.values())
        .chain(record.last_run.iter().filter(is_plain));
    let is_being_repeated = |run: &Operation| {
        let path = |operation: &Operation| operation.occasion.item().map(|item| item.path.clone());
        record.open.iter().any(|open| open.occasion.key() == run.occasion.key() && path(open) == path(run))
    };
    runs.filter(move |run| matches!(run.state(), WorkState::Failed | WorkState::Unverified) && !is_being_repeated(run))
}

/// The id covers the operation, its attempt and what it asks. Once it is used, a box that is offered again has another.
fn unused_id(operation: &Operation, choice: Choice, state: &State) -> OperationId {
    let asked = operation.terms().map(|terms| terms.digest);
    let mut round = 0u32;
    loop {
        let digest = Digest::of_json(&(state.origin, &operation.id, operation.attempts(), asked, choice, round));
        let id = OperationId::new(format!("note-{}", &digest.to_string()[..24])).unwrap_or(digest.into());
        if !state.requests.contains(&id) {
            return id;
        }
        round += 1;
    }
}

/// What a tick asks for.
pub fn action(about: &Operation, choice: Choice) -> Result<Option<Action>> {
    Ok(match choice {
        Choice::Approve | Choice::Reject => approvals::answer(about, choice == Choice::Approve, "in the status note")?,
        Choice::Happened | Choice::NotHappened => {
            Some(Action::Resolve { operation: about.id.clone(), happened: choice == Choice::Happened })
        }
        Choice::RunAgain => Some(start::repeat_of(about)),
    })
}
