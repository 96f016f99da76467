//! Whether another program is still writing a file.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use mdos_ledger::disk;

/// Long enough for a save, and short enough not to hold up a cycle for a program that keeps its file open.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A file that is found open this long after a wait may have been closed meanwhile, so it is waited for again.
const FORGET_AFTER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writers {
    /// No process has the file open for writing, or it is not there.
    None,
    Some,
    /// The file is another user's, or its file system has no leases.
    Unknown,
}

impl Writers {
    pub fn of(path: &Path) -> Self {
        match disk::open(path).map(|file| mdos_connectors::has_writer(&file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Self::None,
            _ if disk::simulates_nfs() => Self::Unknown,
            // A file server such as Samba holds a write lease for its client.
            Err(error) if error.kind() == ErrorKind::WouldBlock => Self::Some,
            Ok(Some(true)) => Self::Some,
            Ok(Some(false)) => Self::None,
            Ok(None) | Err(_) => Self::Unknown,
        }
    }
}

/// Waits a moment for the writers of a file to close it. Returns whether none is known to be left.
pub fn wait_until_closed(path: &Path) -> bool {
    // Keep one deadline per path, so that a file which stays open is waited for once, not once per operation.
    static DEADLINES: Mutex<BTreeMap<PathBuf, Instant>> = Mutex::new(BTreeMap::new());
    let deadlines = || DEADLINES.lock().unwrap_or_else(PoisonError::into_inner);
    if Writers::of(path) == Writers::Some {
        deadlines().retain(|_, deadline| deadline.elapsed() < FORGET_AFTER);
        let deadline = Instant::now() + disk::writer_wait(CLOSE_TIMEOUT);
        let deadline = *deadlines().entry(path.to_owned()).or_insert(deadline);
        if !wait_while(deadline, || Writers::of(path) == Writers::Some) {
            return false;
        }
    }
    deadlines().remove(path);
    true
}

/// Like [`wait_until_closed`], but returns an error that names the file as `shown`.
pub fn require_closed(path: &Path, shown: &Path) -> io::Result<()> {
    if wait_until_closed(path) {
        return Ok(());
    }
    let cause = format!("another program has {} open for writing; close it there", shown.display());
    Err(io::Error::new(ErrorKind::ResourceBusy, cause))
}

/// Waits for a file that is about to be replaced to be saved. Without leases, a file that was just emptied is assumed
/// to be in mid-save.
pub fn require_saved(path: &Path) -> io::Result<()> {
    let is_just_emptied = || {
        let is_recent = |found: &std::fs::Metadata| age(found).is_some_and(|age| age < CLOSE_TIMEOUT);
        path.metadata().is_ok_and(|found| found.len() == 0 && is_recent(&found))
    };
    if is_just_emptied() && Writers::of(path) == Writers::Unknown {
        wait_while(Instant::now() + disk::writer_wait(CLOSE_TIMEOUT), is_just_emptied);
    }
    require_closed(path, path)
}

/// The time since a file was last written.
pub fn age(metadata: &std::fs::Metadata) -> Option<Duration> {
    metadata.modified().ok()?.elapsed().ok()
}

/// Polls until `is_busy` returns false. Returns whether that happened before `deadline`.
fn wait_while(deadline: Instant, is_busy: impl Fn() -> bool) -> bool {
    while is_busy() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}
