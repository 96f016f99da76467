//! The tree of all lines that match their own hash, each linked to its predecessor.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::FetchSegment;
use crate::chain::{Ledger, Untrusted};
use crate::line::{self, Entry, Flaw, Head};
use crate::{Digest, disk, segment};

#[derive(Default)]
pub struct Tree {
    sources: Vec<Source>,
    nodes: BTreeMap<Head, Node>,
    /// The source and the offset of the last line that is not a valid entry.
    last_junk: Option<(usize, usize)>,
    /// The entries already looked up outside the ledger, so that each is looked up once.
    sought: BTreeSet<Head>,
}

enum Source {
    /// Read again when it is needed, so that a long ledger need not fit in memory.
    File(PathBuf),
    Borrowed(Vec<u8>),
}

struct Node {
    prev: Digest,
    source: usize,
    span: Range<usize>,
}

impl Source {
    fn text(&self) -> io::Result<Cow<'_, [u8]>> {
        Ok(match self {
            Self::File(path) => segment::text(path, disk::read(path, segment::MAX_BYTES)?).into(),
            Self::Borrowed(text) => text.into(),
        })
    }
}

impl Tree {
    pub fn read(ledger: &Ledger) -> Result<Self, Untrusted> {
        let mut tree = Self::default();
        let mut newer = None;
        let unreadable =
            |path: &PathBuf, error| Untrusted::new(path, None, error).with_fix("make it readable, or move it away");
        for path in segment::list(&ledger.folder).map_err(|error| unreadable(&ledger.folder, error))? {
            let source = Source::File(path.clone());
            for (number, flaw) in tree.add(source).map_err(|error| unreadable(&path, error))? {
                // Versions never decrease, so a later valid line shows that a "newer" version is a damaged digit.
                match flaw {
                    Some(flaw @ Flaw::Newer(_)) => newer = newer.or(Some(Untrusted::flawed(&path, number, &flaw))),
                    None => newer = None,
                    Some(_) => {}
                }
            }
        }
        newer.map_or(Ok(tree), Err)
    }

    /// Returns each line's number, and its flaw.
    fn add(&mut self, source: Source) -> io::Result<Vec<(u64, Option<Flaw>)>> {
        let index = self.sources.len();
        let mut start = 0;
        let mut flaws = Vec::new();
        for (number, text) in (1..).zip(source.text()?.split_inclusive(|byte| *byte == b'\n')) {
            // An editor may have put a byte order mark in front.
            let whole = line::without_ending(text);
            let line = whole.strip_prefix("\u{feff}".as_bytes()).unwrap_or(whole);
            let span = start + whole.len() - line.len()..start + whole.len();
            let read = line::unseal_alone(line);
            match &read {
                Ok((entry, prev)) => {
                    self.nodes.entry(entry.head).or_insert(Node { prev: *prev, source: index, span });
                }
                Err(Flaw::Conflict) => {}
                Err(_) if line.trim_ascii().is_empty() || matches!(source, Source::Borrowed(_)) => {}
                Err(_) => self.last_junk = Some((index, start)),
            }
            flaws.push((number, read.err()));
            start += text.len();
        }
        self.sources.push(source);
        Ok(flaws)
    }

    pub fn has(&self, head: Head) -> bool {
        self.nodes.contains_key(&head)
    }

    pub fn is_borrowed(&self, head: Head) -> bool {
        matches!(self.sources[self.nodes[&head].source], Source::Borrowed(_))
    }

    /// The head that an entry claims to follow.
    pub fn before(&self, head: Head) -> Head {
        Head { seq: head.seq - 1, hash: self.nodes[&head].prev }
    }

    /// Fetches `wanted` and its ancestors from outside the ledger, until they join the ledger's own entries.
    pub fn fetch(&mut self, mut wanted: Head, borrow: FetchSegment<'_>) {
        while wanted.seq > 0 {
            if !self.has(wanted) && self.sought.insert(wanted) {
                borrow(wanted).map(|text| self.add(Source::Borrowed(text)));
            }
            if !self.has(wanted) || !self.is_borrowed(wanted) {
                return;
            }
            wanted = self.before(wanted);
        }
    }

    pub fn fill_holes(&mut self, borrow: FetchSegment<'_>) {
        let holes: Vec<_> = self.own().map(|head| self.before(head)).filter(|before| !self.has(*before)).collect();
        holes.into_iter().for_each(|hole| self.fetch(hole, borrow));
    }

    fn own(&self) -> impl DoubleEndedIterator<Item = Head> {
        self.nodes.keys().copied().filter(|head| !self.is_borrowed(*head))
    }

    /// The ledger's entries that none of the others follows, latest first.
    pub fn leaves(&self) -> impl Iterator<Item = Head> {
        let followed: BTreeSet<_> = self.own().map(|head| self.before(head)).collect();
        self.own().rev().filter(move |head| !followed.contains(head))
    }

    /// The heads from `tip` back to the start. If an entry is missing, another with the same `seq` cannot be trusted,
    /// so the path continues at a lower `seq`.
    fn ancestry(&self, tip: Head) -> impl Iterator<Item = Head> {
        std::iter::successors(Some(tip), |&head| {
            let before = self.before(head);
            let mut below = self.nodes.range(..Head { seq: before.seq, ..Head::default() }).map(|(head, _)| *head);
            Some(before).filter(|before| self.has(*before)).or_else(|| below.rfind(|head| !self.is_borrowed(*head)))
        })
    }

    /// The longest path through the first of the `marks` that is in the tree, oldest entry first.
    pub fn path_through(&self, marks: &[Head]) -> Vec<Head> {
        let known = || marks.iter().copied().filter(|mark| self.has(*mark));
        let tips: BTreeSet<_> = self.leaves().chain(known()).collect();
        let passes = |tip: &Head| {
            known().next().is_none_or(|mark| self.ancestry(*tip).find(|head| head.seq <= mark.seq) == Some(mark))
        };
        let mut path: Vec<_> = tips.into_iter().rfind(passes).into_iter().flat_map(|tip| self.ancestry(tip)).collect();
        path.reverse();
        path
    }

    /// The entries off the path that the ledger has, or that lead to a mark.
    pub fn beside(&self, path: &BTreeSet<Head>, marks: &[Head]) -> io::Result<Vec<Entry>> {
        let marked = marks.iter().filter(|mark| self.has(**mark));
        let marked = marked.flat_map(|mark| self.ancestry(*mark).take_while(|head| !path.contains(head)));
        let heads: BTreeSet<_> = self.own().filter(|head| !path.contains(head)).chain(marked).collect();
        let mut lines = self.lines();
        heads.into_iter().map(|head| Ok(line::unseal_alone(lines.get(head)?).map_err(io::Error::other)?.0)).collect()
    }

    /// Whether an unreadable line may be an entry that no hole accounts for: one after `tip`, or one of a fork.
    pub fn has_junk_after(&self, tip: Head, is_forked: bool) -> bool {
        let place = self.nodes.get(&tip).map(|node| (node.source, node.span.start));
        self.last_junk.is_some() && is_forked || self.last_junk > place
    }

    pub fn lines(&self) -> Lines<'_> {
        Lines { tree: self, open: None }
    }
}

/// Reads the text of lines, keeping one source in memory at a time.
pub struct Lines<'a> {
    tree: &'a Tree,
    open: Option<(usize, Cow<'a, [u8]>)>,
}

impl Lines<'_> {
    pub fn get(&mut self, head: Head) -> io::Result<&[u8]> {
        let Node { source, span, .. } = &self.tree.nodes[&head];
        let open = match self.open.take().filter(|(open, _)| open == source) {
            Some(open) => open,
            None => (*source, self.tree.sources[*source].text()?),
        };
        let (_, text) = self.open.insert(open);
        text.get(span.clone()).ok_or_else(|| io::Error::other("the ledger changed meanwhile"))
    }
}
