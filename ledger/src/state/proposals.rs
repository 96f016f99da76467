//! Intents and agenda items that jobs have written. They are keyed by what they do, so an edit or move cannot hide
//! them.

use std::collections::BTreeMap;

use crate::event::{Artifact, Basis};
use crate::{Digest, IntentId, WorkPath};
use borsh::{BorshDeserialize, BorshSerialize};

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Author {
    pub intent: IntentId,
    pub basis: Basis,
}

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Proposals {
    in_note: BTreeMap<(WorkPath, Digest), Author>,
    anywhere: BTreeMap<Digest, Author>,
    /// Intents by their behaviour and by their script, each with the file that the job wrote.
    intents: BTreeMap<Digest, (WorkPath, Author)>,
}

impl Proposals {
    /// Records the proposals in an artifact. If a person has accepted the artifact, clears them instead.
    pub(super) fn note(&mut self, artifact: &Artifact, intent: &IntentId) {
        let author = Author { intent: intent.clone(), basis: artifact.basis };
        if artifact.basis == Basis::Stated {
            self.adopt(&artifact.path);
        }
        for proposed in &artifact.proposes {
            let place = (artifact.path.clone(), proposed.call);
            if artifact.basis == Basis::Stated {
                self.in_note.remove(&place);
                proposed.line.and_then(|line| self.anywhere.remove(&line));
            } else {
                self.in_note.insert(place, author.clone());
                self.anywhere.extend(proposed.line.map(|line| (line, author.clone())));
            }
        }
    }

    pub(super) fn adopt(&mut self, file: &WorkPath) {
        self.intents.retain(|_, (path, _)| path != file);
    }

    pub(super) fn note_intent(&mut self, mark: Digest, source: &WorkPath, author: Author) {
        self.intents.entry(mark).or_insert((source.clone(), author));
    }

    pub fn author_of_item(&self, note: &WorkPath, call: Digest, line: Digest) -> Option<&Author> {
        self.in_note.get(&(note.clone(), call)).or(self.anywhere.get(&line))
    }

    pub fn author_of_intent(&self, mark: Digest) -> Option<&Author> {
        self.intents.get(&mark).map(|(_, author)| author)
    }
}
