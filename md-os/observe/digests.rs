//! Remembers the digest of each input by its file stamp, so that a cycle does not hash unchanged files again.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mdos_ledger::Digest;
use mdos_ledger::cache::{Cache, Stamp, StampTime};

const NAME: &str = "digests";

pub struct DigestCache {
    cache: Cache,
    /// Loaded on first use.
    entries: Mutex<Option<HashMap<Stamp, Entry>>>,
}

struct Entry {
    digest: Digest,
    is_new: bool,
    is_used: bool,
}

impl DigestCache {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), entries: Mutex::default() }
    }

    /// The digest of `path`, from the cache if possible. That is enough for planning; staging hashes each input again.
    pub fn of(&self, path: &Path) -> io::Result<Digest> {
        let Some(stamp) = StampTime::now().content_stamp(&path.metadata()?) else { return Digest::of_file(path) };
        if let Some(entry) = self.entries().get_or_insert_with(|| self.load()).get_mut(&stamp) {
            entry.is_used = true;
            return Ok(entry.digest);
        }
        let digest = Digest::of_file(path)?;
        self.entries().get_or_insert_default().insert(stamp, Entry { digest, is_new: true, is_used: true });
        Ok(digest)
    }

    /// Drops the entries that were not used, so call it only after every intent was planned.
    pub fn store(&self) {
        let entries = self.entries().take().unwrap_or_default();
        if entries.values().any(|entry| entry.is_new) {
            let used = entries.into_iter().filter(|(_, entry)| entry.is_used);
            self.cache.store(NAME, &used.map(|(stamp, entry)| (stamp, entry.digest)).collect::<Vec<_>>());
        }
    }

    fn load(&self) -> HashMap<Stamp, Entry> {
        let stored: Vec<(Stamp, Digest)> = self.cache.load(NAME).unwrap_or_default();
        stored.into_iter().map(|(stamp, digest)| (stamp, Entry { digest, is_new: false, is_used: false })).collect()
    }

    fn entries(&self) -> MutexGuard<'_, Option<HashMap<Stamp, Entry>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
