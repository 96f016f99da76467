//! The inbox of requests. A request is a file, so that it can be made during a long cycle or in another clone.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::Ledger;
use crate::event::{Drafted, FileDigest, Grant, Memo, Packed};
use crate::line::{Head, VERSION};
use crate::occasion::{Checkbox, Delivery};
use crate::{AgentName, Digest, IntentId, MemoId, OperationId, disk};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// There is room for the base64 of a webhook's body.
const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InboxRequest {
    pub v: u64,
    /// The ledger records this id, so a copy of the file that a sync brings back is ignored.
    pub id: OperationId,
    /// The entry that the request answers. For `run`, the latest entry that the person could see.
    pub answers: Head,
    /// The hash of the ledger's first entry, so that a decision counts in no other root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Digest>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Run {
        intent: IntentId,
        params: BTreeMap<String, String>,
        /// The file for an `each`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        item: Option<FileDigest>,
        /// The agenda item to run, and then tick.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        checkbox: Option<Box<Checkbox>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<AgentName>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        trace: bool,
        /// The call of a webhook to run again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delivery: Option<Box<Delivery>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context_id: Option<String>,
    },
    /// A call of a webhook. The file holds its body, so that one write makes all of it durable.
    Deliver {
        intent: IntentId,
        id: Option<String>,
        event: Option<String>,
        body: Body,
    },
    Accept(FileDigest),
    Resolve {
        operation: OperationId,
        happened: bool,
    },
    Approve {
        intent: IntentId,
        operation: OperationId,
        grant: Grant,
    },
    Reject {
        intent: IntentId,
        operation: OperationId,
        digest: Digest,
        reason: String,
    },
    Withdraw {
        intent: IntentId,
    },
    Cancel {
        intent: IntentId,
        operation: OperationId,
    },
    /// An agent cancels an operation that it has asked for itself.
    CancelOwn {
        agent: AgentName,
        intent: IntentId,
        operation: OperationId,
    },
    Undo {
        operation: OperationId,
    },
    Remember(Memo),
    Retire(MemoId),
    Pack(Packed),
    Propose(Drafted),
    Adopt(FileDigest),
}

/// Any bytes, written as base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Body(pub Vec<u8>);

impl TryFrom<String> for Body {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(Self)
    }
}

impl From<Body> for String {
    fn from(Body(bytes): Body) -> Self {
        STANDARD.encode(bytes)
    }
}

impl Action {
    /// The agent that asks for a run, or for its end.
    pub fn agent(&self) -> Option<&AgentName> {
        match self {
            Self::Run { agent, .. } => agent.as_ref(),
            Self::CancelOwn { agent, .. } => Some(agent),
            _ => None,
        }
    }

    /// Whether the action is complete once it is recorded, with no job to run.
    pub fn runs_nothing(&self) -> bool {
        use Action::*;
        matches!(self, Resolve { .. } | Undo { .. } | Remember(_) | Retire(_) | Pack(_) | Propose(_) | Adopt(_))
    }
}

impl InboxRequest {
    /// Whether the request needs an approver's authority. A run does not, since the gate decides on it. Nor does a
    /// request that only records something, or that ends an agent's own run.
    pub fn is_decision(&self) -> bool {
        use Action::*;
        !matches!(
            self.action,
            Run { .. } | CancelOwn { .. } | Deliver { .. } | Remember(_) | Retire(_) | Pack(_) | Propose(_)
        )
    }

    /// The text of its file, which is what gets signed.
    pub fn text(&self) -> io::Result<String> {
        let text = serde_json::to_string(self)? + "\n";
        let most = if matches!(self.action, Action::Deliver { .. }) { MAX_FILE_BYTES } else { MAX_REQUEST_BYTES };
        if text.len() as u64 > most {
            return Err(io::Error::other("the request is larger than 1 MiB; pass large values as input files"));
        }
        Ok(text)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnreadableRequest {
    #[error("{0}")]
    Malformed(String),
    #[error("it has format version {0}")]
    Version(u64),
}

/// A file in the inbox.
pub struct InboxFile {
    pub path: PathBuf,
    pub request: Result<InboxRequest, UnreadableRequest>,
    /// The file's text and its signature, if a signature file lies beside it.
    pub signed: Option<(String, String)>,
}

impl InboxFile {
    pub fn remove(&self) -> io::Result<()> {
        disk::remove(&self.path).and_then(|()| disk::remove(&signature_of(&self.path)))
    }
}

/// The path of a file's signature, as `ssh-keygen -Y sign` names it.
fn signature_of(file: &Path) -> PathBuf {
    file.with_added_extension("sig")
}

pub struct Inbox<'a> {
    ledger: &'a Ledger,
    folder: PathBuf,
}

impl<'a> Inbox<'a> {
    pub fn of(ledger: &'a Ledger) -> Self {
        Self { ledger, folder: ledger.folder.join("inbox") }
    }

    pub fn post(&self, request: &InboxRequest, signature: Option<&str>, now: Timestamp) -> io::Result<()> {
        let path = self.folder.join(format!("{}-{}.json", now.as_microsecond(), request.id));
        self.ledger.make_folder(&self.folder)?;
        // The signature goes first, so that neither a scan nor a power cut leaves the request without it.
        if let Some(signature) = signature {
            disk::replace(&signature_of(&path), signature.as_bytes())?;
            disk::sync_parent(&path)?;
        }
        disk::replace(&path, request.text()?.as_bytes())?;
        disk::sync_parent(&path)
    }

    /// Oldest first.
    pub fn files(&self) -> io::Result<Vec<InboxFile>> {
        let mut files = Vec::new();
        for path in disk::list(&self.folder)? {
            if path.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            let Some(bytes) = disk::optional(disk::read(&path, MAX_FILE_BYTES)).transpose() else { continue };
            let request = bytes
                .as_ref()
                .map_err(|error| UnreadableRequest::Malformed(error.to_string()))
                .and_then(|bytes| parse(bytes));
            let text = |bytes: io::Result<Vec<u8>>| String::from_utf8(bytes.ok()?).ok();
            let signed = text(bytes).zip(text(disk::read(&signature_of(&path), MAX_REQUEST_BYTES)));
            files.push(InboxFile { path, request, signed });
        }
        Ok(files)
    }
}

fn parse(bytes: &[u8]) -> Result<InboxRequest, UnreadableRequest> {
    let request: InboxRequest =
        serde_json::from_slice(bytes).map_err(|error| UnreadableRequest::Malformed(error.to_string()))?;
    if request.v == VERSION { Ok(request) } else { Err(UnreadableRequest::Version(request.v)) }
}
