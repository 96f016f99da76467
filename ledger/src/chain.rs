//! Reads the journal from its first line, and refuses it at the first that cannot be trusted.

use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::disk;
use crate::line::{self, Entry, Flaw, Head, MAX_LINE_BYTES};

/// Where a ledger lives.
#[derive(Clone, Debug)]
pub struct Ledger {
    pub folder: PathBuf,
    /// The last head seen on this machine. It is kept out of Git, so it shows a checkout of an older ledger.
    pub last_seen: PathBuf,
}

/// Why nothing may run.
#[derive(Debug, thiserror::Error)]
pub struct Untrusted {
    pub file: PathBuf,
    pub line: Option<u64>,
    pub cause: String,
    pub way_out: String,
}

impl fmt::Display for Untrusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "the ledger cannot be trusted: {}{line}: {}", self.file.display(), self.cause)
    }
}

const RESTORE: &str = "restore the ledger from Git (`git restore ledger`) or from a backup, then run `mdos verify`";

impl Untrusted {
    fn new(file: &Path, line: Option<u64>, cause: impl ToString) -> Self {
        Self { file: file.to_owned(), line, cause: cause.to_string(), way_out: RESTORE.to_owned() }
    }

    fn flawed(file: &Path, line: u64, flaw: &Flaw) -> Self {
        let way_out = match flaw {
            Flaw::Newer(_) => "upgrade mdos",
            Flaw::Conflict => {
                "two clones both wrote: abort the merge and keep the ledger of the one that runs the jobs"
            }
            _ => RESTORE,
        };
        Self { way_out: way_out.to_owned(), ..Self::new(file, Some(line), flaw) }
    }
}

/// The end of a sound chain: all that is needed to go on writing.
#[derive(Debug, Default)]
pub struct End {
    pub head: Head,
    /// What `HEAD` says, which lags after a crash.
    pub marked: Head,
    pub file: Option<PathBuf>,
    /// The length of the sound part of `file`.
    pub bytes: u64,
    pub lines: u64,
    pub tail: Tail,
}

#[derive(Debug, Default, PartialEq)]
pub enum Tail {
    #[default]
    Clean,
    /// The last entry is whole but for its line ending.
    Unended,
    /// A write was cut short.
    Torn(Vec<u8>),
}

impl Ledger {
    pub fn head_file(&self) -> PathBuf {
        self.folder.join("HEAD")
    }

    /// Checks every line and hands it to `visit`, with its text. This needs no lock: the marks are read before the
    /// lines and never lead them, and a line that is being written looks like a torn one.
    pub fn read(&self, mut visit: impl FnMut(Entry, &[u8])) -> Result<End, Untrusted> {
        // `last_seen` is only a cache, so a damaged one is passed over.
        let last_seen = read_mark(&self.last_seen).ok().flatten().unwrap_or_default();
        let marked = read_mark(&self.head_file())?.unwrap_or_default();
        let marks = [(marked, self.head_file()), (last_seen, self.last_seen.clone())];

        let mut files = disk::list(&self.folder).map_err(|error| Untrusted::new(&self.folder, None, error))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "ndjson"));
        let mut end = End { marked, ..End::default() };
        let mut text = Vec::new();
        for file in &files {
            let unreadable = |error| Untrusted::new(file, None, error);
            let mut reader = BufReader::with_capacity(1 << 16, disk::open(file).map_err(unreadable)?);
            end = End { head: end.head, marked, file: Some(file.clone()), ..End::default() };
            while end.tail == Tail::Clean {
                text.clear();
                if reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut text).map_err(unreadable)? == 0 {
                    break;
                }
                let ended = text.ends_with(b"\n");
                let line = text.strip_suffix(b"\n").unwrap_or(&text);
                let line = line.strip_suffix(b"\r").unwrap_or(line);
                let may_be_torn = !ended
                    && text.len() < MAX_LINE_BYTES
                    && Some(file) == files.last()
                    && marks.iter().all(|(mark, _)| mark.seq <= end.head.seq);
                let entry = match line::unseal(end.head, line) {
                    Ok(entry) => entry,
                    Err(Flaw::Malformed(_) | Flaw::Changed) if may_be_torn => {
                        end.tail = Tail::Torn(text.clone());
                        break;
                    }
                    Err(flaw) => return Err(Untrusted::flawed(file, end.lines + 1, &flaw)),
                };
                end.head = entry.head;
                end.bytes += text.len() as u64;
                end.lines += 1;
                if let Some((_, kept_in)) = marks.iter().find(|(mark, _)| mark.seq == end.head.seq && *mark != end.head)
                {
                    let cause = format!("entry {} is not the one that {} names", end.head.seq, kept_in.display());
                    return Err(self.rewound(kept_in, file, end.lines, cause));
                }
                visit(entry, line);
                if !ended {
                    end.tail = Tail::Unended;
                }
            }
        }
        if let Some((mark, kept_in)) = marks.iter().find(|(mark, _)| mark.seq > end.head.seq) {
            let cause =
                format!("it ends at entry {}, but {} names entry {}", end.head.seq, kept_in.display(), mark.seq);
            return Err(self.rewound(kept_in, end.file.as_ref().unwrap_or(&self.folder), end.lines + 1, cause));
        }
        Ok(end)
    }

    fn rewound(&self, mark: &Path, file: &Path, line: u64, cause: String) -> Untrusted {
        let mut untrusted = Untrusted::new(file, Some(line), cause);
        if mark == self.last_seen {
            untrusted.way_out = format!(
                "check out the newer ledger again; or delete {} to go on from this one, which may repeat finished jobs",
                mark.display()
            );
        }
        untrusted
    }
}

fn read_mark(path: &Path) -> Result<Option<Head>, Untrusted> {
    let bytes = disk::optional(disk::read(path, 1024)).map_err(|error| Untrusted::new(path, None, error))?;
    let parse = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).parse();
    bytes.map(parse).transpose().map_err(|()| Untrusted::new(path, Some(1), "it does not hold `SEQ HASH`"))
}
