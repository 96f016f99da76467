//! `mdos allow`, `enable` and `disable`

use std::io::IsTerminal;

use anyhow::Result;
use mdos_ledger::text::{count, escape_invisible, plain, shell_word};

use crate::app::{self, allow};
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::{Root, usage};

pub fn allow(root: &Root, id: &str, is_confirmed: bool, json: bool) -> Result<Exit> {
    let mut allowance = allow::missing(root, id)?;
    let is_asked = !is_confirmed && !json && std::io::stdin().is_terminal();
    let rows = count(allowance.rows.len(), "row");
    if !json {
        let summary = if allowance.rows.is_empty() {
            "needs no further policy rows.".to_owned()
        } else {
            format!("lacks {rows}:")
        };
        term::print(plain(&format!("`{}` {summary}", allowance.intent)));
        allowance.rows.iter().for_each(|row| term::print(escape_invisible(row)));
        allowance.notes.iter().for_each(|note| term::print(plain(&format!("Note: {note}."))));
    }
    if !allowance.rows.is_empty() {
        if is_confirmed || is_asked && term::confirm(&format!("Add to {}?", allowance.file)) {
            allowance.add(root)?;
        } else if !is_asked && !json {
            return Err(usage("nothing was added, since there is no terminal on which to ask you", "pass `--yes`"));
        }
    }
    if json {
        term::json(&allowance);
    } else if allowance.added {
        term::print(format!("Added {rows} to {}.", allowance.file));
    }
    Ok(Exit::trouble_if(allowance.denied || !allowance.rows.is_empty() && !allowance.added))
}

pub fn switch(root: &Root, id: &str, enabled: bool, json: bool) -> Result<Exit> {
    let switched = app::switch::switch(root, id, enabled)?;
    if json {
        term::json(&switched);
    } else {
        let label = if enabled { "enabled" } else { "disabled" };
        let detail =
            if switched.changed { format!("changed {}", switched.source) } else { "nothing had to change".to_owned() };
        term::print(term::labelled(term::GREEN, label, switched.intent.as_str(), 0, &detail));
    }
    Ok(Exit::Success)
}

/// `denied` is a job, or a checkbox, for which the policy has no row.
pub fn suggest_allow(denied: &str) {
    term::note(&format!(
        "`mdos allow` adds the policy rows that a job lacks, as in `mdos allow {}`",
        shell_word(denied)
    ));
}
