//! The root's lock. The kernel drops it with the last process that holds it, so it is never stale.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use mdos_ledger::{cache, disk};
use mdos_workspace::layout::Layout;

pub struct Lock {
    _cycle: File,
    /// Shared with the wardens, which outlive a killed cycle for as long as its jobs do.
    pub jobs: File,
}

impl Lock {
    /// `None` if a cycle is running.
    pub fn try_take(layout: &Layout) -> io::Result<Option<Self>> {
        let cycle = open(layout, "lock")?;
        match cycle.try_lock() {
            Ok(()) => Self::after_jobs(layout, cycle).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(disk::failed("lock", &layout.local, &error)),
        }
    }

    pub fn wait_for(layout: &Layout) -> io::Result<Self> {
        let cycle = open(layout, "lock")?;
        cycle.lock()?;
        Self::after_jobs(layout, cycle)
    }

    fn after_jobs(layout: &Layout, cycle: File) -> io::Result<Self> {
        let jobs = open(layout, "jobs")?;
        jobs.lock()?;
        layout.ledger.cache.keep(cache::Keeping::Always);
        Ok(Self { _cycle: cycle, jobs })
    }

    /// Asks the lock of the jobs, since a glance at the other would turn a starting cycle away.
    pub fn is_held(layout: &Layout) -> bool {
        File::open(layout.local.join("jobs"))
            .is_ok_and(|jobs| matches!(jobs.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

fn open(layout: &Layout, name: &str) -> io::Result<File> {
    let path = layout.local.join(name);
    let opened = cache::make_local(&layout.local).and_then(|()| File::options().append(true).create(true).open(&path));
    opened.map_err(|error| disk::failed("open", &path, &error))
}

/// How one process asks the running cycle to scan again.
pub struct Bell(PathBuf);

impl Bell {
    pub fn of(layout: &Layout) -> Self {
        Self(layout.local.join("rescan"))
    }

    /// `now` is the ringer's `--now`.
    pub fn ring(&self, now: Option<Timestamp>) -> io::Result<()> {
        let draft = self.0.with_extension(std::process::id().to_string());
        let rung = fs::write(&draft, now.map(|now| now.to_string()).unwrap_or_default())
            .and_then(|()| fs::rename(&draft, &self.0));
        rung.map_err(|error| disk::failed("write", &self.0, &error))
    }

    pub fn is_ringing(&self) -> bool {
        self.0.is_file()
    }

    pub fn answer(&self) -> Option<Ring> {
        let taken = self.0.with_extension("taken");
        fs::rename(&self.0, &taken).ok()?;
        Some(Ring { now: fs::read_to_string(taken).ok().and_then(|text| text.parse().ok()) })
    }
}

pub struct Ring {
    pub now: Option<Timestamp>,
}
