//! In a user namespace, root's files seem to belong to nobody, and `ssh` refuses a config file that belongs to neither
//! root nor its user. So the user's own copy is mounted over each file that the system's config includes.

#![expect(clippy::disallowed_methods, reason = "it writes only to a file system in memory")]

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use mdos_ledger::disk;
use mdos_workspace::glob::Glob;
use rustix::mount::{MountFlags, UnmountFlags, mount_bind, unmount};

const SSH_CONFIG: &str = "/etc/ssh/ssh_config";
const MAX_BYTES: u64 = 1 << 20;
/// Any folder will do, since the copies are mounted there only while they are made.
const WORKSHOP: &str = "/dev/shm";

/// The files that the system's SSH config includes, directly or not, with links resolved.
pub fn ssh_includes() -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    let mut unread = vec![PathBuf::from(SSH_CONFIG)];
    while let Some(file) = unread.pop() {
        let text = String::from_utf8_lossy(&disk::read(&file, MAX_BYTES).unwrap_or_default()).into_owned();
        for line in text.lines() {
            let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
            if words.next().is_some_and(|keyword| keyword.eq_ignore_ascii_case("include")) {
                unread.extend(words.flat_map(matching).filter(|path| found.insert(path.clone())));
            }
        }
    }
    found
}

/// Only the file's own name may have wildcards.
fn matching(pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(SSH_CONFIG).with_file_name("").join(pattern);
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let Ok(glob) = Glob::new(&name(&pattern)) else { return Vec::new() };
    let files = disk::list(pattern.parent().unwrap_or(&pattern)).unwrap_or_default().into_iter();
    let real = files.filter(|file| glob.matches(&name(file))).filter_map(|file| file.canonicalize().ok());
    // A job may read these, so one that is not for all users to read is left out.
    real.filter(|file| file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o004 != 0)).collect()
}

pub fn mount() -> io::Result<()> {
    let system_owner = fs::metadata(SSH_CONFIG)?.uid();
    if system_owner == 0 {
        return Ok(());
    }
    let mut files = ssh_includes();
    files.retain(|file| file.metadata().is_ok_and(|found| found.uid() == system_owner));
    if files.is_empty() {
        return Ok(());
    }
    rustix::mount::mount("tmpfs", WORKSHOP, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)?;
    let mounted = files.iter().enumerate().try_for_each(|(index, file)| {
        let copy = Path::new(WORKSHOP).join(index.to_string());
        fs::copy(file, &copy)?;
        fs::set_permissions(&copy, fs::Permissions::from_mode(file.metadata()?.mode() & 0o666))?;
        io::Result::Ok(mount_bind(&copy, file)?)
    });
    unmount(WORKSHOP, UnmountFlags::DETACH)?;
    mounted
}
