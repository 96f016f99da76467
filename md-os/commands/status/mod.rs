//! `mdos status`

mod items;

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::event::{Amount, Check, Problem, When, WorkState};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Record, Standing, State};
use mdos_ledger::text::{plain, shell_word, wait_until};
use mdos_ledger::{IntentId, OperationId, WorkPath, WorkerName};
use serde::Serialize;
use serde_json::json;

use crate::cycle::{self, Rehearsal, Setting};
use crate::exit::Exit;
use crate::lock::Lock;
use crate::observe::observe;
use crate::plan::Planner;
use crate::remote::{Roster, roster};
use crate::term;

#[derive(Serialize)]
pub struct Row {
    /// An agenda item may name none.
    pub intent: Option<IntentId>,
    pub source: Option<WorkPath>,
    /// Only an agenda item has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    /// Beyond the states that always do, one that is overdue or has an artifact that is not in the workspace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_person: bool,
    /// The first slot or retry that is still owed.
    pub next_run: Option<Timestamp>,
    /// Of its operation's latest attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<WorkerName>,
    /// That and the next few, as the intent's clock shows them.
    #[serde(skip)]
    pub upcoming: Vec<String>,
}

pub fn status(setting: &Setting<'_>, check: bool, json: bool) -> Result<Exit> {
    let rehearsal = cycle::rehearse(setting)?;
    let (state, rows) = (&rehearsal.recorder.state, rows(setting, &rehearsal));
    let today = state.spending.on(rehearsal.recorder.today());
    if json {
        term::json(&as_json(&rows, &rehearsal, roster(setting.root)));
    } else if rows.is_empty() && state.problems.is_empty() {
        term::say("There are no intents yet. `mdos new NAME` writes one.");
    } else {
        print(&rows, state);
        if today.tokens.plus(today.cost) > Amount::ZERO || !rehearsal.survey.workspace.policy.front.daily.is_empty() {
            term::say(format!("\nToday: {today}."));
        }
    }
    Some(setting.root).filter(|_| !json).and_then(roster).iter().for_each(print_workers);
    let is_stuck = state.open_operations().any(Operation::is_unpublished) && !Lock::is_held(&setting.root.layout);
    let is_overdue = |row: &Row| {
        row.intent
            .as_ref()
            .and_then(|id| state.intents.get(id))
            .is_some_and(|record| record.overdue.is_some() && record.standing().needs_person)
    };
    let in_trouble =
        rows.iter().any(|row| row.needs_person && row.state != WorkState::AwaitingApproval || is_overdue(row));
    Ok(Exit::trouble_if(check && (is_stuck || in_trouble || !state.problems.is_empty())))
}

fn print_workers(Roster { online, error }: &Roster) {
    match error {
        Some(error) => term::say(format!("\nNo worker is known: {}", plain(error))),
        None => term::say(if online.is_empty() { "\nNo worker is online." } else { "" }),
    }
    for worker in online {
        let running: Vec<_> = worker.running.iter().map(IntentId::as_str).collect();
        let running = if running.is_empty() { "idle".to_owned() } else { format!("running {}", running.join(", ")) };
        let about = format!("in the pool `{}`, {} at once; {running}", worker.pool, worker.jobs);
        term::say(term::labelled(term::GREEN, "worker", worker.name.as_str(), 0, &about));
    }
}

pub fn as_json(
    rows: &[Row],
    Rehearsal { recorder, .. }: &Rehearsal,
    workers: Option<Roster>,
) -> impl Serialize + use<> {
    let (today, problems) = (recorder.state.spending.on(recorder.today()), other_problems(&recorder.state));
    json!({"work": rows, "today": today, "problems": problems.collect::<Vec<_>>(), "workers": workers})
}

impl Row {
    /// What a person would call it on the command line.
    pub fn subject(&self) -> String {
        match (&self.source, self.line, &self.intent) {
            (Some(note), Some(line), _) => format!("{note}:{line}"),
            (.., intent) => intent.as_ref().map(IntentId::to_string).unwrap_or_default(),
        }
    }
}

/// Those that have no row.
pub fn other_problems(state: &State) -> impl Iterator<Item = &Problem> {
    state.problems.iter().filter(|problem| problem.item.is_none())
}

/// What needs a person comes first.
pub fn print(rows: &[Row], state: &State) {
    let width = rows.iter().map(|row| row.subject().chars().count()).max().unwrap_or_default().min(30);
    for problem in other_problems(state) {
        term::say(term::row(WorkState::Invalid, &problem.file, width, &problem.reason));
    }
    let (urgent, rest): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.needs_person);
    for row in urgent.into_iter().chain(rest) {
        let next = row.upcoming.first().map(|time| format!("; next run {time}")).unwrap_or_default();
        let called = row.intent.as_ref().filter(|_| row.line.is_some() && row.state != WorkState::Invalid);
        let called = called.map(|id| format!("`{id}`: ")).unwrap_or_default();
        term::say(term::row(row.state, &row.subject(), width, &format!("{called}{}{next}", row.reason)));
    }
}

/// The intents, then the agenda items.
pub fn rows(setting: &Setting<'_>, rehearsal: &Rehearsal) -> Vec<Row> {
    let row = |intent: &IntentId, source: Option<&WorkPath>, Standing { operation, state, reason, .. }| {
        let times = rehearsal.with_planner(intent, |planner| {
            let show = |time: Timestamp| {
                let format =
                    if time.as_second() % 60 == 0 { "%a %Y-%m-%d %H:%M %Z" } else { "%a %Y-%m-%d %H:%M:%S %Z" };
                let shown = time.to_zoned_datetime(planner.outlook.zone().clone()).strftime(format).to_string();
                if time <= planner.outlook.now { format!("{shown} (due now)") } else { shown }
            };
            planner.outlook.next_runs().map(|time| (time, show(time))).unzip::<_, _, Vec<_>, Vec<_>>()
        });
        let (times, upcoming) = times.unwrap_or_default();
        Row {
            intent: Some(intent.clone()),
            source: source.cloned(),
            line: None,
            operation,
            state,
            reason,
            needs_person: state.needs_person(),
            next_run: times.first().copied(),
            worker: None,
            upcoming,
        }
    };
    let state = &rehearsal.recorder.state;
    let ready: BTreeMap<_, _> = rehearsal.ready.iter().map(|due| (&due.intent.id, due)).collect();
    let mut rows = Vec::new();
    for (id, record) in state.intents.iter().filter(|(_, record)| !record.removed || record.unknown().is_some()) {
        rows.push(row(id, record.source(), standing(setting, rehearsal, id, record, ready.contains_key(id))));
    }
    // The ledger has one record for an id, and a second file with that id needs its row too.
    for broken in &rehearsal.survey.workspace.broken {
        if state.intents.get(&broken.id).and_then(Record::source) != Some(&broken.source) {
            let standing = Standing::bare(WorkState::Invalid, &broken.diagnostics[0].to_string());
            rows.push(row(&broken.id, Some(&broken.source), standing));
        }
    }
    rows.sort_by(|one, other| one.intent.cmp(&other.intent));
    rows.extend(items::rows(setting, rehearsal));
    let is_cycling = Lock::is_held(&setting.root.layout);
    for row in &mut rows {
        let pool =
            row.intent.as_ref().and_then(|id| rehearsal.survey.workspace.intents.get(id)?.contract.runs_on.as_ref());
        if let Some(pool) = pool.filter(|_| is_cycling && matches!(&*row.reason, "requested" | "due in the next cycle"))
        {
            row.reason = format!("it is on its way to a free worker of the pool `{pool}`");
        }
        let record = row.intent.as_ref().and_then(|id| state.intents.get(id));
        let mut known =
            record.into_iter().flat_map(|record| record.open.iter().chain(record.history.iter().map(|(_, past)| past)));
        let operation = known.find(|known| Some(&known.id) == row.operation.as_ref());
        row.worker = operation.and_then(Operation::lease).map(|lease| lease.name.clone());
        if operation.is_some_and(Operation::is_unpublished) {
            // A running cycle is about to publish it, unless that has failed already.
            row.state = WorkState::Waiting;
            row.needs_person = !is_cycling || state.problems.iter().any(|problem| problem.operation == row.operation);
        } else if let Some(record) = record.filter(|_| row.line.is_none()) {
            let is_withheld = operation.is_some_and(|done| done.committed().is_some() && done.needs_person());
            row.needs_person |= is_withheld || record.overdue.is_some() && record.standing().needs_person;
        }
    }
    rows
}

/// The ledger's word, and what the next cycle would add to it.
pub fn standing(
    setting: &Setting<'_>,
    rehearsal: &Rehearsal,
    id: &IntentId,
    record: &Record,
    is_ready: bool,
) -> Standing {
    let (mut standing, when) = (record.standing(), record.seen.as_ref().map(|seen| seen.when));
    let phase = record.latest().map(|latest| &latest.phase);
    let is_outdated = match phase {
        None => true,
        // Only running it can tell whether a `check` or a copy would go better.
        Some(Phase::Held(held)) => held.closed || held.check != Check::Precondition && held.state != WorkState::Failed,
        Some(Phase::Running | Phase::Reconciling(_) | Phase::Queued(_)) => false,
        // What recurs is always about to run again, and its last result is still the news.
        Some(_) => when == Some(When::Once) && standing.state != WorkState::Waiting,
    };
    let was_refused = matches!(phase, Some(Phase::Held(held)) if held.closed && held.check != Check::Precondition);
    let is_edited = rehearsal
        .with_planner(id, |planner| record.last_run.as_ref().is_some_and(|last| planner.outlook.is_edited_since(last)));
    match rehearsal.survey.deferred.get(id) {
        Some(producer) if is_outdated => {
            return Standing::bare(WorkState::Waiting, &format!("it comes after `{producer}`"));
        }
        _ if is_ready && is_outdated => return Standing::bare(WorkState::Waiting, "due in the next cycle"),
        _ if was_refused && rehearsal.try_gate(setting, id) == Some(Ok(())) => {
            standing = record
                .last_run
                .as_ref()
                .map_or_else(|| Standing::bare(WorkState::Idle, "it has not run yet"), Standing::from);
            standing.reason += "; a request was dropped since, for a cause that is gone";
        }
        _ if is_ready && when != Some(When::Schedule) && standing.state != WorkState::Waiting => {
            standing.reason += "; due again"
        }
        _ if standing.state == WorkState::Done && when == Some(When::Once) && is_edited == Some(true) => {
            standing.reason += &format!("; edited since, and `mdos run {}` runs it again", shell_word(id.as_str()));
        }
        _ => {}
    }
    let approved = record
        .approvals
        .granted
        .iter()
        .filter(|approval| approval.grant.standing)
        .map(|approval| approval.grant.expires)
        .max();
    let approved =
        approved.filter(|until| *until > setting.clock.expiry().0 && standing.state != WorkState::AwaitingApproval);
    standing.reason.extend(
        approved.map(|until| format!("; it has an approval until {}", setting.clock.zone.to_datetime(until).date())),
    );
    let why_not = |Planner { outlook, .. }: &Planner<'_>| {
        // The attempt that brought a wait tells of it, while it speaks for the intent.
        let untold = |end: &Timestamp| !standing.reason.contains(&format!("{end:.0}"));
        outlook.stopped().or_else(|| outlook.not_before().filter(untold).map(wait_until))
    };
    let why_not = rehearsal.with_planner(id, why_not).flatten();
    standing.reason.extend(why_not.map(|why| format!("; {why}")));
    if when == Some(When::Each) {
        let arriving =
            rehearsal.with_planner(id, |planner| observe(planner, &setting.root.layout).unsettled.pop_first());
        standing
            .reason
            .extend(arriving.flatten().map(|(path, why)| format!("; `{path}` waits, since {}", why.describe())));
    }
    standing
}
