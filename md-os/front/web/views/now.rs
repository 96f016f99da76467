//! The home view: what needs a person, the latest runs, and what is running or comes next.

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::Code;
use mdos_ledger::event::{Amount, WorkState};
use mdos_ledger::runs::Filter;
use mdos_ledger::state::WorkStatus;
use mdos_ledger::text::count;

use super::parts::{self, chip, figure, number, text};
use super::plot;
use crate::app::overview::Overview;
use crate::app::status::StatusRow;

const MAX_CARDS: usize = 100;
const MAX_COMING: usize = 6;
const RUNS: usize = 60;

pub fn view(overview: &Overview<'_>) -> Result<Markup> {
    let mut urgent = overview.urgent();
    let all = overview.urgent_count();
    // List what only a person can unblock before failures that a later run may fix.
    urgent.sort_by_key(|row| (row.state != WorkState::Unknown, row.state != WorkState::AwaitingApproval));
    let runs = overview.runs(None, &Filter::default(), RUNS)?.runs;
    let today = overview.today();
    Ok(html! {
        h1 {
            @match all {
                0 => "Nothing needs you",
                1 => "1 thing needs you",
                _ => { (number(all as u64)) " things need you" },
            }
        }
        @if overview.rows.is_empty() && all == 0 { (parts::empty("There are no intents yet. `mdos new NAME` writes one.")) }
        @if all > 0 {
            ul.urgent {
                @for problem in overview.problems().take(MAX_CARDS) {
                    @let status = WorkStatus::bare(problem.state(), problem.code, &problem.reason);
                    @let link = (problem.code == Code::LedgerUnsound).then(|| "/chain".to_owned());
                    (card(&status, &text(&problem.file), link))
                }
                @for row in urgent.iter().take(MAX_CARDS) {
                    (card(&row.status(), &subject(overview, row), parts::row_path(row)))
                }
            }
        }
        @if urgent.len() > MAX_CARDS || overview.problems().count() > MAX_CARDS {
            p.dim { "These are the first. " code { "mdos status" } " lists them all." }
        }
        dl.figures {
            (figure("Runs today", &html! { (number(today.runs)) }))
            @if today.tokens > Amount::ZERO { (figure("Tokens today", &html! { (number(today.tokens.floor())) })) }
            @if today.cost > Amount::ZERO {
                (figure(if today.estimated { "Cost today, in part estimated" } else { "Cost today" }, &html! { (today.cost) }))
            }
            (figure("Entries in the chain", &html! { a href="/chain" { (number(overview.head.seq)) } }))
            @if overview.head.seq > 0 { (figure("Latest entry", &parts::time(overview, overview.written))) }
        }
        section {
            div.heading { h2 { "Latest runs" } a href="/runs" { "All runs" } }
            (plot::timeline(overview, &runs, true))
        }
        (coming(overview))
    })
}

fn subject(overview: &Overview<'_>, row: &StatusRow) -> Markup {
    html! {
        @if let Some(id) = &row.intent { (parts::intent_name(overview, id)) " " }
        @if row.line.is_some() { span.dim { (text(row.subject())) } }
    }
}

fn card(status: &WorkStatus, subject: &Markup, path: Option<String>) -> Markup {
    let state = status.state;
    let (class, label) = match state {
        WorkState::AwaitingApproval => ("main", "Review"),
        WorkState::Unknown => ("main", "Resolve"),
        _ => ("plain", "See why"),
    };
    html! {
        li.(state) {
            div { p { (chip(state)) " " (subject) } p.reason { (parts::reason(status)) } }
            @if let Some(path) = path { a.button.(class) href=(path) { (label) } }
        }
    }
}

fn coming(overview: &Overview<'_>) -> Markup {
    let is_coming =
        |row: &&StatusRow| matches!(row.state, WorkState::Running | WorkState::Waiting) || row.next_run.is_some();
    let mut rows: Vec<_> = overview.rows.iter().filter(is_coming).collect();
    rows.sort_by_key(|row| (row.state != WorkState::Running, row.next_run));
    let is_due = !overview.dry_run.ready.is_empty() || overview.state().head != overview.head;
    html! {
        section {
            div.heading { h2 { "Running and next" } @if is_due && !overview.is_cycle_running { (parts::cycle_button()) } }
            @if rows.is_empty() && is_due {
                (parts::empty("Nothing runs, and the next cycle has changes to record."))
            } @else if rows.is_empty() {
                (parts::empty("Nothing runs, waits or is scheduled."))
            } @else {
                table {
                    tbody {
                        @for row in rows.iter().take(MAX_COMING) {
                            tr { td { (subject(overview, row)) } td.wide { (progress_or_next_run(overview, row)) } }
                        }
                    }
                }
                @if rows.len() > MAX_COMING { p.dim { "And " (count(rows.len() - MAX_COMING, "other")) "." } }
            }
        }
    }
}

fn progress_or_next_run(overview: &Overview<'_>, row: &StatusRow) -> Markup {
    let operation = row.operation.as_ref().and_then(|id| overview.state().recent_operation(id));
    html! {
        @match (row.state, operation, row.next_run) {
            (WorkState::Running, Some(running), _) => {
                a href=(parts::operation_path(&running.id)) { (chip(row.state)) } " for " (parts::since(overview, running.updated))
            },
            (WorkState::Waiting, ..) | (.., None) => { (chip(row.state)) " " (parts::words(&row.reason)) },
            (.., Some(next)) if next <= overview.now => "due now",
            (.., Some(next)) => (parts::time(overview, next)),
        }
    }
}
