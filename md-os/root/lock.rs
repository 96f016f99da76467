//! The root's lock. The kernel drops it with the last process that holds it, so it is never stale.

#![expect(clippy::disallowed_methods, reason = "the lock files are empty")]

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use mdos_ledger::{cache, disk};
use mdos_workspace::layout::Layout;

use super::{Notice, Notify, RescanSignal, Root, detached, shutdown};

pub struct Lock {
    _cycle: File,
    /// Shared with the supervisors, which outlive a killed cycle for as long as its jobs do.
    pub jobs: File,
    /// This field is last, so that it is dropped after both locks are released.
    _hand_over: Option<HandOver>,
}

/// A `run-once` that finds the lock taken leaves its work to the holder. A holder that is not a full cycle, such as
/// `gc`, `ask` or an agent's `run`, starts a cycle when it releases the lock.
struct HandOver {
    root: PathBuf,
    signal: RescanSignal,
    notify: Notify,
}

impl HandOver {
    fn of(root: &Root) -> Self {
        Self { root: root.layout.root.clone(), signal: RescanSignal::of(&root.layout), notify: root.notify }
    }
}

impl Drop for HandOver {
    fn drop(&mut self) {
        if let Some(flags) = self.signal.wanted_cycle()
            && !shutdown::is_requested()
            && let Err(error) = detached::start_cycle(&self.root, flags, Stdio::null())
        {
            (self.notify)(Notice::Warning(&format!(
                "due work is left to the next cycle, since none could be started: {error}"
            )));
        }
    }
}

impl Lock {
    /// Takes the root's lock. `None` if another process has it.
    pub fn try_take(root: &Root) -> io::Result<Option<Self>> {
        Ok(Self::try_take_for_all_work(&root.layout)?.map(|lock| Self { _hand_over: Some(HandOver::of(root)), ..lock }))
    }

    /// Like [`Self::try_take`], for a cycle that itself runs any work that is handed over to it.
    pub fn try_take_for_all_work(layout: &Layout) -> io::Result<Option<Self>> {
        cache::make_local(&layout.local).map_err(|error| disk::failed("make", &layout.local, &error))?;
        let lock = Self::try_take_in(&layout.local)?;
        Ok(lock.inspect(|_| layout.ledger.cache.keep(cache::CacheMode::Always)))
    }

    /// Takes the lock in any folder, such as a worker's. `None` if another process has it.
    pub fn try_take_in(folder: &Path) -> io::Result<Option<Self>> {
        let cycle = open(folder, "lock")?;
        match cycle.try_lock() {
            Ok(()) => Self::after_jobs(folder, cycle).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(disk::failed("lock", folder, &error)),
        }
    }

    /// Blocks until it has the lock, for a command that needs exclusive access to the root.
    pub fn wait_for(root: &Root) -> io::Result<Self> {
        let layout = &root.layout;
        if Self::is_held(layout) {
            (root.notify)(Notice::WaitingForLock);
        }
        cache::make_local(&layout.local).map_err(|error| disk::failed("make", &layout.local, &error))?;
        let cycle = open(&layout.local, "lock")?;
        cycle.lock()?;
        layout.ledger.cache.keep(cache::CacheMode::Always);
        Self::after_jobs(&layout.local, cycle).map(|lock| Self { _hand_over: Some(HandOver::of(root)), ..lock })
    }

    fn after_jobs(folder: &Path, cycle: File) -> io::Result<Self> {
        let jobs = open(folder, "jobs")?;
        jobs.lock()?;
        Ok(Self { _cycle: cycle, jobs, _hand_over: None })
    }

    /// Probes the jobs lock. Probing the main lock, even briefly, could make a starting cycle find it taken.
    pub fn is_held(layout: &Layout) -> bool {
        File::open(layout.local.join("jobs"))
            .is_ok_and(|jobs| matches!(jobs.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

fn open(folder: &Path, name: &str) -> io::Result<File> {
    let path = folder.join(name);
    File::options().append(true).create(true).open(&path).map_err(|error| disk::failed("open", &path, &error))
}
