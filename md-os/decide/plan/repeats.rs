//! Why work that is due may have run already, so that a person is asked first.

use jiff::civil::Date;
use mdos_ledger::event::Effect;
use mdos_ledger::occasion::Checkbox;
use mdos_ledger::state::DoneLine;
use mdos_ledger::{OperationId, WorkPath};
use mdos_workspace::agenda::{Field, Item, day_in_path};
use mdos_workspace::copies::are_related;

use super::TriggerContext;

#[derive(Clone, Debug, PartialEq)]
pub enum PossibleRepeat {
    /// This operation completed the item, but its line is open again.
    Reopened(OperationId),
    HalfHappened(OperationId),
    /// The line has a `✅` or `❌` date.
    ClosedOn(Date),
    /// The line may be a copy of one that this operation ran, in this note.
    CopiedLine(OperationId, WorkPath),
    /// The intent has never run, and its file is named like a copy of this file.
    CopiedIntent(WorkPath),
}

impl TriggerContext<'_> {
    pub fn possible_repeat_of_intent(&self) -> Option<PossibleRepeat> {
        let is_new_write = self.intent.effect() == Effect::Write && self.record.last_run.is_none();
        self.intent.copy_of.clone().filter(|_| is_new_write).map(PossibleRepeat::CopiedIntent)
    }

    pub fn possible_repeat_of_item(&self, item: &Item, checkbox: &Checkbox) -> Option<PossibleRepeat> {
        let known = &self.record.checkboxes;
        let key = &checkbox.key;
        if let Some(tick) = known.ticked.get(key).filter(|tick| tick.closed > checkbox.closed) {
            return Some(PossibleRepeat::Reopened(tick.operation.clone()));
        }
        if let Some(operation) = known.doubtful.get(&key.what) {
            return Some(PossibleRepeat::HalfHappened(operation.clone()));
        }
        if let Some((_, day)) = item.fields.dates.range(Field::Done..=Field::Cancelled).next() {
            return Some(PossibleRepeat::ClosedOn(*day));
        }
        if self.intent.effect() != Effect::Write {
            return None;
        }
        let original = known.done_alike(key).find(|done| may_be_copy(item, checkbox, done))?;
        Some(PossibleRepeat::CopiedLine(original.operation.clone(), original.note.clone()))
    }
}

/// Whether an item may be a copy of `done`, which has the same intent, parameters and date. Without a date, equal text
/// is not enough, because people also request another run by writing the same line again.
fn may_be_copy(item: &Item, checkbox: &Checkbox, done: &DoneLine<'_>) -> bool {
    let note = &checkbox.key.note;
    let fields = &item.fields;
    // A line that was not due yet when `done` ran is a separate request for a later day.
    if done.text != checkbox.text || fields.day().is_none() && fields.first_day() > Some(done.day) {
        return false;
    }
    // A rollover leaves a line open in two daily notes at once.
    let was_open_too = done.also_in.contains(note) || done.also_in.len() == Checkbox::MAX_ALSO_IN;
    let was_rolled_over = || was_open_too && day_in_path(note).is_some() && day_in_path(done.note).is_some();
    let has_date = fields.day().or(fields.not_before).is_some();
    has_date || done.note != note && (are_related(note, done.note) || was_rolled_over())
}
