//! Watches the calls that name a file, and notes those that the job's grants do not cover. Landlock still decides.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use libc::c_long;

use super::super::files::system;
use super::call::{Answer, Call};
use super::paths::Place;
use super::{Broker, Job};
use crate::Blocked;

/// What programs look at in passing, and do well without.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "/proc", "/sys", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/pts",
    "/etc/bash.bashrc", "/etc/inputrc", "/etc/profile", "/etc/wgetrc", "/etc/curlrc", "/etc/pip.conf", "/etc/npmrc",
    "/etc/machine-id", "/etc/hostname", "/etc/mailname", "/etc/fstab", "/etc/mtab", "/etc/selinux", "/etc/login.defs",
    "/etc/krb5.conf", "/etc/gss", "/etc/ldap", "/etc/pkcs11", "/etc/popt", "/etc/popt.d", "/etc/xattr.conf", "/etc/mailcap",
    "/etc/lsb-release", "/etc/default/locale", "/etc/postgresql", "/etc/postgresql-common", "/etc/netsvc.conf",
    "/etc/shadow", "/etc/gshadow", "/var/run/utmp", "/run/utmp", "/run/mount", "/run/systemd/userdb", "/var/cache/fontconfig", "/var/cache/ldconfig",
];

/// What a call does with a path.
#[derive(Clone, Copy)]
enum Use {
    /// With the argument that has its flags.
    Open(usize),
    /// `openat2`, whose third argument points to its flags.
    OpenHow,
    Run,
    Create,
    /// Removes or replaces a name, which changes its folder.
    Unlink,
    Change,
}

/// One path that a call names. A call with two has two of these.
pub struct PathCall {
    pub number: c_long,
    /// The argument with the path. With `is_at`, the one before it is the folder from which that counts.
    path: usize,
    is_at: bool,
    purpose: Use,
}

const fn at(number: c_long, path: usize, purpose: Use) -> PathCall {
    PathCall { number, path, is_at: true, purpose }
}

const fn plain(number: c_long, path: usize, purpose: Use) -> PathCall {
    PathCall { number, path, is_at: false, purpose }
}

/// The calls that open a file, each with the argument that has its flags.
pub const OPENING_CALLS: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// The `libc` crate lacks this number for ARM.
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

#[rustfmt::skip]
pub const PATH_CALLS: &[PathCall] = &[
    at(libc::SYS_openat, 1, Use::Open(2)), at(libc::SYS_openat2, 1, Use::OpenHow),
    plain(libc::SYS_execve, 0, Use::Run), plain(libc::SYS_truncate, 0, Use::Change),
    at(libc::SYS_mkdirat, 1, Use::Create), at(libc::SYS_mknodat, 1, Use::Create),
    at(libc::SYS_symlinkat, 2, Use::Create), at(libc::SYS_linkat, 3, Use::Create),
    at(libc::SYS_unlinkat, 1, Use::Unlink),
    at(RENAMEAT, 1, Use::Unlink), at(RENAMEAT, 3, Use::Unlink), at(RENAMEAT, 3, Use::Create),
    at(libc::SYS_renameat2, 1, Use::Unlink), at(libc::SYS_renameat2, 3, Use::Unlink), at(libc::SYS_renameat2, 3, Use::Create),
    at(libc::SYS_fchmodat, 1, Use::Change), at(libc::SYS_fchownat, 1, Use::Change), at(libc::SYS_utimensat, 1, Use::Change),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_open, 0, Use::Open(1)),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_creat, 0, Use::Create),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_creat, 0, Use::Change),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_mkdir, 0, Use::Create),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_symlink, 1, Use::Create),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_link, 1, Use::Create),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_unlink, 0, Use::Unlink),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_rmdir, 0, Use::Unlink),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_rename, 0, Use::Unlink),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_rename, 1, Use::Unlink),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_rename, 1, Use::Create),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_chmod, 0, Use::Change),
    #[cfg(target_arch = "x86_64")] plain(libc::SYS_chown, 0, Use::Change),
];

/// The access that a call needs.
enum Need {
    Read,
    /// Of the file itself.
    Write,
    WriteFolder,
}

impl Broker {
    pub(super) fn watch_paths(&self, call: &Call) -> io::Result<Answer> {
        for kind in PATH_CALLS.iter().filter(|kind| kind.number == call.number) {
            let named = call.path(kind.path)?;
            let flags = match kind.purpose {
                Use::Open(argument) => Some(call.int(argument)),
                Use::OpenHow => call.bytes(2, 4)?.first_chunk().copied().map(i32::from_ne_bytes),
                _ => None,
            };
            let mut job = self.job();
            let reads_hosts =
                |flags: &i32| flags & libc::O_ACCMODE == libc::O_RDONLY && named == Path::new("/etc/hosts");
            if let Some((flags, hosts)) =
                flags.filter(reads_hosts).zip(job.grants.hosts.as_ref().filter(|_| self.profile.serves_hosts))
            {
                return Ok(Answer::Give {
                    file: File::open(hosts)?.into(),
                    closes_on_exec: flags & libc::O_CLOEXEC != 0,
                });
            }
            if self.profile.traces && !is_in_passing(call, &named, flags) {
                let place =
                    job.locate(call, if kind.is_at { call.int(kind.path - 1) } else { libc::AT_FDCWD }, &named)?;
                if place.path == Path::new("/proc") && !self.profile.sees_processes {
                    job.note(Blocked::Processes);
                } else if let Some(blocked) = job.blocked_use(place, kind.purpose, flags.unwrap_or_default()) {
                    job.note(blocked);
                }
            }
        }
        Ok(Answer::Continue)
    }
}

/// Whether a program opens a folder only to return to it, to look for modules as Python does, or to mount it as `df` does.
fn is_in_passing(call: &Call, named: &Path, flags: Option<i32>) -> bool {
    let Some(flags) = flags else { return named.as_os_str().is_empty() };
    let is_program = |start: &[u8]| std::fs::read(call.proc_file("comm")).is_ok_and(|name| name.starts_with(start));
    let is_current = || std::fs::read_link(call.proc_file("cwd")).is_ok_and(|current| current == named);
    flags & libc::O_PATH != 0
        || named == Path::new(".") && flags & libc::O_DIRECTORY == 0
        || flags & libc::O_DIRECTORY != 0 && is_program(b"python") && is_current()
        || flags & libc::O_NOCTTY != 0 && is_program(b"df\n")
}

impl Job {
    fn blocked_use(&self, Place { path, hidden }: Place, purpose: Use, flags: i32) -> Option<Blocked> {
        // Python tries to cache each module beside it.
        if path.iter().any(|name| name == "__pycache__") {
            return None;
        }
        let is_there = path.symlink_metadata().is_ok();
        let need = match purpose {
            Use::Open(_) | Use::OpenHow if flags & libc::O_CREAT != 0 && !is_there => Need::WriteFolder,
            Use::Open(_) | Use::OpenHow if flags & libc::O_ACCMODE != libc::O_RDONLY => Need::Write,
            Use::Open(_) | Use::OpenHow | Use::Run => Need::Read,
            Use::Create if !is_there => Need::WriteFolder,
            Use::Unlink if is_there => Need::WriteFolder,
            Use::Create | Use::Unlink => return None,
            Use::Change => Need::Write,
        };
        let path = match need {
            // A file in a folder that only the machine's `/tmp` has cannot be made in the job's.
            Need::WriteFolder => {
                let file = hidden.filter(|_| !path.parent().is_some_and(Path::exists)).unwrap_or(path);
                let folder = file.parent()?;
                // No row can allow writing a folder that holds the root, as `~` often does. The person must make the file.
                if self.grants.jobs.starts_with(folder) && !file.starts_with(&self.grants.jobs) && !file.exists() {
                    return Some(Blocked::Write(file.display().to_string()));
                }
                folder.to_owned()
            }
            _ => hidden.unwrap_or(path),
        };
        let text = |path: &Path| path.display().to_string();
        let Ok(found) = path.metadata() else {
            return path
                .strip_prefix(&self.folder)
                .ok()
                .filter(|_| matches!(need, Need::Read))
                .map(text)
                .map(Blocked::Missing);
        };
        let is_in = |places: &[PathBuf]| places.iter().any(|place| path.starts_with(place));
        let is_harmless = HARMLESS.iter().any(|known| path.starts_with(known)) || found.file_type().is_char_device();
        let is_system = is_in(system()) || is_in(&self.grants.programs);
        match need {
            // No row can grant more of the folder with the stages.
            _ if is_harmless || is_in(&self.grants.write) || path.starts_with(&self.grants.jobs) => None,
            Need::Read => (!is_system && !is_in(&self.grants.read)).then(|| Blocked::Read(text(&path))),
            Need::Write | Need::WriteFolder => Some(Blocked::Write(text(&path))),
        }
    }
}
