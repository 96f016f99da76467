//! Contracts, artifacts and displaced bytes, each in a file named after its SHA-256.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::chain::Ledger;
use crate::disk::{self, Mode};
use crate::event::Artifact;
use crate::{Digest, Hashing};

/// A larger artifact is kept only until it is published, since objects are committed to Git.
pub const MAX_KEPT_BYTES: u64 = 16 << 20;

pub fn damaged(digest: Digest) -> io::Error {
    io::Error::other(format!("the object {digest} is damaged; restore it, or run `mdos repair`"))
}

pub struct Objects {
    ledger: Ledger,
    folder: PathBuf,
}

impl Objects {
    pub fn of(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), folder: ledger.folder.join("objects") }
    }

    /// The path of an object, relative to the root.
    pub fn name(digest: Digest) -> String {
        format!("ledger/objects/{}", Self::file_name(digest))
    }

    fn file_name(digest: Digest) -> String {
        let hex = digest.to_string();
        format!("{}/{hex}", &hex[..2])
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(Self::file_name(digest))
    }

    /// The folder for temporary files and large artifacts. Git ignores it, and it is emptied once all is published.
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

    /// Permanently stores `content`, which must have the given digest.
    pub fn put(&self, content: impl Read, digest: Digest) -> io::Result<()> {
        self.store(content, digest, &self.path(digest))
    }

    pub fn put_artifact(&self, content: impl Read, artifact: &Artifact) -> io::Result<()> {
        self.store(content, artifact.sha256, &self.artifact_path(artifact))
    }

    /// Reads a small object, such as a contract.
    pub fn read(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let path = self.path(digest);
        let bytes = disk::read(&path, MAX_KEPT_BYTES).map_err(|error| disk::failed("read", &path, &error))?;
        if Digest::of(&bytes) == digest { Ok(bytes) } else { Err(damaged(digest)) }
    }

    /// Falls back to the permanent store, which has a large artifact if it was withheld or is a person's.
    pub fn open_artifact(&self, artifact: &Artifact) -> io::Result<File> {
        let path = self.artifact_path(artifact);
        let opened = disk::open(&path).or_else(|error| disk::open(&self.path(artifact.sha256)).map_err(|_| error));
        opened.map_err(|error| disk::failed("read", &path, &error))
    }

    /// Whether the object exists and its content matches its digest.
    pub fn holds(&self, digest: Digest) -> bool {
        digest.is_of(&self.path(digest))
    }

    /// The digests of all stored objects, by file name. Their content is not checked.
    pub fn list(&self) -> io::Result<BTreeSet<Digest>> {
        let mut names = BTreeSet::new();
        for folder in disk::list(&self.folder)?.iter().filter(|folder| folder.is_dir()) {
            let name =
                |path: &PathBuf| path.file_name()?.to_str()?.parse().ok().filter(|name| self.path(*name) == *path);
            names.extend(disk::list(folder)?.iter().filter_map(name));
        }
        Ok(names)
    }

    pub fn clear_pending(&self) -> io::Result<()> {
        disk::list(&self.pending())?.iter().try_for_each(|path| disk::remove(path))
    }

    fn store(&self, content: impl Read, digest: Digest, path: &Path) -> io::Result<()> {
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
            return Err(io::Error::other("a file changed while it was being stored"));
        }
        disk::rename(&draft, path)?;
        disk::sync_parent(path)
    }
}
