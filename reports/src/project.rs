//! `projects/NAME.md`: the intents that share a `project`.

use std::collections::BTreeMap;

use mdos_ledger::IntentId;
use mdos_ledger::state::{Record, State};

use crate::markdown::{Page, badge, intent_link, message, text};

const MAX_ROWS: usize = 300;

pub type Members<'a> = Vec<(&'a IntentId, &'a Record)>;

pub fn all(state: &State) -> BTreeMap<&IntentId, Members<'_>> {
    let mut projects = BTreeMap::<_, Members<'_>>::new();
    for (id, record) in state.intents.iter().filter(|(_, record)| !record.removed) {
        if let Some(project) = record.seen.as_ref().and_then(|seen| seen.project.as_ref()) {
            projects.entry(project).or_default().push((id, record));
        }
    }
    projects
}

pub fn page(name: &IntentId, members: &Members<'_>) -> String {
    let mut page = Page::titled(&text(name.as_str()));
    let mut statuses: Vec<_> = members.iter().map(|(id, record)| (id, record, record.status())).collect();
    statuses.sort_by_key(|(_, _, status)| !status.needs_person);
    let rows = statuses.iter().map(|(id, record, status)| {
        let title = record.seen.as_ref().map(|seen| text(&seen.title)).unwrap_or_default();
        [intent_link(id, "../"), badge(status.state), title, message(&status.reason)]
    });
    page.table(["Intent", "State", "What it is for", "Detail"], rows, MAX_ROWS);
    page.block("[All reports](../README.md)");
    page.finish()
}
