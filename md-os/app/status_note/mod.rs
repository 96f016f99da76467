//! The status note: what a person who sees only the vault needs to know, and the boxes in which they answer.

mod boxes;
mod page;

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use mdos_ledger::WorkPath;
use mdos_workspace::policy::{DecisionPlace, Policy};

use super::inbox::{Delivery, Submission};
use crate::cycle::{Cycle, DryRun, Snapshot, StatusNoteKeeper};
use crate::observe::RunContext;
use crate::publish::status_note;
use boxes::Choice;

pub struct StatusNote;

/// While someone is saving the note, it is left for a later cycle.
fn unless_busy<T: Default>(result: std::io::Result<T>, context: &RunContext<'_>) -> Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {
            context.dependencies.invalidate();
            Ok(T::default())
        }
        other => Ok(other?),
    }
}

impl StatusNoteKeeper for StatusNote {
    fn submit_ticks(&self, cycle: &Cycle<'_>, note: &Path) -> Result<()> {
        let context = cycle.context;
        let root = context.root;
        if root.settings.status_note.iter().any(|note| context.is_settling(note)) {
            return Ok(());
        }
        let ticked = unless_busy(status_note::ticked(note), context)?;
        if ticked.is_empty() || !Policy::load(&root.layout).decides_from(DecisionPlace::Note) {
            return Ok(());
        }
        let state = cycle.recorder().state.clone();
        for (operation, mut offered) in boxes::offered(&state) {
            offered.retain(|offer| ticked.iter().any(|id| id == offer.id.as_str()));
            // Neither answer to "did it happen?" is the careful one.
            let Some(first) = offered.first().filter(|first| first.choice != Choice::Happened || offered.len() == 1)
            else {
                continue;
            };
            if let Some(action) = boxes::action(operation, first.choice)? {
                let submission = Submission::new(action, operation.head, Delivery::ByCaller);
                Submission { id: Some(first.id.clone()), ..submission }.submit(root, &state)?;
            }
        }
        Ok(())
    }

    fn refresh(&self, cycle: &Cycle<'_>, note: &Path) -> Result<()> {
        let context = cycle.context;
        let root = context.root;
        let path = WorkPath::below(&root.layout.workspace, note).map_err(anyhow::Error::msg)?;
        if context.is_settling(&path) {
            return Ok(());
        }
        let recorded = cycle.recorder().state.clone();
        let dry_run = DryRun::from_snapshot(context, Snapshot::with_state(root, recorded.clone()), None)?;
        let body = page::render(&dry_run, &recorded)?;
        unless_busy(context.writing([&path], || status_note::write(&root.layout, note, &body)), context)
    }
}
