//! The system calls that confine a job or query the kernel. This is the only `unsafe` code in mdos.
#![allow(unsafe_code)]

// The seccomp filter has to know the CPU's system calls.
#[cfg_attr(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")), path = "linux/mod.rs")]
#[cfg_attr(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))), path = "absent.rs")]
mod system;

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit, setsid};

pub use system::has_writer;
pub(crate) use system::{Sandbox, keep_private, probe};

/// The signals that end a cycle, which a supervisor must outlive.
const ENDING_SIGNALS: [libc::c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// What every job gets, confined or not: a session of its own, and its limits.
pub(crate) fn detach(command: &mut Command, ram_bytes: Option<u64>) {
    let limit = |resource, bytes| {
        let bytes = Some(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX).min(bytes));
        setrlimit(resource, Rlimit { current: bytes, maximum: bytes })
    };
    let enter = move || {
        setsid()?;
        set_ending_signals(libc::SIG_DFL);
        // A core file would hold the job's secrets.
        limit(Resource::Core, 0)?;
        ram_bytes.map(|bytes| limit(Resource::Data, bytes)).transpose()?;
        system::bind_to_supervisor()
    };
    // SAFETY: between `fork` and `exec` the closure makes only system calls: it neither allocates nor takes a lock.
    unsafe { command.pre_exec(enter) };
}

/// Ignores the signals that end a cycle, so that the supervisor survives them and can kill the job.
pub(crate) fn outlive_cycle() {
    set_ending_signals(libc::SIG_IGN);
}

fn set_ending_signals(action: libc::sighandler_t) {
    for signal in ENDING_SIGNALS {
        // SAFETY: both callers pass `SIG_DFL` or `SIG_IGN`, so no code of ours ever runs as a handler.
        unsafe { libc::signal(signal, action) };
    }
}
