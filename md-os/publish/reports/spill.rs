//! Keeps the outcomes that a fold drops from memory in a scratch file, since their pages need the final state.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use jiff::civil::Date;
use mdos_ledger::chain::{End, Ledger};
use mdos_ledger::state::{Day, Outcome, State};

#[derive(Default)]
pub struct Spill {
    file: Option<File>,
    length: u64,
    /// For each day, the offset and the length of each batch in the file.
    batches: BTreeMap<Date, Vec<(u64, usize)>>,
}

impl Spill {
    /// Folds a ledger from its first entry to `last`, without using any cache.
    pub fn fold(ledger: &Ledger, last: Option<u64>) -> Result<(State, Self, End)> {
        let mut state = State::default();
        let mut spill = Self::default();
        let mut spilled = Ok(());
        let end = ledger.read(|entry, _| {
            if last.is_none_or(|last| entry.head.seq <= last) && spilled.is_ok() {
                state.apply(entry);
                spilled = state
                    .drop_old_outcomes()
                    .iter()
                    .try_for_each(|(date, outcomes)| spill.put(ledger, *date, outcomes));
            }
        })?;
        spilled.context("cannot write a scratch file; set `TMPDIR` to a folder with room").map(|()| (state, spill, end))
    }

    fn put(&mut self, ledger: &Ledger, date: Date, outcomes: &[Outcome]) -> io::Result<()> {
        let bytes = borsh::to_vec(outcomes)?;
        let new = || tempfile::tempfile().or_else(|_| tempfile::tempfile_in(ledger.last_seen.with_file_name("")));
        let file = self.file.take().map_or_else(new, Ok)?;
        self.file.insert(file).write_all(&bytes)?;
        self.batches.entry(date).or_default().push((self.length, bytes.len()));
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Returns `day` with its spilled outcomes put back.
    pub(super) fn whole(&self, date: Date, day: &Day) -> io::Result<Day> {
        let mut outcomes = Vec::new();
        for (file, &(offset, length)) in self.file.iter().cycle().zip(self.batches.get(&date).into_iter().flatten()) {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset)?;
            outcomes.extend(borsh::from_slice::<Vec<Outcome>>(&bytes)?);
        }
        outcomes.extend_from_slice(&day.outcomes);
        Ok(Day { shed: 0, outcomes, ..day.clone() })
    }
}
