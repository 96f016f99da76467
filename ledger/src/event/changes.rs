//! The change set of a job with `edits`, and the steps by which it reaches the workspace.

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Basis, Committed, Proposed, Terms, Withheld};
use crate::{Digest, IntentId, WorkPath};

/// One step of a change set. A file that was moved and edited has two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Change {
    pub path: WorkPath,
    #[serde(flatten)]
    pub action: FileAction,
    /// The agenda items that the job wrote in the file, or brought there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proposes: Vec<Proposed>,
    /// The file is an intent or an agent's descriptor, and so becomes a proposal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_intent: bool,
}

/// Each digest but that of a move names an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum FileAction {
    Create {
        sha256: Digest,
        /// The text that a periodic note started from. It is the base of a merge, if someone else makes the note first.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        template: Option<Digest>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        executable: bool,
        /// For the undo of a deletion: the permission bits that the file had.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mode: Option<u32>,
    },
    Move {
        from: WorkPath,
        sha256: Digest,
    },
    Edit {
        before: Digest,
        sha256: Digest,
    },
    Delete {
        before: Digest,
        /// For the undo of a new periodic note: what stays of it, beside anything that a person has typed since.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        template: Option<Digest>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mode: Option<u32>,
    },
}

/// What a commit says of its change set as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct ChangeSet {
    /// The total size of the files that it creates or edits.
    #[serde(default)]
    pub bytes: u64,
    /// In the order in which they are made.
    pub changes: Vec<Change>,
    pub basis: Basis,
    /// What `inputs.digest` becomes through these changes. It does not make a `when: changed` intent due.
    pub inputs_after: Digest,
}

/// The links that a job's moves would break.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Links {
    pub mended: usize,
    pub broken_count: usize,
    /// The first hundred of those that stay broken.
    pub broken: Vec<BrokenLink>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct BrokenLink {
    pub note: WorkPath,
    pub target: String,
}

/// A verified result that is committed only once a person approves it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct HeldResult {
    pub intent: IntentId,
    pub reason: String,
    pub terms: Terms,
    pub commit: Committed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangesBegun {
    pub intent: IntentId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeApplied {
    pub intent: IntentId,
    /// The step as it was made, after any merge. `None` if the workspace had it already.
    pub made: Option<Change>,
    /// Saves that raced with the step, and are kept as objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub displaced: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeConflicted {
    pub intent: IntentId,
    #[serde(flatten)]
    pub conflict: Withheld,
}

impl Change {
    pub fn new(path: WorkPath, action: FileAction) -> Self {
        Self { path, action, proposes: Vec::new(), is_intent: false }
    }

    /// The step that takes this one back.
    pub fn inverse(&self) -> Self {
        let path = self.path.clone();
        match self.action.clone() {
            FileAction::Create { sha256, template, .. } => {
                Self::new(path, FileAction::Delete { before: sha256, template, mode: None })
            }
            FileAction::Move { from, sha256 } => Self::new(from, FileAction::Move { from: path, sha256 }),
            FileAction::Edit { before, sha256 } => Self::new(path, FileAction::Edit { before: sha256, sha256: before }),
            FileAction::Delete { before, template, mode } => {
                Self::new(path, FileAction::Create { sha256: before, template, executable: false, mode })
            }
        }
    }

    /// The object with the bytes that the step replaces.
    pub fn old_object(&self) -> Option<Digest> {
        match self.action {
            FileAction::Edit { before, .. } | FileAction::Delete { before, .. } => Some(before),
            FileAction::Create { .. } | FileAction::Move { .. } => None,
        }
    }

    /// The object with the bytes that the step writes.
    pub fn new_object(&self) -> Option<Digest> {
        match self.action {
            FileAction::Create { sha256, .. } | FileAction::Edit { sha256, .. } => Some(sha256),
            FileAction::Move { .. } | FileAction::Delete { .. } => None,
        }
    }

    pub fn template(&self) -> Option<Digest> {
        match self.action {
            FileAction::Create { template, .. } | FileAction::Delete { template, .. } => template,
            FileAction::Move { .. } | FileAction::Edit { .. } => None,
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = Digest> + use<> {
        [self.old_object(), self.new_object(), self.template()].into_iter().flatten()
    }

    pub fn moved_from(&self) -> Option<&WorkPath> {
        if let FileAction::Move { from, .. } = &self.action { Some(from) } else { None }
    }

    /// The path at which the step leaves no file.
    pub fn vacated(&self) -> Option<&WorkPath> {
        if matches!(self.action, FileAction::Delete { .. }) { Some(&self.path) } else { self.moved_from() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &WorkPath> {
        [&self.path].into_iter().chain(self.moved_from())
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = &self.path;
        match &self.action {
            FileAction::Create { .. } => write!(f, "created {path}"),
            FileAction::Move { from, .. } => write!(f, "moved {from} to {path}"),
            FileAction::Edit { .. } => write!(f, "edited {path}"),
            FileAction::Delete { .. } => write!(f, "deleted {path}"),
        }
    }
}

impl Links {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
