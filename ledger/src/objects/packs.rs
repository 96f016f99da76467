//! The packs of a ledger, as all threads of a process share them.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::index::{self, Index};
use super::record::{self, Kind, Record};
use super::writer::Writer;
use crate::chain::Ledger;
use crate::event::Runner;
use crate::{Digest, disk};

/// The part of [`Packs`] that lives as long as the ledger's value and its clones.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedPacks(Arc<Mutex<PackState>>);

#[derive(Debug, Default)]
struct PackState {
    index: Index,
    /// There is one only while a [`Packing`] lives.
    writer: Option<Writer>,
}

/// While this lives, new objects go into packs, if the settings ask for that. Only the holder of the root's lock may
/// have one, and only one at a time.
pub struct Packing(Ledger);

impl Packing {
    pub fn begin(ledger: &Ledger, runner: &Runner) -> Self {
        let writer = (!ledger.object_layout.is_loose()).then(|| Writer::new(Digest::of_json(runner).short()));
        *Packs::of(ledger).state = PackState { index: Index::default(), writer };
        Self(ledger.clone())
    }
}

impl Drop for Packing {
    fn drop(&mut self) {
        let writer = Packs::of(&self.0).state.writer.take();
        writer.into_iter().for_each(|mut writer| writer.close(&self.0));
    }
}

pub(crate) struct Packs<'a> {
    ledger: &'a Ledger,
    folder: PathBuf,
    state: MutexGuard<'a, PackState>,
}

impl<'a> Packs<'a> {
    pub fn of(ledger: &'a Ledger) -> Self {
        let state = ledger.packs.0.lock().unwrap_or_else(PoisonError::into_inner);
        Self { ledger, folder: ledger.packs_folder(), state }
    }

    pub(super) fn is_writing(&self) -> bool {
        self.state.writer.is_some()
    }

    /// Makes all that was appended durable.
    #[track_caller]
    pub fn sync(&mut self) -> io::Result<()> {
        let Some(writer) = &mut self.state.writer else { return Ok(()) };
        writer.sync()
    }

    /// The record of an object, and its bytes if it is whole. With `may_be_new`, the packs are listed again first.
    pub(super) fn find(&mut self, digest: Digest, may_be_new: bool) -> io::Result<Option<(Record, Option<Vec<u8>>)>> {
        if may_be_new || !self.state.index.is_loaded() {
            self.state.index.load(&self.folder, &self.ledger.cache)?;
        }
        let Some((pack, known)) = self.state.index.find(digest) else { return Ok(None) };
        // The record is read and checked again, since `gc` may have rewritten its pack.
        let mut text = vec![0; known.range.len()];
        let read = disk::open(&pack).and_then(|file| file.read_exact_at(&mut text, known.range.start as u64));
        let record = read.ok().and_then(|()| record::parse_at(&text, 0));
        let record = record.filter(|record| record.digest == digest && record.kind != Kind::Damaged);
        Ok(record.map(|record| {
            let content = record.content(&text).map(<[u8]>::to_vec);
            (record, content)
        }))
    }

    /// Appends the record of an object, unless it has one. Without `content`, it is the record of a large object.
    pub(super) fn add(&mut self, digest: Digest, bytes: u64, content: Option<&[u8]>) -> io::Result<()> {
        let kind = if content.is_some() { Kind::Whole } else { Kind::Large };
        let is_there = self.find(digest, false)?.is_some_and(|(record, _)| record.kind == kind);
        let PackState { index, writer } = &mut *self.state;
        let writer =
            writer.as_mut().ok_or_else(|| io::Error::other("the journal was closed before an object was stored"))?;
        writer.resume(self.ledger, &self.folder)?;
        if is_there {
            return Ok(());
        }
        let text = content.map_or_else(|| record::large(digest, bytes), |content| record::whole(digest, content));
        let (pack, offset) = writer.append(self.ledger, &self.folder, &text)?;
        index.add(&pack, Record { digest, bytes, kind, range: offset as usize..offset as usize + text.len() });
        Ok(())
    }

    /// Takes the records of these objects out of their packs. All other bytes stay, even damaged ones.
    pub(super) fn remove(&mut self, digests: &BTreeSet<Digest>) -> io::Result<()> {
        // No promise rests on this sync, as the entry that lists the objects has synced the pack. It guards other callers.
        self.sync()?;
        self.state.writer.iter_mut().for_each(|writer| writer.close(self.ledger));
        let packs = self.packs_with(digests)?;
        self.state.index = Index::default();
        packs.iter().try_for_each(|pack| remove_from(pack, digests))
    }

    /// The sound records of each pack that has an object whose first four bytes are those of one of `digests`.
    pub(super) fn records_near(&mut self, digests: &BTreeSet<Digest>) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        for pack in self.packs_with(digests)? {
            records
                .extend(record::parse(&index::read(&pack)?).into_iter().filter(|record| record.kind != Kind::Damaged));
        }
        Ok(records)
    }

    fn packs_with(&mut self, digests: &BTreeSet<Digest>) -> io::Result<Vec<PathBuf>> {
        self.state.index.load(&self.folder, &self.ledger.cache)?;
        Ok(self.state.index.packs_with(digests))
    }
}

fn remove_from(path: &Path, digests: &BTreeSet<Digest>) -> io::Result<()> {
    let pack = index::read(path)?;
    let mut kept = Vec::new();
    let mut next = 0;
    for record in record::parse(&pack) {
        if record.kind != Kind::Damaged && digests.contains(&record.digest) {
            kept.extend_from_slice(&pack[next..record.range.start]);
            next = record.range.end;
        }
    }
    kept.extend_from_slice(&pack[next..]);
    if kept.is_empty() { disk::remove(path) } else { disk::replace(path, &kept) }
}
