//! Contracts, artifacts and displaced bytes, each in a file named after its SHA-256.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::chain::Ledger;
use crate::disk::{self, Mode};
use crate::event::Artifact;
use crate::{Digest, Hashing};

/// A larger artifact is kept only until it is published, since the objects travel in Git.
pub const MAX_KEPT_BYTES: u64 = 16 << 20;

pub struct Objects {
    folder: PathBuf,
}

impl Objects {
    pub fn of(ledger: &Ledger) -> Self {
        Self { folder: ledger.folder.join("objects") }
    }

    /// The place of an object, seen from the root.
    pub fn name(digest: Digest) -> String {
        format!("ledger/objects/{}", Self::file_name(digest))
    }

    fn file_name(digest: Digest) -> String {
        let hex = digest.to_string();
        format!("{}/{hex}", &hex[..2])
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(Self::file_name(digest))
    }

    /// Drafts and large artifacts. It is kept out of Git, and emptied once all is published.
    fn pending(&self) -> PathBuf {
        self.folder.join("pending")
    }

    fn artifact_path(&self, artifact: &Artifact) -> PathBuf {
        if artifact.bytes > MAX_KEPT_BYTES {
            self.pending().join(artifact.sha256.to_string())
        } else {
            self.path(artifact.sha256)
        }
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        self.put(bytes, digest).map(|()| digest)
    }

    /// Stores `content`, which must have the given digest, for good.
    pub fn put(&self, content: impl Read, digest: Digest) -> io::Result<()> {
        self.store(content, digest, &self.path(digest))
    }

    pub fn put_artifact(&self, content: impl Read, artifact: &Artifact) -> io::Result<()> {
        self.store(content, artifact.sha256, &self.artifact_path(artifact))
    }

    /// Reads a small object, such as a contract.
    pub fn read(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let bytes = disk::read(&self.path(digest), MAX_KEPT_BYTES)?;
        if Digest::of(&bytes) == digest { Ok(bytes) } else { Err(io::Error::other("the object is damaged")) }
    }

    pub fn open_artifact(&self, artifact: &Artifact) -> io::Result<File> {
        let path = self.artifact_path(artifact);
        disk::open(&path).map_err(|error| disk::failed("read", &path, &error))
    }

    pub fn clear_pending(&self) -> io::Result<()> {
        disk::list(&self.pending())?.iter().try_for_each(|path| disk::remove(path))
    }

    fn store(&self, content: impl Read, digest: Digest, path: &Path) -> io::Result<()> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        // A name is no proof: the file may have been damaged, or renamed into place just before a crash.
        if Digest::of_file(path).is_ok_and(|held| held == digest) {
            return disk::sync_parent(path);
        }
        disk::make_folder(&self.pending())?;
        disk::make_folder(path.parent().unwrap_or(path))?;
        let draft = self.pending().join(format!("{}.tmp", DRAFTS.fetch_add(1, Ordering::Relaxed)));
        disk::remove(&draft)?;
        let mut content = Hashing::new(content);
        disk::create(&draft, Mode::Usual, &mut content)?;
        if content.digest() != digest {
            return Err(io::Error::other("a file changed while it was being stored"));
        }
        disk::rename(&draft, path)?;
        disk::sync_parent(path)
    }
}
