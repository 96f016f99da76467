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
    let new = imported.intents.iter().filter(|intent| intent.created).count();
    if new == 0 && !imported.intents.is_empty() {
        term::print("\nEach of these jobs was imported before, so nothing has changed.");
        return Ok(Exit::Success);
    }
    imported.losses.iter().for_each(|loss| term::print(format!("\n{}", loss.render_warning())));
    let jobs = count(new, "new job");
    term::print(format!(
        "\nImported {jobs}, each with `enabled: false`. A run is stopped after 24 hours, unless you change `budget.time`."
    ));
    if !imported.policy.is_empty() {
        term::print("For each, run `mdos allow ID`, try it with `mdos run ID --trace`, and then run `mdos enable ID`.");
        term::lines(&format!(
            "If you prefer to write the policy by hand, it needs at least this, which lets the jobs run scripts:\n\n{TABLE_HEAD}{}",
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
            term::print(plain(&format!(
                "Wrote {source}, with `enabled: false` and no new policy rows. Not carried over:"
            )));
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
