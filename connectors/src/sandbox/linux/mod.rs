//! Confines a process before its first instruction: Landlock for files, seccomp for sockets, and where the kernel
//! allows them, namespaces for the network, other processes and the modes and times of files.
//!
//! A supervisor has three threads. One has the seccomp filter, and only starts jobs, which inherit it. One is the broker,
//! to which the filter passes the calls that it cannot judge. The first thread watches the job.

mod broker;
mod files;
mod leases;
mod mounts;
mod namespaces;
mod syscalls;
mod system_copies;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use mdos_ledger::event::Enforced;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

use broker::{Broker, Brokering};
pub use leases::has_writer;

use crate::supervisor::NoSandbox;
use crate::{Blocked, Grants, Profile};

/// The Landlock ABI that first keeps signals inside the sandbox.
const ABI_SIGNALS: u32 = 6;
/// The first Landlock ABI that restricts Unix sockets that have a path.
const ABI_UNIX_SOCKETS: u32 = 9;

const OVER_FILES: CapabilitySet = CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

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

/// Keeps the children of this process, which share its sandbox, out of its memory and its descriptors. Without namespaces
/// that keeps the broker out too, so the process can then no longer connect.
pub fn keep_private() -> io::Result<()> {
    // SAFETY: the call takes plain numbers.
    checked(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0usize, syscalls::KEEP_PRIVATE as usize) }.into()).map(drop)
}

/// Installs the seccomp `filter` permanently, for this thread and everything that it starts.
fn install_filter(filter: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads `program`, and as much of `filter` as there is.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) })
}

/// Installs the filter that passes calls to the broker, and returns the descriptor on which they arrive.
fn install_brokered(profile: Profile, abi: u32, brokering: Brokering) -> io::Result<OwnedFd> {
    let filter = syscalls::filter(profile, abi, Some(brokering));
    let with_listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // Since Linux 5.19, a signal need not interrupt a call that the broker is already making.
    let listener = install_filter(&filter, with_listener | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| install_filter(&filter, with_listener))
        .map_err(|error| io::Error::other(format!("seccomp cannot pass calls to a supervisor here: {error}")))?;
    // SAFETY: with that flag the call returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// Leaves this thread only those of its capabilities that are in `kept`.
fn keep_capabilities(kept: CapabilitySet) -> io::Result<()> {
    let kept = capabilities(None)?.permitted & kept;
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}

/// The confinement that a supervisor gives its jobs.
pub struct Sandbox {
    profile: Profile,
    abi: u32,
    has_own_terminals: bool,
    /// Or why there is none.
    broker: Result<Arc<Broker>, String>,
    to_start: Sender<Command>,
    started: Receiver<io::Result<Child>>,
}

impl Sandbox {
    /// The caller must have only one thread. With a PID namespace this forks, and returns only in the child.
    pub fn set_up(profile: Profile) -> io::Result<Self> {
        let abi = landlock_abi()?;
        profile.namespaces.then(|| namespaces::isolate(profile)).transpose()?;
        let has_own_terminals = profile.namespaces && namespaces::mount_terminals().is_ok();
        let brokering = Brokering::choose(profile, abi);

        let (to_start, commands) = channel::<Command>();
        let (send_started, started) = channel();
        let (send_installed, installed) = channel();
        let install = move || {
            set_no_new_privs(true)?;
            let brokered = brokering.and_then(|brokering| Ok((brokering, install_brokered(profile, abi, brokering)?)));
            brokered.is_err().then(|| install_filter(&syscalls::filter(profile, abi, None), 0)).transpose()?;
            io::Result::Ok(brokered)
        };
        std::thread::Builder::new().spawn(move || {
            let _ = send_installed.send(install());
            for mut command in commands {
                let child = command.spawn();
                // The command holds the job's ends of its pipes.
                drop(command);
                let _ = send_started.send(child);
            }
        })?;
        let broker = match installed.recv().map_err(io::Error::other)?? {
            Ok((brokering, listener)) => Ok(Broker::start(listener, profile, brokering)?),
            Err(error) => Err(error.to_string()),
        };
        Ok(Self { profile, abi, has_own_terminals, broker, to_start, started })
    }

    pub fn lacks_broker(&self) -> Option<String> {
        self.broker.as_ref().err().cloned()
    }

    /// A socket that gets the next job's connections to `address`.
    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let listener = if self.profile.has_own_network() {
            namespaces::add_loopback_address(address.ip()).and_then(|()| TcpListener::bind(address))?
        } else {
            TcpListener::bind("127.0.0.1:0")?
        };
        let real = listener.local_addr()?;
        self.broker.iter().for_each(|broker| broker.add_route(if address.port() == 0 { real } else { address }, real));
        Ok(listener)
    }

    /// Starts `command` confined, or not at all. The inner error is that of the start itself.
    pub fn spawn(&self, mut command: Command, grants: &Grants) -> io::Result<io::Result<Child>> {
        let ruleset = files::ruleset(grants, self.profile, self.has_own_terminals)?;
        let folder = command.get_current_dir().unwrap_or("/".as_ref());
        let mut mounts = self.profile.namespaces.then(|| mounts::Mounts::plan(grants, folder)).transpose()?;
        let filter = (self.abi < syscalls::ABI_TRUNCATE).then(syscalls::against_truncation);
        self.broker.iter().for_each(|broker| broker.begin_job(grants, folder));
        // Root keeps only its file capabilities, which Landlock limits. `no_new_privs` stops `exec` from restoring the
        // rest.
        let kept = if rustix::process::geteuid().is_root() { OVER_FILES } else { CapabilitySet::empty() };
        let enter = move || {
            mounts.as_mut().map(mounts::Mounts::enter).transpose()?;
            keep_capabilities(kept)?;
            // SAFETY: the call takes plain numbers.
            checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
            filter.as_deref().map(|filter| install_filter(filter, 0)).transpose().map(drop)
        };
        // SAFETY: between `fork` and `exec` the closure makes only system calls: it neither allocates nor takes a lock.
        unsafe { command.pre_exec(enter) };
        self.to_start.send(command).map_err(|_| io::Error::other("the thread that starts jobs has ended"))?;
        self.started.recv().map_err(io::Error::other)
    }

    /// Call this once the job is dead. Returns what it was refused, and forgets its routes.
    pub fn end_job(&self) -> Vec<(Blocked, u64)> {
        self.broker.as_ref().map(|broker| broker.end_job()).unwrap_or_default()
    }
}
