//! Reads the journal piece by piece. Pieces are verified in parallel and visited in order, and those already verified
//! can be skipped.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use super::piece::{Checked, CheckedPiece, Checker, Piece};
use super::traces::Index;
use super::{End, Ledger, Tail, Untrusted, read_mark};
use crate::checkpoint::Checkpoint;
use crate::line::{Entry, Head, UnparsedLine};
use crate::{OperationId, segment};

const NAME: &str = "chain";
/// More workers would only wait for the single thread that consumes their entries.
const MAX_WORKERS: usize = 4;

/// Which lines a reader needs as entries. The others are only checked against their hashes.
pub struct LineFilter<'a> {
    /// Whether to parse a line. The `bool` says whether the line is in the last file. A line that is not in mdos's own
    /// format is always parsed.
    pub wants: &'a (dyn Fn(&UnparsedLine<'_>, bool) -> bool + Sync),
    /// Verified pieces with no wanted line. They are skipped while their files are unchanged.
    pub known: &'a [CheckedPiece],
    /// An entry that the chain must have.
    pub through: Head,
    /// Whether to cache which pieces were verified, and their Bloom filters.
    pub indexes: bool,
}

impl LineFilter<'_> {
    pub const ALL: LineFilter<'static> =
        LineFilter { wants: &|_, _| true, known: &[], through: Head::NONE, indexes: false };
}

/// A piece that a worker thread has verified, assuming the starting head that its first line claims.
struct PrecheckedPiece {
    checked: Checked,
    lines: Arc<Lines>,
}

#[derive(Default)]
struct Lines {
    entries: Vec<(Entry, Range<usize>)>,
    text: Vec<u8>,
}

impl Ledger {
    /// Checks every line and hands it to `visit`, with its text.
    pub fn read(&self, visit: impl FnMut(&Entry, &[u8])) -> Result<End, Untrusted> {
        self.read_filtered(&LineFilter::ALL, visit)
    }

    /// Verifies the journal files that have changed since their verification was cached.
    pub fn check(&self) -> Result<End, Untrusted> {
        self.read_filtered(
            &LineFilter { wants: &|_, _| false, known: &self.verified_pieces(), ..LineFilter::ALL },
            |_, _| (),
        )
    }

    pub fn goes_through(&self, through: Head) -> bool {
        self.read_after(through, false, &|_| false, |_| ()).is_ok()
    }

    /// Verifies that the chain has `through`, and visits those of the later entries that are `wanted`, and maybe others.
    pub(super) fn read_after(
        &self,
        through: Head,
        indexes: bool,
        wanted: &(dyn Fn(Head) -> bool + Sync),
        mut visit: impl FnMut(&Entry),
    ) -> Result<End, Untrusted> {
        let wants = |skim: &UnparsedLine<'_>, _| wanted(skim.head);
        let mut filter = LineFilter { wants: &wants, known: &[], through, indexes: false };
        let last = Vec::from_iter(self.last_file.clone());
        let start = Piece::all(&last).first().and_then(Piece::claimed_start);
        if let Some(start) = start.filter(|start| start.seq < through.seq) {
            return self.read_files(Some((last, start)), &filter, |entry, _| visit(entry));
        }
        let mut known = self.verified_pieces();
        known.retain(|piece| !wanted(piece.head()));
        filter = LineFilter { known: &known, indexes, ..filter };
        self.read_filtered(&filter, |entry, _| visit(entry))
    }

    /// Verifies like `check`, and visits the entries of one trace.
    pub fn read_trace(&self, trace: &OperationId, mut visit: impl FnMut(&Entry)) -> Result<End, Untrusted> {
        let index = Index::open(&self.cache, false);
        let name = trace.as_str().as_bytes();
        let mut known = self.verified_pieces();
        known.retain(|piece| index.rules_out(piece, name));
        let filter = LineFilter { wants: &|skim, _| skim.trace == name, known: &known, ..LineFilter::ALL };
        self.read_filtered(&filter, |entry, _| {
            Some(entry).into_iter().filter(|entry| entry.trace == *trace).for_each(&mut visit)
        })
    }

    /// The pieces that an earlier read verified, from the cache.
    pub fn verified_pieces(&self) -> Vec<CheckedPiece> {
        self.cache.load(NAME).unwrap_or_default()
    }

    /// Verifies the chain and visits the entries that `filter` wants. This needs no lock: the marks (such as `HEAD`)
    /// are read before the lines and are never ahead of them, and a line being written looks like a torn one.
    pub fn read_filtered(&self, filter: &LineFilter<'_>, visit: impl FnMut(&Entry, &[u8])) -> Result<End, Untrusted> {
        self.read_files(None, filter, visit)
    }

    /// With `last_files`, reads only those, which must follow that head.
    fn read_files(
        &self,
        last_files: Option<(Vec<PathBuf>, Head)>,
        filter: &LineFilter<'_>,
        mut visit: impl FnMut(&Entry, &[u8]),
    ) -> Result<End, Untrusted> {
        let (mut end, marks) = self.marks(filter.through)?;
        let files;
        (files, end.head) = match last_files {
            Some(last_files) => last_files,
            None => {
                (segment::list(&self.folder).map_err(|error| Untrusted::unreadable(&self.folder, &error))?, Head::NONE)
            }
        };
        let pieces = Piece::all(&files);
        let checker = Checker { ledger: self, marks: &marks, filter };
        let known: HashMap<_, _> = filter.known.iter().map(|sound| (sound.place, sound.run)).collect();
        let known = |piece: &Piece<'_>| known.get(&(piece.stamp?, piece.from)).filter(|run| checker.agrees(run));
        let mut sound = Vec::new();
        let mut index = None;
        let is_for_worker = |piece: &&Piece<'_>| piece.is_small && known(piece).is_none();
        let unread: Vec<_> = pieces.iter().filter(is_for_worker).collect();

        std::thread::scope(|scope| {
            let workers = if unread.len() > 2 { crate::parallel::cores().min(MAX_WORKERS) } else { 0 };
            let start = |first| {
                let (done, results) = mpsc::sync_channel(1);
                let share = unread.iter().skip(first).step_by(workers);
                let checker = &checker;
                scope.spawn(move || checker.work_ahead(share, &done));
                results
            };
            let results: Vec<_> = (0..workers).map(start).collect();
            let mut turns = results.iter().cycle();
            for (number, piece) in pieces.iter().enumerate() {
                if piece.from == 0 {
                    end.bytes = 0;
                    end.marked_bytes = 0;
                    end.lines = 0;
                    end.tail = Tail::Clean;
                } else if end.tail != Tail::Clean {
                    // The file's tail was already reached. Only the last file can be torn, and in any other this piece
                    // is empty.
                    is_for_worker(&piece).then(|| turns.next().map(mpsc::Receiver::recv));
                    continue;
                }
                let ahead = is_for_worker(&piece).then(|| turns.next()?.recv().ok()?).flatten();
                let checked = match (known(piece), ahead) {
                    (Some(&run), _) if run.start == end.head => {
                        let marked_bytes = if run.head.seq <= end.marked.seq { run.bytes } else { 0 };
                        Checked { run, marked_bytes, ..Checked::default() }
                    }
                    (_, Some(PrecheckedPiece { checked, lines })) if checked.run.start == end.head => {
                        lines.entries.iter().for_each(|(entry, line)| visit(entry, &lines.text[line.clone()]));
                        checked
                    }
                    _ => checker.check(piece, end.head, end.lines, &mut |entry, line| visit(&entry, line))?,
                };
                if let Some(stamp) = piece.stamp.filter(|_| filter.indexes && checked.tail == Tail::Clean) {
                    let piece = CheckedPiece { number, place: (stamp, piece.from), run: checked.run };
                    if let Some(traces) = &checked.traces {
                        index.get_or_insert_with(|| Index::open(&self.cache, true)).put(&piece, traces);
                    }
                    sound.push(piece);
                }
                end.extend(checked);
            }
            Ok(())
        })?;
        end.file = files.last().cloned();
        if let Some((mark, kept_in)) = marks.iter().find(|(mark, _)| mark.seq > end.head.seq) {
            let cause =
                format!("it ends at entry {}, but {} names entry {}", end.head.seq, kept_in.display(), mark.seq);
            return Err(self.rewound(kept_in, end.file.as_ref().unwrap_or(&self.folder), end.lines + 1, cause));
        }
        if index.is_some() && sound != self.verified_pieces() {
            self.cache.store(NAME, &sound);
        }
        Ok(end)
    }

    /// The marks: heads that the chain must contain, each with the file that records it.
    fn marks(&self, through: Head) -> Result<(End, [(Head, PathBuf); 4]), Untrusted> {
        // Without a `last_seen` path, there is no folder in which to look for the repair file.
        if self.last_seen.is_absolute() && self.repair_file().exists() {
            let untrusted = Untrusted::new(&self.repair_file(), None, "a repair was cut short");
            return Err(untrusted.with_fix("run `mdos repair`, which finishes it"));
        }
        let seen = self.seen();
        let end = End {
            checkpoint: read_mark(&self.checkpoint_file(), Checkpoint::parse)?,
            marked: read_mark(&self.head_file(), |text| text.parse().ok())?.unwrap_or_default(),
            ..End::default()
        };
        let marks = [
            (end.marked, self.head_file()),
            (end.checkpoint.as_ref().map(|checkpoint| checkpoint.head).unwrap_or_default(), self.checkpoint_file()),
            (seen.unwrap_or_default(), self.last_seen.clone()),
            (through, "a cache".into()),
        ];
        Ok((end, marks))
    }
}

impl End {
    fn extend(&mut self, Checked { run, marked_bytes, tail, .. }: Checked) {
        if marked_bytes > 0 {
            self.marked_bytes = self.bytes + marked_bytes;
        }
        self.head = run.head;
        self.bytes += run.bytes;
        self.lines += run.lines;
        self.tail = tail;
    }
}

impl Checker<'_> {
    /// Verifies pieces on a worker thread. Errors are dropped: the in-order pass finds them again, with line numbers.
    fn work_ahead<'p>(
        &self,
        pieces: impl Iterator<Item = &'p &'p Piece<'p>>,
        done: &mpsc::SyncSender<Option<PrecheckedPiece>>,
    ) {
        // Buffers are kept to be freed on this thread. Freeing on another would take an allocator lock for each one.
        let mut lent = VecDeque::new();
        for piece in pieces {
            let spent = lent.pop_front_if(|lines| Arc::strong_count(lines) == 1).and_then(Arc::into_inner);
            let Lines { mut entries, mut text } = spent.unwrap_or_default();
            entries.clear();
            text.clear();
            let mut keep = |entry, line: &[u8]| {
                entries.push((entry, text.len()..text.len() + line.len()));
                text.extend_from_slice(line);
            };
            let checked = piece.claimed_start().and_then(|start| self.check(piece, start, 0, &mut keep).ok());
            let lines = Arc::new(Lines { entries, text });
            lent.push_back(lines.clone());
            if done.send(checked.map(|checked| PrecheckedPiece { checked, lines })).is_err() {
                return;
            }
        }
    }
}
