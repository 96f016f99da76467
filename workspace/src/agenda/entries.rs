//! The agenda as a list, by date and priority.

use std::collections::BTreeMap;

use jiff::civil::{Date, Time};
use mdos_ledger::{IntentId, WorkPath, words};
use serde::Serialize;

use super::{Field, Item, Priority};
use crate::Diagnostic;
use crate::scan::Workspace;

words! {
    Group {
        Overdue = "overdue",
        Today = "today",
        Upcoming = "upcoming",
        Undated = "undated",
    }
}

#[derive(Serialize)]
pub struct AgendaEntry {
    pub source: WorkPath,
    pub line: usize,
    pub status: char,
    pub text: String,
    pub due: Option<Date>,
    pub scheduled: Option<Date>,
    pub start: Option<Date>,
    pub at: Option<Time>,
    pub priority: Option<Priority>,
    pub runnable: bool,
    pub intent: Option<IntentId>,
    pub open: bool,
    pub group: Group,
    tags: Vec<String>,
    id: Option<String>,
    depends_on: Vec<String>,
    pub error: Option<String>,
    /// The date that decided the entry's group.
    #[serde(skip)]
    pub day: Option<Date>,
}

/// Returns the sorted items that `admits` accepts, and the errors of the open ones. `admits` also receives the project
/// of the item's intent.
pub fn entries(
    workspace: &Workspace,
    today: Date,
    admits: &mut dyn FnMut(&Item, Option<&IntentId>) -> bool,
) -> (Vec<AgendaEntry>, Vec<Diagnostic>) {
    let agenda = &workspace.agenda;
    let place = |item: &'_ Item| (item.note.clone(), item.line);
    let calls: BTreeMap<_, _> = agenda.all_calls().map(|(id, call)| (place(&call.item), id)).collect();
    let invalid: BTreeMap<_, _> = agenda.invalid.iter().map(|invalid| (place(&invalid.item), invalid)).collect();

    let mut entries = Vec::new();
    let mut errors = Vec::<Diagnostic>::new();
    for item in &agenda.items {
        let called = calls.get(&place(item)).copied();
        let invalid = invalid.get(&place(item));
        let intent = called.or(invalid.and_then(|invalid| invalid.intent.as_ref()));
        if !admits(item, intent.and_then(|id| workspace.intents.get(id)?.project.as_ref())) {
            continue;
        }
        let fields = &item.fields;
        let error = invalid.map(|invalid| invalid.diagnostic.clone()).or_else(|| item.error());
        let date = |field| fields.dates.get(&field).copied();
        let (group, day) = group(item, today);
        entries.push(AgendaEntry {
            source: item.note.clone(),
            line: item.line,
            status: item.status,
            text: fields.description.clone(),
            due: date(Field::Due),
            scheduled: date(Field::Scheduled).or(fields.not_before).or(fields.note_day),
            start: date(Field::Start),
            at: fields.at.max(fields.not_before_time),
            priority: fields.priority,
            runnable: called.is_some() && item.status == ' ',
            intent: intent.cloned(),
            open: item.is_open,
            group,
            tags: fields.tags.clone(),
            id: fields.id.clone(),
            depends_on: fields.depends_on.clone(),
            error: error.as_ref().map(|error| format!("{}; {}", error.cause, error.fix)),
            day,
        });
        errors.extend(error.filter(|_| item.is_open));
    }
    entries.sort_by_key(|entry| (entry.group, entry.priority.unwrap_or(Priority::Normal), entry.day, entry.at));
    (entries, errors)
}

fn group(item: &Item, today: Date) -> (Group, Option<Date>) {
    let date = |field| item.fields.dates.get(&field).copied();
    let deadline = date(Field::Due).or(date(Field::Scheduled)).or(item.fields.not_before).or(item.fields.note_day);
    let planned = item.fields.first_day();
    match (deadline, planned) {
        (Some(deadline), _) if deadline < today => (Group::Overdue, Some(deadline)),
        (_, Some(planned)) if planned > today => (Group::Upcoming, Some(planned)),
        (Some(_), _) => (Group::Today, Some(today)),
        (None, _) if planned == Some(today) || item.fields.at.is_some() => (Group::Today, Some(today)),
        (None, _) => (Group::Undated, None),
    }
}
