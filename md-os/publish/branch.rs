//! Adds a committed branch to its repository. Git creates a ref in one step, so after a crash it is there or not.

use std::io;
use std::path::Path;
use std::time::Duration;

use mdos_ledger::event::{Branch, Withheld};
use mdos_ledger::objects::{self, Objects};
use mdos_ledger::{Code, OperationId, WorkPath, disk};
use mdos_workspace::layout::Layout;

use crate::observe::repo::{self, SourceError};
use crate::root::git::Git;

/// Returns why the branch can never be added, if so. After an error, the next cycle tries again.
pub fn deliver(layout: &Layout, operation: &OperationId, branch: &Branch) -> io::Result<Option<Withheld>> {
    let objects = Objects::of(&layout.ledger);
    let place = Path::new(&branch.repo);
    let reference = branch.name.reference();
    let git = |verb| Git::without_hooks(place, verb).setting("core.fsync", "objects,reference,pack-metadata");
    let conflict = |code, cause: &dyn std::fmt::Display| {
        let path = WorkPath::new(branch.name.as_str()).map_err(io::Error::other)?;
        Ok(Some(Withheld { path, reason: format!("{cause}; `mdos show {operation}` has the job's work"), code }))
    };
    let way_out = "put it back, or give the branch up by making an empty repository there with `git init`";
    repo::require_top(place).map_err(|error| io::Error::other(format!("{error}; {way_out}")))?;
    let common = repo::common_dir(place).map_err(io::Error::other)?;

    // An earlier try may have added it, and a person may have built on it since.
    if !git("merge-base").with(["--is-ancestor", branch.commit.as_str(), &reference]).succeeds() {
        match repo::require_free_name(place, &branch.name) {
            Err(taken @ SourceError::BranchExists { .. }) => return conflict(Code::BranchExists, &taken),
            other => other.map_err(io::Error::other)?,
        }
        if repo::find_commit(place, branch.base.as_str()).is_none() {
            return conflict(Code::RepoUnusable, &format!("{} no longer has the commit {}", branch.repo, branch.base));
        } else if !objects.holds(branch.bundle) {
            return Err(objects::damaged(branch.bundle));
        }
        let scratch = tempfile::tempdir_in(&layout.local)?;
        git("bundle")
            .with(["unbundle"])
            .with([objects.as_file(branch.bundle, scratch.path())?])
            .bytes()
            .map_err(failed)?;
        disk::sync_outside_root(&common.join("objects/pack"))?;
        remove_own_lock(&common.join(format!("{reference}.lock")), branch)?;
        // The empty old value makes Git refuse if the ref exists.
        let create = git("update-ref").with(["--no-deref", "-m", &format!("mdos: operation {operation}")]);
        create.with([&reference, branch.commit.as_str(), ""]).bytes().map_err(failed)?;
    }
    // Git syncs its files, and not the folders that name them.
    let loose = common.join(&reference);
    let folders = loose.ancestors().skip(1).take_while(|folder| *folder != common).map(Path::to_owned);
    for folder in folders.chain([common.join("reftable")]).filter(|folder| folder.is_dir()) {
        disk::sync_outside_root(&folder)?;
    }
    Ok(None)
}

fn failed(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

/// A power cut may have left the lock of an earlier try. No other program would have this commit in it, or would keep it
/// empty for long.
#[expect(clippy::disallowed_methods, reason = "a lock that comes back is removed again")]
fn remove_own_lock(lock: &Path, branch: &Branch) -> io::Result<()> {
    const MAX_EMPTY_TIME: Duration = Duration::from_secs(60);
    let age = lock.metadata().and_then(|lock| lock.modified()).ok().and_then(|time| time.elapsed().ok());
    match disk::read(lock, 100) {
        Ok(held) if held.is_empty() && age > Some(MAX_EMPTY_TIME) => std::fs::remove_file(lock),
        Ok(held) if held.trim_ascii() == branch.commit.as_str().as_bytes() => std::fs::remove_file(lock),
        _ => Ok(()),
    }
}
