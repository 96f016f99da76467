//! Runs operations without effects again, to see whether they give the same bytes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use mdos_connectors::supervisor::Supervisors;
use mdos_decide::paths::FileDigests;
use mdos_decide::plan::{CannotRepeat, Due, Purpose};
use mdos_ledger::event::{Effect, Event};
use mdos_ledger::occasion::Cause;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{Code, IntentId, OperationId, Reason, WorkPath, words};
use serde::Serialize;

use crate::app::lookup::find_operation;
use crate::cycle::DryRun;
use crate::execute::past::{PastError, RerunError};
use crate::execute::{Host, JobRunner};
use crate::observe::RunContext;
use crate::root::{Lock, Root, shutdown};

words! {
    Comparison {
        Same = "same",
        Differs = "differs",
        Skipped = "skipped",
    }
}

#[derive(Serialize)]
pub struct Rerun {
    pub intent: IntentId,
    pub operation: OperationId,
    pub result: Comparison,
    #[serde(flatten)]
    pub reason: Reason,
    differing: Vec<WorkPath>,
}

/// Why an operation is not run again.
#[derive(Debug, thiserror::Error)]
enum Skipped {
    #[error("it is not done")]
    NotDone,
    #[error("it can have effects outside its stage")]
    HasEffects,
    #[error("a person made it")]
    MadeByPerson,
    #[error("it edits files, which have changed since")]
    EditsFiles,
    #[error("the context or the memory that it was shown is not kept")]
    BriefingNotKept,
    #[error("it ran on a worker")]
    RanOnWorker,
    #[error("it runs only on an approval")]
    NeedsApproval,
    #[error(transparent)]
    Intent(#[from] CannotRepeat),
    #[error(transparent)]
    Stage(#[from] PastError),
}

pub struct Reruns {
    pub reruns: Vec<Rerun>,
    /// A signal stopped the command before every operation was rerun.
    pub was_stopped: bool,
}

/// With no `ids`, reruns the operations that made the current artifacts. `on_result` is called after each.
pub fn rerun(root: &Root, ids: &[String], on_result: impl Fn(&Rerun)) -> Result<Reruns> {
    let lock = Lock::wait_for(root)?;
    let context = RunContext::new(root, None);
    let dry_run = DryRun::of(&context)?;
    let state = &dry_run.recorder.state;
    let named = ids.iter().map(|id| find_operation(root, state, id, |operation| operation.committed().is_some()));
    let operations = if ids.is_empty() { makers(root, state)? } else { named.collect::<Result<_>>()? };
    let host = Host::new(&context, &lock);
    let mut supervisors = Supervisors::default();
    let mut reruns = Vec::new();
    shutdown::listen(|| ())?;
    for operation in operations.iter().take_while(|_| !shutdown::is_requested()) {
        let rerun = compare(operation, run_again(&host, &dry_run, operation, &mut supervisors));
        on_result(&rerun);
        reruns.push(rerun);
    }
    Ok(Reruns { was_stopped: reruns.len() < operations.len(), reruns })
}

/// The operations that last wrote each path, oldest first.
fn makers(root: &Root, state: &State) -> Result<Vec<Operation>> {
    let mut latest = BTreeMap::new();
    root.layout.ledger.read(|entry, _| {
        if let Some(Event::Committed(committed)) = &entry.event {
            latest.extend(committed.artifacts.iter().map(|made| (made.path.clone(), entry.trace.clone())));
        }
    })?;
    let wanted: BTreeSet<_> = latest.into_values().collect();
    let mut found = BTreeMap::new();
    root.layout.ledger.read(|entry, _| {
        if let Some(intent) = entry.event.as_ref().and_then(Event::intent).filter(|_| wanted.contains(&entry.trace)) {
            found.entry(entry.trace.clone()).or_insert_with(|| Operation::new(entry, intent)).apply(entry);
        }
    })?;
    let mut operations: Vec<Operation> = found.into_values().collect();
    for operation in &mut operations {
        // The intent may have been renamed since. The state has its current id.
        let made = operation.artifacts().find_map(|made| state.artifacts.get(&made.path));
        if let Some(made) = made.filter(|_| !state.intents.contains_key(&operation.intent)) {
            operation.intent = made.intent.clone();
        }
    }
    operations.sort_by_key(|operation| operation.head.seq);
    Ok(operations)
}

fn run_again(
    host: &Host<'_>,
    dry_run: &DryRun<'_>,
    operation: &Operation,
    supervisors: &mut Supervisors,
) -> Result<Result<FileDigests, RerunError>, Skipped> {
    let started = operation.started.as_ref().filter(|_| operation.committed().is_some()).ok_or(Skipped::NotDone)?;
    let intent = dry_run.scan.workspace.intents.get(&operation.intent).ok_or(CannotRepeat::Unusable)?;
    let needs = intent.needs();
    // Go by what the job's grants let it change, whatever `effect` it declares.
    if started.effect != Effect::None
        || intent.effect() != Effect::None
        || needs.acts()
        || needs.unconfined
        || needs.home
    {
        return Err(Skipped::HasEffects);
    } else if !intent.contract.edits.is_empty() {
        return Err(Skipped::EditsFiles);
    } else if operation.occasion.cause == Cause::Accept {
        return Err(Skipped::MadeByPerson);
    } else if started.context.is_some() || started.memory_sha256.is_some() {
        return Err(Skipped::BriefingNotKept);
    } else if !intent.enabled {
        return Err(CannotRepeat::Paused.into());
    }
    let due = Due::again(intent, operation, Purpose::Rerun)?;
    if started.worker.is_some() {
        return Err(Skipped::RanOnWorker);
    }
    let mut runner = JobRunner::prepare_again(host, dry_run, &due, started, supervisors)?;
    if runner.clearance.approval.is_some() { Err(Skipped::NeedsApproval) } else { Ok(runner.rerun()) }
}

fn compare(operation: &Operation, again: Result<Result<FileDigests, RerunError>, Skipped>) -> Rerun {
    let mut differing = Vec::new();
    let (result, reason) = match again {
        Err(skipped) => (Comparison::Skipped, Reason::new(Code::NotRepeatable, skipped)),
        Ok(Err(RerunError::Interrupted(reason))) => (Comparison::Skipped, reason),
        Ok(Err(RerunError::Failed(reason))) => {
            (Comparison::Differs, reason.reworded(|text| format!("this time {text}")))
        }
        Ok(Ok(mut outputs)) => {
            let changed = operation.artifacts().filter(|made| outputs.remove(&made.path) != Some(made.sha256));
            differing.extend(changed.map(|made| made.path.clone()));
            differing.extend(outputs.into_keys());
            let names: Vec<_> = differing.iter().take(5).map(WorkPath::as_str).collect();
            let more = if differing.len() > names.len() { ", and more" } else { "" };
            match names.is_empty() {
                true => (Comparison::Same, Reason::new(Code::SameBytes, "it gave the same bytes")),
                false => (
                    Comparison::Differs,
                    Reason::new(Code::OtherBytes, format!("it gave other bytes for {}{more}", names.join(", "))),
                ),
            }
        }
    };
    Rerun { intent: operation.intent.clone(), operation: operation.id.clone(), result, reason, differing }
}
