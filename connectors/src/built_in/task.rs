//! The request to a built-in connector, and its helpers for the stage and the network.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use mdos_ledger::event::{Amount, Basis, Params};
use mdos_ledger::{Digest, Endpoint, WorkPath, disk, text};
use mdos_workspace::built_in::{NamedFile, Secrets};
use mdos_workspace::document;
use mdos_workspace::models::Model;
use mdos_workspace::schema::Schema;
use serde::{Deserialize, Serialize};

use super::Question;
use crate::failure::Failure;
use crate::web::{Bounds, Client};

/// The request. It passes between two processes of the same binary, so it is not part of the public protocol.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub connector: String,
    /// The connector's settings type, serialized as JSON.
    pub with: serde_json::Value,
    pub prose: String,
    pub idempotency_key: String,
    /// The job is safe to repeat: its effect is not `write`, or it is idempotent.
    pub is_repeatable: bool,
    pub params: Params,
    /// In the order in which the intent names them.
    pub inputs: Vec<Input>,
    pub personas: Vec<WorkPath>,
    /// The text of the context pack.
    pub context: Option<String>,
    /// One turn of a conversation, in place of the prose and the output.
    pub question: Option<Question>,
    /// The intent's `inputs` have globs but match no file, and there is no context pack.
    pub lacks_inputs: bool,
    pub outputs: Vec<Wanted>,
    /// The paths and globs that the job may change.
    pub edits: Vec<String>,
    /// The current folder is a clone, whose changes become a branch.
    pub has_repo: bool,
    pub allowed: Allowed,
    /// The granted hosts, or `None` if the job may reach any host.
    pub hosts: Option<Vec<Endpoint>>,
    /// The names of the environment variables that hold secrets.
    pub secrets: Vec<String>,
    /// The entries of `needs.models`, in their order there. The environment has the gateway's address.
    pub models: Vec<(String, Model)>,
    /// The server or the agent to start.
    pub command: Vec<String>,
    /// The intent's `env`. Only an agent gets it, since a variable such as `LD_PRELOAD` can load code into a program.
    pub env: BTreeMap<String, String>,
    /// The digests of the tool definitions that may be called. If empty, the tool is not pinned yet and any may be.
    pub pins: Vec<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub path: WorkPath,
    pub basis: Basis,
}

#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub path: WorkPath,
    pub tree: bool,
    pub schema: Option<Schema>,
}

#[derive(Serialize, Deserialize)]
pub struct Allowed {
    pub time: Duration,
    pub output_bytes: Option<u64>,
    pub tokens: Option<u64>,
    pub calls: Option<u64>,
    pub cost: Option<Amount>,
}

/// A running task, with its secrets and its deadline.
pub struct Work {
    pub task: Task,
    pub secrets: Secrets,
    /// A little before the supervisor's deadline, so that the connector has time to report what went wrong.
    pub deadline: Instant,
}

impl Work {
    pub fn new(task: Task) -> Self {
        let secrets = task.secrets.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect();
        let time = task.allowed.time;
        Self { task, secrets, deadline: Instant::now() + time - (time / 4).min(Duration::from_secs(1)) }
    }

    /// An HTTP client that makes at most `calls` requests.
    pub fn client(&self, tls: ureq::tls::TlsConfig, calls: Option<u64>) -> Result<Client, Failure> {
        Client::new(Bounds { hosts: self.task.hosts.clone(), deadline: self.deadline, calls }, tls)
    }

    /// The task's command, ready to start. From now on this process is closed to its children.
    pub fn command(&self, search_path: Option<&String>) -> Result<Command, Failure> {
        crate::sandbox::keep_private()?;
        let (name, arguments) = self.task.command.split_first().ok_or(io::Error::from(io::ErrorKind::InvalidInput))?;
        let search_path = search_path.cloned().or_else(|| std::env::var("PATH").ok()).unwrap_or_default();
        let mut command = Command::new(crate::supervisor::find_program(name, &search_path)?);
        command.args(arguments);
        Ok(command)
    }

    /// The values `date`, `slot` and `item`, for those that are set.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, String)> {
        let value = |name: &str| std::env::var(format!("MDOS_{}", name.to_uppercase())).ok();
        ["date", "slot", "item"].into_iter().filter_map(move |name| Some((name, value(name)?)))
    }

    /// The facts that a handler is called with, as JSON, or the body of a webhook.
    pub fn event(&self) -> Option<String> {
        std::fs::read_to_string(std::env::var_os("MDOS_EVENT")?).ok()
    }

    /// The text of each input, or `None` for one that is not text.
    pub fn texts(&self, max_bytes: u64) -> Result<Vec<(&Input, Option<String>)>, Failure> {
        let sizes = self.task.inputs.iter().filter_map(|input| input.path.as_ref().metadata().ok());
        if sizes.map(|metadata| metadata.len()).sum::<u64>() > max_bytes {
            return Err(Failure::permanent(format!("its inputs are larger than {}", text::size(max_bytes))));
        }
        self.task.inputs.iter().map(|input| Ok((input, document::text(&read(&input.path, max_bytes)?)))).collect()
    }
}

impl Wanted {
    pub fn ending(&self) -> String {
        ending(&self.path)
    }
}

/// The extension of `path`, in lower case and without the dot.
pub(super) fn ending(path: impl AsRef<std::path::Path>) -> String {
    path.as_ref().extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(super) fn locate(file: &NamedFile) -> Result<PathBuf, Failure> {
    match file {
        NamedFile::Input(path) => Ok(path.as_ref().to_owned()),
        NamedFile::Event => std::env::var_os("MDOS_EVENT").map(PathBuf::from).ok_or_else(|| {
            Failure::permanent("there is no `$MDOS_EVENT`, since this run is neither a handler's nor a webhook's")
        }),
    }
}

pub(super) fn read(path: impl AsRef<std::path::Path>, max_bytes: u64) -> io::Result<Vec<u8>> {
    disk::read(path.as_ref(), max_bytes).map_err(|error| disk::failed("read", path.as_ref(), &error))
}

pub(super) fn write(path: &WorkPath, content: impl AsRef<[u8]>) -> io::Result<()> {
    std::fs::write(path, content).map_err(|error| disk::failed("write", path.as_ref(), &error))
}

/// Adds a final newline if non-empty text lacks one.
pub(super) fn with_newline(mut text: String) -> String {
    text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
    text
}

/// For a child that could not be started, and so has done nothing.
pub(super) fn unstarted(command: &Command, error: io::Error) -> Failure {
    Failure::permanent(crate::supervisor::unstarted(command.get_program().as_ref(), &error))
}
