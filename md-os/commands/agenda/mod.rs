//! `mdos agenda`

mod filter;
mod print;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::civil::{Date, Time};
use mdos_ledger::state::State;
use mdos_ledger::{IntentId, WorkPath, words};
use mdos_workspace::Diagnostic;
use mdos_workspace::agenda::{Field, Item, Priority};
use mdos_workspace::listing::{Listing, Reach};
use mdos_workspace::scan::{Known, Workspace, scan_listed};
use serde::Serialize;
use serde_json::json;

use crate::cli;
use crate::exit::Exit;
use crate::root::Root;
use crate::term::{self, Finding};

words! {
    Group {
        Overdue = "overdue",
        Today = "today",
        Upcoming = "upcoming",
        Undated = "undated",
    }
}

#[derive(Serialize)]
pub(super) struct Entry<'a> {
    pub source: &'a WorkPath,
    pub line: usize,
    pub status: char,
    pub text: &'a str,
    due: Option<Date>,
    scheduled: Option<Date>,
    start: Option<Date>,
    pub at: Option<Time>,
    pub priority: Option<Priority>,
    runnable: bool,
    intent: Option<&'a IntentId>,
    open: bool,
    pub group: Group,
    tags: &'a [String],
    id: Option<&'a str>,
    depends_on: &'a [String],
    pub error: Option<String>,
    /// The day that put it in its group.
    #[serde(skip)]
    pub day: Option<Date>,
}

pub(super) struct List<'a> {
    pub entries: Vec<Entry<'a>>,
    errors: Vec<Diagnostic>,
    problems: &'a [Diagnostic],
    today: Date,
}

impl List<'_> {
    pub fn as_json(&self) -> impl Serialize + use<> {
        let findings = self.errors.iter().map(Finding::error).chain(self.problems.iter().map(Finding::warning));
        json!({"items": self.entries, "diagnostics": findings.collect::<Vec<_>>()})
    }

    /// A list that lacks a note must say so.
    pub fn unread(&self) -> BTreeSet<String> {
        self.problems
            .iter()
            .filter(|problem| !problem.file.starts_with("connectors/"))
            .map(Diagnostic::to_string)
            .collect()
    }
}

pub fn agenda(root: &Root, arguments: &cli::Agenda, json: bool) -> Result<Exit> {
    with_list(root, arguments, |list| {
        if json {
            term::json(&list.as_json());
        } else {
            print::print(&list.entries, list.today);
            list.unread().iter().for_each(|problem| term::warn(problem));
        }
        Exit::Fine
    })
}

pub(super) fn with_list<T>(root: &Root, arguments: &cli::Agenda, show: impl FnOnce(&List<'_>) -> T) -> Result<T> {
    let today = root.clock(arguments.at.now).local().date();
    // Only the ledger knows what a model took an item to mean.
    let state = root.settings.resolve_items.as_ref().map(|_| State::load(&root.layout.ledger)).transpose()?;
    let readings = state.as_ref().map_or(Known::GLANCE.readings, |(state, _)| &state.readings);
    let known = Known { readings, ..Known::GLANCE };
    let listing = Listing::take(&root.layout, &root.settings, Reach::All);
    let (workspace, mut filter) =
        (scan_listed(listing, &root.layout, &root.settings, today, &known), filter::Filter::new(root, arguments)?);
    let (entries, errors) = entries(&workspace, today, &mut |item, project| {
        (item.is_open || arguments.all) && filter.admits(item, project)
    });
    Ok(show(&List { entries, errors, problems: &workspace.problems, today }))
}

/// The items that it `admits`, given each with its project, in order; and what is wrong with those that are open.
pub(super) fn entries<'a>(
    workspace: &'a Workspace,
    today: Date,
    admits: &mut dyn FnMut(&Item, Option<&IntentId>) -> bool,
) -> (Vec<Entry<'a>>, Vec<Diagnostic>) {
    let agenda = &workspace.agenda;
    let place = |item: &'_ Item| (item.note.clone(), item.line);
    let calls: BTreeMap<_, _> = agenda.all_calls().map(|(id, call)| (place(&call.item), id)).collect();
    let invalid: BTreeMap<_, _> = agenda.invalid.iter().map(|invalid| (place(&invalid.item), invalid)).collect();

    let (mut entries, mut errors) = (Vec::new(), Vec::<Diagnostic>::new());
    for item in &agenda.items {
        let (called, invalid) = (calls.get(&place(item)).copied(), invalid.get(&place(item)));
        let intent = called.or(invalid.and_then(|invalid| invalid.intent.as_ref()));
        if !admits(item, intent.and_then(|id| workspace.intents.get(id)?.project.as_ref())) {
            continue;
        }
        let (fields, error) =
            (&item.fields, invalid.map(|invalid| invalid.diagnostic.clone()).or_else(|| item.error()));
        let (date, (group, day)) = (|field| fields.dates.get(&field).copied(), group(item, today));
        entries.push(Entry {
            source: &item.note,
            line: item.line,
            status: item.status,
            text: &fields.description,
            due: date(Field::Due),
            scheduled: date(Field::Scheduled).or(fields.not_before).or(fields.note_day),
            start: date(Field::Start),
            at: fields.at.max(fields.not_before_time),
            priority: fields.priority,
            runnable: called.is_some() && item.status == ' ',
            intent,
            open: item.is_open,
            group,
            tags: &fields.tags,
            id: fields.id.as_deref(),
            depends_on: &fields.depends_on,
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
    let (deadline, planned) = (
        date(Field::Due).or(date(Field::Scheduled)).or(item.fields.not_before).or(item.fields.note_day),
        item.fields.first_day(),
    );
    match (deadline, planned) {
        (Some(deadline), _) if deadline < today => (Group::Overdue, Some(deadline)),
        (_, Some(planned)) if planned > today => (Group::Upcoming, Some(planned)),
        (Some(_), _) => (Group::Today, Some(today)),
        (None, _) if planned == Some(today) || item.fields.at.is_some() => (Group::Today, Some(today)),
        (None, _) => (Group::Undated, None),
    }
}
