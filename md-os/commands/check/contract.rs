//! `mdos check FILE.json`

use std::path::Path;

use anyhow::Result;
use mdos_ledger::text::{count, plain};
use mdos_workspace::foreign::task::Task;
use serde_json::json;

use crate::commands::import;
use crate::exit::Exit;
use crate::term::{self, Finding};

/// `named` is the file as the person wrote it.
pub fn contract(path: &Path, named: &Path, json: bool) -> Result<Exit> {
    let (name, read) = (named.display().to_string(), Task::read(&import::read(path)?));
    let (sha256, flaws) = read.map_or_else(|flaws| (None, flaws), |task| (Some(task.sha256), Vec::new()));
    let diagnostics: Vec<_> = flaws.iter().map(|flaw| flaw.diagnostic(&name)).collect();
    if json {
        let rows = diagnostics.iter().zip(&flaws).map(|(diagnostic, flaw)| {
            let mut row = json!(Finding::error(diagnostic));
            row["path"] = json!(flaw.path);
            row
        });
        term::json(&json!({"ok": sha256.is_some(), "sha256": sha256, "diagnostics": rows.collect::<Vec<_>>()}));
    } else {
        diagnostics.iter().for_each(|diagnostic| term::say(format!("{}\n", diagnostic.render())));
        term::say(plain(&match sha256 {
            Some(sha256) => {
                format!("{name} is a valid hello.task/v1 contract, which grants nothing. Its hash is {sha256}.")
            }
            None => format!("Checked {name} as a hello.task/v1 contract: {}.", count(flaws.len(), "error")),
        }));
    }
    Ok(Exit::trouble_if(sha256.is_none()))
}
