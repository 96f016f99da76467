//! Takes an artifact out of Git once it has become large. Otherwise a clone would keep its last small version, and take
//! that for the current one.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use mdos_workspace::layout::Layout;

use super::Repository;
use crate::root::git::Git;

/// Commits the removal of `files`, and leaves them in the working tree. After a crash, the last commit still has them, so
/// the next cycle does this again.
pub fn untrack(repository: &Repository, layout: &Layout, files: &[PathBuf]) -> Result<()> {
    ensure!(repository.git("symbolic-ref").with(["-q", "HEAD"]).succeeds(), "no branch is checked out");
    let remove = |git: Git| {
        repository.for_paths(git.with(["--cached", "--force", "--quiet", "--ignore-unmatch"]), files.iter()).bytes()
    };
    // `git commit --only` cannot remove a file that exists. An index of its own keeps out what a person has staged.
    let scratch = tempfile::tempdir_in(&layout.local)?;
    let in_own_index = |git: Git| git.env("GIT_INDEX_FILE", scratch.path().join("index"));
    in_own_index(repository.git("read-tree")).with(["HEAD"]).bytes()?;
    remove(in_own_index(repository.git("rm")))?;
    remove(repository.git("rm"))?;
    let message = "mdos: keep large artifacts out of Git";
    in_own_index(repository.git_with_identity("commit")).with(["--quiet", "-m", message]).bytes().map(drop)
}
