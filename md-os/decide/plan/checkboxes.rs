//! What is to become of each agenda item that calls an intent.

use std::collections::BTreeSet;

use jiff::civil::{Date, DateTime, Time};
use jiff::{SignedDuration, Timestamp};
use mdos_ledger::occasion::{Cause, Checkbox, ItemKey, Occasion};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::{Checkboxes, PendingTick, Tick};
use mdos_ledger::{Code, IntentId, OperationId, WorkPath};
use mdos_workspace::agenda::{Agenda, Call, Fields, Item, identity};

use super::TriggerContext;
use crate::hold::Hold;

const MOVES_WITHIN: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The agenda as one scan found it.
#[derive(Clone, Copy)]
pub struct AgendaView<'a> {
    pub agenda: &'a Agenda,
    /// The seq of the last ledger entry before the scan.
    pub seq: u64,
    /// Notes in which someone may still be typing.
    pub unsettled: &'a BTreeSet<WorkPath>,
    /// Whether someone may still be typing in any note, even one without items.
    pub is_any_note_unsettled: bool,
    pub today: Date,
}

pub enum ItemVerdict<'a> {
    Due,
    /// The item is due but held, and a person should be told why.
    Held(Hold),
    /// The item is not due yet, and nobody needs to be told.
    Later(Postponement),
    /// This operation already tried the item, and it is not run again automatically.
    Tried(&'a Operation),
    /// This operation completed the item, and its line is or will be ticked.
    Done(&'a OperationId),
    /// The checkbox has a custom status character.
    CustomStatus,
    /// Someone may still be typing in the item's note or in one that it depends on, so this scan decides nothing.
    Unsettled,
}

/// Why an agenda item is not due yet.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Postponement {
    #[error("it is due from {}", .local.strftime(if .local.time() == Time::midnight() { "%a %Y-%m-%d" } else { "%a %Y-%m-%d %H:%M" }))]
    Until { time: Timestamp, local: DateTime },
    #[error("it comes after `{id}`, at {note}:{line}")]
    After { id: String, note: WorkPath, line: usize },
    #[error("it comes after `{0}`, which may be in a note that cannot be read")]
    AfterUnreadable(String),
    /// The vault's settings cannot be read, so it is unknown which notes are templates.
    #[error("{0} cannot be read")]
    VaultUnreadable(String),
}

impl Postponement {
    pub fn code(&self) -> Code {
        match self {
            Self::Until { .. } => Code::NotDueYet,
            Self::After { .. } | Self::AfterUnreadable(_) => Code::WaitsForOther,
            Self::VaultUnreadable(_) => Code::FileUnusable,
        }
    }

    pub fn end(&self) -> Option<Timestamp> {
        if let Self::Until { time, .. } = self { Some(*time) } else { None }
    }
}

pub fn occasion(call: &Call) -> Occasion {
    Occasion { params: call.given.clone(), checkbox: Some(Box::new(call.checkbox.clone())), ..Cause::Checkbox.into() }
}

impl<'a> AgendaView<'a> {
    pub fn calls(&self, intent: &IntentId) -> &'a [Call] {
        self.agenda.calls.get(intent).map_or(&[], Vec::as_slice)
    }

    /// Whether the line of a pending tick is still in its original note, either open or ticked by hand.
    pub fn has_line_of(&self, intent: &IntentId, PendingTick { checkbox, .. }: &PendingTick) -> bool {
        let lines = self.agenda.lines(intent, &checkbox.key);
        !lines.open.is_empty() || lines.closed > checkbox.closed
    }

    /// The line in another note that a pending tick's line was moved to, if there is one.
    pub fn moved(&self, intent: &IntentId, known: &Checkboxes, pending: &PendingTick) -> Option<&'a Call> {
        let left = &pending.checkbox;
        // A recent move is recognised by the call alone. Otherwise the line could be a new request, so its text must
        // match too.
        let call_identifies_line =
            left.also_in.len() < Checkbox::MAX_ALSO_IN && self.today.duration_since(pending.day) <= MOVES_WITHIN;
        self.calls(intent).iter().find(|Call { checkbox, .. }| {
            checkbox.key.what == left.key.what
                && (call_identifies_line || checkbox.text == left.text)
                && !left.also_in.contains(&checkbox.key.note)
                && !self.unsettled.contains(&checkbox.key.note)
                && !self.has_already_run(known, checkbox)
        })
    }

    /// Whether an open line has run already, rather than being new.
    fn has_already_run(&self, known: &Checkboxes, checkbox: &Checkbox) -> bool {
        let is_this_line = |tick: &Tick| tick.seq > self.seq || tick.closed > checkbox.closed;
        known.unticked.contains_key(&checkbox.key)
            || known.resting.contains_key(&checkbox.key)
            || known.ticked.get(&checkbox.key).is_some_and(is_this_line)
    }

    /// The operation that completed this line, if its tick is still pending or was made after the scan.
    fn done_by<'k>(&self, intent: &IntentId, known: &'k Checkboxes, checkbox: &Checkbox) -> Option<&'k OperationId> {
        let came_here = |pending: &&PendingTick| {
            !self.has_line_of(intent, pending)
                && self.moved(intent, known, pending).is_some_and(|moved| moved.checkbox.key == checkbox.key)
        };
        let pending =
            known.unticked.get(&checkbox.key).or_else(|| known.unticked_anywhere(checkbox.key.what).find(came_here));
        let tick = known.ticked.get(&checkbox.key).filter(|tick| tick.seq > self.seq);
        pending.map(|pending| &pending.operation).or(tick.map(|tick| &tick.operation))
    }

    /// Whether `item` depends on a line that someone may still be typing.
    fn has_unsettled_blocker(&self, item: &Item) -> bool {
        let mut blockers = item.fields.depends_on.iter().map(|id| self.agenda.with_id(id));
        blockers
            .any(|blocker| blocker.map_or(self.is_any_note_unsettled, |blocker| self.unsettled.contains(&blocker.note)))
    }
}

impl<'a> TriggerContext<'a> {
    pub fn verdict(&self, call: &Call, items: &AgendaView<'_>) -> ItemVerdict<'a> {
        let Call { item, checkbox, .. } = call;
        let known = &self.record.checkboxes;
        let key = &checkbox.key;
        if let Some(done) = items.done_by(&self.intent.id, known, checkbox) {
            return ItemVerdict::Done(done);
        } else if items.unsettled.contains(&key.note) || items.has_unsettled_blocker(item) {
            return ItemVerdict::Unsettled;
        } else if item.status != ' ' {
            return ItemVerdict::CustomStatus;
        }
        let is_edited = |last: &Operation| {
            self.is_edited_since(last) || last.occasion.checkbox.as_ref().is_some_and(|then| then.text != checkbox.text)
        };
        if let Some(last) = known.resting.get(key).filter(|last| last.may_have_half_happened() || !is_edited(last)) {
            ItemVerdict::Tried(last)
        } else if let Some(later) = self.postponed(call, items.agenda) {
            ItemVerdict::Later(later)
        } else {
            self.stopped().map_or(ItemVerdict::Due, |stop| ItemVerdict::Held(Hold::Stopped(stop)))
        }
    }

    fn postponed(&self, Call { item, .. }: &Call, agenda: &Agenda) -> Option<Postponement> {
        let local = item.due_from(self.root_zone.to_datetime(self.now).date());
        if let Some(time) = self.root_zone.to_timestamp(local).ok().filter(|time| *time > self.now) {
            return Some(Postponement::Until { time, local });
        }
        let blocker = item.fields.depends_on.iter().find_map(|id| match agenda.with_id(id) {
            Some(other) => other.is_open.then(|| Postponement::After {
                id: id.clone(),
                note: other.note.clone(),
                line: other.line,
            }),
            None => agenda.is_partial.then(|| Postponement::AfterUnreadable(id.clone())),
        });
        blocker.or_else(|| agenda.vault.fault.as_ref().map(|fault| Postponement::VaultUnreadable(fault.file.clone())))
    }

    /// The next occurrence of a repeating item, which ticking it today would add.
    pub fn successor(&self, Call { item, given, checkbox }: &Call) -> Option<ItemKey> {
        let dates = item.fields.next_dates(self.root_zone.to_datetime(self.now).date())?;
        let what = identity(given, &Fields { dates, at: item.fields.at, ..Fields::default() });
        Some(ItemKey { what, note: checkbox.key.note.clone() })
    }
}
