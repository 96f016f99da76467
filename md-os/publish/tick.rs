//! Ticks the checkbox of a finished item, in the current version of its note.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;

use mdos_ledger::event::Ticked;
use mdos_ledger::state::PendingTick;
use mdos_ledger::{OperationId, WorkPath};
use mdos_workspace::agenda::ParsedNote;
use mdos_workspace::intent::Intent;
use mdos_workspace::layout::{Layout, resolve};

use super::splice::Splice;
use crate::observe::ItemLines;

/// The files of one tick. If the note is a symlink, its target is edited, so the link stays.
pub struct Ticking<'a> {
    layout: &'a Layout,
    target: PathBuf,
    draft: PathBuf,
}

impl<'a> Ticking<'a> {
    pub fn new(layout: &'a Layout, operation: &OperationId, note: &WorkPath) -> Self {
        let target = resolve(&layout.workspace.join(note));
        Self { layout, draft: target.with_file_name(format!(".mdos-{operation}-tick.tmp")), target }
    }

    pub fn splice(&self) -> Splice<'_> {
        Splice { layout: self.layout, target: &self.target, draft: &self.draft }
    }

    /// Calls `record` once the line is ticked, by mdos or by a person. If the line is missing, nothing is written.
    pub fn run(
        &self,
        intent: &Intent,
        pending: &PendingTick,
        notes: &ItemLines,
        record: impl Fn(Ticked) -> io::Result<()>,
    ) -> io::Result<()> {
        let checkbox = RefCell::new(pending.checkbox.clone());
        let mut by_hand = false;
        let mut tick = |note: &mut ParsedNote, lines: Vec<usize>| {
            let items = note.items();
            let (open, closed): (Vec<_>, Vec<_>) = lines.into_iter().partition(|&index| items[index].is_open);
            by_hand = closed.len() > pending.checkbox.closed as usize;
            // If the line was copied meanwhile, prefer the one with the same text, and then the nearest line number.
            let distance = |index: &usize| {
                (items[*index].label() != pending.checkbox.text, items[*index].line.abs_diff(pending.checkbox.line))
            };
            let chosen = open.into_iter().min_by_key(distance).filter(|_| !by_hand)?;
            let mut checkbox = checkbox.borrow_mut();
            checkbox.line = items[chosen].line;
            checkbox.closed = closed.len() as u32;
            Some(note.tick(chosen, notes.vault(), pending.day, pending.result.as_deref()))
        };
        let record = |edit, displaced| {
            let objects = self.layout.ledger.object_layout;
            record(Ticked { intent: intent.id.clone(), checkbox: checkbox.borrow().clone(), displaced, objects, edit })
        };
        let is_ticked = self.splice().run(
            |old| notes.with(old, intent, &pending.checkbox, &mut tick),
            |edit, displaced| record(Some(edit), displaced),
        )?;
        if by_hand && !is_ticked { record(None, Vec::new()) } else { Ok(()) }
    }
}
