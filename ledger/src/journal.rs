//! Appends to the chain. Only the holder of the root's lock may create a `Journal`.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::chain::{End, Ledger, Tail};
use crate::disk::{self, Appender};
use crate::event::{Event, Runner, TailSetAside};
use crate::line::{self, Entry, Head, MAX_LINE_BYTES};
use crate::objects::{Objects, Packing, Packs};
use crate::segment;
use crate::starts::Starts;
use crate::{OperationId, SessionId};

const MAX_LAG: u64 = 200;

pub struct Journal {
    ledger: Ledger,
    _packing: Packing,
    end: End,
    /// Opened on first use, so that an idle cycle touches nothing.
    file: Option<Appender>,
    /// The first failed write or sync. After that the file's content is unknown, so nothing more is appended.
    failure: Option<String>,
    /// The last entry that is known to be durable.
    synced: Head,
    /// Whether `HEAD` may lag by a few entries, as it can after a power cut. Updating it costs more than the sync.
    pub is_group_commit: bool,
    /// A start that is unsafe to repeat is newer than `HEAD`. The next sync must update `HEAD`, so that a loss of that
    /// entry is always detected.
    must_update_head: bool,
}

impl Journal {
    /// Opens the journal for appending. What an earlier cycle wrote is durable only after the next [`Self::sync`]. A
    /// torn tail is moved to the object store, and the event that records this is returned.
    pub fn resume(ledger: Ledger, mut end: End, runner: &Runner) -> io::Result<(Self, Option<Event>)> {
        if end.file.as_deref().is_some_and(segment::is_packed) {
            end.file = None;
            end.bytes = 0;
            end.marked_bytes = 0;
            end.tail = Tail::Clean;
        }
        let mut journal = Self {
            _packing: Packing::begin(&ledger, runner),
            ledger,
            synced: end.marked,
            end,
            file: None,
            failure: None,
            is_group_commit: false,
            must_update_head: false,
        };
        let torn = journal.set_aside_tail()?;
        let path = journal.path();
        let End { bytes, marked_bytes, .. } = &journal.end;
        // After a failed sync, Linux keeps the bytes cached but marks them clean. Only rewriting gets them to disk.
        if marked_bytes < bytes {
            let text = disk::read(&path, segment::MAX_BYTES)?;
            disk::overwrite(&path, *marked_bytes, text.get(*marked_bytes as usize..).unwrap_or_default())?;
        }
        Ok((journal, torn))
    }

    fn set_aside_tail(&mut self) -> io::Result<Option<Event>> {
        let Tail::Torn(torn) = &self.end.tail else { return Ok(None) };
        let event = TailSetAside {
            file: self.path().file_name().unwrap_or_default().to_string_lossy().into_owned(),
            bytes: torn.len() as u64,
            object: Objects::of(&self.ledger).put_bytes(torn)?,
        };
        let length = self.end.bytes;
        self.file()?.truncate(length)?;
        // Without this sync, a power cut could leave new entries followed by the rest of the torn tail.
        self.file()?.sync()?;
        self.end.tail = Tail::Clean;
        Ok(Some(Event::TailSetAside(event)))
    }

    /// Adds an entry, which is durable only after [`Self::sync`]. The result is the line as read back, so a live cycle
    /// folds exactly what a replay will.
    pub fn append(
        &mut self,
        at: Timestamp,
        session: &SessionId,
        trace: &OperationId,
        event: &Event,
    ) -> io::Result<Entry> {
        self.guarded(|journal| {
            let mut text = line::seal(journal.end.head, at, session, trace, event)?;
            let entry = line::skim(journal.end.head, text.as_bytes()).and_then(|skim| skim.entry());
            let entry = entry.ok_or_else(|| io::Error::other("an entry does not read back"))?;
            text.push('\n');
            if text.len() >= MAX_LINE_BYTES {
                return Err(io::Error::other("an entry is too long for the ledger"));
            }
            // An entry can reach the disk before it is synced, so the objects that it names must be durable first.
            Packs::of(&journal.ledger).sync()?;
            if std::mem::take(&mut journal.end.tail) == Tail::Unended {
                journal.write(b"\n")?;
            }
            journal.roll_over()?;
            journal.write(text.as_bytes())?;
            journal.end.head = entry.head;
            if matches!(event, Event::Started(started) if !started.is_safe_to_repeat()) {
                journal.must_update_head = true;
                let _ = Starts::of(&journal.ledger).add(&text);
            }
            Ok(entry)
        })
    }

    /// Makes every entry durable, and only then updates `HEAD` and the last seen head, so that neither is ever ahead.
    #[track_caller]
    pub fn sync(&mut self) -> io::Result<()> {
        let may_lag =
            self.is_group_commit && !self.must_update_head && self.end.head.seq - self.end.marked.seq < MAX_LAG;
        let done = if may_lag { self.synced } else { self.end.marked };
        if self.failure.is_none() && (done == self.end.head || disk::omits_sync()) {
            return Ok(());
        }
        self.guarded(|journal| {
            let length = journal.end.bytes;
            journal.file()?.require_in_place(length)?;
            journal.file()?.sync()?;
            journal.synced = journal.end.head;
            if !may_lag {
                disk::replace(&journal.ledger.head_file(), format!("{}\n", journal.end.head).as_bytes())?;
                journal.end.marked = journal.end.head;
                journal.must_update_head = false;
            }
            journal.remember_head()
        })
    }

    pub fn is_durable(&self, head: Head) -> bool {
        self.failure.is_none() && head.seq <= self.synced.seq
    }

    /// The ledger, for reads that need not verify its older files again. It is valid while the caller holds the lock.
    pub fn verified_ledger(&self) -> Ledger {
        self.ledger.verified_up_to(self.end.file.clone())
    }

    pub fn remember_head(&self) -> io::Result<()> {
        self.ledger.remember(self.synced)
    }

    fn guarded<T>(&mut self, action: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.clone()));
        }
        action(self).inspect_err(|error| self.failure = Some(error.to_string()))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file()?.append(bytes)?;
        self.end.bytes += bytes.len() as u64;
        Ok(())
    }

    fn roll_over(&mut self) -> io::Result<()> {
        // A file that someone renamed may sort after the next name. The chain then goes on in that file.
        if segment::is_full(self.end.bytes) && self.next_path() > self.path() {
            self.file()?.sync()?;
            self.file = None;
            self.end.file = None;
            self.end.bytes = 0;
        }
        Ok(())
    }

    fn next_path(&self) -> PathBuf {
        self.ledger.folder.join(segment::name(self.end.head.seq + 1))
    }

    fn path(&self) -> PathBuf {
        self.end.file.clone().unwrap_or_else(|| self.next_path())
    }

    fn file(&mut self) -> io::Result<&mut Appender> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                self.ledger.make_folder(&self.ledger.folder)?;
                let path = self.path();
                let file = Appender::open(&path)?;
                disk::sync_parent(self.end.file.insert(path))?;
                file
            }
        };
        Ok(self.file.insert(file))
    }
}
