//! The empty folders of a finished stage can serve the next. To make and remove them costs more than a small job.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::{Stage, remove_tree};

/// A stage with more is not worth the looking.
const MAX_ENTRIES: usize = 64;
/// Before it makes a file, ext4 without a journal looks at each that was lately removed near it. So a stage moves on.
const MAX_USES: u32 = 32;

/// Each with its folders, a parent before what is in it.
#[derive(Default)]
pub struct Spares(Mutex<Vec<(Stage, Vec<PathBuf>)>>);

impl Spares {
    /// Every process of its attempt must be dead.
    pub fn keep(&self, mut stage: Stage) {
        static KEPT: AtomicU64 = AtomicU64::new(0);
        // Its operation may need that name again. No operation's has a dot.
        let own = stage.folder.with_file_name(format!("spare.{}", KEPT.fetch_add(1, Ordering::Relaxed)));
        if stage.uses < MAX_USES && fs::rename(&stage.folder, &own).is_ok() {
            stage.folder = own;
            if let Ok(Some(folders)) = emptied(&stage) {
                self.0.lock().unwrap_or_else(PoisonError::into_inner).push((stage, folders));
            }
        }
    }

    /// Puts a spare, if there is one, in the place of `stage`. Its folders are empty, but for those of the working
    /// directory that are needed.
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

/// Tells ext4 that the stages have nothing to do with each other or with the ledger, so that it keeps them apart.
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

/// Removes its files, and lists its folders. `None` unless each is as mdos would have made it, since a job must not
/// reach the next through a mode, an owner or an access list.
fn emptied(stage: &Stage) -> io::Result<Option<Vec<PathBuf>>> {
    // `stages/` is made as a stage is, and `.mdos/` as a folder inside the working directory is.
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

/// Its mode, owner and group and flags. It is an error to have extended attributes.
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
    // No job can change a label of SELinux.
    let is_plain = matches!(&names[..length], b"" | b"security.selinux\0");
    is_plain.then(|| [found.mode(), found.uid(), found.gid(), flags]).ok_or(io::ErrorKind::Unsupported.into())
}
