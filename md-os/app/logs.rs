//! Finds the log of an attempt, and follows it while the job runs.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use mdos_connectors::LogFile;
use mdos_ledger::event::{Event, WorkState};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::runs::{self, Filter};
use mdos_ledger::state::State;
use mdos_ledger::text::count;
use mdos_ledger::{IntentId, OperationId};
use serde::Serialize;

use super::find_intent;
use super::lookup::{find_operation, find_operation_or_item, head_mark, load_operation};
use crate::root::{Lock, Root, usage};

const POLL: Duration = Duration::from_millis(50);
/// A busy cycle moves the ledger's head all the time, so the operation is read again at most this often.
const RELOAD: Duration = Duration::from_millis(250);
const BAD_STATES: [WorkState; 3] = [WorkState::Failed, WorkState::Unverified, WorkState::Unknown];

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Latest,
    /// The latest attempt that failed, was unverified or is unknown.
    Failed,
    Number(u32),
}

#[derive(Clone, Serialize)]
pub struct Attempt {
    pub intent: IntentId,
    pub operation: OperationId,
    /// Counts from 1.
    #[serde(rename = "attempt")]
    pub number: u32,
}

impl Attempt {
    /// Whether the ledger says that it has ended without printing anything.
    pub fn was_silent(&self, root: &Root) -> Result<bool> {
        let operation = load_operation(root, &self.operation)?.filter(|found| found.attempts() == self.number);
        Ok(operation
            .as_ref()
            .and_then(Operation::run)
            .is_some_and(|run| run.duration_ms.is_some() && run.log.is_none()))
    }
}

/// What [`follow`] hands to its caller.
pub enum Followed<'a> {
    Text(&'a str),
    /// A retry has begun.
    NextAttempt(u32),
    /// Nothing new. It lets the caller stop.
    Silence,
}

/// How long [`follow`] goes on.
pub enum Until<'a> {
    AttemptEnds,
    /// No cycle works on the operation any more.
    OperationRests,
    /// The function returns true.
    Told(&'a dyn Fn() -> bool),
}

/// The attempt that a person means. Without `id`, it is the latest bad one of any intent.
pub fn find(root: &Root, id: Option<&str>, choice: Choice) -> Result<Attempt> {
    let (state, _) = State::load(&root.layout.ledger)?;
    let operation = match id {
        Some(id) if choice != Choice::Failed || find_intent(root, &state, id).is_err() => {
            let is_running = |operation: &Operation| operation.phase == Phase::Running;
            let running = find_operation(root, &state, id, is_running);
            running.or_else(|_| find_operation_or_item(root, &state, id, |operation| operation.attempts() > 0))?
        }
        intent => latest_bad(root, &state, intent)?,
    };
    let Operation { id, intent, .. } = &operation;
    let attempts = operation.attempts();
    let number = match choice {
        Choice::Latest => attempts.max(1),
        Choice::Number(number) if (1..=attempts).contains(&number) => number,
        Choice::Number(_) => {
            let message = format!("operation {id} of `{intent}` has had {}", count(attempts as usize, "attempt"));
            return Err(usage(message, "they count from 1, and the latest needs no number"));
        }
        Choice::Failed => last_bad_attempt(root, id)?
            .ok_or_else(|| usage(format!("no attempt of operation {id} has failed"), "leave `--failed` out"))?,
    };
    Ok(Attempt { intent: intent.clone(), operation: id.clone(), number })
}

fn latest_bad(root: &Root, state: &State, intent: Option<&str>) -> Result<Operation> {
    let of = intent.map(|id| find_intent(root, state, id)).transpose()?;
    let filter = Filter { states: BAD_STATES.into(), ..Filter::default() };
    // An operation can fail without an attempt, and runs that were only counted have no operation.
    for run in runs::latest(&root.layout.ledger, of, &filter, 100)?.runs {
        let operation = run.operation.map(|id| load_operation(root, &id)).transpose()?.flatten();
        if let Some(operation) = operation.filter(|operation| operation.attempts() > 0) {
            return Ok(operation);
        }
    }
    let whose = of.map(|(id, _)| format!(" of `{id}`")).unwrap_or_default();
    Err(usage(format!("no run{whose} has failed"), "`mdos logs ID` prints an intent's latest log"))
}

fn last_bad_attempt(root: &Root, operation: &OperationId) -> Result<Option<u32>> {
    let mut current = None;
    let mut bad = None;
    root.layout.ledger.read_trace(operation, |entry| match &entry.event {
        Some(Event::Started(started)) => current = Some(started.attempt),
        Some(Event::Failed(_) | Event::Unverified(_) | Event::Unknown(_) | Event::Reconciling(_)) => bad = current,
        _ => {}
    })?;
    Ok(bad)
}

/// The attempt that a request will have next.
pub fn next_attempt(root: &Root, intent: &IntentId, operation: &OperationId) -> Result<Attempt> {
    let earlier = load_operation(root, operation)?.map_or(0, |known| known.attempts());
    Ok(Attempt { intent: intent.clone(), operation: operation.clone(), number: earlier + 1 })
}

/// `None` if the attempt has no log on this machine.
pub fn read(root: &Root, operation: &OperationId, attempt: u32) -> io::Result<Option<String>> {
    let file = LogFile::of(&root.layout.ledger, operation, attempt);
    file.exists().then(|| Ok(file.read(0, usize::MAX)?.text)).transpose()
}

pub fn path(root: &Root, operation: &OperationId, attempt: u32) -> PathBuf {
    LogFile::of(&root.layout.ledger, operation, attempt).0
}

/// Passes on the log, and what is added to it. Returns the operation as it was last seen.
pub fn follow(
    root: &Root,
    first: &Attempt,
    until: &Until<'_>,
    mut receive: impl FnMut(Followed<'_>) -> ControlFlow<()>,
) -> Result<Option<Operation>> {
    let id = &first.operation;
    let mut number = first.number;
    let mut from = 0;
    let mut mark = head_mark(root);
    let mut operation = load_operation(root, id)?;
    let mut loaded = Instant::now();
    loop {
        let is_abandoned = if let Until::Told(is_over) = until { is_over() } else { !Lock::is_held(&root.layout) };
        if is_abandoned || loaded.elapsed() >= RELOAD && head_mark(root) != mark {
            mark = head_mark(root);
            operation = load_operation(root, id)?;
            loaded = Instant::now();
        }
        // The log is read after the state, so an attempt that has ended has nothing more to add to it.
        let piece = LogFile::of(&root.layout.ledger, id, number).read(from, usize::MAX)?;
        from = piece.to;
        if receive(if piece.text.is_empty() { Followed::Silence } else { Followed::Text(&piece.text) }).is_break() {
            return Ok(operation);
        }
        let has_later_attempt = operation.as_ref().is_some_and(|operation| operation.attempts() > number);
        if has_later_attempt && !matches!(until, Until::AttemptEnds) {
            number += 1;
            from = 0;
            if receive(Followed::NextAttempt(number)).is_break() {
                return Ok(operation);
            }
            continue;
        }
        let goes_on = operation.as_ref().is_none_or(|operation| match until {
            Until::AttemptEnds => !has_later_attempt && is_at_work(operation),
            Until::OperationRests => is_at_work(operation) || operation.retry_at().is_some(),
            Until::Told(_) => true,
        });
        if is_abandoned || !goes_on {
            return Ok(operation);
        }
        std::thread::sleep(POLL);
    }
}

fn is_at_work(operation: &Operation) -> bool {
    matches!(operation.phase, Phase::Running | Phase::Queued(_) | Phase::Reconciling(_))
}
