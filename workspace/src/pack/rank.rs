//! Okapi BM25, in one pass: only the query's terms are counted, and only texts that contain one are kept.

use super::words::{Term, sought};

const K1: f64 = 1.2;
const B: f64 = 0.75;
/// A query may be a whole prompt.
const MAX_TERMS: usize = 256;

pub struct Ranking<T> {
    terms: Vec<Term>,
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
        let mut terms = Vec::new();
        for term in sought(query) {
            if terms.len() < MAX_TERMS && !terms.contains(&term) {
                terms.push(term);
            }
        }
        Self { spread: vec![0; terms.len()], terms, texts: 0, length: 0, found: Vec::new() }
    }

    /// Counts a text that is given as the sorted terms of its parts. `item` is called only if it matches.
    pub fn add(&mut self, parts: &[&[Term]], item: impl FnOnce() -> T) {
        let count_in = |part: &[Term], term: Term| {
            part[part.partition_point(|other| *other < term)..].iter().take_while(|other| **other == term).count()
                as u32
        };
        let counts = self.terms.iter().map(|term| parts.iter().map(|part| count_in(part, *term)).sum::<u32>());
        let counts: Vec<_> = counts.enumerate().filter(|(_, count)| *count > 0).collect();
        let length = parts.iter().map(|part| part.len() as u64).sum();
        self.texts += 1;
        self.length += length;
        counts.iter().for_each(|(index, _)| self.spread[*index] += 1);
        if !counts.is_empty() {
            self.found.push(Found { item: item(), length, counts });
        }
    }

    /// The matches, best first. Ties keep their insertion order. `weight` scales a score.
    pub fn best(self, weight: impl Fn(&T) -> f64) -> Vec<T> {
        let usual = self.length as f64 / self.texts as f64;
        let rarity = |having: u64| ((self.texts as f64 - having as f64 + 0.5) / (having as f64 + 0.5)).ln_1p();
        let rarities: Vec<_> = self.spread.iter().map(|having| rarity(*having)).collect();
        let score = |found: &Found<T>| {
            let damping = K1 * (1.0 - B + B * found.length as f64 / usual);
            let part = |&(index, count): &(usize, u32)| {
                rarities[index] * f64::from(count) * (K1 + 1.0) / (f64::from(count) + damping)
            };
            // Rounded, so that differences between machines in the last bit of a logarithm do not change the order.
            (found.counts.iter().map(part).sum::<f64>() * weight(&found.item) * 1e9) as u64
        };
        let mut scored: Vec<_> = self.found.into_iter().map(|found| (score(&found), found.item)).collect();
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        scored.into_iter().map(|(_, item)| item).collect()
    }
}
