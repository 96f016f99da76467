//! Runs one job from a root: with the same stage, sandbox and read-back, behind the worker's own policy.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::civil::Date;
use mdos_connectors::LogFile;
use mdos_connectors::supervisor::Supervisors;
use mdos_decide::ending::{Claim, OutputFile};
use mdos_decide::gate::Clearance;
use mdos_decide::hold::Hold;
use mdos_decide::paths::{FileDigests, Resolved};
use mdos_decide::plan::{Due, Purpose};
use mdos_ledger::event::{Run, WorkState};
use mdos_ledger::occasion::Occasion;
use mdos_ledger::state::State;
use mdos_ledger::{Code, Digest, Reason, disk};
use mdos_workspace::budget::Budget;
use mdos_workspace::intent::{Context, Intent, read_text};
use mdos_workspace::layout::Layout;
use mdos_workspace::models::Model;
use mdos_workspace::policy::Policy;
use mdos_workspace::scan::manifests;
use mdos_workspace::settings::Settings;

use crate::execute::{AttemptId, Gatekeeper, Host, Job, JobRunner, PinUpdate, Stages, Transcript, stage_failed};
use crate::observe::{Gate, LedgerView, RunContext, ScanFacts, resolve_with_inputs};
use crate::root::Lock;
use crate::workers::wire::{File, RemoteError, RemoteJob, Report, RunReport, WEBHOOK_BODY};
use crate::workers::{verifies_on_worker, waiting};

const MAX_REMEMBER_BYTES: u64 = 1 << 20;

pub struct WorkerJob<'a> {
    pub context: &'a RunContext<'a>,
    pub lock: &'a Lock,
    pub job: &'a RemoteJob,
    /// The job's own folder, which the caller removes. The outputs are left in `outputs`, named by their digests.
    pub folder: &'a Path,
    /// Downloads a file of the job to a path.
    pub fetch: &'a dyn Fn(&File, &Path) -> io::Result<()>,
    /// Asks the root whether the job may start, and waits for the answer.
    pub may_start: &'a dyn Fn(&Clearance, &Intent) -> bool,
    pub is_stopped: &'a dyn Fn() -> bool,
}

/// An empty ledger view for the gate, since a worker keeps no ledger.
struct NoLedger {
    state: State,
    today: Date,
}

impl LedgerView for NoLedger {
    fn state(&self) -> &State {
        &self.state
    }

    fn today(&self) -> Date {
        self.today
    }
}

impl Gatekeeper for WorkerJob<'_> {
    fn clear(&self, due: &Due, resolved: &Resolved, staged: Option<&FileDigests>) -> Result<Clearance, Hold> {
        let context = self.context;
        let policy = &Policy::load(&context.root.layout);
        let gate = Gate { context, due, resolved, staged, policy, scan: &ScanFacts::default(), conversations: &[] };
        let mut clearance = gate.admit(&NoLedger { state: State::default(), today: context.clock.local().date() })?;
        clearance.allowance.budget.narrow_to(&Budget(self.job.budget.iter().copied().collect()));
        Ok(Clearance { pins: self.job.pins.clone(), job_context: self.job.briefing.clone(), ..clearance })
    }

    fn must_stop(&self, _: &Due) -> bool {
        (self.is_stopped)()
    }
}

impl WorkerJob<'_> {
    pub fn run(&self, supervisors: &mut Supervisors) -> Result<Report, Hold> {
        let due = self.read_intent()?;
        let host = Host { context: self.context, lock: self.lock, stages: Stages::new(self.folder.to_owned()) };
        let mut runner = self.prepare(&host, &due, supervisors).map_err(|hold| match hold {
            // Another worker may have more room.
            Hold::StageFailed { cause } => waiting(Code::StageFailed, cause),
            other => other,
        })?;
        if !self.job.reconciles {
            runner.check()?;
        }
        runner.fetch_secrets()?;
        if !(self.may_start)(&runner.clearance, &due.intent) {
            return Err(waiting(
                Code::NotStarted,
                "the root did not confirm the job in time, so this worker did not start it",
            ));
        }
        runner.transcript.log.write_to(Self::log_file(self.folder));
        let Some(block) = due.intent.contract.blocks.reconcile.as_ref().filter(|_| self.job.reconciles) else {
            return Ok(Report::Ran(Box::new(self.run_and_report(runner))));
        };
        let answer = runner.reconcile(block).map_err(|error| RemoteError(runner.redacted(error).text));
        let Transcript { connections, log, .. } = runner.transcript;
        Ok(Report::Answered { answer, run: Box::new(Run { connections, ..Run::default() }), log: log.into_text() })
    }

    pub fn log_file(folder: &Path) -> LogFile {
        LogFile(folder.join("log"))
    }

    /// The path at which an output is kept until the root has received it.
    pub fn output(folder: &Path, sha256: Digest) -> PathBuf {
        folder.join("outputs").join(sha256.to_string())
    }

    /// Parses the intent the same way as the root, with the root's schemas, connectors and models.
    fn read_intent(&self) -> Result<Due, Hold> {
        let Self { context, job, .. } = *self;
        for file in &job.support_files {
            let place = self.support_folder().join(&file.path);
            // A copy, since two files with the same bytes may differ in their modes.
            let copy =
                |held| fs::create_dir_all(place.parent().unwrap_or(&place)).and_then(|()| fs::copy(held, &place));
            let fetched = self.download(file).and_then(copy).and_then(|_| set_mode_and_time(file, &place));
            fetched.map_err(|error| waiting(Code::InputMissing, format!("`{}` did not arrive: {error}", file.path)))?;
        }
        let layout = Layout {
            workspace: self.support_folder().join("workspace"),
            connectors: self.support_folder().join("connectors"),
            ..context.root.layout.clone()
        };
        let settings = Settings { models: job.models.clone(), ..Settings::default() };
        let other_version = |cause: &dyn std::fmt::Display| Hold::Remote {
            state: WorkState::Failed,
            reason: Reason::new(Code::IntentInvalid, format!("{cause}; run the same version of mdos on both")),
        };
        let manifests = manifests(&layout, &mut Vec::new());
        let intent = read_text(&job.source, &job.text, &Context::new(&layout, &settings, &manifests));
        let intent = intent.map_err(|broken| other_version(&broken.diagnostics[0]))?;
        if intent.digest != job.contract {
            return Err(other_version(&"its intent comes to another contract here"));
        }
        let mut intent = intent.filled(&job.values).map_err(|cause| other_version(&cause))?;
        let zone = job.timezone.as_ref().and_then(|name| jiff::tz::TimeZone::get(name).ok());
        intent.contract.timing.timezone = zone.or(Some(context.clock.zone.clone()));
        // A `model` row of this worker speaks of its own entry, if it has one of that name.
        for (name, model) in &mut intent.models {
            if let Some(own) = context.root.settings.models.get(name) {
                *model = Model { price: own.price.or(model.price), ..own.clone() };
            }
        }
        // From here on it is a local job.
        intent.contract.runs_on = None;
        let occasion = Occasion { facts: job.values.facts.clone(), ..job.cause.into() };
        let due = Due::plain(Arc::new(intent), job.operation.clone(), occasion, job.values.clone());
        Ok(Due { purpose: if job.reconciles { Purpose::Reconcile } else { Purpose::Run }, ..due })
    }

    fn prepare<'a>(
        &'a self,
        host: &'a Host<'a>,
        due: &'a Due,
        supervisors: &'a mut Supervisors,
    ) -> Result<JobRunner<'a>, Hold> {
        let layout = &self.context.root.layout;
        let files = &self.job.inputs;
        // The policy sees the inputs at their workspace paths, and can say no before they are downloaded.
        let places = files.iter().map(|file| (file.path.clone(), layout.workspace.join(&file.path))).collect();
        let expected = files.iter().map(|file| (file.path.clone(), file.sha256)).collect();
        let attempt = AttemptId { number: self.job.attempt, idempotency_key: self.job.idempotency_key.clone() };
        let job =
            Job { host, gatekeeper: self, due, resolved: resolve_with_inputs(due, layout, places, expected), attempt };
        let download = |file: &File| match self.download(file) {
            Ok(place) => Ok((file.path.clone(), place)),
            Err(error) => {
                Err(waiting(Code::InputMissing, format!("the input `{}` did not arrive: {error}", file.path)))
            }
        };
        let mut runner = JobRunner::prepare_from(job, supervisors, |_| files.iter().map(download).collect())?;
        files
            .iter()
            .try_for_each(|file| set_mode_and_time(file, &runner.stage.work().join(&file.path)))
            .map_err(stage_failed)?;
        runner.connectors = runner.stage.beside("connectors");
        disk::optional(fs::rename(self.support_folder().join("connectors"), &runner.connectors))
            .map_err(stage_failed)?;
        disk::optional(fs::rename(self.support_folder().join(WEBHOOK_BODY), runner.stage.webhook_body()))
            .map_err(stage_failed)?;
        runner.persistent_home = layout.homes().join(format!("{}-{}", self.job.origin.short(), due.intent.id));
        Ok(runner)
    }

    fn run_and_report(&self, mut runner: JobRunner<'_>) -> RunReport {
        let intent = &runner.job.due.intent;
        let result = runner.run(intent.contract.blocks.verify.as_ref().filter(|_| verifies_on_worker(intent)));
        let keep = |OutputFile { path, sha256, bytes, executable }| -> Result<File, Reason> {
            let kept = Self::output(self.folder, sha256);
            let moved = fs::create_dir_all(kept.parent().unwrap_or(&kept))
                .and_then(|()| fs::rename(runner.stage.work().join(&path), &kept));
            moved.map_err(|error| {
                runner
                    .redacted(Reason::new(Code::OutputRefused, format!("the output `{path}` cannot be kept: {error}")))
            })?;
            Ok(File { path, sha256, bytes, executable, modified: None })
        };
        let has_failed = !matches!(result.claim, Claim::Ok | Claim::Skip(_)) || result.verified.is_err();
        let failed_files = has_failed.then(|| runner.made_files()).into_iter().flatten().filter_map(|(path, bytes)| {
            let sha256 = Digest::of_file(&runner.stage.work().join(&path)).ok()?;
            keep(OutputFile { path, sha256, bytes, executable: false }).ok()
        });
        let failed_files = failed_files.collect();
        let outputs = result.verified.and_then(|verified| verified.files.into_iter().map(keep).collect());
        let has_memos = !runner.transcript.memos.is_empty();
        let remember =
            has_memos.then(|| disk::read(&runner.signal_file("remember"), MAX_REMEMBER_BYTES).ok()).flatten();
        let answers = runner.answers();
        // Removing a stage takes as long as a short job, and neither the report nor the next job need wait for it.
        let stage = runner.stage;
        std::thread::spawn(move || drop(stage));
        let as_text = |reason: Reason| RemoteError(reason.text);
        RunReport {
            code: result.claim.reason().or(outputs.as_ref().err()).map(|reason| reason.code).unwrap_or_default(),
            outcome: result.claim.map(as_text),
            outputs: outputs.map_err(as_text),
            remember: remember.and_then(|bytes| mdos_workspace::document::text(&bytes)),
            answers,
            run: result.run,
            reporting: result.reporting,
            was_stopped: result.was_stopped,
            failed_files,
            log: runner.transcript.log.into_text(),
            tool: runner.transcript.tool.map(|news| match news {
                PinUpdate::Changed(seen) => (seen, true),
                PinUpdate::Pinned(seen) => (seen, false),
            }),
        }
    }

    fn support_folder(&self) -> PathBuf {
        self.folder.join("support")
    }

    fn download(&self, file: &File) -> io::Result<PathBuf> {
        let place = self.folder.join("inputs").join(file.sha256.to_string());
        if place.exists() { Ok(place) } else { (self.fetch)(file, &place).map(|()| place) }
    }
}

/// Gives a copy the mode and the time of its original.
fn set_mode_and_time(file: &File, place: &Path) -> io::Result<()> {
    fs::set_permissions(place, Permissions::from_mode(if file.executable { 0o755 } else { 0o644 }))?;
    file.modified.map_or(Ok(()), |time| fs::File::open(place)?.set_modified(time))
}
