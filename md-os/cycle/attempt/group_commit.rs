//! Group commit: in a long queue, one sync makes both the end of one attempt and the start of the next durable.
//!
//! An attempt frees its slot as soon as its job is over, so that the next attempt can be staged meanwhile. The next
//! start is recorded only after the first attempt's end, so the ledger never shows more than `jobs` running.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use mdos_connectors::supervisor::Supervisors;
use mdos_ledger::disk;

/// How long an end waits for the next start to sync it.
const MAX_WAIT: Duration = Duration::from_millis(2);

/// One half of a link between an attempt and its successor. Each side learns when the other drops its half.
pub struct HandOff {
    own: Sender<Infallible>,
    other: Receiver<Infallible>,
}

/// An attempt's place among the `jobs` that may run at once.
pub struct Slot<'a> {
    /// The link to the attempt that had this slot before, if that may not have recorded its end yet.
    pub predecessor: Option<HandOff>,
    /// Gives the slot and the supervisors to the next attempt. `None` if group commit is off.
    pub free: &'a dyn Fn(&mut Supervisors) -> Option<HandOff>,
}

impl Slot<'_> {
    /// Waits until the predecessor's end is in the journal. The predecessor then waits until the result is dropped.
    pub(super) fn wait_for_predecessor(&mut self) -> Option<HandOff> {
        let predecessor = self.predecessor.take()?;
        let _ = predecessor.other.recv();
        Some(predecessor)
    }
}

/// An attempt that never starts still waits for its predecessor's end, so that the slot is free when it is passed on.
impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.wait_for_predecessor();
    }
}

impl HandOff {
    pub fn pair() -> (Self, Self) {
        let (first, from_first) = channel();
        let (second, from_second) = channel();
        (Self { own: first, other: from_second }, Self { own: second, other: from_first })
    }

    /// Lets the successor record its start, and waits a moment for that.
    pub(super) fn let_successor_start(self) {
        drop(self.own);
        let _ = self.other.recv_timeout(disk::group_commit_wait(MAX_WAIT));
    }
}
