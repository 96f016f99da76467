//! `mdos check`

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::text::{count, plain};
use mdos_workspace::Diagnostic;
use serde_json::json;

use crate::app::check::{self, CheckReport};
use crate::front::exit::Exit;
use crate::front::json::DiagnosticJson;
use crate::front::term;
use crate::root::Root;

pub fn check(root: &Root, now: Option<Timestamp>, file: Option<&Path>, json: bool) -> Result<Exit> {
    let CheckReport { subject, errors, warnings, work, machine } = check::check(root, now, file)?;
    if json {
        let diagnostics: Vec<_> =
            errors.iter().map(DiagnosticJson::error).chain(warnings.iter().map(DiagnosticJson::warning)).collect();
        term::json(&json!({"ok": errors.is_empty(), "diagnostics": diagnostics, "work": work, "machine": machine}));
    } else {
        let rendered = errors.iter().map(Diagnostic::render).chain(warnings.iter().map(Diagnostic::render_warning));
        rendered.for_each(|text| term::print(format!("{text}\n")));
        for row in work.iter().filter(|row| !row.upcoming.is_empty()) {
            term::print(plain(&format!("`{}` runs next at {}", row.subject(), row.upcoming.join(", "))));
        }
        let verdict = if machine.lacks.is_empty() { ", so the sandbox is complete" } else { "" };
        term::print(format!("This machine confines jobs with {}{verdict}.", machine.enforced));
        machine.lacks.iter().for_each(|lack| term::print(plain(lack)));
        term::print(format!(
            "Checked {}: {}, {}.",
            plain(&subject),
            count(errors.len(), "error"),
            count(warnings.len(), "warning")
        ));
    }
    Ok(Exit::trouble_if(!errors.is_empty()))
}

/// `named` is the file as the person wrote it.
pub fn contract(path: &Path, named: &Path, json: bool) -> Result<Exit> {
    let name = named.display().to_string();
    let read = check::contract(path)?;
    let (sha256, flaws) = read.map_or_else(|flaws| (None, flaws), |task| (Some(task.sha256), Vec::new()));
    let diagnostics: Vec<_> = flaws.iter().map(|flaw| flaw.diagnostic(&name)).collect();
    if json {
        let rows = diagnostics.iter().zip(&flaws).map(|(diagnostic, flaw)| {
            let mut row = json!(DiagnosticJson::error(diagnostic));
            row["path"] = json!(flaw.path);
            row
        });
        term::json(&json!({"ok": sha256.is_some(), "sha256": sha256, "diagnostics": rows.collect::<Vec<_>>()}));
    } else {
        diagnostics.iter().for_each(|diagnostic| term::print(format!("{}\n", diagnostic.render())));
        term::print(plain(&match sha256 {
            Some(sha256) => {
                format!("{name} is a valid hello.task/v1 contract, which grants nothing. Its hash is {sha256}.")
            }
            None => format!("Checked {name} as a hello.task/v1 contract: {}.", count(flaws.len(), "error")),
        }));
    }
    Ok(Exit::trouble_if(sha256.is_none()))
}
