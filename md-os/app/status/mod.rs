//! The status of each intent, and of each agenda item that opts in to running.

mod intents;
mod items;

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::event::{Problem, WorkState};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::{FastGrowth, Record, State, Totals, WorkStatus};
use mdos_ledger::{Code, IntentId, OperationId, WorkPath, WorkerName};
use mdos_workspace::listing::NoteFilter;
use serde::Serialize;

pub use intents::intent_status;

use super::health;
use super::lookup::{find_intent, intent_gone};
use super::named_note::NamedLine;
use crate::cycle::{DryRun, Snapshot};
use crate::observe::{LedgerView, RunContext};
use crate::root::{Lock, Root};
use crate::workers::{Roster, roster};

#[derive(Serialize)]
pub struct StatusRow {
    /// `None` for an agenda item that names no intent.
    pub intent: Option<IntentId>,
    pub source: Option<WorkPath>,
    /// Set only for an agenda item.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub code: Code,
    /// The part of `reason` that says what to do.
    #[serde(skip)]
    fix: Option<String>,
    /// True if the state needs a person, the intent is overdue, or an artifact has not reached the workspace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_person: bool,
    /// The earliest scheduled run or retry that has yet to start.
    pub next_run: Option<Timestamp>,
    /// The worker that ran the operation's latest attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<WorkerName>,
    /// `next_run` and the few runs after it, formatted in the intent's time zone.
    #[serde(skip)]
    pub upcoming: Vec<String>,
}

#[derive(Serialize)]
pub struct Status {
    pub work: Vec<StatusRow>,
    pub today: Totals,
    /// Files that cannot be used, and have no row.
    pub problems: Vec<Problem>,
    pub workers: Option<Roster>,
    /// Set if the ledger has grown fast today or yesterday. That is no trouble.
    pub growth: Option<FastGrowth>,
    #[serde(skip)]
    pub has_daily_limit: bool,
    /// Whether `status --check` fails. Awaiting approval does not count as trouble.
    #[serde(skip)]
    pub has_trouble: bool,
}

/// With `ids`, other jobs are left out and do not count as trouble. A problem of the root or of a file still does, since
/// it may stop any job.
pub fn status(root: &Root, now: Option<Timestamp>, ids: &[String]) -> Result<Status> {
    let context = RunContext::new(root, now);
    let snapshot = Snapshot::take(root, NoteFilter::Work)?;
    let written = (snapshot.state.head.seq > 0).then_some(snapshot.state.time);
    let dry_run = DryRun::from_snapshot(&context, snapshot, None)?;
    let unhealthy = health::problems(&dry_run, written);
    let state = &dry_run.recorder.state;
    let work = named_rows(root, state, rows(&dry_run), ids)?;
    let is_stuck =
        state.open_operations().any(|open| is_left_unpublished(open, &dry_run)) && !Lock::is_held(&root.layout);
    let is_overdue = |row: &StatusRow| row.intent.as_ref().and_then(|id| state.intents.get(id)).is_some_and(is_overdue);
    let is_in_trouble =
        |row: &StatusRow| row.needs_person && row.state != WorkState::AwaitingApproval || is_overdue(row);
    let problems: Vec<_> = unhealthy.iter().chain(other_problems(state)).cloned().collect();
    let has_other_trouble = ids.is_empty() && (is_stuck || !state.problems.is_empty());
    Ok(Status {
        today: state.spending.on(dry_run.recorder.today()),
        workers: roster(root),
        growth: state.growth.fast(dry_run.recorder.today()),
        has_daily_limit: !dry_run.scan.workspace.policy.front.daily.is_empty(),
        has_trouble: work.iter().any(is_in_trouble) || !problems.is_empty() || has_other_trouble,
        problems,
        work,
    })
}

/// An intent's id also names the checkboxes that call it. With no `ids`, every row is kept.
fn named_rows(root: &Root, state: &State, mut rows: Vec<StatusRow>, ids: &[String]) -> Result<Vec<StatusRow>> {
    let mut lines = Vec::new();
    let mut intents = Vec::new();
    for id in ids {
        match NamedLine::new(root, id).filter(|line| rows.iter().any(|row| row.is_at(line))) {
            Some(line) => lines.push(line),
            None => match find_intent(root, state, id)? {
                (intent, record) if record.removed && record.unknown().is_none() => return Err(intent_gone(intent)),
                (intent, _) => intents.push(Some(intent.clone())),
            },
        }
    }
    rows.retain(|row| ids.is_empty() || intents.contains(&row.intent) || lines.iter().any(|line| row.is_at(line)));
    Ok(rows)
}

/// A result whose approval is still in the inbox is committed only in the dry run, and no cycle has failed to publish it.
fn is_left_unpublished(operation: &Operation, dry_run: &DryRun<'_>) -> bool {
    operation.is_unpublished() && operation.head.seq <= dry_run.recorder.durable_head.seq
}

fn is_overdue(record: &Record) -> bool {
    record.overdue.is_some() && record.status().needs_person
}

impl StatusRow {
    fn new(
        intent: Option<IntentId>,
        source: Option<WorkPath>,
        WorkStatus { operation, state, reason, code, fix, .. }: WorkStatus,
    ) -> Self {
        Self {
            intent,
            source,
            line: None,
            operation,
            state,
            reason,
            code,
            fix,
            needs_person: state.needs_person(),
            next_run: None,
            worker: None,
            upcoming: Vec::new(),
        }
    }

    pub fn status(&self) -> WorkStatus {
        WorkStatus {
            operation: self.operation.clone(),
            fix: self.fix.clone(),
            ..WorkStatus::bare(self.state, self.code, &self.reason)
        }
    }

    pub(super) fn is_at(&self, named: &NamedLine) -> bool {
        self.source.as_ref().zip(self.line).is_some_and(|(note, line)| named.is(note, line))
    }

    /// The row's name on the command line: the intent's id, or `NOTE:LINE`.
    pub fn subject(&self) -> String {
        match (&self.source, self.line, &self.intent) {
            (Some(note), Some(line), _) => format!("{note}:{line}"),
            (.., intent) => intent.as_ref().map(IntentId::to_string).unwrap_or_default(),
        }
    }
}

/// The problems that are not about an agenda item, and so have no status row.
pub fn other_problems(state: &State) -> impl Iterator<Item = &Problem> {
    state.problems.iter().filter(|problem| problem.item.is_none())
}

/// The intents, then the agenda items.
pub fn rows(dry_run: &DryRun<'_>) -> Vec<StatusRow> {
    let row = |intent: &IntentId, source: Option<&WorkPath>, status| {
        let times = dry_run.with_planner(intent, |planner| {
            let show = |time: Timestamp| {
                let format =
                    if time.as_second() % 60 == 0 { "%a %Y-%m-%d %H:%M %Z" } else { "%a %Y-%m-%d %H:%M:%S %Z" };
                let formatted = time.to_zoned_datetime(planner.trigger.zone().clone()).strftime(format).to_string();
                if time <= planner.trigger.now { format!("{formatted} (due now)") } else { formatted }
            };
            planner.trigger.next_runs().map(|time| (time, show(time))).unzip::<_, _, Vec<_>, Vec<_>>()
        });
        let (times, upcoming) = times.unwrap_or_default();
        StatusRow {
            next_run: times.first().copied(),
            upcoming,
            ..StatusRow::new(Some(intent.clone()), source.cloned(), status)
        }
    };
    let state = &dry_run.recorder.state;
    let ready: BTreeMap<_, _> = dry_run.ready.iter().map(|due| (&due.intent.id, due)).collect();
    let mut rows = Vec::new();
    for (id, record) in state.intents.iter().filter(|(_, record)| !record.removed || record.unknown().is_some()) {
        rows.push(row(id, record.source(), intent_status(dry_run, id, record, ready.contains_key(id))));
    }
    // The ledger has one record for an id, and a second file with that id needs its row too.
    for broken in &dry_run.scan.workspace.broken {
        if state.intents.get(&broken.id).and_then(Record::source) != Some(&broken.source) {
            let invalid = WorkStatus::bare(WorkState::Invalid, Code::IntentInvalid, &broken.diagnostics[0].to_string());
            rows.push(row(&broken.id, Some(&broken.source), invalid));
        }
    }
    rows.sort_by(|one, other| one.intent.cmp(&other.intent));
    rows.extend(items::rows(dry_run));
    let is_cycle_running = Lock::is_held(&dry_run.context.root.layout);
    for row in &mut rows {
        let pool = row.intent.as_ref().and_then(|id| dry_run.scan.workspace.intents.get(id)?.contract.runs_on.as_ref());
        if let Some(pool) = pool.filter(|_| is_cycle_running && matches!(row.code, Code::Requested | Code::Due)) {
            row.code = Code::AwaitingWorker;
            row.reason = format!("it is on its way to a free worker of the pool `{pool}`");
        }
        let record = row.intent.as_ref().and_then(|id| state.intents.get(id));
        let mut known =
            record.into_iter().flat_map(|record| record.open.iter().chain(record.history.iter().map(|(_, past)| past)));
        let operation = known.find(|known| Some(&known.id) == row.operation.as_ref());
        row.worker = operation.and_then(Operation::lease).map(|lease| lease.name.clone());
        if operation.is_some_and(|open| open.is_unpublished() && !is_left_unpublished(open, dry_run)) {
            row.state = WorkState::Waiting;
            row.code = Code::Approved;
            row.reason = "approved, and the next cycle publishes it".to_owned();
        } else if operation.is_some_and(Operation::is_unpublished) {
            // A running cycle is about to publish the outputs, so no person is needed unless publishing has already
            // failed.
            row.state = WorkState::Waiting;
            row.needs_person =
                !is_cycle_running || state.problems.iter().any(|problem| problem.operation == row.operation);
        } else if let Some(record) = record.filter(|_| row.line.is_none()) {
            let is_withheld = operation.is_some_and(|done| done.committed().is_some() && done.needs_person());
            row.needs_person |= is_withheld || is_overdue(record);
        }
    }
    rows
}
