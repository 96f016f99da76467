//! A warden is a second mdos process that runs jobs for one worker. It adopts every orphan of a job, so it can end the
//! whole tree, `setsid` or not. It does so too when the cycle dies, which a thread of the cycle could not.

mod reap;
mod watch;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Exit, Finished, Job};

/// The name under which the binary must call [`serve`].
pub const PROGRAM_NAME: &str = "warden-of-jobs";

pub struct Warden {
    process: Child,
    channel: BufReader<UnixStream>,
}

impl Warden {
    /// The warden keeps `lock` open, so whoever gets that lock next knows that no job is left alive.
    pub fn spawn(lock: &File) -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(PROGRAM_NAME).env_clear().current_dir("/").process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(lock.try_clone()?).stderr(Stdio::null());
        Ok(Self { process: command.spawn()?, channel: BufReader::new(ours) })
    }

    /// An error means that the warden is lost, and with it all knowledge of the job. The job is dead even then.
    pub fn run(&mut self, job: &Job, must_stop: &dyn Fn() -> bool) -> io::Result<Finished> {
        if let Ok(Some(finished)) = send(self.channel.get_ref(), &Some(job)).and_then(|()| self.wait(must_stop)) {
            return Ok(finished);
        }
        self.process.kill().and_then(|()| self.process.wait())?;
        reap::orphans()?;
        Err(io::Error::other("the process that watched it was killed"))
    }

    fn wait(&mut self, must_stop: &dyn Fn() -> bool) -> io::Result<Option<Finished>> {
        let tick = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        while matches!(
            poll(&mut [PollFd::new(self.channel.get_ref(), PollFlags::IN)], Some(&tick)),
            Ok(0) | Err(Errno::INTR)
        ) {
            if must_stop() {
                send(self.channel.get_ref(), &None::<Job>)?;
                break;
            }
        }
        receive(&mut self.channel)
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        let _ = self.channel.get_ref().shutdown(std::net::Shutdown::Both);
        let _ = self.process.wait();
    }
}

/// The life of a warden: jobs until the cycle hangs up.
pub fn serve() -> io::Result<()> {
    crate::sandbox::outlive_cycle();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let mut channel = BufReader::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    // A `None` stops the job before it, if that still runs. Read along with that job, it has done so already.
    while let Some(order) = receive::<Option<Job>>(&mut channel)? {
        let finished = match order {
            None => continue,
            Some(_) if !channel.buffer().is_empty() => {
                Finished { exit: Exit::Stopped, reply: None, log: String::new() }
            }
            Some(job) => watch::run(&job, channel.get_ref())?,
        };
        send(channel.get_ref(), &finished)?;
    }
    Ok(())
}

fn send(mut channel: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    channel.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn receive<T: DeserializeOwned>(channel: &mut impl BufRead) -> io::Result<Option<T>> {
    Ok(channel.lines().next().transpose()?.map(|line| serde_json::from_str(&line)).transpose()?)
}
