//! A file's bytes as text, and the way back, so that an edit can leave every other byte as it was.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, WINDOWS_1252};

pub struct Decoded<'a> {
    /// Without the byte order mark, and with the line endings that it had.
    pub text: Cow<'a, str>,
    bytes: &'a [u8],
    encoding: &'static Encoding,
    mark: usize,
    /// The offset in `text` of each character whose bytes were not valid. In UTF-8 they are shown as Windows-1252.
    guessed: Vec<usize>,
}

impl<'a> Decoded<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let ((mut text, damaged), mut guessed) = (encoding.decode_without_bom_handling(&bytes[mark..]), Vec::new());
        if damaged && encoding == UTF_8 {
            let mut shown = String::new();
            for chunk in bytes[mark..].utf8_chunks() {
                shown += chunk.valid();
                for c in WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0.chars() {
                    guessed.push(shown.len());
                    shown.push(c);
                }
            }
            text = shown.into();
        } else if damaged {
            guessed.extend(text.match_indices(char::REPLACEMENT_CHARACTER).map(|(at, _)| at));
        }
        Self { text, bytes, encoding, mark, guessed }
    }

    pub fn has_guess(&self, span: &Range<usize>) -> bool {
        self.guessed.get(self.guessed.partition_point(|&at| at < span.start)).is_some_and(|&at| at < span.end)
    }

    /// The bytes of `text[span]`, with each edit made. Edits are in order, and do not overlap.
    pub fn edited(&self, span: Range<usize>, edits: &[(Range<usize>, String)]) -> Vec<u8> {
        let (mut bytes, mut from) = (Vec::new(), span.start);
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

    /// From an offset in the text to one in the file.
    fn place(&self, at: usize) -> usize {
        let length = if self.encoding == UTF_8 {
            let guesses = self.guessed.iter().take_while(|&&guess| guess < at);
            at - guesses.map(|&guess| self.text.ceil_char_boundary(guess + 1) - guess - 1).sum::<usize>()
        } else {
            2 * self.text[..at].encode_utf16().count()
        };
        self.bytes.len().min(self.mark + length)
    }
}
