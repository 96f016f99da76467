//! Answers the system calls that the seccomp filter cannot judge, since it sees neither addresses nor paths.
//!
//! Where the kernel itself holds a job to its grants, the broker only notes what is refused. Elsewhere it copies the address
//! once, decides, and makes the call itself on the job's own socket. The job never gets to connect.

mod bound_files;
mod call;
mod descriptors;
mod inet;
mod names;
mod paths;
mod signals;
mod sockets;
mod terminals;
mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use rustix::thread::CapabilitySet;

use call::{Answer, Call};
pub use signals::SIGNAL_CALLS;
pub use trace::{OPENING_CALLS, PATH_CALLS};

use super::{ABI_UNIX_SOCKETS, OVER_FILES, keep_capabilities};
use crate::{Blocked, Grants, Profile};

/// A job chooses what it is refused, and could fill the ledger with that.
const MAX_BLOCKED_CONNECTIONS: usize = 50;
const MAX_BLOCKED: usize = 500;
const MAX_MISSING: usize = 2000;

/// How much the broker does for a job's sockets.
#[derive(Clone, Copy, PartialEq)]
pub enum Brokering {
    /// The kernel confines them.
    Watches,
    /// It connects them, and takes each from the job with `pidfd_getfd`.
    TakesSockets,
    /// It also makes them and keeps a copy, where that call is refused, as in Docker.
    MakesSockets,
}

impl Brokering {
    /// Fails if the broker could not read a job's memory.
    pub fn choose(profile: Profile, landlock_abi: u32) -> io::Result<Self> {
        let may_trace_all = rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_PTRACE);
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        if scope.trim() == "3" || scope.trim() == "2" && !may_trace_all {
            return Err(io::Error::other("`kernel.yama.ptrace_scope` is above 1"));
        }
        Ok(match !profile.is_routed() && landlock_abi >= ABI_UNIX_SOCKETS {
            true => Self::Watches,
            false if descriptors::can_be_taken() => Self::TakesSockets,
            false => Self::MakesSockets,
        })
    }

    pub fn connects(self) -> bool {
        self != Self::Watches
    }
}

pub struct Broker {
    profile: Profile,
    brokering: Brokering,
    name_server: names::NameServer,
    job: Mutex<Job>,
}

/// All that the broker knows of the job that is running.
#[derive(Default)]
struct Job {
    grants: Grants,
    /// The folder in which it started.
    folder: PathBuf,
    routes: inet::Routes,
    copies: descriptors::Copies,
    /// The inodes of the files on which it listens.
    socket_files: BTreeSet<u32>,
    /// The names that it has looked up, in order.
    names: Vec<String>,
    blocked: BTreeMap<Blocked, u64>,
}

impl Job {
    fn note(&mut self, blocked: Blocked) {
        // Most missing files are of no interest, and must not take the room of other refusals.
        let limit = |blocked: &Blocked| match blocked {
            Blocked::Network(_) | Blocked::Socket(_) => MAX_BLOCKED_CONNECTIONS,
            Blocked::Missing(_) => MAX_MISSING,
            _ => MAX_BLOCKED,
        };
        let has_room = self.blocked.keys().filter(|other| limit(other) == limit(&blocked)).count() < limit(&blocked);
        if has_room || self.blocked.contains_key(&blocked) {
            *self.blocked.entry(blocked).or_default() += 1;
        }
    }
}

impl Broker {
    pub fn start(listener: OwnedFd, profile: Profile, brokering: Brokering) -> io::Result<Arc<Self>> {
        let name_server = names::NameServer::open(profile)?;
        let broker = Arc::new(Self { profile, brokering, name_server, job: Mutex::default() });
        broker.serve_names()?;
        let serving = broker.clone();
        std::thread::Builder::new().spawn(move || {
            // What the broker does for a job must need no power that the job lacks. To read the job's memory it needs
            // `SYS_PTRACE`, or else all that the job has. If this fails, each call that would be passed here fails.
            keep_capabilities(CapabilitySet::SYS_PTRACE | OVER_FILES).ok()?;
            let listener = Arc::new(listener);
            std::iter::repeat_with(|| Call::receive(&listener)).flatten().for_each(|call| serving.serve(call));
            Some(())
        })?;
        Ok(broker)
    }

    fn job(&self) -> MutexGuard<'_, Job> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leads the next job's connections to `address` to the listener at `real`.
    pub fn add_route(&self, address: SocketAddr, real: SocketAddr) {
        self.job().routes.add(address, real);
    }

    pub fn begin_job(&self, grants: &Grants, folder: &Path) {
        let mut job = self.job();
        job.grants = grants.clone();
        job.folder = folder.to_owned();
    }

    pub fn end_job(&self) -> Vec<(Blocked, u64)> {
        let mut job = std::mem::take(&mut *self.job());
        job.drop_redundant_hosts();
        job.blocked.into_iter().collect()
    }

    fn serve(self: &Arc<Self>, call: Call) {
        let answer = match call.number {
            libc::SYS_connect => return self.connect(call),
            libc::SYS_socket => self.job().copies.make(&call),
            libc::SYS_bind => self.bind(&call),
            libc::SYS_listen => Ok(self.listen(&call).into()),
            libc::SYS_ioctl => terminals::open_peer(&call),
            number if SIGNAL_CALLS.contains(&number) => Ok(signals::judge(&call)),
            // Landlock judges every path, so a call that cannot be read can go on.
            _ => Ok(self.watch_paths(&call).unwrap_or(Answer::Continue)),
        };
        call.answer(answer.unwrap_or_else(|error| Err::<(), _>(error).into()));
    }
}
