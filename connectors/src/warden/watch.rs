//! Starts one job, drains its pipes, and holds it to its time.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::reap;
use crate::capture::Capture;
use crate::{Exit, Finished, Job, sandbox};

struct Pipe {
    /// `None` after its end.
    reader: Option<PipeReader>,
    capture: Capture,
}

pub fn run(job: &Job, cycle: &UnixStream) -> io::Result<Finished> {
    let (mut child, mut pipes) = match start(job) {
        Ok(started) => started,
        Err(error) => {
            return Ok(Finished { exit: Exit::NotStarted(error.to_string()), reply: None, log: String::new() });
        }
    };
    let cut_short = watch(&child, &mut pipes, job, cycle);
    // The child is not reaped yet, so its id still names its group and no other.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let status = child.wait();
    reap::descendants()?;
    let (cut_short, status) = (cut_short?, status?);

    for pipe in &mut pipes {
        while pipe.drain()? {}
    }
    let [log, reply] = pipes.map(|pipe| pipe.capture);
    let exit = cut_short
        .unwrap_or_else(|| status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or_default()), Exit::Code));
    Ok(Finished { exit, reply: reply.is_whole().then(|| reply.into_text()), log: log.into_text() })
}

fn start(job: &Job) -> io::Result<(Child, [Pipe; 2])> {
    let (name, arguments) = job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let program = find(name, job.env.get("PATH").map_or("", String::as_str))?;
    let (log, stderr) = io::pipe()?;
    let (reply, stdout) = io::pipe()?;
    let mut command = Command::new(&program);
    command.args(arguments).env_clear().envs(&job.env).current_dir(&job.folder);
    command.stdin(job.stdin.as_ref().map(File::open).transpose()?.map_or_else(Stdio::null, Stdio::from));
    command.stdout(if job.replies { stdout } else { stderr.try_clone()? }).stderr(stderr);
    sandbox::confine(&mut command, &job.grants)?;
    let child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => io::Error::other(format!(
            "{}: {error}; it must be executable, and in a system folder or in `tools`",
            program.display()
        )),
        _ => io::Error::other(format!("{}: {error}", program.display())),
    })?;
    Ok((child, [log, reply].map(|reader| Pipe { reader: Some(reader), capture: Capture::default() })))
}

fn find(name: &str, search_path: &str) -> io::Result<PathBuf> {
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

/// Why the child must be killed, unless it has ended. The cycle stops it by saying anything, or by dying.
fn watch(child: &Child, pipes: &mut [Pipe; 2], job: &Job, cycle: &UnixStream) -> io::Result<Option<Exit>> {
    let deadline = Instant::now() + job.time;
    let exited = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let readers = pipes.iter().filter_map(|pipe| pipe.reader.as_ref().map(AsFd::as_fd));
        let sources = [exited.as_fd(), cycle.as_fd()].into_iter().chain(readers);
        let mut polled: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut polled, Timespec::try_from(left).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready: Vec<_> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready[0] || ready[1] {
            return Ok((!ready[0]).then_some(Exit::Stopped));
        }
        for (pipe, _) in
            pipes.iter_mut().filter(|pipe| pipe.reader.is_some()).zip(&ready[2..]).filter(|(_, ready)| **ready)
        {
            pipe.drain()?;
        }
    }
    Ok(Some(Exit::TimedOut(job.time)))
}

impl Pipe {
    /// Reads once, and says whether there may be more.
    fn drain(&mut self) -> io::Result<bool> {
        let mut buffer = [0; 1 << 16];
        match self.reader.as_mut().map_or(Ok(0), |reader| reader.read(&mut buffer))? {
            0 => self.reader = None,
            count => self.capture.push(&buffer[..count]),
        }
        Ok(self.reader.is_some())
    }
}
