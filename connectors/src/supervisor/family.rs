//! Finds, measures and kills the processes of a job on Linux.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, kill_process_group, pidfd_open, set_child_subreaper,
    wait, waitpid,
};

use crate::Leftovers;

/// How long to wait for processes that end just after the job, such as a `tee` or a server that the job killed.
const GRACE: Duration = Duration::from_millis(500);

/// This very binary, even if an upgrade has replaced its file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Checks that `/proc` shows this PID namespace. Otherwise the PIDs found there would name unrelated processes.
pub fn probe() -> io::Result<()> {
    match fs::read_link("/proc/self") {
        Ok(own) if own.as_os_str() == &*std::process::id().to_string() => Ok(()),
        _ => Err(io::Error::other("/proc does not show this PID namespace, and needs a `proc` of its own")),
    }
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// A pidfd that becomes readable once `child` has ended.
pub fn exit_fd(child: &Child) -> io::Result<Option<OwnedFd>> {
    Ok(Some(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?))
}

/// Ends every process of a job. `child`, the job's first process, is killed unless it `has_exited`.
pub fn end_job(
    child: &mut Child,
    folder: &Path,
    is_confined: bool,
    has_exited: bool,
) -> io::Result<(ExitStatus, Leftovers)> {
    let leader = Pid::from_child(child);
    if !has_exited {
        // The child is not reaped yet, so its id still names its group and no other.
        let _ = kill_process_group(leader, Signal::KILL);
    }
    let status = child.wait();
    let has_succeeded = has_exited && status.as_ref().is_ok_and(ExitStatus::success);
    let leftovers = if has_succeeded { leftovers(leader, folder) } else { Leftovers::default() };
    end_descendants(is_confined)?;
    Ok((status?, leftovers))
}

/// Waits up to [`GRACE`] for the job's background work to end, and reports what is left. A process counts as work if it
/// is in the job's `session` and is not `sleep`, or if it has a file in `folder` open for writing.
fn leftovers(session: Pid, folder: &Path) -> Leftovers {
    let deadline = Instant::now() + GRACE;
    let mut killed = BTreeSet::new();
    while !matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD)) {
        let mut alive = descendants().unwrap_or_default();
        alive.retain(|process| !process.is_zombie);
        let is_work = |process: &&Ids| {
            process.session == session.as_raw_pid() && process.name != "sleep" || process.writes_in(folder)
        };
        let (work, others): (Vec<_>, Vec<_>) = alive.iter().partition(is_work);
        if work.is_empty() || Instant::now() >= deadline {
            killed.extend(alive.iter().map(|process| process.process));
            return Leftovers { count: killed.len() as u32, at_work: work.first().map(|process| process.name.clone()) };
        }
        // Kill the orphans that are not work: one may hold open the pipe to a `tee`, which would then never end.
        for orphan in others.into_iter().filter(|other| other.parent == std::process::id() as i32) {
            if let Some(pid) = Pid::from_raw(orphan.process) {
                let _ = kill_process(pid, Signal::KILL);
                killed.insert(orphan.process);
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Leftovers { count: killed.len() as u32, at_work: None }
}

/// Returns once this process has no child. Every descendant becomes its child in the end, so "no child" from the kernel
/// is proof that none is alive.
fn end_descendants(is_confined: bool) -> io::Result<()> {
    loop {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return Ok(()),
            Ok(Some(_)) | Err(Errno::INTR) => continue,
            // `kill(-1)` signals every other process in this PID namespace, and all of them belong to the job.
            Ok(None) if is_confined && getpid().is_init() => {
                kill_process_group(Pid::INIT, Signal::KILL).unwrap_or_default()
            }
            Ok(None) => drop(kill_children(false)?),
            Err(error) => return Err(error.into()),
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Kills the job processes that the cycle, as the next subreaper up, inherited from a killed supervisor.
pub fn end_orphans() -> io::Result<()> {
    while let killed @ [_, ..] = &kill_children(true)?[..] {
        for &pid in killed {
            // Another job thread may have reaped this process first.
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
    Ok(())
}

/// Parents come before their children.
fn descendants() -> Option<Vec<Ids>> {
    let mut children = BTreeMap::<i32, Vec<Ids>>::new();
    let entries = fs::read_dir("/proc").ok()?.flatten().filter(|entry| !entry.path().is_symlink());
    for ids in entries.filter_map(|entry| Ids::of(&entry.path())) {
        children.entry(ids.parent).or_default().push(ids);
    }
    let mut found = children.remove(&(std::process::id() as i32))?;
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.process).unwrap_or_default());
        next += 1;
    }
    Some(found)
}

pub fn has_more_processes_than(most: u64) -> bool {
    // The number of threads on the whole machine is far cheaper to learn, and is mostly below the limit.
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let threads = load.split_once('/').and_then(|(_, rest)| rest.split(' ').next()?.parse::<u64>().ok());
    // Ended processes that await their parent count too, unless that is this one, which collects them only at the end.
    let is_counted = |process: &&Ids| !process.is_zombie || process.parent != std::process::id() as i32;
    threads.is_none_or(|threads| threads > most)
        && descendants().is_some_and(|all| all.iter().filter(is_counted).count() as u64 > most)
}

/// The memory that the descendants of this process hold between them, counting shared pages once and files not at all.
pub fn memory_bytes() -> Option<u64> {
    let mut kilobytes = 0;
    for Ids { process, .. } in descendants()? {
        // A process can make `smaps_rollup` unreadable. Then use `status`, which counts shared pages in full.
        let read = |name| fs::read(format!("/proc/{process}/{name}"));
        let figures = read("smaps_rollup").or_else(|_| read("status")).unwrap_or_default();
        let figure = |line: &str| {
            let rest =
                ["Pss_Anon:", "Pss_Shmem:", "RssAnon:", "RssShmem:"].iter().find_map(|name| line.strip_prefix(name))?;
            rest.split_whitespace().next()?.parse::<u64>().ok()
        };
        kilobytes += String::from_utf8_lossy(&figures).lines().filter_map(figure).sum::<u64>();
    }
    Some(kilobytes << 10)
}

/// With `only_jobs`, the other supervisors and whatever mdos inherited are left alone.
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
            // A job runs in its own sessions, so its process groups hold no other process. Killing a whole group at
            // once also stops a fork loop.
            if let Some(group) = Pid::from_raw(child.group).filter(|group| has_left && !group.is_init()) {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
    }
    Ok(killed)
}

/// Fields of `/proc/PID/stat`. The ids are `i32` because a `Pid` cannot be 0, and the session is 0 for a process that
/// init started or that entered a container from outside.
struct Ids {
    process: i32,
    parent: i32,
    group: i32,
    session: i32,
    name: String,
    is_zombie: bool,
}

impl Ids {
    fn writes_in(&self, folder: &Path) -> bool {
        // The mode of a descriptor's link is the mode in which it was opened.
        let is_writing = |descriptor: fs::DirEntry| {
            descriptor.metadata().is_ok_and(|link| !link.permissions().readonly())
                && fs::read_link(descriptor.path()).is_ok_and(|file| file.starts_with(folder))
        };
        fs::read_dir(format!("/proc/{}/fd", self.process)).is_ok_and(|open| open.flatten().any(is_writing))
    }

    fn of(folder: &Path) -> Option<Self> {
        let stat = fs::read(folder.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The job controls the name in the second field, so the later fields are counted from the last `)`.
        let (start, rest) = stat.rsplit_once(')')?;
        let (process, name) = start.split_once(" (")?;
        let mut fields = rest.split_whitespace();
        let is_zombie = matches!(fields.next()?, "Z" | "X");
        let mut next = || fields.next()?.parse().ok();
        Some(Self {
            process: process.parse().ok()?,
            parent: next()?,
            group: next()?,
            session: next()?,
            name: name.to_owned(),
            is_zombie,
        })
    }
}
