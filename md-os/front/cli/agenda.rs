//! `mdos agenda`: for a terminal, or as Markdown for anything else.

use std::io::IsTerminal;

use anyhow::Result;
use jiff::civil::Date;
use mdos_ledger::text::plain;
use mdos_workspace::agenda::Priority;

use super::args;
use crate::app;
use crate::app::agenda::{AgendaEntry, Criteria, Group};
use crate::front::exit::Exit;
use crate::front::json::agenda_json;
use crate::front::term::{self, BOLD, DIM, GREEN, RED, YELLOW};
use crate::root::Root;

const HEADINGS: [(Option<Group>, &str); 5] = [
    (Some(Group::Overdue), "Overdue"),
    (Some(Group::Today), "Today"),
    (Some(Group::Upcoming), "Upcoming"),
    (Some(Group::Undated), "No date"),
    (None, "Closed"),
];

pub fn agenda(root: &Root, args::Agenda { all, project, path, tag, at }: args::Agenda, json: bool) -> Result<Exit> {
    let agenda = app::agenda::agenda(root, &Criteria { all, project, path, tag }, at.now)?;
    if json {
        term::json(&agenda_json(&agenda));
    } else {
        print(&agenda.entries, agenda.today);
        agenda.unread().iter().for_each(|problem| term::warn(problem));
    }
    Ok(Exit::Success)
}

fn print(entries: &[AgendaEntry], today: Date) {
    let is_terminal = std::io::stdout().is_terminal();
    let mut lines = if is_terminal { Vec::new() } else { vec![format!("# Agenda for {today}")] };
    for (group, heading) in HEADINGS {
        let mut listed = entries.iter().filter(|entry| entry.open.then_some(entry.group) == group).peekable();
        if listed.peek().is_some() {
            let gap = if lines.is_empty() { "" } else { "\n" };
            let style = if group == Some(Group::Overdue) { RED } else { BOLD };
            lines.push(if is_terminal {
                format!("{gap}{style}{heading}{style:#}")
            } else {
                format!("\n## {heading}\n")
            });
            lines.extend(listed.map(if is_terminal { for_terminal } else { as_markdown }));
        }
    }
    if entries.is_empty() {
        lines.push(format!("{}Nothing is on the agenda.", if is_terminal { "" } else { "\n" }));
    }
    term::print(lines.join("\n"));
}

fn details(entry: &AgendaEntry) -> Vec<String> {
    let dates = [("start", entry.start), ("scheduled", entry.scheduled), ("due", entry.due)];
    let dates = dates.into_iter().filter_map(|(name, date)| Some(format!("{name} {}", date?)));
    let priority = entry.priority.filter(|priority| *priority != Priority::Normal);
    let time = entry.at.map(|at| at.strftime("at %H:%M").to_string());
    dates.chain(time).chain(priority.map(|priority| format!("{priority} priority"))).collect()
}

fn for_terminal(entry: &AgendaEntry) -> String {
    let mut line = format!("  {}", plain(&format!("[{}] {}", entry.status, entry.text)));
    if let details @ [_, ..] = &details(entry)[..] {
        line += &format!("  {YELLOW}{}{YELLOW:#}", details.join(", "));
    }
    line.extend(
        entry
            .intent
            .as_ref()
            .filter(|_| entry.runnable)
            .map(|id| format!("  {GREEN}runs {}{GREEN:#}", plain(id.as_str()))),
    );
    line += &format!("  {DIM}{}:{}{DIM:#}", plain(entry.source.as_str()), entry.line);
    line.extend(entry.error.iter().map(|error| format!("\n      {RED}error{RED:#}: {}", plain(error))));
    line
}

fn as_markdown(entry: &AgendaEntry) -> String {
    let mut details = details(entry);
    details.extend(entry.intent.as_ref().filter(|_| entry.runnable).map(|id| format!("runs {id}")));
    details.push(format!("{}:{}", entry.source, entry.line));
    let error = entry.error.as_ref().map(|error| format!(" **Error:** {error}")).unwrap_or_default();
    format!(
        "- [{}] {}",
        plain(&entry.status.to_string()),
        inert(&format!("{} ({}){error}", entry.text, details.join(", ")))
    )
}

/// Escapes `text`, so that the list cannot request a run or open a comment if it is saved into the vault.
fn inert(text: &str) -> String {
    let text = plain(text);
    let mut inert = String::new();
    for (at, c) in text.char_indices() {
        let rest = &text[at..];
        let is_live = rest.get(..5).is_some_and(|tag| tag.eq_ignore_ascii_case("#mdos"))
            || matches!(c, ':' | '%') && text[..at].ends_with(c)
            || c == '<' && rest[1..].starts_with(|next: char| next.is_ascii_alphabetic() || "!/".contains(next));
        inert.extend(is_live.then_some('\\').into_iter().chain([c]));
    }
    inert
}
