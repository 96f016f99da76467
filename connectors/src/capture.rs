//! Holds what a job prints, up to a cap. Past it the middle is dropped, since both ends help to explain a failure.

use std::collections::VecDeque;

use crate::Redactor;

const HALF_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HALF_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(HALF_BYTES);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn is_whole(&self) -> bool {
        self.dropped == 0
    }

    pub fn into_text(mut self, redactor: &Redactor) -> String {
        if self.is_whole() {
            self.head.extend(self.tail);
            return redactor.redact(&self.head);
        }
        // Half a secret on either side of the cut would not be recognised, so those bytes go too.
        let head = redactor.redact(&self.head);
        let tail = redactor.redact(self.tail.make_contiguous());
        let margin = redactor.longest();
        let head = &head[..head.floor_char_boundary(head.len().saturating_sub(margin))];
        let tail = &tail[tail.ceil_char_boundary(margin)..];
        format!("{head}\n[mdos cut {} bytes here]\n{tail}", self.dropped + 2 * margin as u64)
    }
}

/// The line of a log that is most likely to say why its program ended.
pub fn last_error_line(log: &str) -> Option<&str> {
    let mut lines = log.lines().rev().map(str::trim).filter(|line| !line.is_empty());
    // Node ends a stack trace with its version, far below the message.
    match lines.next() {
        Some(line) if line.starts_with("Node.js v") => lines.find(|line| line.contains("Error")),
        last => last,
    }
}
