//! `mdos replay --rerun`: whether operations without effects give the same bytes a second time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use mdos_connectors::warden::Wardens;
use mdos_ledger::event::{Effect, Event};
use mdos_ledger::occasion::Cause;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{IntentId, OperationId, WorkPath, words};
use mdos_workspace::scan::Workspace;
use serde::Serialize;
use serde_json::json;

use crate::commands::{find_operation, wait_for_lock};
use crate::cycle::{self, Cycle, Rehearsal, Setting};
use crate::exit::Exit;
use crate::plan::{Due, Purpose};
use crate::root::Root;
use crate::{attempt, halt, term};

words! {
    Finding {
        Same = "same",
        Differs = "differs",
        Skipped = "skipped",
    }
}

#[derive(Serialize)]
struct Row<'a> {
    intent: &'a IntentId,
    operation: &'a OperationId,
    result: Finding,
    reason: String,
    differing: Vec<WorkPath>,
}

pub fn rerun(root: &Root, ids: &[String], json: bool) -> Result<Exit> {
    let (lock, setting) = (wait_for_lock(root)?, Setting::new(root, None, None));
    let Rehearsal { survey, recorder, .. } = cycle::rehearse(&setting)?;
    let named =
        ids.iter().map(|id| find_operation(root, &recorder.state, id, |operation| operation.committed().is_some()));
    let operations = if ids.is_empty() { makers(root, &recorder.state)? } else { named.collect::<Result<_>>()? };
    let (cycle, mut wardens, mut rows) = (Cycle::unrecorded(&setting, &lock, recorder), Wardens::default(), Vec::new());
    halt::listen(|| ())?;
    for operation in operations.iter().take_while(|_| !halt::is_asked()) {
        let (result, reason, differing) = match compare(&cycle, &survey.workspace, operation, &mut wardens) {
            Err(cause) => (Finding::Skipped, cause, Vec::new()),
            Ok(Err(cause)) => (Finding::Differs, format!("this time {cause}"), Vec::new()),
            Ok(Ok(differing)) if differing.is_empty() => {
                (Finding::Same, "it gave the same bytes".to_owned(), differing)
            }
            Ok(Ok(differing)) => {
                let names: Vec<_> = differing.iter().take(5).map(WorkPath::as_str).collect();
                let more = if differing.len() > names.len() { ", and more" } else { "" };
                (Finding::Differs, format!("it gave other bytes for {}{more}", names.join(", ")), differing)
            }
        };
        if !json {
            let style = [term::GREEN, term::RED, term::DIM][result as usize];
            term::say(term::labelled(
                style,
                result,
                operation.intent.as_str(),
                0,
                &format!("{}: {reason}", operation.id),
            ));
        }
        rows.push(Row { intent: &operation.intent, operation: &operation.id, result, reason, differing });
    }
    let ok = rows.len() == operations.len() && rows.iter().all(|row| row.result != Finding::Differs);
    if json {
        term::json(&json!({"ok": ok, "reruns": rows}));
    } else if operations.is_empty() {
        term::say("No operation has made an artifact yet.");
    }
    Ok(Exit::trouble_if(!ok))
}

/// The operations that last wrote each path, oldest first.
fn makers(root: &Root, state: &State) -> Result<Vec<Operation>> {
    let mut latest = BTreeMap::new();
    root.layout.ledger.read(|entry, _| {
        if let Some(Event::Committed(committed)) = &entry.event {
            latest.extend(committed.artifacts.iter().map(|made| (made.path.clone(), entry.trace.clone())));
        }
    })?;
    let (wanted, mut found): (BTreeSet<_>, _) = (latest.into_values().collect(), BTreeMap::new());
    root.layout.ledger.read(|entry, _| {
        if let Some(intent) = entry.event.as_ref().and_then(Event::intent).filter(|_| wanted.contains(&entry.trace)) {
            found.entry(entry.trace.clone()).or_insert_with(|| Operation::new(entry, intent)).apply(entry);
        }
    })?;
    let mut operations: Vec<Operation> = found.into_values().collect();
    for operation in &mut operations {
        // The state knows the name that an intent has now.
        let made = operation.artifacts().find_map(|made| state.artifacts.get(&made.path));
        if let Some(made) = made.filter(|_| !state.intents.contains_key(&operation.intent)) {
            operation.intent = made.intent.clone();
        }
    }
    operations.sort_by_key(|operation| operation.head.seq);
    Ok(operations)
}

/// The paths that differ, or how the run failed. The outer error says why it is not run.
fn compare(
    cycle: &Cycle<'_>,
    workspace: &Workspace,
    operation: &Operation,
    wardens: &mut Wardens,
) -> Result<Result<Vec<WorkPath>, String>, String> {
    let (started, committed) = operation.started.as_ref().zip(operation.committed()).ok_or("it is not done")?;
    let intent = workspace.intents.get(&operation.intent).ok_or("its intent is invalid or gone")?;
    let needs = intent.needs();
    // What it could change counts, whatever `effect` it declares.
    if started.effect != Effect::None
        || intent.effect() != Effect::None
        || needs.acts()
        || needs.unconfined
        || needs.home
    {
        return Err("it can have effects outside its stage".to_owned());
    } else if operation.occasion.cause == Cause::Accept {
        return Err("a person made it".to_owned());
    } else if started.context.is_some() || started.memory_sha256.is_some() {
        return Err("the context or the memory that it was shown is not kept".to_owned());
    } else if !intent.enabled {
        return Err("its intent is paused".to_owned());
    }
    let again = attempt::rerun(cycle, &Due::again(intent, operation, Purpose::Rerun)?, started, wardens)?;
    Ok(again.map(|mut now| {
        let changed = committed.artifacts.iter().filter(|made| now.remove(&made.path) != Some(made.sha256));
        let changed: Vec<_> = changed.map(|made| made.path.clone()).collect();
        changed.into_iter().chain(now.into_keys()).collect()
    }))
}
