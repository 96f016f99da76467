//! Keeps signals inside the job, where neither a PID namespace nor Landlock does.

use rustix::io::Errno;
use rustix::process::{Pid, getpgid};

use super::call::{Answer, Call};

/// The first argument of each names the target.
pub const SIGNAL_CALLS: [libc::c_long; 5] =
    [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

fn parent_of(process: &i32) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

/// Every process of the job descends from its supervisor.
fn is_of_job(process: i32) -> bool {
    std::iter::successors(parent_of(&process), parent_of).any(|ancestor| ancestor as u32 == std::process::id())
}

/// The target is a number and not a pointer, so the job cannot change it after this check.
pub fn judge(call: &Call) -> Answer {
    let own_group = || getpgid(Pid::from_raw(call.thread as i32)).map(Pid::as_raw_pid);
    match call.int(0) {
        0 => Answer::Continue,
        -1 => Answer::Fail(Errno::PERM),
        target if is_of_job(target.saturating_abs()) || own_group() == Ok(target.saturating_neg()) => Answer::Continue,
        target if parent_of(&target.saturating_abs()).is_none() => Answer::Fail(Errno::SRCH),
        _ => Answer::Fail(Errno::PERM),
    }
}
