//! Pseudo-terminals without a mount namespace. `/dev/pts` then has the user's terminals too, so no job may open it.

use std::io;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::call::{Answer, Call};

/// Answers `TIOCGPTPEER`, by which `openpty` gets the other end of a new terminal.
pub fn open_peer(call: &Call) -> io::Result<Answer> {
    let index = || call.proc_number(&format!("fdinfo/{}", call.int(0)), "tty-index:");
    let before = index()?;
    let flags = OFlags::from_bits_retain(call.int(2) as u32);
    let kept = flags & (OFlags::ACCMODE | OFlags::NONBLOCK);
    let file = rustix::fs::open(format!("/dev/pts/{before}"), kept | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    // No other terminal can get this number while this end is open. So if the job has it now, this end is the job's.
    if index()? != before {
        return Err(Errno::IO.into());
    }
    call.require_waiting()?;
    Ok(Answer::Give { file, closes_on_exec: flags.contains(OFlags::CLOEXEC) })
}
