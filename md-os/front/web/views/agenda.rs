//! The open checkboxes of the workspace, by date.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};

use super::parts::{self, chip, text};
use crate::app;
use crate::app::agenda::{AgendaEntry, Criteria, Group};
use crate::app::overview::Overview;
use crate::app::status::StatusRow;
use crate::front::web::query::Query;

pub fn view(overview: &Overview<'_>, query: &Query) -> Result<Markup> {
    let rows: BTreeMap<_, _> =
        overview.rows.iter().filter_map(|row| Some(((row.source.as_ref()?, row.line?), row))).collect();
    let list = app::agenda::agenda(overview.root, &Criteria::default(), None)?;
    let is_found = |entry: &&AgendaEntry| parts::is_found(query, [entry.text.as_str(), entry.source.as_str()]);
    let all: Vec<_> = list.entries.iter().filter(is_found).collect();
    let (shown, pager) = parts::paged(&all, query, &["q"])?;
    Ok(html! {
        div.heading { h1 { "Agenda" } (parts::search(query, "Text or note")) }
        @for note in list.unread().iter().take(10) { p.note { (parts::words(note)) } }
        @if all.is_empty() { (parts::empty("There is no open checkbox here.")) }
        @for group in shown.chunk_by(|one, other| one.group == other.group) {
            section {
                h2 { (title(group[0].group)) " " span.dim { (all.iter().filter(|entry| entry.group == group[0].group).count()) } }
                table.agenda { tbody { @for entry in group { (item(overview, entry, rows.get(&(&entry.source, entry.line)).copied())) } } }
            }
        }
        (pager)
    })
}

fn title(group: Group) -> &'static str {
    match group {
        Group::Overdue => "Overdue",
        Group::Today => "Today",
        Group::Upcoming => "Upcoming",
        Group::Undated => "No date",
    }
}

fn item(overview: &Overview<'_>, entry: &AgendaEntry, row: Option<&StatusRow>) -> Markup {
    html! {
        tr {
            td.wide {
                (text(&entry.text))
                @if let Some(priority) = entry.priority { " " span.tag { (priority) } }
                @if entry.status != ' ' { " " span.tag { "[" (text(entry.status)) "]" } }
                @if let Some(error) = &entry.error { p.dim { (parts::sentence(error)) } }
            }
            td.tight {
                @if let Some(row) = row {
                    @if let Some(id) = &row.intent { (parts::intent_name(overview, id)) " " }
                    a href=[parts::row_path(row)] title=(mdos_ledger::text::plain(&row.reason)) { (chip(row.state)) }
                }
            }
            td.dim.place { (text(format_args!("{}:{}", entry.source, entry.line))) }
            td.number.late[entry.group == Group::Overdue] {
                @if let Some(day) = entry.day { (day.strftime("%a %-d %b %Y")) }
                @if let Some(at) = entry.at { " " (at.strftime("%H:%M")) }
            }
        }
    }
}
