//! Runs the blocks and the connector of an attempt, each with its own environment and grants.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use mdos_connectors::protocol::{self, Reply, Status};
use mdos_connectors::warden::Warden;
use mdos_connectors::{Exit, Finished, Grants, Job};
use mdos_ledger::event::Run;
use mdos_ledger::text::clip;
use mdos_ledger::{disk, words};
use mdos_workspace::intent::{Block, Language};
use mdos_workspace::layout::Layout;
use mdos_workspace::manifest::Manifest;

use super::Stage;
use crate::cycle::Cycle;
use crate::plan::Due;
use crate::resolve::Resolved;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What a shell exits with when it finds no such program.
pub const NOT_FOUND: i32 = 127;

words! {
    Role {
        Check = "check",
        Run = "run",
        Verify = "verify",
    }
}

/// What a connector says of its work. Only read-back turns `Ok` into `done`.
pub enum Claim {
    Ok,
    Skip(String),
    Failed {
        reason: String,
        retryable: bool,
    },
    Unknown(String),
    /// It timed out, was killed, or ended without a result.
    Stopped(String),
    /// It was killed for no fault of its own, or its warden was.
    Lost(String),
}

pub struct Executor<'a> {
    pub stage: Stage,
    pub resolved: &'a Resolved,
    pub attempt: u32,
    pub key: String,
    /// A block was killed because mdos was told to stop.
    pub was_stopped: bool,
    cycle: &'a Cycle<'a>,
    due: &'a Due,
    warden: &'a mut Option<Warden>,
    log: String,
}

impl<'a> Executor<'a> {
    pub fn new(
        cycle: &'a Cycle<'a>,
        due: &'a Due,
        resolved: &'a Resolved,
        stage: Stage,
        warden: &'a mut Option<Warden>,
        (attempt, key): (u32, String),
    ) -> Self {
        Self { stage, resolved, attempt, key, was_stopped: false, cycle, due, warden, log: String::new() }
    }

    fn layout(&self) -> &'a Layout {
        &self.cycle.setting.root.layout
    }

    /// Runs the `run` block, or the outside connector.
    pub fn connector(&mut self) -> (Claim, Run) {
        let (intent, mut run) = (&self.due.intent, Run::default());
        let claim = match (&intent.manifest, &intent.contract.blocks.run) {
            (Some(manifest), _) => self.outside(manifest, &mut run),
            (None, Some(block)) => self.shell(block, &mut run),
            (None, None) => Ok(Claim::Failed { reason: "there is nothing to run".into(), retryable: false }),
        };
        (claim.unwrap_or_else(|error| Claim::Lost(error.to_string())), run)
    }

    fn shell(&mut self, block: &Block, run: &mut Run) -> io::Result<Claim> {
        let finished = self.block(Role::Run, block)?;
        let usage = Some(self.signal("usage"))
            .filter(|path| !path.is_symlink())
            .and_then(|path| disk::read(&path, 1 << 16).ok());
        run.usage = usage.and_then(|bytes| protocol::parse_usage(&bytes)).unwrap_or_default();
        let reason = self.describe("the run block", &finished);
        Ok(match finished.exit {
            Exit::Code(0) if self.signal("skip").symlink_metadata().is_ok() => {
                Claim::Skip("it had nothing to do".into())
            }
            Exit::Code(0) => Claim::Ok,
            Exit::Code(_) => Claim::Failed { reason, retryable: false },
            Exit::NotStarted(_) => Claim::Failed { reason, retryable: true },
            Exit::Signal(_) | Exit::TimedOut(_) => Claim::Stopped(reason),
            Exit::Stopped => Claim::Lost(reason),
        })
    }

    fn outside(&mut self, manifest: &Manifest, run: &mut Run) -> io::Result<Claim> {
        let (connectors, request) = (&self.layout().connectors, self.stage.beside("request.json"));
        fs::write(&request, self.request()?)?;
        let place = |word: &String| {
            word.strip_prefix("./").map_or(word.clone(), |file| connectors.join(file).display().to_string())
        };
        let mut job = self.job(Role::Run, manifest.command.iter().map(place).collect())?;
        job.grants.read.extend([connectors.clone(), request.clone()]);
        let finished = self.launch(Role::Run, &Job { stdin: Some(request), replies: true, ..job })?;

        let name = format!("the connector `{}`", self.due.intent.contract.connector);
        let reason = self.describe(&name, &finished);
        let reply = match (&finished.exit, Reply::parse(finished.reply.as_deref())) {
            (Exit::NotStarted(_), _) => return Ok(Claim::Failed { reason, retryable: true }),
            (Exit::Stopped, _) => return Ok(Claim::Lost(reason)),
            (Exit::Code(0), Ok(reply)) => reply,
            (Exit::Code(_), Ok(reply)) if matches!(reply.status, Status::Failed | Status::Unknown) => reply,
            (Exit::Code(0), Err(cause)) => {
                self.log += &finished.reply.map(|stdout| format!("--- stdout\n{stdout}")).unwrap_or_default();
                return Ok(Claim::Stopped(format!("{name} broke the protocol: {cause}")));
            }
            _ => return Ok(Claim::Stopped(reason)),
        };
        (run.usage, run.message) = (reply.usage(), reply.message.map(|message| clip(&message, 1000)));
        let says = |what| {
            format!("{name} {what}{}", run.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default())
        };
        Ok(match reply.status {
            Status::Ok => Claim::Ok,
            Status::Skip => Claim::Skip(says("had nothing to do")),
            Status::Failed => Claim::Failed { reason: says("failed"), retryable: reply.retryable == Some(true) },
            Status::Unknown => Claim::Unknown(says("cannot tell whether it worked")),
        })
    }

    fn request(&self) -> serde_json::Result<String> {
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
            budget: protocol::Budget { time_ms: contract.budget.time_ms },
        };
        Ok(serde_json::to_string(&request)? + "\n")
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
        let mut job = self.job(role, command.collect())?;
        job.grants.read.push(script);
        if block.language == Language::Node {
            // Without one, Node would look for a `package.json` in the folders above, where it may not read.
            let package = self.stage.beside("package.json");
            fs::write(&package, "{}")?;
            job.grants.read.push(package);
        }
        self.launch(role, &job)
    }

    /// Only `run` can write the stage and what was granted. Each role has a `HOME` of its own, so that the job cannot
    /// leave settings there for its verifier.
    fn job(&self, role: Role, command: Vec<String>) -> io::Result<Job> {
        let layout = self.layout();
        let (home, tmp) = (self.stage.beside(&format!("{role}-home")), self.stage.beside(&format!("{role}-tmp")));
        let mut grants = Grants {
            read: self.resolved.read.iter().map(|place| place.path.clone()).collect(),
            write: vec![home.clone(), tmp.clone()],
            programs: layout.tools.clone(),
            private: [&layout.workspace, &layout.ledger.folder, &layout.reports, &layout.local]
                .map(PathBuf::clone)
                .into(),
        };
        grants.private.push(layout.root.join(".git"));
        grants.write.extend((role == Role::Run).then(|| self.stage.beside("signals")));
        grants.write.iter().try_for_each(fs::create_dir)?;
        let granted = self.resolved.write.iter().map(|place| place.path.clone()).chain([self.stage.work()]);
        if role == Role::Run { &mut grants.write } else { &mut grants.read }.extend(granted);

        let mut env = self.environment();
        let paths =
            [("HOME", home), ("TMPDIR", tmp), ("MDOS_SKIP", self.signal("skip")), ("MDOS_USAGE", self.signal("usage"))];
        env.extend(paths.map(|(name, path)| (name.to_owned(), path.display().to_string())));
        if let Some(facts) = &self.due.occasion.facts {
            let file = self.stage.beside("event.json");
            fs::write(&file, serde_json::to_string(facts)? + "\n")?;
            env.insert("MDOS_EVENT".to_owned(), file.display().to_string());
            grants.read.push(file);
        }
        let time = self.due.intent.contract.budget.time();
        Ok(Job { command, env, folder: self.stage.work(), stdin: None, replies: false, grants, time })
    }

    /// Nothing is inherited, so it is the same under cron as in a terminal.
    fn environment(&self) -> BTreeMap<String, String> {
        let tools = self.layout().tools.iter().map(|tool| format!("{}:", tool.display()));
        let mut env = BTreeMap::from([
            ("PATH".to_owned(), tools.collect::<String>() + SYSTEM_PATH),
            ("LANG".to_owned(), "C.UTF-8".to_owned()),
            ("MDOS_DATE".to_owned(), self.due.values.date.to_string()),
            ("MDOS_IDEMPOTENCY_KEY".to_owned(), self.key.clone()),
            ("MDOS_USER_HOME".to_owned(), self.layout().home.display().to_string()),
        ]);
        env.extend(self.due.values.slot.iter().map(|slot| ("MDOS_SLOT".to_owned(), slot.clone())));
        env.extend(self.due.values.item.iter().map(|item| ("MDOS_ITEM".to_owned(), item.to_string())));
        let zone = self.due.intent.contract.timing.timezone.as_ref().unwrap_or(&self.cycle.setting.clock.zone);
        env.extend(zone.iana_name().map(|zone| ("TZ".to_owned(), zone.to_owned())));
        env.extend(
            self.due
                .values
                .params
                .iter()
                .map(|(name, value)| (format!("MDOS_PARAM_{}", name.to_uppercase()), value.to_string())),
        );
        env.extend(self.due.intent.contract.env.clone());
        env
    }

    /// A file by which a block tells mdos something.
    fn signal(&self, name: &str) -> PathBuf {
        self.stage.beside("signals").join(name)
    }

    fn launch(&mut self, role: Role, job: &Job) -> io::Result<Finished> {
        let mut warden = self.warden.take().map_or_else(|| Warden::spawn(&self.cycle.lock.jobs), Ok)?;
        let mut finished = warden.run(job, &crate::halt::is_urgent)?;
        self.was_stopped |= finished.exit == Exit::Stopped;
        *self.warden = Some(warden);
        // The stage is gone by the time anyone reads this, and its name would make every message long.
        finished.log =
            finished.log.replace(&job.env["HOME"], "$HOME").replace(&self.stage.beside("").display().to_string(), "");
        if !finished.log.is_empty() {
            self.log += &format!("--- {role}\n{}\n", finished.log.strip_suffix('\n').unwrap_or(&finished.log));
        }
        Ok(finished)
    }

    /// How a process ended, with its last words.
    pub fn describe(&self, name: &str, finished: &Finished) -> String {
        let mut lines = finished.log.lines().rev().map(str::trim).filter(|line| !line.is_empty());
        // Node ends a stack trace with its version, far below the message.
        let last = match lines.next() {
            Some(line) if line.starts_with("Node.js v") => lines.find(|line| line.contains("Error")),
            last => last,
        };
        let hint = match last {
            _ if finished.exit == Exit::Code(NOT_FOUND) => {
                format!(" (sought in {}; see `tools`)", self.environment()["PATH"])
            }
            Some(line) if line.contains("$HOME") => {
                " (a job has a `HOME` of its own; yours is `$MDOS_USER_HOME`)".into()
            }
            Some(line)
                if ["permission denied", "no such file"].iter().any(|sign| line.to_lowercase().contains(sign)) =>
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

    pub fn log_name(&self) -> Option<String> {
        (!self.log.is_empty()).then(|| format!("{}-{}.log", self.due.operation, self.attempt))
    }

    /// A log is no evidence, so one that cannot be written stops nothing.
    pub fn save_log(&self) {
        let folder = self.layout().ledger.folder.join("logs");
        let _ = self
            .log_name()
            .map(|name| fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), &self.log)));
    }
}
