//! Which changes in the workspace are mdos's own, by the digests that the ledger has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};
use mdos_ledger::event::{
    Appended, Basis, Before, Change, ChangeApplied, Edit, Event, FileAction, FileDigest, Reversal, Ticked,
};
use mdos_ledger::line::Entry;
use mdos_ledger::{Digest, OperationId, WorkPath};
use mdos_workspace::layout::resolve;

use super::Repository;

/// One version of a file: its path and its digest.
type Version<Place = PathBuf> = (Place, Digest);

/// The file versions that mdos wrote, removed, moved or edited, according to the ledger.
#[derive(Default, BorshSerialize, BorshDeserialize)]
pub struct History {
    written: BTreeSet<Version<WorkPath>>,
    removed: BTreeSet<Version<WorkPath>>,
    /// The source path of each moved file.
    moves: BTreeMap<Version<WorkPath>, WorkPath>,
    /// For each note, maps the digest after each tick or append to the digest before it.
    edits: BTreeMap<WorkPath, BTreeMap<Digest, Digest>>,
    moving: BTreeMap<OperationId, FileDigest>,
}

/// A [`History`] with its paths resolved to their current places on disk.
pub struct Authorship {
    written: BTreeSet<Version>,
    removed: BTreeSet<Version>,
    derived: BTreeMap<Version, Version>,
}

impl History {
    pub fn apply(&mut self, entry: &Entry) {
        match &entry.event {
            Some(Event::Committed(committed)) => {
                for made in
                    committed.artifacts.iter().filter(|made| made.append.is_none() && made.basis != Basis::Stated)
                {
                    self.written.insert((made.path.clone(), made.sha256));
                }
                self.moving.extend(committed.moves.as_ref().map(|moves| (entry.trace.clone(), moves.file.clone())));
            }
            Some(Event::Published(published)) => {
                if let Some((file, to)) = self.moving.remove(&entry.trace).zip(published.moved_to.as_ref()) {
                    self.moved(&file.path, to, file.sha256);
                }
            }
            Some(Event::Appended(Appended { path, edit: Some(edit), .. })) => self.edited(path, *edit),
            Some(Event::ChangeApplied(ChangeApplied { made: Some(Change { path, action, .. }), .. })) => match action {
                FileAction::Create { sha256, .. } => drop(self.written.insert((path.clone(), *sha256))),
                FileAction::Move { from, sha256 } => self.moved(from, path, *sha256),
                FileAction::Edit { before, sha256 } => self.edited(path, Edit { before: *before, after: *sha256 }),
                FileAction::Delete { before, .. } => drop(self.removed.insert((path.clone(), *before))),
            },
            Some(Event::Ticked(Ticked { checkbox, edit: Some(edit), .. })) => self.edited(&checkbox.key.note, *edit),
            Some(Event::Undone(undone)) => undone.reverted.iter().for_each(|reversal| self.reverted(reversal)),
            _ => {}
        }
    }

    fn edited(&mut self, note: &WorkPath, Edit { before, after }: Edit) {
        self.edits.entry(note.clone()).or_default().insert(after, before);
    }

    fn moved(&mut self, from: &WorkPath, to: &WorkPath, digest: Digest) {
        self.removed.insert((from.clone(), digest));
        self.moves.insert((to.clone(), digest), from.clone());
    }

    fn reverted(&mut self, Reversal { path, sha256, before }: &Reversal) {
        match before {
            Before::Absent => drop(self.removed.insert((path.clone(), *sha256))),
            Before::Copy(place) => drop(self.written.insert((place.clone(), *sha256))),
            Before::Place(from) => self.moved(path, from, *sha256),
            // If mdos wrote the restored bytes, they are in `written` already.
            Before::Bytes { .. } | Before::Shorter => {}
        }
    }
}

impl Authorship {
    pub fn of(history: History, workspace: &Path) -> Self {
        let placed = |(path, digest): Version<WorkPath>| (workspace.join(path), digest);
        let moves =
            history.moves.into_iter().map(|((to, digest), from)| (placed((to, digest)), placed((from, digest))));
        let edits = history.edits.into_iter().flat_map(|(note, edits)| {
            // If the note is a symlink, mdos edited its target.
            let real = resolve(&workspace.join(note));
            edits.into_iter().map(move |(after, before)| ((real.clone(), after), (real.clone(), before)))
        });
        let [written, removed] = [history.written, history.removed].map(|all| all.into_iter().map(placed).collect());
        Self { written, removed, derived: moves.chain(edits).collect() }
    }

    /// Whether mdos alone made all the difference between the last commit and the file as it is.
    pub fn is_own(&self, path: &Path, repository: &Repository) -> bool {
        let from = (path.to_owned(), Digest::default());
        let known = [self.written.range(&from..).next(), self.removed.range(&from..).next()];
        if !known
            .into_iter()
            .flatten()
            .chain(self.derived.range(&from..).next().map(|(to, _)| to))
            .any(|(known, _)| known == path)
        {
            return false;
        }
        let committed = |path: &Path| repository.committed(path).map(Digest::of);
        let Ok(now) = Digest::of_file(path) else {
            return !path.exists()
                && committed(path).is_some_and(|held| self.removed.contains(&(path.to_owned(), held)));
        };
        let now = (path.to_owned(), now);
        let mut bases = BTreeMap::new();
        // An undo can restore an earlier version and so form a loop, which `take` bounds.
        let mut lineage =
            std::iter::successors(Some(&now), |version| self.derived.get(*version)).take(self.derived.len() + 1);
        lineage.any(|version @ (path, digest)| {
            self.written.contains(version)
                || version != &now
                    && *digest == bases.entry(path).or_insert_with(|| committed(path)).unwrap_or(Digest::of(""))
        })
    }
}
