//! Finds the bytes of objects that are damaged or missing.

use std::collections::BTreeSet;
use std::io;

use mdos_ledger::census::{Census, Damage, Defect};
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
    let defects = census.audit(&objects.inventory()?).defects;
    let mut lost: BTreeSet<_> = defects.iter().map(|defect| defect.object).collect();
    for Defect { damage, .. } in defects.iter().filter(|_| is_live) {
        // Keep the damaged bytes too, under their own digest. Those of a record stay in their pack.
        let Damage::File(path) = damage else { continue };
        if let Some(held) = disk::optional(Digest::of_file(path)).map_err(|error| disk::failed("read", path, &error))? {
            objects.put(disk::open(path)?, held)?;
        }
        disk::remove(path)?;
    }
    // A damaged file may have had a whole copy in a pack.
    lost.retain(|object| !objects.holds(*object));
    for (path, made) in &state.artifacts {
        let copy = layout.workspace.join(path);
        let mut versions = made.left.into_iter().chain([made.sha256]);
        if let Some(object) = versions.find(|object| lost.contains(object) && object.is_of(&copy)) {
            is_live.then(|| objects.put(disk::open(&copy)?, object)).transpose()?;
            lost.remove(&object);
        }
    }
    history.take_objects(&mut lost, |object, bytes| if is_live { objects.put(bytes, object) } else { Ok(()) })?;
    Ok((defects.len() - lost.len(), lost.into_iter().collect()))
}
