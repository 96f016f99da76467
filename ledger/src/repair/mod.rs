//! Rebuilds one valid chain from a journal that was damaged, rewound or written by two clones.
//!
//! Each line has its own hash and that of its predecessor, so the lines form a tree in whatever order they are found.
//! One path through the tree becomes the chain. A missing entry is fetched from Git if possible, or else becomes a gap.

mod exchange;
mod tree;

use std::collections::BTreeSet;
use std::io;

pub use exchange::{Exchange, finish_exchange};

use crate::chain::{Ledger, Untrusted};
use crate::event::{Event, Gap, Repaired};
use crate::line::{self, Entry, Head};
use crate::{Digest, checkpoint, disk};
use tree::Tree;

/// Each missing entry becomes a line, so this limit keeps a bogus `seq` from filling the disk.
const MAX_GAP_ENTRIES: u64 = 1 << 20;

/// Gives the text of a journal file that has the entry, if one can be found outside the ledger.
pub type FetchSegment<'a> = &'a mut dyn FnMut(Head) -> Option<Vec<u8>>;

pub struct Salvage {
    tree: Tree,
    /// The entries that stay, oldest first.
    path: Vec<Head>,
    /// Entries of another branch of the history, oldest first.
    pub off_chain: Vec<Entry>,
    /// The fields of the `ledger.repaired` event that follow from the journal alone.
    pub facts: Repaired,
    /// No entry is missing after this one.
    pub whole_after: u64,
}

impl Salvage {
    pub fn gather(ledger: &Ledger, borrow: FetchSegment<'_>) -> Result<Self, Untrusted> {
        let mut tree = Tree::read(ledger)?;
        let marks = marks(ledger);
        marks.iter().for_each(|mark| tree.fetch(*mark, borrow));
        tree.fill_holes(borrow);
        let path = tree.path_through(&marks);
        let on_path: BTreeSet<_> = path.iter().copied().collect();
        let tip = path.last().copied().unwrap_or_default();
        let lost = tip.seq - path.len() as u64;
        if lost > MAX_GAP_ENTRIES {
            let untrusted = Untrusted::new(&ledger.folder, None, format!("{lost} entries are missing"));
            return Err(untrusted.with_fix("that is too many to repair; restore the ledger from a backup"));
        }
        let off_chain = tree.beside(&on_path, &marks).map_err(|error| Untrusted::unreadable(&ledger.folder, &error))?;
        let follows = |index: usize| index.checked_sub(1).map(|before| path[before]).unwrap_or_default();
        let holes: Vec<_> = (0..path.len()).filter(|&index| tree.before(path[index]) != follows(index)).collect();
        let is_cut_off = marks.iter().any(|mark| !tree.has(*mark)) || tree.has_junk_after(tip, !off_chain.is_empty());
        let rehashed_from = holes.first().map(|&index| follows(index).seq + 1);
        let mut former_heads: BTreeSet<_> = marks.iter().copied().filter(|mark| !on_path.contains(mark)).collect();
        former_heads.extend(tree.leaves().filter(|leaf| !on_path.contains(leaf)).chain(rehashed_from.map(|_| tip)));
        let facts = Repaired {
            recovered: path.iter().filter(|head| tree.is_borrowed(**head)).count() as u64,
            set_aside: off_chain.len() as u64,
            lost,
            incomplete: is_cut_off || !holes.is_empty(),
            rehashed_from,
            former_heads: former_heads.into_iter().collect(),
            ..Repaired::default()
        };
        let whole_after = if is_cut_off { u64::MAX } else { holes.last().map_or(0, |&index| path[index].seq - 1) };
        Ok(Self { tree, path, off_chain, facts, whole_after })
    }

    /// Whether `head` covers the whole new chain: it is the last entry, and no entry before it is missing.
    pub fn ends_at(&self, head: Head) -> bool {
        self.facts.rehashed_from.is_none() && self.path.last() == Some(&head)
    }

    /// Hands each entry of the new chain to `visit`, with its text.
    pub fn replay(&self, mut visit: impl FnMut(Entry, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut head = Head::default();
        let mut lines = self.tree.lines();
        let mut add = |head: &mut Head, text: &[u8]| {
            let entry = line::unseal(*head, text).map_err(io::Error::other)?;
            *head = entry.head;
            visit(entry, text)
        };
        for &old in &self.path {
            let text = lines.get(old)?;
            if head.seq + 1 < old.seq {
                let at = line::unseal_alone(text).map_err(io::Error::other)?.0.timestamp;
                let nobody = Digest::default();
                while head.seq + 1 < old.seq {
                    let gap = line::seal(head, at, &nobody.into(), &nobody.into(), &Event::Gap(Gap {}))?;
                    add(&mut head, gap.as_bytes())?;
                }
            }
            if self.tree.before(old) == head {
                add(&mut head, text)?;
            } else {
                let text = line::reseal(head.hash, text)?;
                add(&mut head, text.as_bytes())?;
            }
        }
        Ok(())
    }
}

/// The heads in the last-seen file, `HEAD` and `CHECKPOINT`, in that order. After a merge conflict `HEAD` has two.
fn marks(ledger: &Ledger) -> Vec<Head> {
    let files = [ledger.last_seen.clone(), ledger.head_file(), ledger.checkpoint_file()];
    let texts = files.map(|file| disk::read(&file, checkpoint::MAX_BYTES).unwrap_or_default());
    let lines = texts.iter().flat_map(|text| text.split(|byte| *byte == b'\n'));
    lines.filter_map(|line| str::from_utf8(line).ok()?.parse::<Head>().ok()).filter(|head| head.seq > 0).collect()
}
