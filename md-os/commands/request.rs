//! `mdos run` and `mdos accept`: what a person asks for goes through the inbox.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use mdos_ledger::event::{FileDigest, When, WorkState};
use mdos_ledger::inbox::Action;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Standing, State};
use mdos_ledger::{Digest, IntentId, OperationId, WorkPath, disk};
use mdos_workspace::Diagnostic;
use mdos_workspace::agenda::{Agenda, Call};
use serde::Serialize;

use super::run_once::report_setbacks;
use super::{find_intent, is_place, post};
use crate::cli::Signing;
use crate::cycle::{self, Audience, Setting};
use crate::exit::{Exit, usage};
use crate::lock::Lock;
use crate::root::Root;
use crate::{halt, runner, term};

const POLL: Duration = Duration::from_millis(50);

pub enum Asked {
    Posted {
        intent: IntentId,
        operation: OperationId,
        state: Box<State>,
    },
    /// It is invalid, with these faults, or has an `unknown` operation.
    Barred {
        intent: IntentId,
        standing: Standing,
        faults: Vec<Diagnostic>,
    },
}

#[derive(Serialize)]
pub struct Answer {
    intent: IntentId,
    operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
}

impl Answer {
    pub fn new(intent: &IntentId, Standing { operation, state, reason, .. }: &Standing) -> Self {
        Self { intent: intent.clone(), operation: operation.clone(), state: *state, reason: reason.clone() }
    }

    pub fn tell(&self, json: bool, in_words: bool) -> Exit {
        if json {
            term::json(self);
        } else if in_words {
            term::say(term::row(self.state, self.intent.as_str(), 0, &self.reason));
        }
        Exit::trouble_if(self.state.is_trouble())
    }
}

pub fn run(root: &Root, id: &str, params: &[String], json: bool) -> Result<Exit> {
    let setting = Setting::new(root, None, None);
    match ask(&setting, id, pairs(params)?)? {
        Asked::Posted { intent, operation, state } => see_through(setting, &state, &intent, operation, json),
        Asked::Barred { intent, standing, faults } => {
            faults.iter().for_each(|fault| term::complain(fault.render()));
            Ok(Answer::new(&intent, &standing).tell(json, standing.state != WorkState::Invalid))
        }
    }
}

pub fn ask(setting: &Setting<'_>, id: &str, mut params: BTreeMap<String, String>) -> Result<Asked> {
    let (root, cycle::Rehearsal { survey, recorder, .. }) = (setting.root, cycle::rehearse(setting)?);
    if let Some(absence) = survey.workspace.problems.first().filter(|_| survey.workspace.is_absent) {
        return Err(absence.clone().into());
    }
    let (id, record) = match find_intent(&recorder.state, id) {
        Ok(found) => found,
        Err(error) => {
            let (intent, call) = find_item(root, &survey.workspace.agenda, &recorder.state, id)?.ok_or(error)?;
            if !params.is_empty() {
                return Err(usage("an agenda item has its parameters in its line", "edit them there"));
            }
            let (params, checkbox) = (call.given.clone(), Some(Box::new(call.checkbox.clone())));
            let operation = post::request(
                root,
                recorder.durable_head,
                Action::Run { intent: intent.clone(), params, item: None, checkbox, agent: None },
            )?;
            return Ok(Asked::Posted { intent: intent.clone(), operation, state: Box::new(recorder.state) });
        }
    };
    let Some(intent) = survey.workspace.intents.get(id) else {
        let broken = survey.workspace.broken.iter().filter(|broken| broken.id == *id);
        let faults = broken.flat_map(|broken| broken.diagnostics.clone()).collect();
        return match record.invalid.as_ref().map(|invalid| Standing::bare(WorkState::Invalid, &invalid.reason)) {
            Some(standing) => Ok(Asked::Barred { intent: id.clone(), standing, faults }),
            None => Err(usage(format!("the file of `{id}` is gone"), "`mdos status` lists the intents")),
        };
    };
    let item = (intent.contract.timing.when == When::Each).then(|| {
        let named =
            params.remove("item").ok_or_else(|| usage(format!("`{id}` runs for a file"), "name it with item=PATH"))?;
        workspace_file(root, named.as_ref())
    });
    let item = item.transpose()?;
    let bound = intent
        .contract
        .params
        .bind(&params)
        .map_err(|cause| usage(cause, format!("see `params` in {}", intent.source)))?;
    if !intent.enabled {
        bail!("`{id}` is paused; remove `enabled: false` from {} to run it", intent.source);
    }
    if let Some(unknown) = record.unknown() {
        return Ok(Asked::Barred { intent: id.clone(), standing: unknown.into(), faults: Vec::new() });
    }

    // If the same run is about to be repeated anyway, a second would have its effect twice.
    let mut repeats = record.open.iter().filter(|open| matches!(open.phase, Phase::Queued(_)));
    let operation = match repeats.find(|open| {
        open.started.as_ref().is_some_and(|started| {
            started.params == bound && started.occasion.checkbox.is_none() && started.occasion.file == item
        })
    }) {
        Some(repeat) => repeat.id.clone(),
        None => post::request(
            root,
            recorder.durable_head,
            Action::Run { intent: id.clone(), params, item, checkbox: None, agent: None },
        )?,
    };
    Ok(Asked::Posted { intent: id.clone(), operation, state: Box::new(recorder.state) })
}

/// The open item that is at `NOTE:LINE`, or that an operation was for.
fn find_item<'a>(root: &Root, agenda: &'a Agenda, state: &State, id: &str) -> Result<Option<(&'a IntentId, &'a Call)>> {
    if let Some(invalid) = agenda.invalid.iter().find(|invalid| is_place(id, &invalid.item.note, invalid.item.line)) {
        bail!("{}", invalid.diagnostic);
    }
    let mut calls = agenda.all_calls();
    let Ok(id) = OperationId::new(id) else {
        return Ok(calls.find(|(_, call)| is_place(id, &call.item.note, call.item.line)));
    };
    let known = match state.open_operations().find(|open| open.id == id) {
        Some(open) => Some(open.clone()),
        None => follow(root, &id)?,
    };
    let Some(operation) = known else { return Ok(None) };
    let Some(key) = operation.occasion.key() else {
        return Err(usage(
            format!("operation {id} is not for an agenda item"),
            format!("run its intent, `{}`", operation.intent),
        ));
    };
    let mut lines: Vec<_> =
        calls.filter(|(intent, call)| **intent == operation.intent && call.checkbox.key.what == key.what).collect();
    // One that may have half happened is followed into other notes.
    let is_doubtful =
        state.intents.get(&operation.intent).is_some_and(|record| record.checkboxes.doubtful.contains_key(&key.what));
    if !is_doubtful || lines.len() > 1 {
        lines.retain(|(_, call)| call.checkbox.key == *key);
    }
    let gone =
        || usage(format!("the line of operation {id} is no longer open in {}", key.note), "name a line as NOTE:LINE");
    lines.pop().map(Some).ok_or_else(gone)
}

pub fn accept(root: &Root, path: &Path, signing: &Signing, json: bool) -> Result<Exit> {
    let (file, (state, _)) = (workspace_file(root, path)?, State::load(&root.layout.ledger)?);
    if state.drafts.contains_key(&file.path) && !state.artifacts.contains_key(&file.path) {
        let (intent, request) = (
            state.intents.iter().find(|(_, record)| record.source() == Some(&file.path)),
            post::decision(root, &state, state.head, Action::Adopt(file.clone()), signing)?,
        );
        let standing = match post::see_taken(root, &state, &request)? {
            Some(reason) => Standing::bare(WorkState::Waiting, &reason),
            None => Standing::bare(WorkState::Done, &format!("accepted {} as a person's", file.path)),
        };
        let stem = IntentId::nearest(&file.path.as_ref().file_stem().unwrap_or_default().to_string_lossy());
        return Ok(Answer::new(intent.map_or(&stem, |(id, _)| id), &standing).tell(json, true));
    }
    let made = state
        .artifacts
        .get(&file.path)
        .ok_or_else(|| usage(format!("no intent made `{}`", file.path), "only an artifact can be accepted"))?;
    let operation = post::decision(root, &state, state.head, Action::Accept(file), signing)?;
    see_through(Setting::new(root, None, None), &state, &made.intent, operation, json)
}

/// A file of the workspace, named from the current folder or from the workspace's top.
fn workspace_file(root: &Root, named: &Path) -> Result<FileDigest> {
    let workspace = &root.layout.workspace;
    let places = [std::path::absolute(named)?, workspace.join(named), root.layout.root.join(named)];
    let found = places.iter().find_map(|place| {
        let path = WorkPath::below(workspace, &place.canonicalize().ok()?).ok()?;
        Some(FileDigest { sha256: Digest::of_file(place).ok()?, path })
    });
    found.ok_or_else(|| {
        usage(format!("{} is not a readable file in the workspace", named.display()), "check the spelling")
    })
}

/// Runs a cycle, or waits for the one that is running, until the operation has an answer.
fn see_through(
    mut setting: Setting<'_>,
    state: &State,
    id: &IntentId,
    operation: OperationId,
    json: bool,
) -> Result<Exit> {
    if let Some(reason) = left_for_runner(state) {
        let standing = Standing { operation: Some(operation), ..Standing::bare(WorkState::Waiting, &reason) };
        return Ok(Answer::new(id, &standing).tell(json, true));
    }
    halt::listen(|| ())?;
    setting.audience = Audience::Requester(operation.clone());
    let (result, told) = await_answer(&setting, &operation, !json)?;
    if result.is_on_worker() {
        term::complain("note: it goes on there, but is not followed now; a later cycle takes it up");
    }
    let mut standing = Standing::from(&result);
    if result.is_unpublished() {
        standing.state = WorkState::Waiting;
    }
    let exit = Answer::new(id, &standing).tell(json, !told);
    Ok(
        if result.is_cancelled && result.committed().is_none()
            || result.is_unpublished()
            || result.is_on_worker()
            || result.retry_at().is_some()
        {
            Exit::Trouble
        } else {
            exit
        },
    )
}

/// Also returns whether a cycle of this process had news of it.
pub(super) fn await_answer(setting: &Setting<'_>, operation: &OperationId, tell: bool) -> Result<(Operation, bool)> {
    let (root, mut told) = (setting.root, false);
    loop {
        let mut seen = head_mark(root);
        let summary = cycle::run(setting, tell)?;
        if let Some(summary) = &summary {
            report_setbacks(summary);
            told |= summary.outcomes.iter().any(|outcome| outcome.operation.as_ref() == Some(operation));
        }
        let mut result = follow(root, operation)?;
        // Another cycle has it. Reading the ledger again is worth it only once its head has moved.
        while summary.is_none()
            && !result.as_ref().is_some_and(has_answer)
            && Lock::is_held(&root.layout)
            && !halt::is_asked()
        {
            std::thread::sleep(POLL);
            if seen != head_mark(root) {
                seen = head_mark(root);
                result = follow(root, operation)?;
            }
        }
        match result {
            Some(result) if has_answer(&result) || summary.is_some() && !halt::is_asked() => return Ok((result, told)),
            _ if halt::is_asked() => {
                bail!("stopped waiting; the request stands, unless `mdos cancel {operation}` ends it")
            }
            None if summary.is_some() => bail!("the request was not taken in; `mdos check` says why"),
            _ => std::thread::sleep(POLL),
        }
    }
}

/// What to tell a person whose request only another machine can take in.
pub(super) fn left_for_runner(state: &State) -> Option<String> {
    runner::other(state).map(|other| format!("the runner `{other}` takes this in once `ledger/inbox/` has reached it"))
}

pub(super) fn pairs(words: &[String]) -> Result<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    for word in words {
        let (name, value) =
            word.split_once('=').ok_or_else(|| usage(format!("`{word}` has no value"), "write NAME=VALUE"))?;
        if pairs.insert(name.to_owned(), value.to_owned()).is_some() {
            return Err(usage(format!("`{name}` is given twice"), "keep one"));
        }
    }
    Ok(pairs)
}

fn head_mark(root: &Root) -> Vec<u8> {
    let ledger = &root.layout.ledger;
    [&ledger.head_file(), &ledger.last_seen].map(|mark| disk::read(mark, 1024).unwrap_or_default()).concat()
}

pub(super) fn follow(root: &Root, operation: &OperationId) -> Result<Option<Operation>> {
    Ok(Operation::load(&root.layout.ledger, operation)?.0)
}

fn has_answer(operation: &Operation) -> bool {
    !operation.is_open() || matches!(operation.phase, Phase::Held(_) | Phase::Ended(..))
}
