//! What is to become of each agenda item that calls an intent.

use std::collections::BTreeSet;

use jiff::civil::{Date, Time};
use jiff::{SignedDuration, Timestamp};
use mdos_ledger::event::Check;
use mdos_ledger::occasion::{Cause, Checkbox, ItemKey, Occasion};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::{Checkboxes, Debt, Tick};
use mdos_ledger::{IntentId, OperationId, WorkPath};
use mdos_workspace::agenda::{Agenda, Call, Fields, Item, identity};

use super::{Hold, Outlook};

const MOVES_WITHIN: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The agenda as one scan found it.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    pub agenda: &'a Agenda,
    /// The last entry before the scan.
    pub seq: u64,
    /// Notes in which someone may still be typing.
    pub unsettled: &'a BTreeSet<WorkPath>,
    /// That is so of some note, with or without items.
    pub is_any_restless: bool,
    pub today: Date,
}

pub enum Verdict<'a> {
    Due,
    /// It is due, and a person should know why it does not run.
    Held(Hold),
    /// Not yet, and nobody needs to be told. It may have a time.
    Later(String, Option<Timestamp>),
    /// It has had its go.
    Rests(&'a Operation),
    /// It is done, and its line is or will be ticked.
    Done(&'a OperationId),
    /// Its box has a status of the person's own.
    Marked,
    /// Nothing is decided about it in this scan.
    Unsettled,
}

pub fn occasion(call: &Call) -> Occasion {
    Occasion { params: call.given.clone(), checkbox: Some(Box::new(call.checkbox.clone())), ..Cause::Checkbox.into() }
}

impl<'a> Items<'a> {
    pub fn calls(&self, intent: &IntentId) -> &'a [Call] {
        self.agenda.calls.get(intent).map_or(&[], Vec::as_slice)
    }

    /// Whether the line of an item that is done is in its own note, open or ticked by hand.
    pub fn shows(&self, intent: &IntentId, Debt { checkbox, .. }: &Debt) -> bool {
        let lines = self.agenda.lines(intent, &checkbox.key);
        !lines.open.is_empty() || lines.closed > checkbox.closed
    }

    /// The line in another note that is the one that left, if any is.
    pub fn moved(&self, intent: &IntentId, known: &Checkboxes, debt: &Debt) -> Option<&'a Call> {
        let left = &debt.checkbox;
        // Where it could as well be a new request, only the same words make it the same line.
        let is_telling =
            left.also_in.len() < Checkbox::MAX_ALSO_IN && self.today.duration_since(debt.day) <= MOVES_WITHIN;
        self.calls(intent).iter().find(|Call { checkbox, .. }| {
            checkbox.key.what == left.key.what
                && (is_telling || checkbox.text == left.text)
                && !left.also_in.contains(&checkbox.key.note)
                && !self.unsettled.contains(&checkbox.key.note)
                && !self.has_past(known, checkbox)
        })
    }

    /// Whether an open line has run already, rather than being new.
    fn has_past(&self, known: &Checkboxes, checkbox: &Checkbox) -> bool {
        let is_this_line = |tick: &Tick| tick.seq > self.seq || tick.closed > checkbox.closed;
        known.unticked.contains_key(&checkbox.key)
            || known.resting.contains_key(&checkbox.key)
            || known.ticked.get(&checkbox.key).is_some_and(is_this_line)
    }

    /// The operation that has done what this line asks, if its tick is still owed or came after the scan.
    fn done_by<'k>(&self, intent: &IntentId, known: &'k Checkboxes, checkbox: &Checkbox) -> Option<&'k OperationId> {
        let came_here = |debt: &&Debt| {
            !self.shows(intent, debt)
                && self.moved(intent, known, debt).is_some_and(|moved| moved.checkbox.key == checkbox.key)
        };
        let debt =
            known.unticked.get(&checkbox.key).or_else(|| known.unticked_anywhere(checkbox.key.what).find(came_here));
        let tick = known.ticked.get(&checkbox.key).filter(|tick| tick.seq > self.seq);
        debt.map(|debt| &debt.operation).or(tick.map(|tick| &tick.operation))
    }

    /// Whether it depends on a line that may be half typed.
    fn has_restless_blocker(&self, item: &Item) -> bool {
        let mut blockers = item.fields.depends_on.iter().map(|id| self.agenda.with_id(id));
        blockers.any(|blocker| blocker.map_or(self.is_any_restless, |blocker| self.unsettled.contains(&blocker.note)))
    }
}

impl<'a> Outlook<'a> {
    pub fn verdict(&self, call: &Call, items: &Items<'_>) -> Verdict<'a> {
        let (Call { item, checkbox, .. }, known) = (call, &self.record.checkboxes);
        let key = &checkbox.key;
        if let Some(done) = items.done_by(&self.intent.id, known, checkbox) {
            return Verdict::Done(done);
        } else if items.unsettled.contains(&key.note) || items.has_restless_blocker(item) {
            return Verdict::Unsettled;
        } else if item.status != ' ' {
            return Verdict::Marked;
        }
        let is_edited = |last: &Operation| {
            self.is_edited_since(last) || last.occasion.checkbox.as_ref().is_some_and(|then| then.text != checkbox.text)
        };
        if let Some(last) = known.resting.get(key).filter(|last| last.may_have_half_happened() || !is_edited(last)) {
            Verdict::Rests(last)
        } else if let Some(later) = self.postponed(call, items.agenda) {
            later
        } else {
            self.stopped()
                .map_or(Verdict::Due, |why| Verdict::Held(Hold::waiting(Check::State, format!("its intent is {why}"))))
        }
    }

    fn postponed(&self, Call { item, .. }: &Call, agenda: &Agenda) -> Option<Verdict<'a>> {
        let from = item.due_from(self.root_zone.to_datetime(self.now).date());
        if let Some(time) = self.root_zone.to_timestamp(from).ok().filter(|time| *time > self.now) {
            let format = if from.time() == Time::midnight() { "%a %Y-%m-%d" } else { "%a %Y-%m-%d %H:%M" };
            return Some(Verdict::Later(format!("it is due from {}", from.strftime(format)), Some(time)));
        }
        let blocker = item.fields.depends_on.iter().find_map(|id| match agenda.with_id(id) {
            Some(other) => other.is_open.then(|| format!("it comes after `{id}`, at {}:{}", other.note, other.line)),
            None => {
                agenda.is_partial.then(|| format!("it comes after `{id}`, which may be in a note that cannot be read"))
            }
        });
        let blind = agenda.vault.fault.as_ref().map(|fault| format!("{} cannot be read", fault.file));
        blocker.or(blind).map(|reason| Verdict::Later(reason, None))
    }

    /// The item that ticking this one today would add.
    pub fn successor(&self, Call { item, given, checkbox }: &Call) -> Option<ItemKey> {
        let dates = item.fields.next_dates(self.root_zone.to_datetime(self.now).date())?;
        let what = identity(given, &Fields { dates, at: item.fields.at, ..Fields::default() });
        Some(ItemKey { what, note: checkbox.key.note.clone() })
    }
}
