//! A commit or a push that is put off is no news, unless that goes on.

#![expect(clippy::disallowed_methods, reason = "to lose this file only starts the day anew")]

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use mdos_ledger::disk;
use mdos_workspace::layout::Layout;

const PATIENCE: Duration = Duration::from_hours(24);
/// A file with the first cause, and that time.
pub struct Delay(PathBuf);

impl Delay {
    pub fn of(layout: &Layout) -> Self {
        Self(layout.local.join("put-off"))
    }

    /// Losing this only starts the day anew.
    pub fn note(&self, cause: Option<&String>) {
        let _ = match cause {
            Some(_) if self.0.exists() => Ok(()),
            Some(cause) => fs::write(&self.0, cause),
            None => fs::remove_file(&self.0),
        };
    }

    pub fn overdue(&self) -> Option<String> {
        self.0.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|age| *age > PATIENCE)?;
        Some(format!("for more than a day, {}", String::from_utf8_lossy(&disk::read(&self.0, 1 << 16).ok()?)))
    }
}
