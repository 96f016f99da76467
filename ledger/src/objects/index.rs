//! Finds the pack that holds an object. A cache of each pack's digests saves reading the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::record::{self, Kind, Record};
use crate::cache::{Cache, Stamp, StampTime};
use crate::{Digest, disk};

const CACHE_NAME: &str = "packs";
/// mdos writes no pack of more than 1.5 MiB.
const MAX_PACK_BYTES: u64 = 64 << 20;
/// Reading this many packs takes long enough for a person to notice.
const SLOW_PACKS: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Index {
    /// Oldest first. `None` until the first lookup.
    packs: Option<Vec<Pack>>,
}

#[derive(Debug)]
struct Pack {
    path: PathBuf,
    stamp: Option<Stamp>,
    contents: PackIndex,
}

#[derive(Debug)]
enum PackIndex {
    /// The sorted [`key`]s of the records, from the cache. The pack is read only if one matches.
    Keys(Vec<u32>),
    Records(HashMap<Digest, Record>),
}

fn key(digest: Digest) -> u32 {
    digest.number() as u32
}

/// The number with which a pack's name begins.
pub(super) fn number(pack: &Path) -> u64 {
    let name = pack.file_name().and_then(|name| name.to_str()?.split('-').next());
    name.and_then(|digits| digits.parse::<u32>().ok()).map_or(0, u64::from)
}

pub fn is_pack(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "pack")
}

/// The packs in a folder, oldest first.
pub(super) fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut packs = disk::list(folder)?;
    packs.retain(|path| is_pack(path));
    packs.sort_by_cached_key(|path| number(path));
    Ok(packs)
}

/// A pack that has gone is empty: readers take no lock, so `gc` may have removed it meanwhile.
pub(super) fn read(pack: &Path) -> io::Result<Vec<u8>> {
    let bytes = disk::optional(disk::read(pack, MAX_PACK_BYTES)).map_err(|error| disk::failed("read", pack, &error))?;
    Ok(bytes.unwrap_or_default())
}

impl PackIndex {
    fn of(pack: &Path) -> io::Result<Self> {
        let records = record::parse(&read(pack)?).into_iter();
        let sound = records.filter(|record| record.kind != Kind::Damaged);
        Ok(Self::Records(sound.map(|record| (record.digest, record)).collect()))
    }

    fn keys(&self) -> Vec<u32> {
        let mut keys = match self {
            Self::Keys(keys) => return keys.clone(),
            Self::Records(records) => Vec::from_iter(records.keys().copied().map(key)),
        };
        keys.sort_unstable();
        keys
    }
}

impl Pack {
    fn find(&mut self, digest: Digest) -> Option<&Record> {
        if matches!(&self.contents, PackIndex::Keys(keys) if keys.binary_search(&key(digest)).is_ok()) {
            self.contents = PackIndex::of(&self.path).ok()?;
        }
        match &self.contents {
            PackIndex::Keys(_) => None,
            PackIndex::Records(records) => records.get(&digest),
        }
    }
}

impl Index {
    pub fn is_loaded(&self) -> bool {
        self.packs.is_some()
    }

    /// Lists the packs again, and reads those that have changed.
    pub fn load(&mut self, folder: &Path, cache: &Cache) -> io::Result<()> {
        let look = StampTime::now();
        let paths = list(folder)?;
        let mut known: HashMap<_, _> = match self.packs.take() {
            Some(packs) => packs.into_iter().filter_map(|pack| Some((pack.stamp?, pack.contents))).collect(),
            None if paths.len() < 2 => HashMap::new(),
            None => {
                let cached: Vec<(Stamp, Vec<u32>)> = cache.load(CACHE_NAME).unwrap_or_default();
                cached.into_iter().map(|(stamp, keys)| (stamp, PackIndex::Keys(keys))).collect()
            }
        };
        // The last pack is still growing, so it is left out of the cache.
        let full_packs = paths.len().saturating_sub(1);
        let mut uncached = 0;
        let mut packs = Vec::new();
        for path in paths {
            let stamp = path.metadata().ok().and_then(|file| look.stamp(&file));
            let contents = stamp.and_then(|stamp| known.remove(&stamp));
            uncached += usize::from(contents.is_none() && packs.len() < full_packs);
            packs.push(match contents.map_or_else(|| PackIndex::of(&path), Ok) {
                Ok(contents) => Pack { path, stamp, contents },
                // It stops no other work, and `verify` reports it. Without a stamp, the next look tries it again.
                Err(_) => Pack { path, stamp: None, contents: PackIndex::Keys(Vec::new()) },
            });
        }
        if uncached > 0 && cache.keeps(uncached >= SLOW_PACKS) {
            let keys = packs[..full_packs].iter().filter_map(|pack| Some((pack.stamp?, pack.contents.keys())));
            cache.store(CACHE_NAME, &keys.collect::<Vec<_>>());
        }
        self.packs = Some(packs);
        Ok(())
    }

    /// The latest record of an object, and its pack.
    pub fn find(&mut self, digest: Digest) -> Option<(PathBuf, Record)> {
        let mut packs = self.packs.iter_mut().flatten().rev();
        packs.find_map(|pack| pack.find(digest).cloned().map(|record| (pack.path.clone(), record)))
    }

    /// The packs that may have a record of one of these objects.
    pub fn packs_with(&self, digests: &BTreeSet<Digest>) -> Vec<PathBuf> {
        let wanted: HashSet<_> = digests.iter().copied().map(key).collect();
        let has_any = |pack: &&Pack| pack.contents.keys().iter().any(|key| wanted.contains(key));
        self.packs.iter().flatten().filter(has_any).map(|pack| pack.path.clone()).collect()
    }

    /// Notes a record that this process has appended to the last pack, or to a new one.
    pub fn add(&mut self, path: &Path, record: Record) {
        let packs = self.packs.get_or_insert_default();
        match packs.last_mut() {
            Some(Pack { path: last, contents: PackIndex::Records(records), .. }) if last == path => {
                records.insert(record.digest, record);
            }
            _ => {
                let contents = PackIndex::Records(HashMap::from([(record.digest, record)]));
                packs.push(Pack { path: path.to_owned(), stamp: None, contents });
            }
        }
    }
}
