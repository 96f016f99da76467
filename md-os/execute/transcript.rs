//! What a job's processes leave behind besides its outputs, and the file that keeps its log.

use std::fs;

use mdos_decide::usage::UsageReport;
use mdos_ledger::disk;
use std::collections::BTreeSet;

use mdos_ledger::event::{Connections, Event, Memo, Refusal, ToolSeen};

use super::JobRunner;

const MAX_LOG_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Transcript {
    /// Secrets are already redacted.
    pub log: String,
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

impl JobRunner<'_> {
    /// Loads the attempt's earlier log, so that new output is added to the same file.
    pub fn load_log(&mut self) {
        let earlier = disk::read(&self.layout().ledger.logs().join(self.log_file()), MAX_LOG_BYTES).unwrap_or_default();
        self.transcript.log = String::from_utf8_lossy(&earlier).into_owned();
    }

    /// `None` if there is nothing in the log.
    pub fn log_name(&self) -> Option<String> {
        (!self.transcript.log.is_empty()).then(|| self.log_file())
    }

    /// Writes the log. Errors are ignored, since no outcome depends on the log.
    pub fn save_log(&self) {
        let folder = self.layout().ledger.logs();
        if let Some(name) = self.log_name() {
            let _ = fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), &self.transcript.log));
        }
    }

    fn log_file(&self) -> String {
        format!("{}-{}.log", self.job.due.operation, self.job.attempt.number)
    }
}
