//! What a command knows of the files that intents name: their digests, and which it has gone by.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mdos_ledger::Digest;
use mdos_ledger::cache::{Cache, Look, Stamp};

const NAME: &str = "digests";

#[derive(Debug)]
pub struct Files {
    cache: Cache,
    /// Each with whether it has been of use. They are loaded when the first is.
    digests: Mutex<Option<HashMap<Stamp, (Digest, Use)>>>,
    /// `None` while nobody asks, or once something was seen that no stamp shows.
    witnesses: Mutex<Option<Vec<PathBuf>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Use {
    NotYet,
    Again,
    New,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Files {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), digests: Mutex::default(), witnesses: Mutex::default() }
    }

    /// For a plan. What a job is handed is hashed again as it is copied.
    pub fn digest(&self, path: &Path) -> io::Result<Digest> {
        let Some(stamp) = Look::now().content_stamp(&path.metadata()?) else { return Digest::of_file(path) };
        let load = || {
            let stored: Vec<(Stamp, Digest)> = self.cache.load(NAME).unwrap_or_default();
            stored.into_iter().map(|(stamp, digest)| (stamp, (digest, Use::NotYet))).collect()
        };
        if let Some((digest, used)) = locked(&self.digests).get_or_insert_with(load).get_mut(&stamp) {
            *used = if *used == Use::New { Use::New } else { Use::Again };
            return Ok(*digest);
        }
        let digest = Digest::of_file(path)?;
        locked(&self.digests).get_or_insert_default().insert(stamp, (digest, Use::New));
        Ok(digest)
    }

    /// After a cycle that has planned every intent, and so has used all that are still of use.
    pub fn store_digests(&self) {
        let digests = locked(&self.digests).take().unwrap_or_default();
        if digests.values().any(|(_, used)| *used == Use::New) {
            let used = digests.into_iter().filter(|(_, (_, used))| *used != Use::NotYet);
            self.cache.store(NAME, &used.map(|(stamp, (digest, _))| (stamp, digest)).collect::<Vec<_>>());
        }
    }

    pub fn call_witnesses(&self) {
        *locked(&self.witnesses) = Some(Vec::new());
    }

    /// Notes that a plan rests on what is, or is not, at `path`.
    pub fn witness(&self, path: &Path) {
        locked(&self.witnesses).iter_mut().for_each(|all| all.push(path.to_owned()));
    }

    pub fn take_witnesses(&self) -> Option<Vec<PathBuf>> {
        locked(&self.witnesses).take()
    }
}
