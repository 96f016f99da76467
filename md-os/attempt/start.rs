//! The last looks before an attempt starts, and the entry that starts it.

use std::io;
use std::time::Duration;

use mdos_ledger::event::{Check, Started};
use mdos_ledger::occasion::Cause;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::{WorkPath, disk};
use mdos_workspace::agenda::{self, MAX_NOTE_BYTES};
use mdos_workspace::policy::Policy;

use super::execute::Executor;
use super::{Attempt, Made, Stage};
use crate::cycle::{Cycle, random};
use crate::plan::{Due, Hold, Planner};
use crate::publish::is_line_of;
use crate::{arrival, git, halt};

pub(super) enum Start {
    /// With whether its entry waits for its end.
    Made(Box<Started>, bool),
    Held(Hold),
    /// See [`Allowance::is_crowded`](crate::gate::Allowance::is_crowded).
    Crowded,
    /// A person cancelled it, mdos is stopping, or Git has begun to rewrite the files.
    Dropped,
}

/// What becomes of it, if it is no longer what was planned.
pub(super) fn is_overtaken(cycle: &Cycle<'_>, due: &Due) -> Option<Made> {
    if !due.intent.is_current(&cycle.setting.root.layout) || due.has_stale_edges(&cycle.recorder().state) {
        return Some(Made::Outdated);
    }
    if due.occasion.cause == Cause::Checkbox && !is_still_wanted(cycle, due) {
        return Some(Made::Outdated);
    }
    // An operation that went before it in the queue may have stopped the intent, or have been asked to wait.
    let is_stopped = |Planner { outlook, .. }: &Planner<'_>| {
        outlook.wait_for(&due.occasion).is_some() || due.occasion.cause == Cause::Item && !outlook.may_go_on()
    };
    let is_stopped = cycle.recorder().with_planner(&due.intent, cycle.setting.clock.now(), is_stopped);
    is_stopped.unwrap_or(due.occasion.cause == Cause::Item).then_some(Made::Nothing)
}

/// Whether an agenda item is as it was planned: in its note, and after the items that went before it.
fn is_still_wanted(cycle: &Cycle<'_>, due: &Due) -> bool {
    let (layout, Some(planned), Some(checkbox)) = (&cycle.setting.root.layout, &due.item, &due.occasion.checkbox)
    else {
        return false;
    };
    let bytes = disk::read(&layout.workspace.join(&checkbox.key.note), MAX_NOTE_BYTES).unwrap_or_default();
    let vault = cycle.recorder().vault.clone();
    let mut lines = agenda::items(&checkbox.key.note, &bytes, &vault);
    lines.retain(|item| item.is_open && is_line_of(item, &due.intent, checkbox));
    let may_go_on = |Planner { outlook, .. }: &Planner<'_>| {
        // An item that went before it may be one that it is a copy of.
        let doubt = outlook.doubt_about_item(planned, checkbox);
        outlook.may_go_on()
            && (doubt.is_none() || due.doubt.is_some())
            && !outlook.record.open.iter().any(Operation::is_unpublished)
            && due.once_key.is_none_or(|key| !outlook.record.done_keys.contains_key(&key))
    };
    matches!(&lines[..], [item] if (item.status, &item.text) == (planned.status, &planned.text))
        && cycle.recorder().with_planner(&due.intent, cycle.setting.clock.now(), may_go_on) == Some(true)
}

/// A log that is never closed must not keep a job waiting for ever.
fn may_wait_for_writers(cycle: &Cycle<'_>, due: &Due) -> bool {
    let recorder = cycle.recorder();
    let open = recorder.state.open_operation(&due.intent.id, &due.operation);
    open.is_none_or(|held| cycle.setting.clock.now().duration_since(held.updated) < arrival::LONGEST_WAIT)
}

/// The intent's file, the item's note or a policy file, if a program is still saving it. The half that is there may lack
/// a `verify` block, a date or a `deny` row.
pub(super) fn half_saved_source(cycle: &Cycle<'_>, due: &Due) -> Option<String> {
    let layout = &cycle.setting.root.layout;
    let may_wait = may_wait_for_writers(cycle, due);
    let notes = [&due.intent.source].into_iter().chain(due.occasion.key().map(|key| &key.note));
    let mut files = notes.map(|note| layout.workspace.join(note)).chain(Policy::load(layout).files);
    files.find(|file| arrival::is_input_arriving(file, may_wait)).map(|file| layout.show(&file))
}

impl Attempt<'_> {
    /// An input that a program has not finished writing.
    pub(super) fn arriving_input(&self) -> Option<&WorkPath> {
        let is_trigger = self.due.occasion.cause == Cause::Change && may_wait_for_writers(self.cycle, self.due);
        let is_item = |path: &WorkPath| self.due.occasion.item().is_some_and(|item| item.path == *path);
        let mut inputs = self.resolved.inputs.iter();
        inputs.find(|(path, real)| arrival::is_input_arriving(real, is_trigger || is_item(path))).map(|(path, _)| path)
    }

    /// The last look and the entry are one step, so that no two workers use one approval or the same part of a total.
    pub(super) fn start(&self, executor: &mut Executor<'_>, amend: impl Fn(&mut Started)) -> io::Result<Start> {
        let mut recorder = self.cycle.recorder();
        if recorder.is_cancelled(self.due)
            || halt::is_asked()
            || git::unfinished(&self.cycle.setting.root.layout).is_some()
        {
            return Ok(Start::Dropped);
        }
        executor.clearance = match self.decide(Some(&executor.stage), &self.policy(), &recorder) {
            Ok(clearance) if clearance.allowance.is_crowded => return Ok(Start::Crowded),
            Ok(clearance) => clearance,
            Err(hold) => return Ok(Start::Held(hold)),
        };
        let (mut started, is_quiet) =
            (self.started(executor, &recorder), self.may_be_quiet(&executor.clearance, &recorder));
        amend(&mut started);
        if !is_quiet {
            self.record_start(started.clone(), &mut recorder)?;
        }
        Ok(Start::Made(Box::new(started), is_quiet))
    }

    /// Waits until it fits the day's totals, for as long as this cycle has an attempt whose end could make it fit.
    pub(super) fn await_room(&self, stage: &Stage) -> Result<(), Hold> {
        loop {
            let recorder = self.cycle.recorder();
            if !self.decide(Some(stage), &self.policy(), &recorder)?.allowance.is_crowded
                || recorder.is_cancelled(self.due)
                || halt::is_asked()
            {
                return Ok(());
            }
            let reserves =
                |open: &&Operation| open.started.as_ref().is_some_and(|started| !started.reserved.is_empty());
            let is_live = |open: &Operation| open.phase == Phase::Running && recorder.in_hand.contains(&open.id);
            if !recorder.state.open_operations().filter(reserves).any(is_live) {
                return Err(Hold::waiting(
                    Check::Precondition,
                    "a job on a worker has reserved what is left of today's totals",
                ));
            }
            drop(recorder);
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The number of this attempt, and the key that all attempts of the operation share.
    pub(super) fn numbering(&self) -> io::Result<(u32, String)> {
        let recorder = self.cycle.recorder();
        let open = recorder.state.open_operation(&self.due.intent.id, &self.due.operation);
        match open.and_then(|open| open.started.as_ref()) {
            Some(before) => Ok((before.attempt + 1, before.idempotency_key.clone())),
            None => Ok((1, random()?.to_string()[..32].to_owned())),
        }
    }
}
