//! The state of one operation, folded from its events.

use std::sync::Arc;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;

use crate::chain::{Ledger, Untrusted};
use crate::event::{
    Artifact, Check, Committed, Ended, Event, Evidence, FileDigest, Held, Lease, Published, Run, Started, Terms,
    Undone, WorkState,
};
use crate::line::{Entry, Head};
use crate::objects::Objects;
use crate::occasion::{Cause, Occasion};
use crate::text::{count, shell_word, wait_until};
use crate::{Code, IntentId, OperationId, Reason, WorkPath};

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Operation {
    pub id: OperationId,
    pub intent: IntentId,
    pub occasion: Occasion,
    /// Its latest attempt.
    pub started: Option<Arc<Started>>,
    /// The notes to which its text has already been appended.
    pub appended: Vec<WorkPath>,
    pub phase: Phase,
    /// A person has asked to cancel the operation.
    pub is_cancelled: bool,
    /// What `mdos undo` has reverted.
    pub undone: Option<Arc<Undone>>,
    /// Its latest entry.
    pub head: Head,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub updated: Timestamp,
}

/// What is durable about an operation.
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
    Committed(Committed),
    Published(Committed, Published),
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

    /// The operation before its first entry.
    pub fn new(entry: &Entry, intent: &IntentId) -> Self {
        Self {
            id: entry.trace.clone(),
            intent: intent.clone(),
            occasion: Cause::Once.into(),
            appended: Vec::new(),
            started: None,
            is_cancelled: false,
            undone: None,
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
            Event::Cancelling(_) => return self.is_cancelled = true,
            Event::Appended(appended) => return self.appended.push(appended.path.clone()),
            Event::Started(started) => {
                // Keep the parameters as they were given, since the entry has only their parsed values.
                self.occasion =
                    Occasion { params: std::mem::take(&mut self.occasion.params), ..started.occasion.clone() };
                self.started = Some(Arc::new((**started).clone()));
                Phase::Running
            }
            Event::Committed(committed) => Phase::Committed(committed.clone()),
            Event::Published(published) => match self.committed() {
                Some(committed) => Phase::Published(committed.clone(), published.clone()),
                None => return,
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
            Phase::Committed(_) | Phase::Published(..) => WorkState::Done,
            Phase::Ended(_, Ended { retry_at: Some(_), .. }) => WorkState::Waiting,
            Phase::Ended(state, _) => *state,
        }
    }

    /// Whether more events are to come.
    pub fn is_open(&self) -> bool {
        match &self.phase {
            Phase::Queued(_) | Phase::Running | Phase::Reconciling(_) | Phase::Attested => true,
            Phase::Held(held) => !held.closed,
            Phase::Committed(committed) => committed.changes_workspace(),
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

    /// The artifacts, which are empty until the operation is committed.
    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.committed().into_iter().flat_map(|committed| &committed.artifacts)
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Ended(_, ended) | Phase::Reconciling(ended) => Some(&ended.run),
            _ => self.committed().map(|committed| &committed.run),
        }
    }

    /// Whether the operation waits for its first attempt, or for another.
    pub fn is_pending(&self) -> bool {
        matches!(self.phase, Phase::Queued(_) | Phase::Held(_)) || self.retry_at().is_some()
    }

    /// Whether the gate holds the operation, as opposed to a precondition such as a `check` block or a worker.
    pub fn is_held_by_gate(&self) -> bool {
        matches!(&self.phase, Phase::Held(held) if held.check != Check::Precondition)
    }

    /// What a person is asked to approve, or has rejected.
    pub fn terms(&self) -> Option<&Terms> {
        if let Phase::Held(held) = &self.phase { held.terms.as_ref() } else { None }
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

    /// Whether the operation failed when it may already have had part of its effect.
    pub fn may_have_half_happened(&self) -> bool {
        matches!(&self.phase, Phase::Ended(WorkState::Failed | WorkState::Unverified, ended) if !ended.retryable)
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
            Phase::Committed(_) if self.is_open() => Code::Unpublished,
            Phase::Committed(_) => Code::Verified,
            Phase::Published(_, published) => published.withheld.first().map_or(Code::Verified, |file| file.code),
            Phase::Reconciling(ended) | Phase::Ended(_, ended) => ended.code,
        }
    }

    /// The end of [`Self::reason`] that says what a person can do.
    pub fn fix(&self) -> Option<String> {
        match &self.phase {
            Phase::Held(held) => held.fix.clone(),
            Phase::Ended(WorkState::Unknown, _) => {
                Some(format!("find out, then run `mdos resolve {} --happened` or `--not-happened`", self.id))
            }
            _ => None,
        }
    }

    /// Why it is in its state, in one line.
    pub fn reason(&self) -> String {
        match (self.occasion.item(), &self.occasion.checkbox) {
            (Some(item), _) => format!("{}: {}", item.path, self.bare_reason()),
            (_, Some(checkbox)) => format!("{}:{}: {}", checkbox.key.note, checkbox.line, self.bare_reason()),
            _ => self.bare_reason(),
        }
    }

    /// [`Self::reason`] without its file or line prefix.
    pub fn bare_reason(&self) -> String {
        match self.lease().filter(|_| !matches!(self.phase, Phase::Held(_)) && self.undone.is_none()) {
            Some(lease) => format!("on `{}`: {}", lease.name, self.phase_reason()),
            None => self.phase_reason(),
        }
    }

    fn phase_reason(&self) -> String {
        if let Some(undone) = &self.undone {
            return undone.summary();
        }
        match &self.phase {
            Phase::Queued(reason) => reason.text.clone(),
            Phase::Held(held) if held.closed => format!("the request was dropped: {}", held.reason),
            Phase::Held(held) => held.reason.clone(),
            Phase::Running => format!("attempt {}", self.attempts()),
            Phase::Reconciling(ended) => {
                let when = if self.lease().is_some() { ", once that worker can be asked" } else { "" };
                format!("{}; its reconcile block is to say which{when}", ended.reason)
            }
            Phase::Attested => "a person says that it happened".into(),
            Phase::Committed(_) if self.is_open() => "committed, and not yet published".into(),
            Phase::Committed(committed) => evidence(committed),
            Phase::Published(committed, published) => match &published.withheld[..] {
                [] => {
                    let moved = published.moved_to.as_ref().map(|to| format!("; moved to {to}")).unwrap_or_default();
                    format!("{}{}{moved}{}", self.made(committed), evidence(committed), edits(committed, published))
                }
                [first] => format!("{} was not published: {}", first.path, first.reason),
                all @ [first, ..] => {
                    format!("{} were not published; {}: {}", count(all.len(), "file"), first.path, first.reason)
                }
            },
            Phase::Ended(_, ended @ Ended { retry_at: Some(at), .. }) => {
                format!("{}; attempt {} is due at {at:.0}", ended.reason, self.attempts() + 1)
            }
            Phase::Ended(WorkState::Unknown, ended) => format!("{}; {}", ended.reason, self.fix().unwrap_or_default()),
            Phase::Ended(_, ended) => {
                let parts = [Some(ended.reason.clone()), self.repeat_advice(), ended.not_before.map(wait_until)];
                parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
            }
        }
    }

    /// Advice on repeating an operation that may have had part of its effect.
    fn repeat_advice(&self) -> Option<String> {
        if !self.may_have_half_happened() {
            return None;
        } else if matches!(self.occasion.cause, Cause::Slot | Cause::Change) {
            return Some("it may have half happened, so this run is not tried again".into());
        }
        let item = self.occasion.item().map(|item| format!(" item={}", shell_word(item.path.as_str())));
        let intent = match self.occasion.checkbox {
            Some(_) => self.id.to_string(),
            None => shell_word(self.intent.as_str()) + &item.unwrap_or_default(),
        };
        Some(format!("it may have half happened, so only `mdos run {intent}` repeats it"))
    }

    fn made(&self, committed: &Committed) -> String {
        match &committed.artifacts[..] {
            [only] if self.occasion.cause == Cause::Accept => format!("accepted {} as a person's; ", only.path),
            _ => made(committed),
        }
    }
}

pub(crate) fn made(committed: &Committed) -> String {
    match &committed.artifacts[..] {
        [] => String::new(),
        [only] if only.append.is_some() => format!("added to {}; ", only.path),
        [only] => format!("wrote {}; ", only.path),
        all => format!("wrote {}; ", count(all.len(), "file")),
    }
}

impl Committed {
    pub fn changes_workspace(&self) -> bool {
        !self.artifacts.is_empty() || self.moves.is_some()
    }
}

impl Undone {
    pub fn summary(&self) -> String {
        let left =
            self.left.first().map(|first| format!(", and {} left: {}: {}", self.left.len(), first.path, first.reason));
        format!(
            "undone: {} put back{}; outside effects stay",
            count(self.reverted.len(), "file"),
            left.unwrap_or_default()
        )
    }
}

/// Where to find a person's text that an artifact replaced.
fn edits(committed: &Committed, published: &Published) -> String {
    let is_appended =
        |file: &&FileDigest| committed.artifacts.iter().any(|made| made.append.is_some() && made.path == file.path);
    if committed.artifacts.iter().any(|made| made.append.is_some())
        && let Some(save) = published.displaced.iter().find(is_appended)
    {
        return format!("; a save of {} crossed with that, and is kept as {}", save.path, Objects::name(save.sha256));
    }
    let mut edits = committed.artifacts.iter().filter(|artifact| artifact.replaces_edit);
    match (edits.next().and_then(|artifact| artifact.replaces), edits.count()) {
        (None, _) => String::new(),
        (Some(digest), 0) => format!("; the hand-edited file that it replaced is kept as {}", Objects::name(digest)),
        (Some(_), more) => format!("; {} hand-edited files that it replaced are kept as objects", more + 1),
    }
}

/// Describes the evidence for a commit.
pub fn evidence(committed: &Committed) -> String {
    let has = |evidence| committed.evidence.contains(&evidence);
    let evidence = match (has(Evidence::Schema), has(Evidence::VerifyBlock)) {
        (true, true) => "passed its schema and verify block",
        (true, false) => "passed its schema",
        (false, true) => "passed its verify block",
        _ if has(Evidence::Outputs) => "checked for presence only",
        _ if has(Evidence::Reconcile) => "its reconcile block says that it happened",
        _ if has(Evidence::Person) => "on a person's word",
        _ => "exit-code only, with no other evidence",
    };
    match committed.run.killed_processes {
        None => evidence.to_owned(),
        Some(1) => format!("{evidence}; 1 running process was killed when it exited"),
        Some(count) => format!("{evidence}; {count} running processes were killed when it exited"),
    }
}
