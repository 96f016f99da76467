//! What a job's processes leave behind besides its outputs.

use std::collections::BTreeSet;

use mdos_decide::usage::UsageReport;
use mdos_ledger::event::{Connections, Event, Memo, Refusal, ToolSeen};

use super::log::Log;

#[derive(Default)]
pub struct Transcript {
    pub log: Log,
    pub connections: Vec<Connections>,
    /// What a traced job was refused, apart from connections.
    pub refusals: BTreeSet<Refusal>,
    /// A block was killed because mdos was told to stop, or a person cancelled it.
    pub was_stopped: bool,
    /// The name of a process that was still at work when the job exited.
    pub unfinished: Option<String>,
    pub reporting: UsageReport,
    pub tool: Option<PinUpdate>,
    /// The job's new memory entries, once they are read back.
    pub memos: Vec<Memo>,
}

/// The definition of the MCP tool that a job calls, if it is not the one pinned in the ledger.
pub enum PinUpdate {
    /// The tool was called with this definition, which becomes its pin.
    Pinned(ToolSeen),
    /// The definition differs from the pin, so the tool was not called.
    Changed(ToolSeen),
}

impl PinUpdate {
    pub fn event(self) -> Event {
        match self {
            Self::Pinned(seen) => Event::ToolPinned(seen),
            Self::Changed(seen) => Event::ToolChanged(seen),
        }
    }
}
