//! Says why a name that a person gave matches no intent and no checkbox.
//!
//! This looks at files that policy may hide from an agent, so only the command line uses it.

use std::path::{Path, PathBuf};

use mdos_ledger::{WorkPath, disk};
use mdos_workspace::agenda::{MAX_NOTE_BYTES, Vault};
use mdos_workspace::glob::composed;
use mdos_workspace::scan::{is_addressed, is_note};
use mdos_workspace::unscanned::why_not_scanned;
use mdos_workspace::walk::{Visited, Walk};
use mdos_workspace::{ValueError, note};

use super::lookup::scan_workspace;
use super::named_note::{NamedLine, NamedNote, items_of};
use crate::root::Root;

/// The cause and its fix, if a note shows what the person meant by `name`.
pub fn diagnose(root: &Root, name: &str) -> Option<ValueError> {
    let Some(NamedLine { note, line }) = NamedLine::new(root, name) else { return of_intent(root, name) };
    let Some(note) = note.existing(root) else {
        let cause = format!("there is no note {}", name.rsplit_once(':')?.0);
        return Some(ValueError::new(cause, "give its path from the top of the workspace"));
    };
    of_line(root, note, line)
}

fn of_intent(root: &Root, name: &str) -> Option<ValueError> {
    let note = NamedNote::new(root, name).existing(root).cloned().or_else(|| note_named(root, name))?;
    let bytes = disk::read(&root.layout.workspace.join(&note), MAX_NOTE_BYTES).ok()?;
    if !is_addressed(&bytes) {
        // An ordinary note may have the name by chance, and then "did you mean" is the better advice.
        let is_run_fence = |line: &str| line.starts_with("```") && line.trim_end().ends_with(" run");
        let has_script = String::from_utf8_lossy(&bytes).lines().any(is_run_fence);
        if !has_script && !note.as_str().starts_with("intents/") {
            return None;
        }
        return Some(ValueError::new(
            format!("{note} is not an intent, because its front matter lacks the line `mdos: intent`"),
            "begin the note with the three lines `---`, `mdos: intent` and `---`, or add that line to its front matter",
        ));
    }
    unscanned(root, &note).or_else(|| {
        let workspace = scan_workspace(root);
        let id = &workspace.intents.values().find(|intent| intent.source == note)?.id;
        Some(match id.as_str() == composed(name) || is_note(name.as_ref()) {
            true => ValueError::new(format!("`{id}` has not run yet"), "`mdos status` says when it will"),
            false => ValueError::new(format!("the intent in {note} has the id `{id}`, not `{name}`"), "use that id"),
        })
    })
}

fn of_line(root: &Root, note: &WorkPath, line: usize) -> Option<ValueError> {
    if let Some(unscanned) = unscanned(root, note) {
        return Some(unscanned);
    }
    let vault = Vault::around(&root.layout.workspace);
    if vault.seems_template(note.as_str()) {
        let cause = format!("checkboxes in {note} do not run, because its folder is taken to hold templates");
        return Some(ValueError::new(cause, "move the note to another folder"));
    }
    let items = items_of(root, note, &vault)?;
    let (cause, fix) = match items.iter().find(|item| item.line == line) {
        None => ("has no checkbox", "`mdos agenda` lists the checkboxes with their line numbers"),
        Some(item) if !item.is_open => {
            ("has a checkbox that is closed", "`mdos log` shows what has run, with each operation's id")
        }
        Some(item) if !item.asks() => ("has a checkbox that calls no intent", "add `[run:: ID]` or `#mdos` to it"),
        Some(_) => return None,
    };
    Some(ValueError::new(format!("line {line} of {note} {cause}"), fix))
}

fn unscanned(root: &Root, note: &WorkPath) -> Option<ValueError> {
    let why = why_not_scanned(&root.layout.workspace.join(note), &root.layout, &root.settings)?;
    Some(ValueError::new(format!("mdos does not scan {note}, because {why}"), why.fix()))
}

/// A note that has `name` as its file name or its `id`, even in an ignored folder. One in `intents/` comes first.
fn note_named(root: &Root, name: &str) -> Option<WorkPath> {
    let name = composed(name);
    let has_name = |path: &Path| path.file_stem().is_some_and(|stem| composed(&stem.to_string_lossy()) == name);
    let has_id = |path: &Path| id_in(path).is_some_and(|id| composed(&id) == name);
    let mut found: Vec<PathBuf> = Vec::new();
    Walk { layout: &root.layout, ignore: &[], skips: &|_| false }.run(&mut |path, visited| {
        if matches!(visited, Visited::File) && is_note(path) && (has_name(path) || has_id(path)) {
            found.push(path.to_owned());
        }
    });
    let notes = found.iter().filter_map(|path| WorkPath::below(&root.layout.workspace, path).ok());
    notes.min_by_key(|note| !note.as_str().starts_with("intents/"))
}

fn id_in(path: &Path) -> Option<String> {
    let text = String::from_utf8(disk::read(path, MAX_NOTE_BYTES).ok()?).ok()?;
    let (front_matter, _) = note::split(text.trim_start_matches('\u{feff}')).ok()?;
    front_matter?.to_json()["id"].as_str().map(str::to_owned)
}
