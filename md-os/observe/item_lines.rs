//! Finds the lines of an item in the current version of its note. A note is parsed again only if it has changed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use mdos_ledger::occasion::Checkbox;
use mdos_ledger::{Digest, IntentId, WorkPath};
use mdos_workspace::agenda::{Item, ParsedNote, Vault, identity};
use mdos_workspace::intent::Intent;

/// The notes whose items have run since the last scan.
#[derive(Default)]
pub struct ItemLines {
    vault: Arc<Vault>,
    notes: Mutex<HashMap<WorkPath, IndexedNote>>,
}

struct IndexedNote {
    parsed: ParsedNote,
    /// For each intent that was asked about, and its contract, the indexes of the items that may have each identity.
    candidates: HashMap<(IntentId, Digest), HashMap<Digest, Vec<usize>>>,
}

fn identity_for(item: &Item, intent: &Intent) -> Option<Digest> {
    item.values_for(intent).map(|given| identity(&given, &item.fields))
}

/// Whether `item` is a line of the item that the ledger knows as `checkbox`.
fn is_line_of(item: &Item, intent: &Intent, checkbox: &Checkbox) -> bool {
    let former = item.as_formerly_read().filter(|former| former.label() == checkbox.text);
    identity_for(former.as_ref().unwrap_or(item), intent) == Some(checkbox.key.what)
}

fn by_identity(items: &[Item], intent: &Intent) -> HashMap<Digest, Vec<usize>> {
    let mut indexes = HashMap::<_, Vec<_>>::new();
    for (index, item) in items.iter().enumerate() {
        let own = identity_for(item, intent);
        let former = item.as_formerly_read().and_then(|former| identity_for(&former, intent));
        for what in own.into_iter().chain(former.filter(|former| Some(*former) != own)) {
            indexes.entry(what).or_default().push(index);
        }
    }
    indexes
}

impl ItemLines {
    pub fn new(vault: Arc<Vault>) -> Self {
        Self { vault, notes: Mutex::default() }
    }

    pub fn vault(&self) -> &Vault {
        &self.vault
    }

    /// Calls `work` with the note of `checkbox`, whose content is `bytes`, and the indexes of that item's lines in it.
    pub fn with<T>(
        &self,
        bytes: &[u8],
        intent: &Intent,
        checkbox: &Checkbox,
        work: impl FnOnce(&mut ParsedNote, Vec<usize>) -> T,
    ) -> T {
        let path = &checkbox.key.note;
        let notes = || self.notes.lock().unwrap_or_else(PoisonError::into_inner);
        let known = notes().remove(path).filter(|note| note.parsed.is_of(bytes));
        let parse = || IndexedNote { parsed: ParsedNote::new(path, bytes, &self.vault), candidates: HashMap::new() };
        let mut note = known.unwrap_or_else(parse);
        let items = note.parsed.items();
        let candidates =
            note.candidates.entry((intent.id.clone(), intent.digest)).or_insert_with(|| by_identity(items, intent));
        let mut lines = candidates.get(&checkbox.key.what).cloned().unwrap_or_default();
        lines.retain(|index| is_line_of(&items[*index], intent, checkbox));
        let result = work(&mut note.parsed, lines);
        notes().insert(path.clone(), note);
        result
    }
}
