//! `mdos replay`

use std::path::Path;

use anyhow::Result;
use mdos_ledger::text::{count, plain};
use serde_json::json;

use crate::app::replay::{self, Comparison, Replayed, Rerun};
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::Root;

pub fn replay(root: &Root, check: bool, restore: bool, json: bool) -> Result<Exit> {
    let replayed = replay::replay(root, check, restore)?;
    let Replayed { entries, reports, artifacts } = &replayed;
    let has_failed = check && !reports.is_empty();
    if !json {
        if has_failed {
            reports.iter().for_each(|name| term::print(format!("reports/{} differs from the ledger", plain(name))));
            term::print("`mdos replay` rebuilds the reports.");
        } else if reports.is_empty() {
            term::print(format!("The reports match the ledger at entry {entries}."));
        } else {
            term::print(format!("Rebuilt {} from the ledger at entry {entries}.", count(reports.len(), "report")));
        }
        for path in &artifacts.restored {
            term::print(term::labelled(term::GREEN, "restored", path.as_str(), 0, ""));
        }
        if restore && artifacts.restored.is_empty() && artifacts.missing.is_empty() {
            term::print("No artifact is missing.");
        }
    }
    Ok(conclude(&replayed, has_failed, json))
}

pub fn into(root: &Root, folder: &Path, to: Option<u64>, json: bool) -> Result<Exit> {
    let replayed = replay::into(root, folder, to)?;
    if !json {
        let reports = count(replayed.reports.len(), "report");
        let files = count(replayed.artifacts.restored.len(), "artifact");
        term::print(plain(&format!(
            "Wrote {reports} and {files} into {}, as of entry {}.",
            folder.display(),
            replayed.entries
        )));
    }
    Ok(conclude(&replayed, false, json))
}

fn conclude(Replayed { entries, reports, artifacts }: &Replayed, has_failed: bool, json: bool) -> Exit {
    let ok = !has_failed && artifacts.missing.is_empty();
    if json {
        term::json(
            &json!({"ok": ok, "entries": entries, "differing": reports, "restored": artifacts.restored, "missing": artifacts.missing}),
        );
    } else {
        for file in &artifacts.missing {
            term::print(term::labelled(term::RED, "missing", file.path.as_str(), 0, &file.reason));
        }
    }
    Exit::trouble_if(!ok)
}

pub fn rerun(root: &Root, ids: &[String], json: bool) -> Result<Exit> {
    let done = replay::rerun(root, ids, |rerun| {
        if !json {
            print_rerun(rerun)
        }
    })?;
    let ok = !done.was_stopped && done.reruns.iter().all(|rerun| rerun.result != Comparison::Differs);
    if json {
        term::json(&json!({"ok": ok, "reruns": done.reruns}));
    } else if done.reruns.is_empty() && !done.was_stopped {
        term::print("No operation has made an artifact yet.");
    }
    Ok(Exit::trouble_if(!ok))
}

fn print_rerun(Rerun { intent, operation, result, reason, .. }: &Rerun) {
    let style = match result {
        Comparison::Same => term::GREEN,
        Comparison::Differs => term::RED,
        Comparison::Skipped => term::DIM,
    };
    term::print(term::labelled(style, result, intent.as_str(), 0, &format!("{operation}: {reason}")));
}
