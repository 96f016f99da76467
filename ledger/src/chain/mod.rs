//! Reads the journal from its first line, and refuses it at the first that cannot be trusted.

mod back;
mod fold;
mod piece;
mod read;
mod traces;

use std::path::{Path, PathBuf};
use std::{fmt, io};

pub use piece::CheckedPiece;
pub use read::LineFilter;

use crate::cache::Cache;
use crate::checkpoint::{self, Checkpoint};
use crate::disk;
use crate::line::{self, Flaw, Head};

/// Where a ledger lives.
#[derive(Clone, Debug)]
pub struct Ledger {
    pub folder: PathBuf,
    /// The last head seen on this machine. It is kept out of Git, so it shows a checkout of an older ledger.
    pub last_seen: PathBuf,
    pub cache: Cache,
}

/// Why nothing may run.
#[derive(Debug, thiserror::Error)]
pub struct Untrusted {
    pub verdict: &'static str,
    pub file: PathBuf,
    pub line: Option<u64>,
    pub cause: String,
    pub way_out: String,
}

impl fmt::Display for Untrusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.verdict, self.finding())
    }
}

const REPAIR: &str = "run `mdos repair`, which keeps every byte, and holds for a person whatever might run twice";

impl Untrusted {
    /// The file, the line and the cause.
    pub fn finding(&self) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {}", self.file.display(), self.cause)
    }

    pub fn new(file: &Path, line: Option<u64>, cause: impl ToString) -> Self {
        let verdict = "the ledger cannot be trusted";
        Self {
            verdict,
            file: file.to_owned(),
            line: line.filter(|_| !file.is_dir()),
            cause: cause.to_string(),
            way_out: REPAIR.to_owned(),
        }
    }

    pub fn with_way_out(self, way_out: impl Into<String>) -> Self {
        Self { way_out: way_out.into(), ..self }
    }

    pub(crate) fn flawed(file: &Path, line: u64, flaw: &Flaw) -> Self {
        let untrusted = Self::new(file, Some(line), flaw);
        match flaw {
            Flaw::Newer(_) => untrusted.with_way_out("upgrade mdos"),
            Flaw::Conflict => {
                untrusted.with_way_out(format!("two clones both wrote; on the one that is to go on, {REPAIR}"))
            }
            _ => untrusted,
        }
    }

    pub(crate) fn unreadable(file: &Path, error: &io::Error) -> Self {
        let untrusted = Self::new(file, None, error);
        if error.kind() == io::ErrorKind::PermissionDenied {
            untrusted.with_way_out("make it readable")
        } else {
            untrusted
        }
    }
}

/// The end of a sound chain: all that is needed to go on writing.
#[derive(Debug, Default)]
pub struct End {
    pub head: Head,
    /// What `HEAD` says, which lags after a crash.
    pub marked: Head,
    pub checkpoint: Option<Checkpoint>,
    pub file: Option<PathBuf>,
    /// How much of `file` is known to be durable.
    pub marked_bytes: u64,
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
    /// A write was cut short, or a power cut left a hole in what was not synced.
    Torn(Vec<u8>),
}

impl Ledger {
    /// `local` is `.mdos/`.
    pub fn new(folder: PathBuf, local: &Path) -> Self {
        Self { folder, last_seen: local.join("head"), cache: Cache::new(local) }
    }

    pub fn head_file(&self) -> PathBuf {
        self.folder.join("HEAD")
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    pub fn checkpoint_file(&self) -> PathBuf {
        self.folder.join("CHECKPOINT")
    }

    /// It is there only while a repair exchanges files, and is this machine's own: nobody else must choose what that does.
    pub(crate) fn repair_file(&self) -> PathBuf {
        self.last_seen.with_file_name("repair")
    }

    /// Makes the ledger's folder, or one in it.
    pub(crate) fn make_folder(&self, folder: &Path) -> io::Result<()> {
        disk::make_folder(self.folder.parent().unwrap_or(&self.folder), folder)
    }

    /// The last head seen on this machine. It is only a cache, so a damaged one is passed over.
    pub fn seen(&self) -> Option<Head> {
        read_mark(&self.last_seen, |text| text.parse().ok()).ok().flatten()
    }

    /// Makes it durable that this machine has seen the ledger, and none of it beyond `head`.
    pub fn adopt(&self, head: Head) -> io::Result<()> {
        let folder = self.last_seen.parent().unwrap_or(&self.last_seen);
        disk::make_folder(folder.parent().unwrap_or(folder), folder)?;
        if self.seen() != Some(head) {
            disk::replace(&self.last_seen, format!("{head}\n").as_bytes())?;
        }
        disk::sync_parent(&self.last_seen)
    }

    /// Notes on this machine how far the chain is known to be durable. It is a cache, so it is not synced.
    pub fn remember(&self, head: Head) -> io::Result<()> {
        let mark = format!("{head}\n");
        if head == Head::default() || disk::read(&self.last_seen, 1024).is_ok_and(|held| held == mark.as_bytes()) {
            return Ok(());
        }
        disk::overwrite(&self.last_seen, 0, mark.as_bytes())
    }

    /// What `HEAD` says, if anything.
    pub fn marked(&self) -> Head {
        read_mark(&self.head_file(), |text| text.parse().ok()).ok().flatten().unwrap_or_default()
    }

    fn rewound(&self, mark: &Path, file: &Path, line: u64, cause: String) -> Untrusted {
        let untrusted = Untrusted::new(file, Some(line), cause);
        if mark == self.last_seen {
            untrusted.with_way_out(format!("check out the newer ledger again; or {REPAIR}"))
        } else if mark == self.checkpoint_file() {
            untrusted.with_way_out(format!("it was rewritten after it was signed; find out by whom, then {REPAIR}"))
        } else {
            untrusted
        }
    }
}

fn read_mark<T>(path: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Untrusted> {
    let bytes = disk::optional(disk::read(path, checkpoint::MAX_BYTES));
    let Some(bytes) = bytes.map_err(|error| Untrusted::unreadable(path, &error))? else { return Ok(None) };
    let flaw = || match line::is_conflict_marker(&bytes) {
        true => Untrusted::flawed(path, 1, &Flaw::Conflict),
        false => Untrusted::new(path, Some(1), "it does not hold `SEQ HASH`"),
    };
    parse(&String::from_utf8_lossy(&bytes)).map(Some).ok_or_else(flaw)
}
