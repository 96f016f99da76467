//! Turns a file's bytes into text, so that the way it was saved changes nothing after this point.

use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use mdos_ledger::disk;

use crate::diagnostic::{Diagnostic, Fault, fault};

/// For settings, intents, policies, manifests and schemas.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
/// Finding a line costs a pass over the file, and nobody reads further than this.
const MAX_DIAGNOSTICS: usize = 20;

pub struct Source {
    pub name: String,
    /// With `\n` for every line ending, and no byte order mark.
    pub text: String,
}

impl Source {
    pub fn read(path: &Path, name: &str) -> Result<Self, Diagnostic> {
        let bytes = disk::read(path, MAX_FILE_BYTES).map_err(|error| unreadable(name, &error))?;
        Self::decode(name, &bytes)
    }

    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let (text, damaged) = lossy(bytes);
        let source = Self { name: name.to_owned(), text };
        // Guessing a code page could change a script or a path without a word.
        match source.text.find(|c| c == '\0' || (damaged && c == char::REPLACEMENT_CHARACTER)) {
            Some(at) => Err(source.explain(fault(&(at..at + 3), "the file is not UTF-8 text", "save it as UTF-8"))),
            None => Ok(source),
        }
    }

    pub fn explain(&self, fault: Fault) -> Diagnostic {
        Diagnostic::at(&self.name, &self.text, fault)
    }

    pub fn explain_all(&self, mut faults: Vec<Fault>) -> Vec<Diagnostic> {
        faults.sort_by_key(|fault| fault.span.start);
        faults.into_iter().take(MAX_DIAGNOSTICS).map(|fault| self.explain(fault)).collect()
    }
}

/// The text, and whether any bytes had to be replaced.
pub fn lossy(bytes: &[u8]) -> (String, bool) {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
    (if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() }, damaged)
}

pub fn unreadable(name: &str, error: &std::io::Error) -> Diagnostic {
    let fix = if error.kind() == std::io::ErrorKind::FileTooLarge {
        "make it smaller"
    } else {
        "make it readable, or move it away"
    };
    Diagnostic::new(name, format!("it cannot be read: {error}"), fix)
}
