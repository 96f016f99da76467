//! The write seam. Every write that must outlive a crash is one of these calls, so a test can fail each in turn.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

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
    /// Those of this file, and as far as is permitted its owner and extended attributes.
    Like(&'a File),
}

/// Runs one step that changes the disk, and names the path in its error.
fn step<T>(verb: &str, path: &Path, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    #[cfg(feature = "faults")]
    let action = || crate::faults::inject(verb, path).and_then(|()| action());
    action().map_err(|error| failed(verb, path, &error))
}

/// `error`, saying what was tried on which path.
pub fn failed(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

/// `None` in place of "no such file".
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Opens a regular file for reading. A FIFO or a device is refused without waiting on it.
pub fn open(path: &Path) -> io::Result<File> {
    regular(OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?)
}

/// Opens a path that was judged with its links resolved. A link in it now was put there since, and is not followed.
pub fn open_resolved(path: &Path) -> io::Result<File> {
    let (flags, mode) = (OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, rustix::fs::Mode::empty());
    #[cfg(target_os = "linux")]
    let opened = rustix::fs::openat2(CWD, path, flags, mode, rustix::fs::ResolveFlags::NO_SYMLINKS);
    // Elsewhere no job is confined, so there is nothing for such a link to get round.
    #[cfg(not(target_os = "linux"))]
    let opened = rustix::fs::open(path, flags | OFlags::NOFOLLOW, mode);
    regular(opened?.into())
}

fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Reads a regular file of at most `max_bytes`.
pub fn read(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let file = open(path)?;
    let length = file.metadata()?.len();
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
    paths.sort();
    Ok(paths)
}

/// Makes a folder and any missing parents, durably.
pub fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        make_folder(parent)?;
    }
    match step("make the folder", path, || fs::create_dir(path)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists || !path.is_dir() => Err(error),
        _ => sync_parent(path),
    }
}

/// Writes and syncs a file that does not exist yet. Its name is durable only after [`sync_parent`].
pub fn create(path: &Path, mode: Mode<'_>, mut content: impl Read) -> io::Result<()> {
    let file = step("write", path, || {
        let bits = match mode {
            Mode::Usual => 0o666,
            Mode::Executable => 0o777,
            Mode::Exactly(bits) => bits,
            Mode::Like(model) => model.metadata()?.mode() & 0o777,
        };
        let mut file = OpenOptions::new().write(true).create_new(true).mode(bits).open(path)?;
        if let Mode::Like(model) = mode {
            take_after(&file, model)?;
        }
        if let Mode::Exactly(_) | Mode::Like(_) = mode {
            file.set_permissions(fs::Permissions::from_mode(bits))?;
        }
        io::copy(&mut content, &mut file).map(|_| file)
    })?;
    step("sync", path, || file.sync_all())
}

/// A note that root edits must stay its owner's, with its access lists and its sync tool's marks.
fn take_after(file: &File, model: &File) -> io::Result<()> {
    let owner = model.metadata()?;
    let _ = fchown(file, Some(owner.uid()), Some(owner.gid())).or_else(|_| fchown(file, None, Some(owner.gid())));
    let (mut names, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let length = flistxattr(model, &mut names[..]).unwrap_or_default();
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let _ = fgetxattr(model, name, &mut value[..])
            .and_then(|length| fsetxattr(file, name, &value[..length], XattrFlags::empty()));
    }
    Ok(())
}

/// Puts `bytes` at `path`, so that a crash leaves the old file or the new one.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    remove(&draft)?;
    create(&draft, Mode::Usual, bytes)?;
    rename(&draft, path)
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    step("put in place", to, || fs::rename(from, to))
}

/// Renames, or fails with `AlreadyExists` if `to` is taken.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    step("put in place", to, || match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Network file systems lack the flag. A link also fails if the name is taken.
        Err(Errno::INVAL) => fs::hard_link(from, to).and_then(|()| fs::remove_file(from)),
        other => Ok(other?),
    })
}

/// Swaps two files in one step.
pub fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    step("exchange", other, || Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?))
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    step("remove", path, || optional(fs::remove_file(path)).map(drop))
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    step("sync", folder, || File::open(folder)?.sync_all())
}

/// A file that grows at its end.
pub struct Appender {
    file: File,
    path: PathBuf,
}

impl Appender {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = step("open", path, || OpenOptions::new().append(true).create(true).open(path))?;
        sync_parent(path)?;
        Ok(Self { file, path: path.to_owned() })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        step("append to", &self.path, || self.file.write_all(bytes))
    }

    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        step("truncate", &self.path, || self.file.set_len(length))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        step("sync", &self.path, || self.file.sync_data())
    }
}
