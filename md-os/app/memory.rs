//! Lists, adds and retires what is remembered.

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::MemoId;
use mdos_ledger::event::{Basis, Memo};
use mdos_ledger::inbox::Action;
use mdos_ledger::state::{Recalled, State};
use mdos_workspace::memory::{Draft, Origin};
use mdos_workspace::pack;
use serde::Serialize;

use super::Pending;
use super::inbox::{Delivery, Submission};
use crate::root::{Clock, Root, usage};

#[derive(Serialize)]
pub struct Added {
    #[serde(flatten)]
    pub memo: Memo,
    /// The entries with the same key and different text, among those that the writer may see.
    pub conflicts: Vec<MemoId>,
    pub waiting: Option<Pending>,
}

#[derive(Serialize)]
pub struct Retired {
    pub id: MemoId,
    pub waiting: Option<Pending>,
}

pub struct Memory<'a> {
    root: &'a Root,
    state: State,
    pub clock: Clock,
}

impl<'a> Memory<'a> {
    pub fn open(root: &'a Root, now: Option<Timestamp>) -> Result<Self> {
        let (state, _) = State::load(&root.layout.ledger)?;
        Ok(Self { root, state, clock: root.clock(now) })
    }

    pub fn entries(&self) -> Vec<Recalled<'_>> {
        self.state.memory.at(self.clock.now())
    }

    /// The best match comes first.
    pub fn search(&self, query: &str) -> Vec<Recalled<'_>> {
        pack::search(&self.entries(), query)
    }

    /// Adds an entry, as stated by a person.
    pub fn add(&self, draft: Draft) -> Result<Added> {
        let origin = Origin { source: "person", basis: Basis::Stated, now: self.clock.now(), zone: &self.clock.zone };
        let memo = draft.into_memo(origin).map_err(|cause| usage(cause, "see `mdos memory add --help`"))?;
        let waiting = self.submit(Action::Remember(memo.clone()))?;
        Ok(Added::new(memo, &self.entries(), waiting))
    }

    /// `named` is an id, or a key that only one entry has.
    pub fn retire(&self, named: &str) -> Result<Retired> {
        let id = find(&self.state, &self.entries(), named)?;
        Ok(Retired { waiting: self.submit(Action::Retire(id.clone()))?, id })
    }

    fn submit(&self, action: Action) -> Result<Option<Pending>> {
        Ok(Submission::new(action, self.state.head, Delivery::Now).submit(self.root, &self.state)?.pending)
    }
}

impl Added {
    /// `known` is what the writer may see of the memory.
    pub(super) fn new(memo: Memo, known: &[Recalled<'_>], waiting: Option<Pending>) -> Self {
        Self { conflicts: conflicts(known, &memo).into_iter().cloned().collect(), memo, waiting }
    }
}

/// The entries that have the key of `memo` and different text, and that `memo` does not replace.
fn conflicts<'a>(entries: &[Recalled<'a>], memo: &Memo) -> Vec<&'a MemoId> {
    let differs = |other: &&Memo| memo.key.is_some() && other.key == memo.key && other.text != memo.text;
    let others = entries.iter().map(|entry| &entry.kept.memo).filter(differs);
    others.filter(|other| !memo.replace || other.source != memo.source).map(|other| &other.id).collect()
}

fn find(state: &State, entries: &[Recalled<'_>], named: &str) -> Result<MemoId> {
    let key = Some(mdos_workspace::glob::composed(named).to_lowercase());
    let keyed: Vec<_> =
        entries.iter().filter(|entry| entry.kept.memo.key == key).map(|entry| entry.kept.memo.id.as_str()).collect();
    match (MemoId::new(named).ok().filter(|id| state.memory.has(id)), &keyed[..]) {
        (Some(id), _) => Ok(id),
        (None, [only]) => MemoId::new(*only).map_err(anyhow::Error::msg),
        (None, []) => Err(usage(format!("no entry has the id or the key `{named}`"), "`mdos memory` lists them")),
        (None, several) => {
            Err(usage(format!("several entries have the key `{named}`"), format!("name one of {}", several.join(", "))))
        }
    }
}
