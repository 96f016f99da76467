//! The limits that are kept by looking at a running job: its memory, its processes and the size of its stage.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use mdos_ledger::text::size;
use walkdir::WalkDir;

use super::family;
use crate::{Exit, Job};

pub const INTERVAL: Duration = Duration::from_millis(50);
/// After a slow look, as at a stage with many files, the next waits this many times as long.
const REST_FACTOR: u32 = 20;

pub struct Limits<'a> {
    job: &'a Job,
    stage: &'a Path,
    free_at_start: Option<u64>,
    memory_due: Instant,
    others_due: Instant,
}

impl<'a> Limits<'a> {
    pub fn of(job: &'a Job) -> Self {
        let stage = job.grants.as_ref().map_or(&job.folder, |grants| &grants.stage);
        let due = Instant::now() + INTERVAL;
        Self { job, stage, free_at_start: free_bytes(stage), memory_due: due, others_due: due }
    }

    /// Why the job must be killed, if it must. It looks only when the next look is due.
    pub fn exceeded(&mut self) -> Option<Exit> {
        if let Some(limit) = self.job.ram_bytes.filter(|_| Instant::now() >= self.memory_due) {
            if family::memory_bytes() > Some(limit) {
                return Some(Exit::OutOfMemory(limit));
            }
            self.memory_due = Instant::now() + INTERVAL;
        }
        let began = Some(Instant::now()).filter(|now| *now >= self.others_due)?;
        let used = self.too_many_processes().or_else(|| self.too_much_disk());
        self.others_due = Instant::now() + INTERVAL.max(began.elapsed() * REST_FACTOR);
        used.map(Exit::OverBudget)
    }

    fn too_many_processes(&self) -> Option<String> {
        let most = self.job.max_processes;
        family::has_more_processes_than(most)
            .then(|| format!("more processes at once than `budget.processes` allows, which is {most}"))
    }

    fn too_much_disk(&self) -> Option<String> {
        if let Some(most) = self.job.disk_bytes.filter(|most| holds_more_than(self.stage, *most)) {
            return Some(format!("more than {} of disk (`budget.disk`)", size(most)));
        }
        // The ledger is on the same disk, and must have room to record how the job ended.
        let free = free_bytes(self.stage).filter(|free| Some(free.saturating_mul(10)) < self.free_at_start)?;
        holds_more_than(self.stage, free)
            .then(|| format!("most of the disk's free space, of which {} is left", size(free)))
    }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|found| found.f_bavail.saturating_mul(found.f_frsize))
}

/// Counts blocks, so that a sparse file counts for what it takes. A file with several names is shared among them.
fn holds_more_than(folder: &Path, most: u64) -> bool {
    let mut bytes = 0;
    WalkDir::new(folder).into_iter().filter_map(|entry| entry.ok()?.metadata().ok()).any(|found| {
        bytes += found.blocks() * 512 / if found.is_dir() { 1 } else { found.nlink().max(1) };
        bytes > most
    })
}
