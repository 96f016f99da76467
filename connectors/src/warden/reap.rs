//! Ends all that is left of a job.

use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, getsid, kill_process, kill_process_group, wait, waitpid};

/// Returns once this process has no child. It is a subreaper, so every descendant becomes its child in the end, and
/// "no child" from the kernel is proof that none is alive.
pub fn descendants() -> io::Result<()> {
    loop {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return Ok(()),
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => {
                kill_children(false)?;
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Ends what a killed warden left to the cycle, which is the next subreaper up.
pub fn orphans() -> io::Result<()> {
    while let killed @ [_, ..] = &kill_children(true)?[..] {
        for &pid in killed {
            // Another worker may have reaped it first.
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
    Ok(())
}

/// With `only_jobs`, the other wardens and whatever mdos inherited are left alone.
fn kill_children(only_jobs: bool) -> io::Result<Vec<Pid>> {
    let mut killed = Vec::new();
    let (own_id, own_session) = (getpid(), getsid(None).ok());
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let Some(pid) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        // The name in the second field is the job's to choose, so the others are counted from its last bracket.
        let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        let mut ids = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(1).map(parse_pid);
        let (parent, group, session) = (ids.next().flatten(), ids.next().flatten(), ids.next().flatten());
        let is_confined = || {
            fs::read(entry.path().join("status"))
                .is_ok_and(|status| String::from_utf8_lossy(&status).contains("\nNoNewPrivs:\t1"))
        };
        if parent == Some(own_id) && (!only_jobs || session != own_session && is_confined()) {
            killed.push(pid);
            let _ = kill_process(pid, Signal::KILL);
            // A job has sessions of its own, so its groups hold nobody else. Ending one at once outruns a forking loop.
            if let Some(group) = group.filter(|_| session != own_session) {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
    }
    Ok(killed)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|id| *id > 1)?)
}
