//! Events for undoing what an operation did to the workspace.

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Basis, Change, FileDigest, Withheld};
use crate::{Digest, IntentId, OperationId, WorkPath};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Undoing {
    pub intent: IntentId,
    pub request: OperationId,
    pub files: Vec<Reversal>,
    /// The steps that take a change set back. If one conflicts, nothing is undone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Reversal {
    pub path: WorkPath,
    /// What the operation put there.
    pub sha256: Digest,
    pub before: Before,
    /// For appended text, as in `operation.appended`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_copies: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
#[serde(rename_all = "snake_case")]
pub enum Before {
    Absent,
    Bytes {
        sha256: Digest,
        basis: Basis,
    },
    /// The note did not have the appended text.
    Shorter,
    /// The file was at this path.
    Place(WorkPath),
    /// A copy of the file was at this path. The file itself stays.
    Copy(WorkPath),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TextRemoved {
    pub intent: IntentId,
    pub path: WorkPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Undone {
    pub intent: IntentId,
    pub reverted: Vec<Reversal>,
    /// Files that stay as they are.
    pub left: Vec<Withheld>,
    /// Saves that raced with the undo, and are kept as objects.
    pub displaced: Vec<FileDigest>,
}
