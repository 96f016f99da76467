//! Runs one intent or agenda item because a person asks, or accepts a file that they have edited.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use mdos_ledger::event::{Started, When, WorkState};
use mdos_ledger::inbox::Action;
use mdos_ledger::occasion;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{State, WorkStatus};
use mdos_ledger::text::shell_word;
use mdos_ledger::wording::{Phrase, Wording};
use mdos_ledger::{Code, IntentId, OperationId};
use mdos_workspace::Diagnostic;
use mdos_workspace::agenda::{Agenda, Call};
use serde::Serialize;

use super::files::workspace_file;
use super::inbox::{Delivery, Receipt, Submission};
use super::lookup::{head_mark, intent_gone, load_operation};
use super::named_note::NamedLine;
use super::refusals::Refusals;
use super::{Pending, SigningKey, cycle_options, find_intent};
use crate::cycle::{self, Audience, CycleOptions, DryRun, Progress};
use crate::observe::RunContext;
use crate::root::{Lock, Root, shutdown, usage};

const POLL: Duration = Duration::from_millis(50);

pub enum Submitted {
    Queued {
        intent: IntentId,
        receipt: Receipt,
    },
    /// Nothing is left to wait for. An intent that is invalid has `faults`.
    Answered {
        answer: RequestStatus,
        faults: Vec<Diagnostic>,
    },
}

/// The status of a request.
#[derive(Serialize)]
pub struct RequestStatus {
    pub intent: IntentId,
    operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub code: Code,
}

pub struct Awaited {
    pub answer: RequestStatus,
    /// A cycle run by this process has already reported the outcome.
    pub was_reported: bool,
    /// The operation is still running on a worker.
    pub is_on_worker: bool,
    /// The operation was cancelled, or has yet to be retried, published or fetched from its worker.
    pub is_unfinished: bool,
    /// Set if it was traced, and has run.
    pub trace: Option<Refusals>,
}

impl RequestStatus {
    pub fn new(intent: &IntentId, WorkStatus { operation, state, reason, code, .. }: WorkStatus) -> Self {
        Self { intent: intent.clone(), operation, state, reason, code }
    }
}

/// Puts the request in the inbox. `id` is an intent, or an agenda item as `NOTE:LINE` or as one of its operations.
pub fn submit(root: &Root, id: &str, params: BTreeMap<String, String>, trace: bool) -> Result<Submitted> {
    submit_call(root, id, params, trace, None)
}

pub(super) fn submit_call(
    root: &Root,
    id: &str,
    mut params: BTreeMap<String, String>,
    trace: bool,
    delivery: Option<Box<occasion::Delivery>>,
) -> Result<Submitted> {
    let context = RunContext::new(root, None);
    let DryRun { scan, recorder, .. } = DryRun::of(&context)?;
    let state = &recorder.state;
    if let Some(absence) = scan.workspace.problems.first().filter(|_| scan.workspace.is_absent) {
        return Err(absence.clone().into());
    }
    let queue = |intent: &IntentId, params, item, checkbox| {
        let action = Action::Run {
            intent: intent.clone(),
            params,
            item,
            checkbox,
            agent: None,
            trace,
            delivery: delivery.clone(),
            context_id: None,
        };
        let receipt = Submission::new(action, recorder.durable_head, Delivery::ByCaller).submit(root, state)?;
        Ok(Submitted::Queued { intent: intent.clone(), receipt })
    };
    let (id, record) = match find_intent(root, state, id) {
        Ok(found) => found,
        Err(error) => {
            let (intent, call) = find_item(root, &scan.workspace.agenda, state, id)?.ok_or(error)?;
            if !params.is_empty() {
                return Err(usage("a checkbox takes its parameters from its own line", "edit them there"));
            }
            return queue(intent, call.given.clone(), None, Some(Box::new(call.checkbox.clone())));
        }
    };
    let Some(intent) = scan.workspace.intents.get(id) else {
        let status = WorkStatus::bare(
            WorkState::Invalid,
            Code::IntentInvalid,
            &record.invalid.as_ref().ok_or_else(|| intent_gone(id))?.reason,
        );
        let broken = scan.workspace.broken.iter().filter(|broken| broken.id == *id);
        let faults = broken.flat_map(|broken| broken.diagnostics.clone()).collect();
        return Ok(Submitted::Answered { answer: RequestStatus::new(id, status), faults });
    };
    let item = (intent.contract.timing.when == When::Each).then(|| {
        let named = params.remove("item").ok_or_else(|| {
            usage(format!("`{id}` runs once for each file, so it needs to know which file"), "name it with item=PATH")
        })?;
        workspace_file(root, named.as_ref())
    });
    let item = item.transpose()?;
    let bound = intent
        .contract
        .params
        .bind(&params)
        .map_err(|cause| usage(cause, format!("see `params` in {}", intent.source)))?;
    if !intent.enabled && !trace {
        bail!(
            "`{id}` is paused by `enabled: false`; `mdos enable {}` lets it run, and `--trace` tries it once",
            shell_word(id.as_str())
        );
    } else if let Some(unknown) = record.unknown() {
        return Ok(Submitted::Answered { answer: RequestStatus::new(id, unknown.into()), faults: Vec::new() });
    }
    // If a retry of the same run is queued, wait for that. A second run would repeat its effect.
    let is_same = |started: &Started| {
        !trace
            && started.params == bound
            && started.occasion.checkbox.is_none()
            && started.occasion.file == item
            && started.occasion.delivery == delivery
    };
    match record
        .open
        .iter()
        .find(|open| matches!(open.phase, Phase::Queued(_)) && open.started.as_deref().is_some_and(is_same))
    {
        Some(repeat) => Ok(Submitted::Queued {
            intent: id.clone(),
            receipt: Receipt { id: repeat.id.clone(), pending: Pending::on_other_runner(state) },
        }),
        None => queue(id, params, item, None),
    }
}

/// The open item that is at `NOTE:LINE`, or that an operation was for.
fn find_item<'a>(root: &Root, agenda: &'a Agenda, state: &State, id: &str) -> Result<Option<(&'a IntentId, &'a Call)>> {
    if let Some(named) = NamedLine::new(root, id) {
        if let Some(invalid) = agenda.invalid.iter().find(|invalid| named.is(&invalid.item.note, invalid.item.line)) {
            bail!("{}", invalid.diagnostic);
        }
        return Ok(named.call_in(agenda));
    }
    let Ok(id) = OperationId::new(id) else { return Ok(None) };
    let known = match state.open_operations().find(|open| open.id == id) {
        Some(open) => Some(open.clone()),
        None => load_operation(root, &id)?,
    };
    let Some(operation) = known else { return Ok(None) };
    let Some(key) = operation.occasion.key() else {
        return Err(usage(
            format!("operation {id} was not started by a checkbox"),
            format!("run its intent, `{}`", operation.intent),
        ));
    };
    let mut lines: Vec<_> = agenda
        .all_calls()
        .filter(|(intent, call)| **intent == operation.intent && call.checkbox.key.what == key.what)
        .collect();
    // If the item may have partly run, accept its line in another note too, as long as only one line matches.
    let is_doubtful =
        state.intents.get(&operation.intent).is_some_and(|record| record.checkboxes.doubtful.contains_key(&key.what));
    if !is_doubtful || lines.len() > 1 {
        lines.retain(|(_, call)| call.checkbox.key == *key);
    }
    let gone =
        || usage(format!("the line of operation {id} is no longer open in {}", key.note), "name a line as NOTE:LINE");
    lines.pop().map(Some).ok_or_else(gone)
}

/// Asks for an edited artifact to be verified and committed as a person's, or adopts an agent's proposal.
pub fn accept(root: &Root, path: &Path, key: &SigningKey) -> Result<Submitted> {
    let file = workspace_file(root, path)?;
    let (state, _) = State::load(&root.layout.ledger)?;
    let submit = |action, delivery| Submission::new(action, state.head, delivery).signed_with(key).submit(root, &state);
    if let Some(made) = state.artifacts.get(&file.path) {
        return Ok(Submitted::Queued {
            intent: made.intent.clone(),
            receipt: submit(Action::Accept(file), Delivery::ByCaller)?,
        });
    } else if !state.drafts.contains_key(&file.path) && !state.edited.contains_key(&file.path) {
        return Err(usage(
            format!("no intent made `{}`", file.path),
            "`accept` is for a file that a job or an agent wrote; your own files need none",
        ));
    }
    let status = match submit(Action::Adopt(file.clone()), Delivery::Now)?.pending {
        Some(pending) => pending.status(),
        None => WorkStatus::bare(
            WorkState::Done,
            Code::Accepted,
            &Wording::default().text(Phrase::Accepted { path: file.path.as_str() }),
        ),
    };
    let known = state.intents.iter().find(|(_, record)| record.source() == Some(&file.path));
    let stem = IntentId::nearest(&file.path.as_ref().file_stem().unwrap_or_default().to_string_lossy());
    Ok(Submitted::Answered {
        answer: RequestStatus::new(known.map_or(&stem, |(id, _)| id), status),
        faults: Vec::new(),
    })
}

/// Runs a cycle, or waits for the one that is running, until the request has an answer.
pub fn wait(root: &Root, intent: &IntentId, receipt: Receipt, progress: Option<Box<dyn Progress>>) -> Result<Awaited> {
    if let Some(pending) = receipt.pending {
        let answer = RequestStatus::new(intent, WorkStatus { operation: Some(receipt.id), ..pending.status() });
        return Ok(Awaited { answer, was_reported: false, is_on_worker: false, is_unfinished: false, trace: None });
    }
    shutdown::listen(|| ())?;
    let options = CycleOptions { audience: Audience::Requester(receipt.id.clone()), progress, ..cycle_options(root) };
    let (operation, was_reported) = run_until_answered(root, &options, &receipt.id)?;
    let mut status = WorkStatus::from(&operation);
    if operation.is_unpublished() {
        status.state = WorkState::Waiting;
    }
    let is_cancelled = operation.is_cancelled && operation.committed().is_none();
    Ok(Awaited {
        answer: RequestStatus::new(intent, status),
        was_reported,
        trace: Refusals::of(root, &operation),
        is_on_worker: operation.is_on_worker(),
        is_unfinished: is_cancelled
            || operation.is_unpublished()
            || operation.is_on_worker()
            || operation.retry_at().is_some(),
    })
}

/// Returns the operation once it has an answer, and whether a cycle run by this process reported its outcome.
pub(super) fn run_until_answered(
    root: &Root,
    options: &CycleOptions,
    operation: &OperationId,
) -> Result<(Operation, bool)> {
    let context = RunContext::new(root, None);
    let mut was_reported = false;
    loop {
        let mut seen = head_mark(root);
        let summary = cycle::run(&context, options)?;
        if let Some(summary) = &summary {
            summary.notify_errors(root);
            was_reported |= summary.outcomes.iter().any(|outcome| outcome.operation.as_ref() == Some(operation));
        }
        let mut result = load_operation(root, operation)?;
        // Another cycle holds the lock. Wait for it, and reread the ledger only when the head has moved.
        while summary.is_none()
            && !result.as_ref().is_some_and(has_answer)
            && Lock::is_held(&root.layout)
            && !shutdown::is_requested()
        {
            std::thread::sleep(POLL);
            if seen != head_mark(root) {
                seen = head_mark(root);
                result = load_operation(root, operation)?;
            }
        }
        match result {
            Some(result) if has_answer(&result) || summary.is_some() && !shutdown::is_requested() => {
                return Ok((result, was_reported));
            }
            _ if shutdown::is_requested() => {
                bail!("stopped waiting; the request stands, unless `mdos cancel {operation}` ends it")
            }
            None if summary.is_some() => bail!("no cycle has acted on the request; `mdos check` says why"),
            _ => std::thread::sleep(POLL),
        }
    }
}

pub(super) fn has_answer(operation: &Operation) -> bool {
    !operation.is_open() || matches!(operation.phase, Phase::Held(_) | Phase::Ended(..) | Phase::ResultHeld(_))
}
