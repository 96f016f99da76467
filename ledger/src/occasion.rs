//! Why an operation exists.

use std::collections::BTreeMap;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{FileDigest, WorkState};
use crate::schema::Time;
use crate::text::{listing, plain};
use crate::{AgentName, Code, Digest, IntentId, OperationId, WorkPath, words};

words! {
    #[derive(BorshSerialize, BorshDeserialize)]
    Cause {
        Once = "once",
        Slot = "slot",
        Change = "change",
        Item = "item",
        Checkbox = "checkbox",
        Attention = "attention",
        Request = "request",
        Accept = "accept",
        /// Another intent's `on_failure` or `on_recovery`.
        Handler = "handler",
        Webhook = "webhook",
    }
}

impl Cause {
    /// Whether a ledger entry queues the operation. For other causes, each cycle recomputes it until it starts.
    pub fn is_asked(self) -> bool {
        self.is_persons() || matches!(self, Self::Handler | Self::Webhook)
    }

    /// Whether the occasion stays due until it has run. In contrast, a slot expires and a request is answered once.
    pub fn recurs(self) -> bool {
        !self.is_asked() && self != Self::Slot
    }

    pub fn is_persons(self) -> bool {
        matches!(self, Self::Request | Self::Accept)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Occasion {
    pub cause: Cause,
    /// The parameters as a person typed them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub slot: Option<Timestamp>,
    /// The file of an `each`, or the one to accept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<FileDigest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<Box<Facts>>,
    /// The agenda item that the operation is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkbox: Option<Box<Checkbox>>,
    /// Who made the request, unless a person did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    /// `mdos run --trace`
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trace: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Box<Delivery>>,
    /// The `contextId` of an A2A task. Only a task has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
}

impl From<Cause> for Occasion {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            params: BTreeMap::new(),
            slot: None,
            file: None,
            facts: None,
            checkbox: None,
            agent: None,
            trace: false,
            delivery: None,
            context_id: None,
        }
    }
}

impl Occasion {
    /// The hand-edited file, if this is an `accept`.
    pub fn accepted(&self) -> Option<&FileDigest> {
        self.file.as_ref().filter(|_| self.cause == Cause::Accept)
    }

    pub fn key(&self) -> Option<&ItemKey> {
        self.checkbox.as_ref().map(|checkbox| &checkbox.key)
    }

    pub fn item(&self) -> Option<&FileDigest> {
        self.file.as_ref().filter(|_| self.cause != Cause::Accept)
    }
}

/// One call of a webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Delivery {
    /// The sender's id for the call, if it gave one.
    pub id: Option<String>,
    /// The sender's name for the kind of event, such as `push`.
    pub event: Option<String>,
    /// The object with the body.
    pub body: Digest,
}

/// Identifies an agenda item among those that call the same intent.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize,
)]
pub struct ItemKey {
    /// The digest of its parameters and its date.
    pub what: Digest,
    pub note: WorkPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Checkbox {
    #[serde(flatten)]
    pub key: ItemKey,
    /// The line number at the time. The item is found again by its key, not by this number.
    pub line: usize,
    pub text: String,
    /// How many lines of the same item were ticked already.
    pub closed: u32,
    /// Some other notes that had the same item at the time. A line in one of them is not taken for this item, moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_in: Vec<WorkPath>,
}

impl Checkbox {
    pub const MAX_ALSO_IN: usize = 10;
}

words! {
    #[derive(BorshSerialize, BorshDeserialize)]
    Signal {
        Failure = "failure",
        Recovery = "recovery",
        Attention = "attention",
    }
}

/// What a handler finds in `$MDOS_EVENT`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Facts {
    pub event: Signal,
    #[serde(flatten)]
    pub first: Alert,
    /// Any further new alerts.
    pub more: Vec<Alert>,
    /// How many handlers led to this one.
    pub depth: u32,
}

impl Facts {
    /// A line for each alert, in a text that fits a chat message.
    pub fn summary(&self) -> String {
        const MAX_BYTES: usize = 1900;
        let line = |alert: &Alert| {
            let subject = alert.intent.as_ref().map(IntentId::as_str).or(alert.source.as_deref()).unwrap_or_default();
            (format!("{} {subject}", alert.state), plain(&alert.reason))
        };
        listing(&[&self.first].into_iter().chain(&self.more).map(line).collect::<Vec<_>>(), MAX_BYTES)
    }

    /// The facts and their summary, as a job gets them.
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        json["summary"] = self.summary().into();
        json
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Alert {
    /// The entry that caused the alert.
    pub seq: u64,
    pub intent: Option<IntentId>,
    /// The intent's file, or the file that cannot be used.
    pub source: Option<String>,
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Code::is_unspecified")]
    #[schemars(with = "String")]
    pub code: Code,
}
