//! Folds a ledger, resuming from a cached snapshot if the chain still contains the snapshot's head.

use super::{End, Ledger, Untrusted};
use crate::line::{Entry, Head};
use borsh::{BorshDeserialize, BorshSerialize};

/// A snapshot is rewritten once it lags by one entry per this many bytes of its size. This limits disk wear.
const BYTES_PER_ENTRY: usize = 8 << 10;
/// Folding this many entries takes long enough for a person to notice.
const SLOW_FOLD_ENTRIES: u64 = 20_000;

impl Ledger {
    /// Folds the entries with `apply`, resuming from the cached snapshot `name` unless that is beyond entry `latest`.
    /// If the snapshot proves wrong, the fold restarts from the first entry with a default value.
    pub fn fold<T: BorshSerialize + BorshDeserialize + Default>(
        &self,
        name: &str,
        latest: u64,
        mut apply: impl FnMut(&mut T, &Entry),
    ) -> Result<(T, End), Untrusted> {
        let mut catch_up = |((through, mut value), bytes): ((Head, T), usize)| {
            let indexes = self.cache.keeps(self.marked().seq.saturating_sub(through.seq) >= SLOW_FOLD_ENTRIES);
            let end = self.read_after(through, indexes, &|head| head.seq > through.seq, |entry| {
                if entry.head.seq > through.seq {
                    apply(&mut value, entry);
                }
            })?;
            let snapshot = (end.head, value);
            if indexes && (end.head.seq - through.seq) as usize * BYTES_PER_ENTRY > bytes {
                self.cache.store(name, &snapshot);
            }
            Ok((snapshot.1, end))
        };
        let snapshot = self.cache.load_sized::<(Head, T)>(name).filter(|((head, _), _)| head.seq <= latest);
        snapshot.and_then(|snapshot| catch_up(snapshot).ok()).map_or_else(|| catch_up(Default::default()), Ok)
    }
}
