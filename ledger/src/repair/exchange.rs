//! Replaces the journal with a repaired one, all or nothing.
//!
//! The old files are stored as objects, and the new ones are written as temporary files. Then `.mdos/repair` lists the
//! renames and removals. From then on the ledger is refused until the list has been applied, which is idempotent.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Salvage;
use crate::chain::Ledger;
use crate::disk::{self, Mode};
use crate::event::{Event, Kept};
use crate::line::{self, Head};
use crate::objects::Objects;
use crate::segment::{self, MAX_BYTES};
use crate::{Digest, OperationId, WorkPath};

#[derive(Default, Serialize, Deserialize)]
struct List {
    head: Head,
    put: Vec<WorkPath>,
    remove: Vec<WorkPath>,
}

pub struct Exchange<'a> {
    ledger: &'a Ledger,
    list: List,
    /// The files that already have the right content.
    staying: BTreeSet<WorkPath>,
    head: Head,
    /// The file that is being filled, and its first entry.
    text: Vec<u8>,
    first: u64,
}

impl<'a> Exchange<'a> {
    /// Writes the salvaged chain to temporary files.
    pub fn begin(ledger: &'a Ledger, salvage: &Salvage) -> io::Result<Self> {
        ledger.make_folder(&ledger.folder)?;
        let list = Default::default();
        let staying = Default::default();
        let head = Default::default();
        let text = Default::default();
        let mut exchange = Self { ledger, list, staying, head, text, first: 1 };
        salvage.replay(|entry, text| exchange.add(entry.head, text))?;
        exchange.roll_over()?;
        Ok(exchange)
    }

    /// Stores each file that is about to be replaced or removed.
    pub fn keep_old(&mut self) -> io::Result<Vec<Kept>> {
        let mut old = segment::list(&self.ledger.folder)?;
        old.extend([self.ledger.head_file(), self.ledger.checkpoint_file()].into_iter().filter(|file| file.exists()));
        let mut kept = Vec::new();
        for path in old {
            let name = self.name(&path)?;
            if !self.staying.contains(&name) {
                let object = Objects::of(self.ledger).put_bytes(&disk::read(&path, MAX_BYTES)?)?;
                kept.push(Kept { file: name.to_string(), object });
                self.list.remove.push(name);
            }
        }
        Ok(kept)
    }

    /// Ends the chain with one session of `events`, each with its operation, and makes the exchange.
    pub fn commit(mut self, at: Timestamp, session: Digest, events: &[(OperationId, Event)]) -> io::Result<()> {
        for (trace, event) in events {
            let text = line::seal(self.head, at, &session.into(), trace, event)?;
            self.add(line::unseal(self.head, text.as_bytes()).map_err(io::Error::other)?.head, text.as_bytes())?;
        }
        self.flush()?;
        self.draft(&self.ledger.head_file(), format!("{}\n", self.head).as_bytes())?;
        disk::sync_parent(&self.ledger.head_file())?;
        self.list.head = self.head;
        self.list.remove.retain(|name| !self.list.put.contains(name));
        disk::replace(&self.ledger.repair_file(), &serde_json::to_vec(&self.list)?)?;
        finish_exchange(self.ledger).map(drop)
    }

    fn name(&self, path: &Path) -> io::Result<WorkPath> {
        WorkPath::below(&self.ledger.folder, path).map_err(|cause| disk::failed("name", path, &io::Error::other(cause)))
    }

    fn add(&mut self, head: Head, line: &[u8]) -> io::Result<()> {
        self.roll_over()?;
        self.text.extend([line, b"\n"].concat());
        self.head = head;
        Ok(())
    }

    /// Splits files where the journal does, so that undamaged files come out unchanged.
    fn roll_over(&mut self) -> io::Result<()> {
        if segment::is_full(self.text.len() as u64) { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let plain = self.ledger.folder.join(segment::name(self.first));
        let text = std::mem::take(&mut self.text);
        self.first = self.head.seq + 1;
        let path = if plain.exists() { plain.clone() } else { segment::packed(&plain) };
        let mut held = Vec::new();
        let read = segment::open_at(&path, 0).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut held));
        if read.is_ok() && held == text && segment::is_full(text.len() as u64) {
            self.staying.insert(self.name(&path)?);
            return Ok(());
        }
        self.draft(&plain, &text)
    }

    fn draft(&mut self, path: &Path, text: &[u8]) -> io::Result<()> {
        disk::remove(&disk::temp_path_of(path))?;
        disk::create(&disk::temp_path_of(path), Mode::Usual, text)?;
        self.list.put.push(self.name(path)?);
        Ok(())
    }
}

/// Applies the list in `.mdos/repair`. Returns whether there was one.
pub fn finish_exchange(ledger: &Ledger) -> io::Result<bool> {
    let file = ledger.repair_file();
    let Some(bytes) = disk::optional(disk::read(&file, MAX_BYTES))? else { return Ok(false) };
    // If the list is unreadable, a half-done exchange is repaired like any other damage.
    let Ok(list) = serde_json::from_slice::<List>(&bytes) else { return disk::remove(&file).map(|()| false) };
    disk::sync_parent(&file)?;
    for path in list.put.iter().map(|name| ledger.folder.join(name)).filter(|path| disk::temp_path_of(path).exists()) {
        disk::rename(&disk::temp_path_of(&path), &path)?;
    }
    list.remove.iter().try_for_each(|name| disk::remove(&ledger.folder.join(name)))?;
    disk::sync_parent(&ledger.head_file())?;
    ledger.adopt(list.head)?;
    disk::remove(&file)?;
    disk::sync_parent(&file).map(|()| true)
}
