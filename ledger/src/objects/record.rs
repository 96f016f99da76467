//! The format of a pack: a sequence of records, each of which begins with a NUL and proves itself by its hash.

use std::ops::Range;

use crate::Digest;

/// A NUL, the longest word, a digest and a 64-bit number, with their separators.
const MAX_HEADER_BYTES: usize = 1 + 7 + 65 + 21;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The object's bytes follow the header.
    Whole,
    /// The object is a file in `large/`, and only its size is here.
    Large,
    /// The header is readable, and the bytes after it do not match. A crash can leave such a record.
    Damaged,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record {
    pub digest: Digest,
    /// The size of the object.
    pub bytes: u64,
    pub kind: Kind,
    /// Where the record is in its pack. For a damaged one, this covers only the header.
    pub range: Range<usize>,
}

pub(super) fn whole(digest: Digest, content: &[u8]) -> Vec<u8> {
    [format!("\0object {digest} {}\n", content.len()).as_bytes(), content, b"\n"].concat()
}

pub(super) fn large(digest: Digest, bytes: u64) -> Vec<u8> {
    format!("\0large {digest} {bytes}\n").into_bytes()
}

/// The records of a pack, in order. Bytes that belong to none are skipped, so damage hides no later record.
pub(super) fn parse(pack: &[u8]) -> Vec<Record> {
    let mut records = Vec::new();
    let mut next = 0;
    while let Some(start) = memchr::memchr(0, &pack[next..]).map(|distance| next + distance) {
        let record = parse_at(pack, start);
        next = record.as_ref().map_or(start + 1, |record| record.range.end);
        records.extend(record);
    }
    records
}

pub(super) fn parse_at(pack: &[u8], start: usize) -> Option<Record> {
    let text = pack.get(start..)?;
    let (word_bytes, is_large) = match text {
        _ if text.starts_with(b"\0object ") => (8, false),
        _ if text.starts_with(b"\0large ") => (7, true),
        _ => return None,
    };
    let header_end = memchr::memchr(b'\n', &text[..text.len().min(MAX_HEADER_BYTES)])?;
    let (digest, size) = str::from_utf8(&text[word_bytes..header_end]).ok()?.split_once(' ')?;
    let header = Record {
        digest: digest.parse().ok()?,
        bytes: size.parse().ok()?,
        kind: if is_large { Kind::Large } else { Kind::Damaged },
        range: start..start + header_end + 1,
    };
    let body = pack[header.range.end..].split_at_checked(usize::try_from(header.bytes).ok()?);
    Some(match body {
        Some((content, [b'\n', ..])) if !is_large && Digest::of(content) == header.digest => {
            Record { kind: Kind::Whole, range: start..header.range.end + content.len() + 1, ..header }
        }
        _ => header,
    })
}

impl Record {
    /// The object's bytes, if the record is whole.
    pub fn content<'a>(&self, pack: &'a [u8]) -> Option<&'a [u8]> {
        (self.kind == Kind::Whole).then(|| &pack[self.range.end - 1 - self.bytes as usize..self.range.end - 1])
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Any bytes, or bytes that look like a record themselves.
    fn object() -> impl Strategy<Value = Vec<u8>> {
        let plain = || vec(prop_oneof![Just(0), Just(b'\n'), any::<u8>()], 0..40);
        prop_oneof![plain(), plain().prop_map(|inner| whole(Digest::of(&inner), &inner))]
    }

    fn contents(pack: &[u8]) -> Vec<&[u8]> {
        parse(pack).iter().filter_map(|record| record.content(pack)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_pack_gives_back_exactly_its_objects(objects in vec(object(), 0..6)) {
            let pack: Vec<u8> = objects.iter().flat_map(|object| whole(Digest::of(object), object)).collect();
            prop_assert_eq!(contents(&pack), objects);
        }

        #[test]
        fn a_record_that_is_cut_or_changed_hides_no_other(
            [before, hurt, after] in [object(), object(), object()],
            at: prop::sample::Index,
            change: Option<u8>,
        ) {
            let record = |object: &[u8]| whole(Digest::of(object), object);
            let mut middle = record(&hurt);
            let at = at.index(middle.len());
            match change {
                Some(byte) => middle[at] = byte,
                None => middle.truncate(at),
            }
            let pack = [record(&before), middle, record(&after)].concat();
            let found = contents(&pack);
            prop_assert_eq!((found[0], found[found.len() - 1]), (&before[..], &after[..]));
            for record in parse(&pack) {
                prop_assert!(record.content(&pack).is_none_or(|content| Digest::of(content) == record.digest));
            }
        }
    }
}
