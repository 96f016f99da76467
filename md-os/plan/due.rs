//! Which operations are due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mdos_ledger::event::{Check, Ended, Event, Params, When, WorkState};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Record, State};
use mdos_ledger::{Digest, IntentId, OperationId};
use mdos_workspace::intent::Intent;
use mdos_workspace::scan::Workspace;

use super::{Hold, Step};

/// An operation that should start, if the gate lets it.
#[derive(Clone, Debug)]
pub struct Due {
    pub intent: Arc<Intent>,
    pub operation: OperationId,
    pub params: Params,
    /// A person is waiting for it.
    pub requested: bool,
}

#[derive(Default)]
pub struct Plan {
    /// Holds and withdrawals, to be recorded.
    pub steps: Vec<Step>,
    /// In the order in which to start them. Those of one intent run one at a time.
    pub due: Vec<Due>,
}

pub fn due(workspace: &Workspace, state: &State, busy: &BTreeSet<IntentId>) -> Plan {
    let mut plan = Plan::default();
    for (id, record) in state.intents.iter().filter(|(id, _)| !busy.contains(id)) {
        let mut pending: Vec<_> =
            record.open.iter().filter(|open| matches!(open.phase, Phase::Queued(_) | Phase::Held(_))).collect();
        let intent = workspace.intents.get(id);
        let once = intent.is_some_and(|intent| owes_its_one_run(intent, record));
        pending.retain(|operation| {
            let reason = withdrawal(operation, record, once);
            plan.steps
                .extend(reason.map(|reason| (operation.id.clone(), Event::Cancelled(Ended::because(id, reason)))));
            reason.is_none()
        });
        let mut operations: Vec<_> =
            pending.iter().map(|operation| (operation.id.clone(), operation.request.as_ref())).collect();
        if once && operations.is_empty() && record.open.iter().all(|open| matches!(open.phase, Phase::Held(_))) {
            operations.push((next_id(id, record), None));
        }
        for (operation, request) in operations {
            match prepare(intent, record, request) {
                Ok((intent, params)) => plan.due.push(Due { intent, operation, params, requested: request.is_some() }),
                Err(hold) => plan.steps.extend(hold.step(id, &operation, state)),
            }
        }
    }
    plan.due.sort_by_key(|due| !due.requested);
    plan
}

fn owes_its_one_run(intent: &Intent, record: &Record) -> bool {
    let worth_another_try = |last: &Operation| {
        !last.may_have_half_happened() && last.started.as_ref().is_some_and(|started| started.contract != intent.digest)
    };
    intent.enabled
        && intent.contract.when == When::Once
        && !record.ever_done
        && record.last_run.as_ref().is_none_or(worth_another_try)
}

/// Why an operation that has not ended is no longer wanted.
fn withdrawal(operation: &Operation, record: &Record, once: bool) -> Option<&'static str> {
    let is_later_request = |other: &&Operation| other.request.is_some() && other.head.seq > operation.head.seq;
    let mut later_requests = record.open.iter().filter(is_later_request);
    match (&operation.request, &operation.phase) {
        _ if record.removed => Some("its intent is gone"),
        _ if operation.started.is_some() => None,
        (None, _) if !once && record.invalid.is_none() => Some("it is no longer due"),
        (None, _) => later_requests.next().map(|_| "a request took its place"),
        (request, Phase::Held(_)) => {
            later_requests.find(|later| later.request == *request).map(|_| "a request took its place")
        }
        _ => None,
    }
}

fn prepare(
    intent: Option<&Arc<Intent>>,
    record: &Record,
    request: Option<&BTreeMap<String, String>>,
) -> Result<(Arc<Intent>, Params), Hold> {
    let invalid = |reason: String| Hold::new(WorkState::Invalid, Check::Semantic, reason);
    let intent = intent.ok_or_else(|| invalid("its intent is invalid".into()))?;
    let params = intent.contract.params.bind(request.unwrap_or(&BTreeMap::new())).map_err(invalid)?;
    if !intent.enabled {
        return Err(Hold::waiting(Check::State, "paused by `enabled: false`"));
    }
    if let Some(unknown) = record.unknown() {
        let reason = format!("operation {0} is unknown, and nothing else starts before `mdos resolve {0}`", unknown.id);
        return Err(Hold::new(WorkState::Waiting, Check::State, reason));
    }
    Ok((intent.clone(), params))
}

/// The same in `status`, in a dry run and in the cycle, and never used twice: it follows from the intent's past.
fn next_id(intent: &IntentId, record: &Record) -> OperationId {
    let before = record.open.iter().chain(record.history.iter().map(|(_, operation)| operation));
    let last = before.map(|operation| operation.id.as_str()).collect::<Vec<_>>().join(" ");
    let contract = record.seen.as_ref().map(|seen| seen.contract).unwrap_or_default();
    Digest::of(format!("{intent}\n{}\n{contract}\n{last}", record.since)).into()
}
