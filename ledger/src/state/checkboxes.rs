//! What the fold knows of agenda items.

use std::collections::BTreeMap;

use jiff::civil::Date;

use crate::line::Entry;
use crate::occasion::{Checkbox, ItemKey};
use crate::operation::Operation;
use crate::{Digest, OperationId};

/// The items that have called one intent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkboxes {
    /// Done, with the line not ticked yet.
    pub unticked: BTreeMap<ItemKey, Debt>,
    /// Done and ticked.
    pub ticked: BTreeMap<ItemKey, Tick>,
    /// Those that ran and did not get done, while their lines are open.
    pub resting: BTreeMap<ItemKey, Operation>,
    /// Those that may have half happened, in whichever note they turn up next.
    pub doubtful: BTreeMap<Digest, OperationId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Debt {
    pub operation: OperationId,
    pub checkbox: Checkbox,
    /// The day on which it was done.
    pub day: Date,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tick {
    pub operation: OperationId,
    /// How many ticked lines of the item that made. With fewer, an open line is this one again, and no new request.
    pub closed: u32,
    /// A scan from before this entry may still show the line open.
    pub seq: u64,
}

crate::stow!(Checkboxes { unticked, ticked, resting, doubtful });
crate::stow!(Debt { operation, checkbox, day });
crate::stow!(Tick { operation, closed, seq });

impl Checkboxes {
    /// The debts for one set of parameters and date, in any note.
    pub fn unticked_anywhere(&self, what: Digest) -> impl Iterator<Item = &Debt> {
        self.unticked.values().filter(move |debt| debt.checkbox.key.what == what)
    }

    pub(super) fn start(&mut self, operation: &Operation) {
        if let Some(key) = operation.occasion.key() {
            self.resting.remove(key);
        }
    }

    pub(super) fn close(&mut self, operation: &Operation, day: Date) {
        let Some(checkbox) = operation.occasion.checkbox.as_deref() else { return };
        let key = checkbox.key.clone();
        if operation.committed().is_some() {
            self.doubtful.remove(&key.what);
            self.unticked.insert(key, Debt { operation: operation.id.clone(), checkbox: checkbox.clone(), day });
        } else if operation.is_cancelled || operation.state() != crate::event::WorkState::Cancelled {
            self.doubtful.extend(operation.may_have_half_happened().then(|| (key.what, operation.id.clone())));
            self.resting.insert(key, operation.clone());
        }
    }

    pub(super) fn tick(&mut self, checkbox: &Checkbox, entry: &Entry) {
        self.unticked.remove(&checkbox.key);
        let tick =
            Tick { operation: entry.trace.clone(), closed: checkbox.closed.saturating_add(1), seq: entry.head.seq };
        self.ticked.insert(checkbox.key.clone(), tick);
    }

    pub(super) fn follow(&mut self, from: &ItemKey, to: &Checkbox) {
        let moved = self.unticked.remove(from).map(|debt| (to.key.clone(), Debt { checkbox: to.clone(), ..debt }));
        self.unticked.extend(moved);
    }
}
