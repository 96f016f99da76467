//! What an Obsidian vault's own settings say about its notes.

use std::path::{Path, PathBuf};

use mdos_ledger::disk;
use serde::Deserialize;

use crate::Diagnostic;
use crate::glob::composed;
use crate::source::lossy;

const MAX_SETTINGS_BYTES: u64 = 16 << 20;
const FILES: [&str; 4] = [
    "templates.json",
    "daily-notes.json",
    "plugins/templater-obsidian/data.json",
    "plugins/obsidian-tasks-plugin/data.json",
];

#[derive(Clone, Debug, Default)]
pub struct Vault {
    /// Folders and notes, in lower case.
    templates: Vec<PathBuf>,
    names_folder: bool,
    /// Custom status characters that Tasks is told are not open.
    closing: Vec<char>,
    /// While there is one, a template cannot be told from a note.
    pub fault: Option<Diagnostic>,
}

/// The members of [`FILES`] that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Saved {
    folder: Option<String>,
    template: Option<String>,
    templates_folder: Option<String>,
    #[serde(rename = "statusSettings")]
    statuses: Statuses,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Statuses {
    custom_statuses: Vec<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    symbol: String,
    r#type: String,
}

/// Vaults move between systems that differ on letter case and accents.
fn folded(path: &Path) -> PathBuf {
    composed(&path.to_string_lossy()).to_lowercase().into()
}

impl Vault {
    /// The workspace may be a folder within the vault.
    pub fn around(workspace: &Path) -> Self {
        let mut vault = Self::default();
        let Some(top) = workspace.ancestors().find(|folder| folder.join(".obsidian").is_dir()) else { return vault };
        for file in FILES {
            let bytes = disk::optional(disk::read(&top.join(".obsidian").join(file), MAX_SETTINGS_BYTES));
            let parse = |bytes: Vec<u8>| serde_json::from_str::<Saved>(&lossy(&bytes).0).map_err(std::io::Error::other);
            let saved = bytes.and_then(|bytes| bytes.map(parse).transpose()).unwrap_or_else(|error| {
                let cause = format!("it cannot be read, so no checkbox runs: {error}");
                vault.fault = Some(Diagnostic::new(format!(".obsidian/{file}"), cause, "restore it, or delete it"));
                None
            });
            let Some(Saved { folder, template, templates_folder, statuses }) = saved else { continue };
            let place = |name: &str| {
                Some(name.trim().trim_matches('/')).filter(|name| !name.is_empty()).map(|name| folded(&top.join(name)))
            };
            let folder = folder.filter(|_| file == FILES[0]).or(templates_folder).and_then(|name| place(&name));
            vault.names_folder |= folder.is_some();
            let note = template.and_then(|name| place(name.trim_end_matches(".md")));
            vault.templates.extend(folder.into_iter().chain(note.map(|note| note.with_added_extension("md"))));
            let closing = statuses
                .custom_statuses
                .iter()
                .filter(|status| matches!(&*status.r#type, "DONE" | "CANCELLED" | "NON_TASK"));
            vault
                .closing
                .extend(closing.filter_map(|status| status.symbol.chars().next()).filter(|symbol| *symbol != ' '));
        }
        vault
    }

    pub fn is_template(&self, path: &Path) -> bool {
        !self.templates.is_empty() && self.templates.contains(&folded(path))
    }

    /// Where the settings name no folder, the usual one is taken at its word. `name` is the path in the workspace.
    pub fn seems_template(&self, name: &str) -> bool {
        !self.names_folder && name.split_once('/').is_some_and(|(top, _)| top.eq_ignore_ascii_case("templates"))
    }

    pub fn is_open(&self, status: char) -> bool {
        !matches!(status, 'x' | 'X' | '-') && !self.closing.contains(&status)
    }
}
