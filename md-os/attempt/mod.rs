//! One attempt at an operation, from its stage to its last entry. Whoever asks, this is the only way anything runs.

mod entries;
mod execute;
mod read_back;
mod stage;

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use mdos_connectors::Exit;
use mdos_connectors::warden::Warden;
use mdos_ledger::event::{Check, Ended, Event, Run, WorkState};
use mdos_ledger::occasion::Cause;
use mdos_ledger::operation::Operation;
use mdos_ledger::text::clip;
use mdos_ledger::{Digest, WorkPath, disk};
use mdos_workspace::agenda::{self, MAX_NOTE_BYTES, Vault};
use mdos_workspace::policy::Policy;

use execute::{Claim, Executor, NOT_FOUND, Role};
pub use stage::Stage;

use crate::cycle::{Cycle, random};
use crate::gate::Clearance;
use crate::plan::{Due, Hold, Planner, cut_short, retry_at};
use crate::publish::is_line_of;
use crate::resolve::{Resolved, resolve};

#[derive(PartialEq)]
pub enum Made {
    /// It left entries, and may have changed the workspace.
    Ran,
    /// It was held, or only counted.
    Nothing,
    /// Its file, or a result that it takes, has changed since it was planned.
    Outdated,
}

/// An error is one of the ledger's, and ends the cycle.
pub fn make(cycle: &Cycle<'_>, due: &Due, warden: &mut Option<Warden>) -> io::Result<Made> {
    let layout = &cycle.setting.root.layout;
    if !due.intent.is_current(layout) || due.has_stale_edges(&cycle.recorder().state) {
        return Ok(Made::Outdated);
    }
    if due.occasion.cause == Cause::Checkbox && !is_still_wanted(cycle, due) {
        return Ok(Made::Outdated);
    }
    // The files of an `each` queue together, and one that went before may have stopped the intent.
    let may_go_on = |planner: &Planner<'_>| planner.outlook.is_active() && planner.outlook.record.unknown().is_none();
    if due.occasion.cause == Cause::Item
        && cycle.recorder().with_planner(&due.intent, cycle.setting.clock.now(), may_go_on) != Some(true)
    {
        return Ok(Made::Nothing);
    }
    let resolved = resolve(due, layout);
    let attempt = Attempt { cycle, due, resolved: &resolved };
    match attempt.prepare(warden)? {
        Ok(prepared) => attempt.run(prepared),
        Err(hold) => {
            let mut recorder = cycle.recorder();
            let step = due.held(hold, &recorder.state);
            recorder.record(step).and_then(|()| recorder.sync()).map(|()| Made::Nothing)
        }
    }
}

/// Whether an agenda item is as it was planned: in its note, and after the items that went before it.
fn is_still_wanted(cycle: &Cycle<'_>, due: &Due) -> bool {
    let (layout, Some(planned), Some(key)) = (&cycle.setting.root.layout, &due.item, due.occasion.key()) else {
        return false;
    };
    let bytes = disk::read(&layout.workspace.join(&key.note), MAX_NOTE_BYTES).unwrap_or_default();
    let mut lines = agenda::items(&key.note, &bytes, &Vault::around(&layout.workspace));
    lines.retain(|item| item.is_open && is_line_of(item, &due.intent, key));
    let may_go_on = |Planner { outlook, .. }: &Planner<'_>| {
        outlook.is_active()
            && outlook.record.unknown().is_none()
            && !outlook.record.open.iter().any(Operation::is_unpublished)
            && due.once_key.is_none_or(|key| !outlook.record.done_keys.contains_key(&key))
    };
    matches!(&lines[..], [item] if (item.status, &item.text) == (planned.status, &planned.text))
        && cycle.recorder().with_planner(&due.intent, cycle.setting.clock.now(), may_go_on) == Some(true)
}

struct Attempt<'a> {
    cycle: &'a Cycle<'a>,
    due: &'a Due,
    resolved: &'a Resolved,
}

/// All that is known just before the start.
struct Prepared<'a> {
    executor: Executor<'a>,
    clearance: Clearance,
    /// What the workspace holds at the outputs.
    replaces: BTreeMap<WorkPath, Digest>,
}

impl<'a> Attempt<'a> {
    /// Reads the policy afresh: a row may have changed while this waited its turn.
    fn gate(&self) -> Result<Clearance, Hold> {
        let setting = self.cycle.setting;
        let policy = Policy::load(&setting.root.layout);
        setting.decide(self.due, self.resolved, &policy, &self.cycle.recorder())
    }

    fn prepare(&self, warden: &'a mut Option<Warden>) -> io::Result<Result<Prepared<'a>, Hold>> {
        let (layout, intent) = (&self.cycle.setting.root.layout, &self.due.intent);
        let (attempt, key) = self.numbering()?;
        let prepare = || {
            let unready = |error: io::Error| Hold::new(WorkState::Failed, Check::State, error.to_string());
            let mut clearance = self.gate()?;
            let replaces = read_back::standing_outputs(&layout.workspace, &intent.contract.outputs).map_err(unready)?;
            let stage = Stage::build(layout, self.due, self.resolved).map_err(unready)?;
            let moved_on =
                |path: &WorkPath| Hold::waiting(Check::State, format!("`{path}` changed just before the start"));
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
            let mut executor = Executor::new(self.cycle, self.due, self.resolved, stage, warden, (attempt, key));
            if let Some(block) =
                intent.contract.blocks.check.as_ref().filter(|_| self.due.occasion.accepted().is_none())
            {
                let finished = executor.block(Role::Check, block).map_err(unready)?;
                // Unless a person asked, its words stay out of the reason: one that prints the time would always be news.
                let reason = match finished.exit {
                    ref exit if !self.due.occasion.cause.is_persons() && *exit != Exit::Code(NOT_FOUND) => {
                        format!("the check block {exit}")
                    }
                    _ => executor.describe("the check block", &finished),
                };
                match finished.exit {
                    Exit::Code(0) => clearance = self.gate()?,
                    Exit::Stopped => return Err(Hold::waiting(Check::Precondition, reason)),
                    Exit::Code(code) if code != NOT_FOUND => {
                        return Err(Hold::waiting(Check::Precondition, format!("not now: {reason}")));
                    }
                    _ => return Err(Hold::new(WorkState::Failed, Check::Precondition, reason)),
                }
            }
            Ok(Prepared { executor, clearance, replaces })
        };
        Ok(prepare())
    }

    /// The number of this attempt, and the key that all attempts of the operation share.
    fn numbering(&self) -> io::Result<(u32, String)> {
        let recorder = self.cycle.recorder();
        let open = recorder.state.open_operation(&self.due.intent.id, &self.due.operation);
        match open.and_then(|open| open.started.as_ref()) {
            Some(before) => Ok((before.attempt + 1, before.idempotency_key.clone())),
            None => Ok((1, random()?.to_string()[..32].to_owned())),
        }
    }

    fn run(&self, Prepared { mut executor, clearance, replaces }: Prepared<'_>) -> io::Result<Made> {
        let (operation, intent) = (&self.due.operation, &self.due.intent);
        let (started, is_quiet) = (self.started(&executor, clearance), self.may_be_quiet());
        if !is_quiet {
            self.record_start(started.clone())?;
        }
        let clock = Instant::now();
        let (claim, mut run) =
            if self.due.occasion.accepted().is_some() { (Claim::Ok, Run::default()) } else { executor.connector() };
        let verified = if matches!(claim, Claim::Ok) {
            read_back::verify(&mut executor, self.due)
        } else {
            Ok(Default::default())
        };
        (run.duration_ms, run.log) = (Some(clock.elapsed().as_millis() as u64), executor.log_name());

        let attempts = intent.contract.budget.attempts.filter(|_| self.due.occasion.accepted().is_none()).unwrap_or(1);
        let ended = |reason: String| Ended { run: run.clone(), ..Ended::because(&intent.id, clip(&reason, 2000)) };
        let bad = |reason, retryable| Ended {
            retryable,
            retry_at: retry_at(&started, retryable, attempts, self.cycle.setting.clock.now()),
            ..ended(reason)
        };
        let event = match (claim, verified) {
            (_, Err(reason)) if executor.was_stopped => cut_short(&started, ended(reason)),
            (_, Err(reason)) => Event::Unverified(bad(reason, false)),
            (Claim::Ok, Ok(verified)) => {
                Event::Committed(self.committed(&started, &replaces, verified, run, &executor.stage.work()))
            }
            (Claim::Skip(reason), _) => Event::Skipped(ended(reason)),
            (Claim::Failed { reason, retryable }, _) => Event::Failed(bad(reason, retryable)),
            (Claim::Unknown(reason), _) => Event::Unknown(ended(reason)),
            (Claim::Stopped(reason), _) if started.is_safe_to_repeat() => Event::Failed(bad(reason, false)),
            (Claim::Stopped(reason) | Claim::Lost(reason), _) => cut_short(&started, ended(reason)),
        };
        if is_quiet && self.count_if_same(&event)? {
            return Ok(Made::Nothing);
        } else if is_quiet {
            self.record_start(started)?;
        }
        executor.save_log();
        let event = if let Event::Committed(committed) = event {
            self.store(committed, &executor.stage.work())?
        } else {
            event
        };
        self.cycle.record_durably(operation, event.clone())?;
        if let Event::Committed(committed) = event {
            if committed.changes_workspace() {
                self.cycle.publish(operation, &committed)?;
            }
            self.due.occasion.key().map(|key| self.cycle.tick(intent, key)).transpose()?;
        }
        Ok(Made::Ran)
    }
}
