//! What the fold knows of one intent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::{Approvals, Checkboxes, WorkStatus};
use crate::event::{Change, Committed, Counted, Event, FileAction, Held, Invalid, Seen, When, WorkState};
use crate::line::Entry;
use crate::occasion::{Alert, Cause, Facts, Signal};
use crate::operation::{Operation, Phase};
use crate::text::count;
use crate::wording::Wording;
use crate::{Code, Digest, IntentId, OperationId, WorkPath};

/// How many finished operations an intent remembers. The journal has the rest.
const HISTORY_LENGTH: usize = 20;
/// Limits a chain of handlers to a handler, its handler and one more, so that no chain is endless.
const MAX_HANDLER_DEPTH: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Record {
    /// The first entry about the intent.
    pub since: u64,
    /// The entry that last renamed the intent, or 0.
    pub renamed: u64,
    /// The intent's last valid definition.
    pub seen: Option<Seen>,
    pub invalid: Option<Invalid>,
    pub removed: bool,
    /// When it was first seen enabled, or enabled again.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub enabled_at: Timestamp,
    /// The minute from which the slots of its present schedule count.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub scheduled_at: Timestamp,
    /// Oldest first.
    pub open: Vec<Operation>,
    /// Newest first, each with the local time of its end.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub history: VecDeque<(DateTime, Operation)>,
    /// The last finished operation that got as far as running.
    pub last_run: Option<Operation>,
    /// The entry that last ended one of its operations.
    pub last_closed: u64,
    pub counters: RunCounters,
    /// How the latest attempt failed, if it did. This blocks the intents that take inputs from this one.
    pub last_failure: Option<WorkState>,
    /// The delay that the connector requested when the latest attempt ended. It outlasts that operation.
    pub wait: Option<Wait>,
    /// The files that the last successful run wrote, apart from appends.
    pub products: Vec<WorkPath>,
    /// That run.
    pub last_commit: Option<OperationId>,
    /// Files that the intent's `each` has finished with, and will not process again.
    pub items: BTreeSet<(WorkPath, Digest)>,
    /// Files on which the intent's `each` failed, for as long as they are unchanged.
    pub bad_items: BTreeMap<WorkPath, Operation>,
    pub checkboxes: Checkboxes,
    pub approvals: Approvals,
    /// The operation that was `done` for each value of `once_per`.
    pub done_keys: BTreeMap<Digest, OperationId>,
    /// By the digest of the parameters: the last run, if it may have had part of its effect.
    pub half_done: BTreeMap<Digest, OperationId>,
    /// Handler calls that are yet to be requested.
    pub calls: Vec<Call>,
    /// Why it is overdue.
    pub overdue: Option<String>,
    /// The last alert that it was told of, under `when: attention`.
    pub last_alert_seq: u64,
    /// The state in which the intent last needed a person, so that a repeat raises no new alert.
    pub(super) flagged: Option<WorkState>,
}

/// Totals for an intent. They include runs that are only counted, under `record: changes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct RunCounters {
    /// The entry that last changed the counters.
    pub seq: u64,
    pub runs: u64,
    pub counted: u64,
    /// Consecutive failures.
    pub streak: u64,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub last_slot: Option<Timestamp>,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub last_done: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Wait {
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub until: Timestamp,
    /// The wait applies only to this contract, since another contract may call another server.
    pub contract: Digest,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Call {
    pub operation: OperationId,
    pub handler: IntentId,
    pub facts: Facts,
}

impl RunCounters {
    pub fn count(&mut self, counted: &Counted) {
        self.runs += counted.count;
        self.counted += counted.count;
        self.last_slot = self.last_slot.max(Some(counted.last_slot));
        match counted.state {
            WorkState::Done => self.last_done = Some(counted.last_at),
            WorkState::Idle => {}
            _ => self.streak += counted.count,
        }
    }
}

impl Record {
    pub(super) fn see(&mut self, seen: &Seen, at: Timestamp) {
        let before = self.seen.as_ref().filter(|before| before.enabled);
        if before.is_none() {
            self.enabled_at = at;
        }
        if before.is_none_or(|before| before.schedule != seen.schedule) {
            self.scheduled_at = Timestamp::from_second(at.as_second() - at.as_second() % 60).unwrap_or(at);
            // Keep a past `last_slot`. A future one came from a wrong clock, and editing the schedule resets it.
            self.counters.last_slot = self.counters.last_slot.filter(|slot| *slot <= at);
        }
        if self.invalid.take().is_some() {
            self.flagged = None;
        }
        self.seen = Some(Seen { renamed_from: None, ..seen.clone() });
        self.removed = false;
    }

    pub(super) fn rename(&mut self, id: &IntentId, seq: u64) {
        self.renamed = seq;
        let finished = self
            .history
            .iter_mut()
            .map(|(_, operation)| operation)
            .chain(self.bad_items.values_mut())
            .chain(self.checkboxes.resting.values_mut());
        for operation in self.open.iter_mut().chain(finished).chain(&mut self.last_run) {
            operation.intent = id.clone();
        }
    }

    /// Applies an entry to its operation, and returns the updated operation.
    pub(super) fn advance(
        &mut self,
        entry: &Entry,
        event: &Event,
        intent: &IntentId,
        at: DateTime,
        wording: Wording,
    ) -> Operation {
        let index = self.open.iter().position(|operation| operation.id == entry.trace).unwrap_or_else(|| {
            self.open.push(Operation::new(entry, intent));
            self.open.len() - 1
        });
        self.open[index].wording = wording;
        self.open[index].apply(entry);
        let operation = self.open[index].clone();
        let is_run = operation.started.is_some() && operation.occasion.cause != Cause::Accept;
        match (event, &operation.phase) {
            (Event::Held(Held { terms: Some(terms), .. }), _) => self.approvals.void(&operation.id, terms),
            // A file or slot that a person has cancelled does not become due again.
            (Event::Cancelled(_), _) if operation.is_cancelled => {
                self.items.extend(operation.occasion.item().map(|item| (item.path.clone(), item.sha256)));
                if operation.occasion.cause == Cause::Slot {
                    self.counters.last_slot =
                        self.counters.last_slot.max(operation.occasion.slot.or(Some(entry.timestamp)));
                }
            }
            (Event::Started(started), _) => {
                started
                    .approval
                    .iter()
                    .for_each(|request| self.approvals.spend(request, &operation.id, entry.head.seq));
                self.checkboxes.start(&operation);
                self.wait.take_if(|_| is_run);
                self.counters.last_slot = self.counters.last_slot.max(operation.occasion.slot);
                self.counters.seq = entry.head.seq;
                let facts = operation.occasion.facts.as_ref().filter(|facts| facts.event == Signal::Attention);
                self.last_alert_seq =
                    self.last_alert_seq.max(facts.map_or(0, |facts| facts.more.last().unwrap_or(&facts.first).seq));
            }
            (Event::Published(_), _) if operation.has_conflicted() => {
                self.last_failure = operation.occasion.item().map_or(Some(WorkState::Failed), |_| self.last_failure);
                self.conclude(&operation, true);
            }
            // A change set or a branch may yet conflict, so its operation has succeeded only once it is published.
            (Event::Committed(committed), _) if !committed.may_conflict() => {
                self.succeed(&operation, committed, is_run)
            }
            (Event::Published(_), Phase::Published(committed, _)) if committed.may_conflict() => {
                self.succeed(&operation, committed, is_run);
                self.take_own_versions(committed);
            }
            (Event::Resolved(_), _) if operation.occasion.item().is_some() => self.last_failure = None,
            // Block dependent intents at once, but do not count a failure until the outcome is known.
            (Event::Reconciling(_), _) => self.last_failure = Some(WorkState::Unknown),
            (_, Phase::Ended(state, ended)) if is_run && *state != WorkState::Cancelled => {
                // A failure on one file of an `each` does not invalidate the outputs made from the others.
                let is_failure =
                    state.is_trouble() && (operation.occasion.item().is_none() || *state == WorkState::Unknown);
                self.last_failure = is_failure.then_some(*state).or(self.last_failure);
                let asked = ended.not_before.zip(operation.started.as_ref());
                self.wait = asked.map(|(until, started)| Wait { until, contract: started.contract }).or(self.wait);
                if ended.retry_at.is_none() {
                    self.conclude(&operation, state.is_trouble());
                }
            }
            _ => {}
        }
        if !operation.is_open() {
            self.open.remove(index);
            self.approvals.close(&operation.id);
            self.last_closed = entry.head.seq;
            if is_run {
                self.checkboxes.close(&operation, at.date());
                self.counters.runs += 1;
                self.note_half_done(&operation);
                self.last_run = Some(operation.clone());
            }
            if operation.started.is_some() || operation.occasion.cause.is_asked() || operation.is_cancelled {
                // Evict refused agent requests first, so that an agent cannot push real runs out of the history.
                let refusal = self.history.iter().rposition(|(_, past)| past.is_refused_agent_request());
                refusal.filter(|_| self.history.len() == HISTORY_LENGTH).map(|oldest| self.history.remove(oldest));
                self.history.push_front((at, operation.clone()));
                self.history.truncate(HISTORY_LENGTH);
            }
        }
        operation
    }

    fn succeed(&mut self, operation: &Operation, committed: &Committed, is_run: bool) {
        // Accepting a file that the last successful run did not write leaves the latest failure standing.
        if is_run || committed.artifacts.iter().any(|artifact| self.products.contains(&artifact.path)) {
            self.last_failure = None;
        }
        if is_run {
            self.overdue = None;
            self.last_commit = Some(operation.id.clone());
            self.counters.last_done = Some(operation.updated);
            let replacing = committed.artifacts.iter().filter(|made| made.append.is_none() && !made.spares_existing);
            self.products = replacing.map(|artifact| artifact.path.clone()).collect();
            self.done_keys
                .extend(operation.started.iter().filter_map(|started| Some((started.once_key?, operation.id.clone()))));
            self.conclude(operation, false);
        }
    }

    /// What an `each` has made of a file that it had processed counts as processed too, and so does a file that it created.
    fn take_own_versions(&mut self, committed: &Committed) {
        if self.seen.as_ref().is_none_or(|seen| seen.when != When::Each) {
            return;
        }
        for Change { path, action, .. } in &committed.steps() {
            let is_processed = |path: &WorkPath, digest: &Digest| self.items.contains(&(path.clone(), *digest));
            let version = match action {
                FileAction::Create { sha256, .. } => *sha256,
                FileAction::Move { from, sha256 } if is_processed(from, sha256) => *sha256,
                FileAction::Edit { before, sha256 } if is_processed(path, before) => *sha256,
                _ => continue,
            };
            self.items.insert((path.clone(), version));
        }
    }

    fn note_half_done(&mut self, run: &Operation) {
        let is_half_done = run.may_have_half_happened();
        if let Some(started) = run.started.as_ref().filter(|_| is_half_done || !self.half_done.is_empty()) {
            let params = Digest::of_json(&started.params);
            self.half_done.remove(&params);
            self.half_done.extend(is_half_done.then(|| (params, run.id.clone())));
        }
    }

    /// Counts a finished run, and queues a handler call if a failure streak begins or ends.
    fn conclude(&mut self, operation: &Operation, bad: bool) {
        if let Some(item) = operation.occasion.item() {
            self.bad_items.remove(&item.path);
            if bad && operation.state() != WorkState::Unknown {
                self.bad_items.insert(item.path.clone(), operation.clone());
            }
            // What may have half happened is not repeated, even if the file leaves and comes back.
            if !bad || operation.may_have_half_happened() {
                self.items.insert((item.path.clone(), item.sha256));
            }
        }
        // A job may rename its file within the folder that it watches.
        if let Some(Committed { moves: Some(moves), .. }) = operation.committed()
            && moves.is_named
            && !bad
        {
            self.items.insert((moves.target(), moves.file.sha256));
        }
        let streak_changed = bad == (self.counters.streak == 0);
        self.counters.streak = if bad { self.counters.streak + 1 } else { 0 };
        let Some(seen) = self.seen.as_ref().filter(|_| streak_changed) else { return };
        let (event, handler) =
            if bad { (Signal::Failure, &seen.on_failure) } else { (Signal::Recovery, &seen.on_recovery) };
        let depth = operation.occasion.facts.as_ref().map_or(0, |facts| facts.depth + 1);
        if let Some(handler) = handler.clone().filter(|_| depth <= MAX_HANDLER_DEPTH) {
            let first = Alert {
                seq: operation.head.seq,
                intent: Some(operation.intent.clone()),
                source: Some(seen.source.to_string()),
                operation: Some(operation.id.clone()),
                state: operation.state(),
                reason: if bad { operation.reason() } else { "it works again".to_owned() },
                code: operation.code(),
            };
            let facts = Facts { event, first, more: Vec::new(), depth };
            self.calls.push(Call { operation: Digest::of(operation.head.to_string()).into(), handler, facts });
        }
    }

    pub fn unknown(&self) -> Option<&Operation> {
        self.open.iter().find(|operation| operation.state() == WorkState::Unknown)
    }

    /// The operation that gives the intent its status: one that blocks it or failed on a file, or else the latest.
    pub fn latest(&self) -> Option<&Operation> {
        let running = self.open.iter().find(|operation| operation.phase == Phase::Running);
        let held_item = self.open.iter().find(|open| open.occasion.cause == Cause::Item && open.state().needs_person());
        let mut finished = self.history.iter().map(|(_, operation)| operation);
        // Withdrawn or refused requests, and failed `accept`s, do not affect the intent's status.
        let finished = finished.find(|operation| match operation.state() {
            _ if operation.is_refused_agent_request() => false,
            WorkState::Cancelled => operation.started.is_some() || operation.is_cancelled,
            // A failure on a file is reported through `bad_items`, and only while that file is there.
            state if operation.occasion.item().is_some() && operation.started.is_some() => !state.is_trouble(),
            state if state.is_trouble() && operation.occasion.cause == Cause::Checkbox => operation
                .occasion
                .key()
                .and_then(|key| self.checkboxes.resting.get(key))
                .is_some_and(|resting| resting.id == operation.id),
            state => operation.occasion.cause != Cause::Accept || state == WorkState::Done,
        });
        let newest = self.open.iter().chain(finished).max_by_key(|operation| operation.head.seq);
        self.unknown().or(running).or(self.bad_items.values().next()).or(held_item).or(newest)
    }

    /// The operations of its agenda items that need a person.
    pub fn troubled_checkboxes(&self) -> impl Iterator<Item = &Operation> {
        let open = self.open.iter().filter(|open| open.occasion.checkbox.is_some());
        open.chain(self.checkboxes.resting.values()).filter(|operation| operation.needs_person())
    }

    /// The labels of all its agenda items that are open, or have run.
    pub fn item_labels(&self) -> impl Iterator<Item = &str> {
        let Checkboxes { unticked, ticked, resting, .. } = &self.checkboxes;
        let lines =
            self.open.iter().chain(resting.values()).filter_map(|operation| operation.occasion.checkbox.as_deref());
        let lines = lines.chain(unticked.values().map(|pending| &pending.checkbox)).map(|checkbox| &*checkbox.text);
        lines.chain(ticked.values().map(|tick| &*tick.text))
    }

    pub fn source(&self) -> Option<&WorkPath> {
        self.invalid.as_ref().map(|invalid| &invalid.source).or(self.seen.as_ref().map(|seen| &seen.source))
    }

    /// Where the intent stands, as far as the ledger knows.
    pub fn status(&self) -> WorkStatus {
        let paused = self.seen.as_ref().is_some_and(|seen| !seen.enabled);
        let mut standing = match (&self.invalid, self.latest()) {
            (_, Some(operation)) if matches!(operation.state(), WorkState::Unknown | WorkState::Running) => {
                operation.into()
            }
            (Some(invalid), _) => return WorkStatus::bare(WorkState::Invalid, Code::IntentInvalid, &invalid.reason),
            _ if self.removed => return WorkStatus::bare(WorkState::Idle, Code::IntentGone, "its file is gone"),
            (None, Some(operation)) if !paused || operation.state() == WorkState::Done => operation.into(),
            _ if paused => return WorkStatus::bare(WorkState::Idle, Code::Paused, "paused by `enabled: false`"),
            _ if self.last_run.is_some() => {
                WorkStatus::bare(WorkState::Idle, Code::NothingToDo, "there is nothing to do")
            }
            _ => WorkStatus::bare(WorkState::Idle, Code::NeverRun, "it has not run yet"),
        };
        if self.bad_items.len() > 1 {
            standing.reason += &format!("; it failed on {}", count(self.bad_items.len(), "file"));
        }
        self.mark_overdue(standing)
    }

    /// Adds to a status of this intent that it is overdue, if it is.
    pub fn mark_overdue(&self, mut standing: WorkStatus) -> WorkStatus {
        let is_enabled = self.seen.as_ref().is_none_or(|seen| seen.enabled);
        if let Some(overdue) = self.overdue.as_ref().filter(|_| is_enabled) {
            if standing.state == WorkState::Idle {
                standing.state = WorkState::Waiting;
            }
            standing.reason = format!("{overdue}; {}", standing.reason);
            standing.needs_person = true;
            if !standing.state.needs_person() {
                standing.code = Code::Overdue;
            }
        }
        standing
    }
}
