//! The paths that a plan depends on. While none of them changes, an idle cycle need not plan again.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The list is `None` while nobody is recording, and once the plan depends on something that no file stamp shows.
#[derive(Default)]
pub struct Dependencies(Mutex<Option<Vec<PathBuf>>>);

impl Dependencies {
    pub fn start_recording(&self) {
        *self.paths() = Some(Vec::new());
    }

    pub fn is_recording(&self) -> bool {
        self.paths().is_some()
    }

    /// Notes that the plan depends on what is, or is not, at `path`.
    pub fn add(&self, path: &Path) {
        if let Some(paths) = &mut *self.paths() {
            paths.push(path.to_owned());
        }
    }

    /// Notes that the plan depends on more than files, so it must not be cached.
    pub fn invalidate(&self) {
        *self.paths() = None;
    }

    pub fn take(&self) -> Option<Vec<PathBuf>> {
        self.paths().take()
    }

    fn paths(&self) -> MutexGuard<'_, Option<Vec<PathBuf>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
