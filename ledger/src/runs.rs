//! The ends of attempts, newest first, for a timeline. Only as much of the journal is read as a page of them needs.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use serde::Serialize;

use crate::chain::{Ledger, Untrusted};
use crate::event::{Amount, Event, Meter, Run, WorkState};
use crate::line::{Entry, UnparsedLine};
use crate::operation::{evidence, made};
use crate::state::Record;
use crate::text::count;
use crate::wording::Wording;
use crate::{Code, IntentId, OperationId, WorkerName};

pub struct Filter {
    /// Empty means all states.
    pub states: Vec<WorkState>,
    pub period: RangeInclusive<Timestamp>,
    /// Only runs that ended before this entry.
    pub before: Option<u64>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { states: Vec::new(), period: Timestamp::MIN..=Timestamp::MAX, before: None }
    }
}

impl Filter {
    fn admits(&self, run: &Ending) -> bool {
        self.period.contains(&run.ended) && (self.states.is_empty() || self.states.contains(&run.state))
    }
}

#[derive(Serialize)]
pub struct Page {
    pub runs: Vec<Ending>,
    /// The `before` of the next page, if there is one.
    pub next: Option<u64>,
}

#[derive(Serialize)]
pub struct Ending {
    pub seq: u64,
    pub ended: Timestamp,
    pub intent: IntentId,
    /// `None` for the runs of a day that were only counted.
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub code: Code,
    pub duration_ms: Option<u64>,
    pub tokens: Option<Amount>,
    pub cost: Option<Amount>,
    pub worker: Option<WorkerName>,
}

impl Ending {
    fn of(entry: &Entry) -> Option<Self> {
        let event = entry.event.as_ref()?;
        let mut operation = Some(entry.trace.clone());
        let unmeasured = Run::default();
        let (state, code, reason, run) = match event {
            Event::Committed(commit) => {
                (WorkState::Done, Code::Verified, made(commit) + &evidence(commit, Wording::default()), &commit.run)
            }
            Event::Skipped(end) => (WorkState::Idle, end.code, end.reason.clone(), &end.run),
            Event::Failed(end) => (WorkState::Failed, end.code, end.reason.clone(), &end.run),
            Event::Unverified(end) => (WorkState::Unverified, end.code, end.reason.clone(), &end.run),
            Event::Unknown(end) => (WorkState::Unknown, end.code, end.reason.clone(), &end.run),
            Event::Interrupted(end) => (WorkState::Waiting, end.code, end.reason.clone(), &end.run),
            // Without a duration it never started.
            Event::Cancelled(end) => {
                (WorkState::Cancelled, end.code, end.run.duration_ms.map(|_| end.reason.clone())?, &end.run)
            }
            Event::Counted(counted) => {
                operation = None;
                let runs = count(counted.count as usize, "more run");
                let code = if counted.state == WorkState::Done { Code::Verified } else { Code::Repeated };
                (counted.state, code, format!("{runs} on {} ended as the last did", counted.day), &unmeasured)
            }
            _ => return None,
        };
        let spent = |meter| run.spent.get(&meter).map(|spent| spent.amount);
        Some(Self {
            seq: entry.head.seq,
            ended: entry.timestamp,
            intent: event.intent()?.clone(),
            operation,
            state,
            reason,
            code,
            duration_ms: run.duration_ms,
            tokens: spent(Meter::Tokens),
            cost: spent(Meter::Cost),
            worker: run.worker.clone(),
        })
    }
}

fn former_name(entry: &Entry) -> Option<&IntentId> {
    if let Some(Event::IntentSeen(seen)) = &entry.event { seen.renamed_from.as_ref() } else { None }
}

/// Up to `limit` runs that pass the filter: of all intents, or of one under each id that it has had.
pub fn latest(
    ledger: &Ledger,
    of: Option<(&IntentId, &Record)>,
    filter: &Filter,
    limit: usize,
) -> Result<Page, Untrusted> {
    let mut name = of.map(|(id, _)| id.clone());
    let before = filter.before.unwrap_or(u64::MAX);
    // A rename after `before` must be read too, since it gives the earlier id to look for.
    let is_renamed = of.is_some_and(|(_, record)| record.renamed >= before);
    let since = of.map_or(0, |(_, record)| record.since);
    let mut runs = Vec::new();
    let mut within: Range<u64> = since..if is_renamed { u64::MAX } else { before };
    loop {
        let may_count = |skim: &UnparsedLine<'_>| match skim.event_type {
            b"intent.seen" => of.is_some(),
            b"operation.started" | b"operation.published" | b"operation.held" | b"operation.requested" => false,
            other => skim.head.seq < before && (other.starts_with(b"operation.") || other == b"runs.counted"),
        };
        let counts = |entry: &Entry| {
            of.is_some() && former_name(entry).is_some()
                || entry.head.seq < before && Ending::of(entry).is_some_and(|run| filter.admits(&run))
        };
        let entries = ledger.read_back(within.clone(), name.as_ref(), &may_count, &counts, limit + 1 - runs.len())?;
        runs.extend(entries.iter().map_while(Ending::of));
        match entries.iter().find_map(|entry| Some((entry.head.seq, former_name(entry)?))) {
            Some((seq, former)) if runs.len() <= limit => {
                within.end = seq;
                name = Some(former.clone());
            }
            _ => break,
        }
    }
    let has_more = runs.drain(limit.min(runs.len())..).count() > 0;
    Ok(Page { next: runs.last().filter(|_| has_more).map(|last| last.seq), runs })
}
