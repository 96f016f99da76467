//! What a request from the inbox, or the call of a handler, adds to the ledger.

use mdos_ledger::event::{
    Event, Evidence, Refused, Remembered, Requested, Resolved, Retired, Signed, Undoing, WorkState,
};
use mdos_ledger::inbox::{Action, InboxFile, InboxRequest, UnreadableRequest};
use mdos_ledger::occasion::{Cause, Delivery, Occasion};
use mdos_ledger::state::{Call, State};
use mdos_ledger::{Code, Digest, IntentId, OperationId, WorkPath};

use mdos_workspace::keys::{Purpose, signer};
use mdos_workspace::policy::Policy;

use super::decisions::DecisionIntake;
use super::undo::Reversals;
use super::{PastOperation, Step};
use crate::gate::Expiry;

/// Why a file stays in the inbox, and is reported as a problem.
#[derive(Debug, thiserror::Error)]
pub enum RefusedRequest {
    #[error(transparent)]
    Unreadable(#[from] UnreadableRequest),
    #[error("it was made for another ledger")]
    OtherLedger,
    #[error("it has no valid signature by one of the `approvers`")]
    Unsigned,
    #[error("there is no intent `{0}`")]
    NoIntent(IntentId),
    #[error("it asks for `{0}`, and there is no such intent")]
    NothingToRun(IntentId),
    #[error("no intent made `{0}`")]
    NotAnArtifact(WorkPath),
    #[error("operation {0} has changed since this request was made")]
    UndoOutdated(OperationId),
    #[error("operation {0} has changed since this answer was given")]
    AnswerOutdated(OperationId),
}

/// The steps that record an inbox request: none if it is already recorded, or an error if it is refused. For an `undo`,
/// `past` is the operation to undo.
pub fn take_in(
    file: &InboxFile,
    policy: &Policy,
    expiry: Expiry,
    state: &State,
    past: Option<&PastOperation>,
) -> Result<Vec<Step>, RefusedRequest> {
    let request = file.request.as_ref().map_err(Clone::clone)?;
    if state.requests.contains(&request.id) {
        return Ok(Vec::new());
    }
    let signed = file.signed.clone().and_then(|(message, signature)| {
        Some(Signed {
            request: request.id.clone(),
            key: signer(Purpose::Decision, &message, &signature)?,
            message,
            signature,
        })
    });
    if request.ledger.is_some_and(|ledger| ledger != state.origin) || signed.is_some() && request.ledger.is_none() {
        return Err(RefusedRequest::OtherLedger);
    } else if request.is_decision() && !policy.front.accepts(signed.as_ref().map(|signed| signed.key.as_str())) {
        return Err(RefusedRequest::Unsigned);
    }
    Ok(signed
        .map(|signed| (request.id.clone(), Event::Signed(signed)))
        .into_iter()
        .chain(steps(request, policy, expiry, state, past)?)
        .collect())
}

fn steps(
    request: &InboxRequest,
    policy: &Policy,
    expiry: Expiry,
    state: &State,
    past: Option<&PastOperation>,
) -> Result<Vec<Step>, RefusedRequest> {
    let deciding = |intent| DecisionIntake { request, intent, state, policy, expiry, agent: None };
    let alone = |event| Ok(vec![(request.id.clone(), event)]);
    match &request.action {
        Action::Remember(memo) => alone(Event::Remembered(Remembered { memo: memo.clone(), intent: None })),
        Action::Retire(id) => alone(Event::Retired(Retired { id: id.clone() })),
        Action::Pack(packed) => alone(Event::Packed(packed.clone())),
        Action::Propose(drafted) => alone(Event::Drafted(drafted.clone())),
        Action::Adopt(file) => alone(Event::Adopted(file.clone())),
        Action::Approve { intent, operation, grant } => Ok(deciding(intent).approve(operation, grant)),
        Action::Reject { intent, operation, digest, reason } => Ok(deciding(intent).reject(operation, *digest, reason)),
        Action::Cancel { intent, operation } => Ok(deciding(intent).cancel(operation)),
        Action::CancelOwn { agent, intent, operation } => {
            Ok(DecisionIntake { agent: Some(agent), ..deciding(intent) }.cancel(operation))
        }
        Action::Withdraw { intent } if state.intents.contains_key(intent) => Ok(deciding(intent).withdraw()),
        Action::Withdraw { intent } => Err(RefusedRequest::NoIntent(intent.clone())),
        Action::Run { intent, .. } | Action::Deliver { intent, .. }
            if state.intents.get(intent).is_none_or(|record| record.removed) =>
        {
            Err(RefusedRequest::NothingToRun(intent.clone()))
        }
        Action::Run { intent, params, item, checkbox, agent, trace, delivery, context_id } => Ok(vec![requested(
            &request.id,
            intent,
            Occasion {
                params: params.clone(),
                file: item.clone(),
                checkbox: checkbox.clone(),
                agent: agent.clone(),
                trace: *trace,
                delivery: delivery.clone(),
                context_id: context_id.clone(),
                ..Cause::Request.into()
            },
        )]),
        Action::Deliver { intent, id, event, body } => {
            let delivery = Delivery { id: id.clone(), event: event.clone(), body: Digest::of(&body.0) };
            Ok(vec![requested(
                &request.id,
                intent,
                Occasion { delivery: Some(Box::new(delivery)), ..Cause::Webhook.into() },
            )])
        }
        Action::Accept(file) => {
            let made =
                state.artifacts.get(&file.path).ok_or_else(|| RefusedRequest::NotAnArtifact(file.path.clone()))?;
            Ok(vec![requested(
                &request.id,
                &made.intent,
                Occasion { file: Some(file.clone()), ..Cause::Accept.into() },
            )])
        }
        Action::Undo { operation } => {
            let past = past.filter(|past| past.operation.head == request.answers);
            let past = past.ok_or_else(|| RefusedRequest::UndoOutdated(operation.clone()))?;
            let intent = past.operation.intent.clone();
            let request = request.id.clone();
            Ok(vec![match past.reversals(state) {
                Ok(Reversals { files, changes }) => {
                    (operation.clone(), Event::Undoing(Undoing { intent, request, files, changes }))
                }
                Err(why) => (
                    request.clone(),
                    Event::Refused(Refused { request, reason: why.to_string(), code: Code::DecisionRefused }),
                ),
            }])
        }
        Action::Resolve { operation, happened } => {
            let answered = state.open_operations().find(|open| open.id == *operation && open.head == request.answers);
            let Some(unknown) = answered.filter(|open| open.state() == WorkState::Unknown) else {
                return Err(RefusedRequest::AnswerOutdated(operation.clone()));
            };
            let resolved =
                Resolved { intent: unknown.intent.clone(), request: request.id.clone(), happened: *happened };
            let events = [Event::Resolved(resolved)]
                .into_iter()
                .chain(happened.then(|| super::recovery::attested(unknown, Evidence::Person, Default::default())));
            Ok(events.map(|event| (operation.clone(), event)).collect())
        }
    }
}

/// Queues the pending handler calls. They are kept in the state, so a crash cannot lose them.
pub fn calls(state: &State) -> Vec<Step> {
    let calls = state.intents.values().flat_map(|record| &record.calls);
    let occasion = |call: &Call| Occasion { facts: Some(Box::new(call.facts.clone())), ..Cause::Handler.into() };
    calls.map(|call| requested(&call.operation, &call.handler, occasion(call))).collect()
}

pub fn requested(operation: &OperationId, intent: &IntentId, occasion: Occasion) -> Step {
    (operation.clone(), Event::Requested(Requested { intent: intent.clone(), occasion }))
}
