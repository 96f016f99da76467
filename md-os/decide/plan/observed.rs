//! The files that `changed` and `each` triggers depend on. Triggers compare content, so `touch` is not a change.

use std::collections::BTreeMap;

use mdos_ledger::event::FileDigest;
use mdos_ledger::occasion::Occasion;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::intent::{Contract, Intent};

use crate::paths::{FileDigests, ListingError};

#[derive(Default)]
pub struct ObservedFiles {
    /// The digest of the intent's inputs, or `None` if any is missing or unreadable.
    pub inputs: Option<Digest>,
    /// The `each` files that are completely written, sorted by path.
    pub items: Vec<FileDigest>,
    /// The `each` files that may still be being written.
    pub unsettled: BTreeMap<WorkPath, Unfinished>,
    /// Why some `each` files could not be listed.
    pub listing_error: Option<ListingError>,
}

/// Why a file is taken to be unfinished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unfinished {
    Recent,
    Settling,
    Open,
    Empty,
    LacksEnd,
    HasPartFile,
    TemporaryName,
}

impl Unfinished {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Recent => "it was written just now",
            Self::Settling => "it has changed more recently than `settle` allows",
            Self::Open => "a program has it open for writing",
            Self::Empty => "it is new and empty",
            Self::LacksEnd => "it looks cut short for its file format",
            Self::HasPartFile => "there is an unfinished download of it in the same folder",
            Self::TemporaryName => "its name is that of a temporary file",
        }
    }
}

impl ObservedFiles {
    pub fn is_item_unsettled(&self, occasion: &Occasion) -> bool {
        occasion.item().is_some_and(|item| self.unsettled.contains_key(&item.path))
    }

    /// Whether the file of `occasion` is gone or changed.
    pub fn lacks(&self, occasion: &Occasion) -> bool {
        let found = |item: &FileDigest| self.items.binary_search_by(|other| other.path.cmp(&item.path)).ok();
        !self.is_item_unsettled(occasion)
            && occasion.item().is_some_and(|item| found(item).is_none_or(|index| self.items[index] != *item))
    }
}

/// One digest for a set of inputs. The intent's own outputs are left out, or each run would trigger another. So are the
/// files that it only edits, if it has other inputs.
pub fn fingerprint(inputs: &FileDigests, intent: &Intent, state: &State) -> Digest {
    let Contract { inputs: named, edits, .. } = &intent.contract;
    let is_only_edited = |path| !named.is_empty() && edits.cover(path) && !named.cover(path);
    let triggers = inputs.iter().filter(|(path, _)| !is_own_file(path, intent, state) && !is_only_edited(path));
    let commits = super::edge_commits(intent, state).into_iter().map(|operation| format!("{operation}\0"));
    Digest::of(triggers.map(|(path, digest)| format!("{digest}{path}\0")).chain(commits).collect::<String>())
}

/// Whether the intent writes the file, or has written or appended to it.
pub fn is_own_file(path: &WorkPath, intent: &Intent, state: &State) -> bool {
    intent.contract.outputs.iter().any(|output| output.holds(path))
        || state.artifacts.get(path).is_some_and(|made| made.intent == intent.id)
        || state.appended.get(path).is_some_and(|authors| authors.contains(&intent.id))
}
