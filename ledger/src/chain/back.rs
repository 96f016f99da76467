//! Reads the journal from its end, in windows that grow, until enough is found.

use std::collections::VecDeque;
use std::ops::Range;

use super::traces::{Index, intent_in, intent_key};
use super::{CheckedPiece, Ledger, LineFilter, Untrusted};
use crate::IntentId;
use crate::event::Event;
use crate::line::{Entry, UnparsedLine};

impl Ledger {
    /// The last `limit` entries in the range `within` for which `counts` is true, newest first. `may_count` is a cheap
    /// prefilter that avoids parsing most other lines.
    pub fn read_back(
        &self,
        mut within: Range<u64>,
        intent: Option<&IntentId>,
        may_count: &(dyn Fn(&UnparsedLine<'_>) -> bool + Sync),
        counts: &dyn Fn(&Entry) -> bool,
        limit: usize,
    ) -> Result<Vec<Entry>, Untrusted> {
        let index = Index::open(&self.cache, false);
        let sound = self.verified_pieces();
        let key = intent.map(intent_key);
        let may_hold = |piece: &&CheckedPiece| {
            piece.run.start.seq < within.end.saturating_sub(1)
                && piece.run.head.seq >= within.start
                && key.is_none_or(|key| !index.rules_out(piece, key))
        };
        let mut unread: Vec<_> = sound.iter().filter(may_hold).collect();
        let mut found = Vec::new();
        let mut width = 2;
        while found.len() < limit && !within.is_empty() {
            let pieces = unread.split_off(unread.len().saturating_sub(width));
            let first = pieces.first().filter(|_| !unread.is_empty()).map(|piece| piece.run.start.seq + 1);
            let window = first.unwrap_or(within.start)..within.end;
            let is_skipped =
                |piece: &&CheckedPiece| pieces.binary_search_by_key(&piece.number, |read| read.number).is_err();
            let known: Vec<_> = sound.iter().filter(is_skipped).cloned().collect();
            let wants = |skim: &UnparsedLine<'_>, _| {
                window.contains(&skim.head.seq) && may_count(skim) && key.is_none_or(|key| intent_in(skim) == Some(key))
            };
            let mut latest = VecDeque::new();
            self.read_filtered(&LineFilter { wants: &wants, known: &known, ..LineFilter::ALL }, |entry, _| {
                let is_of_intent = intent.is_none() || entry.event.as_ref().and_then(Event::intent) == intent;
                if window.contains(&entry.head.seq) && is_of_intent && counts(entry) {
                    latest.push_front(entry.clone());
                    latest.truncate(limit - found.len());
                }
            })?;
            found.extend(latest);
            within.end = window.start;
            width *= 3;
        }
        Ok(found)
    }
}
