//! Why a block or a connector did not succeed.

use std::{fmt, io};

use mdos_connectors::protocol::ProtocolError;
use mdos_connectors::{Exit, Finished, last_error_line};
use mdos_ledger::event::ConnectionOutcome;
use mdos_ledger::text::clip;
use mdos_ledger::{Code, Reason};

use super::JobRunner;
use crate::observe::search_path;

/// What a shell exits with when it finds no such program.
pub(super) const NOT_FOUND: i32 = 127;
const OFFLINE_SIGNS: [&str; 4] = ["resolve host", "name resolution", "network is unreachable", "eai_again"];
const BLOCKED_SIGNS: [&str; 3] = ["permission denied", "no such file", "read-only file system"];

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{subject} {end}")]
    Process { subject: String, end: ProcessEnd },
    /// The supervisor or the stage has failed, and not the job.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("there is nothing to run")]
    NothingToRun,
    #[error("it had nothing to do")]
    NothingToDo,
    #[error("the connector `{connector}` broke the protocol: {cause}")]
    ProtocolBroken { connector: String, cause: ProtocolError },
    #[error("the connector `{connector}` {report}{}", .message.as_ref().map(|message| format!(": {message}")).unwrap_or_default())]
    Connector { connector: String, report: ConnectorReport, message: Option<String> },
    #[error("the tool `{tool}` of `{server}` has changed since it was pinned, and was not called")]
    ToolChanged { server: String, tool: String },
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum ConnectorReport {
    #[error("had nothing to do")]
    Skip,
    #[error("failed")]
    Failed,
    #[error("cannot tell whether it worked")]
    Unknown,
}

/// How a process ended, with the line of its log that says why.
#[derive(Debug)]
pub struct ProcessEnd {
    pub exit: Exit,
    last_line: Option<String>,
    hint: Option<Hint>,
}

/// A guess at why a process failed in the sandbox. It changes only the message.
#[derive(Debug, thiserror::Error)]
enum Hint {
    #[error("a job reaches only the hosts in `needs.network`")]
    Offline,
    #[error("mdos looked in {0}; add other folders to `tools` in mdos.yaml")]
    ProgramNotFound(String),
    #[error("each block has a `HOME` of its own; yours is `$MDOS_USER_HOME`")]
    OwnHome,
    #[error("a job sees only its `inputs` and `needs`; `mdos run --trace` says what it was refused")]
    PathBlocked,
    #[error("{0}")]
    Provider(String),
}

impl From<Failure> for Reason {
    fn from(failure: Failure) -> Self {
        let code = match &failure {
            Failure::Process { end, .. } => end.code(),
            Failure::Io(_) => Code::Interrupted,
            Failure::NothingToRun => Code::NotStarted,
            Failure::NothingToDo | Failure::Connector { report: ConnectorReport::Skip, .. } => Code::NothingToDo,
            Failure::Connector { report: ConnectorReport::Failed, .. } => Code::ConnectorFailed,
            Failure::Connector { report: ConnectorReport::Unknown, .. } => Code::ConnectorUnsure,
            Failure::ProtocolBroken { .. } => Code::ProtocolBroken,
            Failure::ToolChanged { .. } => Code::ToolChanged,
        };
        Self::new(code, failure)
    }
}

impl ProcessEnd {
    /// An end without any of the process's output.
    pub(super) fn bare(exit: Exit) -> Self {
        Self { exit, last_line: None, hint: None }
    }

    pub(super) fn of(self, subject: impl ToString) -> Failure {
        Failure::Process { subject: subject.to_string(), end: self }
    }

    fn code(&self) -> Code {
        match self.exit {
            Exit::Code(_) => Code::ExitCode,
            Exit::Signal(_) => Code::Killed,
            Exit::TimedOut(_) => Code::TimedOut,
            Exit::OutOfMemory(_) => Code::OutOfMemory,
            Exit::OverBudget(_) => Code::OverBudget,
            Exit::Stopped => Code::Interrupted,
            Exit::NotStarted(_) => Code::NotStarted,
        }
    }
}

impl fmt::Display for ProcessEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.exit)?;
        self.last_line.iter().try_for_each(|line| write!(f, ": {line}"))?;
        self.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}

impl JobRunner<'_> {
    pub(super) fn end_of(&self, finished: &Finished) -> ProcessEnd {
        if matches!(finished.exit, Exit::OverBudget(_)) {
            return ProcessEnd::bare(finished.exit.clone());
        }
        let last_line = last_error_line(&finished.log);
        let last_line = last_line.as_deref();
        let mentions =
            |signs: &[&str]| last_line.is_some_and(|line| signs.iter().any(|sign| line.to_lowercase().contains(sign)));
        let hint = match self.transcript.connections.iter().find(|made| made.outcome != ConnectionOutcome::Connected) {
            // That is added to the reason, whatever its kind.
            Some(_) => None,
            None if mentions(&OFFLINE_SIGNS) => Some(Hint::Offline),
            None if finished.exit == Exit::Code(NOT_FOUND) => {
                Some(Hint::ProgramNotFound(search_path(self.layout(), &self.job.due.intent)))
            }
            None if last_line.is_some_and(|line| line.contains("$HOME")) => Some(Hint::OwnHome),
            // A trace lists what was blocked, so it needs no guess.
            None if self.job.due.occasion.trace => None,
            None => mentions(&BLOCKED_SIGNS).then_some(Hint::PathBlocked),
        };
        let hint = self.meter.as_ref().and_then(|meter| meter.last_failure()).map(Hint::Provider).or(hint);
        ProcessEnd { exit: finished.exit.clone(), last_line: last_line.map(|line| clip(line, 300)), hint }
    }
}
