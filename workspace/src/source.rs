//! Turns a file's bytes into text, so that the way it was saved changes nothing after this point.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use mdos_ledger::disk;

use crate::diagnostic::{Diagnostic, Fault, fault};
use crate::encoding::Decoded;
use crate::overlay::Overlay;

/// The size limit of settings, intents, policies, manifests and schemas.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
/// The most diagnostics for one file. Each costs a pass over the file, and nobody reads more.
const MAX_DIAGNOSTICS: usize = 20;

pub struct Source {
    pub name: String,
    /// With `\n` for every line ending, and no byte order mark.
    pub text: String,
    /// The file has bytes that are invalid in its encoding.
    is_damaged: bool,
}

impl Source {
    pub fn read(overlay: &Overlay, path: &Path, name: &str) -> Result<Self, Diagnostic> {
        let bytes = overlay.read(path, MAX_FILE_BYTES).map_err(|error| unreadable(name, &error))?;
        Self::decode(name, &bytes)
    }

    /// Decodes bytes that were already read, with the same size limit as [`Self::read`].
    pub fn limited(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        disk::within(bytes.len() as u64, MAX_FILE_BYTES).map_err(|error| unreadable(name, &error))?;
        Self::decode(name, bytes)
    }

    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let decoded = Decoded::new(bytes);
        let is_damaged = decoded.has_invalid_bytes(0..decoded.text.len());
        let source = Self { name: name.to_owned(), text: with_line_feeds(decoded.contract_text()), is_damaged };
        source.text.find('\0').map(|at| source.explain(not_text(at))).map_or(Ok(source), Err)
    }

    /// A fault if the file has invalid bytes and `span` has non-ASCII text. Invalid bytes are harmless in prose, but
    /// could silently change a script or a path.
    pub fn invalid_bytes_in(&self, span: Range<usize>) -> Option<Fault> {
        let text = self.text.get(span.clone()).filter(|_| self.is_damaged)?;
        text.find(|c: char| !c.is_ascii() && !c.is_whitespace()).map(|at| not_text(span.start + at))
    }

    /// Applies [`Self::invalid_bytes_in`] to the whole file, for a file that has no prose.
    pub fn require_valid_encoding(self) -> Result<Self, Diagnostic> {
        self.invalid_bytes_in(0..self.text.len()).map(|fault| self.explain(fault)).map_or(Ok(self), Err)
    }

    pub fn explain(&self, fault: Fault) -> Diagnostic {
        Diagnostic::at(&self.name, &self.text, fault)
    }

    pub fn explain_all(&self, mut faults: Vec<Fault>) -> Vec<Diagnostic> {
        faults.sort_by_key(|fault| fault.span.start);
        faults.into_iter().take(MAX_DIAGNOSTICS).map(|fault| self.explain(fault)).collect()
    }
}

pub fn not_text(at: usize) -> Fault {
    fault(&(at..at + 3), "the file is not UTF-8 text", "save it as UTF-8")
}

/// The text, with U+FFFD in place of invalid bytes.
pub fn lossy(bytes: &[u8]) -> String {
    with_line_feeds(Decoded::new(bytes).text)
}

fn with_line_feeds(text: Cow<'_, str>) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() }
}

pub fn unreadable(name: &str, error: &std::io::Error) -> Diagnostic {
    let fix = if error.kind() == std::io::ErrorKind::FileTooLarge {
        "make it smaller"
    } else {
        "make it readable, or move it away"
    };
    Diagnostic::new(name, format!("it cannot be read: {error}"), fix)
}
