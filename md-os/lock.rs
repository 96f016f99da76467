//! The root's lock. The kernel drops it with the last process that holds it, so it is never stale.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use jiff::Timestamp;
use mdos_ledger::{cache, disk};
use mdos_workspace::layout::Layout;

use crate::detached::{self, CycleFlags};
use crate::{halt, term};

pub struct Lock {
    _cycle: File,
    /// Shared with the wardens, which outlive a killed cycle for as long as its jobs do.
    pub jobs: File,
    /// It is last, so that it is dropped once both locks are released.
    _hand_over: Option<HandOver>,
}

/// A `run-once` that finds the lock taken leaves its work to the holder. A holder that is no full cycle, such as `gc`,
/// `ask` or an agent's `run`, starts one when it lets go.
struct HandOver {
    root: PathBuf,
    bell: Bell,
}

impl HandOver {
    fn of(layout: &Layout) -> Self {
        Self { root: layout.root.clone(), bell: Bell::of(layout) }
    }
}

impl Drop for HandOver {
    fn drop(&mut self) {
        if let Some(flags) = self.bell.wanted_cycle()
            && !halt::is_asked()
            && let Err(error) = detached::start_cycle(&self.root, flags, Stdio::null())
        {
            term::warn(&format!("due work is left to the next cycle, since none could be started: {error}"));
        }
    }
}

impl Lock {
    /// `None` if another process has it.
    pub fn try_take(layout: &Layout) -> io::Result<Option<Self>> {
        Ok(Self::try_take_for_all_work(layout)?.map(|lock| Self { _hand_over: Some(HandOver::of(layout)), ..lock }))
    }

    /// The same for a cycle that itself runs whatever is handed to it.
    pub fn try_take_for_all_work(layout: &Layout) -> io::Result<Option<Self>> {
        cache::make_local(&layout.local).map_err(|error| disk::failed("make", &layout.local, &error))?;
        let lock = Self::try_take_in(&layout.local)?;
        Ok(lock.inspect(|_| layout.ledger.cache.keep(cache::Keeping::Always)))
    }

    /// The same for any folder, such as a worker's.
    pub fn try_take_in(folder: &Path) -> io::Result<Option<Self>> {
        let cycle = open(folder, "lock")?;
        match cycle.try_lock() {
            Ok(()) => Self::after_jobs(folder, cycle).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(disk::failed("lock", folder, &error)),
        }
    }

    pub fn wait_for(layout: &Layout) -> io::Result<Self> {
        cache::make_local(&layout.local).map_err(|error| disk::failed("make", &layout.local, &error))?;
        let cycle = open(&layout.local, "lock")?;
        cycle.lock()?;
        layout.ledger.cache.keep(cache::Keeping::Always);
        Self::after_jobs(&layout.local, cycle).map(|lock| Self { _hand_over: Some(HandOver::of(layout)), ..lock })
    }

    fn after_jobs(folder: &Path, cycle: File) -> io::Result<Self> {
        let jobs = open(folder, "jobs")?;
        jobs.lock()?;
        Ok(Self { _cycle: cycle, jobs, _hand_over: None })
    }

    /// Asks the lock of the jobs, since a glance at the other would turn a starting cycle away.
    pub fn is_held(layout: &Layout) -> bool {
        File::open(layout.local.join("jobs"))
            .is_ok_and(|jobs| matches!(jobs.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

fn open(folder: &Path, name: &str) -> io::Result<File> {
    let path = folder.join(name);
    File::options().append(true).create(true).open(&path).map_err(|error| disk::failed("open", &path, &error))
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

    /// Also asks the holder of the lock to see that all due work runs, in a cycle with these flags.
    pub fn ring_for_all_work(&self, now: Option<Timestamp>, flags: CycleFlags) -> io::Result<()> {
        let mark = self.all_work_mark();
        fs::write(&mark, serde_json::to_vec(&flags)?).map_err(|error| disk::failed("write", &mark, &error))?;
        self.ring(now)
    }

    pub fn is_ringing(&self) -> bool {
        self.0.is_file()
    }

    fn all_work_mark(&self) -> PathBuf {
        self.0.with_extension("all")
    }

    fn wanted_cycle(&self) -> Option<CycleFlags> {
        let bytes = fs::read(self.all_work_mark()).ok()?;
        Some(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    /// For a cycle that runs all the work that its next scan finds.
    pub fn answer_for_all_work(&self) -> Option<Ring> {
        let was_wanted = fs::remove_file(self.all_work_mark()).is_ok();
        self.answer().or(was_wanted.then_some(Ring { now: None }))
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
