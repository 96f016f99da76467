//! What the settings of an Obsidian vault or a Logseq graph say about its notes.

use std::fs;
use std::path::{Path, PathBuf};

use mdos_ledger::{WorkPath, disk};
use serde_json::Value as Json;

use super::note_date::{NameRule, NoteDate, is_readable};
use crate::Diagnostic;
use crate::calendar::{Calendar, CalendarSettings};
use crate::glob::composed;
use crate::scan::is_hidden;
use crate::source::lossy;

const MAX_SETTINGS_BYTES: u64 = 16 << 20;

/// Where each plugin's settings name its templates: the plugin, the JSON paths of template folders, and those of
/// template notes. In a path, `*` matches any element or member, and `**` any depth.
const TEMPLATES: [(&str, &[&str], &[&str]); 14] = [
    ("templates.json", &["folder"], &[]),
    ("daily-notes.json", &[], &["template"]),
    ("zk-prefixer.json", &[], &["template"]),
    ("note-composer.json", &[], &["template"]),
    (
        "templater-obsidian",
        &["templates_folder"],
        &["*/*/template", "startup_templates/*", "enabled_templates_hotkeys/*"],
    ),
    ("periodic-notes", &[], &["*/template", "calendarSets/*/*/templatePath"]),
    ("calendar", &[], &["weeklyNoteTemplate"]),
    ("journals", &[], &["journals/*/templates/*"]),
    (
        "quickadd",
        &["templateFolderPath", "templateFolderPaths/*", "ai/promptTemplatesFolderPath"],
        &["**/templatePath", "**/createFileIfItDoesntExist/template"],
    ),
    ("obsidian-kanban", &[], &["new-note-template"]),
    ("tasknotes", &[], &["taskCreationDefaults/bodyTemplate"]),
    ("obsidian-book-search-plugin", &[], &["templateFile"]),
    ("obsidian-zotero-desktop-connector", &[], &["exportFormats/*/templatePath"]),
    ("obsidian-excalidraw-plugin", &[], &["templateFilePath"]),
];
/// Plugins that give an item in a daily note the date of that note.
const DAY_PLANNERS: [&str; 5] =
    ["obsidian-day-planner", "card-board", "obsidian-full-calendar", "review-obsidian", "task-board"];
/// A settings folder can have any name that starts with a dot. It is recognised by having two of these files.
const SETTINGS_SIGNS: [&str; 6] =
    ["app.json", "appearance.json", "core-plugins.json", "workspace.json", "templates.json", "daily-notes.json"];

#[derive(Clone, Debug, Default)]
pub struct Vault {
    /// The paths of template folders and notes, in lower case.
    templates: Vec<PathBuf>,
    /// The file names of templates that the settings name without their folder, as a wiki link does.
    template_names: Vec<String>,
    pub(super) is_logseq: bool,
    /// Every settings folder of the vault configures a template folder.
    names_folder: bool,
    pub(super) tasks: TasksSettings,
    pub calendar: Calendar,
    note_dates: Vec<NameRule>,
    /// The path of the workspace, relative to the vault.
    prefix: PathBuf,
    /// Set if a settings file cannot be read. Templates then cannot be told from notes, so no checkbox runs.
    pub fault: Option<Diagnostic>,
}

/// The settings of the Tasks plugin that change how an item is read or ticked.
#[derive(Clone, Debug, Default)]
pub(super) struct TasksSettings {
    /// Custom status characters that are defined as done, cancelled or not a task.
    closing: Vec<char>,
    /// The word that marks a checkbox as a task, and is no part of its text.
    pub global_filter: Option<String>,
    /// The next line of a repeating item goes below the ticked one.
    pub repeats_below: bool,
    /// The next line of a repeating item has no scheduled date, if it has another.
    pub drops_scheduled: bool,
}

/// Normalises letter case and accents, since vaults move between file systems that treat them differently.
fn folded(path: &Path) -> PathBuf {
    composed(&path.to_string_lossy()).to_lowercase().into()
}

/// All the settings folders in `top`, since each device may use a different one.
fn settings_folders(top: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let hidden = entries.filter(|entry| is_hidden(entry.file_name().as_ref())).map(|entry| entry.path());
    let has_settings = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".obsidian"))
            || SETTINGS_SIGNS.iter().filter(|sign| folder.join(sign).is_file()).count() >= 2
    };
    // Try `.obsidian` by name too, since `top` may be searchable but not listable.
    let mut folders: Vec<_> =
        hidden.chain([top.join(".obsidian")]).filter(|path| path.is_dir()).filter(has_settings).collect();
    folders.sort();
    folders.dedup();
    folders
}

/// The non-empty strings at `path` in `value`.
fn texts<'a>(value: &'a Json, path: &str) -> Vec<&'a str> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let parts =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|all| all.values()));
    match first {
        "" => Vec::from_iter(value.as_str().map(|text| text.trim().trim_matches('/')).filter(|text| !text.is_empty())),
        "*" => parts.flat_map(|part| texts(part, rest)).collect(),
        "**" => texts(value, rest).into_iter().chain(parts.flat_map(|part| texts(part, path))).collect(),
        name => texts(&value[name], rest),
    }
}

/// The file in which a plugin keeps its settings, and their content if it exists.
fn read_settings(settings: &Path, plugin: &str) -> (PathBuf, std::io::Result<Option<Json>>) {
    let name = if plugin.ends_with(".json") { plugin.to_owned() } else { format!("plugins/{plugin}/data.json") };
    let file = settings.join(name);
    let parse = |bytes: Vec<u8>| serde_json::from_str(&lossy(&bytes)).map_err(std::io::Error::other);
    let saved = disk::optional(disk::read(&file, MAX_SETTINGS_BYTES)).and_then(|bytes| bytes.map(parse).transpose());
    (file, saved)
}

fn calendar_settings(top: &Path, settings: &Path) -> CalendarSettings {
    let mut unreadable = None;
    let mut read = |plugin: &str| match read_settings(settings, plugin) {
        (_, Ok(saved)) => saved.unwrap_or_default(),
        (file, Err(_)) => {
            unreadable = Some(file.strip_prefix(top).unwrap_or(&file).display().to_string());
            Json::Null
        }
    };
    let daily_notes = read("daily-notes.json");
    // A plugin that is turned off leaves its settings behind.
    let enabled = read("community-plugins.json");
    let is_on = |plugin: &str| enabled.as_array().is_none_or(|all| all.iter().any(|name| name == plugin));
    let [periodic_notes, calendar] =
        ["periodic-notes", "calendar"].map(|plugin| if is_on(plugin) { read(plugin) } else { Json::Null });
    CalendarSettings { daily_notes, periodic_notes, calendar, unreadable }
}

fn owned(texts: Vec<&str>) -> Vec<String> {
    texts.into_iter().map(str::to_owned).collect()
}

impl Vault {
    /// Reads the settings of the vault that holds `workspace`, which may be a subfolder of the vault.
    pub fn around(workspace: &Path) -> Self {
        let mut vault = Self::default();
        for top in workspace.ancestors() {
            let folders = settings_folders(top);
            let is_logseq = ["config.edn", "bak"].iter().any(|sign| top.join("logseq").join(sign).exists());
            if folders.is_empty() && !is_logseq {
                continue;
            }
            vault.is_logseq |= is_logseq;
            vault.prefix = workspace.strip_prefix(top).unwrap_or(workspace).to_owned();
            vault
                .note_dates
                .extend(is_logseq.then(|| NameRule { folders: vec!["journals".into()], formats: Vec::new() }));
            vault.names_folder = !folders.is_empty();
            folders.iter().for_each(|folder| vault.add_settings(top, folder));
            // Devices can differ, so the periodic notes are those of the usual folder if there is one.
            if let Some(settings) = folders.iter().find(|folder| folder.ends_with(".obsidian")).or(folders.first()) {
                vault.calendar = calendar_settings(top, settings).into_calendar(&vault.prefix.to_string_lossy());
                break;
            }
        }
        vault
    }

    fn add_settings(&mut self, top: &Path, settings: &Path) {
        let mut names_folder = false;
        let mut daily = NameRule::default();
        for (plugin, folders, notes) in TEMPLATES {
            let Some(saved) = self.read(top, settings, plugin) else { continue };
            for folder in folders.iter().flat_map(|member| texts(&saved, member)) {
                names_folder |= matches!(plugin, "templates.json" | "templater-obsidian");
                self.templates.push(folded(&top.join(folder)));
            }
            notes.iter().flat_map(|member| texts(&saved, member)).for_each(|note| self.add_template(top, note));
            match plugin {
                "daily-notes.json" => daily.formats.extend(owned(texts(&saved, "format"))),
                "periodic-notes" => {
                    let formats = ["daily/format", "calendarSets/*/day/format"];
                    daily.formats.extend(formats.iter().flat_map(|member| owned(texts(&saved, member))));
                }
                _ => {}
            }
        }
        self.names_folder &= names_folder;
        if let Some(saved) = self.read(top, settings, "obsidian-tasks-plugin") {
            self.add_tasks_settings(&saved);
        }
        if DAY_PLANNERS.iter().any(|plugin| settings.join("plugins").join(plugin).is_dir()) {
            // This rule covers all notes, not only daily ones, so drop unsupported formats. They would make ordinary
            // names look like unreadable dates.
            daily.formats.retain(|format| is_readable(format));
            self.note_dates.push(daily);
        }
    }

    fn read(&mut self, top: &Path, settings: &Path, plugin: &str) -> Option<Json> {
        let (file, saved) = read_settings(settings, plugin);
        saved.unwrap_or_else(|error| {
            let cause = format!("it cannot be read, so no checkbox runs: {error}");
            let name = file.strip_prefix(top).unwrap_or(&file).display();
            self.fault =
                Some(Diagnostic::new(name, cause, "restore it, or save the plugin's settings again in Obsidian"));
            None
        })
    }

    fn add_template(&mut self, top: &Path, name: &str) {
        let file = format!("{}.md", name.trim_end_matches(".md"));
        if !file.contains('/') && !top.join(&file).exists() {
            self.template_names.push(file.clone());
        }
        self.templates.push(folded(&top.join(file)));
    }

    fn add_tasks_settings(&mut self, saved: &Json) {
        for status in saved["statusSettings"]["customStatuses"].as_array().into_iter().flatten() {
            let closes = matches!(status["type"].as_str(), Some("DONE" | "CANCELLED" | "NON_TASK"));
            let symbol = status["symbol"].as_str().and_then(|symbol| symbol.chars().next());
            self.tasks.closing.extend(symbol.filter(|symbol| closes && *symbol != ' '));
        }
        let filter = saved["globalFilter"].as_str().map(str::trim).filter(|filter| !filter.is_empty());
        self.tasks.global_filter = self.tasks.global_filter.take().or(filter.map(str::to_owned));
        self.tasks.repeats_below |= saved["recurrenceOnNextLine"] == true;
        self.tasks.drops_scheduled |= saved["removeScheduledDateOnRecurrence"] == true;
        if saved["useFilenameAsScheduledDate"] == true {
            let folders = owned(texts(saved, "filenameAsDateFolders/*"));
            self.note_dates.push(NameRule { folders, formats: owned(texts(saved, "filenameAsScheduledDateFormat")) });
        }
    }

    pub fn is_template(&self, path: &Path) -> bool {
        !self.templates.is_empty() && self.templates.contains(&folded(path))
    }

    pub(super) fn has_template_named(&self, file_name: &str) -> bool {
        self.template_names.iter().any(|name| name == file_name)
    }

    /// Whether `name`, a workspace path, is in `templates/` while the settings configure no template folder.
    pub fn seems_template(&self, name: &str) -> bool {
        !self.names_folder && name.split_once('/').is_some_and(|(top, _)| top.eq_ignore_ascii_case("templates"))
    }

    pub fn is_open(&self, status: char) -> bool {
        !matches!(status, 'x' | 'X' | '-') && !self.tasks.closing.contains(&status)
    }

    pub(super) fn date_of(&self, note: &WorkPath) -> Option<NoteDate> {
        self.note_dates.iter().find_map(|rule| rule.date_of(&self.prefix.join(note).to_string_lossy()))
    }
}
