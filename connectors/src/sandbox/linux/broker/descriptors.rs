//! Gets hold of a job's socket. The broker works on that very socket, so its options and its place in an `epoll` stay.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::{fs, io};

use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use super::call::{Answer, Call};

/// The broker is not told when a job closes a socket that it never used, so the oldest copies are dropped.
const MAX_COPIES: usize = 256;

fn take_from(process: Pid, descriptor: i32) -> io::Result<OwnedFd> {
    Ok(pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, descriptor, PidfdGetfdFlags::empty())?)
}

pub fn can_be_taken() -> bool {
    take_from(getpid(), 0).is_ok()
}

/// The descriptor in a call's first argument.
pub fn take(call: &Call) -> io::Result<OwnedFd> {
    let process = Pid::from_raw(call.proc_number("status", "Tgid:")?).ok_or(Errno::SRCH)?;
    let taken = take_from(process, call.int(0))?;
    call.require_waiting().map(|()| taken)
}

/// The sockets that the broker has made for a job and that are not in use yet, each with its name in `/proc/…/fd`.
#[derive(Default)]
pub struct Copies(VecDeque<(PathBuf, OwnedFd)>);

fn name_of(socket: &OwnedFd) -> io::Result<PathBuf> {
    Ok(format!("socket:[{}]", rustix::fs::fstat(socket)?.st_ino).into())
}

impl Copies {
    /// Answers `socket`. The filter has already checked its arguments.
    pub fn make(&mut self, call: &Call) -> io::Result<Answer> {
        let flags = SocketFlags::from_bits_retain((call.int(1) & (libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)) as u32);
        let socket = socket_with(
            AddressFamily::from_raw(call.int(0) as u16),
            SocketType::from_raw(call.int(1) as u32 & !flags.bits()),
            flags | SocketFlags::CLOEXEC,
            NonZeroU32::new(call.int(2) as u32).map(Protocol::from_raw),
        )?;
        self.0.truncate(MAX_COPIES - 1);
        self.0.push_front((name_of(&socket)?, socket.try_clone()?));
        Ok(Answer::Give { file: socket, closes_on_exec: flags.contains(SocketFlags::CLOEXEC) })
    }

    /// The copy of the socket in a call's first argument. One that has no copy is in use already.
    pub fn find(&self, call: &Call) -> io::Result<OwnedFd> {
        let name = fs::read_link(call.proc_file(format!("fd/{}", call.int(0)))).map_err(|_| Errno::BADF)?;
        self.0.iter().find(|(known, _)| *known == name).ok_or(Errno::ISCONN)?.1.try_clone()
    }

    /// A copy would keep the socket open after the job has closed it.
    pub fn forget(&mut self, socket: &OwnedFd) {
        let name = name_of(socket).unwrap_or_default();
        self.0.retain(|(known, _)| *known != name);
    }
}
