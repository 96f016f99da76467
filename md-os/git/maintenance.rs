//! Runs Git's automatic maintenance to its end. Git would leave that to a process in the background, which systemd kills
//! when the cycle exits.

use std::time::Duration;

use super::Repository;

/// Packing a large repository prints nothing for a long time.
const MAX_SILENCE: Duration = Duration::from_mins(30);

/// Does what Git would have done after a commit, which is mostly nothing.
pub fn run_if_due(repository: &Repository) -> anyhow::Result<()> {
    if repository.flag("maintenance.auto") == Some(false) {
        return Ok(());
    }
    let git =
        repository.git("maintenance").setting("gc.autoDetach", "false").setting("maintenance.autoDetach", "false");
    git.with(["run", "--auto", "--quiet"]).silent_for_up_to(MAX_SILENCE).stopped_by_shutdown().bytes().map(drop)
}
