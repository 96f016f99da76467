//! Reads and verifies the journal from its start, and fails at the first line that cannot be trusted.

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
use crate::objects::{ObjectLayout, SharedPacks};

/// Where a ledger lives.
#[derive(Clone, Debug)]
pub struct Ledger {
    pub folder: PathBuf,
    /// The file with the last head seen on this machine. It is not in Git, so it reveals a checkout of an older ledger.
    pub last_seen: PathBuf,
    pub cache: Cache,
    pub object_layout: ObjectLayout,
    pub(crate) packs: SharedPacks,
    /// See [`Self::verified_up_to`].
    last_file: Option<PathBuf>,
}

/// The ledger cannot be trusted, or this machine may not write to it. Nothing runs until that is fixed.
#[derive(Debug, thiserror::Error)]
pub struct Untrusted {
    pub verdict: &'static str,
    pub file: PathBuf,
    pub line: Option<u64>,
    pub cause: String,
    pub fix: String,
}

impl fmt::Display for Untrusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.verdict, self.finding())
    }
}

const REPAIR: &str = "run `mdos repair`, which deletes nothing, and asks you before anything could run twice";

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
            fix: REPAIR.to_owned(),
        }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub(crate) fn flawed(file: &Path, line: u64, flaw: &Flaw) -> Self {
        let untrusted = Self::new(file, Some(line), flaw);
        match flaw {
            Flaw::Newer(_) => untrusted.with_fix("upgrade mdos"),
            Flaw::Conflict => {
                untrusted.with_fix(format!("two clones both wrote; on the one that should keep running jobs, {REPAIR}"))
            }
            _ => untrusted,
        }
    }

    pub(crate) fn unreadable(file: &Path, error: &io::Error) -> Self {
        let untrusted = Self::new(file, None, error);
        if error.kind() == io::ErrorKind::PermissionDenied { untrusted.with_fix("make it readable") } else { untrusted }
    }
}

/// The end of a verified chain: all that is needed to append to it.
#[derive(Debug, Default)]
pub struct End {
    pub head: Head,
    /// What `HEAD` says, which lags after a crash.
    pub marked: Head,
    pub checkpoint: Option<Checkpoint>,
    pub file: Option<PathBuf>,
    /// How much of `file` is known to be durable.
    pub marked_bytes: u64,
    /// The length of the valid part of `file`.
    pub bytes: u64,
    pub lines: u64,
    pub tail: Tail,
}

#[derive(Debug, Default, PartialEq)]
pub enum Tail {
    #[default]
    Clean,
    /// The last entry is complete, but lacks its line ending.
    Unended,
    /// A write was cut short, or a power cut left a hole in what was not synced.
    Torn(Vec<u8>),
}

impl Ledger {
    /// `local` is `.mdos/`.
    pub fn new(folder: PathBuf, local: &Path) -> Self {
        Self {
            folder,
            last_seen: local.join("head"),
            cache: Cache::new(local),
            object_layout: ObjectLayout::default(),
            packs: SharedPacks::default(),
            last_file: None,
        }
    }

    pub fn with_objects(self, object_layout: ObjectLayout) -> Self {
        Self { object_layout, ..self }
    }

    /// The same ledger, read as on a machine that has never seen it.
    pub fn as_if_unseen(&self) -> Self {
        Self { last_seen: PathBuf::new(), ..self.clone() }
    }

    /// The same ledger, for a caller that has verified the chain and has held the lock since. A read that resumes in
    /// `last_file` then skips all other files, and so costs no more as the ledger grows.
    pub(crate) fn verified_up_to(&self, last_file: Option<PathBuf>) -> Self {
        Self { last_file, ..self.clone() }
    }

    pub fn packs_folder(&self) -> PathBuf {
        self.folder.join("objects/packs")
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

    /// The file that lists a repair's pending renames and removals, and exists only during the repair. It is local to
    /// this machine, so that no remote can choose which files are changed.
    pub(crate) fn repair_file(&self) -> PathBuf {
        self.last_seen.with_file_name("repair")
    }

    /// Makes the ledger's folder, or one in it.
    pub(crate) fn make_folder(&self, folder: &Path) -> io::Result<()> {
        disk::make_folder(self.folder.parent().unwrap_or(&self.folder), folder)
    }

    /// The last head seen on this machine. Its file is only a cache, so a damaged one is ignored.
    pub fn seen(&self) -> Option<Head> {
        read_mark(&self.last_seen, |text| text.parse().ok()).ok().flatten()
    }

    /// Durably records that this machine has seen the ledger up to `head`, and no further.
    pub fn adopt(&self, head: Head) -> io::Result<()> {
        let folder = self.last_seen.parent().unwrap_or(&self.last_seen);
        disk::make_folder(folder.parent().unwrap_or(folder), folder)?;
        if self.seen() != Some(head) {
            disk::replace(&self.last_seen, format!("{head}\n").as_bytes())?;
        }
        disk::sync_parent(&self.last_seen)
    }

    /// Records on this machine how far the chain is known to be durable. The file is only a cache, so it is not synced.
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
            untrusted.with_fix(format!("check out the newer ledger again; or {REPAIR}"))
        } else if mark == self.checkpoint_file() {
            untrusted.with_fix(format!("it was rewritten after it was signed; find out by whom, then {REPAIR}"))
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
