//! Reads every object, to tell which are whole. No cache is trusted.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::PathBuf;

use super::record::{self, Kind};
use super::{Objects, index, is_large};
use crate::{Digest, disk, parallel};

#[derive(Default)]
pub struct Inventory {
    /// The objects of which there is a copy that matches its hash.
    pub whole: HashSet<Digest>,
    /// The files that do not match their names.
    pub damaged_files: BTreeMap<Digest, PathBuf>,
    /// The pack of each damaged record. A crash can leave one, so it matters only if an entry names the object.
    pub damaged_records: HashMap<Digest, PathBuf>,
    /// The size of each object that is kept out of Git, whether this machine has it or not.
    pub large: HashMap<Digest, u64>,
    /// The large objects that this copy of the root has had.
    pub made_here: HashSet<Digest>,
}

impl Objects {
    /// This needs no lock. Loose objects are read first, so one that is being packed is found at either place.
    pub fn inventory(&self) -> io::Result<Inventory> {
        let mut inventory = Inventory { made_here: self.made_here(), ..Inventory::default() };
        for folders in [self.loose_folders()?, vec![self.folder.join("large")]] {
            let files = folders.iter().map(|folder| self.files_in(folder)).collect::<io::Result<Vec<_>>>()?.concat();
            let found = parallel::map(&files, |(_, path)| disk::optional(Digest::of_file(path)));
            for ((digest, path), found) in files.into_iter().zip(found) {
                match found {
                    Ok(Some(found)) if found == digest => drop(inventory.whole.insert(digest)),
                    Ok(None) if !path.is_symlink() => {}
                    _ => drop(inventory.damaged_files.insert(digest, path)),
                }
            }
        }
        let packs = index::list(&self.ledger.packs_folder())?;
        let records = parallel::map(&packs, |pack| index::read(pack).map(|bytes| record::parse(&bytes)));
        for (pack, records) in packs.iter().zip(records) {
            for record in records? {
                match record.kind {
                    Kind::Whole => drop(inventory.whole.insert(record.digest)),
                    Kind::Large if !is_large(record.bytes) => {}
                    Kind::Large => drop(inventory.large.insert(record.digest, record.bytes)),
                    Kind::Damaged => drop(inventory.damaged_records.insert(record.digest, pack.clone())),
                }
            }
        }
        Ok(inventory)
    }
}

/// The whole objects in the bytes of a pack.
pub fn objects_in(pack: &[u8]) -> impl Iterator<Item = (Digest, &[u8])> {
    record::parse(pack).into_iter().filter_map(|record| Some((record.digest, record.content(pack)?)))
}
