//! Works out the change set of a job with `edits`, from its files before and after.

pub mod merge;
mod proposals;

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::event::{Change, FileAction};
use mdos_ledger::{Digest, WorkPath};

pub use proposals::{NoteVersions, proposals_in_edits, proposals_in_output};

use crate::paths::FileDigests;

/// A line that more new files have is one of a template, and does not show which of them a file has become.
const MAX_FILES_OF_LINE: usize = 20;

/// The files that a job may change.
#[derive(Default)]
pub struct StagedFiles {
    /// As they were copied from the workspace.
    pub before: FileDigests,
    /// The periodic notes that did not exist, as their templates made them.
    pub templates: FileDigests,
    pub after: FileDigests,
    pub executable: BTreeSet<WorkPath>,
}

/// The old path of each file that has moved, by its new path.
pub type Origins = BTreeMap<WorkPath, WorkPath>;

/// The digests of a file's lines.
pub type LineSet = BTreeSet<Digest>;

fn name(path: &WorkPath) -> &str {
    path.as_str().rsplit('/').next().unwrap_or_default()
}

impl StagedFiles {
    /// Pairs each file that is gone with a new one that has the same bytes, else the same name, else most of its lines.
    /// `lines` gives a file's lines before the job if the path is gone, and after it otherwise.
    pub fn origins(&self, lines: impl Fn(&WorkPath) -> LineSet) -> Origins {
        let mut gone: BTreeSet<_> = self.before.keys().filter(|path| !self.after.contains_key(path)).collect();
        let is_new = |path: &&WorkPath| !self.before.contains_key(path) && !self.templates.contains_key(path);
        let mut new: Vec<_> = self.after.keys().filter(is_new).collect();
        let mut origins = Origins::new();
        for (by_bytes, by_name) in [(true, true), (true, false), (false, true)] {
            let key = |files: &FileDigests, path| (by_bytes.then(|| files[path]), by_name.then(|| name(path)));
            let mut waiting = BTreeMap::<_, Vec<_>>::new();
            gone.iter().rev().for_each(|old| waiting.entry(key(&self.before, *old)).or_default().push(*old));
            new.retain(|path| {
                let old = waiting.get_mut(&key(&self.after, *path)).and_then(Vec::pop);
                origins.extend(old.map(|old| ((*path).clone(), old.clone())));
                old.is_none_or(|old| !gone.remove(old))
            });
        }
        if gone.is_empty() {
            return origins;
        }
        let new: BTreeMap<_, _> = new.into_iter().map(|path| (path, lines(path))).collect();
        let mut files_of_line = BTreeMap::<_, Vec<_>>::new();
        for (path, lines) in &new {
            lines.iter().for_each(|line| files_of_line.entry(line).or_default().push(*path));
        }
        files_of_line.retain(|_, files| files.len() <= MAX_FILES_OF_LINE);
        for old in gone {
            let own = lines(old);
            let mut shared = BTreeMap::<&WorkPath, usize>::new();
            for path in own.iter().filter_map(|line| files_of_line.get(line)).flatten() {
                *shared.entry(path).or_default() += 1;
            }
            let likeliest =
                shared.into_iter().filter(|(path, _)| !origins.contains_key(path)).max_by_key(|(_, lines)| *lines);
            if let Some((path, _)) = likeliest.filter(|(path, _)| 2 * new[path].intersection(&own).count() > own.len())
            {
                origins.insert(path.clone(), old.clone());
            }
        }
        origins
    }

    /// The steps, ordered so that a file is deleted only after all others are written.
    pub fn changes(&self, origins: &Origins) -> Vec<Change> {
        let mut changes = Vec::new();
        for (path, &sha256) in &self.after {
            let mut add = |action| changes.push(Change::new(path.clone(), action));
            let origin = origins.get(path);
            if let Some(from) = origin {
                add(FileAction::Move { from: from.clone(), sha256: self.before[from] });
            }
            let template = self.templates.get(path).copied();
            match self.before.get(origin.unwrap_or(path)) {
                Some(&before) if before != sha256 => add(FileAction::Edit { before, sha256 }),
                None if template != Some(sha256) => {
                    add(FileAction::Create { sha256, template, executable: self.executable.contains(path), mode: None })
                }
                _ => {}
            }
        }
        let moved: BTreeSet<_> = origins.values().collect();
        let deleted = self.before.iter().filter(|(path, _)| !self.after.contains_key(path) && !moved.contains(path));
        let deletion = |(path, &before): (&WorkPath, _)| {
            Change::new(path.clone(), FileAction::Delete { before, template: None, mode: None })
        };
        changes.extend(deleted.map(deletion));
        changes
    }
}

/// `files` as they are once the changes are made.
pub fn applied(mut files: FileDigests, changes: &[Change]) -> FileDigests {
    for change in changes {
        let moved = change.vacated().and_then(|path| files.remove(path)).filter(|_| change.moved_from().is_some());
        files.extend(change.new_object().or(moved).map(|digest| (change.path.clone(), digest)));
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_set_tells_moves_from_deletions() {
        for (before, after, expected) in [
            ("a=1", "a=1", ""),
            ("a=1 b=2", "a=3 c=4", "edited a, created c, deleted b"),
            ("a=1", "b=1", "moved a to b"),
            ("x/a=1 x/b=1", "y/b=1 z/a=1", "moved x/b to y/b, moved x/a to z/a"),
            ("x/a=1", "y/a=2", "moved x/a to y/a, edited y/a"),
            ("a=123", "b=0124 c=9", "moved a to b, edited b, created c"),
            ("a=12", "b=13", "created b, deleted a"),
            ("a=1", "a=1 b=1", "created b"),
        ] {
            let texts = |files: &'static str| files.split(' ').filter_map(|file| file.split_once('='));
            let digests =
                |files| texts(files).map(|(path, text)| (WorkPath::new(path).unwrap(), Digest::of(text))).collect();
            let files = StagedFiles {
                before: digests(before),
                after: digests(after),
                templates: FileDigests::new(),
                executable: BTreeSet::new(),
            };
            let lines = |path: &WorkPath| {
                let (_, text) = texts(after).chain(texts(before)).find(|(name, _)| *name == path.as_str()).unwrap();
                text.bytes().map(|line| Digest::of([line])).collect()
            };
            let changes = files.changes(&files.origins(lines));
            assert_eq!(changes.iter().map(Change::to_string).collect::<Vec<_>>().join(", "), expected);
            assert_eq!(applied(files.before.clone(), &changes), files.after);
        }
    }
}
