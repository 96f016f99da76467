//! What a job finds in `/tmp`: a folder of its own, and a short path to its stage.

#![expect(clippy::disallowed_methods, reason = "these folders and links last only as long as the job")]

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use mdos_ledger::Digest;
use serde::{Deserialize, Serialize};

use crate::Grants;

pub(crate) const TMP: &str = "/tmp";
/// Folders that few jobs look into, on one of which the machine's `/tmp` can be mounted.
const SPARE_FOLDERS: [&str; 5] = ["/var/opt", "/var/local", "/var/empty", "/var/spool", "/mnt"];

/// A folder of the stage that is mounted on `/tmp`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrivateTmp {
    pub folder: PathBuf,
    /// Where the machine's `/tmp` is mounted, if the job needs a path below that. Links in `folder` lead there. Mounting
    /// those paths inside the job's `/tmp` would not do, since Landlock's rule for a folder covers all mounts below it.
    pub machines_at: Option<PathBuf>,
}

impl PrivateTmp {
    /// `None` if the job must see the machine's `/tmp`, since it is granted that or something directly in it.
    pub fn make(folder: PathBuf, grants: &Grants, user_home: &Path) -> io::Result<Option<Self>> {
        let tmp = Path::new(TMP);
        let granted = || grants.read.iter().chain(&grants.write).chain(&grants.programs).map(PathBuf::as_path);
        let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if !is_folder(tmp) || granted().any(|path| tmp.starts_with(path) || path.parent() == Some(tmp)) {
            return Ok(None);
        }
        let known =
            || granted().chain(grants.sockets.iter().chain(&grants.private).map(PathBuf::as_path)).chain([user_home]);
        let names: BTreeSet<_> = known().filter_map(|path| path.strip_prefix(tmp).ok()?.iter().next()).collect();
        let is_spare =
            |spare: &&Path| is_folder(spare) && !known().any(|path| path.starts_with(spare) || spare.starts_with(path));
        let machines_at = SPARE_FOLDERS.into_iter().filter(|_| !names.is_empty()).map(Path::new).find(is_spare);
        if !names.is_empty() && machines_at.is_none() {
            return Ok(None);
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        for (name, machines) in names.into_iter().zip(std::iter::repeat(machines_at).map_while(|at| at)) {
            replace_link(&machines.join(name), &folder.join(name))?;
        }
        Ok(Some(Self { folder, machines_at: machines_at.map(Path::to_owned) }))
    }

    /// Where the job finds a path of the machine, if that is elsewhere.
    pub fn moved(&self, path: &Path) -> Option<PathBuf> {
        Some(self.machines_at.as_ref()?.join(path.strip_prefix(TMP).ok()?))
    }

    /// Where a path that the job sees is on the machine.
    pub fn on_machine(&self, seen: &Path) -> PathBuf {
        match (seen.strip_prefix(TMP), self.machines_at.as_ref().and_then(|at| seen.strip_prefix(at).ok())) {
            (Ok(below), _) => self.folder.join(below),
            (_, Some(below)) => Path::new(TMP).join(below),
            _ => seen.to_owned(),
        }
    }
}

fn replace_link(target: &Path, link: &Path) -> io::Result<()> {
    symlink(target, link).or_else(|_| fs::remove_file(link).and_then(|()| symlink(target, link)))
}

/// A link in the job's `/tmp` to its stage. The path of a Unix socket has at most 107 bytes, and programs such as `gpg` make
/// theirs below `HOME` or `TMPDIR`.
pub struct ShortPath {
    /// The link as the job sees it, or the stage itself if no link could be made.
    pub seen: PathBuf,
    link: Option<PathBuf>,
}

impl ShortPath {
    /// An unconfined job has no `grants` and gets no link, since a job that may write `/tmp` could point that elsewhere.
    pub fn to(stage: &Path, grants: Option<&Grants>) -> Self {
        let Some(tmp) = grants.map(|grants| grants.tmp.as_ref()) else {
            return Self { seen: stage.to_owned(), link: None };
        };
        let name = match tmp {
            Some(_) => ".mdos".to_owned(),
            None => format!(".mdos-{}", Digest::of(stage.as_os_str().as_encoded_bytes()).short()),
        };
        let link = tmp.map_or(Path::new(TMP), |tmp| &tmp.folder).join(&name);
        match replace_link(stage, &link) {
            Ok(()) => Self { seen: Path::new(TMP).join(name), link: Some(link) },
            Err(_) => Self { seen: stage.to_owned(), link: None },
        }
    }
}

impl Drop for ShortPath {
    fn drop(&mut self) {
        self.link.iter().for_each(|link| drop(fs::remove_file(link)));
    }
}
