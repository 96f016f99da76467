//! The memory: every entry that has been written and not retired.

use std::collections::{BTreeMap, BTreeSet};

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use serde::Serialize;

use crate::event::Memo;
use crate::line::Entry;
use crate::{MemoId, OperationId};

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Memory {
    kept: BTreeMap<MemoId, Kept>,
    by_key: BTreeMap<String, BTreeSet<MemoId>>,
    /// Entries that wait for their operation's commit, which a crash may have prevented.
    pending: Vec<(OperationId, Kept)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Kept {
    #[serde(flatten)]
    pub memo: Memo,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub written: Timestamp,
    #[serde(skip)]
    seq: u64,
}

/// An entry as it stands at some time.
#[derive(Clone, Copy, Serialize)]
pub struct Recalled<'a> {
    #[serde(flatten)]
    pub kept: &'a Kept,
    /// Another entry has the same key and a different text.
    pub conflict: bool,
}

impl Kept {
    pub fn is_live(&self, now: Timestamp) -> bool {
        self.memo.expires.is_none_or(|expires| now < expires)
    }
}

impl Memory {
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn has(&self, id: &MemoId) -> bool {
        self.kept.contains_key(id)
    }

    pub fn has_live(&self, now: Timestamp) -> bool {
        self.kept.values().any(|kept| kept.is_live(now))
    }

    /// What has not expired, newest first.
    pub fn at(&self, now: Timestamp) -> Vec<Recalled<'_>> {
        let mut live: Vec<_> = self.kept.values().filter(|kept| kept.is_live(now)).collect();
        live.sort_by_key(|kept| std::cmp::Reverse(kept.seq));
        let mut texts = BTreeMap::<_, BTreeSet<_>>::new();
        for Kept { memo, .. } in live.iter().filter(|kept| kept.memo.key.is_some()) {
            texts.entry(&memo.key).or_default().insert(&memo.text);
        }
        let is_disputed = |memo: &Memo| texts.get(&memo.key).is_some_and(|all| all.len() > 1);
        live.iter().map(|kept| Recalled { kept, conflict: is_disputed(&kept.memo) }).collect()
    }

    pub(super) fn write(&mut self, memo: &Memo, entry: &Entry, awaits_commit: bool) {
        let kept = Kept { memo: memo.clone(), written: entry.timestamp, seq: entry.head.seq };
        if awaits_commit { self.pending.push((entry.trace.clone(), kept)) } else { self.keep(kept) }
    }

    /// Keeps the operation's pending entries if its next event is the commit, and otherwise drops them.
    pub(super) fn settle(&mut self, operation: &OperationId, is_committed: bool) {
        let own: Vec<_> = self.pending.extract_if(.., |(writer, _)| writer == operation).collect();
        own.into_iter().filter(|_| is_committed).for_each(|(_, kept)| self.keep(kept));
    }

    fn keep(&mut self, kept: Kept) {
        if let Some(key) = &kept.memo.key {
            let ids = self.by_key.entry(key.clone()).or_default();
            if kept.memo.replace {
                let is_own = |id: &MemoId| self.kept.get(id).is_some_and(|old| old.memo.source == kept.memo.source);
                let own: Vec<_> = ids.extract_if(.., is_own).collect();
                own.iter().for_each(|id| drop(self.kept.remove(id)));
            }
            ids.insert(kept.memo.id.clone());
        }
        self.kept.insert(kept.memo.id.clone(), kept);
    }

    pub(super) fn retire(&mut self, id: &MemoId) {
        if let Some(key) = self.kept.remove(id).and_then(|kept| kept.memo.key) {
            self.by_key.entry(key).or_default().remove(id);
        }
    }
}
