//! The processes of a job, on a system where only its process group can be followed.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::Leftovers;

pub fn own_program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn probe() -> io::Result<()> {
    Ok(())
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Always `None`: this system has no pidfd, so the caller must poll for the child's exit.
pub fn exit_fd(_: &Child) -> io::Result<Option<OwnedFd>> {
    Ok(None)
}

/// Kills the job's process group. Processes that left the group survive, and leftovers cannot be listed.
pub fn end_job(child: &mut Child, _: &Path, _: bool, _: bool) -> io::Result<(ExitStatus, Leftovers)> {
    // The child is not reaped yet, so its id still names its group and no other.
    let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
    Ok((child.wait()?, Leftovers::default()))
}

pub fn end_orphans() -> io::Result<()> {
    Ok(())
}

/// Always `None`: total memory cannot be measured here, so only the per-process limit applies.
pub fn memory_bytes() -> Option<u64> {
    None
}

/// Processes cannot be counted here.
pub fn has_more_processes_than(_most: u64) -> bool {
    false
}
