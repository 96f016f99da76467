//! The one way in which anything runs: gate, stage, run in the sandbox, read back. Attempts, conversations, connector
//! tests, reruns and workers all use [`JobRunner`]. It knows nothing of a cycle, and records nothing.

#![expect(clippy::disallowed_methods, reason = "stages and logs may be lost")]

mod answers;
mod blocked;
mod blocks;
mod built_in;
pub mod command;
pub mod conformance;
mod connector;
mod dropped;
mod edits;
pub mod failed_files;
mod failure;
mod gateway;
mod launch;
mod log;
mod memory;
pub mod past;
mod read_back;
mod repo;
mod secrets;
mod spares;
mod stage;
mod transcript;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use mdos_connectors::gateway::Meter;
use mdos_connectors::supervisor::Supervisors;
use mdos_decide::ending::{Claim, RunResult, Verified};
use mdos_decide::gate::Clearance;
use mdos_decide::hold::Hold;
use mdos_decide::paths::{FileDigests, Resolved};
use mdos_decide::plan::Due;
use mdos_ledger::event::{Run, Started};
use mdos_ledger::objects::Objects;
use mdos_ledger::{Code, Reason, WorkPath};
use mdos_workspace::intent::Block;
use mdos_workspace::layout::Layout;

pub use answers::Answers;
pub use blocked::{covers, needs_for};
pub use failure::Failure;
pub use log::Log;
pub use read_back::{MAX_ARTIFACTS, ReadBackError, current_outputs};
use secrets::Secrets;
pub use secrets::{SecretError, SourceError, fetch as fetch_secrets, value as fetch_secret};
pub use stage::{Stage, Stages, remove_tree};
pub use transcript::{PinUpdate, Transcript};

use crate::observe::RunContext;
use crate::root::{Lock, shutdown};

/// For each input, the file from which it is copied.
pub type InputSources = BTreeMap<WorkPath, PathBuf>;

/// What all the jobs of one process share.
pub struct Host<'a> {
    pub context: &'a RunContext<'a>,
    pub lock: &'a Lock,
    pub stages: Stages,
}

/// Decides whether a job may run, and whether it may go on.
pub trait Gatekeeper {
    /// Asks the gate. `staged` has the digests of the copied inputs, or is `None` before they are copied.
    fn clear(&self, due: &Due, resolved: &Resolved, staged: Option<&FileDigests>) -> Result<Clearance, Hold>;

    /// Polled while a process of the job runs.
    fn must_stop(&self, due: &Due) -> bool;
}

#[derive(Clone)]
pub struct AttemptId {
    /// Counts from 1.
    pub number: u32,
    /// The same for all attempts of an operation.
    pub idempotency_key: String,
}

pub struct Job<'a> {
    pub host: &'a Host<'a>,
    pub gatekeeper: &'a dyn Gatekeeper,
    pub due: &'a Due,
    pub resolved: Resolved,
    pub attempt: AttemptId,
}

/// A job that the gate has cleared, with its stage.
pub struct JobRunner<'a> {
    pub job: Job<'a>,
    pub clearance: Clearance,
    pub stage: Stage,
    pub transcript: Transcript,
    pub supervisors: &'a mut Supervisors,
    /// The folder with the connector's own files.
    pub connectors: PathBuf,
    /// The job's `HOME`, if it is granted a persistent one.
    pub persistent_home: PathBuf,
    /// The job's clone, if it has a `repo`.
    pub checkout: Option<repo::Checkout>,
    sources: InputSources,
    /// Empty until [`Self::fetch_secrets`], so that a `check` block has none.
    secrets: Secrets,
    /// Counts the model calls of all the blocks of the attempt, from the first block that may make one.
    meter: Option<Arc<Meter>>,
}

impl<'a> Host<'a> {
    pub fn new(context: &'a RunContext<'a>, lock: &'a Lock) -> Self {
        Self { context, lock, stages: Stages::new(context.root.layout.local.join("stages")) }
    }
}

impl AttemptId {
    pub fn first(idempotency_key: String) -> Self {
        Self { number: 1, idempotency_key }
    }

    pub fn of(started: &Started) -> Self {
        Self { number: started.attempt, idempotency_key: started.idempotency_key.clone() }
    }
}

impl<'a> JobRunner<'a> {
    /// Asks the gate, and copies the inputs from the workspace into a new stage.
    pub fn prepare(job: Job<'a>, supervisors: &'a mut Supervisors) -> Result<Self, Hold> {
        Self::prepare_from(job, supervisors, |resolved| Ok(resolved.inputs.clone()))
    }

    /// Like [`Self::prepare`], but `sources` supplies the inputs. It is called only after the gate has agreed.
    pub fn prepare_from<E: From<Hold>>(
        job: Job<'a>,
        supervisors: &'a mut Supervisors,
        sources: impl FnOnce(&Resolved) -> Result<InputSources, E>,
    ) -> Result<Self, E> {
        let clearance = job.gatekeeper.clear(job.due, &job.resolved, None)?;
        let sources = sources(&job.resolved)?;
        let stage = job.host.stages.build(job.due, &sources).map_err(stage_failed)?;
        if let Some((path, _)) =
            job.resolved.expected.iter().find(|(path, digest)| stage.inputs.get(path) != Some(digest))
        {
            return Err(Hold::InputChanged(path.clone()).into());
        }
        let layout = &job.host.context.root.layout;
        if let Some(delivery) = &job.due.occasion.delivery {
            let body = Objects::of(&layout.ledger).read(delivery.body);
            body.and_then(|body| std::fs::write(stage.webhook_body(), body)).map_err(stage_failed)?;
        }
        let mut runner = Self {
            checkout: None,
            clearance,
            stage,
            transcript: Transcript::default(),
            supervisors,
            connectors: layout.connectors.clone(),
            persistent_home: layout.homes().join(job.due.intent.id.as_str()),
            sources,
            secrets: Secrets::default(),
            meter: None,
            job,
        };
        runner.stage_edits().map_err(stage_failed)?;
        runner.stage_repo()?;
        Ok(runner)
    }

    /// Asks the gate again, about the very bytes that are staged.
    pub fn gate_staged(&self) -> Result<Clearance, Hold> {
        self.job.gatekeeper.clear(self.job.due, &self.job.resolved, Some(&self.stage.inputs))
    }

    pub fn fetch_secrets(&mut self) -> Result<(), Hold> {
        let keys: Vec<_> = self.granted_models().filter_map(|(_, model)| model.key.clone()).collect();
        let fetched = Secrets::fetch(self.job.host.context.root, &self.clearance.granted.secrets, &keys);
        self.secrets = fetched.map_err(|error| Hold::SecretUnavailable(Reason::new(Code::SecretUnavailable, error)))?;
        Ok(())
    }

    /// Runs the job and reads its outputs back. `verify` is its `verify` block, unless that runs on another machine.
    pub fn run(&mut self, verify: Option<&Block>) -> RunResult {
        let began = Instant::now();
        let mut run = Run::default();
        // `accept` verifies an existing file, so nothing runs.
        let claim = if self.job.due.occasion.accepted().is_some() { Claim::Ok } else { self.run_connector(&mut run) };
        // The work of a job that failed is collected too, so that a person can look at it.
        let collected =
            if shutdown::is_urgent() && !matches!(claim, Claim::Ok) { Ok(()) } else { self.collect_branch() };
        if let Some(error) = collected.as_ref().err().filter(|_| !matches!(claim, Claim::Ok) && self.branch().is_none())
        {
            self.transcript.log.append(&self.redact(&format!("--- mdos\nIts work is not kept, as {error}\n")));
        }
        if matches!(claim, Claim::Ok | Claim::Skip(_)) {
            run.dropped = self.dropped_files();
        }
        let verified = match claim {
            Claim::Ok => collected.map_err(ReadBackError::from).and_then(|()| self.read_back(verify)),
            _ => Ok(Verified::default()),
        };
        self.record_model_use(&mut run);
        run.duration_ms = Some(began.elapsed().as_millis() as u64);
        if self.job.due.occasion.trace {
            run.blocked = self.refusals();
        }
        let is_skip = matches!(claim, Claim::Skip(_));
        let claim =
            claim.map(|failure| if is_skip { failure.into() } else { self.with_refused_connections(failure.into()) });
        let verified = verified.map_err(|error| self.with_refused_connections(error.into()));
        self.result(claim, verified, run)
    }

    /// Completes a result from the transcript, and takes the secrets out of its reasons.
    pub fn result(&mut self, claim: Claim<Reason>, verified: Result<Verified, Reason>, mut run: Run) -> RunResult {
        let idle = verified.as_ref().ok().filter(|verified| verified.is_idle).map(|idle| {
            let answer = idle.result.as_ref().map(|text| format!(", and says: {}", text.replace('\n', " ")));
            Reason::new(Code::NothingChanged, format!("it changed nothing{}", answer.unwrap_or_default()))
        });
        let claim = idle.map_or(claim, Claim::Skip);
        run.log = self.log_name();
        run.connections = std::mem::take(&mut self.transcript.connections);
        RunResult {
            claim: claim.map(|reason| self.redacted(reason)),
            verified: verified.map_err(|reason| self.redacted(reason)),
            run,
            reporting: self.transcript.reporting,
            was_stopped: self.transcript.was_stopped,
        }
    }

    pub fn redacted(&self, reason: impl Into<Reason>) -> Reason {
        reason.into().reworded(|text| self.redact(text))
    }

    fn redact(&self, text: &str) -> String {
        self.secrets.redactor.redact(text.as_bytes())
    }

    fn layout(&self) -> &'a Layout {
        &self.job.host.context.root.layout
    }
}

pub fn stage_failed(error: io::Error) -> Hold {
    Hold::StageFailed { cause: error.to_string() }
}
