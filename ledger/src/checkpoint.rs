//! `CHECKPOINT`: a head and its SSH signature. Each hash covers all earlier entries, so only the latest head is signed.

use std::io;

use crate::chain::Ledger;
use crate::disk;
use crate::line::Head;

pub(crate) const MAX_BYTES: u64 = 1 << 16;

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub head: Head,
    pub signature: String,
}

impl Checkpoint {
    /// What is signed: the first line of the file, which is also the text of `HEAD` at that time.
    pub fn message(head: Head) -> String {
        format!("{head}\n")
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (head, signature) = text.split_once('\n')?;
        Some(Self { head: head.parse().ok()?, signature: signature.replace('\r', "") })
    }

    /// Writes the checkpoint, whose head must already be durable. If a power cut restores the previous checkpoint, the
    /// next cycle signs again.
    pub fn store(&self, ledger: &Ledger) -> io::Result<()> {
        disk::replace(&ledger.checkpoint_file(), (Self::message(self.head) + &self.signature).as_bytes())
    }
}
