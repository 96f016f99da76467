//! The file that holds an attempt's log. It grows while the job runs, and others can follow it meanwhile.
//!
//! A long log loses its middle: it keeps its first [`HALF_BYTES`], a marker of fixed size, and its end. A reader's
//! position counts the bytes that were cut too, so it stays valid when the file is shortened.
#![expect(clippy::disallowed_methods, reason = "no outcome depends on a log")]

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use mdos_ledger::chain::Ledger;
use mdos_ledger::{OperationId, disk};
use serde::{Deserialize, Serialize};

pub(crate) const HALF_BYTES: usize = 512 << 10;
const MARKER_BYTES: usize = 64;
/// While its job runs, a log is shortened only at this size, so that it is seldom rewritten.
const MAX_GROWING_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogFile(pub PathBuf);

/// A stretch of a log, between two positions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogPiece {
    pub from: u64,
    pub to: u64,
    pub text: String,
}

/// An open log, with the number of bytes that have been cut from it.
struct Opened {
    file: File,
    length: usize,
    cut: Option<u64>,
}

pub(crate) fn cut_marker(bytes: u64) -> String {
    format!("\n{:<62}\n", format!("[mdos cut {bytes} bytes here]"))
}

/// The length of `bytes` without an unfinished UTF-8 character at its end.
pub(crate) fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..]).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}

impl LogFile {
    pub fn name(operation: &OperationId, attempt: u32) -> String {
        format!("{operation}-{attempt}.log")
    }

    pub fn of(ledger: &Ledger, operation: &OperationId, attempt: u32) -> Self {
        Self(ledger.logs().join(Self::name(operation, attempt)))
    }

    pub fn exists(&self) -> bool {
        self.0.is_file()
    }

    /// The file is made by the first text, so a silent job leaves none.
    pub fn append(&self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let open = || File::options().append(true).create(true).open(&self.0);
        let mut file = open().or_else(|_| self.make_folder().and_then(|()| open()))?;
        file.write_all(text.as_bytes())?;
        if file.metadata()?.len() > MAX_GROWING_BYTES as u64 { self.shorten() } else { Ok(()) }
    }

    /// Adds a line ending if the last line has none.
    pub fn end_line(&self) -> io::Result<()> {
        match self.open()? {
            Some(log) if log.length > 0 && log.bytes(log.length - 1, 1)? != b"\n" => self.append("\n"),
            _ => Ok(()),
        }
    }

    /// Replaces the whole log in one step, so that no reader sees a part of it.
    pub fn replace(&self, content: &[u8]) -> io::Result<()> {
        let draft = disk::temp_path_of(&self.0);
        self.make_folder()?;
        fs::write(&draft, content).and_then(|()| fs::rename(draft, &self.0))
    }

    /// Cuts the middle out of a log that is longer than about 1 MiB.
    pub fn shorten(&self) -> io::Result<()> {
        let Some(log) = self.open()?.filter(|log| log.length > 2 * HALF_BYTES + MARKER_BYTES) else { return Ok(()) };
        let mut head = log.bytes(0, HALF_BYTES)?;
        let mut tail = log.bytes(log.length - HALF_BYTES, HALF_BYTES)?;
        // Spaces take the place of a character that is cut in two, so that both halves keep their size.
        let whole = whole_characters(&head);
        head[whole..].fill(b' ');
        tail.iter_mut().take(3).take_while(|byte| **byte & 0xc0 == 0x80).for_each(|byte| *byte = b' ');
        let cut = log.position(log.length).saturating_sub(2 * HALF_BYTES as u64);
        self.replace(&[head, cut_marker(cut).into_bytes(), tail].concat())
    }

    /// The position of the log's end.
    pub fn end(&self) -> io::Result<u64> {
        Ok(self.open()?.map_or(0, |log| log.position(log.length)))
    }

    /// The text from the position `from`, or about `max_bytes` of it. A log that does not exist is empty.
    pub fn read(&self, from: u64, max_bytes: usize) -> io::Result<LogPiece> {
        let Some(log) = self.open()? else { return Ok(LogPiece { from, to: from, text: String::new() }) };
        let start = log.offset(from).min(log.length);
        let mut end = log.length.min(start + max_bytes.min(2 * MAX_GROWING_BYTES));
        if log.cut.is_some() && end > HALF_BYTES {
            end = end.max(HALF_BYTES + MARKER_BYTES);
        }
        let bytes = log.bytes(start, end - start)?;
        let bytes = &bytes[..whole_characters(&bytes)];
        let to = log.position(start + bytes.len()).max(from);
        Ok(LogPiece { from, to, text: String::from_utf8_lossy(bytes).into_owned() })
    }

    fn make_folder(&self) -> io::Result<()> {
        fs::create_dir_all(self.0.parent().unwrap_or(&self.0))
    }

    fn open(&self) -> io::Result<Option<Opened>> {
        let Some((file, metadata)) = disk::optional(disk::open_with_metadata(&self.0))? else { return Ok(None) };
        let mut log = Opened { file, length: metadata.len() as usize, cut: None };
        if log.length >= HALF_BYTES + MARKER_BYTES {
            let marker = String::from_utf8(log.bytes(HALF_BYTES, MARKER_BYTES)?).unwrap_or_default();
            let number = marker.split(' ').nth(2).and_then(|number| number.parse().ok());
            log.cut = number.filter(|number| cut_marker(*number) == marker);
        }
        Ok(Some(log))
    }
}

impl Opened {
    fn bytes(&self, offset: usize, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.file.read_exact_at(&mut bytes, offset as u64).map(|()| bytes)
    }

    fn position(&self, offset: usize) -> u64 {
        match self.cut {
            Some(cut) if offset > HALF_BYTES => cut.saturating_add((offset - MARKER_BYTES) as u64),
            _ => offset as u64,
        }
    }

    /// A position within what was cut gives the offset of the marker.
    fn offset(&self, position: u64) -> usize {
        match self.cut {
            Some(cut) if position.saturating_sub(cut) >= HALF_BYTES as u64 => {
                ((position - cut) as usize).saturating_add(MARKER_BYTES)
            }
            Some(_) => (position as usize).min(HALF_BYTES),
            None => position as usize,
        }
    }
}
