//! The reports: a pure function of the folded ledger, so that they can always be made again, byte for byte.

mod front;
mod graph;
mod intent;
mod journal;
mod markdown;
mod project;
mod summary;

use std::collections::BTreeMap;

use mdos_ledger::state::State;

/// Written last, and names the head that it was made from. So it shows whether the other reports are up to date.
pub const SUMMARY: &str = "state.json";
/// The folders in which every file is a report.
pub const FOLDERS: [&str; 3] = ["intents", "journal", "projects"];

pub use summary::head_of;

/// Whether a path under `reports/`, given in its parts, is one that a report can have.
pub fn is_report(parts: &[&str]) -> bool {
    match parts {
        [folder, name] => FOLDERS.contains(folder) && name.ends_with(".md"),
        _ => matches!(parts, ["README.md" | "graph.md" | SUMMARY]),
    }
}

/// Each report by its path under `reports/`. An empty ledger has none.
pub fn render(state: &State) -> BTreeMap<String, String> {
    let mut pages = BTreeMap::new();
    if state.head.seq > 0 {
        pages.insert("README.md".to_owned(), front::page(state));
        pages.extend(state.intents.iter().map(|(id, record)| (format!("intents/{id}.md"), intent::page(id, record))));
        pages.extend(
            state.days.iter().map(|(date, day)| (format!("journal/{date}.md"), journal::page(*date, day, state))),
        );
        pages.extend(
            project::all(state)
                .iter()
                .map(|(name, members)| (format!("projects/{name}.md"), project::page(name, members))),
        );
        pages.insert("graph.md".to_owned(), graph::page(state));
        pages.insert(SUMMARY.to_owned(), summary::page(state));
    }
    pages
}
