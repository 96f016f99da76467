//! Tracks postponed commits and syncs, which are recorded as a problem only after a day.

#![expect(clippy::disallowed_methods, reason = "to lose this file only starts the day anew")]

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use mdos_ledger::disk;
use mdos_workspace::layout::Layout;

const MAX_DELAY: Duration = Duration::from_hours(24);
/// A file that holds the cause of the first postponement. Its mtime is when the delay began.
pub struct Delay(PathBuf);

impl Delay {
    pub fn of(layout: &Layout) -> Self {
        Self(layout.local.join("put-off"))
    }

    /// Records a delay, or clears it on `None`. Errors are ignored: losing the file only restarts the 24 hours.
    pub fn note(&self, cause: Option<&String>) {
        let _ = match cause {
            Some(_) if self.0.exists() => Ok(()),
            Some(cause) => fs::write(&self.0, cause),
            None => fs::remove_file(&self.0),
        };
    }

    pub fn overdue(&self) -> Option<String> {
        self.0.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|age| *age > MAX_DELAY)?;
        Some(format!("for more than a day, {}", String::from_utf8_lossy(&disk::read(&self.0, 1 << 16).ok()?)))
    }
}
