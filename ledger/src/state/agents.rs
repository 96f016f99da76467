//! Folds the events for memory, conversations, and proposals by models and agents.

use std::collections::{BTreeMap, BTreeSet};

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;

use super::{Outcome, State, Subject};
use crate::Digest;
use crate::event::{Event, Interpreted, Reading};
use crate::line::Entry;
use crate::text::count;

/// Interpretations keyed by phrase, so that a line keeps its meaning when it is moved.
pub type Readings = BTreeMap<String, Interpretation>;

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Interpretation {
    pub reading: Reading,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub at: Timestamp,
    /// The sets of intents among which a model has chosen, or found none.
    pub answered: BTreeSet<Digest>,
    /// Consecutive failures.
    pub failures: u32,
}

impl State {
    pub(super) fn take_agents(&mut self, entry: &Entry, event: &Event) -> Option<Outcome> {
        let at = self.local(entry.timestamp);
        let is_request = !entry.is_of_session();
        match event {
            Event::Remembered(written) => self.memory.write(&written.memo, entry, written.intent.is_some()),
            Event::Retired(retired) => self.memory.retire(&retired.id),
            Event::Drafted(drafted) => drop(self.drafts.insert(drafted.file.path.clone(), drafted.agent.clone())),
            Event::Adopted(file) => {
                self.drafts.remove(&file.path);
                self.edited.remove(&file.path);
                self.proposals.adopt(&file.path);
            }
            Event::Interpreted(interpreted) => self.interpret(interpreted, entry.timestamp),
            Event::Asked(asked) => self.spending.start_conversation(&entry.trace, asked, at.date()),
            Event::Replied(replied) => {
                self.spending.settle(&entry.trace, &replied.run);
                let answered = || format!("answered, with {}", count(replied.tool_calls.len(), "tool call"));
                return Some(Outcome {
                    at,
                    subject: Subject::File(replied.agent.source().to_string()),
                    operation: None,
                    state: replied.state,
                    reason: replied.reason.clone().unwrap_or_else(answered),
                    code: replied.code,
                    needs_person: false,
                });
            }
            _ => {}
        }
        // An event that came from the inbox has its request's id as its trace.
        if is_request && event.intent().is_none() {
            self.requests.insert(&entry.trace);
        }
        None
    }

    fn interpret(&mut self, Interpreted { phrase, offer, reading, .. }: &Interpreted, at: Timestamp) {
        let (mut answered, mut failures) =
            self.readings.remove(phrase).map(|old| (old.answered, old.failures)).unwrap_or_default();
        match reading {
            Reading::Failed { .. } => failures += 1,
            Reading::Refused { .. } => {}
            Reading::Chosen { .. } | Reading::None { .. } => {
                answered.insert(*offer);
                failures = 0;
            }
        }
        self.readings.insert(phrase.clone(), Interpretation { reading: reading.clone(), at, answered, failures });
    }
}
