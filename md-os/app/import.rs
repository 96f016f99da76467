//! Turns a crontab, a `hello.task/v1` contract or an MD-OS program into intents that are switched off.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use mdos_workspace::foreign::program;
use mdos_workspace::foreign::task::Task;
use mdos_workspace::{Diagnostic, crontab};
use serde::Serialize;

use super::files::{MAX_IMPORT_BYTES, read_import, write_new};
use super::locate;
use super::lookup::scan_workspace;
use crate::observe::presence;
use crate::root::{Root, usage};

/// The policy row that the intents from a crontab need.
const CRON_ROW: &str = "| allow | `intents/cron-*.md` | connector | `shell` |";

pub struct Imported {
    pub intents: Vec<ImportedIntent>,
    /// The policy rows that they need.
    pub policy: Vec<String>,
    /// What could not be carried over.
    pub losses: Vec<Diagnostic>,
}

#[derive(Serialize)]
pub struct ImportedIntent {
    pub intent: String,
    pub source: String,
    /// The line in the imported file.
    pub line: usize,
    /// `false` if the file already existed and was left unchanged.
    pub created: bool,
}

/// `file` may be `-`, for standard input.
pub fn crontab(root: &Root, file: &Path, options: crontab::Options) -> Result<Imported> {
    let name = file.display().to_string();
    let mut bytes = Vec::new();
    let source = std::fs::File::open(if name == "-" { Path::new("/dev/stdin") } else { file });
    let read = source.and_then(|source| source.take(MAX_IMPORT_BYTES + 1).read_to_end(&mut bytes));
    if read
        .map_err(|error| usage(format!("cannot read {name}: {error}"), "try `crontab -l | mdos import crontab -`"))?
        as u64
        > MAX_IMPORT_BYTES
    {
        return Err(usage(format!("{name} is larger than 1 MiB"), "split it"));
    }
    let import = crontab::import(&name, &bytes, options, &root.layout)?;
    presence::require(root)?;
    let workspace = scan_workspace(root);
    let sources = workspace.intents.values().map(|intent| (&intent.id, &intent.source));
    let sources = sources.chain(workspace.broken.iter().map(|broken| (&broken.id, &broken.source)));
    let text = |source| {
        String::from_utf8_lossy(&read_import(&root.layout.workspace.join(source)).unwrap_or_default()).into_owned()
    };
    let existing: Vec<_> = sources.map(|(id, source)| (id.to_string(), source.to_string(), text(source))).collect();
    let mut taken: BTreeSet<_> = existing.iter().map(|(id, ..)| id.clone()).collect();
    let mut intents = Vec::new();
    for crontab::Imported { name, former_id, mark, line, text } in import.intents {
        if let Some((id, source, _)) =
            existing.iter().find(|(id, _, text)| *id == former_id || text.contains(mark.trim_end()))
        {
            intents.push(ImportedIntent { intent: id.clone(), source: source.clone(), line, created: false });
            continue;
        }
        for id in [name.clone()].into_iter().chain((2..).map(|number| format!("{name}-{number}"))) {
            let source = format!("intents/{id}.md");
            if taken.insert(id.clone()) && write_new(&root.layout.workspace.join(&source), &text)? {
                intents.push(ImportedIntent { intent: id, source, line, created: true });
                break;
            }
        }
    }
    let unconfined = intents.iter().filter(|imported| options.unconfined && imported.created);
    let unconfined = unconfined
        .map(|ImportedIntent { intent, source, .. }| format!("| allow | `{source}` | unconfined | `{intent}` |"));
    let policy = intents.first().map(|_| CRON_ROW.to_owned()).into_iter().chain(unconfined).collect();
    Ok(Imported { policy, intents, losses: import.losses })
}

pub fn is_contract(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Imports a `hello.task/v1` contract or an MD-OS program. Returns `None` for an invalid contract.
pub fn foreign(root: &Root, file: &Path) -> Result<Option<Imported>> {
    let name = file.display().to_string();
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let bytes = read_import(&locate(file, Some(root)))?;
    let imported = match is_contract(file).then(|| Task::read(&bytes)) {
        Some(Ok(task)) => task.import(&name, &stem),
        Some(Err(_)) => return Ok(None),
        None => program::import(&name, &stem, &bytes)?,
    };
    let id = &imported.id;
    let source = format!("intents/{}.md", imported.id);
    presence::require(root)?;
    let workspace = scan_workspace(root);
    // A second file with the same id would make a working intent invalid.
    if let Some(other) = workspace.intents.get(id).filter(|other| other.source.as_str() != source) {
        return Err(usage(format!("{} has the id `{id}` already", other.source), "rename one of the two"));
    }
    let created = write_new(&root.layout.workspace.join(&source), &imported.text)?;
    let intents = vec![ImportedIntent { intent: id.to_string(), source, line: 1, created }];
    Ok(Some(Imported { intents, policy: Vec::new(), losses: imported.losses }))
}
