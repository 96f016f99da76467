//! Starts a cycle in a detached process, which outlives this one. Nobody reads its output, so the next `run-once` or
//! `watch` reports any outcomes that need a person.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};

/// The flags of a `run-once` that has handed its work over.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CycleFlags {
    pub commit: bool,
    pub sync: bool,
    pub jobs: Option<usize>,
}

fn waiters() -> MutexGuard<'static, Vec<JoinHandle<()>>> {
    static WAITERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());
    WAITERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start_cycle(root: &Path, flags: CycleFlags, stderr: Stdio) -> io::Result<()> {
    let mut command = Command::new(mdos_connectors::supervisor::own_program()?);
    command.arg0("mdos").arg("-C").arg(root).args(["run-once", "--detached"]);
    command.args(flags.commit.then_some("--commit")).args(flags.sync.then_some("--sync"));
    command.args(flags.jobs.map(|jobs| format!("--jobs={jobs}")));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr);
    // The child gets its own process group, so that Ctrl-C on this process does not interrupt its jobs.
    let mut child = command.process_group(0).spawn()?;
    let mut waiters = waiters();
    waiters.retain(|waiter| !waiter.is_finished());
    waiters.push(std::thread::spawn(move || drop(child.wait())));
    Ok(())
}

/// Returns once the cycles that this process has started have ended.
pub fn wait_for_cycles() {
    let started = std::mem::take(&mut *waiters());
    started.into_iter().for_each(|waiter| drop(waiter.join()));
}
