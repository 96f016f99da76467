//! Holds what a job prints, up to a cap. Past it the middle is dropped, since both ends help to explain a failure.

use std::collections::VecDeque;

use crate::log::{HALF_BYTES, cut_marker};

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

    pub fn into_bytes(mut self) -> Vec<u8> {
        if !self.is_whole() {
            self.head.extend(cut_marker(self.dropped).bytes());
        }
        self.head.extend(self.tail);
        self.head
    }
}
