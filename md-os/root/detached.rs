//! Starts a cycle in a detached process, which outlives this one. Nobody reads its output, so the next `run-once` or
//! `watch` reports any outcomes that need a person.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use mdos_ledger::AgentName;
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
    let sharing = [flags.commit.then_some("--commit"), flags.sync.then_some("--sync")];
    let jobs = flags.jobs.map(|jobs| format!("--jobs={jobs}"));
    start(root, sharing.into_iter().flatten().chain(jobs.as_deref()), stderr)
}

/// Starts a cycle that runs only what `agent` has asked for.
pub fn start_cycle_for(root: &Path, agent: &AgentName) -> io::Result<()> {
    start(root, [format!("--agent={agent}").as_str()], Stdio::inherit())
}

fn start<'a>(root: &Path, flags: impl IntoIterator<Item = &'a str>, stderr: Stdio) -> io::Result<()> {
    let mut command = Command::new(mdos_connectors::supervisor::own_program()?);
    command.arg0("mdos").arg("-C").arg(root).args(["run-once", "--detached"]).args(flags);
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
