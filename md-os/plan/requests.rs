//! What a request from the inbox adds to the ledger.

use mdos_ledger::event::{Event, Requested, Resolved, WorkState};
use mdos_ledger::inbox::{Action, Request};
use mdos_ledger::state::State;

use super::Step;

/// No steps if it has been counted already; an error if it cannot be.
pub fn take_in(request: &Request, state: &State) -> Result<Vec<Step>, String> {
    if state.requests.contains(&request.id) {
        return Ok(Vec::new());
    }
    match &request.action {
        Action::Run { intent, .. } if state.intents.get(intent).is_none_or(|record| record.removed) => {
            Err(format!("it asks for `{intent}`, and there is no such intent"))
        }
        Action::Run { intent, params } => Ok(vec![(
            request.id.clone(),
            Event::Requested(Requested { intent: intent.clone(), params: params.clone() }),
        )]),
        Action::Resolve { operation, happened } => {
            let answered = state.open_operations().find(|open| open.id == *operation && open.head == request.answers);
            let Some(unknown) = answered.filter(|open| open.state() == WorkState::Unknown) else {
                return Err(format!("operation {operation} has moved on since this answer was given"));
            };
            let resolved =
                Resolved { intent: unknown.intent.clone(), request: request.id.clone(), happened: *happened };
            let events = [Event::Resolved(resolved)]
                .into_iter()
                .chain(happened.then(|| super::recovery::attested(&unknown.intent)));
            Ok(events.map(|event| (operation.clone(), event)).collect())
        }
    }
}
