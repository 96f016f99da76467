//! What the ledger does not yet know about the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mdos_ledger::event::{Event, Invalid, Problem, Removed, Seen};
use mdos_ledger::state::{Record, State};
use mdos_ledger::{Code, Digest, IntentId, OperationId};
use mdos_workspace::intent::Intent;
use mdos_workspace::scan::Workspace;
use mdos_workspace::{Diagnostic, agenda};

/// The events for intents that are new, changed, renamed, invalid or removed. Renaming a `busy` intent is put off,
/// because its running attempt must end under the id that it started with.
pub fn changes(workspace: &Workspace, state: &State, busy: &BTreeSet<IntentId>) -> Vec<Event> {
    let mut events = Vec::new();

    // If two broken files have the same id, report the first.
    let broken: BTreeMap<_, _> = workspace.broken.iter().rev().map(|broken| (&broken.id, broken)).collect();
    for (&id, broken) in &broken {
        let invalid =
            Invalid { intent: id.clone(), source: broken.source.clone(), reason: broken.diagnostics[0].to_string() };
        if state.intents.get(id).and_then(|record| record.invalid.as_ref()) != Some(&invalid) {
            events.push(Event::IntentInvalid(invalid));
        }
    }

    let mut gone: BTreeMap<_, _> = state.intents.iter().filter(|(id, _)| !workspace.intents.contains_key(id)).collect();
    gone.retain(|id, _| !broken.contains_key(id));
    let is_changed = |intent: &&Arc<Intent>| {
        let known = state.intents.get(&intent.id).filter(|record| record.invalid.is_none() && !record.removed);
        known.is_none_or(|record| record.seen != Some(describe(intent)))
    };
    let mut changed: Vec<_> = workspace.intents.values().filter(is_changed).collect();
    // Renames can form a chain (`b` to `c`, then `a` to `b`). The rename that frees a name must be recorded first.
    let mut renames = Vec::new();
    let mut vacated = gone.clone();
    while let Some((index, earlier)) =
        changed.iter().enumerate().find_map(|(index, intent)| Some((index, former_id(intent, state, &vacated)?)))
    {
        let intent = changed.remove(index);
        vacated.remove(earlier);
        gone.remove(earlier);
        vacated.extend(state.intents.get_key_value(&intent.id));
        renames.push(Seen { renamed_from: Some(earlier.clone()), ..describe(intent) });
    }
    renames.retain(|seen| seen.renamed_from.as_ref().is_none_or(|earlier| !busy.contains(earlier)));
    events.extend(
        renames.into_iter().rev().chain(changed.into_iter().map(|intent| describe(intent))).map(Event::IntentSeen),
    );
    gone.retain(|_, record| !record.removed);
    events.extend(gone.into_keys().map(|id| Event::IntentRemoved(Removed { intent: id.clone() })));
    events
}

/// The id that `intent` had before a rename, if that is one of the `vacated` ids.
fn former_id<'a>(intent: &Intent, state: &State, vacated: &BTreeMap<&'a IntentId, &Record>) -> Option<&'a IntentId> {
    let own = state.intents.get(&intent.id);
    let has_run = |record: &Record| record.last_run.is_some() || record.open.iter().any(|open| open.started.is_some());
    let behaves_so = |record: &Record| record.seen.as_ref().is_some_and(|seen| seen.behaviour == intent.behaviour);
    let fits = |earlier: &Record| match own {
        None => behaves_so(earlier) || earlier.source() == Some(&intent.source),
        Some(own) if !has_run(own) => behaves_so(earlier) && has_run(earlier),
        // This id has run before. Replace its history only if another intent's file was just moved over it.
        Some(own) => {
            behaves_so(earlier)
                && has_run(earlier)
                && !earlier.removed
                && !behaves_so(own)
                && own.open.iter().all(|open| open.started.is_none())
        }
    };
    vacated.iter().filter(|(_, earlier)| fits(earlier)).max_by_key(|(_, earlier)| has_run(earlier)).map(|(id, _)| *id)
}

fn describe(intent: &Intent) -> Seen {
    let timing = &intent.contract.timing;
    let zone = timing.timezone.as_ref().and_then(|zone| zone.iana_name()).map(|name| format!(" in {name}"));
    Seen {
        intent: intent.id.clone(),
        source: intent.source.clone(),
        title: intent.title.clone(),
        when: timing.when,
        schedule: timing.schedule.as_ref().map(|schedule| format!("{}{}", schedule.as_str(), zone.unwrap_or_default())),
        project: intent.project.clone(),
        from: intent
            .contract
            .inputs
            .edges
            .iter()
            .map(|edge| edge.from.clone())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect(),
        on_failure: timing.on_failure.clone(),
        on_recovery: timing.on_recovery.clone(),
        notifies_when_done: timing.notifies_when_done,
        enabled: intent.enabled,
        contract: intent.digest,
        behaviour: intent.behaviour,
        script: intent.script(),
        renamed_from: None,
    }
}

/// The events for problems found or cleared. Each file reports only its first problem, and each agenda item one. A
/// problem for which `is_unsettled` returns true is left as the ledger has it.
pub fn problems(workspace: &Workspace, state: &State, is_unsettled: impl Fn(&Problem) -> bool) -> Vec<Event> {
    let diagnostics = workspace.policy.faults.iter().chain(&workspace.problems);
    let firsts: BTreeMap<_, _> = diagnostics.rev().map(|diagnostic| (&diagnostic.file, diagnostic)).collect();
    let problem = |found: &Diagnostic, item: Option<Digest>| Problem {
        file: found.file.clone(),
        reason: found.to_string(),
        code: match item {
            Some(_) => Code::ItemInvalid,
            None if workspace.is_absent => Code::WorkspaceAbsent,
            None => Code::FileUnusable,
        },
        item,
        operation: None,
    };
    let mut now: BTreeSet<_> = firsts.into_values().map(|first| problem(first, None)).collect();

    let is_obstacle = |problem: &&Problem| problem.operation.as_ref().is_some_and(|id| is_undelivered(id, state));
    now.extend(state.problems.iter().filter(is_obstacle).cloned());

    let known: BTreeMap<_, _> = state.problems.iter().filter_map(|known| Some((known.item?, known))).collect();
    let mut duplicates = BTreeMap::<_, u32>::new();
    for agenda::Invalid { item, diagnostic, .. } in &workspace.agenda.invalid {
        let count = duplicates.entry((&item.note, &item.text)).or_default();
        *count += 1;
        let cause = diagnostic.cause.replace(|c: char| c.is_ascii_digit(), "");
        let digest = Digest::of_json(&(&item.note, &item.text, count, cause));
        now.insert(known.get(&digest).map_or_else(|| problem(diagnostic, Some(digest)), |known| (*known).clone()));
    }
    let cleared =
        state.problems.difference(&now).filter(|gone| !is_unsettled(gone)).cloned().map(Event::ProblemCleared);
    cleared
        .chain(now.difference(&state.problems).filter(|new| !is_unsettled(new)).cloned().map(Event::ProblemFound))
        .collect()
}

/// Whether an operation's artifacts, undo or tick have yet to be applied to the workspace.
fn is_undelivered(operation: &OperationId, state: &State) -> bool {
    let mut pending_ticks = state.intents.values().flat_map(|record| record.checkboxes.unticked.values());
    state.open_operations().any(|open| open.id == *operation && open.is_unpublished())
        || state.undoing.contains_key(operation)
        || pending_ticks.any(|pending| pending.operation == *operation)
}
