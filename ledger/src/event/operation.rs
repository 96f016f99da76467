//! The life of an operation.

use std::collections::BTreeMap;
use std::fmt;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Amounts, Basis, Check, Effect, Evidence, Lease, Meter, Packed, Passage, Spent, Terms, WorkState};
use crate::occasion::{Cause, Checkbox, Occasion};
use crate::schema::{Day, Time};
use crate::{Code, Digest, Endpoint, IntentId, OperationId, Reason, WorkPath, WorkerName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
#[serde(untagged)]
pub enum Param {
    Boolean(bool),
    Number(#[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")] serde_json::Number),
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Requested {
    pub intent: IntentId,
    pub occasion: Occasion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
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
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
    /// The end of `reason` that says what to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// What a person is asked to approve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
    /// The operation is over: a request is answered once, and does not lie in wait.
    pub closed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Started {
    pub intent: IntentId,
    pub source: WorkPath,
    pub occasion: Occasion,
    /// The value of `${date}`.
    #[schemars(with = "Day")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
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
    /// Its contract has a `reconcile` block.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reconciles: bool,
    pub inputs: Inputs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Packed>,
    /// Of `$MDOS_MEMORY`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_sha256: Option<Digest>,
    /// The policy rows that allowed it, each as `file:line`.
    pub allowed_by: Vec<String>,
    /// The request that approved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<OperationId>,
    #[serde(flatten)]
    pub granted: Granted,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reserved: Amounts,
    pub enforced: Enforced,
    /// Only under `runs_on`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<Box<Lease>>,
}

/// What an attempt can reach beyond its stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Granted {
    pub read: Vec<String>,
    pub write: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<Endpoint>,
    /// By name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<Access>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub home: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfined: bool,
}

impl Granted {
    /// Each grant, as a capability and its scope.
    pub fn list(&self) -> Vec<String> {
        let mut list = Vec::from_iter(self.unconfined.then(|| "unconfined: all that its user can do".to_owned()));
        list.extend(self.read.iter().map(|path| format!("read {path}")));
        list.extend(self.write.iter().map(|path| format!("write {path}")));
        list.extend(self.network.iter().map(|endpoint| format!("network {endpoint}")));
        list.extend(self.secrets.iter().map(|name| format!("secret {name}")));
        list.extend(self.memory.iter().map(|access| format!("memory {access}")));
        list.extend(self.home.then(|| "a HOME that lasts".to_owned()));
        list
    }
}

impl Started {
    pub fn is_safe_to_repeat(&self) -> bool {
        self.effect != Effect::Write || self.idempotent
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct FileDigest {
    pub path: WorkPath,
    pub sha256: Digest,
}

/// What the kernel held an attempt to.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize,
)]
pub struct Enforced {
    pub landlock_abi: u32,
    pub seccomp: bool,
    pub signals: bool,
    /// It had mounts and processes of its own, and unless it was granted `*` a network of its own.
    #[serde(default)]
    pub namespaces: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Committed {
    pub intent: IntentId,
    pub evidence: Vec<Evidence>,
    pub artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves: Option<Move>,
    #[serde(flatten)]
    pub run: Run,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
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
    /// The workspace has a person's file there that the job was not shown, so this is not published.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spares_existing: bool,
    /// It is text to add to the file, and replaces nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub append: Option<Append>,
    /// The agenda items in it that would run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proposes: Vec<Proposed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Proposed {
    /// The digest by which it is known in this note, however its words and dates are edited.
    pub call: Digest,
    /// The digest by which it is known in any note. A copy of a line that a person has already has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Append {
    /// The heading at the end of whose section it goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
}

/// The file of an `each`, and the folder that it goes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Move {
    pub file: FileDigest,
    pub to: WorkPath,
}

/// What an attempt leaves behind, however it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Run {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// A file in `logs/`, if the attempt printed anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub usage: Usage,
    /// What counts against budgets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub spent: BTreeMap<Meter, Spent>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connections>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<WorkerName>,
    /// How many of its processes were still running when it exited with 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub killed_processes: Option<u32>,
}

impl Run {
    pub fn traffic(&self) -> Vec<String> {
        self.connections.iter().map(Connections::to_string).collect()
    }

    pub fn expenses(&self) -> Vec<String> {
        self.spent.iter().map(|(meter, spent)| format!("{meter} {} ({})", spent.amount, spent.how)).collect()
    }
}

impl fmt::Display for Enforced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.landlock_abi, self.namespaces) {
            (0, _) => write!(f, "no sandbox"),
            (abi, true) => write!(f, "Landlock (ABI {abi}), seccomp and namespaces"),
            (abi, false) => write!(f, "Landlock (ABI {abi}) and seccomp"),
        }
    }
}

impl fmt::Display for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = crate::text::count(self.count as usize, "connection");
        let size = crate::text::size;
        match self.outcome {
            Passage::Connected => {
                write!(f, "{}: {count}, {} sent, {} received", self.to, size(self.sent), size(self.received))
            }
            outcome => write!(f, "{}: {count} not made, as {}", self.to, outcome.cause()),
        }
    }
}

/// The connections to one place that ended alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Connections {
    pub to: String,
    pub outcome: Passage,
    pub count: u64,
    pub sent: u64,
    pub received: u64,
}

/// What a job says that it spent.
pub type Usage = BTreeMap<String, serde_json::Number>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Published {
    pub intent: IntentId,
    /// What was replaced.
    pub displaced: Vec<FileDigest>,
    /// Artifacts that stayed out of the workspace.
    pub withheld: Vec<Withheld>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<WorkPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Withheld {
    pub path: WorkPath,
    pub reason: String,
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Ended {
    pub intent: IntentId,
    pub reason: String,
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retryable: bool,
    /// The operation is not over: its next attempt is due then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub retry_at: Option<Timestamp>,
    /// Its connector asked that the intent be left alone until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub not_before: Option<Timestamp>,
    #[serde(flatten)]
    pub run: Run,
}

impl Ended {
    /// An end that no attempt reported.
    pub fn because(intent: &IntentId, Reason { code, text }: Reason) -> Self {
        Self {
            intent: intent.clone(),
            reason: text,
            code,
            retryable: false,
            retry_at: None,
            not_before: None,
            run: Run::default(),
        }
    }
}

impl Withheld {
    pub fn new(path: &WorkPath, Reason { code, text }: Reason) -> Self {
        Self { path: path.clone(), reason: text, code }
    }
}
