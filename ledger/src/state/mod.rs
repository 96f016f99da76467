//! The ledger's only fold. A live cycle, `status` and `replay` all get their state by applying entries to a [`State`].

mod agents;
mod approvals;
mod changes;
mod channels;
mod checkboxes;
mod days;
mod decisions;
mod growth;
mod memory;
mod notices;
mod operations;
mod possibly_executed;
mod proposals;
mod record;
mod spending;
mod status;
mod tools;
mod unreported;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

pub use agents::{Interpretation, Readings};
pub use approvals::{Approval, Approvals};
pub use changes::{ChangeProgress, EditedFile};
pub use channels::{Channel, Channels, IssuedButtons, Outage};
pub use checkboxes::{Checkboxes, DoneLine, PendingTick, Tick};
pub use days::{Day, Days, Outcome, Subject};
pub use growth::{FastGrowth, Growth};
pub use memory::{Kept, Memory, Recalled};
pub use notices::{Notice, NoticeKind, Notices};
pub use possibly_executed::PossiblyExecuted;
pub use proposals::{Author, Proposals};
pub use record::{Call, Record, RunCounters, Wait};
pub use spending::{IntentTotals, Spending, Totals};
pub use status::WorkStatus;
pub use tools::{Pin, Tools};
pub use unreported::Unreported;

use crate::chain::{End, Ledger, Untrusted};
use crate::event::{Basis, Event, Problem, Runner, Seen, Started, Undoing, WorkState};
use crate::line::{Entry, Head};
use crate::occasion::Alert;
use crate::operation::{Operation, Phase};
use crate::wording::{Phrase, Wording};
use crate::{AgentName, Code, Digest, IntentId, OperationId, WorkPath};

/// How many of the latest alerts a `when: attention` intent can be told of.
const MAX_ALERTS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct State {
    pub head: Head,
    /// The time of the latest entry.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub time: Timestamp,
    /// The hash of the first entry, which tells this ledger from any other.
    pub origin: Digest,
    /// The runner of the latest session.
    pub runner: Option<Runner>,
    pub timezone: String,
    utc_offset: i32,
    pub intents: BTreeMap<IntentId, Record>,
    pub problems: BTreeSet<Problem>,
    /// What mdos last published at each path.
    pub artifacts: BTreeMap<WorkPath, Provenance>,
    /// The notes to which an intent has added text.
    pub appended: BTreeMap<WorkPath, BTreeSet<IntentId>>,
    /// The `appended` files in which no person had written as of the last append, with their digest and basis then.
    unowned: BTreeMap<WorkPath, (Digest, Basis)>,
    /// The files that change sets have marked, until a person accepts them.
    pub edited: BTreeMap<WorkPath, EditedFile>,
    /// The change sets, and their undos, that are partly applied.
    pub changing: BTreeMap<OperationId, ChangeProgress>,
    pub proposals: Proposals,
    pub spending: Spending,
    pub tools: Tools,
    pub memory: Memory,
    pub readings: Readings,
    /// The intents that agents have proposed, and that no person has accepted.
    pub drafts: BTreeMap<WorkPath, AgentName>,
    /// The newest set of reports that a session has asked for.
    pub reports: u32,
    /// The words of the latest session.
    wording: Wording,
    pub possibly_executed: BTreeMap<IntentId, PossiblyExecuted>,
    /// Undos that have started and not finished.
    pub undoing: BTreeMap<OperationId, Undoing>,
    /// The notes from which each of those has already removed its appended text.
    pub shortened: BTreeMap<OperationId, Vec<WorkPath>>,
    /// The latest signed request, and its key.
    signer: Option<(OperationId, String)>,
    /// The operation and the note of the latest tick, whose drafts a crash may have left.
    pub last_tick: Option<(OperationId, WorkPath)>,
    /// The latest alerts for a person, oldest first.
    pub alerts: VecDeque<Alert>,
    /// The entry with which the latest session began.
    session_seq: u64,
    /// The entry of the latest repair.
    repair_seq: u64,
    /// The ids of all recorded requests and handler calls.
    pub requests: Requests,
    pub days: Days,
    pub growth: Growth,
    pub unreported: Unreported,
    pub notices: Notices,
    pub channels: Channels,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Provenance {
    pub intent: IntentId,
    pub sha256: Digest,
    pub basis: Basis,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub at: Timestamp,
    pub executable: bool,
    /// The digest that mdos last left at the path: `sha256`, unless mdos has since undone the file or moved it away.
    pub left: Option<Digest>,
    /// An undo restored an earlier job's output at the path, and not a person's file.
    pub is_earlier_artifact: bool,
    /// The attempt that made the file. `accept` verifies with that attempt's values.
    pub started: Arc<Started>,
}

/// A set of request ids, each stored as the first eight bytes of its hash.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Requests(BTreeSet<u64>);

impl Requests {
    pub fn contains(&self, id: &OperationId) -> bool {
        self.0.contains(&Digest::of(id.as_str()).number())
    }

    fn insert(&mut self, id: &OperationId) {
        self.0.insert(Digest::of(id.as_str()).number());
    }
}

impl State {
    /// Whether the latest session was a repair.
    pub fn is_newly_repaired(&self) -> bool {
        self.repair_seq > self.session_seq
    }

    /// Folds the ledger into a state. Older days may have only their counts. See [`Days`].
    pub fn load(ledger: &Ledger) -> Result<(Self, End), Untrusted> {
        ledger.fold("state", u64::MAX, |state: &mut Self, entry| {
            state.apply(entry);
            state.drop_old_outcomes();
        })
    }

    /// Folds one entry, and returns what a person would want to be told of it. The match has no catch-all arm, so a new
    /// type of event does not compile until it is handled here.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn apply(&mut self, entry: &Entry) -> Option<Outcome> {
        self.head = entry.head;
        self.time = entry.timestamp;
        if entry.head.seq == 1 {
            self.origin = entry.head.hash;
        }
        self.unreported.forget_by(entry);
        let at = self.local(entry.timestamp);
        let note = |subject, state: WorkState, code, reason: &str| {
            let needs_person = state.needs_person();
            Some(Outcome { at, subject, operation: None, state, reason: reason.to_owned(), code, needs_person })
        };
        let event = entry.event.as_ref()?;
        self.growth.add(at.date(), entry, event);
        let mut is_of_operation = false;
        let outcome = match event {
            Event::SessionStart(session) => {
                self.timezone = session.timezone.clone();
                self.utc_offset = session.utc_offset;
                self.session_seq = entry.head.seq;
                self.runner = Some(session.runner.clone());
                self.reports = self.reports.max(session.reports);
                self.wording = Wording::of_edition(session.reports);
                self.spending.end_conversations();
                None
            }
            Event::TailSetAside(tail) => {
                let reason = self.wording.text(Phrase::TornLineKept { object: &tail.object.short() });
                note(Subject::File(format!("ledger/{}", tail.file)), WorkState::Idle, Code::Repaired, &reason)
            }
            Event::ProblemFound(problem) => {
                self.problems.insert(problem.with_code());
                note(Subject::File(problem.file.clone()), problem.state(), problem.with_code().code, &problem.reason)
            }
            Event::ProblemCleared(problem) => {
                self.problems.remove(&problem.with_code());
                None
            }
            Event::IntentSeen(seen) => {
                self.see(seen, entry.timestamp);
                None
            }
            Event::IntentInvalid(invalid) => {
                let record = self.record(&invalid.intent);
                record.invalid = Some(invalid.clone());
                record.removed = false;
                note(Subject::Intent(invalid.intent.clone()), WorkState::Invalid, Code::IntentInvalid, &invalid.reason)
            }
            Event::IntentRemoved(removed) => {
                let record = self.record(&removed.intent);
                record.invalid = None;
                record.removed = true;
                None
            }
            Event::IntentOverdue(overdue) => {
                self.record(&overdue.intent).overdue = Some(overdue.reason.clone());
                let outcome =
                    note(Subject::Intent(overdue.intent.clone()), WorkState::Waiting, Code::Overdue, &overdue.reason);
                outcome.map(|outcome| Outcome { needs_person: true, ..outcome })
            }
            Event::Missed(missed) => {
                let counters = &mut self.record(&missed.intent).counters;
                counters.last_slot = counters.last_slot.max(Some(missed.last));
                counters.seq = entry.head.seq;
                let from = self.local(missed.first).strftime("%Y-%m-%d %H:%M").to_string();
                let reason = self.wording.text(Phrase::Missed { slots: missed.count as usize, from: &from });
                note(Subject::Intent(missed.intent.clone()), WorkState::Idle, Code::SlotsMissed, &reason)
            }
            Event::Counted(counted) => {
                let counters = &mut self.record(&counted.intent).counters;
                counters.count(counted);
                counters.seq = entry.head.seq;
                None
            }
            Event::ToolPinned(seen) => {
                self.tools.pin(seen);
                None
            }
            Event::ToolChanged(seen) => {
                self.tools.offer(seen);
                None
            }
            Event::ItemGone(gone) => {
                self.record(&gone.intent).bad_items.remove(&gone.path);
                None
            }
            Event::Ticked(ticked) => {
                self.record(&ticked.intent).checkboxes.tick(&ticked.checkbox, entry, at.date());
                self.last_tick = Some((entry.trace.clone(), ticked.checkbox.key.note.clone()));
                let object = ticked.objects.name(*ticked.displaced.first()?);
                let reason = self.wording.text(Phrase::SaveKeptAtTick { object: &object });
                note(
                    Subject::File(ticked.checkbox.key.note.to_string()),
                    WorkState::Waiting,
                    Code::SaveCrossed,
                    &reason,
                )
                .map(|outcome| Outcome { needs_person: true, ..outcome })
            }
            Event::Moved(moved) => {
                self.record(&moved.intent).checkboxes.follow(&moved.from, &moved.to);
                let reason = format!(
                    "{}:{}: it is done already, and was moved here from {}",
                    moved.to.key.note, moved.to.line, moved.from.note
                );
                note(Subject::Intent(moved.intent.clone()), WorkState::Idle, Code::ItemMoved, &reason)
            }
            Event::CheckboxGone(gone) => {
                self.record(&gone.intent).checkboxes.resting.remove(&gone.checkbox.key);
                None
            }
            event @ (Event::Signed(_)
            | Event::Approved(_)
            | Event::Rejected(_)
            | Event::Withdrawn(_)
            | Event::Cancelling(_)
            | Event::Refused(_)) => {
                let subject = event.intent().cloned().map_or(Subject::File("ledger/inbox".into()), Subject::Intent);
                self.take_decision(entry, event)
                    .and_then(|(state, reason)| note(subject, state, reason.code, &reason.text))
            }
            event @ (Event::TakenOver(_)
            | Event::Repaired(_)
            | Event::Doubted(_)
            | Event::Undoing(_)
            | Event::TextRemoved(_)
            | Event::Undone(_)) => self.take_upkeep(entry, event),
            event @ (Event::Remembered(_)
            | Event::Retired(_)
            | Event::Packed(_)
            | Event::Asked(_)
            | Event::Replied(_)
            | Event::Interpreted(_)
            | Event::Drafted(_)
            | Event::Adopted(_)) => self.take_agents(entry, event),
            event @ (Event::Requested(_)
            | Event::Held(_)
            | Event::Started(_)
            | Event::ResultHeld(_)
            | Event::Committed(_)
            | Event::Appended(_)
            | Event::Published(_)
            | Event::Skipped(_)
            | Event::Failed(_)
            | Event::Unverified(_)
            | Event::Unknown(_)
            | Event::Cancelled(_)
            | Event::Interrupted(_)
            | Event::Reconciling(_)
            | Event::Resolved(_)) => {
                is_of_operation = true;
                self.advance(entry, event, at)
            }
            event @ (Event::ChangesBegun(_) | Event::ChangeApplied(_) | Event::ChangeConflicted(_)) => {
                self.take_change_step(&entry.trace, event);
                None
            }
            Event::SessionEnd(_)
            | Event::Gap(_)
            | Event::Collected(_)
            | Event::Notified(_)
            | Event::NotifyFailed(_)
            | Event::ButtonsMade(_)
            | Event::Polled(_) => None,
        };
        if !is_of_operation {
            self.note_for_channels(entry, event, outcome.as_ref());
        }
        let outcome = outcome?;
        if outcome.operation.is_none() && outcome.needs_person {
            self.alert(&outcome);
        }
        self.count_outcome(at.date(), &outcome);
        self.unreported.add(entry.head.seq, &outcome);
        Some(outcome)
    }

    /// Converts to local time, with the UTC offset of the latest session.
    pub fn local(&self, timestamp: Timestamp) -> DateTime {
        Offset::from_seconds(self.utc_offset).unwrap_or(Offset::UTC).to_datetime(timestamp)
    }

    /// The basis of each file that a job or an agent has written.
    pub fn bases(&self) -> impl Iterator<Item = (&WorkPath, Basis)> {
        let unowned = self.unowned.iter().map(|(path, (_, basis))| (path, *basis));
        self.artifacts
            .iter()
            .map(|(path, made)| (path, made.basis))
            .chain(unowned)
            .chain(self.edited.iter().map(|(path, edited)| (path, edited.author.basis)))
            .chain(self.drafts.keys().map(|path| (path, Basis::Inferred)))
    }

    /// The basis of the file at `path`. `None` for a person's file.
    pub fn basis_of(&self, path: &WorkPath) -> Option<Basis> {
        let made = self.artifacts.get(path).map(|made| made.basis).max(self.drafts.get(path).map(|_| Basis::Inferred));
        made.max(self.unowned.get(path).map(|(_, basis)| *basis))
            .max(self.edited.get(path).map(|edited| edited.author.basis))
    }

    /// The job or the agent that wrote the file at `path`, unless a person has accepted it since.
    pub fn maker_of(&self, path: &WorkPath) -> Option<Author> {
        let made = self.artifacts.get(path).filter(|made| made.basis != Basis::Stated);
        let edited = || self.edited.get(path).filter(|edited| edited.is_intent).map(|edited| edited.author.clone());
        made.map(|made| Author { intent: made.intent.clone(), basis: made.basis })
            .or_else(|| self.drafter_of(path))
            .or_else(edited)
    }

    /// The agent that proposed the file at `path`, unless a person has accepted it since.
    pub fn drafter_of(&self, path: &WorkPath) -> Option<Author> {
        Some(Author { intent: IntentId::nearest(self.drafts.get(path)?.source().as_str()), basis: Basis::Inferred })
    }

    /// Like [`Self::maker_of`], but falls back to an intent that appended to the file.
    pub fn author_of(&self, path: &WorkPath) -> Option<Author> {
        self.maker_of(path)
            .or_else(|| Some(Author { intent: self.appended.get(path)?.first()?.clone(), basis: Basis::Observed }))
    }

    pub fn has_pending_handler_calls(&self) -> bool {
        self.intents.values().any(|record| !record.calls.is_empty())
    }

    pub fn open_operation(&self, intent: &IntentId, id: &OperationId) -> Option<&Operation> {
        self.intents.get(intent)?.open.iter().find(|open| open.id == *id)
    }

    /// Gives a hold that was recorded without a code its code and fix. This is for dry runs, whose state is not cached.
    pub fn describe_hold(&mut self, intent: &IntentId, id: &OperationId, code: Code, fix: Option<String>) {
        let open = self.intents.get_mut(intent).and_then(|record| record.open.iter_mut().find(|open| open.id == *id));
        if let Some(Operation { phase: Phase::Held(held), .. }) = open
            && held.code.is_unspecified()
        {
            held.code = code;
            held.fix = fix;
        }
    }

    /// Finds an operation that is open, or in the recent history of its intent.
    pub fn recent_operation(&self, id: &OperationId) -> Option<&Operation> {
        let finished = self.intents.values().flat_map(|record| record.history.iter().map(|(_, operation)| operation));
        self.open_operations().chain(finished).find(|known| known.id == *id)
    }

    pub fn open_operations(&self) -> impl Iterator<Item = &Operation> {
        self.intents.values().flat_map(|record| &record.open)
    }

    fn record(&mut self, intent: &IntentId) -> &mut Record {
        let new = || Record { since: self.head.seq, last_alert_seq: self.session_seq, ..Record::default() };
        self.intents.entry(intent.clone()).or_insert_with(new)
    }

    fn see(&mut self, seen: &Seen, at: Timestamp) {
        if let Some((old, mut earlier)) = seen.renamed_from.as_ref().and_then(|old| self.intents.remove_entry(old)) {
            earlier.rename(&seen.intent, self.head.seq);
            self.days.unknown_ids.insert(old.clone());
            self.spending.rename(&old, &seen.intent);
            let possibly_executed = self.possibly_executed.remove(&old);
            self.possibly_executed
                .extend(possibly_executed.map(|possibly_executed| (seen.intent.clone(), possibly_executed)));
            for authors in self.appended.values_mut().filter(|authors| authors.contains(&old)) {
                authors.insert(seen.intent.clone());
            }
            self.intents.insert(seen.intent.clone(), earlier);
            self.artifacts
                .values_mut()
                .filter(|made| made.intent == old)
                .for_each(|made| made.intent = seen.intent.clone());
        }
        // The intent may have been renamed before the chain recorded its old id, so match it by contract.
        let is_unseen = |id: &IntentId| self.intents.get(id).is_none_or(|record| record.seen.is_none());
        let former = self
            .possibly_executed
            .iter()
            .find(|(id, possibly_executed)| possibly_executed.contract == Some(seen.contract) && is_unseen(id));
        if let Some(possibly_executed) = former.map(|(_, possibly_executed)| possibly_executed.clone()) {
            self.possibly_executed.entry(seen.intent.clone()).or_insert(possibly_executed);
        }
        // A job's copy of a known intent is not marked as a proposal, since the mark would also match the original.
        if let Some(author) = self.author_of(&seen.source) {
            let known = || self.intents.values().filter_map(|record| record.seen.as_ref());
            for mark in seen.script.into_iter().chain([seen.behaviour]) {
                if !known().any(|other| other.behaviour == mark || other.script == Some(mark)) {
                    self.proposals.note_intent(mark, &seen.source, author.clone());
                }
            }
        }
        let session_seq = self.session_seq;
        let record = self.record(&seen.intent);
        // An intent is not told of alerts from before it was enabled or given its current `when`.
        if record.seen.as_ref().is_none_or(|before| (before.when, before.enabled) != (seen.when, seen.enabled)) {
            record.last_alert_seq = session_seq;
        }
        record.see(seen, at);
    }

    fn alert(&mut self, outcome: &Outcome) {
        let (intent, source) = match &outcome.subject {
            Subject::Intent(id) => {
                (Some(id.clone()), self.intents.get(id).and_then(Record::source).map(WorkPath::to_string))
            }
            Subject::File(file) => (None, Some(file.clone())),
        };
        if self.alerts.len() == MAX_ALERTS {
            self.alerts.pop_front();
        }
        let Outcome { operation, state, reason, code, .. } = outcome.clone();
        self.alerts.push_back(Alert { seq: self.head.seq, intent, source, operation, state, reason, code });
    }
}
