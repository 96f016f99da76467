//! Folds a ledger, going on from a snapshot if the chain still goes through its head.

use super::{End, Ledger, LineFilter, Untrusted};
use crate::line::{Entry, Head};
use borsh::{BorshDeserialize, BorshSerialize};

/// A snapshot is written again once it lags by an entry for so many of its bytes, which bounds the wear of a disk.
const BYTES_PER_ENTRY: usize = 8 << 10;
/// To fold so many entries takes a time that a person notices.
const DEAR_ENTRIES: u64 = 20_000;

impl Ledger {
    /// `name` is that of the snapshot, which is used only if it is not beyond entry `latest`. After a snapshot that
    /// proves wrong, `apply` begins again with a new value.
    pub fn fold<T: BorshSerialize + BorshDeserialize + Default>(
        &self,
        name: &str,
        latest: u64,
        mut apply: impl FnMut(&mut T, &Entry),
    ) -> Result<(T, End), Untrusted> {
        let mut catch_up = |((through, mut value), bytes): ((Head, T), usize)| {
            let mut known = self.sound_pieces();
            known.retain(|piece| piece.head().seq <= through.seq);
            let indexes = self.cache.keeps(self.marked().seq.saturating_sub(through.seq) >= DEAR_ENTRIES);
            let filter = LineFilter { wants: &|skim, _| skim.head.seq > through.seq, known: &known, through, indexes };
            let end = self.read_filtered(&filter, |entry, _| {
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
