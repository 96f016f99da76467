//! What the fold knows of agenda items.

use std::collections::BTreeMap;

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::civil::Date;

use crate::line::Entry;
use crate::occasion::{Checkbox, ItemKey};
use crate::operation::Operation;
use crate::{Digest, OperationId, WorkPath};

/// The items that have called one intent.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Checkboxes {
    /// Done, with the line not ticked yet.
    pub unticked: BTreeMap<ItemKey, PendingTick>,
    /// Done and ticked.
    pub ticked: BTreeMap<ItemKey, Tick>,
    /// Items that ran without success, for as long as their lines stay unticked.
    pub resting: BTreeMap<ItemKey, Operation>,
    /// Items that may have had part of their effect. The key omits the note, so they are recognized in any note.
    pub doubtful: BTreeMap<Digest, OperationId>,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct PendingTick {
    pub operation: OperationId,
    pub checkbox: Checkbox,
    /// The day on which it was done.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub day: Date,
    /// The text to put below the ticked line.
    pub result: Option<String>,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Tick {
    pub operation: OperationId,
    /// How many ticked lines the item had after this tick. If a scan finds fewer, an unticked line is this same item
    /// again, and not a new request.
    pub closed: u32,
    /// A scan from before this entry may still show the line open.
    pub seq: u64,
    /// The day on which it was done.
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub day: Date,
    /// `text` and `also_in` are copied from the item's [`Checkbox`].
    pub text: String,
    pub also_in: Vec<WorkPath>,
}

/// A line that is done, whether or not it is ticked yet.
pub struct DoneLine<'a> {
    pub operation: &'a OperationId,
    pub note: &'a WorkPath,
    pub day: Date,
    pub text: &'a str,
    pub also_in: &'a [WorkPath],
}

impl Checkboxes {
    /// The pending ticks for one set of parameters and date, in any note.
    pub fn unticked_anywhere(&self, what: Digest) -> impl Iterator<Item = &PendingTick> {
        self.unticked.values().filter(move |pending| pending.checkbox.key.what == what)
    }

    /// The lines that are done with the same parameters and date as `key`, in any note.
    pub fn done_alike<'a>(&'a self, key: &'a ItemKey) -> impl Iterator<Item = DoneLine<'a>> {
        let is_alike = |(other, _): &(&ItemKey, &Tick)| other.what == key.what;
        let ticked =
            self.ticked.range(..key).rev().take_while(is_alike).chain(self.ticked.range(key..).take_while(is_alike));
        let ticked = ticked.map(|(key, tick)| DoneLine {
            operation: &tick.operation,
            note: &key.note,
            day: tick.day,
            text: &tick.text,
            also_in: &tick.also_in,
        });
        let unticked = self.unticked_anywhere(key.what).map(|pending| DoneLine {
            operation: &pending.operation,
            note: &pending.checkbox.key.note,
            day: pending.day,
            text: &pending.checkbox.text,
            also_in: &pending.checkbox.also_in,
        });
        ticked.chain(unticked)
    }

    pub(super) fn start(&mut self, operation: &Operation) {
        if let Some(key) = operation.occasion.key() {
            self.resting.remove(key);
        }
    }

    pub(super) fn close(&mut self, operation: &Operation, day: Date) {
        let Some(checkbox) = operation.occasion.checkbox.as_deref() else { return };
        let key = checkbox.key.clone();
        if let Some(committed) = operation.committed().filter(|_| !operation.has_conflicted()) {
            self.doubtful.remove(&key.what);
            self.unticked.insert(
                key,
                PendingTick {
                    operation: operation.id.clone(),
                    checkbox: checkbox.clone(),
                    day,
                    result: committed.result.clone(),
                },
            );
        } else if operation.is_cancelled || operation.state() != crate::event::WorkState::Cancelled {
            self.doubtful.extend(operation.may_have_half_happened().then(|| (key.what, operation.id.clone())));
            self.resting.insert(key, operation.clone());
        }
    }

    pub(super) fn tick(&mut self, checkbox: &Checkbox, entry: &Entry, today: Date) {
        let pending = self.unticked.remove(&checkbox.key);
        let tick = Tick {
            operation: entry.trace.clone(),
            closed: checkbox.closed.saturating_add(1),
            seq: entry.head.seq,
            day: pending.map_or(today, |pending| pending.day),
            text: checkbox.text.clone(),
            also_in: checkbox.also_in.clone(),
        };
        self.ticked.insert(checkbox.key.clone(), tick);
    }

    pub(super) fn follow(&mut self, from: &ItemKey, to: &Checkbox) {
        let moved =
            self.unticked.remove(from).map(|pending| (to.key.clone(), PendingTick { checkbox: to.clone(), ..pending }));
        self.unticked.extend(moved);
    }
}
