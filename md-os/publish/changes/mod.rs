//! Applies a change set to the workspace: all of it, or none.
//!
//! Every step is first tried without writing. Then the steps are made in order, and each is recorded, so that the next
//! cycle goes on where a crash stopped. If a person's save makes a step conflict after all, the earlier ones are taken back.

mod step;

use std::collections::BTreeMap;
use std::io;

use mdos_ledger::event::{Change, ChangeApplied, ChangeConflicted, ChangesBegun, Event, Withheld};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::ChangeProgress;
use mdos_ledger::{Code, IntentId, OperationId};
use mdos_workspace::layout::Layout;

use step::{Conflict, Step};

pub struct ChangeSetWriter<'a> {
    pub layout: &'a Layout,
    pub intent: &'a IntentId,
    pub changes: &'a [Change],
    pub operation: &'a OperationId,
    pub is_undo: bool,
    /// Records an event durably.
    pub record: &'a dyn Fn(Event) -> io::Result<()>,
}

impl ChangeSetWriter<'_> {
    /// `so_far` is what the ledger has of an earlier try. The set is applied if the result has no conflicts.
    pub fn apply(&self, so_far: Option<ChangeProgress>) -> io::Result<ChangeProgress> {
        let mut progress = match so_far {
            _ if self.changes.is_empty() => return Ok(ChangeProgress::default()),
            Some(progress) => self.clear_last_step(&progress).map(|()| progress)?,
            None => match self.first_conflict()? {
                Some(conflict) => return Ok(ChangeProgress { conflicts: vec![conflict], ..ChangeProgress::default() }),
                None => (self.record)(Event::ChangesBegun(ChangesBegun { intent: self.intent.clone() }))
                    .map(|()| ChangeProgress::default())?,
            },
        };
        while let Some(step) = self.next_step(&progress) {
            let mut record = |event: Event| {
                progress.apply(&event);
                (self.record)(event)
            };
            let applied = |made, displaced| {
                record(Event::ChangeApplied(ChangeApplied { intent: self.intent.clone(), made, displaced }))
            };
            if let Err(conflict) = step.make(applied)? {
                let mut conflict = self.withheld(&step.change, conflict);
                if step.is_taking_back {
                    conflict.code = Code::FileEdited;
                }
                record(Event::ChangeConflicted(ChangeConflicted { intent: self.intent.clone(), conflict }))?;
            }
        }
        Ok(progress)
    }

    fn forward_step(&self, index: usize) -> Option<Step<'_>> {
        let change = self.changes.get(index)?.clone();
        Some(Step { layout: self.layout, change, name: self.step_name("step", index), is_taking_back: false })
    }

    fn backward_step(&self, progress: &ChangeProgress, index: usize) -> Option<Step<'_>> {
        let change = progress.made.iter().rev().nth(index)?.inverse();
        Some(Step { layout: self.layout, change, name: self.step_name("back", index), is_taking_back: true })
    }

    fn next_step(&self, progress: &ChangeProgress) -> Option<Step<'_>> {
        match progress.conflicts.is_empty() {
            true => self.forward_step(progress.applied),
            false => self.backward_step(progress, progress.taken_back),
        }
    }

    /// A step's drafts outlast its entry, so a crash may have left them.
    fn clear_last_step(&self, progress: &ChangeProgress) -> io::Result<()> {
        let last = match progress.taken_back.checked_sub(1) {
            Some(index) => self.backward_step(progress, index),
            None => progress.applied.checked_sub(1).and_then(|index| self.forward_step(index)),
        };
        last.map_or(Ok(()), |step| step.clear())
    }

    fn first_conflict(&self) -> io::Result<Option<Withheld>> {
        // For each path that an earlier step moves a file to: where that file is now.
        let mut places = BTreeMap::new();
        let mut last_edited = None;
        for (change, step) in self.changes.iter().zip((0..).map_while(|index| self.forward_step(index))) {
            let place = places.get(&change.path).copied().unwrap_or(&change.path);
            if let Err(conflict) = step.try_out(place, last_edited == change.moved_from())? {
                return Ok(Some(self.withheld(change, conflict)));
            }
            places.extend(change.moved_from().map(|from| (&change.path, from)));
            last_edited = change.new_object().map(|_| &change.path);
        }
        Ok(None)
    }

    fn withheld(&self, change: &Change, conflict: Conflict) -> Withheld {
        let whose = if self.is_undo { "the earlier" } else { "the job's" };
        let kept = change
            .new_object()
            .map(|object| format!("; {whose} version is {}", Objects::of(&self.layout.ledger).name(object)));
        let path = change.moved_from().filter(|_| conflict != Conflict::Taken).unwrap_or(&change.path).clone();
        Withheld { path, reason: format!("{conflict}{}", kept.unwrap_or_default()), code: Code::Conflict }
    }

    /// A name that is unique to one step, for its drafts.
    fn step_name(&self, direction: &str, index: usize) -> String {
        format!("{}{}-{direction}-{index}", self.operation, if self.is_undo { "-undo" } else { "" })
    }
}
