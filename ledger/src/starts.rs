//! A local copy of the latest `operation.started` entries that are unsafe to repeat. Rewinding the ledger removes those
//! entries, and often their intents and items too. This copy still tells a repair what has run.

#![expect(clippy::disallowed_methods, reason = "this copy only helps a repair, and may be lost")]

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use crate::chain::Ledger;
use crate::line::{self, Entry};
use crate::{disk, segment};

pub struct Starts {
    older: PathBuf,
    newer: PathBuf,
}

impl Starts {
    pub fn of(ledger: &Ledger) -> Self {
        let [older, newer] = ["starts.old", "starts"].map(|name| ledger.last_seen.with_file_name(name));
        Self { older, newer }
    }

    /// Appends a line. The copy is only a second line of defence, so it is not synced.
    pub(crate) fn add(&self, line: &str) -> io::Result<()> {
        if self.newer.metadata().is_ok_and(|found| found.len() > 4 << 20) {
            fs::rename(&self.newer, &self.older)?;
        }
        File::options().append(true).create(true).open(&self.newer)?.write_all(line.as_bytes())
    }

    pub fn read(&self) -> Vec<Entry> {
        let text = [&self.older, &self.newer].map(|file| disk::read(file, segment::MAX_BYTES).unwrap_or_default());
        text.concat().split(|byte| *byte == b'\n').filter_map(|text| Some(line::unseal_alone(text).ok()?.0)).collect()
    }

    /// Removes the copy after a repair has recorded it. If removal fails, a later repair merely asks again.
    pub fn clear(&self) {
        let _ = fs::remove_file(&self.older);
        let _ = fs::remove_file(&self.newer);
    }
}
