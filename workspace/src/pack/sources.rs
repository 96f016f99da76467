//! Reads the notes and artifacts that a reader may see, in passages.

use std::io;
use std::path::Path;

use mdos_ledger::event::{Basis, Excerpt, SourceKind};
use mdos_ledger::{WorkPath, disk};

use super::PackSources;
use crate::agenda::{MAX_NOTE_BYTES, Vault};
use crate::agents::PERSONA;
use crate::copies::is_conflict_copy;
use crate::layout::resolve;
use crate::policy::Reader;
use crate::scan::{is_addressed, is_note};
use crate::walk::{Visited, Walk};

/// A passage ends at the first blank line or heading after this many bytes, and at twice as many at the latest.
const PASSAGE_BYTES: usize = 500;

/// The files that were not read.
#[derive(Default)]
pub struct Unread {
    pub withheld: usize,
    pub unreadable: Vec<WorkPath>,
}

impl PackSources<'_> {
    /// Each file that a scan would visit, in a deterministic order.
    pub fn files(&self) -> Vec<WorkPath> {
        let layout = self.layout;
        let vault = Vault::around(&self.layout.workspace);
        let mut files = Vec::new();
        let policies = layout.workspace.join("policies");
        let skips = |path: &Path| path == layout.policies || path == policies || vault.is_template(path);
        Walk { layout, ignore: &self.settings.ignore, skips: &skips }.run(&mut |path, met| {
            files.extend(WorkPath::below(&layout.workspace, path).ok().filter(|_| matches!(met, Visited::File)));
        });
        files
    }

    /// The files that a pack draws on, for a reader who may see them all.
    pub fn notes_and_artifacts(&self) -> impl Iterator<Item = (WorkPath, SourceKind)> {
        self.files().into_iter().filter_map(|path| {
            let kind = match self.state.basis_of(&path) {
                Some(_) => Some(SourceKind::Artifacts),
                None => is_note(path.as_ref()).then_some(SourceKind::Notes),
            };
            kind.filter(|_| path.as_str() != PERSONA && !is_conflict_copy(path.as_ref())).map(|kind| (path, kind))
        })
    }

    /// `None` if the file cannot be read or is not text, or if it is an intent or a descriptor, which no pack has either.
    pub fn text_of(&self, path: &WorkPath) -> Option<(String, Basis)> {
        let (bytes, basis) = self.bytes_of(path).ok().filter(|(bytes, _)| !is_addressed(bytes))?;
        crate::document::text(&bytes).map(|text| (text, basis))
    }

    fn bytes_of(&self, path: &WorkPath) -> io::Result<(Vec<u8>, Basis)> {
        let workspace = &self.layout.workspace;
        let real = resolve(&workspace.join(path));
        let linked = WorkPath::below(workspace, &real).ok().and_then(|real| self.state.basis_of(&real));
        Ok((disk::read(&real, MAX_NOTE_BYTES)?, self.state.basis_of(path).max(linked).unwrap_or(Basis::Stated)))
    }

    /// One of the person's own notes, if there is any. Intents and descriptors do not count.
    pub fn any_note(&self, is_wanted: impl Fn(&WorkPath) -> bool) -> Option<WorkPath> {
        let is_plain = |path: &WorkPath| self.bytes_of(path).is_ok_and(|(bytes, _)| !is_addressed(&bytes));
        let notes = self.notes_and_artifacts().filter(|(_, kind)| *kind == SourceKind::Notes);
        notes.map(|(path, _)| path).find(|path| is_wanted(path) && is_plain(path))
    }

    pub(super) fn read(
        &self,
        reader: &Reader<'_>,
        wanted: &dyn Fn(SourceKind, &WorkPath) -> bool,
        mut visit: impl FnMut(Excerpt, &str),
    ) -> Unread {
        let mut unread = Unread::default();
        for (path, from) in self.notes_and_artifacts().filter(|(path, kind)| wanted(*kind, path)) {
            if !reader.sees(&path) {
                unread.withheld += 1;
                continue;
            }
            let Ok((bytes, basis)) = self.bytes_of(&path) else {
                unread.unreadable.push(path);
                continue;
            };
            let Some(text) = crate::document::text(&bytes).filter(|_| !is_addressed(&bytes)) else { continue };
            for (lines, passage) in passages(&text) {
                visit(Excerpt { from, source: path.to_string(), lines: Some(lines), basis }, passage);
            }
        }
        unread
    }
}

/// Splits `text` into passages, each with its first and last line number.
fn passages(text: &str) -> Vec<((usize, usize), &str)> {
    let mut passages = Vec::new();
    let mut rest = text;
    let mut line = 1;
    while !rest.is_empty() {
        let least = rest.floor_char_boundary(PASSAGE_BYTES);
        let most = rest.floor_char_boundary(2 * PASSAGE_BYTES);
        let window = &rest[least..most];
        let gap = window.find("\n\n").or_else(|| window.find("\n#"));
        let gap = gap.or_else(|| window.rfind('\n').or_else(|| window.rfind(' ')).filter(|_| most < rest.len()));
        let passage;
        (passage, rest) = rest.split_at(gap.map_or(most, |gap| least + gap + 1));
        let start = passage.trim_start_matches('\n');
        let kept = passage.trim_start_matches('\n').trim_end();
        let first = line + passage.len() - start.len();
        passages.extend((!kept.is_empty()).then(|| ((first, first + kept.matches('\n').count()), kept)));
        line += passage.matches('\n').count();
    }
    passages
}
