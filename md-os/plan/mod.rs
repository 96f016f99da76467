//! Deciding. Each function here maps a scanned workspace and the ledger's state to what should happen, with no I/O.

mod changes;
mod checkboxes;
mod decisions;
mod doubts;
mod due;
mod edges;
mod open;
mod recovery;
mod repeats;
mod requests;
mod triggers;
mod undo;

use mdos_ledger::OperationId;
use mdos_ledger::event::{Check, Event, Held, WorkState};
use mdos_ledger::occasion::Occasion;
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_ledger::{IntentId, text::clip};

pub use changes::{changes, problems};
pub use checkboxes::{Items, Verdict};
pub use doubts::{Strays, blind_suspects, strays};
pub use due::{Due, Plan, Planner, Purpose};
pub use open::{is_abandoned, stranded};
pub use recovery::{Advice, cut_short, reconciled, recovery, repeated, retry_at};
pub use repeats::PossibleRepeat;
pub use requests::{calls, requested, take_in};
pub use triggers::{Outlook, Sight, Unfinished};
pub use undo::Past;

use crate::gate::Petition;

/// The files of an `each` can be held by the thousand. Past this many, they wait without an entry each.
const MAX_OPEN: usize = 200;

/// An event, and the operation that it belongs to.
pub type Step = (OperationId, Event);

/// Why an operation does not start.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub state: WorkState,
    pub check: Check,
    pub reason: String,
    /// What a person is asked to approve.
    pub petition: Option<Box<Petition>>,
}

impl Hold {
    pub fn new(state: WorkState, check: Check, reason: impl Into<String>) -> Self {
        Self { state, check, reason: clip(&reason.into(), 2000), petition: None }
    }

    pub fn waiting(check: Check, reason: impl Into<String>) -> Self {
        Self::new(WorkState::Waiting, check, reason)
    }

    /// The entry for this hold, unless the ledger has it already: a hold is written once per change of reason.
    pub fn step(self, intent: &IntentId, operation: &OperationId, occasion: &Occasion, state: &State) -> Option<Step> {
        let open = state.open_operation(intent, operation);
        // A person who asked and was refused must not be surprised by a run next week.
        let is_fresh_request = open.is_some_and(|open| open.occasion.cause.is_persons() && open.started.is_none());
        // One that they have approved since waits its turn, for as long as that approval lasts.
        let approvals = state.intents.get(intent).into_iter().flat_map(|record| &record.approvals.granted);
        let is_approved = self.state == WorkState::Waiting && { approvals }
            .any(|approval| approval.operation == *operation && state.time < approval.grant.expires);
        let closed = is_fresh_request && self.state != WorkState::AwaitingApproval && !is_approved;
        let held = Held {
            intent: intent.clone(),
            cause: occasion.cause,
            file: occasion.file.clone(),
            checkbox: occasion.checkbox.clone(),
            state: self.state,
            check: self.check,
            reason: self.reason,
            terms: self.petition.map(|petition| petition.terms()),
            closed,
        };
        // A line that has only moved up or down is no news.
        let is_same = |before: &Held| Held { checkbox: held.checkbox.clone(), ..before.clone() } == held;
        let is_new = open.is_none_or(|open| !matches!(&open.phase, Phase::Held(before) if is_same(before)));
        let is_one_too_many =
            open.is_none() && state.intents.get(intent).is_some_and(|record| record.open.len() >= MAX_OPEN);
        (is_new && !is_one_too_many).then(|| (operation.clone(), Event::Held(held)))
    }
}
