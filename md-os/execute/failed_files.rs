//! Keeps for a while what a failed or unverified attempt made, so that a person can see what went wrong.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use mdos_ledger::event::Branch;
use mdos_ledger::{OperationId, WorkPath, disk};
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::is_hidden;
use walkdir::{DirEntry, WalkDir};

use super::{JobRunner, remove_tree};

pub const MAX_FILES: usize = 1000;
pub const MAX_BYTES: u64 = 64 << 20;
pub const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
const MAX_OPERATIONS: usize = 100;
const MAX_TOTAL_BYTES: u64 = 512 << 20;
const MAX_SEARCHED_ENTRIES: usize = 100_000;

/// The files of one operation's latest failed attempt.
pub struct FailedFiles {
    folder: PathBuf,
}

impl FailedFiles {
    pub fn of(layout: &Layout, operation: &OperationId) -> Self {
        Self { folder: layout.local.join("failed").join(operation.as_str()) }
    }

    /// Those of all operations, the newest first.
    pub fn all(layout: &Layout) -> Vec<Self> {
        let folders = disk::list(&layout.local.join("failed")).unwrap_or_default();
        let mut all: Vec<_> = folders.into_iter().map(|folder| Self { folder }).collect();
        all.sort_by_cached_key(|kept| std::cmp::Reverse(kept.since()));
        all
    }

    pub fn since(&self) -> Option<SystemTime> {
        self.folder.metadata().and_then(|found| found.modified()).ok()
    }

    /// The size is read from a file, so that pruning need not walk every folder.
    pub fn bytes(&self) -> u64 {
        fs::read_to_string(self.folder.join("size")).ok().and_then(|size| size.parse().ok()).unwrap_or_default()
    }

    pub fn place(&self, path: &WorkPath) -> PathBuf {
        self.folder.join("files").join(path)
    }

    /// Each file, with its size.
    pub fn list(&self) -> Vec<(WorkPath, u64)> {
        regular_files(&self.folder.join("files"), |_| true)
    }

    pub fn remove(&self) {
        remove_tree(&self.folder);
    }

    fn take(&self, work: &Path, files: &[(WorkPath, u64)]) -> io::Result<()> {
        for (path, _) in files {
            let place = self.place(path);
            DirBuilder::new().recursive(true).mode(0o700).create(place.parent().unwrap_or(&place))?;
            // A file in a folder that the job made read-only cannot be moved.
            fs::rename(work.join(path), &place).or_else(|_| fs::copy(work.join(path), &place).map(drop))?;
        }
        fs::write(self.folder.join("size"), files.iter().map(|(_, bytes)| bytes).sum::<u64>().to_string())
    }
}

impl JobRunner<'_> {
    /// The files that the job wrote in its working directory, as far as they fit the limits and hold no secret.
    pub fn made_files(&self) -> Vec<(WorkPath, u64)> {
        let work = self.stage.work();
        let outputs = &self.job.due.intent.contract.outputs;
        let is_near_output = |entry: &DirEntry| {
            let mut declared = outputs.iter().map(|output| work.join(&output.path));
            declared.any(|output| output.starts_with(entry.path()) || entry.path().starts_with(output))
        };
        let is_scratch = |entry: &DirEntry| is_hidden(entry.path()) || entry.file_name() == "node_modules";
        let mut files = regular_files(&work, |entry| !is_scratch(entry) || is_near_output(entry));
        files.sort_by_key(|(path, _)| !outputs.iter().any(|output| output.holds(path)));
        let mut made = Vec::new();
        let mut room = MAX_BYTES;
        for (path, bytes) in files {
            let file = work.join(&path);
            let staged = self.stage.inputs.get(&path).or(self.stage.templates.get(&path));
            if made.len() < MAX_FILES
                && bytes <= room
                && !staged.is_some_and(|digest| digest.is_of(&file))
                && self.refuse_secret(&path, Some(&file)).is_ok()
            {
                room -= bytes;
                made.push((path, bytes));
            }
        }
        made
    }

    /// Moves the bundle and the patch of the job's branch into the working directory, where the other files are.
    fn files_of_branch(&self) -> Vec<(WorkPath, u64)> {
        let take = |(name, _): (&str, _)| {
            let file = self.checkout.as_ref()?.file(name);
            let bytes = file.metadata().ok()?.len();
            let place = Some(self.stage.work().join(name)).filter(|place| place.symlink_metadata().is_err())?;
            fs::rename(file, place).ok()?;
            Some((WorkPath::new(name).ok()?, bytes))
        };
        self.branch().into_iter().flat_map(Branch::objects).filter_map(take).collect()
    }

    /// Moves what the job made out of its stage, and removes the oldest of what earlier failures left.
    pub fn keep_failed_files(&self) {
        let kept = FailedFiles::of(self.layout(), &self.job.due.operation);
        kept.remove();
        let mut files = self.made_files();
        files.extend(self.files_of_branch());
        if files.is_empty() {
            return;
        } else if let Err(error) = kept.take(&self.stage.work(), &files) {
            kept.remove();
            self.job.host.context.root.warn(&format!("what `{}` made is not kept: {error}", self.job.due.intent.id));
        }
        let mut total = 0;
        for (index, kept) in FailedFiles::all(self.layout()).iter().enumerate() {
            total += kept.bytes();
            let is_old = kept.since().and_then(|since| since.elapsed().ok()).is_some_and(|age| age > KEPT_FOR);
            if is_old || index >= MAX_OPERATIONS || total > MAX_TOTAL_BYTES {
                kept.remove();
            }
        }
    }
}

/// Links of both kinds are left out, since they could show a file that the job may not read.
fn regular_files(top: &Path, is_wanted: impl Fn(&DirEntry) -> bool) -> Vec<(WorkPath, u64)> {
    let walk = WalkDir::new(top).follow_root_links(false).min_depth(1).sort_by_file_name().into_iter();
    let describe = |entry: DirEntry| {
        let found = entry.metadata().ok().filter(|found| found.is_file() && found.nlink() == 1)?;
        Some((WorkPath::below(top, entry.path()).ok()?, found.len()))
    };
    walk.filter_entry(is_wanted).take(MAX_SEARCHED_ENTRIES).flatten().filter_map(describe).collect()
}
