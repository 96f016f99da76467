//! The final checks before an attempt starts, and the entry that records its start.

use std::io;
use std::sync::MutexGuard;
use std::time::Duration;

use mdos_decide::gate::Clearance;
use mdos_decide::hold::Hold;
use mdos_decide::paths::Resolved;
use mdos_decide::plan::{Due, Planner};
use mdos_ledger::event::Started;
use mdos_ledger::occasion::Cause;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::{WorkPath, disk};
use mdos_workspace::agenda::MAX_NOTE_BYTES;
use mdos_workspace::budget::Limit;
use mdos_workspace::policy::Policy;

use super::{Attempt, AttemptResult};
use crate::cycle::{Cycle, Recorder, locked};
use crate::execute::AttemptId;
use crate::git;
use crate::observe::arrival;
use crate::root::{random, shutdown};

pub enum Start {
    Recorded(Box<Started>),
    /// The start is not recorded yet. The attempt's end will show whether it needs entries or is only counted.
    Postponed(Box<Started>),
    Held(Hold),
    /// See [`Allowance::must_wait_for_running`](mdos_decide::gate::Allowance::must_wait_for_running).
    WaitsForTotals,
    /// A person cancelled it, mdos is stopping, or Git has begun to rewrite the files.
    Dropped,
}

/// The result to return if the operation is outdated or its intent has stopped since planning. `None` if it can go on.
pub fn result_if_outdated(cycle: &Cycle<'_>, due: &Due) -> Option<AttemptResult> {
    if !due.intent.is_current(&cycle.context.root.layout) || due.has_stale_edges(&cycle.recorder().state) {
        return Some(AttemptResult::Outdated);
    }
    if due.occasion.cause == Cause::Checkbox && !is_still_wanted(cycle, due) {
        return Some(AttemptResult::Outdated);
    }
    // An earlier operation in the queue may have stopped the intent, or its connector may have asked for a wait.
    let is_stopped = |Planner { trigger, .. }: &Planner<'_>| {
        trigger.wait_for(&due.occasion).is_some() || due.occasion.cause == Cause::Item && !trigger.may_start_next()
    };
    let is_stopped = cycle.recorder().with_planner(&due.intent, cycle.context.clock.now(), is_stopped);
    is_stopped.unwrap_or(due.occasion.cause == Cause::Item).then_some(AttemptResult::Nothing)
}

/// Whether an agenda item is unchanged in its note, and may still run given how the earlier items ended.
fn is_still_wanted(cycle: &Cycle<'_>, due: &Due) -> bool {
    let layout = &cycle.context.root.layout;
    let Some(planned) = &due.item else {
        return false;
    };
    let Some(checkbox) = &due.occasion.checkbox else {
        return false;
    };
    let bytes = disk::read(&layout.workspace.join(&checkbox.key.note), MAX_NOTE_BYTES).unwrap_or_default();
    let is_unchanged = cycle.scan_facts().item_lines.with(&bytes, &due.intent, checkbox, |note, lines| {
        let open: Vec<_> = lines.into_iter().map(|index| &note.items()[index]).filter(|item| item.is_open).collect();
        matches!(open[..], [item] if (item.status, &item.text) == (planned.status, &planned.text))
    });
    let may_go_on = |Planner { trigger, .. }: &Planner<'_>| {
        // This item may be a copy of one that has run since planning.
        let repeat = trigger.possible_repeat_of_item(planned, checkbox);
        trigger.may_start_next()
            && (repeat.is_none() || due.possible_repeat.is_some())
            && !trigger.record.open.iter().any(Operation::is_unpublished)
            && due.once_key.is_none_or(|key| !trigger.record.done_keys.contains_key(&key))
    };
    is_unchanged && cycle.recorder().with_planner(&due.intent, cycle.context.clock.now(), may_go_on) == Some(true)
}

/// Whether the operation may keep waiting for a file's writers. The wait is limited, since a log may never be closed.
fn may_wait_for_writers(cycle: &Cycle<'_>, due: &Due) -> bool {
    let recorder = cycle.recorder();
    let open = recorder.state.open_operation(&due.intent.id, &due.operation);
    open.is_none_or(|held| cycle.context.clock.now().duration_since(held.updated) < arrival::LONGEST_WAIT)
}

/// The intent's file, the item's note or a policy file, if a program is still saving it. A partly written file may lack
/// a `verify` block, a date or a `deny` row.
pub(super) fn half_saved_source(cycle: &Cycle<'_>, due: &Due) -> Option<String> {
    let layout = &cycle.context.root.layout;
    let may_wait = may_wait_for_writers(cycle, due);
    let notes = [&due.intent.source].into_iter().chain(due.occasion.key().map(|key| &key.note));
    let mut files = notes.map(|note| layout.workspace.join(note)).chain(Policy::load(layout).files);
    files.find(|file| arrival::is_input_being_written(file, may_wait)).map(|file| layout.show(&file))
}

/// An input that a program has not finished writing.
pub(super) fn half_written_input<'a>(cycle: &Cycle<'_>, due: &Due, resolved: &'a Resolved) -> Option<&'a WorkPath> {
    let is_trigger = due.occasion.cause == Cause::Change && may_wait_for_writers(cycle, due);
    let is_item = |path: &WorkPath| due.occasion.item().is_some_and(|item| item.path == *path);
    let mut inputs = resolved.inputs.iter();
    inputs.find(|(path, real)| arrival::is_input_being_written(real, is_trigger || is_item(path))).map(|(path, _)| path)
}

pub fn next_attempt_id(cycle: &Cycle<'_>, due: &Due) -> io::Result<AttemptId> {
    let recorder = cycle.recorder();
    let open = recorder.state.open_operation(&due.intent.id, &due.operation);
    Ok(match open.and_then(|open| open.started.as_ref()) {
        Some(before) => AttemptId { number: before.attempt + 1, ..AttemptId::of(before) },
        None => AttemptId::first(random()?.to_string()[..32].to_owned()),
    })
}

impl<'a> Attempt<'a> {
    /// Asks the gate a last time, and records the start under the same lock. So no two threads use one approval, or the
    /// same part of a daily total. `amend` may add to the entry.
    pub fn start(&mut self, amend: impl Fn(&mut Started)) -> io::Result<Start> {
        let (verdict, mut recorder) = self.gate_staged();
        let is_git_busy = git::unfinished(&self.cycle.context.root.layout).is_some();
        if is_git_busy || recorder.is_cancelled(self.due) || shutdown::is_requested() {
            return Ok(Start::Dropped);
        }
        self.runner.clearance = match verdict {
            Ok(clearance) if clearance.allowance.must_wait_for_running => return Ok(Start::WaitsForTotals),
            Ok(clearance) if self.was_offered_with_more(&clearance) => return Ok(Start::WaitsForTotals),
            Ok(clearance) => clearance,
            Err(hold) => return Ok(Start::Held(hold)),
        };
        let mut started = self.started(&recorder.state);
        amend(&mut started);
        if started.worker.is_none() && self.may_be_only_counted(&recorder.state) {
            return Ok(Start::Postponed(Box::new(started)));
        }
        self.record_start(started.clone(), &mut recorder)?;
        Ok(Start::Recorded(Box::new(started)))
    }

    /// Waits until the attempt fits the daily totals, as long as this cycle runs an attempt whose end could free
    /// enough.
    pub fn wait_for_totals(&mut self) -> Result<(), Hold> {
        loop {
            let (verdict, recorder) = self.gate_staged();
            self.runner.clearance = verdict?;
            let must_wait = self.runner.clearance.allowance.must_wait_for_running;
            if !must_wait || recorder.is_cancelled(self.due) || shutdown::is_requested() {
                return Ok(());
            }
            let has_reserved =
                |open: &&Operation| open.started.as_ref().is_some_and(|started| !started.reserved.is_empty());
            let is_active =
                |open: &Operation| open.phase == Phase::Running && locked(&self.cycle.active).contains(&open.id);
            if !recorder.state.open_operations().filter(has_reserved).any(is_active) {
                return Err(Hold::DailyTotalReservedByWorker);
            }
            drop(recorder);
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Whether a worker has been offered the job with more of a daily total than is left now.
    fn was_offered_with_more(&self, now: &Clearance) -> bool {
        let offered = &self.runner.clearance.allowance.budget;
        let is_less =
            |limit: &Limit| offered.get(*limit).is_none_or(|offered| now.allowance.budget.get(*limit) < Some(offered));
        self.due.pool().is_some() && now.allowance.daily_caps.keys().any(is_less)
    }

    fn gate_staged(&self) -> (Result<Clearance, Hold>, MutexGuard<'a, Recorder>) {
        self.cycle.gate(self.due, &self.runner.job.resolved, Some(&self.runner.stage.inputs))
    }
}
