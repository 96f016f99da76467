//! What the fold knows of change sets: how far one has been applied, and which files they have marked.

use borsh::{BorshDeserialize, BorshSerialize};

use super::{Author, State};
use crate::event::{Basis, Change, ChangeSet, ChangesBegun, Event, FileDigest, Withheld};
use crate::operation::Operation;
use crate::{IntentId, OperationId};

/// How far a change set, or its undo, has got. Its steps are made in order.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct ChangeProgress {
    /// How many steps are behind it.
    pub applied: usize,
    /// Those of them that changed something, as they were made.
    pub made: Vec<Change>,
    /// The first is why the set is being taken back. Any others are steps that could not be taken back.
    pub conflicts: Vec<Withheld>,
    /// How many of `made`, from the last, have been dealt with since the first conflict.
    pub taken_back: usize,
    pub displaced: Vec<FileDigest>,
}

/// A file that a change set has left as a model's work, or as a proposal.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct EditedFile {
    pub author: Author,
    pub is_intent: bool,
}

impl ChangeProgress {
    pub fn apply(&mut self, event: &Event) {
        let is_taking_back = !self.conflicts.is_empty();
        match event {
            Event::ChangeApplied(step) => {
                if let Some(made) = &step.made {
                    let saves = step.displaced.iter().map(|&sha256| FileDigest { path: made.path.clone(), sha256 });
                    self.displaced.extend(saves);
                }
                if !is_taking_back {
                    self.applied += 1;
                    self.made.extend(step.made.clone());
                }
            }
            Event::ChangeConflicted(step) => self.conflicts.push(step.conflict.clone()),
            _ => return,
        }
        self.taken_back += usize::from(is_taking_back);
    }
}

impl State {
    pub(super) fn take_change_step(&mut self, operation: &OperationId, event: &Event) {
        // Most conflicts are found before any file is touched, and then no file is marked.
        if let Event::ChangesBegun(ChangesBegun { intent }) = event {
            let committed = self.open_operation(intent, operation).and_then(Operation::committed);
            if let Some(set) = committed.and_then(|committed| committed.edits.clone()) {
                self.note_change_set(&set, intent);
            }
        }
        self.changing.entry(operation.clone()).or_default().apply(event);
    }

    /// A job's edit of a person's note leaves the note theirs, so only what needs care later is remembered.
    fn note_change_set(&mut self, set: &ChangeSet, intent: &IntentId) {
        let author = |basis| Author { intent: intent.clone(), basis };
        for change in &set.changes {
            let basis = match change.moved_from() {
                Some(from) => self.basis_of(from).unwrap_or(Basis::Observed),
                None if change.new_object().is_some() => set.basis,
                None => continue,
            };
            self.proposals.note_lines(&change.path, &change.proposes, &author(set.basis));
            let earlier = self.edited.get(&change.path);
            let basis = basis.max(earlier.map_or(Basis::Observed, |earlier| earlier.author.basis));
            let is_intent = change.is_intent || earlier.is_some_and(|earlier| earlier.is_intent);
            if is_intent || basis == Basis::Inferred {
                self.edited.insert(change.path.clone(), EditedFile { author: author(basis), is_intent });
            }
        }
    }
}
