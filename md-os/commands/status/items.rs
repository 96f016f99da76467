//! Where each agenda item that opts in stands.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mdos_ledger::event::WorkState;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::Standing;
use mdos_workspace::agenda::{Call, Item};

use super::Row;
use crate::cycle::{Rehearsal, Setting};
use crate::plan::{Planner, Verdict};

pub fn rows(setting: &Setting<'_>, rehearsal: &Rehearsal) -> Vec<Row> {
    let row = |item: &Item, intent, Standing { operation, state, reason, .. }, next_run| Row {
        intent,
        source: Some(item.note.clone()),
        line: Some(item.line),
        operation,
        state,
        reason,
        needs_person: state.needs_person(),
        next_run,
        worker: None,
        upcoming: Vec::new(),
    };
    let (agenda, mut rows) = (&rehearsal.survey.workspace.agenda, Vec::new());
    for invalid in &agenda.invalid {
        let reason = format!("{}; {}", invalid.diagnostic.cause, invalid.diagnostic.fix);
        rows.push(row(&invalid.item, invalid.intent.clone(), Standing::bare(WorkState::Invalid, &reason), None));
    }
    let ready: BTreeSet<_> = rehearsal.ready.iter().map(|due| &due.operation).collect();
    for (id, calls) in &agenda.calls {
        rehearsal.with_planner(id, |planner| {
            let open =
                planner.outlook.record.open.iter().filter(|open| !open.is_held_by_gate() || !ready.contains(&open.id));
            let open: BTreeMap<_, _> = open.filter_map(|open| Some((open.occasion.key()?, open))).collect();
            for call in calls {
                let (standing, next_run) = match open.get(&call.checkbox.key) {
                    Some(open) => (of(open), open.retry_at()),
                    None => standing(setting, rehearsal, planner, call),
                };
                rows.push(row(&call.item, Some(id.clone()), standing, next_run));
            }
        });
    }
    rows.sort_by(|one, other| (&one.source, one.line).cmp(&(&other.source, other.line)));
    rows
}

fn of(operation: &Operation) -> Standing {
    Standing { reason: operation.bare_reason(), ..operation.into() }
}

fn standing(
    setting: &Setting<'_>,
    rehearsal: &Rehearsal,
    planner: &Planner<'_>,
    call: &Call,
) -> (Standing, Option<Timestamp>) {
    let standing = match planner.outlook.verdict(call, &rehearsal.survey.items()) {
        Verdict::Later(reason, time) => return (Standing::bare(WorkState::Waiting, &reason), time),
        Verdict::Due => match planner.for_call(call).and_then(|due| rehearsal.gate(setting, &due)) {
            Ok(()) => Standing::bare(WorkState::Waiting, "due in the next cycle"),
            Err(hold) => Standing::bare(hold.state, &hold.reason),
        },
        Verdict::Held(hold) => Standing::bare(hold.state, &hold.reason),
        Verdict::Rests(last) => of(last),
        Verdict::Done(operation) => Standing {
            operation: Some(operation.clone()),
            ..Standing::bare(WorkState::Done, "the next cycle ticks it")
        },
        Verdict::Marked => {
            Standing::bare(WorkState::Idle, &format!("it is marked `{}`, and only an empty box runs", call.item.status))
        }
        Verdict::Unsettled => Standing::bare(WorkState::Waiting, "its note is being edited"),
    };
    (standing, None)
}
