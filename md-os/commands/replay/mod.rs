//! `mdos replay`

mod artifacts;
mod rerun;

use std::path::Path;

use anyhow::Result;
use mdos_ledger::state::State;
use mdos_ledger::text::{count, plain};
use mdos_workspace::layout::Layout;
use serde_json::json;

use artifacts::Restored;
pub use rerun::rerun;

use super::{new_folder, wait_for_lock};
use crate::exit::{Exit, usage};
use crate::lock::Lock;
use crate::report::Shelf;
use crate::root::Root;
use crate::{report, term};

pub fn replay(root: &Root, check: bool, restore: bool, json: bool) -> Result<Exit> {
    let layout = &root.layout;
    // A running cycle has yet to write its reports. Comparing alone takes no lock, so it works on a read-only copy.
    let _lock = (!check || Lock::is_held(layout)).then(|| wait_for_lock(root)).transpose()?;
    let (state, shelf, _) = Shelf::fold(&layout.ledger, None)?;
    let differing = if check {
        report::differences(layout, &state, &shelf)?
    } else {
        report::rebuild(layout, &state, Some(&shelf))?
    };
    let artifacts = if restore { Restored::of(layout, &state, check) } else { Restored::default() };
    let failed = check && !differing.is_empty();
    if !json {
        if failed {
            differing.iter().for_each(|name| term::say(format!("reports/{} differs from the ledger", plain(name))));
            term::say("`mdos replay` rebuilds the reports.");
        } else if differing.is_empty() {
            term::say(format!("The reports match the ledger at entry {}.", state.head.seq));
        } else {
            term::say(format!(
                "Rebuilt {} from the ledger at entry {}.",
                count(differing.len(), "report"),
                state.head.seq
            ));
        }
        artifacts
            .restored
            .iter()
            .for_each(|path| term::say(term::labelled(term::GREEN, "restored", path.as_str(), 0, "")));
        if restore && artifacts.restored.is_empty() && artifacts.missing.is_empty() {
            term::say("No artifact is missing.");
        }
    }
    Ok(conclude(&state, &differing, &artifacts, failed, json))
}

/// Writes the reports and the artifacts as they were at entry `to`.
pub fn into(root: &Root, shown: &Path, to: Option<u64>, json: bool) -> Result<Exit> {
    let (state, shelf, end) = Shelf::fold(&root.layout.ledger, to)?;
    if let Some(to) = to.filter(|to| *to > end.head.seq) {
        return Err(usage(
            format!("there is no entry {to}"),
            format!("the last is {}; `mdos log` lists them", end.head.seq),
        ));
    }
    // There an old intent or checkbox would be a new one.
    if mdos_workspace::layout::resolve(&std::path::absolute(shown)?).starts_with(&root.layout.workspace) {
        return Err(usage(format!("{} is in the workspace", shown.display()), "name a folder outside it"));
    }
    let folder = new_folder(root, shown)?;
    let past = Layout { workspace: folder.join("workspace"), reports: folder.join("reports"), ..root.layout.clone() };
    let (reports, artifacts) =
        (report::rebuild(&past, &state, Some(&shelf))?, Restored::copies(&root.layout, &past, &state));
    if !json {
        let (reports, files) = (count(reports.len(), "report"), count(artifacts.restored.len(), "artifact"));
        term::say(plain(&format!(
            "Wrote {reports} and {files} into {}, as of entry {}.",
            shown.display(),
            state.head.seq
        )));
    }
    Ok(conclude(&state, &reports, &artifacts, false, json))
}

fn conclude(
    state: &State,
    reports: &[String],
    Restored { restored, missing }: &Restored,
    failed: bool,
    json: bool,
) -> Exit {
    let ok = !failed && missing.is_empty();
    if json {
        term::json(
            &json!({"ok": ok, "entries": state.head.seq, "differing": reports, "restored": restored, "missing": missing}),
        );
    } else {
        missing
            .iter()
            .for_each(|file| term::say(term::labelled(term::RED, "missing", file.path.as_str(), 0, &file.reason)));
    }
    Exit::trouble_if(!ok)
}
