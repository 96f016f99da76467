//! Events in the life cycle of an operation.

use std::collections::BTreeMap;
use std::fmt;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Access, AmountSource, Amounts, Basis, Branch, Change, ChangeSet, Check, ConnectionOutcome, Effect, Evidence, Lease,
    Links, Meter, ModelUse, Packed, Spent, Terms, WorkState,
};
use crate::objects::ObjectLayout;
use crate::occasion::{Cause, Checkbox, Occasion};
use crate::schema::{Day, Time};
use crate::words;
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
    /// The hold ends the operation: a request is answered once, and does not stay queued.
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
    /// The digest of the operation's values for `once_per`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub once_key: Option<Digest>,
    /// The file that the commit will move, even if the commit comes from `mdos resolve --happened`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves: Option<Move>,
    pub attempt: u32,
    pub idempotency_key: String,
    pub contract: Digest,
    pub connector: String,
    pub params: Params,
    pub effect: Effect,
    pub idempotent: bool,
    /// The contract has a `reconcile` block.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reconciles: bool,
    pub inputs: Inputs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Packed>,
    /// The digest of `$MDOS_MEMORY`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_sha256: Option<Digest>,
    /// The policy rows that allowed it, each as `file:line`.
    pub allowed_by: Vec<String>,
    /// The request that approved the operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<OperationId>,
    #[serde(flatten)]
    pub granted: Granted,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reserved: Amounts,
    pub enforced: Enforced,
    /// The worker's lease. Set only under `runs_on`.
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
    /// The entries of `models` that it can call through the gateway.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<String>,
    /// The repository that it gets a clone of, and may add a branch to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub processes: bool,
    /// The names of the secrets.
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
        list.extend(self.models.iter().map(|name| format!("model {name}")));
        list.extend(self.sockets.iter().map(|path| format!("socket {path}")));
        list.extend(self.repo.iter().map(|path| format!("repo {path}")));
        list.extend(self.processes.then(|| "a view of the machine's processes".to_owned()));
        list.extend(self.secrets.iter().map(|name| format!("secret {name}")));
        list.extend(self.memory.iter().map(|access| format!("memory {access}")));
        list.extend(self.home.then(|| "a home folder of its own, kept between runs".to_owned()));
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
    /// The digest of all input paths and digests, except the intent's own outputs. `when: changed` compares it.
    pub digest: Digest,
    /// The least certain basis among the inputs.
    pub basis: Basis,
    /// All inputs, or the first few if there is a `list`.
    pub files: Vec<FileDigest>,
    /// The operations of the intents that it takes no file `from`, and only comes after.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<OperationId>,
    /// The object that lists all inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct FileDigest {
    pub path: WorkPath,
    pub sha256: Digest,
}

/// The restrictions that the kernel enforced on an attempt.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize,
)]
pub struct Enforced {
    pub landlock_abi: u32,
    pub seccomp: bool,
    pub signals: bool,
    /// The attempt had its own mount namespace, and those for the network and for processes unless it was granted the machine's.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edits: Option<Box<ChangeSet>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<Box<Branch>>,
    #[serde(default, skip_serializing_if = "Links::is_empty")]
    pub links: Links,
    /// What the job wrote to `$MDOS_RESULT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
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
    /// The digest of the file at `path` when the attempt started. Anything else at publish time is a person's edit.
    pub replaces: Option<Digest>,
    /// The replaced file differs from what mdos last put there.
    pub replaces_edit: bool,
    /// With `replaces_edit`: whether that was a person's change which the job had not seen. The first release does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub displaces_unseen_edit: Option<bool>,
    /// `mode: create`
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub creates: bool,
    /// The object with the text that an appended periodic note starts from, if it does not exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<Digest>,
    /// A person's file that the job was not shown is at `path`, so the artifact is not published.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spares_existing: bool,
    /// The artifact is text to append to the file, and replaces nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub append: Option<Append>,
    /// The runnable agenda items in the artifact.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proposes: Vec<Proposed>,
}

impl Artifact {
    pub fn changes_nothing(&self) -> bool {
        if self.append.is_some() { self.bytes == 0 } else { self.replaces == Some(self.sha256) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Proposed {
    /// Identifies the item within this note, even if its wording or dates are edited.
    pub call: Digest,
    /// Identifies the item in any note. Absent for a copy of a line that a person already has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<Digest>,
    /// The job did not write the line, but moved it unchanged from this note.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<WorkPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Append {
    /// The text is appended at the end of the section with this heading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
}

/// The file of an `each`, and where it goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Move {
    pub file: FileDigest,
    /// The folder that `move_to` names, or with `is_named`, the whole path.
    pub to: WorkPath,
    /// The path was settled after the run, since the job named it in `$MDOS_MOVE_TO` or has `edits`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_named: bool,
    /// The same bytes were at the new path already, so only one file is kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_duplicate: bool,
    /// With `is_named`: the agenda items that go with the file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proposes: Vec<Proposed>,
}

impl Move {
    pub fn into_folder(file: FileDigest, to: WorkPath) -> Self {
        Self { file, to, is_named: false, is_duplicate: false, proposes: Vec::new() }
    }

    /// The file's new path, unless another file has that.
    pub fn target(&self) -> WorkPath {
        let name = self.file.path.as_str().rsplit('/').next().unwrap_or_default();
        WorkPath::new(format!("{}/{name}", self.to)).ok().filter(|_| !self.is_named).unwrap_or(self.to.clone())
    }
}

/// The measurements and output of an attempt, however it ends.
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
    /// What the model gateway has counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<ModelUse>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<WorkerName>,
    /// How many of the job's processes were still running when it exited with 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub killed_processes: Option<u32>,
    /// The first few files that the job changed in its stage without declaring them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<WorkPath>,
    /// For a traced run: what the sandbox refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocked: Vec<Refusal>,
}

/// Something that a job was refused, as the grant that would allow it.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize,
)]
pub struct Refusal {
    pub capability: Refusable,
    pub scope: String,
}

words! {
    /// The capabilities that the sandbox enforces while a job runs.
    #[derive(BorshSerialize, BorshDeserialize)]
    Refusable {
        Input = "input",
        Read = "read",
        Write = "write",
        Network = "network",
        Socket = "socket",
        Processes = "processes",
    }
}

impl Run {
    pub fn traffic(&self) -> Vec<String> {
        self.connections.iter().map(Connections::to_string).chain(self.models.iter().map(ModelUse::to_string)).collect()
    }

    pub fn expenses(&self) -> Vec<String> {
        let source = |how| match how {
            AmountSource::Measured => "measured by mdos",
            AmountSource::Reported => "as the job reported",
            AmountSource::Estimated => "estimated by mdos",
        };
        self.spent.iter().map(|(meter, spent)| format!("{meter} {}, {}", spent.amount, source(spent.how))).collect()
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
            ConnectionOutcome::Connected => {
                write!(f, "{}: {count}, {} sent, {} received", self.to, size(self.sent), size(self.received))
            }
            outcome => write!(f, "{}: {count} not made, as {}", self.to, outcome.cause()),
        }
    }
}

/// Totals for the connections with the same destination and outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Connections {
    pub to: String,
    pub outcome: ConnectionOutcome,
    pub count: u64,
    pub sent: u64,
    pub received: u64,
}

/// What a job says that it spent.
pub type Usage = BTreeMap<String, serde_json::Number>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Published {
    pub intent: IntentId,
    /// Where new objects went at the time, so that a report can say where to find one.
    #[serde(default, skip_serializing_if = "ObjectLayout::is_loose")]
    pub objects: ObjectLayout,
    /// The files that publishing replaced.
    pub displaced: Vec<FileDigest>,
    /// Artifacts that stayed out of the workspace.
    pub withheld: Vec<Withheld>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<WorkPath>,
    /// The change set as it was made, after any merges.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// The change set conflicts with the workspace, or the branch with its repository, so nothing is published. `withheld` begins with the cause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub conflicted: bool,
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
    /// When the next attempt is due. If set, the operation is not over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub retry_at: Option<Timestamp>,
    /// The connector asked that the intent not run again before this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub not_before: Option<Timestamp>,
    #[serde(flatten)]
    pub run: Run,
}

impl Ended {
    /// An ending without an attempt's result, as after a crash.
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
