//! The outcomes of each day. Only the journal reports need the full lists, so older days keep only their counts.

use std::collections::{BTreeMap, BTreeSet};

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::civil::{Date, DateTime};

use super::State;
use crate::event::WorkState;
use crate::{Code, IntentId, OperationId};

/// How many outcomes of one day are listed one by one. The rest are counted.
const DAY_LENGTH: usize = 500;
/// How many outcomes may be in memory before those of all days but the latest are dropped.
const MAX_HELD: usize = 2 * DAY_LENGTH;

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Days {
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub all: BTreeMap<Date, Day>,
    /// The number of outcomes in `all`.
    held: usize,
    /// Ids that outcomes may mention but that no intent has, such as the old id of a renamed intent.
    pub(super) unknown_ids: BTreeSet<IntentId>,
}

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Day {
    pub timezone: String,
    /// How many earlier outcomes were dropped from `outcomes`.
    pub shed: usize,
    pub outcomes: Vec<Outcome>,
    pub counts: BTreeMap<WorkState, usize>,
}

/// Something that a person would want to be told.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Outcome {
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub at: DateTime,
    pub subject: Subject,
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub code: Code,
    pub needs_person: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Subject {
    Intent(IntentId),
    File(String),
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Intent(id) => id.fmt(f),
            Self::File(file) => file.fmt(f),
        }
    }
}

impl State {
    pub(super) fn count_outcome(&mut self, date: Date, outcome: &Outcome) {
        let day = self.days.all.entry(date).or_default();
        day.timezone.clone_from(&self.timezone);
        *day.counts.entry(outcome.state).or_default() += 1;
        if day.shed + day.outcomes.len() < DAY_LENGTH {
            day.outcomes.push(outcome.clone());
            self.days.held += 1;
            if let Subject::Intent(id) = &outcome.subject
                && !self.intents.contains_key(id)
            {
                self.days.unknown_ids.insert(id.clone());
            }
        }
    }

    /// Drops the outcomes of older days if too many are in memory. Returns the dropped ones, usually none.
    pub fn drop_old_outcomes(&mut self) -> Vec<(Date, Vec<Outcome>)> {
        let mut shed = Vec::new();
        if self.days.held > MAX_HELD {
            let latest = self.local(self.time).date();
            for (date, day) in
                self.days.all.iter_mut().filter(|(date, day)| **date != latest && !day.outcomes.is_empty())
            {
                day.shed += day.outcomes.len();
                self.days.held -= day.outcomes.len();
                shed.push((*date, std::mem::take(&mut day.outcomes)));
            }
        }
        shed
    }

    /// The ids that a page of the journal may name without a link.
    pub fn unlinked(&self) -> impl Iterator<Item = &IntentId> {
        self.days.unknown_ids.iter().filter(|id| !self.intents.contains_key(id))
    }
}
