//! Confines a process before its first instruction: Landlock for files, seccomp for sockets, and where the kernel
//! allows them, namespaces for the network, other processes and the modes and times of files.

mod files;
mod leases;
mod mounts;
mod namespaces;
mod syscalls;

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use mdos_ledger::event::Enforced;
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

pub use leases::has_writer;
pub use namespaces::{add_loopback_address, isolate};

use crate::supervisor::NoSandbox;
use crate::{Grants, Isolation};

/// The Landlock ABI that first keeps signals inside the sandbox.
const ABI_SIGNALS: u32 = 6;
/// The first Landlock ABI that restricts Unix sockets that have a path.
const ABI_UNIX_SOCKETS: u32 = 9;

/// Converts the result of a system call that returns -1 and sets `errno` on failure.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn landlock_abi() -> io::Result<u32> {
    const CREATE_RULESET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes a null pointer and a zero size, and only returns a number.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, CREATE_RULESET_VERSION) };
    checked(abi).map(|abi| abi as u32)
}

/// What this kernel can enforce without namespaces, or why it cannot confine a job at all.
pub fn probe() -> Result<Enforced, NoSandbox> {
    let landlock_abi = landlock_abi().map_err(|cause| NoSandbox::Landlock(cause.to_string()))?;
    // SAFETY: this option takes no arguments, and only returns a number.
    if unsafe { libc::prctl(libc::PR_GET_SECCOMP) } < 0 {
        return Err(NoSandbox::Seccomp);
    }
    Ok(Enforced { landlock_abi, seccomp: true, signals: landlock_abi >= ABI_SIGNALS, namespaces: false })
}

/// Makes this process die with its supervisor, and marks inherited descriptors close-on-exec. Call it in the child,
/// between `fork` and `exec`.
pub fn bind_to_supervisor() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // SAFETY: the call takes plain numbers. It marks descriptors, and closes none that this process still uses.
    // A descriptor that cron or a shell left open would let the job bypass the sandbox.
    let marked = unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    // A kernel without `close_range` has no Landlock either, and so runs only unconfined jobs.
    checked(marked).map(drop).or_else(|error| if landlock_abi().is_ok() { Err(error) } else { Ok(()) })
}

/// Keeps the children of this process, which share its sandbox, out of its memory and its descriptors.
pub fn keep_private() -> io::Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Installs the seccomp `filter` permanently, for this thread and everything that it starts.
fn install_filter(filter: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads `program`, and as much of `filter` as there is.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) }).map(drop)
}

/// Makes `command` start confined, or not at all. Only a supervisor calls this, from its one thread.
pub fn confine(command: &mut Command, grants: &Grants, isolation: Isolation) -> io::Result<()> {
    let abi = landlock_abi()?;
    let is_isolated = isolation != Isolation::None;
    let ruleset = files::ruleset(grants, is_isolated)?;
    let has_sockets = isolation == Isolation::Full || grants.open_network;
    let filter = || syscalls::filter(abi, has_sockets, has_sockets && abi >= ABI_UNIX_SOCKETS);
    // Compiling a filter is the slowest step here. With full isolation every job has the same filter, and it blocks no
    // call that the supervisor makes, so the supervisor installs it once and the jobs inherit it.
    static IS_INHERITED: OnceLock<bool> = OnceLock::new();
    let is_inherited = isolation == Isolation::Full
        && abi >= syscalls::ABI_TRUNCATE
        && *IS_INHERITED.get_or_init(|| install_filter(&filter()).is_ok());
    let filter = (!is_inherited).then(filter);
    let mut mounts = is_isolated.then(|| mounts::Mounts::plan(grants, command.get_current_dir())).transpose()?;
    // Root keeps only its file capabilities, which Landlock limits. `no_new_privs` stops `exec` from restoring the
    // rest.
    let over_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let kept = if rustix::process::geteuid().is_root() {
        capabilities(None)?.permitted & over_files
    } else {
        CapabilitySet::empty()
    };
    let enter = move || {
        mounts.as_mut().map(mounts::Mounts::enter).transpose()?;
        set_no_new_privs(true)?;
        set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?;
        // SAFETY: the call takes plain numbers.
        checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
        filter.as_deref().map_or(Ok(()), install_filter)
    };
    // SAFETY: between `fork` and `exec` the closure makes only system calls: it neither allocates nor takes a lock.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
