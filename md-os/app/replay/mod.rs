//! Rebuilds the reports and the artifacts from the ledger alone.

mod artifacts;
mod rerun;

use std::path::Path;

use anyhow::Result;
use mdos_workspace::layout::Layout;

use artifacts::Restored;
pub use rerun::{Comparison, Rerun, rerun};

use super::files::new_folder;
use crate::publish::reports::{self, Spill};
use crate::root::{Lock, Root, usage};

pub struct Replayed {
    /// The number of the last entry that was folded.
    pub entries: u64,
    /// The reports that were written, or under `check` would be.
    pub reports: Vec<String>,
    pub artifacts: Restored,
}

/// With `check` nothing is written. With `restore`, missing artifacts are brought back too.
pub fn replay(root: &Root, check: bool, restore: bool) -> Result<Replayed> {
    let layout = &root.layout;
    // A running cycle has yet to write its reports. Comparing alone takes no lock, so it works on a read-only copy.
    let _lock = (!check || Lock::is_held(layout)).then(|| Lock::wait_for(root)).transpose()?;
    let (state, spill, _) = Spill::fold(&layout.ledger, None)?;
    let differing = if check {
        reports::differences(layout, &state, &spill)?
    } else {
        reports::rebuild(layout, &state, Some(&spill))?
    };
    let artifacts = if restore { Restored::of(layout, &state, check) } else { Restored::default() };
    Ok(Replayed { entries: state.head.seq, reports: differing, artifacts })
}

/// Writes the reports and the artifacts as they were at entry `to`.
pub fn into(root: &Root, named: &Path, to: Option<u64>) -> Result<Replayed> {
    let (state, spill, end) = Spill::fold(&root.layout.ledger, to)?;
    if let Some(to) = to.filter(|to| *to > end.head.seq) {
        return Err(usage(
            format!("there is no entry {to}"),
            format!("the last is {}; `mdos log` lists them", end.head.seq),
        ));
    }
    // Inside the workspace, the copies of old intents and checkboxes would be scanned as new ones.
    if mdos_workspace::layout::resolve(&std::path::absolute(named)?).starts_with(&root.layout.workspace) {
        return Err(usage(format!("{} is in the workspace", named.display()), "name a folder outside it"));
    }
    let folder = new_folder(root, named)?;
    let past = Layout { workspace: folder.join("workspace"), reports: folder.join("reports"), ..root.layout.clone() };
    let reports = reports::rebuild(&past, &state, Some(&spill))?;
    Ok(Replayed { entries: state.head.seq, reports, artifacts: Restored::copies(&root.layout, &past, &state) })
}
