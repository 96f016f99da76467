//! The timeline of runs, a page at a time.

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::runs::Page;
use mdos_ledger::text::duration;

use super::parts::{self, chip};
use super::plot;
use crate::app::overview::Overview;
use crate::front::web::http::Query;

const PAGE_LENGTH: usize = 100;

pub fn view(overview: &Overview<'_>, query: &Query) -> Result<Markup> {
    let before = query.number("before")?;
    let page = overview.runs(None, &mdos_ledger::runs::Filter { before: before, ..Default::default() }, PAGE_LENGTH)?;
    Ok(html! {
        h1 { "Runs" }
        (plot::timeline(overview, &page.runs, before.is_none()))
        (table(overview, &page, before, true))
    })
}

pub fn table(overview: &Overview<'_>, page: &Page, before: Option<u64>, names_intents: bool) -> Markup {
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
            @if before.is_some() { a.button href="?" { "Latest" } }
            @if let Some(next) = page.next { a.button href={ "?before=" (next) } { "Older" } }
        }
    }
}
