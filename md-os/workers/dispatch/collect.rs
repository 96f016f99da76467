//! From the start of an attempt on a worker to its last entry, in the cycle that started it or in a later one.

#![expect(clippy::disallowed_methods, reason = "it writes only to stages")]

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, io};

use mdos_connectors::broker::{Broker, Inbox};
use mdos_connectors::supervisor::Supervisors;
use mdos_decide::ending::{Claim, RunResult, Verified};
use mdos_decide::gate::{Allowance, Clearance};
use mdos_decide::hold::Hold;
use mdos_decide::paths::{FileDigests, Resolved};
use mdos_decide::plan::{Due, cut_short, repeated};
use mdos_ledger::event::{Ended, Event, Granted, Lease, Run, Started};
use mdos_ledger::text::{clip, size};
use mdos_ledger::{Code, Digest, Reason, disk};
use mdos_workspace::budget::Limit;
use mdos_workspace::policy::Policy;

use super::follow::{FollowResult, LeaseFollower, LostJob};
use super::stop;
use crate::cycle::{Attempt, AttemptResult, Cycle};
use crate::execute::past::{PastError, find_inputs};
use crate::execute::{
    Answers, AttemptId, Gatekeeper, InputSources, Job, JobRunner, Log, MAX_ARTIFACTS, PinUpdate, Transcript,
    failed_files, remove_tree,
};
use crate::workers::link::{Link, Links};
use crate::workers::wire::{File, RemoteError, Report, RunReport};
use crate::workers::{ServerError, verifies_on_worker};

/// An attempt that has started on a worker.
pub(super) struct RunningJob<'a> {
    pub attempt: Attempt<'a>,
    pub link: &'a Link,
    pub started: &'a Started,
    pub lease: &'a Lease,
    /// Why the stage here lacks the inputs that the job had, if it does.
    pub missing_input: Option<PastError>,
}

/// A gatekeeper that rebuilds the clearance of an attempt that passed the gate in an earlier cycle.
struct ClearedEarlier<'a> {
    cycle: &'a Cycle<'a>,
    started: &'a Started,
}

impl Gatekeeper for ClearedEarlier<'_> {
    fn clear(&self, due: &Due, _: &Resolved, _: Option<&FileDigests>) -> Result<Clearance, Hold> {
        let Started { granted, enforced, reserved, inputs, .. } = self.started;
        let mut budget = due.intent.contract.budget.clone();
        for (limit, (ceiling, _)) in Policy::load(&self.cycle.context.root.layout).front.limits {
            budget.lower_to(limit, ceiling);
        }
        let allowance = Allowance {
            budget,
            reserved: reserved.clone(),
            charged_if_unreported: reserved.keys().copied().collect(),
            ..Allowance::default()
        };
        Ok(Clearance::bare(granted.clone(), *enforced, allowance, inputs.basis))
    }

    fn must_stop(&self, due: &Due) -> bool {
        self.cycle.must_stop(due)
    }
}

/// Goes on with an attempt that an earlier cycle started.
pub(super) fn resume(
    links: &Links,
    cycle: &Cycle<'_>,
    due: &Due,
    supervisors: &mut Supervisors,
) -> io::Result<AttemptResult> {
    let root = cycle.context.root;
    let open = cycle.recorder().state.open_operation(&due.intent.id, &due.operation).cloned();
    let Some((started, lease)) = open.as_ref().and_then(|open| open.started.as_deref().zip(open.lease())) else {
        return Ok(AttemptResult::Nothing);
    };
    let started = &Started { intent: due.intent.id.clone(), ..started.clone() };
    let link = match links.get(root) {
        Ok(link) => link,
        Err(error) => return leave_running(cycle, due, started, error),
    };
    if started.contract != due.intent.digest {
        let _ = stop(&*link.broker, &lease.offer);
        return give_up(cycle, due, started, &LostJob::IntentEdited);
    }
    let downloads = cycle.host.stages.folder.join(format!("{}.inputs", due.operation));
    let from_server = |name: Digest| {
        let place = downloads.join(name.to_string());
        let mut file = fs::create_dir_all(&downloads).and_then(|()| fs::File::create(&place)).ok()?;
        link.broker.get_file(name, u64::MAX, &mut file).ok().map(|()| place)
    };
    let (inputs, missing_input) = match find_inputs(&cycle.host, started, &from_server) {
        Ok(inputs) => (inputs, None),
        Err(error) => (InputSources::new(), Some(error)),
    };
    let gatekeeper = &ClearedEarlier { cycle, started };
    let job = Job {
        host: &cycle.host,
        gatekeeper,
        due,
        resolved: Resolved { inputs, ..Resolved::default() },
        attempt: AttemptId::of(started),
    };
    let runner = JobRunner::prepare(job, supervisors).map_err(io::Error::other)?;
    let replaces = lease.replaces.iter().map(|file| (file.path.clone(), file.sha256)).collect();
    let attempt = Attempt { cycle, due, runner, replaces };
    let result = RunningJob { attempt, link: &link, started, lease, missing_input }.collect(None);
    remove_tree(&downloads);
    result
}

impl RunningJob<'_> {
    /// Follows the attempt to its end, and records the result. `inbox` is the one on which the offer was claimed, if
    /// that was in this cycle.
    pub fn collect(mut self, inbox: Option<Box<dyn Inbox>>) -> io::Result<AttemptResult> {
        let Self { link, started, lease, .. } = self;
        let Attempt { cycle, due, .. } = self.attempt;
        let is_cancelled = || cycle.is_cancelled(due);
        let log = Some(self.attempt.runner.log_file());
        let follower =
            LeaseFollower { link, offer: &lease.offer, token: &lease.token, is_cancelled: &is_cancelled, log };
        let receive = |mut report: Report| {
            if let Report::Ran(ran) = &mut report
                && let Ok(files) = &ran.outputs
                && let Some(refusal) = fetch_outputs(&self.attempt.runner, &*link.broker, files)?
            {
                ran.refuse_outputs(refusal);
            }
            Ok(report)
        };
        let result = match follower.until_end(inbox, receive) {
            FollowResult::Stopped => return Ok(AttemptResult::LeftOnWorker),
            FollowResult::ServerAway(error) => return leave_running(cycle, due, started, error),
            FollowResult::Lost(lost) => give_up(cycle, due, started, &lost)?,
            FollowResult::Reported(Report::Ran(report)) => {
                let result = self.read_back(*report);
                let end = self.attempt.judge(started, result);
                self.attempt.finish(end, &|_| None)?
            }
            FollowResult::Reported(Report::Declined { reason, .. }) => {
                let reason =
                    Reason::new(Code::NotStarted, format!("its worker did not start it: {}", clip(&reason, 1000)));
                // A recorded duration, even zero, shows that the attempt is known to have spent nothing.
                let ended = Ended {
                    run: Run { duration_ms: Some(0), ..Run::default() },
                    ..Ended::because(&due.intent.id, reason)
                };
                record_end(cycle, due, repeated(started, ended, is_cancelled()))?;
                AttemptResult::Outdated
            }
            FollowResult::Reported(Report::Answered { .. }) => give_up(cycle, due, started, &LostJob::WrongReport)?,
        };
        let _ = follower.stop();
        Ok(result)
    }

    /// The root does not trust the worker's verification, and reads the outputs back itself.
    fn read_back(&mut self, report: RunReport) -> RunResult {
        let RunReport {
            outcome,
            code,
            run,
            reporting,
            was_stopped,
            log,
            tool,
            outputs,
            remember,
            answers,
            failed_files,
        } = report;
        let as_reason = |RemoteError(text)| Reason { code, text };
        let runner = &mut self.attempt.runner;
        let tool = tool
            .map(|(seen, has_changed)| if has_changed { PinUpdate::Changed(seen) } else { PinUpdate::Pinned(seen) });
        if !matches!(outcome, Claim::Ok) || outputs.is_err() {
            // These files only help a person, so the result stands without them.
            let _ = fetch_failed_files(runner, &*self.link.broker, &failed_files);
        }
        let log_file = runner.log_file();
        if !log.is_empty() {
            let _ = log_file.replace(log.as_bytes());
        }
        runner.transcript = Transcript {
            log: Log::Live(log_file),
            connections: run.connections,
            was_stopped,
            reporting,
            tool,
            ..Transcript::default()
        };
        // The granted paths and hosts are the worker's, so a verifier on the root gets none of them.
        let granted = &mut runner.clearance.granted;
        *granted = Granted { memory: granted.memory.clone(), ..Granted::default() };
        let verified = match outcome {
            Claim::Ok => outputs.map_err(as_reason).and_then(|_| self.verify(remember, answers)),
            _ => Ok(Verified::default()),
        };
        let run = Run {
            duration_ms: run.duration_ms.or(Some(0)),
            message: run.message.map(|text| clip(&text, 1000)),
            usage: run.usage,
            models: run.models.into_iter().filter(|used| self.started.granted.models.contains(&used.name)).collect(),
            dropped: run.dropped.into_iter().take(10).collect(),
            blocked: run.blocked.into_iter().take(MAX_ARTIFACTS).collect(),
            worker: Some(self.lease.name.clone()),
            ..Run::default()
        };
        self.attempt.runner.result(outcome.map(as_reason), verified, run)
    }

    /// `remember` is what the job wrote to `$MDOS_REMEMBER`.
    fn verify(&mut self, remember: Option<String>, answers: Answers) -> Result<Verified, Reason> {
        let intent = &self.attempt.due.intent;
        let block = intent.contract.blocks.verify.as_ref().filter(|_| !verifies_on_worker(intent));
        if let Some(cause) = self.missing_input.as_ref().filter(|_| block.is_some()) {
            return Err(Reason::new(Code::VerifyFailed, format!("it cannot be verified, as {cause}")));
        }
        if let Some(text) = remember {
            let file = self.attempt.runner.signal_file("remember");
            let written = fs::create_dir_all(file.parent().unwrap_or(&file)).and_then(|()| fs::write(&file, text));
            written.map_err(|error| Reason::new(Code::MemoryRefused, error))?;
        }
        let runner = &mut self.attempt.runner;
        let staged = runner.put_answers(answers).and_then(|()| runner.start_periodic_notes());
        staged.map_err(|error| Reason::new(Code::StageFailed, error))?;
        Ok(self.attempt.runner.read_back(block)?)
    }
}

/// Records the attempt as lost. Any later report under its token is ignored.
fn give_up(cycle: &Cycle<'_>, due: &Due, started: &Started, lost: &LostJob) -> io::Result<AttemptResult> {
    let run = Run { worker: started.worker.as_ref().map(|lease| lease.name.clone()), ..Run::default() };
    let ended = Ended { run, ..Ended::because(&due.intent.id, Reason::new(Code::WorkerLost, lost)) };
    let event = cut_short(started, ended, cycle.is_cancelled(due));
    let runs_again = matches!(event, Event::Interrupted(_));
    record_end(cycle, due, event).map(|()| if runs_again { AttemptResult::Outdated } else { AttemptResult::Ran })
}

/// Records the end of an attempt that made nothing. If the entry is lost, the next cycle follows the lease again, which
/// is safe.
fn record_end(cycle: &Cycle<'_>, due: &Due, event: Event) -> io::Result<()> {
    // No promise rests on this sync. Losing the entry costs a lease period, and may mark an unstarted job `unknown`.
    cycle.record_durably(&due.operation, event)
}

/// Leaves the attempt `running` for a later cycle, unless it is cancelled or its result has expired on the server.
fn leave_running(cycle: &Cycle<'_>, due: &Due, started: &Started, error: ServerError) -> io::Result<AttemptResult> {
    let since = cycle.recorder().state.open_operation(&due.intent.id, &due.operation).map(|open| open.updated);
    let longest = 2 * due.intent.contract.budget.time() + mdos_connectors::broker::KEPT;
    let is_stale =
        since.and_then(|since| since.checked_add(longest).ok()).is_some_and(|end| end < cycle.context.clock.now());
    if is_stale || cycle.is_cancelled(due) {
        return give_up(cycle, due, started, &LostJob::Server(error));
    }
    Ok(AttemptResult::LeftOnWorker)
}

/// Downloads the outputs into the stage. Returns a refusal if the worker's files are undeclared or over budget.
fn fetch_outputs(runner: &JobRunner<'_>, broker: &dyn Broker, files: &[File]) -> io::Result<Option<Reason>> {
    let work = runner.stage.work();
    let outputs = &runner.job.due.intent.contract.outputs;
    let bytes = files.iter().fold(0u64, |sum, file| sum.saturating_add(file.bytes));
    if let Some(stray) = files.iter().find(|file| !outputs.iter().any(|output| output.holds(&file.path))) {
        return Ok(Some(Reason::new(
            Code::OutputRefused,
            format!("its worker sent `{}`, which is not among its outputs", stray.path),
        )));
    } else if files.len() > MAX_ARTIFACTS
        || runner.clearance.allowance.budget.whole(Limit::Output).is_some_and(|most| bytes > most)
    {
        return Ok(Some(Reason::new(
            Code::OverBudget,
            format!("its worker sent more than it may make: {} in {} files", size(bytes), files.len()),
        )));
    }
    // The copy of an input must not pass for an output that the job removed.
    for place in outputs.iter().map(|output| work.join(&output.path)) {
        fs::remove_file(&place).unwrap_or_else(|_| remove_tree(&place));
    }
    files.iter().try_for_each(|file| download(broker, file, &work)).map(|()| None)
}

fn fetch_failed_files(runner: &JobRunner<'_>, broker: &dyn Broker, files: &[File]) -> io::Result<()> {
    let work = runner.stage.work();
    let mut room = failed_files::MAX_BYTES;
    for file in files.iter().take(failed_files::MAX_FILES) {
        room = room.checked_sub(file.bytes).ok_or(io::ErrorKind::FileTooLarge)?;
        let place = work.join(&file.path);
        disk::optional(fs::remove_file(&place))?;
        download(broker, file, &work).inspect_err(|_| drop(fs::remove_file(&place)))?;
    }
    Ok(())
}

fn download(broker: &dyn Broker, file: &File, work: &Path) -> io::Result<()> {
    let place = work.join(&file.path);
    let mode = if file.executable { 0o700 } else { 0o600 };
    fs::create_dir_all(place.parent().unwrap_or(work))?;
    broker.get_file(
        file.sha256,
        file.bytes,
        &mut fs::File::options().write(true).create_new(true).mode(mode).open(&place)?,
    )
}
