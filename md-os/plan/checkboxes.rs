//! What is to become of each agenda item that calls an intent.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::Time;
use mdos_ledger::event::{Check, WorkState};
use mdos_ledger::occasion::{Cause, ItemKey, Occasion};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::{Checkboxes, Debt};
use mdos_ledger::{IntentId, OperationId, WorkPath};
use mdos_workspace::agenda::{Agenda, Call, Fields, identity};

use super::{Hold, Outlook};

/// The agenda as one scan found it.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    pub agenda: &'a Agenda,
    /// The last entry before the scan.
    pub seq: u64,
    /// Notes in which someone may still be typing.
    pub unsettled: &'a BTreeSet<WorkPath>,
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

    /// A line in another note that has no past of its own, and so is the one that left.
    pub fn moved(&self, intent: &IntentId, known: &Checkboxes, debt: &Debt) -> Option<&'a Call> {
        self.calls(intent).iter().find(|Call { checkbox, .. }| {
            checkbox.key.what == debt.checkbox.key.what
                && !known.unticked.contains_key(&checkbox.key)
                && !known.resting.contains_key(&checkbox.key)
                && known
                    .ticked
                    .get(&checkbox.key)
                    .is_none_or(|tick| tick.seq <= self.seq && tick.closed <= checkbox.closed)
                && !self.unsettled.contains(&checkbox.key.note)
        })
    }
}

impl<'a> Outlook<'a> {
    pub fn verdict(&self, call: &Call, items: &Items<'_>) -> Verdict<'a> {
        let (Call { item, checkbox, .. }, id, known) = (call, &self.intent.id, &self.record.checkboxes);
        let (key, tick) = (&checkbox.key, known.ticked.get(&checkbox.key));
        let mut elsewhere = known.unticked_anywhere(key.what).filter(|debt| !items.shows(id, debt));
        let debt = known.unticked.get(key).or_else(|| {
            elsewhere.find(|debt| items.moved(id, known, debt).is_some_and(|moved| moved.checkbox == *checkbox))
        });
        if let Some(done) =
            debt.map(|debt| &debt.operation).or(tick.filter(|tick| tick.seq > items.seq).map(|tick| &tick.operation))
        {
            return Verdict::Done(done);
        } else if items.unsettled.contains(&key.note) {
            return Verdict::Unsettled;
        } else if item.status != ' ' {
            return Verdict::Marked;
        }
        let asks = |operation: &OperationId, what: &str| {
            let reason = format!("operation {operation} {what}; tick it, or run it again with `mdos run {operation}`");
            Verdict::Held(Hold::new(WorkState::AwaitingApproval, Check::Approval, reason))
        };
        let is_edited = |last: &Operation| {
            self.is_edited_since(last) || last.occasion.checkbox.as_ref().is_some_and(|then| then.text != checkbox.text)
        };
        if let Some(last) = known.resting.get(key).filter(|last| last.may_have_half_happened() || !is_edited(last)) {
            Verdict::Rests(last)
        } else if let Some(tick) = tick.filter(|tick| tick.closed > checkbox.closed) {
            asks(&tick.operation, "has done this, and its line is open again")
        } else if let Some(later) = self.postponed(call, items.agenda) {
            later
        } else if let Some(doubtful) = known.doubtful.get(&key.what) {
            asks(doubtful, "tried this, and it may have half happened")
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
