//! Detects an unfinished rebase or merge. The working tree is then in an intermediate state, so no job may start.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use mdos_ledger::disk;
use mdos_workspace::layout::Layout;

use crate::root::git::Git;

/// The files that Git keeps in `.git` while a command is unfinished, each with that command.
const MARKER_FILES: [(&str, &str); 6] = [
    ("rebase-apply/applying", "am"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

pub struct UnfinishedCommand<'a> {
    command: &'static str,
    /// The top folder of its work tree.
    top: &'a Path,
}

/// Every cycle calls this, so it starts no process unless there is a sign of a conflict.
pub fn unfinished(layout: &Layout) -> Option<UnfinishedCommand<'_>> {
    [&layout.root, &layout.workspace].into_iter().find_map(|folder| {
        let (top, git) = folder.ancestors().find_map(|top| Some((top, git_folder(top)?)))?;
        // A repository of the format `reftable` keeps some of these as references, which only Git can read.
        let may_have_reference = git.join("MERGE_MSG").exists() && git.join("reftable").is_dir();
        let is_reference = |sign: &str| {
            may_have_reference
                && sign.ends_with("_HEAD")
                && Git::new(top, "show-ref").with(["--verify", sign]).succeeds()
        };
        MARKER_FILES
            .iter()
            .find(|(sign, _)| git.join(sign).exists() || is_reference(sign))
            .map(|(_, command)| UnfinishedCommand { command, top })
    })
}

/// In a linked work tree or a submodule, `.git` is a file that names the folder.
fn git_folder(top: &Path) -> Option<PathBuf> {
    let git = top.join(".git");
    if git.metadata().ok()?.is_dir() {
        return Some(git);
    }
    Some(top.join(String::from_utf8(disk::read(&git, 1 << 16).ok()?).ok()?.strip_prefix("gitdir:")?.trim()))
}

fn refuse(UnfinishedCommand { command, top }: UnfinishedCommand<'_>) -> Result<()> {
    let top = top.display();
    bail!("a `git {command}` is under way in {top}, so nothing starts; finish it, or run `git {command} --abort`")
}

/// A rebase shows an older ledger for a while, which must not be taken for a rewind.
pub fn check_no_rebase(layout: &Layout) -> Result<()> {
    unfinished(layout).filter(|found| found.command == "rebase").map_or(Ok(()), refuse)
}

pub fn check_nothing_unfinished(layout: &Layout) -> Result<()> {
    let Some(found) = unfinished(layout) else { return Ok(()) };
    check_no_rebase(layout)?;
    // Check the ledger first, since a conflict there has its own error and advice.
    layout.ledger.check()?;
    refuse(found)
}
