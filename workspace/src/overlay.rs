//! Files that take the place of those on the disk: an editor's unsaved text, or the files of a Git revision. With one,
//! the usual scan and dry run say what a cycle would make of those files. A cycle itself never has one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mdos_ledger::{Digest, disk};

use crate::layout::resolve;

#[derive(Clone, Debug, Default)]
pub struct Overlay(Arc<BTreeMap<PathBuf, Replacement>>);

#[derive(Clone, Debug)]
pub enum Replacement {
    Bytes(Arc<[u8]>),
    /// Nothing is at this path, or below it.
    Absent,
}

/// The paths are absolute, with their links resolved.
impl FromIterator<(PathBuf, Replacement)> for Overlay {
    fn from_iter<T: IntoIterator<Item = (PathBuf, Replacement)>>(files: T) -> Self {
        Self(Arc::new(files.into_iter().collect()))
    }
}

impl Overlay {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What takes the place of `path`, or of the file that it links to.
    pub fn get(&self, path: &Path) -> Option<&Replacement> {
        if self.is_empty() {
            return None;
        }
        let at = |path: &Path| {
            let is_absent = |found: &&Replacement| matches!(found, Replacement::Absent);
            self.0.get(path).or_else(|| path.ancestors().filter_map(|above| self.0.get(above)).find(is_absent))
        };
        at(path).or_else(|| at(&resolve(path)))
    }

    pub fn hides(&self, path: &Path) -> bool {
        matches!(self.get(path), Some(Replacement::Absent))
    }

    /// Like [`resolve`], but it follows no link that the overlay hides.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let hidden_at = |above: &Path| {
            let place = resolve(above.parent()?).join(above.file_name()?);
            let rest = path.strip_prefix(above).ok()?;
            matches!(self.0.get(&place)?, Replacement::Absent).then(|| place.join(rest).components().collect())
        };
        path.ancestors().filter(|_| !self.is_empty()).filter_map(hidden_at).last().unwrap_or_else(|| resolve(path))
    }

    /// Like [`disk::read`].
    pub fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        match self.get(path) {
            None => disk::read(path, max_bytes),
            Some(Replacement::Bytes(bytes)) => disk::within(bytes.len() as u64, max_bytes).map(|_| bytes.to_vec()),
            Some(Replacement::Absent) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn digest(&self, path: &Path) -> io::Result<Digest> {
        if self.get(path).is_some() { self.read(path, u64::MAX).map(Digest::of) } else { Digest::of_file(path) }
    }

    /// The overlay's files at any depth in `folder`, which may be a link. Each path begins with `folder`.
    pub fn files_in(&self, folder: &Path) -> Vec<PathBuf> {
        if self.is_empty() {
            return Vec::new();
        }
        let real = resolve(folder);
        let below =
            self.0.range(real.clone()..).map_while(|(path, found)| Some((path.strip_prefix(&real).ok()?, found)));
        below.filter(|(_, found)| matches!(found, Replacement::Bytes(_))).map(|(path, _)| folder.join(path)).collect()
    }
}
