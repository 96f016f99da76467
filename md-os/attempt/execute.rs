//! Runs the blocks and the connector of an attempt, and reads what they claim.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use mdos_connectors::protocol::{self, Reply, Status};
use mdos_connectors::warden::Wardens;
use mdos_connectors::{Exit, Finished, Redactor, last_words};
use mdos_ledger::event::{Connections, Event, Memo, Passage, Run};
use mdos_ledger::text::clip;
use mdos_ledger::{disk, words};
use mdos_workspace::intent::{Block, Language};
use mdos_workspace::layout::Layout;
use mdos_workspace::manifest::Manifest;

use super::launch::{Program, search_path};
use super::remote::Received;
use super::usage::Reporting;
use super::{Attempt, Stage};
use crate::cycle::Cycle;
use crate::gate::Clearance;
use crate::plan::{Advice, Due};
use crate::resolve::Resolved;

/// What a shell exits with when it finds no such program.
pub const NOT_FOUND: i32 = 127;

words! {
    Role {
        Check = "check",
        Run = "run",
        Verify = "verify",
        Reconcile = "reconcile",
    }
}

impl Role {
    /// Whether it has all of the operation's grants.
    pub(super) fn acts(self) -> bool {
        matches!(self, Self::Run | Self::Reconcile)
    }
}

/// What a connector says of its work. Only read-back turns `Ok` into `done`.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Claim {
    Ok,
    Skip(String),
    Failed(String, Advice),
    Unknown(String),
    /// It timed out, was killed, or ended without a result.
    Stopped(String),
    /// It was killed for no fault of its own, or its warden was.
    Lost(String),
    /// It stopped short of its effect, since a person must be asked first.
    Withheld(String),
}

impl Claim {
    pub fn reason(&self) -> &str {
        match self {
            Self::Ok => "",
            Self::Skip(reason)
            | Self::Failed(reason, _)
            | Self::Unknown(reason)
            | Self::Stopped(reason)
            | Self::Lost(reason)
            | Self::Withheld(reason) => reason,
        }
    }

    pub fn map(mut self, change: impl FnOnce(String) -> String) -> Self {
        if let Self::Skip(reason)
        | Self::Failed(reason, _)
        | Self::Unknown(reason)
        | Self::Stopped(reason)
        | Self::Lost(reason)
        | Self::Withheld(reason) = &mut self
        {
            *reason = change(std::mem::take(reason));
        }
        self
    }

    fn unstarted(reason: String) -> Self {
        Self::Failed(reason, Advice { retryable: true, ..Advice::default() })
    }
}

pub struct Executor<'a> {
    pub stage: Stage,
    pub resolved: &'a Resolved,
    pub attempt: u32,
    pub key: String,
    /// A block was killed because mdos was told to stop, or a person cancelled it.
    pub was_stopped: bool,
    /// A process that was still doing its work when it exited, by name.
    pub unfinished: Option<String>,
    pub reporting: Reporting,
    /// What it has written to the memory, once that is read back.
    pub memos: Vec<Memo>,
    /// What it found out about its tool, if that is news.
    pub tool: Option<Event>,
    pub clearance: Clearance,
    pub connections: Vec<Connections>,
    pub redactor: Redactor,
    /// Empty until the `check` block has agreed.
    pub(super) secrets: BTreeMap<String, String>,
    pub(super) cycle: &'a Cycle<'a>,
    pub(super) due: &'a Due,
    pub(super) wardens: &'a mut Wardens,
    pub(super) log: String,
    /// On a worker.
    pub(super) received: Option<&'a Received<'a>>,
}

impl<'a> Executor<'a> {
    pub(super) fn new(
        of: &Attempt<'a>,
        stage: Stage,
        clearance: Clearance,
        wardens: &'a mut Wardens,
        (attempt, key): (u32, String),
    ) -> Self {
        let (Attempt { cycle, due, resolved }, (connections, redactor, secrets, log)) = (*of, Default::default());
        Self {
            stage,
            resolved,
            attempt,
            key,
            was_stopped: false,
            unfinished: None,
            reporting: Reporting::Whole,
            memos: Vec::new(),
            tool: None,
            clearance,
            connections,
            redactor,
            secrets,
            cycle,
            due,
            wardens,
            log,
            received: None,
        }
    }

    pub(super) fn layout(&self) -> &'a Layout {
        &self.cycle.setting.root.layout
    }

    pub(super) fn connectors(&self) -> &'a Path {
        self.received.map_or(&self.layout().connectors, |received| &received.connectors)
    }

    pub(super) fn context(&self) -> Option<&str> {
        let own = self.clearance.shown.pack.as_ref().map(|pack| pack.text.as_str());
        self.received.map_or(own, |received| received.briefing.context.as_deref())
    }

    pub(super) fn memory(&self) -> Option<&str> {
        let own = self.clearance.shown.memory.as_ref().map(|(lines, _)| lines.as_str());
        self.received.map_or(own, |received| received.briefing.memory.as_deref())
    }

    pub fn fetch_secrets(&mut self) -> Result<(), String> {
        self.secrets = super::secrets::fetch(self.cycle.setting.root, &self.clearance.granted.secrets)?;
        Redactor::new(&self.secrets).map(|redactor| self.redactor = redactor).map_err(|error| error.to_string())
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text.as_bytes())
    }

    /// Runs the `run` block, or the connector.
    pub fn connector(&mut self) -> (Claim, Run) {
        let (intent, mut run) = (&self.due.intent, Run::default());
        let claim = match (&intent.built_in, &intent.manifest, &intent.contract.blocks.run) {
            (Some(with), ..) => self.built_in(with, None, &mut run).map(|(claim, _)| claim),
            (_, Some(manifest), _) => {
                let request = self.request().map_err(io::Error::from);
                request.and_then(|request| self.outside(manifest, &request)).map(|finished| {
                    self.note_leftovers(&finished, &mut run);
                    self.claim(finished, &mut run)
                })
            }
            (.., Some(block)) => self.shell(block, &mut run),
            _ => Ok(Claim::Failed("there is nothing to run".into(), Advice::default())),
        };
        (claim.unwrap_or_else(|error| Claim::Lost(error.to_string())), run)
    }

    fn note_leftovers(&mut self, finished: &Finished, run: &mut Run) {
        run.killed_processes = Some(finished.leftovers.count).filter(|count| *count > 0);
        self.unfinished.clone_from(&finished.leftovers.at_work);
    }

    fn shell(&mut self, block: &Block, run: &mut Run) -> io::Result<Claim> {
        let finished = self.block(Role::Run, block)?;
        self.note_leftovers(&finished, run);
        let usage = Some(self.signal("usage"))
            .filter(|path| !path.is_symlink())
            .and_then(|path| disk::read(&path, 1 << 16).ok());
        let usage = usage.map(|bytes| protocol::parse_usage(&bytes, &self.redactor));
        if usage == Some(None) {
            self.log += "--- mdos\n$MDOS_USAGE is not one JSON object of numbers, so what was reserved stands\n";
            self.reporting = Reporting::Garbled;
        }
        run.usage = usage.flatten().unwrap_or_default();
        let reason = self.describe("the run block", &finished);
        Ok(match finished.exit {
            Exit::Code(0) if self.signal("skip").symlink_metadata().is_ok() => {
                Claim::Skip("it had nothing to do".into())
            }
            Exit::Code(0) => Claim::Ok,
            Exit::Code(_) => Claim::Failed(reason, Advice::default()),
            Exit::NotStarted(_) => Claim::unstarted(reason),
            Exit::Signal(_) | Exit::TimedOut(_) | Exit::OutOfMemory(_) => Claim::Stopped(reason),
            Exit::Stopped => Claim::Lost(reason),
        })
    }

    pub(super) fn command(&self, manifest: &Manifest) -> Vec<String> {
        let place = |word: &String| {
            word.strip_prefix("./").map_or(word.clone(), |file| self.connectors().join(file).display().to_string())
        };
        manifest.command.iter().map(place).collect()
    }

    pub(super) fn outside(&mut self, manifest: &Manifest, request: &str) -> io::Result<Finished> {
        let file = self.stage.beside("request.json");
        fs::write(&file, format!("{request}\n"))?;
        let (command, reads) = (self.command(manifest), vec![self.connectors().to_owned(), file.clone()]);
        self.launch(Role::Run, Program { command, reads, stdin: Some(file), is_built_in: false })
    }

    /// Reads the result of a connector.
    pub(super) fn claim(&mut self, finished: Finished, run: &mut Run) -> Claim {
        let name = format!("the connector `{}`", self.due.intent.contract.connector);
        let reason = self.describe(&name, &finished);
        let reply = match (&finished.exit, Reply::parse(finished.reply.as_deref(), &self.redactor)) {
            (Exit::NotStarted(_), _) => return Claim::unstarted(reason),
            (Exit::Stopped, _) => return Claim::Lost(reason),
            (Exit::Code(0), Ok(reply)) => reply,
            (Exit::Code(_), Ok(reply)) if matches!(reply.status, Status::Failed | Status::Unknown) => reply,
            (Exit::Code(0), Err(cause)) => {
                self.log += &finished.reply.map(|stdout| format!("--- stdout\n{stdout}")).unwrap_or_default();
                return Claim::Stopped(format!("{name} broke the protocol: {cause}"));
            }
            _ => return Claim::Stopped(reason),
        };
        let retryable = reply.retryable == Some(true);
        let advice = Advice { retryable, is_permanent: reply.is_permanent(), not_before: reply.retry_after() };
        (run.usage, run.message) =
            (reply.usage(&self.redactor), reply.message.map(|message| clip(&self.redact(&message), 1000)));
        let says = |what| {
            format!("{name} {what}{}", run.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default())
        };
        match reply.status {
            Status::Ok => Claim::Ok,
            Status::Skip => Claim::Skip(says("had nothing to do")),
            Status::Failed => Claim::Failed(says("failed"), advice),
            Status::Unknown => Claim::Unknown(says("cannot tell whether it worked")),
        }
    }

    pub(super) fn request(&self) -> serde_json::Result<String> {
        let contract = &self.due.intent.contract;
        let outputs =
            contract.outputs.iter().map(|output| format!("{}{}", output.path, if output.tree { "/" } else { "" }));
        let request = protocol::Request {
            protocol: protocol::VERSION,
            operation: &self.due.operation,
            attempt: self.attempt,
            idempotency_key: &self.key,
            intent: protocol::About { id: &self.due.intent.id, text: &contract.text },
            with: &contract.with.clone().unwrap_or_default(),
            params: &self.due.values.params,
            inputs: self.stage.inputs.keys().collect(),
            outputs: outputs.collect(),
            budget: &self.clearance.allowance.budget,
        };
        serde_json::to_string(&request)
    }

    pub fn block(&mut self, role: Role, block: &Block) -> io::Result<Finished> {
        let (interpreter, extension): (&[&str], _) = match block.language {
            Language::Sh => (&["sh", "-e"], "sh"),
            Language::Bash => (&["bash", "-eo", "pipefail"], "sh"),
            Language::Python => (&["python3"], "py"),
            Language::Node => (&["node"], "js"),
        };
        let script = self.stage.beside(&format!("{role}.{extension}"));
        fs::write(&script, &block.code)?;
        let command = interpreter.iter().map(|word| (*word).to_owned()).chain([script.display().to_string()]);
        let mut program = Program { command: command.collect(), reads: vec![script], stdin: None, is_built_in: false };
        if block.language == Language::Node {
            // Without one, Node would look for a `package.json` in the folders above, where it may not read.
            let package = self.stage.beside("package.json");
            fs::write(&package, "{}")?;
            program.reads.push(package);
        }
        self.launch(role, program)
    }

    /// A file by which a block tells mdos something.
    pub(super) fn signal(&self, name: &str) -> PathBuf {
        self.stage.beside("signals").join(name)
    }

    /// How a process ended, with its last words.
    pub fn describe(&self, name: &str, finished: &Finished) -> String {
        let last = last_words(&finished.log);
        let refused = self.connections.iter().find(|made| made.outcome != Passage::Connected);
        let is_offline = |line: &str| {
            ["resolve host", "name resolution", "network is unreachable", "eai_again"]
                .iter()
                .any(|sign| line.to_lowercase().contains(sign))
        };
        let hint = match last {
            _ if refused.is_some() => refused.map(|refused| format!(" ({refused})")).unwrap_or_default(),
            Some(line) if is_offline(line) => " (a job reaches only the hosts in `needs.network`)".into(),
            _ if finished.exit == Exit::Code(NOT_FOUND) => {
                format!(" (sought in {}; see `tools`)", search_path(self.layout(), &self.due.intent))
            }
            Some(line) if line.contains("$HOME") => {
                " (each block has a `HOME` of its own; yours is `$MDOS_USER_HOME`)".into()
            }
            Some(line)
                if ["permission denied", "no such file", "read-only file system"]
                    .iter()
                    .any(|sign| line.to_lowercase().contains(sign)) =>
            {
                " (a job sees only its `inputs` and `needs`)".into()
            }
            _ => String::new(),
        };
        format!(
            "{name} {}{}{hint}",
            finished.exit,
            last.map(|line| format!(": {}", clip(line, 300))).unwrap_or_default()
        )
    }

    /// Goes on with the log of the attempt, so that one file has it all.
    pub(super) fn load_log(&mut self) {
        let earlier = disk::read(&self.layout().ledger.logs().join(self.log_file()), 64 << 20).unwrap_or_default();
        self.log = String::from_utf8_lossy(&earlier).into_owned();
    }

    fn log_file(&self) -> String {
        format!("{}-{}.log", self.due.operation, self.attempt)
    }

    pub fn log_name(&self) -> Option<String> {
        (!self.log.is_empty()).then(|| self.log_file())
    }

    /// A log is no evidence, so one that cannot be written stops nothing.
    pub fn save_log(&self) {
        let folder = self.layout().ledger.logs();
        let _ = self
            .log_name()
            .map(|name| fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), &self.log)));
    }
}
