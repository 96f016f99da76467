//! A process to run, and how it ended.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use mdos_ledger::text;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The program is sought on the `PATH` in `env`.
    pub command: Vec<String>,
    /// The whole environment: nothing is inherited.
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// A file, not a pipe, so that a program that never reads it blocks nobody.
    pub stdin: Option<PathBuf>,
    /// Whether stdout carries a result. If not, it joins the log.
    pub replies: bool,
    pub grants: Grants,
    pub time: Duration,
}

/// What a job can reach beyond the system's own programs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Readable like the system's folders.
    pub programs: Vec<PathBuf>,
    /// Left out of those folders, for a root that lives in one, such as `/usr/src/app`.
    pub private: Vec<PathBuf>,
}

/// Every process of the job is dead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finished {
    pub exit: Exit,
    /// `None` if there was more than a result may hold.
    pub reply: Option<String>,
    pub log: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut(Duration),
    /// The cycle had it killed.
    Stopped,
    /// None of it ran.
    NotStarted(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut(time) => {
                write!(f, "timed out after {} (`budget.time`)", text::duration(time.as_millis() as u64))
            }
            Self::Stopped => write!(f, "was told to stop"),
            Self::NotStarted(cause) => write!(f, "could not start: {cause}"),
        }
    }
}
