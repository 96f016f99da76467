//! The objects that have a file each: loose ones, large ones, and artifacts that are kept only until they are published.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::Objects;
use crate::disk::{self, Mode};
use crate::{Digest, Hashing};

/// The path of a loose object below `objects/`.
pub(super) fn loose_name(digest: Digest) -> String {
    let hex = digest.to_string();
    format!("{}/{hex}", &hex[..2])
}

impl Objects {
    pub fn loose_path(&self, digest: Digest) -> PathBuf {
        self.folder.join(loose_name(digest))
    }

    pub(super) fn large_path(&self, digest: Digest) -> PathBuf {
        self.folder.join("large").join(digest.to_string())
    }

    /// The folder for temporary files and the largest artifacts. Git ignores it, and it is emptied once all is published.
    pub(super) fn pending(&self) -> PathBuf {
        self.folder.join("pending")
    }

    pub fn clear_pending(&self) -> io::Result<()> {
        disk::list(&self.pending())?.iter().try_for_each(|path| disk::remove(path))
    }

    /// The folders of loose objects, each named by two hex digits.
    pub(super) fn loose_folders(&self) -> io::Result<Vec<PathBuf>> {
        let is_prefix = |name: &[u8]| name.len() == 2 && name.iter().all(u8::is_ascii_hexdigit);
        let mut folders = disk::list(&self.folder)?;
        folders.retain(|path| path.file_name().is_some_and(|name| is_prefix(name.as_encoded_bytes())) && path.is_dir());
        Ok(folders)
    }

    /// The objects in a folder, by their file names. Their content is not checked.
    pub(super) fn files_in(&self, folder: &Path) -> io::Result<Vec<(Digest, PathBuf)>> {
        let named = |path: PathBuf| {
            let digest = path.file_name()?.to_str()?.parse().ok()?;
            (path == self.loose_path(digest) || path == self.large_path(digest)).then_some((digest, path))
        };
        Ok(disk::list(folder)?.into_iter().filter_map(named).collect())
    }

    /// Makes `large/`. It keeps itself out of Git, since the root's own ignore file may be older than the folder.
    pub(super) fn make_large_folder(&self) -> io::Result<()> {
        const IGNORE_ALL: &[u8] = b"*\n";
        let rules = self.folder.join("large/.gitignore");
        self.ledger.make_folder(&self.folder.join("large"))?;
        if disk::read(&rules, 1024).is_ok_and(|held| held == IGNORE_ALL) {
            return Ok(());
        }
        // No promise rests on this sync, but without it a power cut could let `git add` take the large objects.
        disk::replace(&rules, IGNORE_ALL)
    }

    /// Durably writes `content`, which must have the given digest, to `path`.
    pub(super) fn store_file(&self, content: impl Read, digest: Digest, path: &Path) -> io::Result<()> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        self.ledger.make_folder(path.parent().unwrap_or(path))?;
        // An existing file is checked and synced: it may be damaged, or renamed into place just before a crash.
        if digest.is_of(path) {
            return disk::sync_parent(path);
        }
        self.ledger.make_folder(&self.pending())?;
        let draft = self.pending().join(format!("{}.tmp", DRAFTS.fetch_add(1, Ordering::Relaxed)));
        disk::remove(&draft)?;
        let mut content = Hashing::new(content);
        disk::create(&draft, Mode::Usual, &mut content)?;
        if content.digest() != digest {
            return Err(super::changed());
        }
        disk::rename(&draft, path)?;
        disk::sync_parent(path)
    }
}
