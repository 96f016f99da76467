//! Carries out the undo requests that a person has made.

use std::collections::BTreeMap;
use std::io;

use mdos_decide::plan::PastOperation;
use mdos_ledger::OperationId;
use mdos_ledger::chain::{Ledger, Untrusted};
use mdos_ledger::event::{Before, Change, Event};
use mdos_ledger::operation::Operation;

use super::{Cycle, locked};
use crate::publish;

/// The state forgets old operations, so this reads the ledger.
pub(super) fn load_past(ledger: &Ledger, id: &OperationId) -> Result<Option<PastOperation>, Untrusted> {
    let found = Operation::load(ledger, id)?.0;
    let mut bases = BTreeMap::new();
    let Some(operation) = found else { return Ok(None) };
    ledger.read(|entry, _| {
        if let Some(Event::Committed(earlier)) = entry.event.as_ref().filter(|_| entry.head.seq < operation.head.seq) {
            let replacing = earlier.artifacts.iter().filter(|made| entry.trace != *id && made.append.is_none());
            bases.extend(replacing.map(|made| (made.path.clone(), made.basis)));
        }
    })?;
    Ok(Some(PastOperation { operation, bases }))
}

impl Cycle<'_> {
    /// Returns whether any operation was undone. The requests must already be durable.
    pub(super) fn undo_requested(&self) -> io::Result<bool> {
        let mut errors = locked(&self.errors);
        let asked = self.recorder().state.undoing.clone();
        if asked.is_empty() || self.lacks_workspace() {
            return Ok(false);
        }
        let mut is_changed = false;
        for (operation, undoing) in &asked {
            let places = undoing.files.iter().filter_map(|file| match &file.before {
                Before::Place(from) | Before::Copy(from) => Some(from),
                _ => None,
            });
            let changed = undoing.changes.iter().flat_map(Change::paths);
            let paths: Vec<_> = undoing.files.iter().map(|file| &file.path).chain(places).chain(changed).collect();
            let record = |event| self.record_durably(operation, event);
            let progress = self.progress_of(&undoing.intent, operation, &record);
            match self.context.writing(paths.iter().copied(), || {
                publish::undo(&self.context.root.layout, operation, undoing, &progress)
            }) {
                Ok(undone) => {
                    is_changed = true;
                    self.recorder().record([(operation.clone(), Event::Undone(undone))])?
                }
                Err(error) => {
                    let reason = format!("operation {operation} is to be undone, and the next cycle will try: {error}");
                    self.record_obstacle(&mut errors, operation, paths.first().copied(), reason)?;
                }
            }
        }
        Ok(is_changed)
    }
}
