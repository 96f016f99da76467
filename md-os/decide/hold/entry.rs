//! Records a hold, once for each change of its reason.

use mdos_ledger::event::{Event, Held, WorkState};
use mdos_ledger::occasion::Occasion;
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_ledger::{IntentId, OperationId};

use super::{Hold, HoldKind};
use crate::plan::Step;

/// An `each` can have thousands of held files. Beyond this many open operations, further holds are not recorded.
const MAX_OPEN: usize = 200;

impl Hold {
    /// The entry for this hold, unless the ledger has it already.
    pub fn step(&self, intent: &IntentId, operation: &OperationId, occasion: &Occasion, state: &State) -> Option<Step> {
        let HoldKind { state: held_state, check, code } = self.kind();
        let record = state.intents.get(intent);
        let open = state.open_operation(intent, operation);

        // A person's request that is held ends here, so that it cannot surprise them by running a week later. The
        // exceptions are a request that awaits approval, and a waiting one whose approval has not expired.
        let is_fresh_request = open.is_some_and(|open| open.occasion.cause.is_persons() && open.started.is_none());
        let mut approvals = record.into_iter().flat_map(|record| &record.approvals.granted);
        let is_approved = held_state == WorkState::Waiting
            && approvals.any(|approval| approval.operation == *operation && state.time < approval.grant.expires);
        // A typo in the policy says nothing about a request that has already been accepted.
        let outlasts_typo =
            matches!(self, Self::PolicyUnreadable(_)) && open.is_some_and(|open| matches!(open.phase, Phase::Held(_)));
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
            closed: is_fresh_request && held_state != WorkState::AwaitingApproval && !is_approved && !outlasts_typo,
        };

        // Do not record the hold again if only its line has moved, or if an earlier release recorded it in other words
        // or without a code.
        let is_same = |before: &Held| {
            let reason = self.in_present_words(&before.reason);
            Held { checkbox: held.checkbox.clone(), reason, code, fix: held.fix.clone(), ..before.clone() } == held
        };
        let is_new = open.is_none_or(|open| !matches!(&open.phase, Phase::Held(before) if is_same(before)));
        let is_one_too_many = open.is_none() && record.is_some_and(|record| record.open.len() >= MAX_OPEN);
        (is_new && !is_one_too_many).then(|| (operation.clone(), Event::Held(held)))
    }
}
