//! Ticks the checkboxes of completed items: right after the run, or in a later scan if the line was not found then.

use std::collections::BTreeSet;
use std::io;

use mdos_ledger::IntentId;
use mdos_ledger::event::{Event, Moved};
use mdos_ledger::occasion::ItemKey;
use mdos_workspace::intent::Intent;

use super::scan::Scan;
use super::{Cycle, locked};
use crate::publish::Ticking;

impl Cycle<'_> {
    /// Does nothing unless the item is done and its work is published.
    pub fn tick(&self, intent: &Intent, key: &ItemKey) -> io::Result<()> {
        let layout = &self.context.root.layout;
        let mut errors = locked(&self.errors);
        let pending = self
            .recorder()
            .state
            .intents
            .get(&intent.id)
            .and_then(|record| record.checkboxes.unticked.get(key))
            .cloned();
        let Some(pending) = pending.filter(|_| !self.lacks_workspace()) else { return Ok(()) };
        self.clear_last_tick();
        let record = |ticked| self.record_durably(&pending.operation, Event::Ticked(ticked));
        let scan = self.scan_facts();
        let tick =
            || Ticking::new(layout, &pending.operation, &key.note).run(intent, &pending, &scan.item_lines, record);
        if let Err(error) = self.context.writing([&key.note], tick) {
            let reason = format!("a checkbox in {} is done, and the next cycle will try to tick it: {error}", key.note);
            self.record_obstacle(&mut errors, &pending.operation, Some(&key.note), reason)?;
        }
        // No promise rests on this sync, but it fails if the tick's error came from the journal, which ends the cycle.
        self.recorder().sync()
    }

    /// Removes the last tick's draft files. The state remembers only the latest tick, so this must precede the next.
    pub(super) fn clear_last_tick(&self) {
        if let Some((operation, note)) = &self.recorder().state.last_tick {
            // Leftover drafts are harmless, so the error is ignored.
            let _ = Ticking::new(&self.context.root.layout, operation, note).splice().clear();
        }
    }

    /// Makes the pending ticks whose lines `scan` found, and returns whether it made any. `busy` intents tick their
    /// own.
    pub(super) fn tick_found(&self, scan: &Scan, busy: &BTreeSet<IntentId>) -> io::Result<bool> {
        let layout = &self.context.root.layout;
        let items = scan.agenda();
        let pending_ticks =
            || self.recorder().state.intents.values().map(|record| record.checkboxes.unticked.len()).sum::<usize>();
        let pending_before = pending_ticks();
        for intent in scan.workspace.intents.values().filter(|intent| !busy.contains(&intent.id)) {
            let recorder = self.recorder();
            let Some(known) = recorder.state.intents.get(&intent.id).map(|record| &record.checkboxes) else { continue };
            let mut moves = Vec::new();
            let mut to_tick = Vec::new();
            let mut gone = Vec::new();
            for (key, pending) in known.unticked.iter().filter(|(key, _)| !items.unsettled.contains(&key.note)) {
                if items.has_line_of(&intent.id, pending)
                    || Ticking::new(layout, &pending.operation, &key.note).splice().is_begun()
                {
                    to_tick.push(key.clone());
                } else if let Some(call) =
                    items.moved(&intent.id, known, pending).filter(|call| !to_tick.contains(&call.checkbox.key))
                {
                    let moved = Moved { intent: intent.id.clone(), from: key.clone(), to: call.checkbox.clone() };
                    moves.push((pending.operation.clone(), Event::Moved(moved)));
                    to_tick.push(call.checkbox.key.clone());
                } else {
                    gone.push(pending.operation.clone());
                }
            }
            drop(recorder);
            gone.iter().try_for_each(|operation| self.clear_obstacle(operation))?;
            moves.into_iter().try_for_each(|(operation, moved)| self.record_durably(&operation, moved))?;
            to_tick.iter().try_for_each(|key| self.tick(intent, key))?;
        }
        Ok(pending_ticks() < pending_before)
    }
}
