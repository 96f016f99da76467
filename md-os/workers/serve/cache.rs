//! A worker's cache of downloaded files, keyed by digest. The least recently used are evicted when it is full.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mdos_connectors::broker::Broker;
use mdos_ledger::{Digest, disk};

use crate::workers::wire;

/// Even an empty file takes a block.
const LEAST_BYTES: u64 = 4096;

pub struct Cache {
    folder: PathBuf,
    most_bytes: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// For each file, its size and the sequence number of its last use.
    files: BTreeMap<Digest, (u64, u64)>,
    by_turn: BTreeMap<u64, Digest>,
    bytes: u64,
}

impl Index {
    fn remove(&mut self, name: Digest) {
        if let Some((bytes, turn)) = self.files.remove(&name) {
            self.by_turn.remove(&turn);
            self.bytes -= bytes;
        }
    }
}

impl Cache {
    pub fn open(folder: PathBuf, most_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let found = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.parse().ok()?;
            let file = path.metadata().ok()?;
            Some((file.accessed().ok(), name, file.len()))
        };
        let mut files: Vec<_> = disk::list(&folder)?.into_iter().filter_map(found).collect();
        files.sort();
        let cache = Self { folder, most_bytes, index: Mutex::default() };
        files.into_iter().for_each(|(_, name, bytes)| cache.mark_used(name, bytes));
        Ok(cache)
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, name: Digest) -> PathBuf {
        self.folder.join(name.to_string())
    }

    fn mark_used(&self, name: Digest, bytes: u64) {
        let mut index = self.index();
        let bytes = bytes.max(LEAST_BYTES);
        index.remove(name);
        let turn = index.by_turn.last_key_value().map_or(0, |(turn, _)| turn + 1);
        index.by_turn.insert(turn, name);
        index.files.insert(name, (bytes, turn));
        index.bytes += bytes;
        while let Some(oldest) = index.by_turn.values().next().copied().filter(|_| index.bytes > self.most_bytes) {
            index.remove(oldest);
            let _ = fs::remove_file(self.path(oldest));
        }
    }

    /// Puts the file at `place`, as a hard link that survives eviction. A cached copy is checked against its digest
    /// too.
    pub fn fetch(&self, broker: &dyn Broker, file: &wire::File, place: &Path) -> io::Result<()> {
        let cached = self.path(file.sha256);
        fs::create_dir_all(place.parent().unwrap_or(place))?;
        if fs::hard_link(&cached, place).is_err() || !file.sha256.is_of(place) {
            let _ = fs::remove_file(place);
            let _ = fs::remove_file(&cached);
            broker.get_file(file.sha256, file.bytes, &mut File::create_new(place)?)?;
            if file.bytes > self.most_bytes || fs::hard_link(place, &cached).is_err() {
                return Ok(());
            }
        }
        self.mark_used(file.sha256, file.bytes);
        Ok(())
    }
}
