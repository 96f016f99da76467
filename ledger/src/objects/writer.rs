//! Appends to the last pack. Every earlier pack is durable, because a new one begins only after a sync of the last.

use std::io;
use std::path::{Path, PathBuf};

use super::index;
use crate::cache::Stamp;
use crate::chain::Ledger;
use crate::disk::{self, Appender};

/// The cache that holds the stamp of the last pack, if all of it was synced.
const SYNCED_CACHE_NAME: &str = "pack-synced";
/// Git compresses the whole of a changed pack for each commit, so packs are kept small.
const ROLL_OVER_BYTES: u64 = 512 << 10;

/// The size at which the next record begins a new pack.
pub(super) fn roll_over_bytes() -> u64 {
    #[cfg(feature = "faults")]
    if let Some(limit) = *crate::faults::PACK_BYTES {
        return limit;
    }
    ROLL_OVER_BYTES
}

#[derive(Debug)]
pub(super) struct Writer {
    /// Stands for the runner in the names of its packs, so that two clones never change the same one.
    runner: String,
    /// The number of the last pack. `None` until the first use, so that an idle cycle touches nothing.
    number: Option<u64>,
    pack: Option<OpenPack>,
    /// The first failed write or sync. After that the pack's content is unknown, so nothing may rely on it.
    failure: Option<String>,
}

#[derive(Debug)]
struct OpenPack {
    file: Appender,
    path: PathBuf,
    length: u64,
    is_synced: bool,
}

impl Writer {
    pub fn new(runner: String) -> Self {
        Self { runner, number: None, pack: None, failure: None }
    }

    /// Opens the last pack. After the next [`Self::sync`], each record that can be read is durable.
    pub fn resume(&mut self, ledger: &Ledger, folder: &Path) -> io::Result<()> {
        self.guarded(|writer| {
            if writer.number.is_some() {
                return Ok(());
            }
            let last = index::list(folder)?.pop();
            writer.number = Some(last.as_deref().map_or(0, index::number));
            // A link could lead out of the ledger.
            let Some(path) = last.filter(|path| path.symlink_metadata().is_ok_and(|file| file.is_file())) else {
                return Ok(());
            };
            let is_synced = Stamp::at(&path).is_some_and(|stamp| ledger.cache.load(SYNCED_CACHE_NAME) == Some(stamp));
            if !is_synced {
                // After a failed sync, Linux keeps the bytes cached but marks them clean. Only rewriting gets them to disk.
                let Ok(bytes) = index::read(&path) else { return Ok(()) };
                disk::overwrite(&path, 0, &bytes)?;
            }
            OpenPack::open(path, is_synced).map(|pack| writer.pack = Some(pack))
        })
    }

    /// Appends a record, which is durable only after [`Self::sync`]. Returns its pack and its offset.
    pub fn append(&mut self, ledger: &Ledger, folder: &Path, record: &[u8]) -> io::Result<(PathBuf, u64)> {
        let number = self.number.unwrap_or_default();
        let own = |number: u64| folder.join(format!("{number:08}-{}.pack", self.runner));
        let [last, next] = [number, number + 1].map(own);
        if self.pack.as_ref().is_some_and(|pack| pack.path != last || pack.length >= roll_over_bytes()) {
            self.sync()?;
            self.pack = None;
        }
        self.guarded(|writer| {
            let pack = match &mut writer.pack {
                Some(pack) => pack,
                None => {
                    ledger.make_folder(folder)?;
                    writer.number = Some(number + 1);
                    writer.pack.insert(OpenPack::open(next, false)?)
                }
            };
            let offset = pack.length;
            pack.is_synced = false;
            pack.file.append(record)?;
            pack.length += record.len() as u64;
            Ok((pack.path.clone(), offset))
        })
    }

    #[track_caller]
    pub fn sync(&mut self) -> io::Result<()> {
        if self.failure.is_none() && (self.pack.as_ref().is_none_or(|pack| pack.is_synced) || disk::omits_sync()) {
            return Ok(());
        }
        self.guarded(|writer| {
            let Some(pack) = &mut writer.pack else { return Ok(()) };
            pack.file.require_in_place(pack.length)?;
            pack.file.sync().map(|()| pack.is_synced = true)
        })
    }

    /// Lets go of the pack. If all of it is synced, the next writer is told so.
    pub fn close(&mut self, ledger: &Ledger) {
        self.number = None;
        let pack = self.pack.take().filter(|pack| pack.is_synced && self.failure.is_none());
        let unchanged = pack.filter(|pack| pack.file.require_in_place(pack.length).is_ok());
        if let Some(stamp) = unchanged.and_then(|pack| Stamp::at(&pack.path)).filter(|_| ledger.cache.keeps(false)) {
            ledger.cache.store(SYNCED_CACHE_NAME, &stamp);
        }
    }

    fn guarded<T>(&mut self, action: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.clone()));
        }
        action(self).inspect_err(|error| self.failure = Some(error.to_string()))
    }
}

impl OpenPack {
    fn open(path: PathBuf, is_synced: bool) -> io::Result<Self> {
        let file = Appender::open(&path)?;
        if !is_synced {
            disk::sync_parent(&path)?;
        }
        Ok(Self { file, length: path.metadata()?.len(), path, is_synced })
    }
}
