//! Finds entries and objects that a commit, stash or reflog still has. Each is checked by its hash, so none can be
//! forged.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use mdos_ledger::chain::Ledger;
use mdos_ledger::line::{self, Head};
use mdos_ledger::objects::{Objects, is_pack, objects_in};
use mdos_ledger::{Digest, segment};

use super::Repository;

/// A journal file or a pack has a version for each commit. It only grows, so the latest few contain all that the others do.
const MAX_VERSIONS_TRIED: usize = 30;

pub struct History<'a> {
    ledger: &'a Ledger,
    repository: Option<Repository>,
    /// The blobs of each file, latest first.
    versions: OnceCell<BTreeMap<PathBuf, Vec<String>>>,
}

impl<'a> History<'a> {
    pub fn of(ledger: &'a Ledger) -> Self {
        let repository = ledger.folder.parent().and_then(|root| Repository::around(root).ok());
        Self { ledger, repository, versions: OnceCell::new() }
    }

    fn list(&self) -> Option<BTreeMap<PathBuf, Vec<String>>> {
        let repository = self.repository.as_ref()?;
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        let log = repository.git("log").with([
            "--all",
            "--reflog",
            "--full-history",
            "-m",
            "--root",
            "--format=",
            "--raw",
            "-z",
        ]);
        let log = log.with(["--no-abbrev", "--no-renames", "--no-show-signature", "--diff-filter=AM", "--"]);
        let log = log.with([repository.literal(&self.ledger.folder)]).bytes().ok()?;
        let mut fields = log.split(|byte| *byte == 0).filter(|field| !field.is_empty());
        while let Some((change, name)) = fields.next().zip(fields.next()) {
            let blob = str::from_utf8(change).ok()?.split(' ').nth(3)?;
            versions.entry(repository.place(name)).or_default().push(blob.to_owned());
        }
        Some(versions)
    }

    fn versions(&self) -> &BTreeMap<PathBuf, Vec<String>> {
        self.versions.get_or_init(|| self.list().unwrap_or_default())
    }

    fn blobs(&self, path: &PathBuf) -> impl Iterator<Item = Vec<u8>> {
        let blobs = self.versions().get(path).into_iter().flatten().take(MAX_VERSIONS_TRIED);
        blobs.filter_map(|blob| self.read(blob))
    }

    /// The text of a journal file that has the entry.
    pub fn segment_with(&self, wanted: Head) -> Option<Vec<u8>> {
        let last = segment::packed(&self.ledger.folder.join(segment::name(wanted.seq)));
        // Each clone names a file after its own first entry, so the nearest name may be another clone's file.
        let files = self.versions().range(..=last).rev().map(|(path, _)| path).filter(|path| segment::is_segment(path));
        let mut texts = files.take(4).flat_map(|path| self.blobs(path).map(|bytes| segment::text(path, bytes)));
        let has_it = |line: &[u8]| {
            let line = line::without_ending(line);
            line.ends_with(format!("{}\"}}", wanted.hash).as_bytes()) && line::unseal_alone(line).is_ok()
        };
        texts.find(|text| text.split(|byte| *byte == b'\n').any(has_it))
    }

    /// Passes each of the `wanted` objects that it finds to `take`, and removes it from the set.
    pub fn take_objects(
        &self,
        wanted: &mut BTreeSet<Digest>,
        mut take: impl FnMut(Digest, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let objects = Objects::of(self.ledger);
        for digest in wanted.clone() {
            if let Some(bytes) = self.blobs(&objects.loose_path(digest)).find(|bytes| Digest::of(bytes) == digest) {
                take(digest, &bytes)?;
                wanted.remove(&digest);
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        // The latest version of every pack is tried before any older one.
        let packs = || self.versions().iter().rev().filter(|(path, _)| is_pack(path));
        let blobs = (0..MAX_VERSIONS_TRIED).flat_map(|age| packs().filter_map(move |(_, blobs)| blobs.get(age)));
        for pack in blobs.filter_map(|blob| self.read(blob)) {
            objects_in(&pack)
                .filter(|(digest, _)| wanted.remove(digest))
                .try_for_each(|(digest, bytes)| take(digest, bytes))?;
            if wanted.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn read(&self, blob: &str) -> Option<Vec<u8>> {
        self.repository.as_ref()?.git("cat-file").with(["blob", blob]).bytes().ok()
    }
}
