//! One attempt at an operation, from its stage to its last entry. Whoever asks, this is the only way anything runs.

mod again;
mod built_in;
mod entries;
mod execute;
mod launch;
mod memory;
mod read_back;
mod relay;
mod remote;
mod secrets;
mod spares;
mod stage;
mod start;
mod talk;
mod trial;
mod usage;

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use mdos_connectors::Exit;
use mdos_connectors::warden::Wardens;
use mdos_ledger::event::{Check, Ended, Event, Remembered, Run, Started, WorkState};
use mdos_ledger::text::clip;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::budget::Limit;
use mdos_workspace::policy::Policy;

pub use again::rerun;
pub use execute::Claim;
use execute::{Executor, NOT_FOUND, Role};
pub use launch::search_path;
use read_back::Verified;
pub use relay::{Baton, Relay};
pub use remote::{Assignment, stop_abandoned};
pub use secrets::{fetch as fetch_secrets, value as fetch_secret};
pub use spares::Spares;
pub use stage::{Stage, remove_tree};
use start::{Start, half_saved_source, is_overtaken};
pub use talk::{Line, connect};
pub use trial::trial;
pub use usage::Reporting;

use crate::cycle::{Applicant, Cycle, Recorder};
use crate::gate::Clearance;
use crate::plan::{Advice, Due, Hold, Purpose, cut_short, retry_at};
use crate::resolve::{Resolved, resolve};

#[derive(PartialEq)]
pub enum Made {
    /// It left entries, and may have changed the workspace.
    Ran,
    /// It was held, or only counted.
    Nothing,
    /// Its file, a result that it takes or the tool that it calls has changed since it was planned.
    Outdated,
    /// It is on a worker that cannot be reached, and a later cycle goes on with it.
    Left,
}

/// An error is one of the ledger's, and ends the cycle.
pub fn make(cycle: &Cycle<'_>, due: &Due, wardens: &mut Wardens, mut relay: Relay<'_>) -> io::Result<Made> {
    match due.purpose {
        Purpose::Reconcile => return again::reconcile(cycle, due, wardens),
        Purpose::Follow => return remote::take_up(cycle, due, wardens),
        _ => {}
    }
    if let Some(file) = half_saved_source(cycle, due) {
        let hold = Hold::waiting(Check::Precondition, format!("a program is still writing {file}"));
        return cycle.recorder().hold(due, hold).map(|()| Made::Nothing);
    }
    if let Some(made) = is_overtaken(cycle, due) {
        return Ok(made);
    }
    let resolved = resolve(due, &cycle.setting.root.layout);
    let attempt = Attempt { cycle, due, resolved: &resolved };
    if let Some(pool) = due.pool() {
        return remote::send(&attempt, pool, wardens);
    }
    let numbering = attempt.numbering()?;
    let hold = match attempt.prepare(wardens, numbering) {
        Ok(mut prepared) => loop {
            let baton = relay.take_over();
            let start = attempt.start(&mut prepared.executor, |_| ())?;
            drop(baton);
            match start {
                Start::Made(started, is_quiet) => return attempt.run(prepared, *started, is_quiet, relay.release),
                Start::Crowded => match attempt.await_room(&prepared.executor.stage) {
                    Ok(()) => {}
                    Err(hold) => break hold,
                },
                Start::Held(hold) => break hold,
                Start::Dropped => return Ok(Made::Nothing),
            }
        },
        Err(hold) => hold,
    };
    cycle.recorder().hold(due, hold).map(|()| Made::Nothing)
}

#[derive(Clone, Copy)]
struct Attempt<'a> {
    cycle: &'a Cycle<'a>,
    due: &'a Due,
    resolved: &'a Resolved,
}

/// All that is known just before the start.
struct Prepared<'a> {
    executor: Executor<'a>,
    /// What the workspace holds at the outputs.
    replaces: BTreeMap<WorkPath, Digest>,
}

impl<'a> Attempt<'a> {
    fn gate(&self, stage: Option<&Stage>) -> Result<Clearance, Hold> {
        let policy = self.policy();
        self.decide(stage, &policy, &self.cycle.recorder())
    }

    /// Read afresh: a row may have changed while this waited its turn.
    fn policy(&self) -> Policy {
        Policy::load(&self.cycle.setting.root.layout)
    }

    fn decide(&self, stage: Option<&Stage>, policy: &Policy, recorder: &Recorder) -> Result<Clearance, Hold> {
        let staged = stage.map(|stage| &stage.inputs);
        self.cycle.setting.decide(Applicant { due: self.due, resolved: self.resolved, staged }, policy, recorder)
    }

    fn prepare(&self, wardens: &'a mut Wardens, numbering: (u32, String)) -> Result<Prepared<'a>, Hold> {
        let mut prepared = self.stage(wardens, numbering)?;
        self.check(&mut prepared.executor)?;
        prepared.executor.fetch_secrets().map_err(|cause| Hold::new(WorkState::Failed, Check::Capability, cause))?;
        Ok(prepared)
    }

    fn stage(&self, wardens: &'a mut Wardens, numbering: (u32, String)) -> Result<Prepared<'a>, Hold> {
        let (layout, intent) = (&self.cycle.setting.root.layout, &self.due.intent);
        let unready = |error: io::Error| Hold::new(WorkState::Failed, Check::State, error.to_string());
        let clearance = self.gate(None)?;
        if let Some(path) = self.arriving_input() {
            return Err(Hold::waiting(Check::Precondition, format!("a program is still writing the input `{path}`")));
        }
        let replaces = read_back::standing_outputs(&layout.workspace, &intent.contract.outputs).map_err(unready)?;
        let stage = Stage::build(self.cycle, self.due, &self.resolved.inputs).map_err(unready)?;
        let moved_on = |path: &WorkPath| Hold::waiting(Check::State, format!("`{path}` changed just before the start"));
        if let Some((path, _)) =
            self.resolved.expected.iter().find(|(path, digest)| stage.inputs.get(path) != Some(digest))
        {
            return Err(moved_on(path));
        }
        if let Some(file) = self.due.occasion.accepted() {
            // In place of a run, the outputs are what the workspace holds.
            for path in replaces.keys() {
                if stage.place(path, &layout.workspace).map_err(unready)? != file.sha256 && *path == file.path {
                    return Err(moved_on(path));
                }
            }
        }
        Ok(Prepared { executor: Executor::new(self, stage, clearance, wardens, numbering), replaces })
    }

    fn check(&self, executor: &mut Executor<'_>) -> Result<(), Hold> {
        let Some(block) =
            self.due.intent.contract.blocks.check.as_ref().filter(|_| self.due.occasion.accepted().is_none())
        else {
            return Ok(());
        };
        // An approval is for the bytes that the block will see.
        if executor.clearance.approval.is_some() {
            self.gate(Some(&executor.stage))?;
        }
        let failed = |reason| Hold::new(WorkState::Failed, Check::Precondition, reason);
        let finished = executor.block(Role::Check, block).map_err(|error| failed(error.to_string()))?;
        // Unless a person asked, its words stay out of the reason: one that prints the time would always be news.
        let reason = match finished.exit {
            ref exit if !self.due.occasion.cause.is_persons() && *exit != Exit::Code(NOT_FOUND) => {
                format!("the check block {exit}")
            }
            _ => executor.describe("the check block", &finished),
        };
        match finished.exit {
            Exit::Code(0) => Ok(()),
            Exit::Stopped => Err(Hold::waiting(Check::Precondition, reason)),
            Exit::Code(code) if code != NOT_FOUND => {
                Err(Hold::waiting(Check::Precondition, format!("not now: {reason}")))
            }
            _ => Err(failed(reason)),
        }
    }

    /// Runs it, reads it back, and says how it ended.
    fn conclude(&self, executor: &mut Executor<'_>, started: &Started, replaces: &BTreeMap<WorkPath, Digest>) -> Event {
        let (clock, is_accept) = (Instant::now(), self.due.occasion.accepted().is_some());
        let (claim, mut run) = if is_accept { (Claim::Ok, Run::default()) } else { executor.connector() };
        let block = self.due.intent.contract.blocks.verify.as_ref();
        let verified =
            if matches!(claim, Claim::Ok) { read_back::verify(executor, block) } else { Ok(Default::default()) };
        run.duration_ms = Some(clock.elapsed().as_millis() as u64);
        self.judge(executor, (started, replaces), (claim, run), verified)
    }

    fn judge(
        &self,
        executor: &mut Executor<'_>,
        (started, replaces): (&Started, &BTreeMap<WorkPath, Digest>),
        (claim, mut run): (Claim, Run),
        verified: Result<Verified, String>,
    ) -> Event {
        let is_accept = self.due.occasion.accepted().is_some();
        run.log = executor.log_name();
        run.connections = std::mem::take(&mut executor.connections);
        let allowance = &executor.clearance.allowance;
        usage::settle(&mut run, allowance, matches!(claim, Claim::Stopped(_) | Claim::Lost(_)), executor.reporting);
        let overrun = usage::overrun(&run, allowance);

        let attempts =
            allowance.budget.whole(Limit::Attempts).filter(|_| !is_accept && overrun.is_none()).unwrap_or(1) as u32;
        let ended = |reason: String| Ended {
            run: run.clone(),
            ..Ended::because(&started.intent, clip(&executor.redact(&reason), 2000))
        };
        let now = self.cycle.setting.clock.now();
        let bad = |reason, advice: Advice| Ended {
            retryable: advice.retryable,
            retry_at: retry_at(started, advice, attempts, now),
            not_before: advice.wait_ends(now),
            ..ended(reason)
        };
        let cut_short = |reason| cut_short(started, ended(reason), self.cycle.recorder().is_cancelled(self.due));
        let verified = overrun.clone().filter(|_| matches!(claim, Claim::Ok)).map_or(verified, Err);
        match (claim, verified) {
            (_, Err(reason)) if executor.was_stopped => cut_short(reason),
            (_, Err(reason)) => Event::Unverified(bad(reason, Advice::default())),
            (Claim::Ok, Ok(verified)) => {
                Event::Committed(self.committed(started, replaces, verified, run.clone(), &executor.stage))
            }
            (Claim::Withheld(reason), _) => Event::Interrupted(ended(reason)),
            (Claim::Skip(reason), _) => Event::Skipped(ended(reason)),
            (Claim::Failed(reason, advice), _) => {
                Event::Failed(bad(overrun.map_or(reason.clone(), |overrun| format!("{reason}; {overrun}")), advice))
            }
            (Claim::Unknown(reason), _) if started.reconciles && !started.is_safe_to_repeat() => cut_short(reason),
            (Claim::Unknown(reason), _) => Event::Unknown(ended(reason)),
            (Claim::Stopped(reason), _) if started.is_safe_to_repeat() => Event::Failed(bad(reason, Advice::default())),
            (Claim::Stopped(reason) | Claim::Lost(reason), _) => cut_short(reason),
        }
    }

    fn run(
        &self,
        Prepared { mut executor, replaces }: Prepared<'_>,
        started: Started,
        is_quiet: bool,
        release: &dyn Fn(&mut Wardens) -> Option<Baton>,
    ) -> io::Result<Made> {
        let event = self.conclude(&mut executor, &started, &replaces);
        if is_quiet && executor.tool.is_none() && executor.memos.is_empty() && self.count_if_same(&event)? {
            return Ok(Made::Nothing);
        } else if is_quiet {
            self.record_start(started, &mut self.cycle.recorder())?;
        }
        self.finish(executor, event, release)
    }

    /// Records how it ended, and delivers what it made.
    fn finish(
        &self,
        mut executor: Executor<'_>,
        event: Event,
        release: &dyn Fn(&mut Wardens) -> Option<Baton>,
    ) -> io::Result<Made> {
        let is_withheld = matches!(executor.tool, Some(Event::ToolChanged(_)));
        executor.tool.take().map(|event| self.cycle.recorder().note(event)).transpose()?;
        let baton = release(executor.wardens);
        executor.save_log();
        let event = if let Event::Committed(committed) = event {
            self.store(committed, &executor.stage.work())?
        } else {
            event
        };
        let memos = executor.memos.drain(..).filter(|_| matches!(event, Event::Committed(_)));
        let memos = memos.map(|memo| Event::Remembered(Remembered { memo, intent: Some(self.due.intent.id.clone()) }));
        self.record_end(memos.chain([event.clone()]), baton)?;
        let made = if is_withheld { Made::Outdated } else { deliver(self.cycle, self.due, &event)? };
        if self.cycle.recorder().is_hurried() {
            self.cycle.spares.keep(executor.stage);
        }
        Ok(made)
    }
}

/// Publishes and ticks, if the durable `end` of an attempt is a commit.
fn deliver(cycle: &Cycle<'_>, due: &Due, end: &Event) -> io::Result<Made> {
    if let Event::Committed(committed) = end {
        if committed.changes_workspace() {
            cycle.publish(&due.operation, committed)?;
        }
        due.occasion.key().map(|key| cycle.tick(&due.intent, key)).transpose()?;
    }
    Ok(Made::Ran)
}
