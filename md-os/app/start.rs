//! Starts a run without waiting for it, or repeats one that failed.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use mdos_ledger::Code;
use mdos_ledger::event::{When, WorkState};
use mdos_ledger::inbox::Action;
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::{State, WorkStatus};

use super::files::workspace_file;
use super::lookup::{find_operation, scan_workspace};
use super::run::{RequestStatus, Submitted, submit, submit_call};
use crate::root::Root;

/// The request to run again what `past` ran: with its parameters, and for its file, its checkbox or its webhook's call.
pub(super) fn repeat_of(past: &Operation) -> Action {
    let Occasion { file: item, checkbox, delivery, .. } = past.occasion.clone();
    Action::Run {
        intent: past.intent.clone(),
        params: params_of(past),
        item,
        checkbox,
        agent: None,
        trace: false,
        context_id: None,
        delivery,
    }
}

fn params_of(past: &Operation) -> BTreeMap<String, String> {
    // A checkbox's start records only the typed values of its parameters.
    let typed =
        past.started.iter().flat_map(|started| &started.params).map(|(name, value)| (name.clone(), value.to_string()));
    if past.occasion.cause == Cause::Request { past.occasion.params.clone() } else { typed.collect() }
}

/// Whether [`start_again`] takes the operation. What an agent or a failure asked for is not a person's to repeat.
pub fn can_be_repeated(past: &Operation) -> bool {
    let Occasion { cause, agent, facts, .. } = &past.occasion;
    matches!(past.state(), WorkState::Failed | WorkState::Unverified)
        && !past.is_open()
        && past.started.is_some()
        && *cause != Cause::Accept
        && agent.is_none()
        && facts.is_none()
}

/// Like [`start`], for what a failed operation ran.
pub fn start_again(root: &Root, id: &str) -> Result<RequestStatus> {
    let (state, _) = State::load(&root.layout.ledger)?;
    let past = find_operation(root, &state, id, |_| true)?;
    ensure!(can_be_repeated(&past), "operation {} is not a failed run that a person can repeat", past.id);
    let Occasion { file: item, checkbox, delivery, .. } = past.occasion.clone();
    let mut params = params_of(&past);
    if checkbox.is_some() {
        return start(root, past.id.as_str(), BTreeMap::new());
    }
    params.extend(item.map(|item| ("item".to_owned(), root.layout.workspace.join(item.path).display().to_string())));
    start_submitted(root, submit_call(root, past.intent.as_str(), params, false, delivery)?)
}

/// Submits a run, and starts a cycle for it in another process.
pub fn start(root: &Root, id: &str, params: BTreeMap<String, String>) -> Result<RequestStatus> {
    start_submitted(root, submit(root, id, params, false)?)
}

/// For a form whose run was refused: what is wrong with each of its fields.
pub fn wrong_fields(root: &Root, id: &str, params: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let workspace = scan_workspace(root);
    let Some(intent) = workspace.intents.values().find(|intent| intent.id.as_str() == id) else {
        return BTreeMap::new();
    };
    let errors = intent.contract.params.errors(params).into_iter().map(|(name, error)| (name, error.to_string()));
    let item = params.get("item").filter(|_| intent.contract.timing.when == When::Each);
    let item_error = item.and_then(|item| workspace_file(root, item.as_ref()).err());
    errors.chain(item_error.map(|error| ("item".to_owned(), error.to_string()))).collect()
}

fn start_submitted(root: &Root, submitted: Submitted) -> Result<RequestStatus> {
    let (intent, receipt) = match submitted {
        Submitted::Queued { intent, receipt } => (intent, receipt),
        Submitted::Answered { answer, .. } => bail!("`{}` is {}: {}", answer.intent, answer.state, answer.reason),
    };
    let requested = |text: &str| WorkStatus::bare(WorkState::Waiting, Code::Requested, text);
    let status = match receipt.pending {
        Some(pending) => pending.status(),
        None => match super::run_once::start_detached(root) {
            Ok(()) => requested("requested, and a cycle has started"),
            Err(error) => requested(&format!("requested, but {error:#}")),
        },
    };
    Ok(RequestStatus::new(&intent, WorkStatus { operation: Some(receipt.id), ..status }))
}
