//! An operation's paths and globs, as resolved against the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::glob::GlobError;
use mdos_workspace::pack::Pack;

use crate::hold::Hold;
use crate::plan::EdgeProblem;

pub const MAX_INPUTS: usize = 200_000;

/// The digest of each of a set of workspace files.
pub type FileDigests = BTreeMap<WorkPath, Digest>;

#[derive(Debug, Default)]
pub struct Resolved {
    /// Each input, and its path with links followed.
    pub inputs: BTreeMap<WorkPath, PathBuf>,
    /// Those of `inputs` that the job may change.
    pub edits: BTreeSet<WorkPath>,
    /// Inputs that are named literally, not by a glob, and do not exist.
    pub missing: Vec<WorkPath>,
    /// The digests that files from `from` edges, and the `each` file, must have.
    pub expected: FileDigests,
    pub listing_error: Option<ListingError>,
    pub edge_problem: Option<EdgeProblem>,
    pub linked_output: Option<LinkedOutput>,
    pub read: Vec<GrantedPath>,
    pub write: Vec<GrantedPath>,
    pub sockets: Vec<GrantedPath>,
    pub repo: Option<GrantedPath>,
    /// The context pack. It is built once, when the gate first needs it, so that every later verdict judges the same
    /// text.
    pub pack: OnceLock<Arc<Pack>>,
}

/// An output whose path goes through a symbolic link.
#[derive(Clone, Debug, PartialEq)]
pub struct LinkedOutput {
    pub output: WorkPath,
    pub link: WorkPath,
}

/// A path in `needs`, with links followed.
#[derive(Debug)]
pub struct GrantedPath {
    pub path: PathBuf,
    pub kind: PathKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathKind {
    File,
    Folder,
    Missing,
}

/// Why the files that a glob matches cannot all be listed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ListingError {
    #[error("its inputs cannot be listed: {0}")]
    Unreadable(String),
    #[error("the input `{0}` is a symbolic link that leads nowhere; correct it, or remove it")]
    DanglingLink(String),
    #[error("the input {path}: {cause}; rename it")]
    BadName { path: String, cause: &'static str },
    #[error("it has more than {MAX_INPUTS} inputs; reach a tree that large with `needs.read`")]
    TooMany,
    #[error(transparent)]
    Glob(#[from] GlobError),
}

impl Resolved {
    /// Why the operation has to wait for its inputs, if it does.
    pub fn obstacle(&self) -> Option<Hold> {
        let of_edge = self.edge_problem.clone().map(Hold::Edge);
        of_edge
            .or_else(|| self.listing_error.clone().map(Hold::InputsUnlisted))
            .or_else(|| self.missing.first().cloned().map(Hold::InputMissing))
    }
}
