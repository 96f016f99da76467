//! What can happen. These types are the ledger's payloads, so a released name or meaning never changes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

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
    "operation.requested" => Requested(Requested),
    "operation.held" => Held(Held),
    /// Durable before the connector starts.
    "operation.started" => Started(Box<Started>),
    /// Durable before anything is published.
    "operation.committed" => Committed(Committed),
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

/// An enum whose variants are words in files and on screen.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant)),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }
    };
}

words! {
    /// Where an intent or an operation stands.
    WorkState {
        Idle = "idle",
        Waiting = "waiting",
        Invalid = "invalid",
        Denied = "denied",
        AwaitingApproval = "awaiting_approval",
        /// `operation.started` is durable, and no end is.
        Running = "running",
        /// Gated, executed, verified and committed.
        Done = "done",
        Failed = "failed",
        /// The job claimed success, and the evidence did not bear it out.
        Unverified = "unverified",
        /// An outside effect may or may not have happened.
        Unknown = "unknown",
        Cancelled = "cancelled",
    }
}

impl WorkState {
    /// The states behind exit code 1.
    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Invalid | Self::Denied | Self::Failed | Self::Unverified | Self::Unknown)
    }

    pub fn needs_person(self) -> bool {
        self.is_trouble() || self == Self::AwaitingApproval
    }
}

words! {
    When {
        Once = "once",
        Manual = "manual",
    }
}

words! {
    /// What an operation does to the world beyond its stage, mildest first.
    Effect {
        None = "none",
        Read = "read",
        Write = "write",
    }
}

words! {
    /// How an artifact came to be known, surest first.
    Basis {
        Stated = "stated",
        Observed = "observed",
        Inferred = "inferred",
    }
}

words! {
    /// What a `done` rests on.
    Evidence {
        Outputs = "outputs",
        Schema = "schema",
        VerifyBlock = "verify",
        ExitCode = "exit-code",
        Person = "person",
    }
}

words! {
    /// The check that holds an operation back, in the order in which they are made.
    Check {
        Semantic = "semantic",
        Policy = "policy",
        State = "state",
        Approval = "approval",
        Capability = "capability",
        /// The intent's own `check` block.
        Precondition = "precondition",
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
    /// As they were typed.
    pub params: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub intent: IntentId,
    pub state: WorkState,
    pub check: Check,
    pub reason: String,
    /// The operation is over: a request is answered once, and does not lie in wait.
    pub closed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Started {
    pub intent: IntentId,
    pub source: WorkPath,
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
    #[serde(flatten)]
    pub run: Run,
}

impl Ended {
    /// An end that no attempt reported.
    pub fn because(intent: &IntentId, reason: impl Into<String>) -> Self {
        Self { intent: intent.clone(), reason: reason.into(), retryable: false, run: Run::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    pub intent: IntentId,
    pub request: OperationId,
    pub happened: bool,
}
