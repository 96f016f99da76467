//! `mdos import`

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mdos_ledger::disk;
use mdos_ledger::text::{count, plain};
use mdos_workspace::crontab;
use mdos_workspace::foreign::{program, task::Task};
use mdos_workspace::scan::{Known, scan};
use serde_json::json;

use super::init::write_new;
use crate::exit::{Exit, usage};
use crate::presence;
use crate::root::Root;
use crate::term::{self, Finding};

const MAX_BYTES: u64 = 1 << 20;
const TABLE: &str = "| Decision | Source | Capability | Scope |\n|---|---|---|---|";
const ROW: &str = "| allow | `intents/cron-*.md` | connector | `shell` |";

pub fn crontab(root: &Root, file: &Path, json: bool) -> Result<Exit> {
    let (name, mut bytes) = (file.display().to_string(), Vec::new());
    let source = std::fs::File::open(if name == "-" { Path::new("/dev/stdin") } else { file });
    let read = source.and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read
        .map_err(|error| usage(format!("cannot read {name}: {error}"), "try `crontab -l | mdos import crontab -`"))?
        as u64
        > MAX_BYTES
    {
        return Err(usage(format!("{name} is larger than 1 MiB"), "split it"));
    }
    let import = crontab::import(&name, &bytes)?;
    presence::require(root)?;
    let mut rows = Vec::new();
    for intent in &import.intents {
        let source = format!("intents/{}.md", intent.id);
        let created = write_new(&root.layout.workspace.join(&source), &intent.text)?;
        if !json {
            term::say(plain(&format!("{name}:{}: {} {source}", intent.line, if created { "wrote" } else { "kept" })));
        }
        rows.push(json!({"intent": intent.id, "source": source, "line": intent.line, "created": created}));
    }
    if json {
        let diagnostics: Vec<_> = import.losses.iter().map(Finding::warning).collect();
        term::json(
            &json!({"intents": rows, "policy": Vec::from_iter(rows.first().map(|_| ROW)), "diagnostics": diagnostics}),
        );
        return Ok(Exit::Fine);
    }
    import.losses.iter().for_each(|loss| term::say(format!("\n{}", loss.render_warning())));
    term::say(format!(
        "\nImported {}, switched off. Unlike under cron, each has no network and a `budget.time`.",
        count(rows.len(), "job")
    ));
    if !rows.is_empty() {
        term::say(format!(
            "They need this under policies/, and a row for each of the `needs` that you add:\n\n{TABLE}\n{ROW}"
        ));
    }
    Ok(Exit::Fine)
}

pub fn is_contract(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// From the current folder, or else from the workspace or the root.
pub fn locate(file: &Path, root: Option<&Root>) -> PathBuf {
    let elsewhere =
        root.into_iter().flat_map(|root| [&root.layout.workspace, &root.layout.root]).map(|base| base.join(file));
    [file.to_owned()].into_iter().chain(elsewhere).find(|path| path.exists()).unwrap_or(file.to_owned())
}

/// Its start, with a byte more than any of these formats allows.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = disk::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| usage(format!("cannot read {}: {error}", path.display()), "check the spelling"))
}

pub fn foreign(root: &Root, file: &Path, json: bool) -> Result<Exit> {
    let (name, stem, bytes) = (
        file.display().to_string(),
        file.file_stem().unwrap_or_default().to_string_lossy(),
        read(&locate(file, Some(root)))?,
    );
    let imported = match is_contract(file).then(|| Task::read(&bytes)) {
        Some(Ok(task)) => task.import(&name, &stem),
        Some(Err(_)) => return super::check::contract(&locate(file, Some(root)), file, json),
        None => program::import(&name, &stem, &bytes)?,
    };
    let (id, source) = (&imported.id, format!("intents/{}.md", imported.id));
    presence::require(root)?;
    let workspace = scan(&root.layout, &root.settings, root.clock(None).local().date(), &Known::GLANCE);
    // A second file with its id would make a working intent invalid.
    if let Some(other) = workspace.intents.get(id).filter(|other| other.source.as_str() != source) {
        return Err(usage(format!("{} has the id `{id}` already", other.source), "rename one of the two"));
    }
    let created = write_new(&root.layout.workspace.join(&source), &imported.text)?;
    if json {
        let diagnostics: Vec<_> = imported.losses.iter().map(Finding::warning).collect();
        let rows = [json!({"intent": id, "source": source, "line": 1, "created": created})];
        term::json(&json!({"intents": rows, "policy": [], "diagnostics": diagnostics}));
    } else if created {
        term::say(plain(&format!("Wrote {source}, switched off. It grants nothing. Not carried over:")));
        imported.losses.iter().for_each(|loss| term::say(plain(&format!("  - {}; {}", loss.cause, loss.fix))));
    } else {
        term::say(plain(&format!("Kept {source} as it is. To import it again, move that away.")));
    }
    Ok(Exit::Fine)
}
