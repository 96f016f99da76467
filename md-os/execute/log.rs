//! The log of an attempt. Errors in writing it are ignored, since no outcome depends on it.

use mdos_connectors::LogFile;

use super::JobRunner;

/// Secrets are already redacted.
pub enum Log {
    /// The attempt has no entry in the ledger yet, and may never get one.
    InMemory(String),
    /// Supervisors add to the file while the job runs.
    Live(LogFile),
}

impl Default for Log {
    fn default() -> Self {
        Self::InMemory(String::new())
    }
}

impl Log {
    pub fn file(&self) -> Option<&LogFile> {
        if let Self::Live(file) = self { Some(file) } else { None }
    }

    pub fn append(&mut self, text: &str) {
        match self {
            Self::InMemory(held) => *held += text,
            Self::Live(file) => drop(file.append(text)),
        }
    }

    /// Adds the text so far to `file`, where all further text goes too.
    pub fn write_to(&mut self, file: LogFile) {
        if let Self::InMemory(text) = self {
            let _ = file.append(text);
            *self = Self::Live(file);
        }
    }

    /// The text of a log that is complete.
    pub fn into_text(self) -> String {
        match self {
            Self::InMemory(text) => text,
            Self::Live(file) => {
                let _ = file.shorten();
                file.read(0, usize::MAX).unwrap_or_default().text
            }
        }
    }
}

impl JobRunner<'_> {
    pub fn log_file(&self) -> LogFile {
        LogFile::of(&self.layout().ledger, &self.job.due.operation, self.job.attempt.number)
    }

    /// From now on, the log is written to the attempt's file as the job prints it.
    pub fn start_live_log(&mut self) {
        let file = self.log_file();
        self.transcript.log.write_to(file);
    }

    /// `None` if there is nothing in the log.
    pub fn log_name(&self) -> Option<String> {
        let has_text = match &self.transcript.log {
            Log::InMemory(text) => !text.is_empty(),
            Log::Live(file) => file.exists(),
        };
        has_text.then(|| LogFile::name(&self.job.due.operation, self.job.attempt.number))
    }

    /// Leaves the log in its file, cut to its final size.
    pub fn save_log(&mut self) {
        self.start_live_log();
        let _ = self.log_file().shorten();
    }
}
