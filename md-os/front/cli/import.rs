//! `mdos import`

use std::path::Path;

use anyhow::Result;
use mdos_ledger::text::{count, plain};
use mdos_workspace::crontab::Options;
use mdos_workspace::policy::TABLE_HEAD;
use serde_json::json;

use crate::app::import::{self, Imported, ImportedIntent};
use crate::app::{self};
use crate::front::exit::Exit;
use crate::front::json::DiagnosticJson;
use crate::front::term;
use crate::root::Root;

pub fn crontab(root: &Root, file: &Path, options: Options, json: bool) -> Result<Exit> {
    let imported = import::crontab(root, file, options)?;
    if json {
        return Ok(print_json(&imported));
    }
    for ImportedIntent { source, line, created, .. } in &imported.intents {
        term::print(plain(&format!("{}:{line}: {} {source}", file.display(), if *created { "wrote" } else { "kept" })));
    }
    imported.losses.iter().for_each(|loss| term::print(format!("\n{}", loss.render_warning())));
    let jobs = count(imported.intents.len(), "job");
    term::print(format!("\nImported {jobs}, switched off. Each may run for a day, which is its `budget.time`."));
    if !imported.policy.is_empty() {
        term::print("For each, run `mdos allow ID`, try it with `mdos run ID --trace`, and then run `mdos enable ID`.");
        term::lines(&format!(
            "To write the policy by hand instead, begin with this:\n\n{TABLE_HEAD}{}",
            imported.policy.join("\n")
        ));
    }
    Ok(Exit::Success)
}

pub fn foreign(root: &Root, file: &Path, json: bool) -> Result<Exit> {
    let Some(imported) = import::foreign(root, file)? else {
        return super::check::contract(&app::locate(file, Some(root)), file, json);
    };
    if json {
        return Ok(print_json(&imported));
    }
    for ImportedIntent { source, created, .. } in &imported.intents {
        if *created {
            term::print(plain(&format!("Wrote {source}, switched off. It grants nothing. Not carried over:")));
            imported.losses.iter().for_each(|loss| term::print(plain(&format!("  - {}; {}", loss.cause, loss.fix))));
        } else {
            term::print(plain(&format!("Kept {source} as it is. To import it again, move that away.")));
        }
    }
    Ok(Exit::Success)
}

fn print_json(Imported { intents, policy, losses }: &Imported) -> Exit {
    let diagnostics: Vec<_> = losses.iter().map(DiagnosticJson::warning).collect();
    term::json(&json!({"intents": intents, "policy": policy, "diagnostics": diagnostics}));
    Exit::Success
}
