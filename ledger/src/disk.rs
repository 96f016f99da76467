//! All writes that must survive a crash go through this module, so that a test can fail each one in turn.

#![expect(clippy::disallowed_methods, reason = "this is the seam")]

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{CWD, OFlags, RenameFlags, XattrFlags, fgetxattr, flistxattr, fsetxattr, renameat_with};
use rustix::io::Errno;

/// The permission bits of a new file.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// Less the umask.
    Usual,
    /// Less the umask.
    Executable,
    Exactly(u32),
    /// Copies this file's permission bits and, where permitted, its owner and extended attributes.
    Like(&'a File),
}

/// What one step does to its path.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Step {
    MakeFolder,
    /// Makes an empty file, unless one is there.
    Open,
    Create,
    Append,
    /// Writes from this offset on.
    Overwrite(u64),
    Truncate(u64),
    Sync,
    /// Renames from this path.
    Rename(PathBuf),
    Exchange(PathBuf),
    Remove,
}

impl Step {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::MakeFolder => "make the folder",
            Self::Open => "open",
            Self::Create | Self::Overwrite(_) => "write",
            Self::Append => "append to",
            Self::Truncate(_) => "truncate",
            Self::Sync => "sync",
            Self::Rename(_) => "put in place",
            Self::Exchange(_) => "exchange",
            Self::Remove => "remove",
        }
    }

    /// Performs the step, and adds the path to any error.
    fn take(self, path: &Path, action: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        #[cfg(feature = "faults")]
        let action = || crate::faults::around(&self, path, action);
        action().map_err(|error| failed(self.verb(), path, &error))
    }
}

/// Whether to skip the caller's next sync. Tests skip a sync to prove that it is needed.
#[track_caller]
pub(crate) fn omits_sync() -> bool {
    #[cfg(feature = "faults")]
    return crate::faults::omits(std::panic::Location::caller());
    #[cfg(not(feature = "faults"))]
    false
}

/// Whether a test is simulating NFS, which has neither an atomic exchange nor file leases.
pub fn simulates_nfs() -> bool {
    #[cfg(feature = "faults")]
    return *crate::faults::SIMULATES_NFS;
    #[cfg(not(feature = "faults"))]
    false
}

/// How long to wait for another program that is writing a file. A simulation runs that program during this call.
pub fn writer_wait(usual: Duration) -> Duration {
    #[cfg(feature = "faults")]
    if crate::faults::yields_to_writer() {
        return Duration::ZERO;
    }
    usual
}

/// The queue length at which a cycle switches to group commit. A simulation lowers it, to get there with few jobs.
pub fn long_queue(usual: usize) -> usize {
    #[cfg(feature = "faults")]
    if let Some(length) = *crate::faults::LONG_QUEUE {
        return length;
    }
    usual
}

/// How long a finished operation waits to share a sync with the next start. A simulation runs slowly, so it needs a
/// longer wait to exercise the shared sync.
pub fn group_commit_wait(usual: Duration) -> Duration {
    #[cfg(feature = "faults")]
    if crate::faults::LONG_QUEUE.is_some() {
        return Duration::from_millis(50);
    }
    usual
}

#[track_caller]
fn sync(path: &Path, action: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    if omits_sync() { Ok(()) } else { Step::Sync.take(path, action) }
}

/// Adds the attempted action and the path to `error`.
pub fn failed(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

/// Maps a "not found" error to `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Opens a regular file for reading. A FIFO or a device is refused without waiting on it.
pub fn open(path: &Path) -> io::Result<File> {
    open_with_metadata(path).map(|(file, _)| file)
}

pub fn open_with_metadata(path: &Path) -> io::Result<(File, fs::Metadata)> {
    regular(OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?)
}

/// Opens a path whose symlinks were resolved when it was checked. A symlink in it was added since, and is refused.
pub fn open_resolved(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mode = rustix::fs::Mode::empty();
    #[cfg(target_os = "linux")]
    let opened = rustix::fs::openat2(CWD, path, flags, mode, rustix::fs::ResolveFlags::NO_SYMLINKS);
    // Outside Linux jobs are not sandboxed, so such a symlink would bypass nothing.
    #[cfg(not(target_os = "linux"))]
    let opened = rustix::fs::open(path, flags | OFlags::NOFOLLOW, mode);
    regular(opened?.into()).map(|(file, _)| file)
}

/// Whether the existing part of an absolute path has no symlink and no `..`. This takes one system call, where
/// canonicalizing takes one for each component. `false` may also mean that it could not be determined.
pub fn is_direct(path: &Path) -> bool {
    #[cfg(target_os = "linux")]
    if path.is_absolute() && !path.components().any(|part| part == std::path::Component::ParentDir) {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let mode = rustix::fs::Mode::empty();
        let opened = rustix::fs::openat2(CWD, path, flags, mode, rustix::fs::ResolveFlags::NO_SYMLINKS);
        return matches!(opened, Ok(_) | Err(Errno::NOENT));
    }
    let _ = path;
    false
}

fn regular(file: File) -> io::Result<(File, fs::Metadata)> {
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Reads a regular file of at most `max_bytes`.
pub fn read(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let (file, length) = open_with_metadata(path).map(|(file, metadata)| (file, metadata.len()))?;
    within(length, max_bytes)?;
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn within(length: u64, max_bytes: u64) -> io::Result<()> {
    let cause = || format!("it has {length} bytes, and the limit is {max_bytes}");
    if length > max_bytes { Err(io::Error::new(ErrorKind::FileTooLarge, cause())) } else { Ok(()) }
}

/// The paths in a folder, in name order. A missing folder is empty.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(folder)).map_err(|error| failed("list", folder, &error))?;
    let mut paths = entries.into_iter().flatten().map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    Ok(paths)
}

/// Makes a folder and any missing parents, and syncs each folder entry from `base` down to it.
pub fn make_folder(base: &Path, path: &Path) -> io::Result<()> {
    // An existing folder may not be durable: another thread, or a killed process, may have only just made it.
    static DURABLE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let durable = || DURABLE.lock().unwrap_or_else(PoisonError::into_inner);
    let is_there = path.is_dir();
    if is_there && (base.starts_with(path) || durable().contains(path)) {
        return Ok(());
    }
    path.parent().map(|parent| make_folder(base, parent)).transpose()?;
    if !is_there {
        add_folder(path)?;
    }
    sync_parent(path)?;
    durable().insert(path.to_owned());
    Ok(())
}

fn add_folder(path: &Path) -> io::Result<()> {
    let made = Step::MakeFolder.take(path, || fs::create_dir(path));
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists && path.is_dir() { Ok(()) } else { Err(error) })
}

/// Writes and syncs a file that does not exist yet. Its name is durable only after [`sync_parent`].
#[track_caller]
pub fn create(path: &Path, mode: Mode<'_>, mut content: impl Read) -> io::Result<()> {
    let mut written = None;
    Step::Create.take(path, || {
        let bits = match mode {
            Mode::Usual => 0o666,
            Mode::Executable => 0o777,
            Mode::Exactly(bits) => bits,
            Mode::Like(model) => model.metadata()?.mode() & 0o777,
        };
        let file = written.insert(OpenOptions::new().write(true).create_new(true).mode(bits).open(path)?);
        if let Mode::Like(model) = mode {
            copy_owner_and_xattrs(file, model)?;
        }
        if let Mode::Exactly(_) | Mode::Like(_) = mode {
            // exFAT and some mounts have no modes to set. The file was made with no more than these bits.
            match file.set_permissions(fs::Permissions::from_mode(bits)) {
                Err(error) if is_unsupported(&error) || error.kind() == ErrorKind::PermissionDenied => {}
                other => other?,
            }
        }
        io::copy(&mut content, file).map(drop)
    })?;
    sync(path, || written.iter().try_for_each(File::sync_all))
}

/// Copies the owner and extended attributes of `model`. A note that the superuser edits must keep its owner, its ACLs
/// and its sync tool's attributes.
fn copy_owner_and_xattrs(file: &File, model: &File) -> io::Result<()> {
    let owner = model.metadata()?;
    let _ = fchown(file, Some(owner.uid()), Some(owner.gid())).or_else(|_| fchown(file, None, Some(owner.gid())));
    let mut names = vec![0; 1 << 16];
    let mut value = vec![0; 1 << 16];
    let length = flistxattr(model, &mut names[..]).unwrap_or_default();
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let _ = fgetxattr(model, name, &mut value[..])
            .and_then(|length| fsetxattr(file, name, &value[..length], XattrFlags::empty()));
    }
    Ok(())
}

pub fn temp_path_of(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

/// Puts `bytes` at `path`, so that a crash leaves the old file or the new one.
#[track_caller]
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = temp_path_of(path);
    remove(&draft)?;
    create(&draft, Mode::Usual, bytes)?;
    rename(&draft, path)
}

/// Replaces a file that can be regenerated. Nothing is synced, so a power cut may leave anything at `path`.
pub fn replace_unsynced(path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.is_dir()).collect();
    missing.into_iter().rev().try_for_each(add_folder)?;
    remove(draft)?;
    Step::Create.take(draft, || fs::write(draft, bytes))?;
    rename(draft, path)
}

/// Replaces the file's content from `offset` on. It truncates only after writing, so a crash cannot empty the file.
pub fn overwrite(path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
    Step::Overwrite(offset).take(path, || {
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        file.write_all_at(bytes, offset).and_then(|()| file.set_len(offset + bytes.len() as u64))
    })
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    Step::Rename(from.to_owned()).take(to, || fs::rename(from, to))
}

/// Whether the file system lacks what was asked of it. For a flag of `renameat2`, Linux says so with `EINVAL`.
pub fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported)
}

/// Renames, or fails with `AlreadyExists` if `to` is taken.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let rename = || io::Result::Ok(renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?);
    Step::Rename(from.to_owned()).take(to, || match rename() {
        Err(error) if is_unsupported(&error) => rename_new_without_flag(from, to),
        other => other,
    })
}

/// A hard link also fails if the name is taken. Without hard links, this falls back to a check and then a rename.
fn rename_new_without_flag(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Ok(()) => fs::remove_file(from),
        Err(error) if !is_unsupported(&error) && error.kind() != ErrorKind::PermissionDenied => Err(error),
        Err(_) if to.symlink_metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
        Err(_) => fs::rename(from, to),
    }
}

/// Swaps two files in one step, or fails with an error that [`is_unsupported`].
pub fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    if simulates_nfs() {
        return Err(ErrorKind::Unsupported.into());
    }
    Step::Exchange(one.to_owned()).take(other, || Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?))
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    Step::Remove.take(path, || optional(fs::remove_file(path)).map(drop))
}

/// Removes an empty folder.
pub fn remove_folder(path: &Path) -> io::Result<()> {
    Step::Remove.take(path, || fs::remove_dir(path))
}

/// Makes the creation, renaming or removal of `path` durable.
#[track_caller]
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    sync(folder, || sync_folder(folder))
}

/// Makes the bytes of a file durable, whoever wrote them.
#[track_caller]
pub fn sync_file(path: &Path) -> io::Result<()> {
    sync(path, || open(path)?.sync_all())
}

/// Syncs a folder in which another program has written. The simulation has no model of such a folder, so this is no step.
pub fn sync_outside_root(folder: &Path) -> io::Result<()> {
    sync_folder(folder).map_err(|error| failed("sync", folder, &error))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        // Some network file systems cannot sync a folder, and leave names to their server.
        Err(error) if is_unsupported(&error) => Ok(()),
        other => other,
    }
}

/// A file that grows at its end.
#[derive(Debug)]
pub struct Appender {
    file: File,
    path: PathBuf,
}

impl Appender {
    /// A new file's name is durable only after [`sync_parent`].
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut opened = None;
        Step::Open
            .take(path, || OpenOptions::new().append(true).create(true).open(path).map(|file| opened = Some(file)))?;
        Ok(Self { file: opened.ok_or(ErrorKind::NotFound)?, path: path.to_owned() })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        Step::Append.take(&self.path, || self.file.write_all(bytes))
    }

    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        Step::Truncate(length).take(&self.path, || self.file.set_len(length))
    }

    #[track_caller]
    pub fn sync(&mut self) -> io::Result<()> {
        sync(&self.path, || self.file.sync_data())
    }

    /// Fails unless the path still refers to this open file, and the file has `length` bytes. A Git checkout replaces
    /// the file, and what is appended would then go to one that nobody reads.
    pub fn require_in_place(&self, length: u64) -> io::Result<()> {
        match self.file.metadata().ok().zip(self.path.metadata().ok()) {
            Some((own, named)) if own.ino() == named.ino() && own.len() == length => Ok(()),
            _ => Err(io::Error::other(format!("another program changed {} during the cycle", self.path.display()))),
        }
    }
}
