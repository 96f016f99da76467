//! Appends to the chain. Only the holder of the root's lock makes one of these.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::chain::{End, Ledger, Tail};
use crate::disk::{self, Appender};
use crate::event::{Event, TailSetAside};
use crate::line::{self, Entry, Head, MAX_LINE_BYTES};
use crate::objects::Objects;
use crate::{OperationId, SessionId};

/// Git stores a changed file again in full until it repacks, and hosts stop showing diffs of large ones.
pub const ROLL_OVER_BYTES: u64 = 1 << 20;

pub struct Journal {
    ledger: Ledger,
    end: End,
    /// Opened on first use, so that an idle cycle touches nothing.
    file: Option<Appender>,
    /// After a failed write or sync nobody knows what the file holds, so nothing more is added to it.
    failure: Option<String>,
}

impl Journal {
    pub fn resume(ledger: Ledger, end: End) -> Self {
        Self { ledger, end, file: None, failure: None }
    }

    /// Moves a torn last line into the objects, and returns the event that says so.
    pub fn set_aside_tail(&mut self) -> io::Result<Option<Event>> {
        self.guarded(|journal| {
            let Tail::Torn(torn) = &journal.end.tail else { return Ok(None) };
            let event = TailSetAside {
                file: journal.path().file_name().unwrap_or_default().to_string_lossy().into_owned(),
                bytes: torn.len() as u64,
                object: Objects::of(&journal.ledger).put_bytes(torn)?,
            };
            let length = journal.end.bytes;
            journal.file()?.truncate(length)?;
            journal.file()?.sync()?;
            journal.end.tail = Tail::Clean;
            Ok(Some(Event::TailSetAside(event)))
        })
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
            let entry = line::unseal(journal.end.head, text.as_bytes()).map_err(io::Error::other)?;
            text.push('\n');
            if text.len() >= MAX_LINE_BYTES {
                return Err(io::Error::other("an entry is too long for the ledger"));
            }
            match std::mem::take(&mut journal.end.tail) {
                Tail::Clean => {}
                Tail::Unended => journal.write(b"\n")?,
                Tail::Torn(_) => return Err(io::Error::other("the torn line must be set aside first")),
            }
            journal.roll_over()?;
            journal.write(text.as_bytes())?;
            journal.end.head = entry.head;
            Ok(entry)
        })
    }

    /// Makes every entry durable, and only then moves the marks, so that they never lead.
    pub fn sync(&mut self) -> io::Result<()> {
        self.guarded(|journal| {
            if journal.end.marked == journal.end.head {
                return Ok(());
            }
            journal.file()?.sync()?;
            disk::replace(&journal.ledger.head_file(), format!("{}\n", journal.end.head).as_bytes())?;
            journal.end.marked = journal.end.head;
            journal.remember_head()
        })
    }

    /// Notes on this machine how far the chain is known to be durable. It is a cache, so it is not synced.
    pub fn remember_head(&self) -> io::Result<()> {
        let mark = format!("{}\n", self.end.marked);
        let path = &self.ledger.last_seen;
        if self.end.marked == Head::default() || disk::read(path, 1024).is_ok_and(|held| held == mark.as_bytes()) {
            return Ok(());
        }
        // Not truncated first: a shorter mark never follows a longer one, and a crash must not leave it empty.
        let file = std::fs::OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        std::os::unix::fs::FileExt::write_all_at(&file, mark.as_bytes(), 0)?;
        file.set_len(mark.len() as u64)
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
        if self.end.bytes >= ROLL_OVER_BYTES && self.next_path() > self.path() {
            self.file()?.sync()?;
            (self.file, self.end.file, self.end.bytes) = (None, None, 0);
        }
        Ok(())
    }

    /// A file is named after its first entry.
    fn next_path(&self) -> PathBuf {
        self.ledger.folder.join(format!("{:012}.ndjson", self.end.head.seq + 1))
    }

    fn path(&self) -> PathBuf {
        self.end.file.clone().unwrap_or_else(|| self.next_path())
    }

    fn file(&mut self) -> io::Result<&mut Appender> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                disk::make_folder(&self.ledger.folder)?;
                let path = self.path();
                Appender::open(self.end.file.insert(path))?
            }
        };
        Ok(self.file.insert(file))
    }
}
