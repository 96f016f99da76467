//! Which changes in the workspace are mdos's own, by the digests that the ledger has.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};
use mdos_ledger::event::{
    Appended, Basis, Before, Change, ChangeApplied, Edit, Event, FileAction, FileDigest, Reversal, Ticked,
};
use mdos_ledger::line::Entry;
use mdos_ledger::objects::is_large;
use mdos_ledger::{Digest, OperationId, WorkPath};
use mdos_workspace::layout::{Layout, resolve};

use super::Repository;

/// One version of a file: its path and its digest.
type Version<Place = PathBuf> = (Place, Digest);

/// A file may hold an older version than the latest that was committed, since publishing can be put off or withheld.
const VERSIONS_KEPT: usize = 16;
/// How many entries before the last commit an edit, a move or a removal is still remembered. That commit may have left the
/// file out, as when a person had staged it.
const ENTRIES_KEPT: u64 = 10_000;

/// The file versions that mdos wrote, removed, moved or edited, according to the ledger. The numbers are those of entries.
#[derive(Default, BorshSerialize, BorshDeserialize)]
pub struct History {
    seq: u64,
    /// The latest versions at each path, oldest first.
    written: BTreeMap<WorkPath, VecDeque<Digest>>,
    removed: BTreeMap<Version<WorkPath>, u64>,
    /// The source path of each moved file.
    moves: BTreeMap<Version<WorkPath>, (WorkPath, u64)>,
    /// For each note, maps the digest after each tick or append to the digest before it.
    edits: BTreeMap<WorkPath, BTreeMap<Digest, (Digest, u64)>>,
    moving: BTreeMap<OperationId, FileDigest>,
}

/// A [`History`] with its paths resolved to their current places on disk.
pub struct Authorship {
    written: BTreeSet<Version>,
    removed: BTreeSet<Version>,
    derived: BTreeMap<Version, Version>,
    /// The objects are packed, so large artifacts stay out of Git.
    leaves_out_large: bool,
}

impl History {
    /// `committed` is the last entry that Git has.
    pub fn apply(&mut self, entry: &Entry, committed: u64) {
        self.seq = entry.head.seq;
        if self.seq.is_multiple_of(ENTRIES_KEPT) {
            self.forget_before(committed.min(self.seq).saturating_sub(ENTRIES_KEPT));
        }
        match &entry.event {
            Some(Event::Committed(committed)) => {
                for made in
                    committed.artifacts.iter().filter(|made| made.append.is_none() && made.basis != Basis::Stated)
                {
                    self.wrote(&made.path, made.sha256);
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
                FileAction::Create { sha256, .. } => self.wrote(path, *sha256),
                FileAction::Move { from, sha256 } => self.moved(from, path, *sha256),
                FileAction::Edit { before, sha256 } => self.edited(path, Edit { before: *before, after: *sha256 }),
                FileAction::Delete { before, .. } => self.remove(path, *before),
            },
            Some(Event::Ticked(Ticked { checkbox, edit: Some(edit), .. })) => self.edited(&checkbox.key.note, *edit),
            Some(Event::Undone(undone)) => undone.reverted.iter().for_each(|reversal| self.reverted(reversal)),
            _ => {}
        }
    }

    fn forget_before(&mut self, oldest: u64) {
        self.removed.retain(|_, seq| *seq >= oldest);
        self.moves.retain(|_, (_, seq)| *seq >= oldest);
        self.edits.values_mut().for_each(|edits| edits.retain(|_, (_, seq)| *seq >= oldest));
        self.edits.retain(|_, edits| !edits.is_empty());
    }

    fn wrote(&mut self, path: &WorkPath, digest: Digest) {
        let versions = self.written.entry(path.clone()).or_default();
        versions.retain(|version| *version != digest);
        if versions.len() == VERSIONS_KEPT {
            versions.pop_front();
        }
        versions.push_back(digest);
    }

    fn remove(&mut self, path: &WorkPath, digest: Digest) {
        self.removed.insert((path.clone(), digest), self.seq);
    }

    fn edited(&mut self, note: &WorkPath, Edit { before, after }: Edit) {
        self.edits.entry(note.clone()).or_default().insert(after, (before, self.seq));
    }

    fn moved(&mut self, from: &WorkPath, to: &WorkPath, digest: Digest) {
        self.remove(from, digest);
        self.moves.insert((to.clone(), digest), (from.clone(), self.seq));
    }

    fn reverted(&mut self, Reversal { path, sha256, before, .. }: &Reversal) {
        match before {
            Before::Absent => self.remove(path, *sha256),
            Before::Copy(place) => self.wrote(place, *sha256),
            Before::Place(from) => self.moved(path, from, *sha256),
            // If mdos wrote the restored bytes, they are in `written` already.
            Before::Bytes { .. } | Before::Shorter => {}
        }
    }
}

impl Authorship {
    pub fn of(history: History, layout: &Layout) -> Self {
        let workspace = &layout.workspace;
        let placed = |(path, digest): Version<WorkPath>| (workspace.join(path), digest);
        let moves =
            history.moves.into_iter().map(|((to, digest), (from, _))| (placed((to, digest)), placed((from, digest))));
        let edits = history.edits.into_iter().flat_map(|(note, edits)| {
            // If the note is a symlink, mdos edited its target.
            let real = resolve(&workspace.join(note));
            edits.into_iter().map(move |(after, (before, _))| ((real.clone(), after), (real.clone(), before)))
        });
        let written = history.written.iter().flat_map(|(path, all)| all.iter().map(|digest| (path.clone(), *digest)));
        Self {
            written: written.map(placed).collect(),
            removed: history.removed.into_keys().map(placed).collect(),
            derived: moves.chain(edits).collect(),
            leaves_out_large: !layout.ledger.object_layout.is_loose(),
        }
    }

    fn is_too_large(&self, path: &Path) -> bool {
        self.leaves_out_large && path.metadata().is_ok_and(|file| is_large(file.len()))
    }

    /// Whether the file is an artifact as mdos wrote it, and too large for Git.
    pub fn is_large_artifact(&self, path: &Path) -> bool {
        let first = self.written.range((path.to_owned(), Digest::ZERO)..).next();
        first.is_some_and(|(known, _)| known == path)
            && self.is_too_large(path)
            && Digest::of_file(path).is_ok_and(|now| self.written.contains(&(path.to_owned(), now)))
    }

    /// Whether mdos alone made all the difference between the last commit and the file as it is.
    pub fn is_own(&self, path: &Path, repository: &Repository) -> bool {
        let from = (path.to_owned(), Digest::default());
        let is_left_out = self.is_too_large(path);
        let known = [self.written.range(&from..).next().filter(|_| !is_left_out), self.removed.range(&from..).next()];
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
            !is_left_out && self.written.contains(version)
                || version != &now
                    && *digest == bases.entry(path).or_insert_with(|| committed(path)).unwrap_or(Digest::of(""))
        })
    }
}
