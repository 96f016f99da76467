//! Adds an artifact's text to a note.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;

use mdos_ledger::event::{Appended, Artifact, Event};
use mdos_ledger::objects::Objects;
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::agenda::{Item, Signature, Vault, items, requests_in};
use mdos_workspace::append::{AppendRefusal, Position, count_copies, splice};
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::is_note;

use super::Progress;
use super::obstacle::Obstacle;
use super::replace::Swap;

/// Appends the text. Returns the obstacle if it is withheld.
pub fn run(swap: &mut Swap<'_>, intent: &IntentId, progress: &Progress<'_>) -> io::Result<Option<Obstacle>> {
    let artifact = swap.artifact;
    let note = swap.splice();
    if artifact.bytes == 0 || progress.appended.contains(&artifact.path) {
        return note.clear().map(|()| None);
    }
    let addition = Addition::load(swap.layout, artifact)?;
    let mut obstacle = None;
    let copies = Cell::new(0);
    let edit = |old: &[u8]| {
        let new = addition.apply(old).map_err(|cause| obstacle = Some(Obstacle::AppendRefused(cause))).ok()?;
        // A missing note begins as its template, which may have the text too.
        copies.set(count_copies(&new, &addition.text));
        Some(new)
    };
    let mut crossed = Vec::new();
    note.run(edit, |made, displaced| {
        crossed = displaced;
        (progress.record)(Event::Appended(Appended {
            intent: intent.clone(),
            path: artifact.path.clone(),
            edit: Some(made),
            earlier_copies: (copies.get() > 1).then(|| copies.get() - 1),
        }))
    })?;
    swap.displaced.extend(crossed);
    Ok(obstacle)
}

/// What an artifact adds to its note.
pub struct Addition<'a> {
    artifact: &'a Artifact,
    text: Vec<u8>,
    template: Option<Vec<u8>>,
}

impl<'a> Addition<'a> {
    pub fn load(layout: &Layout, artifact: &'a Artifact) -> io::Result<Self> {
        let objects = Objects::of(&layout.ledger);
        let text = objects.read(artifact.sha256)?;
        let template = artifact.template.map(|template| objects.read(template)).transpose()?;
        Ok(Self { artifact, text, template })
    }

    /// The note's bytes with the text added.
    pub fn apply(&self, old: &[u8]) -> Result<Vec<u8>, AppendRefusal> {
        let Self { artifact, text, template } = self;
        let old = template.as_deref().filter(|_| old.is_empty()).unwrap_or(old);
        let under = artifact.append.as_ref().and_then(|append| append.under.as_deref());
        let new = splice(old, text, Position { under, is_note: is_note(artifact.path.as_ref()) })?;
        if uncovers(&artifact.path, old, &new, text) { Err(AppendRefusal::UncoversCheckbox) } else { Ok(new) }
    }
}

/// Whether `new` has a checkbox that requests a run and that neither `old` nor the added `text` has.
pub(super) fn uncovers(note: &WorkPath, old: &[u8], new: &[u8], text: &[u8]) -> bool {
    let asking = |bytes| {
        let items = items(note, bytes, &Vault::default()).into_iter().filter(Item::asks);
        items.map(|item| Signature::of(&item.fields)).collect::<BTreeSet<_>>()
    };
    let now = asking(new);
    !now.is_empty() && !now.is_subset(&asking(old).into_iter().chain(requests_in(text)).collect())
}
