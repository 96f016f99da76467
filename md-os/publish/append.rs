//! Adds an artifact's text to a note.

use std::collections::BTreeSet;
use std::io;

use mdos_ledger::WorkPath;
use mdos_ledger::objects::Objects;
use mdos_workspace::agenda::{Item, Signature, Vault, items, requests_in};
use mdos_workspace::append::{AppendRefusal, splice};

use super::Appending;
use super::obstacle::Obstacle;
use super::replace::Swap;

/// Appends the text. Returns the obstacle if it is withheld.
pub fn run(swap: &mut Swap<'_>, appending: &Appending<'_>) -> io::Result<Option<Obstacle>> {
    let artifact = swap.artifact;
    let note = swap.splice();
    if artifact.bytes == 0 || appending.already.contains(&artifact.path) {
        return note.clear().map(|()| None);
    }
    let text = Objects::of(&swap.layout.ledger).read(artifact.sha256)?;
    let under = artifact.append.as_ref().and_then(|append| append.under.as_deref());
    let mut obstacle = None;
    let edit = |old: &[u8]| {
        let new = splice(old, &text, under).and_then(|new| match uncovers(&artifact.path, old, &new, &text) {
            true => Err(AppendRefusal::UncoversCheckbox),
            false => Ok(new),
        });
        new.map_err(|cause| obstacle = Some(Obstacle::AppendRefused(cause))).ok()
    };
    let mut crossed = Vec::new();
    note.run(edit, |made, displaced| {
        crossed = displaced;
        (appending.record)(&artifact.path, made)
    })?;
    swap.displaced.extend(crossed);
    Ok(obstacle)
}

/// Whether `new` has a checkbox that requests a run and that neither `old` nor the added `text` has.
fn uncovers(note: &WorkPath, old: &[u8], new: &[u8], text: &[u8]) -> bool {
    let asking = |bytes| {
        let items = items(note, bytes, &Vault::default()).into_iter().filter(Item::asks);
        items.map(|item| Signature::of(&item.fields)).collect::<BTreeSet<_>>()
    };
    let now = asking(new);
    !now.is_empty() && !now.is_subset(&asking(old).into_iter().chain(requests_in(text)).collect())
}
