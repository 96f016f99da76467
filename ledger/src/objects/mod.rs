//! Contracts, artifacts and displaced bytes, each known by its SHA-256.
//!
//! The setting `objects` chooses only where new ones go. Readers look in every place, so they need no setting.

mod content;
mod files;
mod index;
mod inventory;
mod made_here;
mod migrate;
mod packs;
mod record;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};

pub use content::Content;
pub use index::is_pack;
pub use inventory::{Inventory, objects_in};
pub use packs::Packing;
pub(crate) use packs::{Packs, SharedPacks};

use record::Kind;

use crate::chain::Ledger;
use crate::event::Artifact;
use crate::{Digest, disk, words};

/// With fewer digits, a mistyped id could pass for the start of a digest. The index of the packs has as many.
const MIN_DIGITS: usize = 8;
/// A larger artifact is kept only until it is published.
pub const MAX_KEPT_BYTES: u64 = 16 << 20;

words! {
    /// Where new objects go.
    #[derive(Default, BorshSerialize, BorshDeserialize)]
    ObjectLayout {
        /// Each into a file of its own.
        #[default]
        Loose = "loose",
        /// Small ones into packs, and large ones into files that stay out of Git.
        Packed = "packed",
    }
}

impl ObjectLayout {
    pub fn is_loose(&self) -> bool {
        *self == Self::Loose
    }

    /// Tells a person where to find an object. The words fit after "is kept as".
    pub fn name(self, digest: Digest) -> String {
        match self {
            Self::Loose => format!("ledger/objects/{}", files::loose_name(digest)),
            Self::Packed => format!("the object that `mdos show {digest}` prints"),
        }
    }
}

/// Whether an object of this size stays out of the packs, and so out of Git.
pub fn is_large(bytes: u64) -> bool {
    bytes > max_packed_bytes()
}

fn max_packed_bytes() -> u64 {
    2 * writer::roll_over_bytes()
}

pub fn damaged(digest: Digest) -> io::Error {
    io::Error::other(format!("the object {digest} is damaged; restore it, or run `mdos repair`"))
}

fn changed() -> io::Error {
    io::Error::other("a file changed while it was being stored")
}

pub struct Objects {
    ledger: Ledger,
    folder: PathBuf,
}

impl Objects {
    pub fn of(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), folder: ledger.folder.join("objects") }
    }

    /// See [`ObjectLayout::name`].
    pub fn name(&self, digest: Digest) -> String {
        self.ledger.object_layout.name(digest)
    }

    /// Stores `content`, which must have the given digest. It is durable before the journal's next entry is written, so
    /// several objects share one sync.
    pub fn add(&self, mut content: impl Read, digest: Digest) -> io::Result<()> {
        if !Packs::of(&self.ledger).is_writing() {
            return self.store_file(content, digest, &self.loose_path(digest));
        }
        let mut start = Vec::new();
        content.by_ref().take(max_packed_bytes() + 1).read_to_end(&mut start)?;
        if is_large(start.len() as u64) {
            let path = self.large_path(digest);
            self.make_large_folder()?;
            self.store_file(start.chain(content), digest, &path)?;
            self.mark_as_made_here(digest);
            Packs::of(&self.ledger).add(digest, path.metadata()?.len(), None)
        } else if Digest::of(&start) == digest {
            Packs::of(&self.ledger).add(digest, start.len() as u64, Some(&start))
        } else {
            Err(changed())
        }
    }

    /// Like [`Self::add`].
    pub fn add_bytes(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        self.add(bytes, digest).map(|()| digest)
    }

    /// Like [`Self::add`].
    pub fn add_artifact(&self, content: impl Read, artifact: &Artifact) -> io::Result<()> {
        match self.pending_path(artifact) {
            Some(path) => self.store_file(content, artifact.sha256, &path),
            None => self.add(content, artifact.sha256),
        }
    }

    /// Like [`Self::add`], but the object is durable at once. Use this if its source is about to be removed.
    pub fn put(&self, content: impl Read, digest: Digest) -> io::Result<()> {
        self.add(content, digest)?;
        Packs::of(&self.ledger).sync()
    }

    /// Like [`Self::put`].
    pub fn put_bytes(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        self.put(bytes, digest).map(|()| digest)
    }

    /// Opens an object. One that has a file of its own is not checked against its digest.
    pub fn open(&self, digest: Digest) -> io::Result<Content> {
        let mut is_large = false;
        // Readers take no lock, so the object may be newer than the index, or may be moved between two looks.
        for is_second_look in [false, true] {
            match Packs::of(&self.ledger).find(digest, is_second_look)? {
                Some((_, Some(content))) => return Ok(Content::Bytes(Cursor::new(content))),
                record => is_large |= record.is_some(),
            }
            if let Some(path) = self.own_file(digest) {
                let file = disk::optional(disk::open(&path)).map_err(|error| disk::failed("read", &path, &error))?;
                if let Some(file) = file {
                    return Ok(Content::File(file));
                }
            }
        }
        let cause = match is_large {
            true => "is large, so it is not in Git; copy `ledger/objects/large/` from the machine that made it",
            false => {
                "is not in `ledger/objects/`; it may have been cleaned up, and `mdos verify` says if it is damaged"
            }
        };
        Err(io::Error::new(ErrorKind::NotFound, format!("the object {digest} {cause}")))
    }

    /// Falls back to the permanent store, which has even the largest artifact if it was withheld or is a person's.
    pub fn open_artifact(&self, artifact: &Artifact) -> io::Result<Content> {
        let Some(path) = self.pending_path(artifact) else { return self.open(artifact.sha256) };
        let opened =
            disk::open(&path).map(Content::File).or_else(|error| self.open(artifact.sha256).map_err(|_| error));
        opened.map_err(|error| disk::failed("read", &path, &error))
    }

    /// Reads an object of at most [`MAX_KEPT_BYTES`], and checks it.
    pub fn read(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let content = self.open(digest)?;
        let too_large = |error| io::Error::other(format!("cannot read the object {digest}: {error}"));
        disk::within(content.size()?, MAX_KEPT_BYTES).map_err(too_large)?;
        let mut bytes = Vec::new();
        content.take(MAX_KEPT_BYTES).read_to_end(&mut bytes)?;
        if Digest::of(&bytes) == digest { Ok(bytes) } else { Err(damaged(digest)) }
    }

    /// The size of an object, if it is here.
    pub fn size(&self, digest: Digest) -> Option<u64> {
        self.open(digest).and_then(|content| content.size()).ok()
    }

    /// The room that each of these objects takes, for those of which there is a file or a record.
    pub fn sizes(&self, digests: &BTreeSet<Digest>) -> io::Result<BTreeMap<Digest, u64>> {
        let records = Packs::of(&self.ledger).records_near(digests)?.into_iter();
        let packed = records.map(|record| (record.digest, if record.kind == Kind::Whole { record.bytes } else { 0 }));
        let files = digests.iter().filter_map(|digest| Some((*digest, self.own_file(*digest)?.metadata().ok()?.len())));
        Ok(packed.filter(|(digest, _)| digests.contains(digest)).chain(files).collect())
    }

    /// The objects whose digests begin with `start`, if that has at least eight digits.
    pub fn starting_with(&self, start: &str) -> io::Result<BTreeSet<Digest>> {
        let Some(lowest) = format!("{start:0<64}").parse().ok().filter(|_| start.len() >= MIN_DIGITS) else {
            return Ok(BTreeSet::new());
        };
        let packed = Packs::of(&self.ledger).records_near(&[lowest].into())?.into_iter().map(|record| record.digest);
        let loose = self.files_in(&self.folder.join(&start[..2]))?.into_iter().map(|(digest, _)| digest);
        Ok(packed.chain(loose).filter(|digest| digest.hex().starts_with(start.as_bytes())).collect())
    }

    /// Whether the object is a large one that this machine does not have.
    pub fn lacks(&self, digest: Digest) -> bool {
        let record = Packs::of(&self.ledger).find(digest, false).ok().flatten();
        record.is_some_and(|(record, _)| record.kind == Kind::Large) && self.own_file(digest).is_none()
    }

    /// Whether the object exists and its content matches its digest.
    pub fn holds(&self, digest: Digest) -> bool {
        self.open(digest).is_ok_and(|content| content.checked(digest).is_some())
    }

    /// A file with the object's bytes, for a reader that needs a path. A packed object is copied into `scratch`.
    #[expect(clippy::disallowed_methods, reason = "the copy may be lost")]
    pub fn as_file(&self, digest: Digest, scratch: &Path) -> io::Result<PathBuf> {
        if let Some(path) = self.own_file(digest).filter(|path| digest.is_of(path)) {
            return Ok(path);
        }
        let content = self.read(digest)?;
        let copy = scratch.join(digest.to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(scratch)?;
        fs::write(&copy, content).map(|()| copy)
    }

    /// Removes objects. An entry must say so first.
    pub fn remove(&self, digests: &BTreeSet<Digest>) -> io::Result<()> {
        let mut files = digests.iter().flat_map(|digest| [self.loose_path(*digest), self.large_path(*digest)]);
        files.try_for_each(|path| disk::remove(&path))?;
        self.unmark(digests);
        if digests.is_empty() { Ok(()) } else { Packs::of(&self.ledger).remove(digests) }
    }

    fn own_file(&self, digest: Digest) -> Option<PathBuf> {
        [self.large_path(digest), self.loose_path(digest)].into_iter().find(|path| path.symlink_metadata().is_ok())
    }

    fn pending_path(&self, artifact: &Artifact) -> Option<PathBuf> {
        (artifact.bytes > MAX_KEPT_BYTES).then(|| self.pending().join(artifact.sha256.to_string()))
    }
}
