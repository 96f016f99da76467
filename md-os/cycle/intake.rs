//! Brings the ledger up to date with the workspace and the inbox.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io;

use mdos_decide::plan;
use mdos_ledger::event::{Event, Invalid, Problem, Seen};
use mdos_ledger::inbox::{Action, Inbox, InboxFile, InboxRequest};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::{Record, State};
use mdos_ledger::{Code, IntentId, WorkPath, parallel};
use mdos_workspace::Diagnostic;
use mdos_workspace::listing::Listing;
use mdos_workspace::policy::Policy;
use mdos_workspace::scan::{Known, Workspace, scan_listed};

use super::Recorder;
use crate::observe::{RunContext, presence};
use crate::publish;

pub(super) fn read_workspace(context: &RunContext<'_>, listing: Listing, state: &State) -> Workspace {
    let contracts: BTreeSet<_> =
        state.intents.values().filter_map(|record| Some(record.seen.as_ref()?.contract)).collect();
    let labels = LazyCell::new(|| state.intents.values().flat_map(Record::item_labels).collect::<BTreeSet<_>>());
    let known = Known {
        has_contract: &|digest| contracts.contains(&digest),
        has_label: &|label| labels.contains(label),
        readings: &state.readings,
    };
    let root = context.root;
    let workspace = scan_listed(listing, &root.layout, &root.settings, context.clock.local().date(), &known);
    workspace.schema_files.iter().for_each(|schema| context.dependencies.add(&root.layout.workspace.join(schema)));
    workspace
}

/// Returns the workspace, and those of its intents and notes in which someone may still be typing.
pub(super) fn scan_and_take_in(
    context: &RunContext<'_>,
    list: impl FnOnce() -> Listing,
    recorder: &mut Recorder,
    busy: &BTreeSet<IntentId>,
) -> io::Result<(Workspace, BTreeSet<WorkPath>)> {
    let layout = &context.root.layout;
    // The inbox is read first, so that the scan has seen whatever a request names.
    let files = Inbox::of(&layout.ledger).files()?;
    // Check for absence both before and after the scan, since a mount may come or go in between.
    let absence = presence::absence(layout, &recorder.state);
    let mut workspace = read_workspace(context, list(), &recorder.state);
    if let Some(absence) = absence.or_else(|| presence::absence(layout, &recorder.state)) {
        return record_absence(context, recorder, absence).map(|workspace| (workspace, BTreeSet::new()));
    }
    let (unsettled, has_unsettled_intent) = unsettled(context, &workspace, &recorder.state);
    let changes = plan::changes(&workspace, &recorder.state, busy);
    // Store the contracts in parallel, since each loose one waits for the disk.
    let store = |event: &Event| match event {
        Event::IntentSeen(seen) if !unsettled.contains(&seen.source) => {
            Objects::of(&layout.ledger).add_bytes(&workspace.intents[&seen.intent].canonical).map(drop)
        }
        _ => Ok(()),
    };
    if recorder.is_live() {
        parallel::map_waiting(&changes, store).into_iter().collect::<io::Result<()>>()?;
    }
    let mut removed_intents = Vec::new();
    for event in changes {
        let source = match &event {
            Event::IntentSeen(Seen { source, .. }) | Event::IntentInvalid(Invalid { source, .. }) => Some(source),
            _ => event.intent().and_then(|id| recorder.state.intents.get(id)?.source()),
        };
        if source.is_some_and(|source| unsettled.contains(source)) {
            continue;
        }
        let removed = source.filter(|_| matches!(event, Event::IntentRemoved(_)));
        if let Some(obstacle) = removed.and_then(|source| presence::unreachable_source(layout, source)) {
            workspace.problems.extend((!workspace.problems.contains(&obstacle)).then_some(obstacle));
            continue;
        }
        if let Event::IntentRemoved(removed) = &event {
            removed_intents.push(removed.intent.clone());
        }
        if let Event::IntentSeen(seen) = &event {
            // Counted runs belong to the name and the schedule that they ran under.
            recorder.flush_counted_runs(seen.renamed_from.as_ref().unwrap_or(&seen.intent))?;
        }
        recorder.record_session_event(event)?;
    }
    // A file sync that empties intents/ looks like a deliberate removal, and leaves no job to raise an alarm.
    if recorder.is_live() && removed_intents.len() > 1 && workspace.intents.is_empty() && workspace.broken.is_empty() {
        let count = removed_intents.len();
        context
            .root
            .warn(&format!("all {count} intents are gone from the workspace, so nothing will run until they are back"));
    }
    let refused = take_in_requests(context, files, &workspace.policy, recorder)?;
    workspace.problems.extend(refused);
    workspace.problems.extend(publish::late_writes(context));
    let problems = plan::problems(&workspace, &recorder.state, |problem| {
        // Only a cycle that syncs with Git can tell whether a Git problem is gone, and only a delivery that of a channel.
        problem.file == Problem::GIT
            || problem.code == Code::ChannelFailing
            || problem.item.is_some()
                && (has_unsettled_intent || WorkPath::new(&problem.file).is_ok_and(|note| unsettled.contains(&note)))
    });
    problems.into_iter().try_for_each(|event| recorder.record_session_event(event)).map(|()| (workspace, unsettled))
}

/// Records only that the workspace is absent, and returns an empty `Workspace` with nothing to run.
fn record_absence(context: &RunContext<'_>, recorder: &mut Recorder, mut absence: Diagnostic) -> io::Result<Workspace> {
    // No job can run to raise an alarm, so include the date, which makes this a new problem each day.
    absence.cause = format!("on {}, {}", context.clock.local().date(), absence.cause);
    let workspace = Workspace { is_absent: true, problems: vec![absence], ..Workspace::default() };
    let changes = plan::problems(&workspace, &recorder.state, |problem| problem.file != workspace.problems[0].file);
    changes.into_iter().try_for_each(|event| recorder.record_session_event(event))?;
    Ok(workspace)
}

/// The intents and notes that someone may still be typing in, and whether any is an intent. A half-finished edit may
/// hide an intent or an item from the scan, so the files that the ledger knows are checked too.
fn unsettled(context: &RunContext<'_>, workspace: &Workspace, state: &State) -> (BTreeSet<WorkPath>, bool) {
    if context.debouncer.is_none() {
        return Default::default();
    }
    let intents = workspace
        .intents
        .values()
        .map(|intent| &intent.source)
        .chain(workspace.broken.iter().map(|broken| &broken.source));
    let intents = intents.chain(state.intents.values().filter(|record| !record.removed).filter_map(Record::source));
    let operations =
        state.open_operations().chain(state.intents.values().flat_map(|record| record.checkboxes.resting.values()));
    let notes =
        workspace.agenda.items.iter().filter(|item| item.asks() || item.fields.id.is_some()).map(|item| &item.note);
    let notes =
        notes.chain(state.intents.values().flat_map(|record| record.checkboxes.unticked.keys()).map(|key| &key.note));
    let notes = notes.chain(operations.filter_map(|operation| Some(&operation.occasion.key()?.note)));
    let settling = |paths: BTreeSet<&WorkPath>| {
        paths.into_iter().filter(|path| context.is_settling(path)).cloned().collect::<BTreeSet<_>>()
    };
    let intents = settling(intents.collect());
    let notes = settling(notes.collect());
    (&intents | &notes, !intents.is_empty())
}

/// Records the inbox files and removes them once the ledger is synced. Returns a diagnostic for each refused file.
pub(super) fn take_in_requests(
    context: &RunContext<'_>,
    files: Vec<InboxFile>,
    policy: &Policy,
    recorder: &mut Recorder,
) -> io::Result<Vec<Diagnostic>> {
    let layout = &context.root.layout;
    let mut taken = Vec::new();
    let mut refused = Vec::new();
    for file in files {
        // An unreadable policy might name approvers, so decisions stay in the inbox until it is fixed.
        if !policy.faults.is_empty() && file.request.as_ref().is_ok_and(InboxRequest::is_decision) {
            continue;
        }
        let past = match &file.request {
            Ok(InboxRequest { action: Action::Undo { operation }, .. }) => {
                super::undo::load_past(&layout.ledger, operation)
            }
            _ => Ok(None),
        };
        match plan::take_in(
            &file,
            policy,
            context.clock.expiry(),
            &recorder.state,
            past.map_err(io::Error::other)?.as_ref(),
        ) {
            Ok(steps) => {
                if let Ok(InboxRequest { action: Action::Deliver { body, .. }, .. }) = &file.request
                    && recorder.is_live()
                    && !steps.is_empty()
                {
                    Objects::of(&layout.ledger).add_bytes(&body.0)?;
                }
                recorder.record(steps)?;
                taken.push(file);
            }
            Err(cause) => refused.push(Diagnostic::new(
                layout.show(&file.path),
                format!("this request is refused: {cause}"),
                "delete it",
            )),
        }
    }
    if recorder.is_live() && !taken.is_empty() {
        recorder.sync()?;
        taken.iter().try_for_each(InboxFile::remove)?;
    }
    Ok(refused)
}
