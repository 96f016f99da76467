//! Verifies one piece of the journal, about 1 MiB: a normal file, or part of a larger one. Pieces can be verified in
//! parallel.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use super::traces::{Traces, intent_in, intent_key};
use super::{Ledger, LineFilter, Tail, Untrusted};
use crate::cache::{Stamp, StampTime};
use crate::event::Event;
use crate::line::{self, Entry, Flaw, Head, MAX_LINE_BYTES};
use crate::{parallel, segment};
use borsh::{BorshDeserialize, BorshSerialize};

/// The lines of a file that begin between two offsets.
pub(super) struct Piece<'a> {
    pub file: &'a Path,
    pub stamp: Option<Stamp>,
    pub from: u64,
    to: u64,
    /// The piece is in the file being appended to, so a crash may have left a torn last line.
    is_growing: bool,
    /// The piece's entries fit in memory.
    pub is_small: bool,
}

/// A piece that passed verification. The result holds for as long as its file keeps the same stamp.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct CheckedPiece {
    pub(super) number: usize,
    pub(super) place: (Stamp, u64),
    pub(super) run: Run,
}

/// Consecutive valid lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) struct Run {
    /// The head that the first line follows.
    pub start: Head,
    pub head: Head,
    pub bytes: u64,
    pub lines: u64,
}

#[derive(Default)]
pub(super) struct Checked {
    pub run: Run,
    /// The bytes of the piece up to and including the entry that `HEAD` names.
    pub marked_bytes: u64,
    pub tail: Tail,
    pub traces: Option<Traces>,
}

/// The context shared by the checks of all pieces.
pub(super) struct Checker<'a> {
    pub ledger: &'a Ledger,
    /// The heads that the chain must contain, each with the file that records it. The first is from `HEAD`.
    pub marks: &'a [(Head, PathBuf)],
    pub filter: &'a LineFilter<'a>,
}

impl CheckedPiece {
    pub fn head(&self) -> Head {
        self.run.head
    }
}

impl<'a> Piece<'a> {
    pub fn all(files: &'a [PathBuf]) -> Vec<Self> {
        let look = StampTime::now();
        let mut pieces = Vec::new();
        for (file, stat) in files.iter().zip(parallel::map(files, |file| file.metadata().ok())) {
            let is_packed = segment::is_packed(file);
            let length = stat.as_ref().map_or(0, |stat| stat.len()) / segment::ROLL_OVER_BYTES;
            let count = if is_packed { 1 } else { length.max(1) };
            pieces.extend((0..count).map(|index| Self {
                file,
                stamp: stat.as_ref().and_then(|stat| look.stamp(stat)),
                from: index * segment::ROLL_OVER_BYTES,
                to: if index + 1 == count { u64::MAX } else { (index + 1) * segment::ROLL_OVER_BYTES },
                is_growing: !is_packed && files.last().is_some_and(|last| std::ptr::eq(last, file)),
                is_small: !is_packed || length == 0,
            }));
        }
        pieces
    }

    /// Returns a reader at the piece's first line, and that line's offset.
    fn open(&self) -> io::Result<(impl BufRead + use<>, u64)> {
        let Some(before) = self.from.checked_sub(1) else { return Ok((segment::open_at(self.file, 0)?, 0)) };
        let mut reader = segment::open_at(self.file, before)?;
        // A longer line is refused by the piece in which it begins.
        let skipped = reader.by_ref().take(MAX_LINE_BYTES as u64).skip_until(b'\n')?;
        Ok((reader, before + skipped as u64))
    }

    /// The head that the piece's first line claims to follow.
    pub fn claimed_start(&self) -> Option<Head> {
        let mut text = Vec::new();
        self.open().ok()?.0.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut text).ok()?;
        let (entry, prev) = line::unseal_alone(line::without_ending(&text)).ok()?;
        Some(Head { seq: entry.head.seq - 1, hash: prev })
    }
}

impl Checker<'_> {
    /// Whether a cached run can be skipped: each mark is either outside the run or equal to its last head.
    pub fn agrees(&self, run: &Run) -> bool {
        self.marks.iter().all(|(mark, _)| mark.seq <= run.start.seq || mark.seq > run.head.seq || *mark == run.head)
    }

    /// Verifies a piece that must follow `start`. `lines_before` is the number of earlier lines in the same file.
    pub fn check(
        &self,
        piece: &Piece<'_>,
        start: Head,
        lines_before: u64,
        visit: &mut dyn FnMut(Entry, &[u8]),
    ) -> Result<Checked, Untrusted> {
        let unreadable = |error| Untrusted::unreadable(piece.file, &error);
        let (mut reader, offset) = piece.open().map_err(unreadable)?;
        let mut text = Vec::new();
        let traces = self.filter.indexes.then(Traces::default);
        let mut checked = Checked { run: Run { start, head: start, ..Run::default() }, traces, ..Checked::default() };
        let Checked { run, marked_bytes, tail, traces } = &mut checked;
        let marks = self.marks;
        while *tail == Tail::Clean && offset + run.bytes < piece.to {
            text.clear();
            if read_line(&mut reader, &mut text).map_err(unreadable)? == 0 {
                break;
            }
            let line = line::without_ending(&text);
            let ended = text.ends_with(b"\n");
            let number = lines_before + run.lines + 1;
            let may_be_torn = || {
                (!ended && text.len() < MAX_LINE_BYTES || text.contains(&0))
                    && piece.is_growing
                    && marks.iter().all(|(mark, _)| mark.seq <= run.head.seq)
            };
            let skim = line::skim(run.head, line);
            let read = match &skim {
                Some(skim) if !(self.filter.wants)(skim, piece.is_growing) => Ok((skim.head, None)),
                _ => skim
                    .as_ref()
                    .and_then(line::UnparsedLine::entry)
                    .map_or_else(|| line::unseal(run.head, line), Ok)
                    .map(|entry| (entry.head, Some(entry))),
            };
            let entry;
            (run.head, entry) = match read {
                Ok(read) => read,
                Err(Flaw::Malformed(_) | Flaw::Changed) if may_be_torn() => {
                    // Bytes after an unterminated line are being written concurrently, so this reader ignores them.
                    if ended || text.len() >= MAX_LINE_BYTES {
                        reader.take(segment::MAX_BYTES).read_to_end(&mut text).map_err(unreadable)?;
                    }
                    *tail = Tail::Torn(text);
                    break;
                }
                Err(flaw) => return Err(Untrusted::flawed(piece.file, number, &flaw)),
            };
            run.bytes += text.len() as u64;
            run.lines += 1;
            if run.head.seq <= marks[0].0.seq {
                *marked_bytes = run.bytes;
            }
            if let Some((_, kept_in)) = marks.iter().find(|(mark, _)| mark.seq == run.head.seq && *mark != run.head) {
                let cause = format!("entry {} is not the one that {} names", run.head.seq, kept_in.display());
                return Err(self.ledger.rewound(kept_in, piece.file, number, cause));
            }
            if let Some(traces) = traces {
                let keys = match &entry {
                    Some(Entry { trace, event, .. }) => {
                        [Some(trace.as_str().as_bytes()), event.as_ref().and_then(Event::intent).map(intent_key)]
                    }
                    None => [skim.as_ref().map(|skim| skim.trace), skim.as_ref().and_then(intent_in)],
                };
                keys.into_iter().flatten().for_each(|key| traces.insert(key));
            }
            entry.into_iter().for_each(|entry| visit(entry, line));
            if !ended {
                *tail = Tail::Unended;
            }
        }
        Ok(checked)
    }
}

/// As `read_until`, with a limit and a faster search.
fn read_line(reader: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<usize> {
    while !text.ends_with(b"\n") {
        let buffer = reader.fill_buf()?;
        let buffer = &buffer[..buffer.len().min(MAX_LINE_BYTES - text.len())];
        let length = memchr::memchr(b'\n', buffer).map_or(buffer.len(), |at| at + 1);
        if length == 0 {
            break;
        }
        text.extend_from_slice(&buffer[..length]);
        reader.consume(length);
    }
    Ok(text.len())
}
