//! Redacts output while it is printed. Bytes that could be the start of a secret wait until the next ones decide it.

use super::{Redactor, Search};

/// How much white space may lie within a secret that is still recognised.
const MAX_GAP_BYTES: usize = 64 << 10;
/// A line that ends in at most this many bytes of a secret is shown at once, since many lines do so by chance.
const MAX_CHANCE_BYTES: usize = 3;

pub struct RedactedStream<'a> {
    redactor: &'a Redactor,
    /// The bytes from the earliest place at which a secret may still begin.
    recent: Vec<u8>,
    /// How many bytes of `recent` have been returned already, as text or as a marker.
    returned: usize,
    ends_with_marker: bool,
}

impl<'a> RedactedStream<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self { redactor, recent: Vec::new(), returned: 0, ends_with_marker: false }
    }

    /// Takes more output, and returns the text that is now safe to show.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.recent.extend(bytes);
        let starts = self.redactor.0.iter().filter_map(|search| search.unfinished_match(&self.recent));
        let undecided = starts.fold(crate::log::whole_characters(&self.recent), usize::min);
        let rest = &self.recent[undecided..];
        let is_chance = rest.ends_with(b"\n") && rest.trim_ascii_end().len() <= MAX_CHANCE_BYTES;
        let text = self.release(if is_chance { self.recent.len() } else { undecided });
        self.recent.drain(..undecided);
        self.returned -= undecided;
        text
    }

    /// The text that was held back, for a program that has printed all it meant to.
    pub fn finish(mut self) -> String {
        self.release(self.recent.len())
    }

    fn release(&mut self, limit: usize) -> String {
        let mut text = String::new();
        for (start, end, name) in self.redactor.matches(&self.recent) {
            if start >= limit || end <= self.returned {
                continue;
            }
            if start >= self.returned || !self.ends_with_marker {
                text += &String::from_utf8_lossy(self.recent.get(self.returned..start).unwrap_or_default());
                text += &format!("[secret {name}]");
            }
            self.returned = end;
            self.ends_with_marker = true;
        }
        if limit > self.returned {
            text += &String::from_utf8_lossy(&self.recent[self.returned..limit]);
            self.returned = limit;
            self.ends_with_marker = false;
        }
        text
    }
}

impl Search {
    /// The earliest index from which the rest of `bytes` is the beginning of a form.
    fn unfinished_match(&self, bytes: &[u8]) -> Option<usize> {
        let longest = self.forms.max_pattern_len();
        let skipped = bytes.len().saturating_sub(longest + if self.is_loose { MAX_GAP_BYTES } else { 0 });
        let (places, compared) = self.compared(&bytes[skipped..]);
        let begins_a_form = |start: &usize| {
            let rest = &compared[*start..];
            let next = self.sorted_forms.partition_point(|form| form.as_bytes() <= rest);
            self.sorted_forms.get(next).is_some_and(|form| form.as_bytes().starts_with(rest))
        };
        (compared.len().saturating_sub(longest)..compared.len())
            .find(begins_a_form)
            .map(|start| skipped + places[start])
    }
}
