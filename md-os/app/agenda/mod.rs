//! The checkboxes of the workspace, by date and priority.

mod filter;

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use mdos_ledger::state::State;
use mdos_workspace::Diagnostic;
use mdos_workspace::agenda::entries;
pub use mdos_workspace::agenda::{AgendaEntry, Group};
use mdos_workspace::listing::{Listing, NoteFilter};
use mdos_workspace::scan::{Known, scan_listed};

pub use filter::Criteria;

use crate::root::Root;

pub struct AgendaList {
    pub entries: Vec<AgendaEntry>,
    /// What is wrong with the open items.
    pub errors: Vec<Diagnostic>,
    /// The files that cannot be used.
    pub problems: Vec<Diagnostic>,
    pub today: Date,
}

impl AgendaList {
    /// The problems to show beside the list, so that the reader knows when a note could not be read.
    pub fn unread(&self) -> BTreeSet<String> {
        self.problems
            .iter()
            .filter(|problem| !problem.file.starts_with("connectors/"))
            .map(Diagnostic::to_string)
            .collect()
    }
}

pub fn agenda(root: &Root, criteria: &Criteria, now: Option<Timestamp>) -> Result<AgendaList> {
    let today = root.clock(now).local().date();
    // A model's interpretations of items are stored only in the ledger.
    let state = root.settings.resolve_items.as_ref().map(|_| State::load(&root.layout.ledger)).transpose()?;
    let readings = state.as_ref().map_or(Known::NOTHING.readings, |(state, _)| &state.readings);
    let known = Known { readings, ..Known::NOTHING };
    let listing = Listing::take(&root.layout, &root.settings, NoteFilter::All);
    let workspace = scan_listed(listing, &root.layout, &root.settings, today, &known);
    let mut filter = filter::Filter::new(root, criteria)?;
    let (entries, errors) =
        entries(&workspace, today, &mut |item, project| (item.is_open || criteria.all) && filter.admits(item, project));
    Ok(AgendaList { entries, errors, problems: workspace.problems, today })
}
