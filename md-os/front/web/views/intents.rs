//! The list of intents.

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::state::Record;

use super::parts::{self, chip, text};
use crate::app::overview::Overview;
use crate::front::web::query::Query;

const DOTS: usize = 12;

pub fn view(overview: &Overview<'_>, query: &Query) -> Result<Markup> {
    let rows = overview.rows.iter().filter(|row| row.line.is_none());
    let mut all: Vec<_> =
        rows.filter_map(|row| Some((row, overview.state().intents.get_key_value(row.intent.as_ref()?)?))).collect();
    all.retain(|(row, (id, record))| {
        let project = record.seen.as_ref().and_then(|seen| seen.project.as_ref()).map_or("", |name| name.as_str());
        parts::is_found(query, [id.as_str(), title(record), project, &row.state.to_string().replace('_', " ")])
    });
    let (shown, pager) = parts::paged(&all, query, &["q"])?;
    Ok(html! {
        div.heading { h1 { "Intents" } (parts::search(query, "Name, project or state")) }
        @if all.is_empty() { (parts::empty("There is none here. `mdos new NAME` writes one.")) } @else {
            table {
                thead { tr { th { "Intent" } th { "State" } th { "What it is for" } th { "Latest runs" } th { "When" } } }
                tbody {
                    @for (row, (id, record)) in shown {
                        tr {
                            td { (parts::intent_link(id)) }
                            td { (chip(row.state)) }
                            td.wide { (text(title(record))) }
                            td.dots {
                                @for (_, past) in record.history.iter().take(DOTS).rev() { i.(past.state()) title=(past.state()) {} }
                            }
                            td.tight.dim {
                                @match (row.next_run, &record.seen) {
                                    (Some(next), _) => (parts::time(overview, next)),
                                    (None, Some(seen)) if seen.enabled => (seen.when),
                                    (None, Some(_)) => "paused",
                                    _ => {},
                                }
                            }
                        }
                    }
                }
            }
        }
        (pager)
    })
}

fn title(record: &Record) -> &str {
    record.seen.as_ref().map_or("", |seen| &seen.title)
}
