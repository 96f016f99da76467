//! The state of one operation, folded from its events.

mod message;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;

pub(crate) use message::made;
pub use message::{evidence, links};

use crate::chain::{Ledger, LineFilter, Untrusted};
use crate::event::{
    Artifact, Change, Check, Committed, Ended, Event, FileAction, Held, HeldResult, Lease, Published, Run, Started,
    Terms, Undone, WorkState,
};
use crate::line::{Entry, Head};
use crate::occasion::{Cause, Occasion};
use crate::wording::Wording;
use crate::{Code, Digest, IntentId, OperationId, Reason, WorkPath};

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Operation {
    pub id: OperationId,
    pub intent: IntentId,
    pub occasion: Occasion,
    /// Its latest attempt.
    pub started: Option<Arc<Started>>,
    /// The notes to which its text has already been appended, each with the copies of that text that it had before.
    pub appended: BTreeMap<WorkPath, Option<usize>>,
    pub phase: Phase,
    /// A person, or the agent that asked for the operation, has asked to cancel it.
    pub is_cancelled: bool,
    pub is_cancelled_by_agent: bool,
    /// A person has approved its held result.
    pub is_approved: bool,
    /// What `mdos undo` has reverted.
    pub undone: Option<Arc<Undone>>,
    /// The words for its state. The fold takes them from the session of its latest entry.
    pub wording: Wording,
    /// Its latest entry.
    pub head: Head,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub updated: Timestamp,
}

/// What is durable about an operation. The fold copies it for each entry, so the usual large parts are shared.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Phase {
    /// Asked for, interrupted, or found not to have happened: its next attempt is due.
    Queued(Reason),
    Held(Held),
    Running,
    /// The outcome is unknown, and the `reconcile` block has yet to run.
    Reconciling(Ended),
    /// A person said that it happened, and the commit is still to be written.
    Attested,
    /// The work is verified, and a person must approve it before it is committed.
    ResultHeld(Box<HeldResult>),
    Committed(Arc<Committed>),
    Published(Arc<Committed>, Arc<Published>),
    Ended(WorkState, Ended),
}

impl Operation {
    /// Reads an operation of any age from the journal. Also returns the head of each of its entries.
    pub fn load(ledger: &Ledger, id: &OperationId) -> Result<(Option<Self>, Vec<Head>), Untrusted> {
        let mut found = None;
        let mut entries = Vec::new();
        ledger.read_trace(id, |entry| {
            if let Some(intent) = entry.event.as_ref().and_then(Event::intent).filter(|_| !entry.is_of_session()) {
                found.get_or_insert_with(|| Self::new(entry, intent)).apply(entry);
                entries.push(entry.head);
            }
        })?;
        Ok((found, entries))
    }

    /// Reads from the journal every operation whose `operation.requested` is wanted, however old.
    pub fn load_requested(
        ledger: &Ledger,
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Result<BTreeMap<OperationId, Self>, Untrusted> {
        let mut found = BTreeMap::new();
        let requests = LineFilter { wants: &|line, _| line.event_type == b"operation.requested", ..LineFilter::ALL };
        ledger.read_filtered(&requests, |entry, _| {
            if let Some(intent) = entry.event.as_ref().filter(|event| is_wanted(event)).and_then(Event::intent) {
                found.insert(entry.trace.clone(), Self::new(entry, intent));
            }
        })?;
        let traces: HashSet<_> = found.keys().map(|id| id.as_str().as_bytes().to_vec()).collect();
        let theirs = LineFilter { wants: &|line, _| traces.contains(line.trace), ..LineFilter::ALL };
        ledger.read_filtered(&theirs, |entry, _| {
            found.get_mut(&entry.trace).into_iter().for_each(|operation| operation.apply(entry))
        })?;
        Ok(found)
    }

    /// The operation as its request leaves it, before any cycle has decided on it.
    pub fn as_requested(&self) -> Self {
        Self { phase: Phase::Queued(Reason::new(Code::Requested, "requested")), ..self.clone() }
    }

    /// The operation before its first entry.
    pub fn new(entry: &Entry, intent: &IntentId) -> Self {
        Self {
            id: entry.trace.clone(),
            intent: intent.clone(),
            occasion: Cause::Once.into(),
            appended: BTreeMap::new(),
            started: None,
            is_cancelled: false,
            is_cancelled_by_agent: false,
            is_approved: false,
            undone: None,
            wording: Wording::default(),
            phase: Phase::Queued(Reason::default()),
            head: entry.head,
            updated: entry.timestamp,
        }
    }

    pub fn apply(&mut self, entry: &Entry) {
        let Some(event) = &entry.event else { return };
        self.phase = match event {
            Event::Requested(requested) => {
                self.occasion = requested.occasion.clone();
                Phase::Queued(Reason::new(Code::Requested, "requested"))
            }
            Event::Held(held) => {
                self.occasion.cause = held.cause;
                self.occasion.file = held.file.clone();
                self.occasion.checkbox.clone_from(&held.checkbox);
                Phase::Held(held.clone())
            }
            Event::Undone(undone) => {
                // A second undo is for the files that the first has left.
                let earlier = self.undone.iter().flat_map(|earlier| &earlier.reverted);
                let reverted = earlier.chain(&undone.reverted).cloned().collect();
                return self.undone = Some(Arc::new(Undone { reverted, ..undone.clone() }));
            }
            Event::Reconciling(ended) => Phase::Reconciling(ended.clone()),
            Event::Cancelling(cancelling) => {
                self.is_cancelled_by_agent = cancelling.agent.is_some();
                return self.is_cancelled = true;
            }
            Event::Appended(appended) => {
                self.appended.insert(appended.path.clone(), appended.earlier_copies);
                return;
            }
            Event::Started(started) => {
                // Keep the parameters as they were given, since the entry has only their parsed values.
                self.occasion =
                    Occasion { params: std::mem::take(&mut self.occasion.params), ..started.occasion.clone() };
                self.started = Some(Arc::new((**started).clone()));
                Phase::Running
            }
            Event::ResultHeld(held) => Phase::ResultHeld(held.clone()),
            Event::Approved(_) if self.held_result().is_some() => return self.is_approved = true,
            Event::Committed(committed) => Phase::Committed(Arc::new(committed.clone())),
            Event::Published(published) => match &self.phase {
                Phase::Committed(committed) | Phase::Published(committed, _) => {
                    Phase::Published(committed.clone(), Arc::new(published.clone()))
                }
                _ => return,
            },
            Event::Skipped(ended) => Phase::Ended(WorkState::Idle, ended.clone()),
            Event::Failed(ended) => Phase::Ended(WorkState::Failed, ended.clone()),
            Event::Unverified(ended) => Phase::Ended(WorkState::Unverified, ended.clone()),
            Event::Unknown(ended) => Phase::Ended(WorkState::Unknown, ended.clone()),
            Event::Cancelled(ended) => Phase::Ended(WorkState::Cancelled, ended.clone()),
            Event::Interrupted(ended) => Phase::Queued(Reason::new(ended.code, &ended.reason)),
            Event::Resolved(resolved) if resolved.happened => Phase::Attested,
            Event::Resolved(_) => {
                self.is_cancelled = false;
                let text = "a person says that it did not happen, so the next cycle runs it again";
                Phase::Queued(Reason::new(Code::NotHappened, text))
            }
            _ => return,
        };
        self.head = entry.head;
        self.updated = entry.timestamp;
    }

    pub fn state(&self) -> WorkState {
        match &self.phase {
            Phase::Queued(_) | Phase::Attested => WorkState::Waiting,
            Phase::Held(held) => held.state,
            Phase::Running => WorkState::Running,
            Phase::Reconciling(_) => WorkState::Unknown,
            Phase::ResultHeld(_) => WorkState::AwaitingApproval,
            Phase::Published(_, published) if published.conflicted => WorkState::Failed,
            Phase::Committed(_) | Phase::Published(..) => WorkState::Done,
            Phase::Ended(_, Ended { retry_at: Some(_), .. }) => WorkState::Waiting,
            Phase::Ended(state, _) => *state,
        }
    }

    /// Whether more events are to come.
    pub fn is_open(&self) -> bool {
        match &self.phase {
            Phase::Queued(_) | Phase::Running | Phase::Reconciling(_) | Phase::Attested | Phase::ResultHeld(_) => true,
            Phase::Held(held) => !held.closed,
            Phase::Committed(committed) => committed.needs_publishing(),
            Phase::Published(..) => false,
            Phase::Ended(state, ended) => *state == WorkState::Unknown || ended.retry_at.is_some(),
        }
    }

    pub fn committed(&self) -> Option<&Committed> {
        match &self.phase {
            Phase::Committed(committed) | Phase::Published(committed, _) => Some(committed),
            _ => None,
        }
    }

    pub fn held_result(&self) -> Option<&HeldResult> {
        if let Phase::ResultHeld(held) = &self.phase { Some(held) } else { None }
    }

    /// Whether its change set conflicted with the workspace, so that nothing of it was published.
    pub fn has_conflicted(&self) -> bool {
        matches!(&self.phase, Phase::Published(_, published) if published.conflicted)
    }

    /// The objects that its result consists of, and that publishing or undoing it reads.
    pub fn objects(&self) -> Vec<Digest> {
        let Some(result) = self.committed().or(self.held_result().map(|held| &held.commit)) else { return Vec::new() };
        let made = if let Phase::Published(_, published) = &self.phase { &published.changes[..] } else { &[] };
        let of_artifacts = result.artifacts.iter().flat_map(|made| [Some(made.sha256), made.replaces, made.template]);
        let of_changes = result.changes().iter().chain(made).flat_map(Change::objects);
        of_artifacts.flatten().chain(of_changes).chain(result.branch_objects()).collect()
    }

    /// The artifacts, which are empty until the operation is committed.
    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.committed().into_iter().flat_map(|committed| &committed.artifacts)
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Ended(_, ended) | Phase::Reconciling(ended) => Some(&ended.run),
            Phase::ResultHeld(held) => Some(&held.commit.run),
            _ => self.committed().map(|committed| &committed.run),
        }
    }

    /// Whether the operation waits for its first attempt, or for another.
    pub fn is_pending(&self) -> bool {
        matches!(self.phase, Phase::Queued(_) | Phase::Held(_)) || self.retry_at().is_some()
    }

    /// Whether a request to cancel it would still have an effect.
    pub fn can_be_cancelled(&self) -> bool {
        self.is_open() && (self.is_pending() || self.phase == Phase::Running || self.held_result().is_some())
    }

    /// Whether the gate holds the operation, as opposed to a precondition such as a `check` block or a worker.
    pub fn is_held_by_gate(&self) -> bool {
        matches!(&self.phase, Phase::Held(held) if held.check != Check::Precondition)
    }

    /// What a person is asked to approve, or has rejected.
    pub fn terms(&self) -> Option<&Terms> {
        match &self.phase {
            Phase::Held(held) => held.terms.as_ref(),
            _ => self.held_result().map(|held| &held.terms),
        }
    }

    pub fn retry_at(&self) -> Option<Timestamp> {
        match &self.phase {
            Phase::Ended(_, ended) => ended.retry_at,
            _ => None,
        }
    }

    /// The lease of the latest attempt, if that was on a worker.
    pub fn lease(&self) -> Option<&Lease> {
        self.started.as_ref()?.worker.as_deref()
    }

    /// Whether the operation is running on a worker, where it can continue without a cycle.
    pub fn is_on_worker(&self) -> bool {
        self.phase == Phase::Running && self.lease().is_some()
    }

    pub fn attempts(&self) -> u32 {
        self.started.as_ref().map_or(0, |started| started.attempt)
    }

    /// Whether the operation did not get done, when it may already have had part of its effect.
    pub fn may_have_half_happened(&self) -> bool {
        let has_failed =
            matches!(&self.phase, Phase::Ended(WorkState::Failed | WorkState::Unverified, ended) if !ended.retryable);
        // Unlike a job that says that it had nothing to do, one that only changed no file may have acted outside.
        let has_changed_nothing =
            matches!(&self.phase, Phase::Ended(WorkState::Idle, ended) if ended.code == Code::NothingChanged);
        (has_failed || has_changed_nothing || self.has_conflicted())
            && self.started.as_ref().is_some_and(|started| !started.is_safe_to_repeat())
    }

    pub fn is_unpublished(&self) -> bool {
        matches!(self.phase, Phase::Committed(_)) && self.is_open()
    }

    /// Whether an agent's request ended without starting. Such a refusal does not affect the intent's status.
    pub fn is_refused_agent_request(&self) -> bool {
        self.occasion.agent.is_some() && self.started.is_none() && !self.is_open() && !self.is_cancelled
    }

    pub fn needs_person(&self) -> bool {
        self.state().needs_person() && !self.is_refused_agent_request()
            || self.is_unpublished()
            || matches!(&self.phase, Phase::Published(_, done) if !done.withheld.is_empty() && self.undone.is_none())
    }

    /// The code that goes with [`Self::reason`].
    pub fn code(&self) -> Code {
        match &self.phase {
            _ if self.undone.is_some() => Code::Undone,
            Phase::Queued(reason) => reason.code,
            Phase::Held(held) if held.state == WorkState::AwaitingApproval => Code::ApprovalNeeded,
            Phase::Held(held) => held.code,
            Phase::Running => Code::Running,
            Phase::Attested => Code::Attested,
            Phase::ResultHeld(_) => Code::ApprovalNeeded,
            Phase::Committed(_) if self.is_open() => Code::Unpublished,
            Phase::Committed(_) => Code::Verified,
            Phase::Published(_, published) => published.withheld.first().map_or(Code::Verified, |file| file.code),
            Phase::Reconciling(ended) | Phase::Ended(_, ended) => ended.code,
        }
    }
}

impl Committed {
    pub fn changes(&self) -> &[Change] {
        self.edits.as_ref().map_or(&[], |set| &set.changes)
    }

    /// The steps that are made all together or not at all: the change set, and then the move of the item.
    pub fn steps(&self) -> Vec<Change> {
        let changes = self.changes();
        let of_item = self.moves.as_ref().filter(|_| !changes.is_empty()).map(|moves| {
            let edited = changes.iter().find(|change| change.path == moves.file.path).and_then(Change::new_object);
            let sha256 = edited.unwrap_or(moves.file.sha256);
            Change::new(moves.target(), FileAction::Move { from: moves.file.path.clone(), sha256 })
        });
        changes.iter().cloned().chain(of_item).collect()
    }

    pub fn branch_objects(&self) -> impl Iterator<Item = Digest> {
        self.branch.iter().flat_map(|branch| branch.objects()).map(|(_, object)| object)
    }

    /// Whether publishing may yet find that none of it can be published.
    pub fn may_conflict(&self) -> bool {
        self.edits.is_some() || self.branch.is_some()
    }

    pub fn needs_publishing(&self) -> bool {
        !self.artifacts.is_empty() || self.moves.is_some() || self.may_conflict()
    }
}
