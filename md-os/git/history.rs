//! Finds entries and objects that a commit, stash or reflog still has. Each is checked by its hash, so none can be
//! forged.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use mdos_ledger::chain::Ledger;
use mdos_ledger::line::{self, Head};
use mdos_ledger::objects::Objects;
use mdos_ledger::{Digest, segment};

use super::Repository;

/// A journal file has a version for each commit. It only grows, so the latest few contain all that the others do.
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
        blobs.filter_map(|blob| self.repository.as_ref()?.git("cat-file").with(["blob", blob]).bytes().ok())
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

    pub fn object(&self, digest: Digest) -> Option<Vec<u8>> {
        self.blobs(&Objects::of(self.ledger).path(digest)).find(|bytes| Digest::of(bytes) == digest)
    }
}
