//! Intents and agenda items that jobs have written. They are keyed by what they do, so an edit or move cannot hide
//! them.

use std::collections::BTreeMap;

use crate::event::{Artifact, Basis, Proposed};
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
    /// Lines of a person's that a job has moved, each with the note in which the person wrote it.
    moved: BTreeMap<(WorkPath, Digest), (WorkPath, Author)>,
    /// Intents by their behaviour and by their script, each with the file that the job wrote.
    intents: BTreeMap<Digest, (WorkPath, Author)>,
}

impl Proposals {
    /// Records the proposals in an artifact. If a person has accepted the artifact, clears them instead.
    pub(super) fn note(&mut self, artifact: &Artifact, intent: &IntentId) {
        if artifact.basis != Basis::Stated {
            let author = Author { intent: intent.clone(), basis: artifact.basis };
            return self.note_lines(&artifact.path, &artifact.proposes, &author);
        }
        self.adopt(&artifact.path);
        for proposed in &artifact.proposes {
            self.in_note.remove(&(artifact.path.clone(), proposed.call));
            proposed.line.and_then(|line| self.anywhere.remove(&line));
        }
    }

    pub(super) fn note_lines(&mut self, note: &WorkPath, lines: &[Proposed], author: &Author) {
        for proposed in lines {
            let place = (note.clone(), proposed.call);
            let former = proposed.from.clone().map(|from| (from, proposed.call));
            match former.as_ref().map(|former| (former, self.in_note.get(former))) {
                None => {
                    self.in_note.insert(place, author.clone());
                    self.anywhere.extend(proposed.line.map(|line| (line, author.clone())));
                }
                Some((_, Some(writer))) => drop(self.in_note.insert(place, writer.clone())),
                Some((former, None)) => {
                    let origin = self.moved.get(former).map_or(&former.0, |(origin, _)| origin).clone();
                    self.moved.insert(place, (origin, author.clone()));
                }
            }
        }
    }

    /// The proposals in a note stay proposals when the note moves.
    pub(super) fn follow_note(&mut self, from: &WorkPath, to: &WorkPath) {
        fn copy<T: Clone>(lines: &mut BTreeMap<(WorkPath, Digest), T>, from: &WorkPath, to: &WorkPath) {
            let own = lines.range((from.clone(), Digest::default())..).take_while(|((note, _), _)| note == from);
            let copies: Vec<_> = own.map(|((_, call), value)| ((to.clone(), *call), value.clone())).collect();
            lines.extend(copies);
        }
        copy(&mut self.in_note, from, to);
        copy(&mut self.moved, from, to);
    }

    /// If a job has moved the item into `note`: the note that it began in, and that job.
    pub fn origin_of_item(&self, note: &WorkPath, call: Digest) -> Option<&(WorkPath, Author)> {
        self.moved.get(&(note.clone(), call))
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
