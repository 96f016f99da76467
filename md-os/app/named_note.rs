//! Tells which note of the workspace a person means by a path, or by `NOTE:LINE`.

use std::path::Path;

use mdos_ledger::{IntentId, WorkPath, disk};
use mdos_workspace::agenda::{self, Agenda, Call, Item, MAX_NOTE_BYTES, Vault};
use mdos_workspace::glob::composed;
use mdos_workspace::layout::resolve;
use mdos_workspace::scan::is_note;

use super::files::candidates;
use crate::root::Root;

/// The one note that the path leads to. If no file is there, as after a deletion, it is every note that it could mean.
pub struct NamedNote(Vec<WorkPath>);

pub struct NamedLine {
    pub note: NamedNote,
    pub line: usize,
}

/// The checkboxes of a note as it is on the disk, closed ones too. `None` if it cannot be read.
pub fn items_of(root: &Root, note: &WorkPath, vault: &Vault) -> Option<Vec<Item>> {
    let bytes = disk::read(&root.layout.workspace.join(note), MAX_NOTE_BYTES).ok()?;
    Some(agenda::items(note, &bytes, vault))
}

impl NamedNote {
    /// mdos prints paths from the top of the workspace, so that is tried first, unless the path begins with `./` or `../`.
    pub fn new(root: &Root, named: &str) -> Self {
        let workspace = &root.layout.workspace;
        let named = Path::new(named);
        let from_top = (!named.starts_with(".") && !named.starts_with("..")).then(|| workspace.join(named));
        let places = from_top.into_iter().chain(candidates(root, named)).filter(|place| is_note(place));
        // A note that is a link keeps its own name, even if it leads out of the workspace.
        let below = |place: &Path| WorkPath::below(workspace, place).ok();
        let notes: Vec<_> = places.filter_map(|place| below(&place).or_else(|| below(&resolve(&place)))).collect();
        let existing = notes.iter().find(|note| workspace.join(note).is_file()).cloned();
        Self(existing.map_or(notes, |note| vec![note]))
    }

    pub fn is(&self, note: &WorkPath) -> bool {
        self.0.iter().any(|own| composed(own.as_str()) == composed(note.as_str()))
    }

    pub fn existing(&self, root: &Root) -> Option<&WorkPath> {
        self.0.first().filter(|note| root.layout.workspace.join(note).is_file())
    }
}

impl NamedLine {
    /// `None` if `id` does not have the form `NOTE:LINE`.
    pub fn new(root: &Root, id: &str) -> Option<Self> {
        let (path, line) = id.rsplit_once(':').filter(|(path, _)| is_note(path.as_ref()))?;
        Some(Self { line: line.parse().ok()?, note: NamedNote::new(root, path) })
    }

    pub fn is(&self, note: &WorkPath, line: usize) -> bool {
        self.line == line && self.note.is(note)
    }

    /// The open checkbox on that line, with the intent that it calls.
    pub fn call_in<'a>(&self, agenda: &'a Agenda) -> Option<(&'a IntentId, &'a Call)> {
        agenda.all_calls().find(|(_, call)| self.is(&call.item.note, call.item.line))
    }
}
