//! The workers that are online, and what workers have run.

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::event::WorkState;
use mdos_ledger::runs::{Filter, Page};

use super::parts::{self, chip, text};
use super::runs;
use crate::app::overview::Overview;
use crate::root::usage;
use crate::workers::{Roster, roster};

const RUNS: usize = 200;

pub fn view(overview: &Overview<'_>) -> Result<Markup> {
    let none = || usage("this root has no workers", "name their server under `nats` in mdos.yaml");
    let Roster { online, error } = roster(overview.root).ok_or_else(none)?;
    let mut runs = overview.runs(None, &Filter::default(), RUNS)?.runs;
    runs.retain(|run| run.worker.is_some());
    Ok(html! {
        h1 { "Workers" }
        @if let Some(error) = &error { p.note { (parts::sentence(error)) } }
        @else if online.is_empty() { (parts::empty("None is online. `mdos worker --pool NAME` starts one.")) }
        @else {
            table {
                thead { tr { th { "Worker" } th { "Pool" } th { "State" } th { "Running" } th { "At once" } th { "Version" } } }
                tbody {
                    @for worker in &online {
                        tr {
                            td { span.name { (worker.name) } }
                            td.tight { (worker.pool) }
                            td { (chip(if worker.running.is_empty() { WorkState::Idle } else { WorkState::Running })) }
                            td.wide { @for id in &worker.running { (parts::intent_name(overview, id)) " " } }
                            td.number { (worker.jobs) }
                            td.dim { (text(&worker.version)) }
                        }
                    }
                }
            }
        }
        @if !runs.is_empty() {
            section { h2 { "What they have lately run" } (runs::table(overview, &Page { runs, next: None }, None, "?", true)) }
        }
    })
}
