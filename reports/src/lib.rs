//! The reports: a pure function of the folded ledger, so that they can always be made again, byte for byte.

mod boot;
mod front;
mod graph;
mod intent;
mod journal;
pub mod markdown;
mod memory;
mod project;
mod summary;

use std::collections::BTreeMap;

use mdos_ledger::state::State;

/// This report is written last and names the head that it was made from, so it shows whether the others are current.
pub const SUMMARY: &str = "state.json";
/// The folders in which every file is a report.
pub const FOLDERS: [&str; 3] = ["intents", "journal", "projects"];

/// The set of reports, and their wording, that a session of this version asks for.
pub const EDITION: u32 = 2;

pub use boot::{Brief, Briefing};
pub use journal::page as day_page;
pub use summary::head_of;

/// Whether a path under `reports/`, given in its parts, is one that a report can have.
pub fn is_report(parts: &[&str]) -> bool {
    match parts {
        [folder, name] => FOLDERS.contains(folder) && name.ends_with(".md"),
        _ => matches!(parts, ["README.md" | "graph.md" | "memory.md" | "boot.md" | SUMMARY]),
    }
}

pub fn day_name(date: jiff::civil::Date) -> String {
    format!("journal/{date}.md")
}

/// Each report by its path under `reports/`, except days whose outcomes were dropped. An empty ledger has none.
pub fn render(state: &State) -> BTreeMap<String, String> {
    let mut pages = BTreeMap::new();
    if state.head.seq > 0 {
        pages.insert("README.md".to_owned(), front::page(state));
        pages.extend(state.intents.iter().map(|(id, record)| (format!("intents/{id}.md"), intent::page(id, record))));
        let whole = state.days.all.iter().filter(|(_, day)| day.shed == 0);
        pages.extend(whole.map(|(date, day)| (day_name(*date), day_page(*date, day, state))));
        pages.extend(
            project::all(state)
                .iter()
                .map(|(name, members)| (format!("projects/{name}.md"), project::page(name, members))),
        );
        pages.insert("graph.md".to_owned(), graph::page(state));
        if state.reports >= 1 {
            pages.insert("memory.md".to_owned(), memory::page(state));
            pages.insert("boot.md".to_owned(), Briefing::of(state).page());
        }
        pages.insert(SUMMARY.to_owned(), summary::page(state));
    }
    pages
}
