//! For `watch`: whether someone may still be typing in a file, and which changes were mdos's own.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Obsidian saves every two seconds while someone types, so a file that is quiet for longer is at rest.
pub const DEBOUNCE_PERIOD: Duration = Duration::from_secs(3);

/// What tells one version of a file from another.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersion {
    inode: u64,
    bytes: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl FileVersion {
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|found| Self {
            inode: found.ino(),
            bytes: found.len(),
            changed_seconds: found.ctime(),
            changed_nanoseconds: found.ctime_nsec(),
        })
    }
}

#[derive(Default)]
pub struct Debouncer {
    /// The version in which mdos left each file that it wrote, or `None` for a file that it moved away.
    own: Mutex<HashMap<PathBuf, Option<FileVersion>>>,
    has_unsettled_note: AtomicBool,
}

impl Debouncer {
    pub fn is_own(&self, path: &Path) -> bool {
        self.own.lock().unwrap_or_else(PoisonError::into_inner).get(path) == Some(&FileVersion::of(path))
    }

    pub fn is_settling(&self, path: &Path) -> bool {
        let age =
            |found: Metadata| found.modified().ok().map(|time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()));
        path.metadata().ok().and_then(age).is_some_and(|age| age < DEBOUNCE_PERIOD) && !self.is_own(path)
    }

    /// Calls `write`, and marks `paths` as changed by mdos, except those that someone was typing in just before.
    pub fn writing<T>(&self, mut paths: Vec<PathBuf>, write: impl FnOnce() -> T) -> T {
        paths.retain(|path| !self.is_settling(path));
        let written = write();
        paths.into_iter().for_each(|path| self.mark_as_own(path));
        written
    }

    pub fn mark_as_own(&self, path: PathBuf) {
        let stamp = FileVersion::of(&path);
        self.own.lock().unwrap_or_else(PoisonError::into_inner).insert(path, stamp);
    }

    pub fn has_unsettled_note(&self) -> bool {
        self.has_unsettled_note.load(Ordering::Relaxed)
    }

    pub fn set_unsettled_note(&self, has_one: bool) {
        self.has_unsettled_note.store(has_one, Ordering::Relaxed);
    }

    pub fn forget(&self) {
        self.own.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}
