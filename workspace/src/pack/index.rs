//! The terms of each passage of a file, which are cached so that a search reads only the files that have changed.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use mdos_ledger::cache::{Cache, Stamp};

use super::words::{Term, terms_of, tokens};

const NAME: &str = "passages";
/// Indexing this many files takes a noticeable time.
const SLOW_FILE_COUNT: usize = 1000;
/// A passage ends at the first blank line or heading after this many bytes, and at twice as many at the latest.
const PASSAGE_BYTES: usize = 500;

#[derive(BorshSerialize, BorshDeserialize)]
pub struct IndexedPassage {
    /// The first and last line numbers.
    pub lines: (usize, usize),
    pub tokens: u64,
    /// Sorted, and each as often as it occurs.
    pub terms: Vec<Term>,
}

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub struct Index(BTreeMap<Stamp, Vec<IndexedPassage>>);

impl Index {
    pub fn load(cache: &Cache) -> Self {
        cache.load(NAME).unwrap_or_default()
    }

    pub fn get(&self, stamp: Option<Stamp>) -> Option<&[IndexedPassage]> {
        self.0.get(&stamp?).map(Vec::as_slice)
    }

    /// Adds the files that were `read`, and drops those whose stamps are not among the `current` ones.
    pub fn update(mut self, cache: &Cache, read: Vec<(Stamp, Vec<IndexedPassage>)>, mut current: Vec<Stamp>) {
        // Stale entries are harmless, so the cache is not rewritten for only a few changes.
        if read.len() > current.len() / 200 && cache.keeps(read.len() >= SLOW_FILE_COUNT) {
            current.sort_unstable();
            self.0.retain(|stamp, _| current.binary_search(stamp).is_ok());
            self.0.extend(read);
            cache.store(NAME, &self);
        }
    }
}

pub fn index(text: &str) -> Vec<IndexedPassage> {
    let indexed = |(lines, text)| IndexedPassage { lines, tokens: tokens(text), terms: terms_of(text) };
    passages(text).into_iter().map(indexed).collect()
}

/// Splits `text` into passages, each with its first and last line number.
pub fn passages(text: &str) -> Vec<((usize, usize), &str)> {
    let mut passages = Vec::new();
    let mut rest = text;
    let mut line = 1;
    while !rest.is_empty() {
        let least = rest.floor_char_boundary(PASSAGE_BYTES);
        let most = rest.floor_char_boundary(2 * PASSAGE_BYTES);
        let window = &rest[least..most];
        let gap = window.find("\n\n").or_else(|| window.find("\n#"));
        let gap = gap.or_else(|| window.rfind('\n').or_else(|| window.rfind(' ')).filter(|_| most < rest.len()));
        let passage;
        (passage, rest) = rest.split_at(gap.map_or(most, |gap| least + gap + 1));
        let start = passage.trim_start_matches('\n');
        let kept = passage.trim_start_matches('\n').trim_end();
        let first = line + passage.len() - start.len();
        passages.extend((!kept.is_empty()).then(|| ((first, first + kept.matches('\n').count()), kept)));
        line += passage.matches('\n').count();
    }
    passages
}
