//! A Bloom filter of the `trace_id`s and intents in each piece of the journal, so that an old operation is found
//! without reading every piece.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::CheckedPiece;
use crate::IntentId;
use crate::cache::{Cache, checksum};
use crate::line::UnparsedLine;

const NAME: &str = "traces";
/// The filter's size. With about 500 traces in a piece, the false-positive rate is 1 in 5,000.
const BYTES: usize = 2048;
/// The head of the piece, its filter, and their checksum.
const SLOT_BYTES: usize = 40 + BYTES + 4;

pub(super) struct Traces(Box<[u8; BYTES]>);

impl Default for Traces {
    fn default() -> Self {
        Self(Box::new([0; BYTES]))
    }
}

fn bits(trace: &[u8]) -> [(usize, u8); 4] {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(trace);
    [0, 16, 32, 48].map(|shift| (hash >> shift) as usize).map(|bit| (bit / 8 % BYTES, 1 << (bit % 8)))
}

/// The filter key of an intent: its id up to the first character that JSON escapes. Ids contain no backslash.
pub(super) fn intent_key(intent: &IntentId) -> &[u8] {
    intent.as_str().split('"').next().unwrap_or_default().as_bytes()
}

/// The key of the first intent in a payload. mdos writes an event's own intent before any other.
pub(super) fn intent_in<'a>(skim: &UnparsedLine<'a>) -> Option<&'a [u8]> {
    static MEMBER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#""intent":""#));
    let rest = &skim.payload[MEMBER.find(skim.payload)? + MEMBER.needle().len()..];
    Some(&rest[..memchr::memchr2(b'"', b'\\', rest)?])
}

impl Traces {
    pub fn insert(&mut self, trace: &[u8]) {
        bits(trace).into_iter().for_each(|(byte, bit)| self.0[byte] |= bit);
    }
}

/// The cache file of Bloom filters, with one slot for each piece, in order.
pub(super) struct Index(Option<(File, std::fs::Metadata)>);

impl Index {
    pub fn open(cache: &Cache, to_write: bool) -> Self {
        let file = if to_write { cache.edit(NAME) } else { cache.open(NAME) };
        Self(file.and_then(|file| file.metadata().ok().map(|metadata| (file, metadata))))
    }

    pub fn put(&self, piece: &CheckedPiece, traces: &Traces) {
        let (Some((file, metadata)), Ok(mut slot)) = (&self.0, borsh::to_vec(&piece.head())) else { return };
        slot.extend_from_slice(&traces.0[..]);
        slot.extend(checksum(metadata, &slot));
        let _ = file.write_all_at(&slot, (piece.number * SLOT_BYTES) as u64);
    }

    /// Whether the piece is known to have no entry with this trace, or of this intent.
    pub fn rules_out(&self, piece: &CheckedPiece, trace: &[u8]) -> bool {
        let (Some((file, metadata)), Ok(head)) = (&self.0, borsh::to_vec(&piece.head())) else { return false };
        let mut slot = [0; SLOT_BYTES];
        file.read_exact_at(&mut slot, (piece.number * SLOT_BYTES) as u64).is_ok()
            && slot.starts_with(&head)
            && slot.ends_with(&checksum(metadata, &slot[..SLOT_BYTES - 4]))
            && bits(trace).into_iter().any(|(byte, bit)| slot[head.len() + byte] & bit == 0)
    }
}
