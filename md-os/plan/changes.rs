//! What the ledger does not yet know about the workspace.

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::IntentId;
use mdos_ledger::event::{Event, Invalid, Problem, Removed, Seen};
use mdos_ledger::state::State;
use mdos_workspace::Diagnostic;
use mdos_workspace::intent::Intent;
use mdos_workspace::scan::Workspace;

/// `busy` intents have an attempt under way, which must end under the name that it started with.
pub fn changes(workspace: &Workspace, state: &State, busy: &BTreeSet<IntentId>) -> Vec<Event> {
    let mut events = Vec::new();

    // Of two files with one id, the first speaks for both.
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
    for intent in workspace.intents.values() {
        let record = state.intents.get(&intent.id);
        let mut seen = describe(intent);
        if record
            .is_some_and(|record| record.seen.as_ref() == Some(&seen) && record.invalid.is_none() && !record.removed)
        {
            continue;
        }
        if record
            .is_none_or(|record| record.last_run.is_none() && record.open.iter().all(|open| open.started.is_none()))
        {
            let is_same = |earlier: &Seen| {
                earlier.behaviour == intent.behaviour || earlier.source == intent.source && record.is_none()
            };
            let earlier = gone.iter().filter(|(_, record)| record.seen.as_ref().is_some_and(is_same));
            seen.renamed_from = earlier.max_by_key(|(_, record)| record.last_run.is_some()).map(|(&id, _)| id.clone());
        }
        if seen.renamed_from.as_ref().is_some_and(|earlier| gone.remove(earlier).is_some() && busy.contains(earlier)) {
            continue;
        }
        events.push(Event::IntentSeen(seen));
    }
    gone.retain(|_, record| !record.removed);
    events.extend(gone.into_keys().map(|id| Event::IntentRemoved(Removed { intent: id.clone() })));
    events
}

fn describe(intent: &Intent) -> Seen {
    Seen {
        intent: intent.id.clone(),
        source: intent.source.clone(),
        title: intent.title.clone(),
        when: intent.contract.when,
        enabled: intent.enabled,
        contract: intent.digest,
        behaviour: intent.behaviour,
        renamed_from: None,
    }
}

/// One problem for each file: its first.
pub fn problems<'a>(diagnostics: impl DoubleEndedIterator<Item = &'a Diagnostic>, state: &State) -> Vec<Event> {
    let firsts: BTreeMap<_, _> = diagnostics.rev().map(|diagnostic| (&diagnostic.file, diagnostic)).collect();
    let now: BTreeSet<_> =
        firsts.into_iter().map(|(file, first)| Problem { file: file.clone(), reason: first.to_string() }).collect();
    let cleared = state.problems.difference(&now).cloned().map(Event::ProblemCleared);
    cleared.chain(now.difference(&state.problems).cloned().map(Event::ProblemFound)).collect()
}
