//! The one fold. A live cycle, `status` and `replay` all learn what is so by applying entries to a [`State`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use crate::chain::{End, Ledger, Untrusted};
use crate::event::{Basis, Event, Invalid, Problem, Seen, WorkState};
use crate::line::{Entry, Head};
use crate::operation::{Operation, Phase};
use crate::{Digest, IntentId, OperationId, WorkPath};

/// How many finished operations an intent remembers. The journal has the rest.
const HISTORY_LENGTH: usize = 20;
/// How many outcomes of one day are remembered one by one. The rest are counted.
const DAY_LENGTH: usize = 500;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub head: Head,
    pub timezone: String,
    utc_offset: i32,
    pub intents: BTreeMap<IntentId, Record>,
    pub problems: BTreeSet<Problem>,
    /// What mdos last published at each path.
    pub artifacts: BTreeMap<WorkPath, Provenance>,
    /// Every request that was taken in.
    pub requests: BTreeSet<OperationId>,
    pub days: BTreeMap<Date, Day>,
}

/// All that is known of one intent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The entry with which it began.
    pub since: u64,
    /// Its last valid form.
    pub seen: Option<Seen>,
    pub invalid: Option<Invalid>,
    pub removed: bool,
    /// Oldest first.
    pub open: Vec<Operation>,
    /// Newest first, each with the local time of its end.
    pub history: VecDeque<(DateTime, Operation)>,
    /// The last finished operation that got as far as starting.
    pub last_run: Option<Operation>,
    pub ever_done: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Provenance {
    pub intent: IntentId,
    pub operation: OperationId,
    pub sha256: Digest,
    pub basis: Basis,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Day {
    pub timezone: String,
    pub outcomes: Vec<Outcome>,
    pub counts: BTreeMap<WorkState, usize>,
}

/// Something that a person would want to be told.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub at: DateTime,
    pub subject: Subject,
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub needs_person: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Intent(IntentId),
    File(String),
}

impl State {
    pub fn load(ledger: &Ledger) -> Result<(Self, End), Untrusted> {
        let mut state = Self::default();
        let end = ledger.read(|entry, _| drop(state.apply(&entry)))?;
        Ok((state, end))
    }

    pub fn apply(&mut self, entry: &Entry) -> Option<Outcome> {
        self.head = entry.head;
        let at = self.local(entry.timestamp);
        let note = |subject, state: WorkState, reason: &str| {
            let needs_person = state.needs_person();
            Some(Outcome { at, subject, operation: None, state, reason: reason.to_owned(), needs_person })
        };
        let outcome = match entry.event.as_ref()? {
            Event::SessionStart(session) => {
                (self.timezone, self.utc_offset) = (session.timezone.clone(), session.utc_offset);
                None
            }
            Event::TailSetAside(tail) => {
                let reason = format!("a torn last line was set aside as object {}", tail.object.short());
                note(Subject::File(format!("ledger/{}", tail.file)), WorkState::Idle, &reason)
            }
            Event::ProblemFound(problem) => {
                self.problems.insert(problem.clone());
                note(Subject::File(problem.file.clone()), WorkState::Invalid, &problem.reason)
            }
            Event::ProblemCleared(problem) => {
                self.problems.remove(problem);
                None
            }
            Event::IntentSeen(seen) => {
                self.see(seen);
                None
            }
            Event::IntentInvalid(invalid) => {
                let record = self.record(&invalid.intent);
                (record.invalid, record.removed) = (Some(invalid.clone()), false);
                note(Subject::Intent(invalid.intent.clone()), WorkState::Invalid, &invalid.reason)
            }
            Event::IntentRemoved(removed) => {
                let record = self.record(&removed.intent);
                (record.invalid, record.removed) = (None, true);
                None
            }
            event => self.advance(entry, event, at),
        }?;
        let day = self.days.entry(at.date()).or_default();
        day.timezone.clone_from(&self.timezone);
        *day.counts.entry(outcome.state).or_default() += 1;
        if day.outcomes.len() < DAY_LENGTH {
            day.outcomes.push(outcome.clone());
        }
        Some(outcome)
    }

    /// The time on the wall of the latest session.
    pub fn local(&self, timestamp: Timestamp) -> DateTime {
        Offset::from_seconds(self.utc_offset).unwrap_or(Offset::UTC).to_datetime(timestamp)
    }

    pub fn open_operations(&self) -> impl Iterator<Item = &Operation> {
        self.intents.values().flat_map(|record| &record.open)
    }

    fn record(&mut self, intent: &IntentId) -> &mut Record {
        self.intents.entry(intent.clone()).or_insert_with(|| Record { since: self.head.seq, ..Record::default() })
    }

    fn see(&mut self, seen: &Seen) {
        if let Some(mut earlier) = seen.renamed_from.as_ref().and_then(|old| self.intents.remove(old)) {
            let finished = earlier.history.iter_mut().map(|(_, operation)| operation);
            for operation in earlier.open.iter_mut().chain(finished).chain(&mut earlier.last_run) {
                operation.intent = seen.intent.clone();
            }
            self.intents.insert(seen.intent.clone(), earlier);
        }
        let record = self.record(&seen.intent);
        (record.seen, record.invalid, record.removed) =
            (Some(Seen { renamed_from: None, ..seen.clone() }), None, false);
    }

    fn advance(&mut self, entry: &Entry, event: &Event, at: DateTime) -> Option<Outcome> {
        let intent = event.intent()?;
        match event {
            Event::Requested(_) => drop(self.requests.insert(entry.trace.clone())),
            Event::Resolved(resolved) => drop(self.requests.insert(resolved.request.clone())),
            _ => {}
        }
        let record = self.intents.entry(intent.clone()).or_default();
        let index = record.open.iter().position(|operation| operation.id == entry.trace).unwrap_or_else(|| {
            record.open.push(Operation::new(entry, intent));
            record.open.len() - 1
        });
        let operation = &mut record.open[index];
        operation.apply(entry);
        record.ever_done |= operation.state() == WorkState::Done;

        // Provenance is set at the commit: a crash may leave the file published and the entry for that unwritten.
        if let Event::Committed(committed) = event {
            for artifact in &committed.artifacts {
                let (intent, operation) = (intent.clone(), operation.id.clone());
                let provenance = Provenance { intent, operation, sha256: artifact.sha256, basis: artifact.basis };
                self.artifacts.insert(artifact.path.clone(), provenance);
            }
        }
        let settled = !operation.is_open() || matches!(operation.phase, Phase::Held(_) | Phase::Ended(..));
        // Nobody waited for an operation that is withdrawn before it starts, unless it was a request.
        let settled = settled && (operation.state() != WorkState::Cancelled || operation.request.is_some());
        let outcome = (settled || matches!(event, Event::Interrupted(_))).then(|| Outcome {
            at,
            subject: Subject::Intent(intent.clone()),
            operation: Some(operation.id.clone()),
            state: operation.state(),
            reason: operation.reason(),
            needs_person: operation.needs_person(),
        });
        if !operation.is_open() {
            let operation = record.open.remove(index);
            if operation.started.is_some() {
                record.last_run = Some(operation.clone());
            }
            record.history.push_front((at, operation));
            record.history.truncate(HISTORY_LENGTH);
        }
        outcome
    }
}

impl Record {
    pub fn unknown(&self) -> Option<&Operation> {
        self.open.iter().find(|operation| operation.state() == WorkState::Unknown)
    }

    /// The operation that speaks for the intent: one that blocks it, else the one with the latest entry.
    pub fn latest(&self) -> Option<&Operation> {
        let running = self.open.iter().find(|operation| operation.phase == Phase::Running);
        let mut finished = self.history.iter().map(|(_, operation)| operation);
        // One that was withdrawn before it started says nothing about the intent.
        let finished =
            finished.find(|operation| operation.state() != WorkState::Cancelled || operation.started.is_some());
        self.unknown().or(running).or(self.open.iter().chain(finished).max_by_key(|operation| operation.head.seq))
    }

    pub fn source(&self) -> Option<&WorkPath> {
        self.invalid.as_ref().map(|invalid| &invalid.source).or(self.seen.as_ref().map(|seen| &seen.source))
    }

    /// Where the intent stands, as far as the ledger knows.
    pub fn standing(&self) -> Standing {
        let latest = self.latest();
        let paused = self.seen.as_ref().is_some_and(|seen| !seen.enabled);
        let bare = |state: WorkState, reason: &str| Standing::bare(state, reason);
        match (&self.invalid, latest) {
            (_, Some(operation)) if matches!(operation.state(), WorkState::Unknown | WorkState::Running) => {
                operation.into()
            }
            (Some(invalid), _) => bare(WorkState::Invalid, &invalid.reason),
            _ if self.removed => bare(WorkState::Idle, "its file is gone"),
            (None, Some(operation)) if !paused || operation.state() == WorkState::Done => operation.into(),
            _ if paused => bare(WorkState::Idle, "paused by `enabled: false`"),
            _ => bare(WorkState::Idle, "it has not run yet"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub needs_person: bool,
}

impl Standing {
    pub fn bare(state: WorkState, reason: &str) -> Self {
        Self { operation: None, state, reason: reason.to_owned(), needs_person: state.needs_person() }
    }
}

impl From<&Operation> for Standing {
    fn from(operation: &Operation) -> Self {
        Self {
            operation: Some(operation.id.clone()),
            state: operation.state(),
            reason: operation.reason(),
            needs_person: operation.needs_person(),
        }
    }
}
