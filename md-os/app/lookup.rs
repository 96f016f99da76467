//! Finds the intent, the operation or the checkbox that a person has named.

use anyhow::Result;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::{Record, State};
use mdos_ledger::text::shell_word;
use mdos_ledger::{IntentId, OperationId, disk};
use mdos_workspace::glob::composed;
use mdos_workspace::scan::{Known, Workspace, scan};

use super::named_note::{NamedLine, NamedNote};
use crate::root::{Root, UsageDetail, usage, usage_with};

/// The workspace as it is today, for a use case that runs nothing and needs no ledger.
pub fn scan_workspace(root: &Root) -> Workspace {
    scan(&root.layout, &root.settings, root.clock(None).local().date(), &Known::NOTHING)
}

/// The operation that `id` names, however old; or for an intent, its latest that is `wanted`.
pub fn find_operation(root: &Root, state: &State, id: &str, wanted: impl Fn(&Operation) -> bool) -> Result<Operation> {
    let (intent, record) = match find_intent(root, state, id) {
        Ok(found) => found,
        Err(error) => {
            let loaded = OperationId::new(id).ok().map(|id| Operation::load(&root.layout.ledger, &id)).transpose()?;
            return loaded.and_then(|(found, _)| found).ok_or(error);
        }
    };
    let known = record.open.iter().chain(record.history.iter().map(|(_, operation)| operation));
    let latest = known.filter(|operation| wanted(operation)).max_by_key(|operation| operation.head.seq).cloned();
    let fix = format!("name an operation; `mdos log --intent {}` lists them", shell_word(intent.as_str()));
    let has_run = record.last_run.is_some() || record.open.iter().any(|open| open.started.is_some());
    latest.ok_or_else(|| match has_run {
        true => usage(format!("`{intent}` has no recent operation to which this command applies"), fix),
        false => usage(format!("`{intent}` has not run yet"), "`mdos status` says why"),
    })
}

/// The latest operation of the intent that `named` means, if that is not `shown`.
pub fn later_operation(root: &Root, named: &str, shown: &OperationId) -> Result<Option<Operation>> {
    let (state, _) = State::load(&root.layout.ledger)?;
    let latest = find_intent(root, &state, named).ok().and_then(|(_, record)| record.latest());
    Ok(latest.filter(|latest| latest.id != *shown).cloned())
}

/// The intent that a person means by `id`: its id, or else the path of its file.
pub fn find_intent<'a>(root: &Root, state: &'a State, id: &str) -> Result<(&'a IntentId, &'a Record)> {
    let note = NamedNote::new(root, id);
    let id = composed(id);
    let by_id = state.intents.iter().find(|(known, _)| known.as_str() == id);
    let is_source = |record: &Record| record.source().is_some_and(|source| note.is(source));
    by_id.or_else(|| state.intents.iter().find(|(_, record)| !record.removed && is_source(record))).ok_or_else(|| {
        let not_found = UsageDetail::NotFound(id.to_string());
        if NamedLine::new(root, &id).is_some() {
            let cause = format!("there is no open checkbox that calls an intent at {id}");
            return usage_with(cause, "`mdos status` lists those", not_found);
        }
        let present = state.intents.iter().filter(|(_, record)| !record.removed);
        let near = mdos_workspace::nearest(&id, present.map(|(known, _)| known.as_str()));
        let fix =
            near.map_or_else(|| "`mdos status` lists the intents".to_owned(), |near| format!("did you mean `{near}`?"));
        usage_with(format!("nothing has the id `{id}`"), fix, not_found)
    })
}

/// The error for an intent that the ledger knows, and that the workspace no longer has.
pub fn intent_gone(id: &IntentId) -> anyhow::Error {
    let not_found = UsageDetail::NotFound(id.to_string());
    usage_with(format!("the file of `{id}` is gone"), "`mdos status` lists the intents", not_found)
}

/// Reads the ledger, since the state forgets old operations.
pub fn load_operation(root: &Root, id: &OperationId) -> Result<Option<Operation>> {
    let (found, _) = Operation::load(&root.layout.ledger, id)?;
    Ok(found)
}

/// A value that changes whenever the ledger's head moves.
pub fn head_mark(root: &Root) -> Vec<u8> {
    let ledger = &root.layout.ledger;
    [&ledger.head_file(), &ledger.last_seen].map(|mark| disk::read(mark, 1024).unwrap_or_default()).concat()
}

/// Like [`find_operation`], and `id` may also be an agenda item as `NOTE:LINE`.
pub fn find_operation_or_item(
    root: &Root,
    state: &State,
    id: &str,
    wanted: impl Fn(&Operation) -> bool,
) -> Result<Operation> {
    if NamedLine::new(root, id).is_none() {
        return find_operation(root, state, id, wanted);
    }
    let operation = super::explain::explain(root, id)?.operation.id;
    let found = operation.map(|operation| load_operation(root, &operation)).transpose()?.flatten();
    found.ok_or_else(|| usage(format!("the checkbox at {id} has not run"), "`mdos status` says why"))
}
