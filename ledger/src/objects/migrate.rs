//! Moves loose objects into packs. A file is removed only once its new copy is durable, and readers look in both places,
//! so a crash at any step loses nothing and the next cycle goes on.

use std::io;

use super::{Objects, Packs, is_large};
use crate::census::Census;
use crate::{Digest, disk};

/// The order of this many objects is not worth reading the ledger for.
const FEW: usize = 16;

impl Objects {
    /// Does nothing unless objects are being packed. A damaged file stays, for `verify` and `repair` to find.
    pub fn pack_loose(&self) -> io::Result<()> {
        if !Packs::of(&self.ledger).is_writing() {
            return Ok(());
        }
        let folders = self.loose_folders()?;
        let mut loose = Vec::new();
        for folder in &folders {
            loose.extend(self.files_in(folder)?.into_iter().map(|(digest, _)| digest));
        }
        if loose.len() > FEW {
            // Objects that expire together should share a pack, or each cleaning would rewrite all packs.
            let census = Census::load(&self.ledger).map_err(io::Error::other)?;
            loose.sort_by_cached_key(|digest| census.named.get(digest).map(|naming| naming.seq));
        }
        if !folders.is_empty() {
            self.pack(loose)?;
        }
        let mut emptied = folders.iter().filter(|folder| disk::list(folder).is_ok_and(|rest| rest.is_empty()));
        emptied.try_for_each(|folder| disk::remove_folder(folder))
    }

    fn pack(&self, loose: Vec<Digest>) -> io::Result<()> {
        let mut small = Vec::new();
        let mut large = Vec::new();
        for digest in loose {
            let path = self.loose_path(digest);
            let Ok(bytes) = path.metadata().map(|file| file.len()) else { continue };
            if is_large(bytes) && digest.is_of(&path) {
                Packs::of(&self.ledger).add(digest, bytes, None)?;
                large.push(digest);
            } else if !is_large(bytes)
                && let Some(content) = disk::read(&path, bytes).ok().filter(|content| Digest::of(content) == digest)
            {
                Packs::of(&self.ledger).add(digest, bytes, Some(&content))?;
                small.push(digest);
            }
        }
        Packs::of(&self.ledger).sync()?;
        for digest in large {
            self.make_large_folder()?;
            disk::rename(&self.loose_path(digest), &self.large_path(digest))?;
            self.mark_as_made_here(digest);
        }
        // This also covers a file that an earlier cycle moved just before it was killed.
        disk::optional(disk::sync_parent(&self.large_path(Digest::ZERO)))?;
        small.into_iter().try_for_each(|digest| disk::remove(&self.loose_path(digest)))
    }
}
