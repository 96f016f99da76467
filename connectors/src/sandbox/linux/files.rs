//! The Landlock ruleset: which files a job can open.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use mdos_ledger::disk;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::system_copies::ssh_includes;
use crate::{Grants, Profile};

/// The newest Landlock ABI whose rights mdos accounts for. An older kernel enforces the subset that it supports.
const ABI_IN_USE: ABI = ABI::V9;

/// Programs and their data. `/etc` is not granted whole, because it holds keys and passwords.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld.so.preload",
    "/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts", "/etc/resolv.conf", "/etc/protocols",
    "/etc/services", "/etc/localtime", "/etc/timezone", "/etc/locale.alias", "/etc/os-release", "/etc/debian_version",
    "/etc/mime.types", "/etc/magic", "/etc/terminfo", "/etc/fonts", "/etc/gitconfig", "/etc/gitattributes", "/etc/perl",
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", "/etc/crypto-policies",
    "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf",
    "/etc/gai.conf", "/etc/host.conf", "/etc/ssh/ssh_config", "/etc/ssh/ssh_config.d", "/etc/ssh/ssh_known_hosts",
    "/etc/gcrypt", "/etc/gnutls", "/etc/postgresql-common/user_clusters", "/etc/papersize", "/etc/shells",
    "/proc/cpuinfo", "/proc/filesystems", "/proc/loadavg", "/proc/meminfo", "/proc/stat", "/proc/uptime",
    "/sys/devices/system/cpu", "/dev/random", "/dev/urandom",
];
/// Settings that may hold a key. Of these a job gets only what every user may read.
const PUBLIC_PARTS: &[&str] = &["/etc/codex", "/etc/gemini-cli", "/etc/claude-code", "/etc/gnupg"];
/// Debian keeps parts of these interpreters in versioned folders of `/etc`.
const ETC_PREFIXES: &[&str] = &["python", "java-", "ImageMagick-"];
/// A job is in a session of its own, so `/dev/tty` can only be a pseudo-terminal that it has made.
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/ptmx", "/dev/pts/ptmx", "/dev/tty"];
/// How long the descriptors of the system paths are cached. Opening them takes a tenth of a small job's time. The cache
/// is brief because a file such as `resolv.conf` is updated by replacing it.
const KEPT_OPEN: Duration = Duration::from_millis(200);

pub fn ruleset(grants: &Grants, profile: Profile, has_own_terminals: bool) -> io::Result<OwnedFd> {
    let has_socket_rules = !grants.sockets.is_empty() && super::landlock_abi()? >= super::ABI_UNIX_SOCKETS;
    let read = AccessFs::from_read(ABI_IN_USE);
    // A device node would give access to any disk, and a socket outside the stage access to another program.
    let write = AccessFs::from_all(ABI_IN_USE) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix);
    let handled = Ruleset::default().handle_access(AccessFs::from_all(ABI_IN_USE));
    let scoped = handled.and_then(|ruleset| ruleset.scope(Scope::from_all(ABI_IN_USE)));
    let mut rules = Rules(scoped.and_then(Ruleset::create).map_err(io::Error::other)?);

    rules.allow_system(read, &grants.private);
    for path in &grants.programs {
        rules.allow_around(path, read, &grants.private);
    }
    for device in DEVICES.iter().chain(has_own_terminals.then_some(&"/dev/pts")) {
        rules.allow_around(Path::new(device), write, &[]);
    }
    if grants.runs_mdos {
        rules.allow_file(rustix::fs::open("/proc/self/exe", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, read)?;
    }
    // Landlock keeps a job from the memory, environment and descriptors of any process outside it.
    if profile.namespaces || profile.sees_processes {
        rules.allow_around(Path::new("/proc"), read, &[]);
    }
    let writable = grants
        .write
        .iter()
        .map(|path| (path, if path.starts_with(&grants.stage) { write | AccessFs::ResolveUnix } else { write }));
    let sockets = grants.sockets.iter().filter(|_| has_socket_rules).map(|path| (path, AccessFs::ResolveUnix.into()));
    let (wide, narrow): (Vec<_>, Vec<_>) =
        grants.read.iter().chain(&grants.hosts).partition(|path| grants.jobs.starts_with(path));
    wide.iter().for_each(|path| rules.allow_around(path, read, std::slice::from_ref(&grants.jobs)));
    let listed = wide.into_iter().map(|path| (path, AccessFs::ReadDir.into()));
    for (path, access) in narrow.into_iter().map(|path| (path, read)).chain(listed).chain(writable).chain(sockets) {
        rules.allow(path, access).map_err(|error| disk::failed("grant", path, &error))?;
    }
    Option::<OwnedFd>::from(rules.0).ok_or_else(|| io::Error::other("Landlock is not available"))
}

/// The system's paths that exist here, resolved.
pub fn system() -> &'static [PathBuf] {
    static PATHS: std::sync::LazyLock<Vec<PathBuf>> = std::sync::LazyLock::new(|| {
        let mut versioned = disk::list(Path::new("/etc")).unwrap_or_default();
        versioned.retain(|path| {
            ETC_PREFIXES.iter().any(|prefix| path.to_string_lossy()["/etc/".len()..].starts_with(prefix))
        });
        let all = SYSTEM.iter().map(PathBuf::from).chain(versioned).chain(ssh_includes());
        let all = all.chain(PUBLIC_PARTS.iter().flat_map(|path| public_parts(path.into())));
        let mut paths: Vec<_> = all.filter_map(|path| path.canonicalize().ok()).collect();
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        paths
    });
    &PATHS
}

/// `path` if every user may read all of it, or else those of its parts for which that holds. Links are left out.
fn public_parts(path: PathBuf) -> Vec<PathBuf> {
    match path.symlink_metadata() {
        Ok(found) if found.is_symlink() || found.mode() & 0o004 == 0 => Vec::new(),
        Ok(found) if found.is_dir() => {
            let children = disk::list(&path).unwrap_or_default();
            let parts: Vec<_> = children.iter().cloned().flat_map(public_parts).collect();
            if parts == children { vec![path] } else { parts }
        }
        Ok(_) => vec![path],
        Err(_) => Vec::new(),
    }
}

/// Refuses symlinks. The gate checked a resolved path, so any symlink in it was added after that check.
pub fn open(path: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

struct Opened {
    at: Instant,
    files: Vec<(&'static Path, OwnedFd)>,
}

struct Rules(RulesetCreated);

impl Rules {
    fn allow_system(&mut self, access: BitFlags<AccessFs>, private: &[PathBuf]) {
        static OPENED: Mutex<Option<Opened>> = Mutex::new(None);
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        opened.take_if(|opened| opened.at.elapsed() > KEPT_OPEN);
        let opened = opened.get_or_insert_with(|| Opened {
            at: Instant::now(),
            files: system().iter().filter_map(|path| Some((path.as_path(), open(path.as_path()).ok()?))).collect(),
        });
        for (path, file) in &opened.files {
            if private.iter().any(|private| private.starts_with(path)) {
                self.allow_around(path, access, private);
            } else {
                let _ = self.allow_file(file, access);
            }
        }
    }

    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        self.allow_file(open(path)?, access)
    }

    fn allow_file(&mut self, file: impl AsFd, access: BitFlags<AccessFs>) -> io::Result<()> {
        // On a file, the crate drops the rights that only a folder can have.
        (&mut self.0).add_rule(PathBeneath::new(file, access)).map(drop).map_err(io::Error::other)
    }

    /// Allows `path`, if it exists, except for the `private` paths. Landlock cannot exclude a subfolder, so a folder
    /// that contains a private path is granted child by child.
    fn allow_around(&mut self, path: &Path, access: BitFlags<AccessFs>, private: &[PathBuf]) {
        if !private.iter().any(|private| private.starts_with(path)) {
            // A path that cannot be granted stays closed, which is safe.
            let _ = self.allow(path, access);
        } else if !private.iter().any(|private| private == path) {
            for child in disk::list(path).unwrap_or_default() {
                self.allow_around(&child, access, private);
            }
        }
    }
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "a test's own files")]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_folder_with_a_private_file_is_granted_around_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("open")).unwrap();
        ["open/a", "key"].into_iter().for_each(|name| fs::write(path(name), "").unwrap());
        for (name, mode) in [("", 0o755), ("open", 0o755), ("open/a", 0o644), ("key", 0o640)] {
            fs::set_permissions(path(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        assert_eq!(public_parts(folder.path().into()), [path("open")]);
    }
}
