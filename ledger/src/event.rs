//! What can happen. These types are the ledger's payloads, so a released name or meaning never changes.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::occasion::{Cause, Checkbox, ItemKey, Occasion};
pub use crate::words::{Basis, Check, Effect, Evidence, When, WorkState};
use crate::{Digest, IntentId, OperationId, WorkPath};

macro_rules! events {
    ($($(#[$doc:meta])* $name:literal => $variant:ident($payload:ty),)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Event {
            $($(#[$doc])* $variant($payload),)*
        }

        impl Event {
            pub const TYPES: &[&str] = &[$($name),*];

            pub fn event_type(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                }
            }

            /// `None` for a type that this version does not know. One that cannot be skipped comes with a newer `v`.
            pub fn parse(event_type: &str, payload: &str) -> serde_json::Result<Option<Self>> {
                match event_type {
                    $($name => serde_json::from_str(payload).map(Self::$variant).map(Some),)*
                    _ => Ok(None),
                }
            }
        }
    };
}

events! {
    "session.start" => SessionStart(SessionStart),
    "session.end" => SessionEnd(SessionEnd),
    "ledger.tail_set_aside" => TailSetAside(TailSetAside),
    /// A file that is not an intent cannot be used.
    "problem.found" => ProblemFound(Problem),
    "problem.cleared" => ProblemCleared(Problem),
    /// An intent is new, changed or valid again.
    "intent.seen" => IntentSeen(Seen),
    "intent.invalid" => IntentInvalid(Invalid),
    "intent.removed" => IntentRemoved(Removed),
    "intent.overdue" => IntentOverdue(Overdue),
    "slots.missed" => Missed(Missed),
    /// Runs under `record: changes` that ended as the one before them did.
    "runs.counted" => Counted(Counted),
    /// A file on which an `each` failed was taken away or changed.
    "item.gone" => ItemGone(FileOf),
    /// The line of an item that is done has been ticked, by mdos or by a person.
    "checkbox.ticked" => Ticked(Ticked),
    /// The line of an item that is done, and was never ticked, is in another note.
    "checkbox.moved" => Moved(Moved),
    /// The line of an item that did not get done is no longer open.
    "checkbox.gone" => CheckboxGone(CheckboxOf),
    "operation.requested" => Requested(Requested),
    "operation.held" => Held(Held),
    /// Durable before the connector starts.
    "operation.started" => Started(Box<Started>),
    /// Durable before anything is published.
    "operation.committed" => Committed(Committed),
    /// Text is in a note, and must not be added again.
    "operation.appended" => Appended(FileOf),
    "operation.published" => Published(Published),
    "operation.skipped" => Skipped(Ended),
    "operation.failed" => Failed(Ended),
    "operation.unverified" => Unverified(Ended),
    "operation.unknown" => Unknown(Ended),
    "operation.cancelled" => Cancelled(Ended),
    /// An attempt was cut short, and is safe to repeat.
    "operation.interrupted" => Interrupted(Ended),
    /// A person said how an `unknown` operation went.
    "operation.resolved" => Resolved(Resolved),
}

impl Event {
    pub fn intent(&self) -> Option<&IntentId> {
        use Event::*;
        match self {
            SessionStart(_) | SessionEnd(_) | TailSetAside(_) | ProblemFound(_) | ProblemCleared(_) => None,
            IntentSeen(e) => Some(&e.intent),
            IntentInvalid(e) => Some(&e.intent),
            IntentRemoved(e) => Some(&e.intent),
            IntentOverdue(e) => Some(&e.intent),
            Missed(e) => Some(&e.intent),
            Counted(e) => Some(&e.intent),
            ItemGone(e) | Appended(e) => Some(&e.intent),
            Ticked(e) => Some(&e.intent),
            CheckboxGone(e) => Some(&e.intent),
            Moved(e) => Some(&e.intent),
            Requested(e) => Some(&e.intent),
            Held(e) => Some(&e.intent),
            Started(e) => Some(&e.intent),
            Committed(e) => Some(&e.intent),
            Published(e) => Some(&e.intent),
            Skipped(e) | Failed(e) | Unverified(e) | Unknown(e) | Cancelled(e) | Interrupted(e) => Some(&e.intent),
            Resolved(e) => Some(&e.intent),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Param {
    Boolean(bool),
    Number(serde_json::Number),
    Text(String),
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

pub type Params = BTreeMap<String, Param>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionStart {
    pub version: String,
    pub runner: String,
    pub timezone: String,
    /// Seconds east of UTC. Reports use it, so that their bytes do not depend on a machine's zone database.
    pub utc_offset: i32,
    pub now_given: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionEnd {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TailSetAside {
    pub file: String,
    pub bytes: u64,
    pub object: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub file: String,
    pub reason: String,
    /// For an agenda item: the digest of its text and its fault, which stays when lines are added above it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub intent: IntentId,
    pub source: WorkPath,
    pub title: String,
    pub when: When,
    pub enabled: bool,
    /// The object that holds the contract.
    pub contract: Digest,
    /// The digest of the contract without its prose, by which a renamed intent is known.
    pub behaviour: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<IntentId>,
    /// With its zone, if it names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<IntentId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<IntentId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<IntentId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_recovery: Option<IntentId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overdue {
    pub intent: IntentId,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    pub intent: IntentId,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    pub intent: IntentId,
    pub day: Date,
    pub state: WorkState,
    pub count: u64,
    /// The slots that were missed between them.
    pub missed: u64,
    pub last_slot: Timestamp,
    pub last_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileOf {
    pub intent: IntentId,
    pub path: WorkPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckboxOf {
    pub intent: IntentId,
    pub checkbox: Checkbox,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticked {
    pub intent: IntentId,
    pub checkbox: Checkbox,
    /// Saves of the note that crossed with the tick, and are kept as objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moved {
    pub intent: IntentId,
    pub from: ItemKey,
    pub to: Checkbox,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invalid {
    pub intent: IntentId,
    pub source: WorkPath,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removed {
    pub intent: IntentId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requested {
    pub intent: IntentId,
    pub occasion: Occasion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub intent: IntentId,
    pub state: WorkState,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileDigest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkbox: Option<Box<Checkbox>>,
    pub check: Check,
    pub reason: String,
    /// The operation is over: a request is answered once, and does not lie in wait.
    pub closed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Started {
    pub intent: IntentId,
    pub source: WorkPath,
    pub occasion: Occasion,
    /// The value of `${date}`.
    pub date: Date,
    /// The value of `${slot}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
    /// The digest of its values for `once_per`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub once_key: Option<Digest>,
    /// What its commit will move, even one on a person's word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves: Option<Move>,
    pub attempt: u32,
    pub idempotency_key: String,
    pub contract: Digest,
    pub connector: String,
    pub params: Params,
    pub effect: Effect,
    pub idempotent: bool,
    pub inputs: Inputs,
    /// The policy rows that allowed it, each as `file:line`.
    pub allowed_by: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub enforced: Enforced,
}

impl Started {
    pub fn is_safe_to_repeat(&self) -> bool {
        self.effect != Effect::Write || self.idempotent
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub count: usize,
    /// Of all their paths and digests, less its own outputs. `when: changed` compares it.
    pub digest: Digest,
    /// The least sure basis among them.
    pub basis: Basis,
    /// All of them, or the first few if there is a `list`.
    pub files: Vec<FileDigest>,
    /// The object that lists them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileDigest {
    pub path: WorkPath,
    pub sha256: Digest,
}

/// What the kernel held an attempt to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enforced {
    pub landlock_abi: u32,
    pub seccomp: bool,
    pub signals: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    pub intent: IntentId,
    pub evidence: Vec<Evidence>,
    pub artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves: Option<Move>,
    #[serde(flatten)]
    pub run: Run,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub path: WorkPath,
    pub sha256: Digest,
    pub bytes: u64,
    pub basis: Basis,
    pub executable: bool,
    /// What the workspace held there at the start. Anything else at publish is a person's edit.
    pub replaces: Option<Digest>,
    /// What it replaces is not what mdos last put there.
    pub replaces_edit: bool,
    /// It is text to add to the file, and replaces nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub append: Option<Append>,
    /// The agenda items in it that would run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proposes: Vec<Proposed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposed {
    /// The digest by which it is known in this note, however its words and dates are edited.
    pub call: Digest,
    /// The digest by which it is known in any note. A copy of a line that a person has already has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Append {
    /// The heading at the end of whose section it goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
}

/// The file of an `each`, and the folder that it goes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub file: FileDigest,
    pub to: WorkPath,
}

/// What an attempt leaves behind, however it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// A file in `logs/`, if the attempt printed anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub usage: Usage,
}

/// What a job says that it spent.
pub type Usage = BTreeMap<String, serde_json::Number>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub intent: IntentId,
    /// What was replaced.
    pub displaced: Vec<FileDigest>,
    /// Artifacts that stayed out of the workspace.
    pub withheld: Vec<Withheld>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<WorkPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withheld {
    pub path: WorkPath,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub intent: IntentId,
    pub reason: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retryable: bool,
    /// The operation is not over: its next attempt is due then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
    #[serde(flatten)]
    pub run: Run,
}

impl Ended {
    /// An end that no attempt reported.
    pub fn because(intent: &IntentId, reason: impl Into<String>) -> Self {
        Self { intent: intent.clone(), reason: reason.into(), retryable: false, retry_at: None, run: Run::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    pub intent: IntentId,
    pub request: OperationId,
    pub happened: bool,
}
