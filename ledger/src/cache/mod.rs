//! The caches in `.mdos/cache/`, which speed up the next command. They are never synced, and may be lost.
//!
//! A cache file is used only if it is complete and was written to that same inode, by this binary and user, since this
//! boot. So a file left by a power cut, an upgrade, a copy or a Git remote is never taken for a valid cache.

#![expect(clippy::disallowed_methods, reason = "a cache may be lost")]

pub mod foreign;
mod stamp;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use borsh::{BorshDeserialize, BorshSerialize};

pub use stamp::{Stamp, StampTime};

use crate::disk;

/// The kernel's boot id, which changes at each reboot.
pub static BOOT: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| fs::read("/proc/sys/kernel/random/boot_id").ok());

/// Whether a command writes caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum CacheMode {
    Never,
    /// For read-only commands: write a cache only if its result was slow to compute, and otherwise leave the root as
    /// is.
    #[default]
    IfSlow,
    Always,
}

#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    keeping: Arc<Mutex<CacheMode>>,
}

/// Makes `.mdos/`, which keeps itself out of Git.
pub fn make_local(local: &Path) -> io::Result<()> {
    if !local.is_dir() {
        fs::create_dir_all(local)?;
        fs::write(local.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

/// The checksum of `bytes`, bound to the inode of `file` and to this binary, user and boot.
pub(crate) fn checksum(file: &fs::Metadata, bytes: &[u8]) -> [u8; 4] {
    static WRITER: LazyLock<Option<u64>> = LazyLock::new(|| {
        let own = fs::metadata("/proc/self/exe").or_else(|_| std::env::current_exe()?.metadata()).ok()?;
        Some(stamp::hash((
            own.ino(),
            own.len(),
            own.mtime(),
            own.mtime_nsec(),
            &*BOOT,
            rustix::process::geteuid().as_raw(),
        )))
    });
    let mut sum = crc32fast::Hasher::new_with_initial(stamp::hash((*WRITER, file.ino())) as u32);
    sum.update(bytes);
    sum.finalize().to_le_bytes()
}

impl Cache {
    pub fn new(local: &Path) -> Self {
        Self { folder: local.join("cache"), keeping: Arc::default() }
    }

    pub fn keep(&self, keeping: CacheMode) {
        *self.keeping.lock().unwrap_or_else(PoisonError::into_inner) = keeping;
    }

    /// Whether a result should be cached. `is_dear` says that it was slow to compute.
    pub fn keeps(&self, is_slow: bool) -> bool {
        // Only the folder's owner writes: a user could not replace cache files that the superuser left there.
        let is_own = || {
            let root = self.folder.ancestors().nth(2).and_then(|root| root.metadata().ok());
            root.is_some_and(|root| root.uid() == rustix::process::geteuid().as_raw())
        };
        match *self.keeping.lock().unwrap_or_else(PoisonError::into_inner) {
            CacheMode::IfSlow => is_slow && is_own(),
            keeping => keeping == CacheMode::Always,
        }
    }

    pub fn load<T: BorshDeserialize>(&self, name: &str) -> Option<T> {
        self.load_sized(name).map(|(value, _)| value)
    }

    /// Like `load`, but also returns the encoded length in bytes.
    pub fn load_sized<T: BorshDeserialize>(&self, name: &str) -> Option<(T, usize)> {
        let mut file = self.open(name)?;
        let metadata = file.metadata().ok()?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(metadata.len() as usize).ok()?;
        file.read_to_end(&mut bytes).ok()?;
        let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| **sum == checksum(&metadata, body))?;
        Some((borsh::from_slice(body).ok()?, body.len()))
    }

    /// Writes a cache file. Errors are ignored, since a missing cache costs only time.
    pub fn store(&self, name: &str, value: &impl BorshSerialize) {
        let path = self.folder.join(name);
        let write = || {
            let mut bytes = borsh::to_vec(value)?;
            let draft = disk::temp_path_of(&path);
            self.make()?;
            disk::optional(fs::remove_file(&draft))?;
            let mut file = File::create_new(&draft)?;
            bytes.extend(checksum(&file.metadata()?, &bytes));
            file.write_all(&bytes)?;
            // Remove the old file first: a rename over an existing file makes ext4 flush the new one at once.
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            fs::rename(draft, &path)
        };
        let _ = write();
    }

    pub(crate) fn open(&self, name: &str) -> Option<File> {
        disk::open(&self.folder.join(name)).ok()
    }

    /// Opens or creates a cache file for writing in place.
    pub(crate) fn edit(&self, name: &str) -> Option<File> {
        let flags = (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK).bits() as i32;
        let mut options = File::options();
        std::os::unix::fs::OpenOptionsExt::custom_flags(options.write(true).create(true), flags);
        self.make().and_then(|()| options.open(self.folder.join(name))).ok()
    }

    fn make(&self) -> io::Result<()> {
        make_local(self.folder.parent().unwrap_or(&self.folder)).and_then(|()| fs::create_dir_all(&self.folder))
    }
}
