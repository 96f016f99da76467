//! Reads the notes and artifacts that a reader may see, in passages.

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

    pub(super) fn read(
        &self,
        reader: &Reader<'_>,
        wanted: &dyn Fn(SourceKind, &WorkPath) -> bool,
        mut visit: impl FnMut(Excerpt, &str),
    ) -> Unread {
        let workspace = &self.layout.workspace;
        let mut unread = Unread::default();
        for path in self.files() {
            let own = self.state.basis_of(&path);
            let from = if own.is_some() { SourceKind::Artifacts } else { SourceKind::Notes };
            if own.is_none() && !is_note(path.as_ref())
                || path.as_str() == PERSONA
                || is_conflict_copy(path.as_ref())
                || !wanted(from, &path)
            {
                continue;
            } else if !reader.sees(&path) {
                unread.withheld += 1;
                continue;
            }
            let real = resolve(&workspace.join(&path));
            let Ok(bytes) = disk::read(&real, MAX_NOTE_BYTES) else {
                unread.unreadable.push(path);
                continue;
            };
            let Some(text) = crate::document::text(&bytes).filter(|_| !is_addressed(&bytes)) else { continue };
            let linked = WorkPath::below(workspace, &real).ok().and_then(|real| self.state.basis_of(&real));
            let basis = own.max(linked).unwrap_or(Basis::Stated);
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
