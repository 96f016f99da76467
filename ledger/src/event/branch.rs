//! The branch that a job with `repo` has made.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::count;
use crate::{BranchName, CommitId, Digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Branch {
    /// The repository's path, with links resolved.
    pub repo: String,
    pub name: BranchName,
    /// The commit from which the job started.
    pub base: CommitId,
    pub commit: CommitId,
    /// How many commits the branch adds to `base`.
    pub commits: usize,
    /// How many files differ between `base` and `commit`.
    pub files: usize,
    /// The object with those commits, as a Git bundle.
    pub bundle: Digest,
    /// The object with the difference between `base` and `commit`, unless that is too large to keep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Digest>,
}

impl Branch {
    /// The names under which `mdos show` has the two objects.
    pub const BUNDLE: &str = "branch.bundle";
    pub const PATCH: &str = "branch.patch";

    pub fn objects(&self) -> impl Iterator<Item = (&'static str, Digest)> {
        [(Self::BUNDLE, self.bundle)].into_iter().chain(self.patch.map(|patch| (Self::PATCH, patch)))
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, repo, .. } = self;
        write!(f, "the branch {name} to {repo} ({}, {})", count(self.commits, "commit"), count(self.files, "file"))
    }
}
