//! Starts one job, drains its pipes, and ends it at a limit.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::family;
use super::limits::{self, Limits};
use super::output::LogWriter;
use crate::capture::Capture;
use crate::sandbox::{self, Sandbox};
use crate::{Exit, Finished, Job, Redactor};

/// `None` after end of file.
struct Pipe(Option<PipeReader>);

/// The job's two pipes, and where their bytes go.
struct Output<'a> {
    /// The pipe of the log, then that of the reply.
    pipes: [Pipe; 2],
    log: LogWriter<'a>,
    reply: Capture,
}

pub fn run(job: &Job, sandbox: Option<&Sandbox>, cycle: BorrowedFd<'_>) -> io::Result<Finished> {
    let redactor = Redactor::new(&job.secrets)?;
    let (mut child, pipes) = match start(job, sandbox) {
        Ok(started) => started,
        Err(error) => return Ok(Finished::bare(Exit::NotStarted(error.to_string()))),
    };
    let mut output = Output { pipes, log: LogWriter::new(&job.logging, &redactor), reply: Capture::default() };
    let cut_short = watch(&child, &mut output, job, cycle);
    let moved = job.grants.as_ref().and_then(|grants| grants.tmp.as_ref()?.moved(&job.folder));
    let folder = moved.as_ref().unwrap_or(&job.folder);
    let ended = family::end_job(&mut child, folder, sandbox.is_some(), matches!(cut_short, Ok(None)));
    let cut_short = cut_short?;
    let (status, leftovers) = ended?;

    // An unconfined job may have handed a pipe to a process that lives on, so only what is there now is read.
    for index in 0..output.pipes.len() {
        output.pipes[index].0.as_ref().map(|reader| rustix::io::ioctl_fionbio(reader, true)).transpose()?;
        (0..1000).take_while(|_| output.drain(index).unwrap_or(false)).for_each(drop);
    }
    let Output { log, reply, .. } = output;
    let exit = cut_short
        .unwrap_or_else(|| status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or_default()), Exit::Code));
    let reply = reply.is_whole().then(|| redactor.redact(&reply.into_bytes()));
    let log = log.finish(!matches!(exit, Exit::Code(_)));
    Ok(Finished { exit, reply, log, leftovers, blocked: Vec::new() })
}

fn start(job: &Job, sandbox: Option<&Sandbox>) -> io::Result<(Child, [Pipe; 2])> {
    let (name, arguments) = job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let program = find(name, job.env.get("PATH").map_or("", String::as_str))?;
    let (log, stderr) = io::pipe()?;
    let (reply, stdout) = io::pipe()?;
    let mut command = Command::new(&program);
    command.args(arguments).env_clear().envs(&job.env).envs(&job.secrets).current_dir(&job.folder);
    // Default to an empty pipe, not `/dev/null`: a job that runs as root could `fchmod` the device through stdin.
    command.stdin(
        job.stdin
            .as_ref()
            .map_or_else(|| io::pipe().map(|(empty, _)| empty.into()), |path| File::open(path).map(Stdio::from))?,
    );
    command.stdout(if job.replies { stdout } else { stderr.try_clone()? }).stderr(stderr);
    sandbox::detach(&mut command, job.ram_bytes);
    let spawned = match (sandbox, &job.grants) {
        (Some(sandbox), Some(grants)) => sandbox.spawn(command, grants)?,
        (None, None) => command.spawn(),
        _ => return Err(io::Error::other("it was sent to the wrong supervisor")),
    };
    let child = spawned.map_err(|error| unstarted(&program, &error))?;
    Ok((child, [log, reply].map(|reader| Pipe(Some(reader)))))
}

pub fn unstarted(program: &Path, error: &io::Error) -> io::Error {
    let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
    let fix = if is_denied { "; it must be executable, and in a system folder or in `tools`" } else { "" };
    io::Error::other(format!("{}: {error}{fix}", program.display()))
}

pub fn find(name: &str, search_path: &str) -> io::Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let mut candidates = search_path.split(':').map(|folder| Path::new(folder).join(name));
    candidates.find(|path| path.is_absolute() && path.is_file() && access(path, Access::EXEC_OK).is_ok()).ok_or_else(
        || {
            io::Error::other(format!(
                "`{name}` is not in {search_path}; install it, or add its folder to `tools` in mdos.yaml"
            ))
        },
    )
}

/// Waits for the child. Returns `None` if it exited, or else why it must be killed. The cycle stops a job by sending
/// any message, or by dying.
fn watch(child: &Child, output: &mut Output<'_>, job: &Job, cycle: BorrowedFd<'_>) -> io::Result<Option<Exit>> {
    let deadline = Instant::now() + job.time;
    let ended = family::exit_fd(child)?;
    let mut limits = Limits::of(job);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let open: Vec<_> = (0..output.pipes.len()).filter(|index| output.pipes[*index].0.is_some()).collect();
        let readers = output.pipes.iter().filter_map(|pipe| pipe.0.as_ref().map(AsFd::as_fd));
        let sources = [cycle].into_iter().chain(readers).chain(ended.as_ref().map(AsFd::as_fd));
        let mut polled: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut polled, Timespec::try_from(left.min(limits::INTERVAL)).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready: Vec<_> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
        if waitid(
            WaitId::Pid(Pid::from_child(child)),
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
        )?
        .is_some()
        {
            return Ok(None);
        } else if ready[0] {
            return Ok(Some(Exit::Stopped));
        }
        for (index, _) in open.into_iter().zip(&ready[1..]).filter(|(_, ready)| **ready) {
            output.drain(index)?;
        }
        if let Some(exit) = limits.exceeded() {
            return Ok(Some(exit));
        }
    }
    Ok(Some(Exit::TimedOut(job.time)))
}

impl Output<'_> {
    /// Reads once from a pipe, and says whether there may be more.
    fn drain(&mut self, index: usize) -> io::Result<bool> {
        let mut buffer = [0; 1 << 16];
        let Pipe(reader) = &mut self.pipes[index];
        match reader.as_mut().map_or(Ok(0), |reader| reader.read(&mut buffer))? {
            0 => *reader = None,
            count if index == 0 => self.log.push(&buffer[..count]),
            count => self.reply.push(&buffer[..count]),
        }
        Ok(reader.is_some())
    }
}
