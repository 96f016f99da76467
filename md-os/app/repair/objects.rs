//! Finds the bytes of objects that are damaged or missing.

use std::collections::BTreeMap;
use std::io;

use mdos_ledger::census::Census;
use mdos_ledger::objects::Objects;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, disk};
use mdos_workspace::layout::Layout;

use crate::git::History;

/// Returns the number of objects recovered, and the digests of those that are lost. Writes nothing unless `is_live`.
pub fn recover(
    layout: &Layout,
    census: &Census,
    state: &State,
    history: &History<'_>,
    is_live: bool,
) -> io::Result<(usize, Vec<Digest>)> {
    let objects = Objects::of(&layout.ledger);
    let mut found = 0;
    let mut lost = Vec::new();
    let published: BTreeMap<_, _> =
        state.artifacts.iter().map(|(path, made)| (made.sha256, layout.workspace.join(path))).collect();
    for object in census.check(&objects)?.1.into_iter().map(|defect| defect.object) {
        let path = objects.path(object);
        let copy = published.get(&object).filter(|copy| object.is_of(copy));
        let from_git = if copy.is_none() { history.object(object) } else { None };
        if is_live {
            // Keep the damaged bytes too, under their own digest.
            if let Some(held) =
                disk::optional(Digest::of_file(&path)).map_err(|error| disk::failed("read", &path, &error))?
            {
                objects.put(disk::open(&path)?, held)?;
            }
            match (copy, &from_git) {
                (Some(copy), _) => objects.put(disk::open(copy)?, object)?,
                (_, Some(bytes)) => objects.put(&bytes[..], object)?,
                _ => disk::remove(&path)?,
            }
        }
        if copy.is_some() || from_git.is_some() { found += 1 } else { lost.push(object) }
    }
    Ok((found, lost))
}
