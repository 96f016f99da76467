//! The status of each agenda item that opts in to running.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mdos_decide::plan::{ItemVerdict, Planner};
use mdos_ledger::Code;
use mdos_ledger::event::WorkState;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::WorkStatus;
use mdos_workspace::agenda::{Call, Item};

use super::StatusRow;
use crate::cycle::DryRun;

pub fn rows(dry_run: &DryRun<'_>) -> Vec<StatusRow> {
    let row = |item: &Item, intent, status, next_run| StatusRow {
        line: Some(item.line),
        next_run,
        ..StatusRow::new(intent, Some(item.note.clone()), status)
    };
    let agenda = &dry_run.scan.workspace.agenda;
    let mut rows = Vec::new();
    for invalid in &agenda.invalid {
        let reason = format!("{}; {}", invalid.diagnostic.cause, invalid.diagnostic.fix);
        rows.push(row(
            &invalid.item,
            invalid.intent.clone(),
            WorkStatus::bare(WorkState::Invalid, Code::ItemInvalid, &reason),
            None,
        ));
    }
    let ready: BTreeSet<_> = dry_run.ready.iter().map(|due| &due.operation).collect();
    for (id, calls) in &agenda.calls {
        dry_run.with_planner(id, |planner| {
            let open =
                planner.trigger.record.open.iter().filter(|open| !open.is_held_by_gate() || !ready.contains(&open.id));
            let open: BTreeMap<_, _> = open.filter_map(|open| Some((open.occasion.key()?, open))).collect();
            for call in calls {
                let (status, next_run) = match open.get(&call.checkbox.key) {
                    Some(open) => (of(open), open.retry_at()),
                    None => item_status(dry_run, planner, call),
                };
                rows.push(row(&call.item, Some(id.clone()), status, next_run));
            }
        });
    }
    rows.sort_by(|one, other| (&one.source, one.line).cmp(&(&other.source, other.line)));
    rows
}

fn of(operation: &Operation) -> WorkStatus {
    WorkStatus { reason: operation.bare_reason(), ..operation.into() }
}

fn item_status(dry_run: &DryRun<'_>, planner: &Planner<'_>, call: &Call) -> (WorkStatus, Option<Timestamp>) {
    let status = match planner.trigger.verdict(call, &dry_run.scan.agenda()) {
        ItemVerdict::Later(why) => {
            return (WorkStatus::bare(WorkState::Waiting, why.code(), &why.to_string()), why.end());
        }
        ItemVerdict::Due => match planner.for_call(call).and_then(|due| dry_run.gate(&due)) {
            Ok(()) => WorkStatus::bare(WorkState::Waiting, Code::Due, "due in the next cycle"),
            Err(hold) => hold.status(),
        },
        ItemVerdict::Held(hold) => hold.status(),
        ItemVerdict::Tried(last) => of(last),
        ItemVerdict::Done(operation) => WorkStatus {
            operation: Some(operation.clone()),
            ..WorkStatus::bare(WorkState::Done, Code::Unticked, "the next cycle ticks it")
        },
        ItemVerdict::CustomStatus => WorkStatus::bare(
            WorkState::Idle,
            Code::Marked,
            &format!("it is marked `{}`, and only an empty box runs", call.item.status),
        ),
        ItemVerdict::Unsettled => WorkStatus::bare(WorkState::Waiting, Code::BeingWritten, "its note is being edited"),
    };
    (status, None)
}
