//! Decodes a file and maps offsets back to its bytes, so that an edit leaves every other byte unchanged.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, WINDOWS_1252};

pub struct Decoded<'a> {
    /// Without the byte order mark, and with the line endings that it had.
    pub text: Cow<'a, str>,
    bytes: &'a [u8],
    encoding: &'static Encoding,
    mark: usize,
    /// Some bytes are not valid in the encoding. `text` has U+FFFD in their place.
    is_damaged: bool,
}

impl<'a> Decoded<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (text, is_damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
        Self { text, bytes, encoding, mark, is_damaged }
    }

    pub fn has_invalid_bytes(&self, span: Range<usize>) -> bool {
        self.is_damaged && self.text.get(span).is_none_or(|text| text.contains(char::REPLACEMENT_CHARACTER))
    }

    /// The text as the contract format defines it: a byte that is not UTF-8 stands for its Windows-1252 character. An
    /// intent's prose is part of its digest, so any other reading would void the approvals of such an intent.
    pub fn contract_text(self) -> Cow<'a, str> {
        if !self.is_damaged || self.encoding != UTF_8 {
            return self.text;
        }
        let chunks = self.bytes[self.mark..].utf8_chunks();
        chunks
            .flat_map(|chunk| [chunk.valid().into(), WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0])
            .collect::<String>()
            .into()
    }

    /// The bytes of `text[span]`, with each edit made. Edits are in order, and do not overlap.
    pub fn edited(&self, span: Range<usize>, edits: &[(Range<usize>, String)]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut from = span.start;
        for (replaced, text) in edits {
            bytes.extend(&self.bytes[self.place(from)..self.place(replaced.start)]);
            bytes.extend(self.encode(text));
            from = replaced.end;
        }
        bytes.extend(&self.bytes[self.place(from)..self.place(span.end)]);
        bytes
    }

    /// The whole file, with `bytes` in place of `text[span]`.
    pub fn with(&self, span: Range<usize>, bytes: &[u8]) -> Vec<u8> {
        [&self.bytes[..self.place(span.start)], bytes, &self.bytes[self.place(span.end)..]].concat()
    }

    pub fn encode(&self, text: &str) -> Vec<u8> {
        if self.encoding == UTF_8 {
            return text.into();
        }
        let order = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        text.encode_utf16().flat_map(order).collect()
    }

    /// Converts an offset in `text` to an offset in the file.
    fn place(&self, at: usize) -> usize {
        if self.encoding != UTF_8 {
            return self.bytes.len().min(self.mark + 2 * self.text[..at].encode_utf16().count());
        } else if !self.is_damaged {
            return self.mark + at;
        }
        // Each invalid sequence, of whatever length, is one U+FFFD in the text.
        let mut in_text = 0;
        let mut in_file = self.mark;
        for chunk in self.bytes[self.mark..].utf8_chunks() {
            if at <= in_text + chunk.valid().len() {
                return in_file + at - in_text;
            }
            in_text += chunk.valid().len() + char::REPLACEMENT_CHARACTER.len_utf8();
            in_file += chunk.valid().len() + chunk.invalid().len();
        }
        self.bytes.len()
    }
}
