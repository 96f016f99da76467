//! Holds what a job prints, up to a cap. Past it the middle is dropped, since both ends help to explain a failure.

use std::collections::VecDeque;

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

    pub fn into_text(mut self) -> String {
        if !self.is_whole() {
            self.head.extend(format!("\n[mdos cut {} bytes here]\n", self.dropped).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}
