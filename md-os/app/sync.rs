//! Makes a decision in a clone, with the whole Git round trip around it.

use anyhow::{Context, Result, ensure};

use crate::git::{GitSession, Sharing};
use crate::root::{Lock, Root};

/// Pulls, so that `decide` sees the latest request. Afterwards commits the decision and pushes it.
pub fn around<T>(root: &Root, decide: impl FnOnce(&Root) -> Result<T>) -> Result<T> {
    round_trip(root).context("nothing was decided")?;
    let root = root.reopen()?;
    let decided = decide(&root)?;
    round_trip(&root).context("the decision is made, but it is not pushed; `mdos run-once --sync` tries again")?;
    Ok(decided)
}

/// The lock is held only for Git, since a person may take long to read a request.
fn round_trip(root: &Root) -> Result<()> {
    let lock = Lock::wait_for(root)?;
    let shortfalls = GitSession::begin(root, &lock, Sharing::Sync)?.finish_now()?;
    ensure!(shortfalls.is_empty(), "{}", shortfalls.join("; "));
    Ok(())
}
