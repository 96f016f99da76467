//! Reverts the files that an operation changed. This starts no job, so it happens at once unless a cycle is running.

use anyhow::Result;
use mdos_decide::plan::PastOperation;
use mdos_ledger::event::{Effect, Reversal, Withheld};
use mdos_ledger::inbox::Action;
use mdos_ledger::operation::Operation;
use mdos_ledger::text::shell_word;
use mdos_ledger::{IntentId, OperationId};
use serde::Serialize;

use super::inbox::{Delivery, Submission, recover_if_free};
use super::lookup::{find_operation_or_item, load_operation};
use super::{Pending, SigningKey};
use crate::root::{Root, usage};

#[derive(Serialize)]
pub struct Undo {
    pub intent: IntentId,
    pub operation: OperationId,
    pub waiting: Option<Pending>,
    pub reverted: Vec<Reversal>,
    /// The files that stay as they are.
    pub left: Vec<Withheld>,
    pub effect: Effect,
    #[serde(skip)]
    pub is_of_checkbox: bool,
    /// The request was taken in, and could not be carried out.
    #[serde(skip)]
    pub has_failed: bool,
}

/// `id` is an operation, a checkbox, or an intent for its latest operation that changed a file.
pub fn undo(root: &Root, id: &str, key: &SigningKey) -> Result<Undo> {
    let (lock, state) = recover_if_free(root)?;
    let reversals = |operation: &Operation| {
        PastOperation { operation: operation.clone(), bases: Default::default() }.reversals(&state)
    };
    let has_changed_files = |operation: &Operation| operation.undone.is_some() || reversals(operation).is_ok();
    let find = |wanted: &dyn Fn(&Operation) -> bool| find_operation_or_item(root, &state, id, wanted);
    let operation = find(&has_changed_files).or_else(|_| find(&|_| true))?;
    let fix = format!(
        "to undo an earlier run, give its id, which `mdos log --intent {}` lists",
        shell_word(operation.intent.as_str())
    );
    reversals(&operation).map_err(|cause| usage(cause, fix))?;

    let action = Action::Undo { operation: operation.id.clone() };
    let submission = Submission::new(action, operation.head, Delivery::WithLock(lock.as_ref())).signed_with(key);
    let waiting = submission.submit(root, &state)?.pending;
    let undone =
        if waiting.is_none() { load_operation(root, &operation.id)?.and_then(|after| after.undone) } else { None };
    Ok(Undo {
        has_failed: waiting.is_none() && undone.is_none(),
        waiting,
        reverted: undone.as_ref().map(|undone| undone.reverted.clone()).unwrap_or_default(),
        left: undone.map(|undone| undone.left.clone()).unwrap_or_default(),
        effect: operation.started.as_ref().map_or(Effect::None, |started| started.effect),
        is_of_checkbox: operation.occasion.checkbox.is_some(),
        intent: operation.intent,
        operation: operation.id,
    })
}
