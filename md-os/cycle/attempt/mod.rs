//! The life of one attempt: prepare it, record its start, run it, record its end, and publish what it made.

mod commit;
mod entries;
mod group_commit;
mod reconcile;
mod start;

use std::io;

use mdos_connectors::supervisor::Supervisors;
use mdos_decide::ending::{Ending, Judge, RunResult};
use mdos_decide::hold::Hold;
use mdos_decide::paths::FileDigests;
use mdos_decide::plan::{Due, Purpose};
use mdos_ledger::event::{Event, Remembered, Started};

use commit::End;
pub use group_commit::{HandOff, Slot};
pub use start::{Start, next_attempt_id, result_if_outdated};

use super::Cycle;
use crate::execute::{AttemptId, Job, JobRunner, PinUpdate, current_outputs, stage_failed};
use crate::observe::resolve;

/// What the dispatcher must know of an attempt that is over.
#[derive(Clone, Copy, PartialEq)]
pub enum AttemptResult {
    /// The attempt recorded entries, and may have changed the workspace.
    Ran,
    /// The attempt was held, dropped or only counted.
    Nothing,
    /// The intent's file, a producer's result or the tool that it calls has changed since planning.
    Outdated,
    /// The attempt is on a worker that cannot be reached. A later cycle continues it.
    LeftOnWorker,
}

/// An attempt that is staged.
pub struct Attempt<'a> {
    pub cycle: &'a Cycle<'a>,
    pub due: &'a Due,
    pub runner: JobRunner<'a>,
    /// The digests of the workspace's files at the output paths, before the attempt started.
    pub replaces: FileDigests,
}

/// Runs one attempt. An error is a ledger error, and ends the cycle.
pub(super) fn run(
    cycle: &Cycle<'_>,
    due: &Due,
    supervisors: &mut Supervisors,
    mut slot: Slot<'_>,
) -> io::Result<AttemptResult> {
    match due.purpose {
        Purpose::Reconcile => return reconcile::run(cycle, due, supervisors),
        Purpose::Follow => return cycle.options.remote.follow(cycle, due, supervisors),
        Purpose::Run | Purpose::Rerun | Purpose::Conversation => {}
    }
    if let Some(file) = start::half_saved_source(cycle, due) {
        return cycle.hold(due, &Hold::SourceBeingWritten(file));
    } else if let Some(result) = result_if_outdated(cycle, due) {
        return Ok(result);
    } else if let Some(pool) = due.pool() {
        return cycle.options.remote.send(cycle, due, pool, supervisors);
    }
    let prepared = Attempt::prepare(cycle, due, next_attempt_id(cycle, due)?, supervisors).and_then(|mut attempt| {
        attempt.runner.check()?;
        attempt.runner.fetch_secrets()?;
        Ok(attempt)
    });
    let mut attempt = match prepared {
        Ok(attempt) => attempt,
        Err(hold) => return cycle.hold(due, &hold),
    };
    loop {
        let predecessor = slot.wait_for_predecessor();
        let start = attempt.start(|_| ())?;
        drop(predecessor);
        match start {
            Start::Recorded(started) => {
                attempt.runner.start_live_log();
                let end = attempt.run_job(&started);
                return attempt.finish(end, slot.free);
            }
            Start::Postponed(started) => return attempt.run_postponed(*started, slot.free),
            Start::Dropped => return Ok(AttemptResult::Nothing),
            Start::Held(hold) => return cycle.hold(due, &hold),
            Start::WaitsForTotals => {
                if let Err(hold) = attempt.wait_for_totals() {
                    return cycle.hold(due, &hold);
                }
            }
        }
    }
}

impl<'a> Attempt<'a> {
    /// Asks the gate, and stages the attempt's inputs.
    pub fn prepare(
        cycle: &'a Cycle<'a>,
        due: &'a Due,
        id: AttemptId,
        supervisors: &'a mut Supervisors,
    ) -> Result<Self, Hold> {
        let workspace = &cycle.context.root.layout.workspace;
        let job = Job { host: &cycle.host, gatekeeper: cycle, due, resolved: resolve(due, cycle.context), attempt: id };
        let mut replaces = FileDigests::new();
        let mut runner = JobRunner::prepare_from(job, supervisors, |resolved| {
            if let Some(path) = start::half_written_input(cycle, due, resolved) {
                return Err(Hold::InputBeingWritten(path.clone()));
            }
            replaces = current_outputs(workspace, &due.intent.contract.outputs).map_err(stage_failed)?;
            Ok(resolved.inputs.clone())
        })?;
        runner.start_periodic_notes().map_err(stage_failed)?;
        if let Some(accepted) = due.occasion.accepted() {
            // An `accept` runs no job. The workspace's files are staged as its outputs instead.
            for path in replaces.keys() {
                let digest = runner.stage.place(path, workspace).map_err(stage_failed)?;
                if *path == accepted.path && digest != accepted.sha256 {
                    return Err(Hold::InputChanged(path.clone()));
                }
            }
        }
        Ok(Self { cycle, due, runner, replaces })
    }

    /// Judges the result, and returns the event that ends the attempt.
    pub fn judge(&self, started: &Started, result: RunResult) -> End {
        let judge = Judge {
            started,
            allowance: &self.runner.clearance.allowance,
            is_cancelled: self.cycle.is_cancelled(self.due),
            now: self.cycle.context.clock.now(),
        };
        match judge.judge(result) {
            Ending::Done(verified, run) => self.review(started, self.committed(started, verified, run)),
            Ending::Other(event) => End { event, request: None },
        }
    }

    /// Records the attempt's end, and publishes its outputs. For `free_slot`, see [`Slot::free`].
    pub fn finish(
        mut self,
        end: End,
        free_slot: &dyn Fn(&mut Supervisors) -> Option<HandOff>,
    ) -> io::Result<AttemptResult> {
        let is_outdated = matches!(self.runner.transcript.tool, Some(PinUpdate::Changed(_)));
        if let Some(news) = self.runner.transcript.tool.take() {
            self.cycle.recorder().record_session_event(news.event())?;
        }
        let successor = free_slot(self.runner.supervisors);
        self.runner.save_log();
        let end = self.store_objects(end)?;
        if matches!(end, Event::Failed(_) | Event::Unverified(_) | Event::Unknown(_) | Event::Reconciling(_)) {
            self.runner.keep_failed_files();
        }
        let memos = std::mem::take(&mut self.runner.transcript.memos)
            .into_iter()
            .filter(|_| matches!(end, Event::Committed(_) | Event::ResultHeld(_)));
        let memos = memos.map(|memo| Event::Remembered(Remembered { memo, intent: Some(self.due.intent.id.clone()) }));
        self.record_end(memos.chain([end.clone()]), successor)?;
        deliver(self.cycle, self.due, &end)?;
        if self.cycle.recorder().is_group_commit() {
            self.cycle.host.stages.recycle(self.runner.stage);
        }
        Ok(if is_outdated { AttemptResult::Outdated } else { AttemptResult::Ran })
    }

    fn run_job(&mut self, started: &Started) -> End {
        let result = self.runner.run(self.due.intent.contract.blocks.verify.as_ref());
        self.judge(started, result)
    }

    /// Under `record: changes`, a run that ends as the last one did is only counted.
    fn run_postponed(
        mut self,
        started: Started,
        free_slot: &dyn Fn(&mut Supervisors) -> Option<HandOff>,
    ) -> io::Result<AttemptResult> {
        let end = self.run_job(&started);
        let transcript = &self.runner.transcript;
        if transcript.tool.is_none() && transcript.memos.is_empty() && self.count_if_same(&end.event)? {
            return Ok(AttemptResult::Nothing);
        }
        self.record_start(started, &mut self.cycle.recorder())?;
        self.finish(end, free_slot)
    }
}

/// If `end` is a commit, publishes its artifacts and ticks its checkbox. `end` must already be durable.
fn deliver(cycle: &Cycle<'_>, due: &Due, end: &Event) -> io::Result<()> {
    let Event::Committed(committed) = end else { return Ok(()) };
    if committed.needs_publishing() {
        cycle.publish(&due.operation, committed)?;
    }
    due.occasion.key().map_or(Ok(()), |key| cycle.tick(&due.intent, key))
}
