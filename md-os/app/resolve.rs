//! Records whether an `unknown` operation happened, as a person states. This starts no job, so it takes effect at once
//! unless a cycle is running.

use anyhow::{Result, ensure};
use mdos_ledger::event::WorkState;
use mdos_ledger::inbox::Action;

use super::inbox::{Delivery, Submission, recover_if_free};
use super::lookup::load_operation;
use super::run::RequestStatus;
use super::{SigningKey, explain, find_intent};
use crate::root::{Root, usage};

/// `attempt` is the attempt that the person investigated, if they named one.
pub fn resolve(root: &Root, id: &str, happened: bool, attempt: Option<u32>, key: &SigningKey) -> Result<RequestStatus> {
    let (lock, state) = recover_if_free(root)?;
    // For `NOTE:LINE`, let `explain` find the operation, because the item may have moved since it ran.
    let row = id.contains(".md:").then(|| explain::explain(root, id)).transpose()?;
    let operation = row.as_ref().and_then(|row| row.operation.id.as_ref()).map_or(id, |id| id.as_str());
    let unknown = match state.open_operations().find(|open| open.id.as_str() == operation) {
        None if row.is_some() => None,
        Some(open) => Some(open).filter(|open| open.state() == WorkState::Unknown),
        None => find_intent(root, &state, id)?.1.unknown(),
    };
    let Some(unknown) = unknown else {
        return Err(usage(format!("`{}` is not unknown, so there is nothing to resolve", id), "see `mdos status`"));
    };
    let latest = unknown.attempts();
    ensure!(
        attempt.is_none_or(|attempt| attempt == latest),
        "the attempt that is unknown is number {latest}; find out what that one did"
    );
    let action = Action::Resolve { operation: unknown.id.clone(), happened };
    let submission = Submission::new(action, unknown.head, Delivery::WithLock(lock.as_ref())).signed_with(key);
    let status = match submission.submit(root, &state)?.pending {
        Some(pending) => pending.status(),
        None => load_operation(root, &unknown.id)?.as_ref().unwrap_or(unknown).into(),
    };
    Ok(RequestStatus::new(&unknown.intent, status))
}
