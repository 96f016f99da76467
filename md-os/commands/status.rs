//! `mdos status`

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::event::{Check, When, WorkState};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Record, Standing, State};
use mdos_ledger::text::shell_word;
use mdos_ledger::{IntentId, OperationId, WorkPath};
use serde::Serialize;
use serde_json::json;

use crate::cycle::{self, Setting, Survey};
use crate::exit::Exit;
use crate::lock::Lock;
use crate::plan::Due;
use crate::root::Root;
use crate::term;

#[derive(Serialize)]
pub struct Row {
    pub intent: IntentId,
    pub source: Option<WorkPath>,
    /// Only an agenda item has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    /// Only a schedule has one.
    next_run: Option<Timestamp>,
}

pub fn status(root: &Root, check: bool, json: bool) -> Result<Exit> {
    let (survey, recorder) = cycle::rehearse(&Setting::new(root, None, None))?;
    let (state, rows) = (&recorder.state, rows(&survey, &recorder.state));
    if json {
        term::json(&json!({"work": rows, "problems": state.problems}));
    } else if rows.is_empty() && state.problems.is_empty() {
        term::say("There are no intents yet. `mdos new NAME` writes one.");
    } else {
        print(&rows, state);
    }
    let is_stuck = state.open_operations().any(Operation::is_unpublished) && !Lock::is_held(&root.layout);
    Ok(Exit::trouble_if(
        check && (is_stuck || !state.problems.is_empty() || rows.iter().any(|row| row.state.is_trouble())),
    ))
}

/// What needs a person comes first.
pub fn print(rows: &[Row], state: &State) {
    let width = rows.iter().map(|row| row.intent.as_str().chars().count()).max().unwrap_or_default().min(30);
    for problem in &state.problems {
        term::say(term::row(WorkState::Invalid, &problem.file, width, &problem.reason));
    }
    let (urgent, rest): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.state.needs_person());
    for row in urgent.into_iter().chain(rest) {
        term::say(term::row(row.state, row.intent.as_str(), width, &row.reason));
    }
}

pub fn rows(survey: &Survey, state: &State) -> Vec<Row> {
    let row = |intent: &IntentId, source: Option<&WorkPath>, Standing { operation, state, reason, .. }| Row {
        intent: intent.clone(),
        source: source.cloned(),
        line: None,
        operation,
        state,
        reason,
        next_run: None,
    };
    let ready: BTreeMap<_, _> = survey.ready.iter().rev().map(|due| (&due.intent.id, due)).collect();
    let mut rows = Vec::new();
    for (id, record) in state.intents.iter().filter(|(_, record)| !record.removed || record.unknown().is_some()) {
        rows.push(row(id, record.source(), standing(survey, id, record, ready.get(id).copied())));
    }
    // The ledger has one record for an id, and a second file with that id needs its row too.
    for broken in &survey.workspace.broken {
        if state.intents.get(&broken.id).and_then(Record::source) != Some(&broken.source) {
            let standing = Standing::bare(WorkState::Invalid, &broken.diagnostics[0].to_string());
            rows.push(row(&broken.id, Some(&broken.source), standing));
        }
    }
    rows.sort_by(|one, other| one.intent.cmp(&other.intent));
    rows
}

/// The ledger's word, unless the gate would now let through what it last saw held or ended.
pub fn standing(survey: &Survey, id: &IntentId, record: &Record, ready: Option<&Due>) -> Standing {
    let still_holds = record.latest().is_some_and(|latest| match &latest.phase {
        Phase::Running | Phase::Queued(_) => true,
        // Only running it can tell whether these have passed.
        Phase::Held(held) => !held.closed && (held.check == Check::Precondition || held.state == WorkState::Failed),
        _ => false,
    });
    match ready {
        Some(_) if !still_holds => Standing::bare(WorkState::Waiting, "due in the next cycle"),
        _ if survey.relieved.contains(id) => {
            Standing::bare(WorkState::Idle, "what refused the last request is put right; ask again")
        }
        _ => {
            let mut standing = record.standing();
            let ran = record.last_run.as_ref().and_then(|last| last.started.as_ref()).map(|started| started.contract);
            let is_edited =
                record.seen.as_ref().is_some_and(|seen| seen.when == When::Once && Some(seen.contract) != ran);
            if standing.state == WorkState::Done && is_edited {
                standing.reason += &format!("; edited since, and `mdos run {}` runs it again", shell_word(id.as_str()));
            }
            standing
        }
    }
}
