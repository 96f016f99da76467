//! A supervisor is a second mdos process that runs the jobs of one thread. Every orphan of a job becomes its child, so
//! it can kill the whole process tree, even after `setsid`. It also kills the job when the cycle dies, which a thread
//! inside the cycle could not do.

mod channel;
mod diagnosis;
#[cfg_attr(not(target_os = "linux"), path = "group.rs")]
mod family;
mod limits;
mod output;
mod watch;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use mdos_ledger::event::Enforced;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use serde::{Deserialize, Serialize};

use channel::Channel;
pub use diagnosis::Shortfall;
pub use family::own_program;
pub use watch::find as find_program;
pub(crate) use watch::unstarted;

use crate::sandbox::{self, Sandbox};
use crate::{Exit, Finished, Job, Profile};

/// When the binary is started with this `argv[0]`, it must call [`serve`].
pub const PROGRAM_NAME: &str = "warden-of-jobs";

#[derive(Serialize, Deserialize)]
enum Instruction {
    Run(Box<Job>),
    /// Stops the current job. Ignored if that job has already ended.
    Stop,
    Listen(SocketAddr),
}

/// What this machine can enforce.
#[derive(Clone, Debug)]
pub struct SandboxSupport {
    pub enforced: Enforced,
    /// Why namespaces are unavailable, if they are.
    pub shortfall: Option<Shortfall>,
    /// Why a supervisor cannot answer its jobs' system calls, if it cannot.
    pub lacks_broker: Option<String>,
}

/// Why no job can be confined on this machine.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoSandbox {
    #[error("this kernel offers no Landlock ({0}), which needs Linux 5.13 or later with `landlock` in `lsm=`")]
    Landlock(String),
    #[error("this kernel offers no seccomp")]
    Seccomp,
    #[error("{0}")]
    Other(String),
}

/// What a supervisor answers if it cannot set itself up.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
struct SetupError(String);

/// Finds out what this machine can enforce. Starts a supervisor, since only trying shows whether namespaces work.
pub fn probe() -> Result<SandboxSupport, NoSandbox> {
    let basic = sandbox::probe()?;
    family::probe().map_err(|error| NoSandbox::Other(error.to_string()))?;
    let spawn = |namespaces| Supervisor::spawn(Some(Profile { namespaces, ..Profile::default() }), Stdio::null());
    let isolated = spawn(true);
    let shortfall = isolated.as_ref().err().map(Shortfall::of_namespaces);
    let supervisor = isolated.or_else(|_| spawn(false)).map_err(|error| NoSandbox::Other(error.to_string()))?;
    let lacks_broker = supervisor.lacks_broker.clone();
    let namespaces = shortfall.is_none();
    let signals = basic.signals || namespaces || lacks_broker.is_none();
    Ok(SandboxSupport { enforced: Enforced { namespaces, signals, ..basic }, shortfall, lacks_broker })
}

/// The supervisors of one job thread: one for each profile, and one for unconfined jobs. Each is started when it is
/// first needed.
#[derive(Default)]
pub struct Supervisors(BTreeMap<Option<Profile>, Supervisor>);

impl Supervisors {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A supervisor keeps `lock` open, so whoever gets that lock next knows that no job is left alive.
    pub fn get(&mut self, profile: Option<Profile>, lock: &File) -> io::Result<&mut Supervisor> {
        self.0.retain(|_, supervisor| supervisor.group.is_some());
        Ok(match self.0.entry(profile) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Supervisor::spawn(profile, lock.try_clone()?.into())?),
        })
    }
}

pub struct Supervisor {
    /// The process group of the supervisor's one or two processes. `None` once they have ended.
    group: Option<Pid>,
    channel: Channel,
    lacks_broker: Option<String>,
}

impl Supervisor {
    fn spawn(profile: Option<Profile>, lock: Stdio) -> io::Result<Self> {
        family::adopt_orphans()?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(own_program()?);
        command.arg0(PROGRAM_NAME).env_clear().current_dir("/").process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(lock).stderr(Stdio::null());
        let mut supervisor =
            Self { group: Some(Pid::from_child(&command.spawn()?)), channel: Channel::new(ours), lacks_broker: None };
        // `command` holds the other end of the socket, which would keep us from seeing EOF if the supervisor dies.
        drop(command);
        supervisor.channel.send(&profile)?;
        let ready: Result<Option<String>, SetupError> =
            supervisor.channel.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
        supervisor.lacks_broker = ready.map_err(io::Error::other)?;
        Ok(supervisor)
    }

    /// An error means that the supervisor died, so the job's result is unknown. The job is dead even then.
    pub fn run(&mut self, job: Job, must_stop: &dyn Fn() -> bool) -> io::Result<Finished> {
        if let Ok(Some(finished)) =
            self.channel.send(&Instruction::Run(Box::new(job))).and_then(|()| self.wait(must_stop))
        {
            return Ok(finished);
        }
        self.group.map(|group| kill_process_group(group, Signal::KILL));
        self.close_and_reap();
        family::end_orphans()?;
        Err(io::Error::other("the process that watched it was killed"))
    }

    /// A socket that gets the next job's connections to `address`, or `None` if that cannot be bound.
    pub(crate) fn listen(&mut self, address: SocketAddr) -> io::Result<Option<TcpListener>> {
        let listener =
            self.channel.send(&Instruction::Listen(address)).and_then(|()| self.channel.receive_descriptor());
        listener.map(|listener| listener.map(TcpListener::from)).inspect_err(|_| self.close_and_reap())
    }

    fn wait(&mut self, must_stop: &dyn Fn() -> bool) -> io::Result<Option<Finished>> {
        while !self.channel.is_ready_soon() {
            if must_stop() {
                self.channel.send(&Instruction::Stop)?;
                break;
            }
        }
        self.channel.receive()
    }

    fn close_and_reap(&mut self) {
        self.channel.close();
        if let Some(group) = self.group.take() {
            while matches!(waitpgid(group, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.close_and_reap();
    }
}

/// The supervisor's main loop: follows instructions until the cycle closes the socket.
pub fn serve() -> io::Result<()> {
    sandbox::outlive_cycle();
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let Some(profile) = channel.receive::<Option<Profile>>()? else { return Ok(()) };
    let sandbox = profile.map(Sandbox::set_up).transpose();
    let sandbox = sandbox.and_then(|sandbox| family::adopt_orphans().and_then(|()| family::probe()).map(|()| sandbox));
    let lacks_broker = |sandbox: &Option<Sandbox>| sandbox.as_ref().and_then(Sandbox::lacks_broker);
    channel.send(&sandbox.as_ref().map(lacks_broker).map_err(ToString::to_string))?;
    let sandbox = sandbox?;
    while let Some(instruction) = channel.receive()? {
        match instruction {
            Instruction::Stop => {}
            Instruction::Run(job) => {
                // A `Stop` that is already in the read buffer would not wake the `poll` in `watch`, so handle it here.
                let finished = match channel.has_more() {
                    true => Finished::bare(Exit::Stopped),
                    false => watch::run(&job, sandbox.as_ref(), channel.as_fd())?,
                };
                channel.send(&Finished {
                    blocked: sandbox.as_ref().map(Sandbox::end_job).unwrap_or_default(),
                    ..finished
                })?
            }
            Instruction::Listen(address) => {
                let listener = sandbox.as_ref().and_then(|sandbox| sandbox.listen(address).ok());
                channel.send_descriptor(listener.map(OwnedFd::from))?
            }
        }
    }
    Ok(())
}
