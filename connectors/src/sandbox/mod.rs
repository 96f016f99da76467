//! Confines a process before its first instruction: Landlock for files and signals, seccomp for sockets.
#![allow(unsafe_code)]

mod files;
mod syscalls;

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use mdos_ledger::event::Enforced;
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

use crate::Grants;

/// The Landlock ABI that first keeps signals inside the sandbox.
const ABI_SIGNALS: u32 = 6;
/// The signals that end a cycle, which a warden must outlive.
const ENDING_SIGNALS: [libc::c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// What this kernel can enforce, or why it cannot confine a job at all.
pub fn probe() -> Result<Enforced, String> {
    const CREATE_RULESET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes a null pointer and a zero size, and only returns a number.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, CREATE_RULESET_VERSION) };
    let Ok(landlock_abi @ 1..) = u32::try_from(abi) else {
        let cause = io::Error::last_os_error();
        return Err(format!(
            "this kernel offers no Landlock ({cause}); mdos needs Linux 5.13 or later, with `landlock` in `lsm=`"
        ));
    };
    // SAFETY: this option takes no arguments, and only returns a number.
    if unsafe { libc::prctl(libc::PR_GET_SECCOMP) } < 0 {
        return Err("this kernel offers no seccomp".into());
    }
    // A job's processes are found there, and another namespace's numbers would name strangers.
    if !std::fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string()) {
        return Err("/proc does not show this PID namespace; mount a `proc` of its own there".into());
    }
    Ok(Enforced { landlock_abi, seccomp: true, signals: landlock_abi >= ABI_SIGNALS })
}

/// Makes `command` start confined, or not at all.
pub(crate) fn confine(command: &mut Command, grants: &Grants) -> io::Result<()> {
    let abi = probe().map_err(io::Error::other)?.landlock_abi;
    let ruleset = files::ruleset(grants)?;
    let filter = syscalls::filter(abi);
    // Root keeps only its say over files, which Landlock bounds. `no_new_privs` stops `exec` from restoring the rest.
    let kept =
        capabilities(None)?.permitted & (CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER);
    let enter = move || {
        setsid()?;
        set_no_new_privs(true)?;
        set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        set_ending_signals(libc::SIG_DFL);
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // SAFETY: these calls take plain numbers, but for `program`, which the kernel only reads. It points into
        // `filter`, which this closure owns.
        let failed = unsafe {
            // A descriptor that cron or a shell left open would be a way round every rule.
            libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0
                || libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) != 0
                || libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: between `fork` and `exec` the closure makes only system calls: it neither allocates nor takes a lock.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Lets this process live through whatever politely ends the cycle, so that it is left to end the job.
pub(crate) fn outlive_cycle() {
    set_ending_signals(libc::SIG_IGN);
}

fn set_ending_signals(action: libc::sighandler_t) {
    for signal in ENDING_SIGNALS {
        // SAFETY: both callers pass `SIG_DFL` or `SIG_IGN`, so no code of ours ever runs as a handler.
        unsafe { libc::signal(signal, action) };
    }
}
