//! The timeline of runs, a page at a time.

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::event::WorkState;
use mdos_ledger::runs::Page;
use mdos_ledger::text::{duration, plain};

use super::parts::{self, chip};
use super::plot;
use crate::app::find_intent;
use crate::app::overview::Overview;
use crate::front::web::query::Query;

const PAGE_LENGTH: usize = 100;
const FILTERS: [&str; 4] = ["intent", "state", "since", "until"];
/// The states in which an attempt can end.
const STATES: [WorkState; 7] = [
    WorkState::Done,
    WorkState::Failed,
    WorkState::Unverified,
    WorkState::Unknown,
    WorkState::Idle,
    WorkState::Cancelled,
    WorkState::Waiting,
];

pub fn view(overview: &Overview<'_>, query: &Query) -> Result<Markup> {
    let filter = query.run_filter(&overview.zone)?;
    let intent = query.get("intent").map(|id| find_intent(overview.root, overview.state(), id)).transpose()?;
    let page = overview.runs(intent, &filter, PAGE_LENGTH)?;
    let is_filtered = FILTERS.iter().any(|name| query.get(name).is_some());
    Ok(html! {
        h1 { "Runs" }
        (filters(overview, query, is_filtered))
        @if is_filtered && page.runs.is_empty() { (parts::empty("No run fits these filters.")) } @else {
            (plot::timeline(overview, &page.runs, filter.before.is_none() && !is_filtered))
        }
        (table(overview, &page, filter.before, &query.keeping(&FILTERS), true))
    })
}

fn filters(overview: &Overview<'_>, query: &Query, is_filtered: bool) -> Markup {
    let option = |name: &str, value: &str| html! { option value=(value) selected[query.get(name) == Some(value)] { (plain(value)) } };
    html! {
        form.actions.filters aria-label="Filters" {
            label { "Intent" select name="intent" {
                option value="" { "All" }
                @for id in overview.state().intents.keys() { (option("intent", id.as_str())) }
            } }
            label { "State" select name="state" {
                option value="" { "All" }
                @for state in STATES { (option("state", &state.to_string())) }
            } }
            label { "From" input type="date" name="since" value=[query.get("since")]; }
            label { "To" input type="date" name="until" value=[query.get("until")]; }
            button.plain { "Filter" }
            @if is_filtered { a.button href="?" { "Show all" } }
        }
    }
}

/// `links` is the start of each link to another page of the table.
pub fn table(overview: &Overview<'_>, page: &Page, before: Option<u64>, links: &str, names_intents: bool) -> Markup {
    let has_cost = page.runs.iter().any(|run| run.cost.is_some());
    html! {
        @if !page.runs.is_empty() {
            table {
                thead { tr {
                    th { "Ended" } @if names_intents { th { "Intent" } } th { "State" } th { "What happened" }
                    th.number { "Took" } @if has_cost { th.number { "Cost" } }
                } }
                tbody {
                    @for run in &page.runs {
                        tr id={ "entry-" (run.seq) } {
                            td.tight {
                                @match &run.operation {
                                    Some(id) => a href=(parts::operation_path(id)) { (parts::time(overview, run.ended)) },
                                    None => (parts::time(overview, run.ended)),
                                }
                            }
                            @if names_intents { td { (parts::intent_name(overview, &run.intent)) } }
                            td { (chip(run.state)) }
                            td.wide { @if let Some(worker) = &run.worker { span.tag { "on " (worker) } " " } (parts::words(&run.reason)) }
                            td.number { @if let Some(ms) = run.duration_ms { (duration(ms)) } }
                            @if has_cost { td.number.cost { @if let Some(cost) = run.cost { (cost) } } }
                        }
                    }
                }
            }
        }
        nav.pager aria-label="Pages" {
            @if before.is_some() { a.button href=(links) { "Latest" } }
            @if let Some(next) = page.next { a.button href={ (links) "before=" (next) } { "Older" } }
        }
    }
}
