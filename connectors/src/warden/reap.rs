//! Ends all that is left of a job.

use std::path::Path;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait, waitpid};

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
    let own = Ids::of(Path::new("/proc/self")).ok_or_else(|| io::Error::other("cannot read /proc/self/stat"))?;
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else { continue };
        let Some(child) = Ids::of(&entry.path()).filter(|ids| ids.parent == own.process) else { continue };
        let is_confined = || {
            fs::read(entry.path().join("status"))
                .is_ok_and(|status| String::from_utf8_lossy(&status).contains("\nNoNewPrivs:\t1"))
        };
        let has_left = child.session != own.session;
        if !only_jobs || has_left && is_confined() {
            killed.push(pid);
            let _ = kill_process(pid, Signal::KILL);
            // A job has sessions of its own, so its groups hold nobody else. Ending one at once outruns a forking loop.
            if let Some(group) = Pid::from_raw(child.group).filter(|group| has_left && !group.is_init()) {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
    }
    Ok(killed)
}

/// Plain numbers, since a `Pid` cannot be 0: the session of whatever init started, or of a container's visitor.
struct Ids {
    process: i32,
    parent: i32,
    group: i32,
    session: i32,
}

impl Ids {
    fn of(folder: &Path) -> Option<Self> {
        let stat = fs::read(folder.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name in the second field is the job's to choose, so the others are counted from its last bracket.
        let mut after_name = stat.rsplit(')').next()?.split_whitespace().skip(1);
        let mut next = || after_name.next()?.parse().ok();
        Some(Self { process: stat.split(' ').next()?.parse().ok()?, parent: next()?, group: next()?, session: next()? })
    }
}
