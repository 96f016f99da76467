//! Events that a cycle records outside any attempt.

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{When, WorkState};
use crate::objects::ObjectLayout;
use crate::occasion::{Checkbox, ItemKey};
use crate::schema::{Day, Time};
use crate::{ChannelId, Code, Digest, IntentId, OperationId, WorkPath};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionStart {
    pub version: String,
    #[serde(flatten)]
    pub runner: Runner,
    pub timezone: String,
    /// Seconds east of UTC. Reports use it, so that their bytes do not depend on a machine's zone database.
    pub utc_offset: i32,
    pub now_given: bool,
    /// The edition of the reports. Edition 1 adds `memory.md` and `boot.md`, and edition 2 rewords some results.
    #[serde(default)]
    pub reports: u32,
    /// The channels of `notify`. What needs a person from here on is queued for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<ChannelId>,
}

/// The machine that writes the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Runner {
    #[serde(rename = "runner")]
    pub name: String,
    /// A hash of the machine id, to tell apart two hosts of one name. Absent if `MDOS_RUNNER` gave the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

impl Runner {
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name
            && self.machine.as_ref().zip(other.machine.as_ref()).is_none_or(|(own, other)| own == other)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionEnd {
    /// The session left outcomes that need a person for the next `run-once` or `watch` to report.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreported: bool,
    /// An operation whose outcome was reported all the same, as the answer to `mdos run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered: Option<crate::OperationId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TailSetAside {
    pub file: String,
    pub bytes: u64,
    pub object: Digest,
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize,
)]
pub struct Problem {
    pub file: String,
    pub reason: String,
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
    /// For an agenda item: the digest of its text and its error, which is stable when lines are added above it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Digest>,
    /// The operation whose publishing, tick or undo this file blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<OperationId>,
}

impl Problem {
    /// The `file` of a problem with syncing.
    pub const GIT: &str = ".git";

    /// The `file` of a problem with a channel of `notify`.
    pub fn file_of(channel: &ChannelId) -> String {
        format!("channel {channel}")
    }

    /// Most problems are a file that is invalid.
    pub fn state(&self) -> WorkState {
        match self.code {
            Code::ChannelFailing | Code::CyclesStopped | Code::LedgerUnsound => WorkState::Failed,
            _ => WorkState::Invalid,
        }
    }

    /// Gives an entry of the first release, which recorded no codes, the code that a scan would give it today.
    pub(crate) fn with_code(&self) -> Self {
        let code = match self.code {
            Code::Unspecified if self.operation.is_some() => Code::PublishBlocked,
            Code::Unspecified if self.item.is_some() => Code::ItemInvalid,
            // The first release marked a delay only by this wording, which is therefore fixed.
            Code::Unspecified if self.file == Self::GIT && self.reason.starts_with("for more than a day, ") => {
                Code::SyncDelayed
            }
            Code::Unspecified if self.file == Self::GIT => Code::SyncBlocked,
            Code::Unspecified => Code::FileUnusable,
            recorded => recorded,
        };
        Self { code, ..self.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Seen {
    pub intent: IntentId,
    pub source: WorkPath,
    pub title: String,
    pub when: When,
    pub enabled: bool,
    /// The object that holds the contract.
    pub contract: Digest,
    /// The digest of the contract without its prose, used to recognize a renamed intent.
    pub behaviour: Digest,
    /// The digest of the `run` block, used to recognize a proposed intent even after its keys are edited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<IntentId>,
    /// The schedule, with its time zone if it names one.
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
    /// `notify: done`
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub notifies_when_done: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overdue {
    pub intent: IntentId,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Missed {
    pub intent: IntentId,
    pub count: u64,
    #[schemars(with = "Time")]
    pub first: Timestamp,
    #[schemars(with = "Time")]
    pub last: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counted {
    pub intent: IntentId,
    #[schemars(with = "Day")]
    pub day: Date,
    pub state: WorkState,
    pub count: u64,
    /// How many slots were missed between the counted runs.
    pub missed: u64,
    #[schemars(with = "Time")]
    pub last_slot: Timestamp,
    #[schemars(with = "Time")]
    pub last_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileOf {
    pub intent: IntentId,
    pub path: WorkPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckboxOf {
    pub intent: IntentId,
    pub checkbox: Checkbox,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ticked {
    pub intent: IntentId,
    pub checkbox: Checkbox,
    /// Saves of the note that raced with the tick, and are kept as objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<Digest>,
    /// Where new objects went at the time, so that a report can say where to find one.
    #[serde(default, skip_serializing_if = "ObjectLayout::is_loose")]
    pub objects: ObjectLayout,
    /// `None` if a person ticked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
}

/// The digests of a note before and after a change that mdos made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    pub before: Digest,
    pub after: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Appended {
    pub intent: IntentId,
    pub path: WorkPath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
    /// How often the note had the same text before, if it did. An undo must leave that many copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_copies: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Moved {
    pub intent: IntentId,
    pub from: ItemKey,
    pub to: Checkbox,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Invalid {
    pub intent: IntentId,
    pub source: WorkPath,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    pub intent: IntentId,
}
