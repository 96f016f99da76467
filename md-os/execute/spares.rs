//! Reuses the empty folders of a finished stage. Creating and removing them takes longer than a small job.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::{Stage, remove_tree};

/// A stage with more entries is not worth checking for reuse.
const MAX_ENTRIES: usize = 64;
/// A stage is retired after this many uses. To create a file, ext4 without a journal scans every recently deleted inode
/// nearby, so a much-used stage gets slow.
const MAX_USES: u32 = 32;

/// The spare stages, each with its list of folders, parents first.
#[derive(Default)]
pub struct Spares(Mutex<Vec<(Stage, Vec<PathBuf>)>>);

impl Spares {
    /// Empties `stage` and keeps it for reuse, if it qualifies. Every process of its attempt must be dead.
    pub fn keep(&self, mut stage: Stage) {
        static KEPT: AtomicU64 = AtomicU64::new(0);
        // Rename the stage, since its operation may need the name again. No operation id has a dot.
        let own = stage.folder.with_file_name(format!("spare.{}", KEPT.fetch_add(1, Ordering::Relaxed)));
        if stage.uses < MAX_USES && fs::rename(&stage.folder, &own).is_ok() {
            stage.folder = own;
            if let Ok(Some(folders)) = emptied(&stage) {
                self.0.lock().unwrap_or_else(PoisonError::into_inner).push((stage, folders));
            }
        }
    }

    /// Moves a spare, if there is one, to the path of `stage`. Only the spare's top-level folders are kept, and those
    /// in the working directory for which `is_needed` is true.
    pub(super) fn reuse_for(&self, stage: &mut Stage, is_needed: impl Fn(&Path) -> bool) {
        let Some((spare, folders)) = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop() else { return };
        let is_surplus = |folder: &&PathBuf| {
            folder.parent() != Some(&spare.folder) && !folder.strip_prefix(spare.work()).is_ok_and(&is_needed)
        };
        stage.uses = spare.uses + 1;
        let lent = folders[1..].iter().rev().filter(is_surplus).try_for_each(fs::remove_dir);
        if lent.and_then(|()| fs::rename(&spare.folder, &stage.folder)).is_err() {
            remove_tree(&stage.folder);
        }
    }
}

/// Creates the folder of stages with ext4's `TOPDIR` flag, which places the stages apart from each other and from the
/// ledger on disk.
pub(super) fn make_stages(stages: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(stages)?;
    #[cfg(target_os = "linux")]
    if let Ok((flags, folder)) =
        File::open(stages).and_then(|folder| Ok((rustix::fs::ioctl_getflags(&folder)?, folder)))
    {
        let _ = rustix::fs::ioctl_setflags(folder, flags | rustix::fs::IFlags::TOPDIR);
    }
    Ok(())
}

/// Removes the stage's files and lists its folders. `None` unless every folder is as mdos would have made it, since a
/// job must not affect the next through a mode, an owner or an ACL.
fn emptied(stage: &Stage) -> io::Result<Option<Vec<PathBuf>>> {
    // A stage and its top-level folders must match `stages/`. Deeper folders must match `.mdos/`.
    let above = |levels| attributes(stage.folder.ancestors().nth(levels).unwrap_or(&stage.folder));
    let private = above(1)?;
    let usual = above(2)?;
    let mut folders = vec![stage.folder.clone()];
    let mut next = 0;
    let mut seen = 0;
    while let Some(folder) = folders.get(next).cloned() {
        next += 1;
        if attributes(&folder)? != if next == 1 || folder.parent() == Some(&stage.folder) { private } else { usual } {
            return Ok(None);
        }
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            seen += 1;
            match entry.file_type()?.is_dir() {
                _ if seen > MAX_ENTRIES => return Ok(None),
                true => folders.push(entry.path()),
                false => fs::remove_file(entry.path())?,
            }
        }
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        utimensat(CWD, &folder, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty())?;
    }
    Ok(Some(folders))
}

/// A folder's mode, owner, group and flags. Fails if the folder has extended attributes.
fn attributes(folder: &Path) -> io::Result<[u32; 4]> {
    let folder = File::open(folder)?;
    let mut names = [0; 32];
    let found = folder.metadata()?;
    let length = rustix::fs::flistxattr(&folder, &mut names[..])?;
    #[cfg(target_os = "linux")]
    let flags =
        rustix::fs::ioctl_getflags(&folder).map_or(0, |flags| flags.difference(rustix::fs::IFlags::TOPDIR).bits());
    #[cfg(not(target_os = "linux"))]
    let flags = 0;
    // An SELinux label is allowed, since no job can change it.
    let is_plain = matches!(&names[..length], b"" | b"security.selinux\0");
    is_plain.then(|| [found.mode(), found.uid(), found.gid(), flags]).ok_or(io::ErrorKind::Unsupported.into())
}
