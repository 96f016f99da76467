//! A process to run, and how it ended.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use mdos_ledger::{Endpoint, text};
use serde::{Deserialize, Serialize};

use crate::{LogFile, PrivateTmp};

/// Not `Debug`, since it holds secrets.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The program is sought on the `PATH` in `env`.
    pub command: Vec<String>,
    /// The whole environment: nothing is inherited.
    pub env: BTreeMap<String, String>,
    /// Further variables, whose values are redacted from everything that the job prints.
    pub secrets: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// A file, not a pipe, so that mdos does not block if the program never reads it.
    pub stdin: Option<PathBuf>,
    /// Whether stdout carries a result. If not, it joins the log.
    pub replies: bool,
    /// `None` if the job is unconfined.
    pub grants: Option<Grants>,
    pub time: Duration,
    pub ram_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub max_processes: u64,
    pub logging: Logging,
}

/// What becomes of a job's output while it runs.
#[derive(Serialize, Deserialize)]
pub struct Logging {
    /// `None` if the log is only returned at the end.
    pub file: Option<LogFile>,
    /// The line that comes before the job's first output in the file.
    pub heading: String,
    /// Long paths, each with the text that the log shows for it.
    pub short_paths: Vec<(String, String)>,
}

/// What all the confined jobs of one supervisor share: its namespaces and its seccomp filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Profile {
    pub namespaces: bool,
    pub open_network: bool,
    pub sees_processes: bool,
    /// The supervisor answers the opening of `/etc/hosts`, since nothing can be mounted there.
    pub serves_hosts: bool,
    /// The supervisor notes each file that a job is refused.
    pub traces: bool,
}

impl Profile {
    pub fn has_own_network(self) -> bool {
        self.namespaces && !self.open_network
    }

    pub fn has_own_pids(self) -> bool {
        self.namespaces && !self.sees_processes
    }

    /// Whether jobs are in the machine's network, and only the supervisor keeps them to their hosts.
    pub fn is_routed(self) -> bool {
        !self.namespaces && !self.open_network
    }
}

/// What a job can reach beyond the system's own programs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Unix sockets, or folders of them.
    pub sockets: Vec<PathBuf>,
    /// Readable like the system's folders.
    pub programs: Vec<PathBuf>,
    /// Paths left out of the system and program folders, for a root that lives in one, such as `/usr/src/app`.
    pub private: Vec<PathBuf>,
    /// The folder that holds every job's stage and `HOME`. A read grant above it shows its names but no content.
    pub jobs: PathBuf,
    /// The folder that holds the job's working directory, `HOME` and `TMPDIR`.
    pub stage: PathBuf,
    /// The job's `TMPDIR`, which is also its `/dev/shm`.
    pub scratch: PathBuf,
    pub tmp: Option<PrivateTmp>,
    /// The job's `/etc/hosts`.
    pub hosts: Option<PathBuf>,
    /// What the broker sends first on each connection to a proxy that other programs can reach too.
    pub proxy_token: Option<mdos_ledger::Digest>,
    /// The job is a built-in connector, so it may execute the mdos binary, wherever that is installed.
    pub runs_mdos: bool,
}

/// The result of a job, once all its processes are dead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finished {
    pub exit: Exit,
    /// The job's stdout. `None` if it exceeded the size limit.
    pub reply: Option<String>,
    pub log: String,
    pub leftovers: Leftovers,
    /// What the sandbox refused, and how often.
    pub blocked: Vec<(Blocked, u64)>,
}

/// Something that a job tried to reach and was not granted. Only connections are noted unless the job is traced.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Blocked {
    /// A host, with its port if the job got as far as naming one.
    Network(Endpoint),
    Socket(String),
    Read(String),
    Write(String),
    /// A file that is not in the job's working directory, by its path from there.
    Missing(String),
    Processes,
}

/// The processes that were still running when a job exited with 0, and were killed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Leftovers {
    pub count: u32,
    /// The name of a process that was still doing the job's work, as after `&`. Daemons and `sleep` do not count.
    pub at_work: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut(Duration),
    OutOfMemory(u64),
    /// The model gateway refused a call, or the job had too many processes or too large a stage. Holds the limit, in words.
    OverBudget(String),
    /// The cycle asked for the job to be killed.
    Stopped,
    /// The program could not be started.
    NotStarted(String),
}

impl Finished {
    pub fn bare(exit: Exit) -> Self {
        Self { exit, reply: None, log: String::new(), leftovers: Leftovers::default(), blocked: Vec::new() }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut(time) => {
                write!(f, "timed out after {} (`budget.time`)", text::duration(time.as_millis() as u64))
            }
            Self::OutOfMemory(limit) => {
                write!(f, "was killed for using more than {} (`budget.ram`)", text::size(*limit))
            }
            Self::OverBudget(limit) => write!(f, "was stopped, as it had used {limit}"),
            Self::Stopped => write!(f, "was told to stop"),
            Self::NotStarted(cause) => write!(f, "could not start: {cause}"),
        }
    }
}
