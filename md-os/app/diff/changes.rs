//! The intents and connector files that have changed, with their scripts and schedules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use mdos_ledger::{IntentId, disk, words};
use mdos_workspace::agenda::MAX_NOTE_BYTES;
use mdos_workspace::intent::Intent;
use serde::Serialize;
use similar::TextDiff;
use walkdir::WalkDir;

use super::Version;
use crate::app::approvals::contract_sections;
use crate::git::Revision;

/// Past this, the diff is still right, but may not be the shortest.
const DIFF_TIME: std::time::Duration = std::time::Duration::from_secs(1);

words! {
    ChangeKind {
        Added = "added",
        Removed = "removed",
        Changed = "changed",
    }
}

#[derive(Serialize)]
pub struct FileChange {
    pub source: String,
    /// `None` for a file in `connectors/`.
    pub intent: Option<IntentId>,
    pub change: ChangeKind,
    /// Set if they differ. A side on which the intent is missing is `None`.
    pub schedule: Option<ScheduleChange>,
    /// Whether a block or a connector's file differs.
    pub script: bool,
    /// The lines of a unified diff for each part that differs, by the part's title.
    pub parts: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize)]
pub struct ScheduleChange {
    pub before: Option<String>,
    pub after: Option<String>,
}

impl ChangeKind {
    fn of(was_there: bool, is_there: bool) -> Self {
        match (was_there, is_there) {
            (false, _) => Self::Added,
            (_, false) => Self::Removed,
            _ => Self::Changed,
        }
    }
}

pub(super) fn between(old: Version<'_>, new: Version<'_>, revision: &Revision) -> Vec<FileChange> {
    let ids: BTreeSet<_> = old.workspace.intents.keys().chain(new.workspace.intents.keys()).collect();
    let pairs =
        ids.into_iter().map(|id| [old, new].map(|version| version.workspace.intents.get(id).map(|intent| &**intent)));
    let connectors = &new.root.layout.connectors;
    let mut files = BTreeSet::new();
    for path in revision.changed.iter().filter_map(|path| {
        [path, connectors].into_iter().find(|one| one.starts_with(connectors) && one.starts_with(path))
    }) {
        let found = WalkDir::new(path).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
        files.extend(found.map(walkdir::DirEntry::into_path).chain((!path.is_dir()).then(|| path.clone())));
    }
    let of_files = files.iter().filter_map(|path| of_connector_file(path, old, new));
    pairs.filter_map(of_intent).chain(of_files).collect()
}

/// When the intent runs, in the words of its keys.
fn timing(intent: &Intent) -> String {
    let timing = &intent.contract.timing;
    let zone = timing.timezone.as_ref().and_then(|zone| zone.iana_name()).map(|zone| format!(" in {zone}"));
    let when = timing.schedule.as_ref().map_or(timing.when.to_string(), |schedule| schedule.as_str().to_owned());
    format!("{when}{}{}", zone.unwrap_or_default(), if intent.enabled { "" } else { ", paused" })
}

/// The text of each block, of the prose and of the keys, by its title.
fn sections(intent: &Intent) -> BTreeMap<String, String> {
    let keys = serde_json::from_slice(&intent.canonical).unwrap_or_default();
    contract_sections(keys).into_iter().map(|(title, lines)| (title, lines.join("\n") + "\n")).collect()
}

fn unified(before: &str, after: &str) -> Vec<String> {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(before, after);
    diff.unified_diff()
        .missing_newline_hint(false)
        .context_radius(2)
        .to_string()
        .split_terminator('\n')
        .map(str::to_owned)
        .collect()
}

fn of_intent(versions @ [old, new]: [Option<&Intent>; 2]) -> Option<FileChange> {
    let intent = new.or(old)?;
    let [was, is] = versions.map(|intent| intent.map(|intent| (intent.digest, intent.enabled, &intent.source)));
    if was == is {
        return None;
    }
    let [before, after] = versions.map(|intent| intent.filter(|_| new.is_some()).map(sections).unwrap_or_default());
    let text =
        |sections: &'_ BTreeMap<String, String>, title: &String| sections.get(title).cloned().unwrap_or_default();
    let titles = before.keys().chain(after.keys()).filter(|title| before.get(*title) != after.get(*title));
    let parts = titles.map(|title| (title.clone(), unified(&text(&before, title), &text(&after, title)))).collect();
    let [was_run, is_run] = versions.map(|intent| intent.map(timing));
    let [old_blocks, new_blocks] =
        versions.map(|intent| intent.map(|intent| serde_json::json!(intent.contract.blocks)));
    Some(FileChange {
        source: intent.source.to_string(),
        intent: Some(intent.id.clone()),
        change: ChangeKind::of(old.is_some(), new.is_some()),
        schedule: (was_run != is_run).then_some(ScheduleChange { before: was_run, after: is_run }),
        script: old_blocks != new_blocks,
        parts,
    })
}

fn of_connector_file(path: &Path, old: Version<'_>, new: Version<'_>) -> Option<FileChange> {
    let before = old.root.layout.overlay.read(path, MAX_NOTE_BYTES).ok();
    let after = disk::read(path, MAX_NOTE_BYTES).ok();
    if before.is_some() && before == after {
        return None;
    }
    let texts = [&before, &after].map(|bytes| str::from_utf8(bytes.as_deref().unwrap_or_default()).ok());
    let lines = texts[0].zip(texts[1]).filter(|_| after.is_some()).map(|(before, after)| unified(before, after));
    Some(FileChange {
        source: new.root.layout.show(path),
        intent: None,
        change: ChangeKind::of(!old.root.layout.overlay.hides(path), path.exists()),
        schedule: None,
        script: true,
        parts: lines.map(|lines| ("Its text".to_owned(), lines)).into_iter().collect(),
    })
}
