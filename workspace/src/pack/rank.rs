//! Okapi BM25, in one pass: only the query's terms are counted, and only texts that contain one are kept.

use std::collections::HashMap;

use super::words::{each_term, sought};

const K1: f64 = 1.2;
const B: f64 = 0.75;
/// A query may be a whole prompt.
const MAX_TERMS: usize = 256;

pub struct Ranking<T> {
    terms: HashMap<String, usize>,
    /// For each term, how many texts have it.
    spread: Vec<u64>,
    texts: u64,
    length: u64,
    found: Vec<Found<T>>,
}

struct Found<T> {
    item: T,
    length: u64,
    counts: Vec<(usize, u32)>,
}

impl<T> Ranking<T> {
    pub fn new(query: &str) -> Self {
        let mut terms = HashMap::new();
        for term in sought(query) {
            let next = terms.len();
            if next < MAX_TERMS {
                terms.entry(term).or_insert(next);
            }
        }
        Self { spread: vec![0; terms.len()], terms, texts: 0, length: 0, found: Vec::new() }
    }

    /// Counts a text that is given in parts. `item` is called only if it matches.
    pub fn add(&mut self, parts: &[&str], item: impl FnOnce() -> T) {
        let mut counts = std::collections::BTreeMap::<usize, u32>::new();
        let mut length = 0;
        for part in parts {
            each_term(part, |term| {
                length += 1;
                self.terms.get(term).into_iter().for_each(|index| *counts.entry(*index).or_default() += 1);
            });
        }
        self.texts += 1;
        self.length += length;
        counts.keys().for_each(|index| self.spread[*index] += 1);
        self.found.extend((!counts.is_empty()).then(|| Found {
            item: item(),
            length,
            counts: counts.into_iter().collect(),
        }));
    }

    /// The matches, best first. Ties keep their insertion order. `weight` scales a score.
    pub fn best(self, weight: impl Fn(&T) -> f64) -> Vec<T> {
        let usual = self.length as f64 / self.texts as f64;
        let rarity = |having: u64| ((self.texts as f64 - having as f64 + 0.5) / (having as f64 + 0.5)).ln_1p();
        let score = |found: &Found<T>| {
            let damping = K1 * (1.0 - B + B * found.length as f64 / usual);
            let part = |&(index, count): &(usize, u32)| {
                rarity(self.spread[index]) * f64::from(count) * (K1 + 1.0) / (f64::from(count) + damping)
            };
            // Rounded, so that differences between machines in the last bit of a logarithm do not change the order.
            (found.counts.iter().map(part).sum::<f64>() * weight(&found.item) * 1e9) as u64
        };
        let mut scored: Vec<_> = self.found.into_iter().map(|found| (score(&found), found.item)).collect();
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        scored.into_iter().map(|(_, item)| item).collect()
    }
}
