//! `mdos diff`: for a terminal, or as Markdown for a pull request.

use std::io::IsTerminal;

use anyhow::Result;
use mdos_ledger::text::{count, escape_invisible, plain};
use mdos_reports::markdown::{self, Page};

use super::args::Diff;
use crate::app::describe_cause;
use crate::app::diff::{self, AuthorityChange, FileChange, NewlyDue, RehearsedRuns, Review, VoidedApproval};
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD, DIM, GREEN, RED};
use crate::root::Root;

/// A comment on a pull request has a limited length. The JSON has everything.
const MAX_ROWS: usize = 200;
const MAX_DIFF_LINES: usize = 100;

/// Where the review is printed. In a cell or a line, what stands in backticks is code.
enum Output {
    Terminal,
    Markdown(Page),
}

pub fn diff(root: &Root, arguments: &Diff, json: bool) -> Result<Exit> {
    let review = diff::diff(root, &arguments.revision, arguments.at.now)?;
    if json {
        term::json(&review);
    } else {
        let title = format!("What changes since `{}`", review.revision);
        let mut output = Output::new(&title);
        write(&review, &mut output);
        if let Output::Markdown(page) = output {
            term::print(page.finish().trim_end());
        }
    }
    Ok(Exit::trouble_if(arguments.check && !review.gains.is_empty()))
}

fn write(review: &Review, output: &mut Output) {
    let Review { gains, losses, changes, voided, due, denied, rehearsal, notes, .. } = review;
    output.line(&match (gains.len(), losses.len()) {
        (0, 0) => "Nothing gains or loses authority.".to_owned(),
        (0, lost) => format!("Nothing gains authority. Lost: {lost}."),
        (gained, lost) => format!("Something gains authority. Gained: {gained}. Lost: {lost}."),
    });
    notes.iter().take(MAX_ROWS).for_each(|note| output.line(note));
    for (title, rows) in [("Gains", gains), ("Losses", losses)] {
        output.table(title, ["Source", "Capability", "Scope", "Why"], rows.iter().map(authority_row).collect());
    }
    let denials = denied.iter().map(|denied| [quoted(&denied.intent), denied.detail.clone()]);
    output.table("Intents that would be denied", ["Intent", "Why"], denials.collect());
    output.table("Due at once", ["Intent", "Trigger"], due.iter().map(due_row).collect());
    output.table(
        "Approvals that no longer count",
        ["Intent", "Approval", "Why"],
        voided.iter().map(voided_row).collect(),
    );
    let tables = [
        ("Past runs that would have been denied", &rehearsal.would_be_denied),
        ("Past runs that would have asked", &rehearsal.would_be_asked),
        ("Past denials that would now run", &rehearsal.would_now_run),
    ];
    for (title, rows) in tables {
        output.table(title, ["Intent", "Times", "Latest", "Why"], rows.iter().map(rehearsed_row).collect());
    }
    output.table(
        "Changed intents and connectors",
        ["File", "Change", "Runs"],
        changes.iter().map(change_row).collect(),
    );
    for change in changes.iter().take(MAX_ROWS) {
        change
            .parts
            .iter()
            .for_each(|(title, lines)| output.diff(&format!("{}: {title}", quoted(&change.source)), lines));
    }
    let tried = format!("{} and {}", count(rehearsal.runs, "run"), count(rehearsal.denials, "denial"));
    output.line(&format!("The change was tried against {tried}, from the last 30 days."));
}

/// A backtick in the text would end the quotation, so it is shown by its code.
fn quoted(text: impl ToString) -> String {
    format!("`{}`", escape_invisible(&text.to_string()).replace('`', "\\u{60}"))
}

fn authority_row(AuthorityChange { source, capability, scope, detail }: &AuthorityChange) -> [String; 4] {
    [quoted(source), capability.to_string(), quoted(scope), detail.clone()]
}

fn due_row(NewlyDue { intent, occasion, after }: &NewlyDue) -> [String; 2] {
    let after = after.as_ref().map(|producer| format!("perhaps, once {} has run", quoted(producer)));
    [quoted(intent), occasion.as_ref().map(describe_cause).or(after).unwrap_or_default()]
}

fn voided_row(VoidedApproval { intent, operation, standing, expires, detail }: &VoidedApproval) -> [String; 3] {
    let what = if *standing { format!("until {expires:.0}") } else { format!("for operation {operation}") };
    [quoted(intent), what, detail.clone()]
}

fn rehearsed_row(RehearsedRuns { intent, detail, operations }: &RehearsedRuns) -> [String; 4] {
    [quoted(intent), operations.len().to_string(), operations.last().map(quoted).unwrap_or_default(), detail.clone()]
}

fn change_row(change: &FileChange) -> [String; 3] {
    let runs = change.schedule.as_ref().map(|schedule| match (&schedule.before, &schedule.after) {
        (Some(before), Some(after)) => format!("{}, in place of {}", quoted(after), quoted(before)),
        (_, after) => after.as_ref().map(quoted).unwrap_or_default(),
    });
    let has_both_sides =
        change.schedule.as_ref().is_none_or(|schedule| schedule.before.is_some() && schedule.after.is_some());
    let script = if change.script && has_both_sides && change.intent.is_some() { ", with its script" } else { "" };
    [quoted(&change.source), format!("{}{script}", change.change), runs.unwrap_or_default()]
}

impl Output {
    fn new(title: &str) -> Self {
        if !std::io::stdout().is_terminal() {
            return Self::Markdown(Page::titled(&markdown::message(title)));
        }
        term::print(format!("{BOLD}{}{BOLD:#}", plain(title)));
        Self::Terminal
    }

    fn line(&mut self, text: &str) {
        match self {
            Self::Terminal => term::print(format!("\n{}", plain(text))),
            Self::Markdown(page) => page.block(markdown::message(text)),
        }
    }

    /// A table without rows is left out.
    fn table<const N: usize>(&mut self, title: &str, header: [&str; N], rows: Vec<[String; N]>) {
        match self {
            _ if rows.is_empty() => {}
            Self::Markdown(page) => {
                page.block(format!("## {title}"));
                page.table(header, rows.iter().map(|row| row.each_ref().map(|cell| markdown::message(cell))), MAX_ROWS);
            }
            Self::Terminal => {
                let rows: Vec<_> =
                    rows.iter().map(|row| row.each_ref().map(|cell| plain(&cell.replace('`', "")))).collect();
                let width =
                    |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
                let widths: [usize; N] = std::array::from_fn(|column| width(column).max(header[column].len()));
                let padded = |cells: [&str; N]| {
                    let cells: Vec<_> =
                        cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
                    format!("  {}", cells.join("  ").trim_end())
                };
                term::print(format!("\n{BOLD}{title}{BOLD:#}\n{DIM}{}{DIM:#}", padded(header)));
                rows.iter().for_each(|row| term::print(padded(row.each_ref().map(String::as_str))));
            }
        }
    }

    fn diff(&mut self, title: &str, lines: &[String]) {
        let shown: Vec<_> = lines.iter().take(MAX_DIFF_LINES).map(|line| escape_invisible(line)).collect();
        match self {
            Self::Markdown(page) => {
                // Each line begins with a sign or a space, and the fence is longer than any in the text.
                let longest = shown.iter().flat_map(|line| line.split(|c| c != '`')).map(str::len).max();
                let fence = "`".repeat(longest.unwrap_or_default().max(2) + 1);
                page.block(format!("### {}\n\n{fence}diff\n{}\n{fence}", markdown::message(title), shown.join("\n")));
            }
            Self::Terminal => {
                term::print(format!("\n{BOLD}{}{BOLD:#}", plain(title)));
                for line in shown {
                    let style = [('+', GREEN), ('-', RED)].into_iter().find(|(sign, _)| line.starts_with(*sign));
                    let style = style.map_or(DIM, |(_, style)| style);
                    term::print(format!("  {style}{line}{style:#}"));
                }
            }
        }
        if lines.len() > MAX_DIFF_LINES {
            self.line(&format!("And {}, which `--json` has.", count(lines.len() - MAX_DIFF_LINES, "more line")));
        }
    }
}
