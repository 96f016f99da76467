//! Records a hold, once for each change of its reason.

use mdos_ledger::event::{Event, Held, WorkState};
use mdos_ledger::occasion::Occasion;
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_ledger::{IntentId, OperationId};

use super::{Hold, HoldKind};
use crate::plan::Step;

/// The files of an `each` can be held by the thousand. Past this many, they wait without an entry each.
const MAX_OPEN: usize = 200;

impl Hold {
    /// The entry for this hold, unless the ledger has it already.
    pub fn step(&self, intent: &IntentId, operation: &OperationId, occasion: &Occasion, state: &State) -> Option<Step> {
        let HoldKind { state: held_state, check, code } = self.kind();
        let record = state.intents.get(intent);
        let open = state.open_operation(intent, operation);

        // A person who asked and was refused must not be surprised by a run next week, so the request ends here.
        // One that they have approved since waits its turn, for as long as that approval lasts.
        let is_fresh_request = open.is_some_and(|open| open.occasion.cause.is_persons() && open.started.is_none());
        let mut approvals = record.into_iter().flat_map(|record| &record.approvals.granted);
        let is_approved = held_state == WorkState::Waiting
            && approvals.any(|approval| approval.operation == *operation && state.time < approval.grant.expires);
        let held = Held {
            intent: intent.clone(),
            cause: occasion.cause,
            file: occasion.file.clone(),
            checkbox: occasion.checkbox.clone(),
            state: held_state,
            check,
            reason: self.to_string(),
            code,
            fix: self.fix(),
            terms: self.approval_request().map(|request| request.terms()),
            closed: is_fresh_request && held_state != WorkState::AwaitingApproval && !is_approved,
        };

        // A line that has only moved is no news. Nor is a hold that an earlier release recorded without its code.
        let is_same = |before: &Held| {
            Held { checkbox: held.checkbox.clone(), code, fix: held.fix.clone(), ..before.clone() } == held
        };
        let is_new = open.is_none_or(|open| !matches!(&open.phase, Phase::Held(before) if is_same(before)));
        let is_one_too_many = open.is_none() && record.is_some_and(|record| record.open.len() >= MAX_OPEN);
        (is_new && !is_one_too_many).then(|| (operation.clone(), Event::Held(held)))
    }
}
