//! Finds the file on the machine that a job means by a path. The job can make this wrong, so it decides nothing by itself.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::Job;
use super::call::Call;
use crate::tmp::TMP;

pub struct Place {
    /// With links followed. It need not exist.
    pub path: PathBuf,
    /// If the path is missing from the job's own `/tmp`: the same path in the machine's.
    pub hidden: Option<PathBuf>,
}

impl Job {
    /// `folder` is the descriptor from which a relative path counts.
    pub(super) fn locate(&self, call: &Call, folder: i32, named: &Path) -> io::Result<Place> {
        let base = match folder {
            _ if named.is_absolute() => PathBuf::new(),
            libc::AT_FDCWD => fs::read_link(call.proc_file("cwd"))?,
            _ => fs::read_link(call.proc_file(format!("fd/{folder}")))?,
        };
        let whole = base.join(named);
        let root = rustix::fs::open(call.proc_file("root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let resolve = |existing: &Path| {
            let file = File::from(
                openat2(&root, existing, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT).ok()?,
            );
            let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
            Some(real.iter().chain(whole.strip_prefix(existing).ok()?).collect::<PathBuf>())
        };
        let seen = whole.ancestors().find_map(resolve).ok_or(Errno::NOENT)?;
        // A folder that is missing, and then `..`, would make a path seem to be where it is not.
        if seen.iter().any(|name| name == "..") {
            return Err(Errno::NOENT.into());
        }
        let Some(tmp) = &self.grants.tmp else { return Ok(Place { path: seen, hidden: None }) };
        let path = tmp.on_machine(&seen);
        Ok(Place { hidden: (seen.starts_with(TMP) && !path.exists()).then_some(seen), path })
    }
}
