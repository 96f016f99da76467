//! Outcomes that need a person and have not been reported. Any command can record such an outcome, but only the output
//! of `run-once` and `watch` is sure to be read, so the outcome is kept until one of them reports it.

use std::collections::VecDeque;

use super::{Outcome, Subject};
use crate::event::{Event, Invalid, Removed, Seen, WorkState};
use crate::line::Entry;
use borsh::{BorshDeserialize, BorshSerialize};

/// Past this many, the oldest are only counted.
const MAX_LISTED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Unreported {
    /// Oldest first, each with the number of its entry.
    pub outcomes: VecDeque<(u64, Outcome)>,
    /// How many more there were.
    pub unlisted: usize,
}

impl Unreported {
    pub fn is_empty(&self) -> bool {
        self.outcomes.is_empty() && self.unlisted == 0
    }

    /// Forgets what `entry` shows to be reported, or dealt with.
    pub(super) fn forget_by(&mut self, entry: &Entry) {
        match &entry.event {
            Some(Event::SessionEnd(end)) if !end.unreported => *self = Self::default(),
            Some(event) => self.outcomes.retain(|(_, outcome)| !is_dealt_with(outcome, entry, event)),
            None => {}
        }
    }

    pub(super) fn add(&mut self, seq: u64, outcome: &Outcome) {
        if !outcome.needs_person {
            return;
        }
        self.outcomes.retain(|(_, earlier)| earlier.operation.is_none() || earlier.operation != outcome.operation);
        if self.outcomes.len() == MAX_LISTED {
            // Evict first an outcome that would not make a cycle exit with 1.
            let oldest = self.outcomes.iter().position(|(_, listed)| !listed.state.is_trouble());
            self.outcomes.remove(oldest.unwrap_or_default());
            self.unlisted += 1;
        }
        self.outcomes.push_back((seq, outcome.clone()));
    }
}

fn is_dealt_with(outcome: &Outcome, entry: &Entry, event: &Event) -> bool {
    match event {
        Event::Started(_)
        | Event::Committed(_)
        | Event::Cancelled(_)
        | Event::Resolved(_)
        | Event::Approved(_)
        | Event::Rejected(_) => outcome.operation.as_ref() == Some(&entry.trace),
        Event::IntentSeen(Seen { intent, .. })
        | Event::IntentInvalid(Invalid { intent, .. })
        | Event::IntentRemoved(Removed { intent }) => {
            outcome.state == WorkState::Invalid && matches!(&outcome.subject, Subject::Intent(id) if id == intent)
        }
        Event::SessionEnd(end) => end.answered.is_some() && end.answered == outcome.operation,
        Event::ProblemCleared(problem) => outcome.reason == problem.reason,
        _ => false,
    }
}
