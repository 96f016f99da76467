//! `README.md`: what needs a person, then all the rest.

use mdos_ledger::event::WorkState;
use mdos_ledger::state::State;

use crate::journal::tally;
use crate::markdown::{Page, badge, code, intent_link, link, message, text};

const MAX_ROWS: usize = 300;
const MAX_DAYS: usize = 14;

pub fn page(state: &State) -> String {
    let mut page = Page::titled("mdos");
    let statuses: Vec<_> = state.intents.iter().map(|(id, record)| (id, record, record.status())).collect();

    page.block("## Needs a person");
    let files =
        state.problems.iter().map(|problem| [code(&problem.file), badge(WorkState::Invalid), message(&problem.reason)]);
    let intents = statuses.iter().filter(|(_, _, status)| status.needs_person);
    let intents = intents.map(|(id, _, status)| [intent_link(id, ""), badge(status.state), message(&status.reason)]);
    let items = statuses.iter().flat_map(|(id, record, status)| {
        let others = record.troubled_checkboxes().filter(|item| status.operation.as_ref() != Some(&item.id));
        others.map(|item| [intent_link(id, ""), badge(item.state()), message(&item.reason())])
    });
    match files.chain(intents).chain(items).collect::<Vec<_>>() {
        rows if rows.is_empty() => page.block("Nothing."),
        rows => page.table(["What", "State", "Why"], rows, MAX_ROWS),
    }

    page.block("## Intents");
    let present = statuses.iter().filter(|(_, record, _)| !record.removed);
    let rows = present.map(|(id, record, status)| {
        let title = record.seen.as_ref().map(|seen| text(&seen.title)).unwrap_or_default();
        [intent_link(id, ""), badge(status.state), title]
    });
    page.table(["Intent", "State", "What it is for"], rows, MAX_ROWS);

    let projects: Vec<_> =
        crate::project::all(state).keys().take(MAX_ROWS).map(|name| link(name, "projects")).collect();
    let projects = if projects.is_empty() { String::new() } else { format!(" Projects: {}.", projects.join(", ")) };
    page.block(format!("The [graph](graph.md) shows how they depend on each other.{projects}"));

    let memory = state.memory.at(state.time);
    if !memory.is_empty() {
        let disputed = memory.iter().filter(|entry| entry.conflict).count();
        page.block(format!(
            "Entries in the [memory](memory.md): {}, of which {disputed} are in conflict.",
            memory.len()
        ));
    }

    if !state.days.all.is_empty() {
        page.block("## Journal");
        let days = state.days.all.iter().rev().take(MAX_DAYS);
        page.table(
            ["Day", "Outcomes"],
            days.map(|(date, day)| [format!("[{date}](journal/{date}.md)"), tally(day)]),
            MAX_DAYS,
        );
    }
    page.block("These pages are made from the ledger alone, and edits to them are overwritten. `mdos replay --check` compares.");
    page.finish()
}
