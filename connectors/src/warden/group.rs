//! The processes of a job, on a system where only its process group can be followed.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Child;

pub fn own_program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn probe() -> io::Result<()> {
    Ok(())
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// No descriptor tells of a process's end here, so its watcher looks now and then.
pub fn end_signal(_: &Child) -> io::Result<Option<OwnedFd>> {
    Ok(None)
}

/// The watcher has ended the job's group. What left that group is out of reach.
pub fn end_descendants(_: crate::Isolation) -> io::Result<()> {
    Ok(())
}

pub fn end_orphans() -> io::Result<()> {
    Ok(())
}

/// Only the limit on each process holds here.
pub fn memory_bytes() -> Option<u64> {
    None
}
