//! How one process asks the running cycle to scan again: by a file in `.mdos/`.

#![expect(clippy::disallowed_methods, reason = "a signal is for a running process")]

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use jiff::Timestamp;
use mdos_ledger::disk;
use mdos_workspace::layout::Layout;

use super::detached::CycleFlags;

pub struct RescanSignal(PathBuf);

/// A signal that a cycle has taken.
#[derive(Default)]
pub struct Rescan {
    /// The sender's `--now`.
    pub now: Option<Timestamp>,
}

impl RescanSignal {
    pub fn of(layout: &Layout) -> Self {
        Self(layout.local.join("rescan"))
    }

    /// `now` is the sender's `--now`.
    pub fn send(&self, now: Option<Timestamp>) -> io::Result<()> {
        // Threads of one server may send at once.
        static SENT: AtomicU64 = AtomicU64::new(0);
        let draft = self.0.with_extension(format!("{}-{}", std::process::id(), SENT.fetch_add(1, Ordering::Relaxed)));
        let sent = fs::write(&draft, now.map(|now| now.to_string()).unwrap_or_default())
            .and_then(|()| fs::rename(&draft, &self.0));
        sent.map_err(|error| disk::failed("write", &self.0, &error))
    }

    /// Like [`Self::send`], and also asks the lock holder to make sure that all due work runs, with these flags.
    pub fn send_for_all_work(&self, now: Option<Timestamp>, flags: CycleFlags) -> io::Result<()> {
        let file = self.all_work_file();
        fs::write(&file, serde_json::to_vec(&flags)?).map_err(|error| disk::failed("write", &file, &error))?;
        self.send(now)
    }

    pub fn is_pending(&self) -> bool {
        self.0.is_file()
    }

    /// The flags of the cycle that a sender has asked for, if one has.
    pub(super) fn wanted_cycle(&self) -> Option<CycleFlags> {
        let bytes = fs::read(self.all_work_file()).ok()?;
        Some(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    /// Like [`Self::take`], and also takes any request to run all due work. Only a full cycle may call this.
    pub fn take_for_all_work(&self) -> Option<Rescan> {
        let was_wanted = fs::remove_file(self.all_work_file()).is_ok();
        self.take().or(was_wanted.then(Rescan::default))
    }

    pub fn take(&self) -> Option<Rescan> {
        let taken = self.0.with_extension("taken");
        fs::rename(&self.0, &taken).ok()?;
        Some(Rescan { now: fs::read_to_string(taken).ok().and_then(|text| text.parse().ok()) })
    }

    fn all_work_file(&self) -> PathBuf {
        self.0.with_extension("all")
    }
}
