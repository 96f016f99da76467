//! The views of the page, as HTML. `maud` escapes all that is not written here, and `page.js` puts a view in place.

mod agenda;
mod chain;
mod diff;
mod drawing;
mod files;
mod graph;
mod intent;
mod intents;
mod layers;
mod lineage;
mod logs;
mod now;
mod operation;
mod parts;
mod plot;
mod request;
mod runs;
mod spending;
mod workers;

use std::path::Path;

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::chain::Untrusted;
use mdos_ledger::text::plain;

use super::query::Query;
use crate::app::SigningKey;
use crate::app::overview::Overview;
use crate::front::exit;
use crate::observe::RunContext;
use crate::root::{Root, usage};

const MENU: [(&str, &str); 7] = [
    ("/", "Now"),
    ("/runs", "Runs"),
    ("/graph", "Graph"),
    ("/intents", "Intents"),
    ("/agenda", "Agenda"),
    ("/cost", "Cost"),
    ("/chain", "Chain"),
];

pub enum View<'a> {
    Now,
    Runs,
    Graph,
    Intents,
    Intent(&'a str),
    Operation(&'a str),
    File(&'a str),
    Spending,
    Agenda,
    Chain,
    Workers,
    Missing,
}

impl<'a> View<'a> {
    pub fn of(path: &[&'a str]) -> Option<Self> {
        Some(match *path {
            [] => Self::Now,
            ["runs"] => Self::Runs,
            ["graph"] => Self::Graph,
            ["intents"] => Self::Intents,
            ["intents", id] => Self::Intent(id),
            ["operations", id] => Self::Operation(id),
            ["operations", id, "file"] => Self::File(id),
            ["cost"] => Self::Spending,
            ["agenda"] => Self::Agenda,
            ["chain"] => Self::Chain,
            ["workers"] => Self::Workers,
            _ => return None,
        })
    }
}

pub fn render(root: &Root, view: Option<View<'_>>, query: &Query, key: &SigningKey) -> Result<Markup> {
    let context = RunContext::new(root, None);
    let overview = Overview::of(&context)?;
    let (place, main) = match view.unwrap_or(View::Missing) {
        View::Missing => ("", Err(usage("there is no such page", "choose one above"))),
        View::Now => ("/", now::view(&overview)),
        View::Runs => ("/runs", runs::view(&overview, query)),
        View::Graph => ("/graph", Ok(graph::view(&overview))),
        View::Intents => ("/intents", intents::view(&overview, query)),
        View::Intent(id) => ("/intents", intent::view(&overview, id, query, key)),
        View::Operation(id) => ("/runs", operation::view(&overview, id, key)),
        View::File(id) => ("/runs", files::view(&overview, id, query)),
        View::Spending => ("/cost", Ok(spending::view(&overview, query))),
        View::Agenda => ("/agenda", agenda::view(&overview, query)),
        View::Chain => ("/chain", chain::view(&overview)),
        View::Workers => ("/workers", workers::view(&overview)),
    };
    Ok(frame(
        &root.layout.root,
        place,
        overview.urgent_count(),
        root.settings.nats.is_some(),
        &main.unwrap_or_else(|error| trouble(&error)),
    ))
}

/// The error page that replaces every view while the root cannot be read.
pub fn failure(folder: &Path, error: &anyhow::Error) -> Markup {
    frame(folder, "", 1, false, &trouble(error))
}

fn trouble(error: &anyhow::Error) -> Markup {
    let title = if error.is::<Untrusted>() { "The ledger cannot be trusted" } else { "This cannot be shown" };
    html! {
        h1 { (title) }
        section.card.alarm {
            p { (parts::sentence(&error.downcast_ref::<Untrusted>().map_or_else(|| format!("{error:#}"), Untrusted::finding))) }
            @if let Some(fix) = exit::fix(error) { p.dim { (parts::sentence(fix)) } }
            @for diagnostic in exit::diagnostics(error) { p { (parts::words(&diagnostic.to_string())) } }
        }
    }
}

fn frame(folder: &Path, place: &str, urgent: usize, has_workers: bool, main: &Markup) -> Markup {
    html! {
        header data-urgent=(urgent) {
            a.brand href="/" title=(plain(&folder.to_string_lossy())) {
                img src="/icon.svg" alt="" width="22" height="22";
                b { "mdos" }
                span { (plain(&folder.file_name().unwrap_or_default().to_string_lossy())) }
            }
            nav aria-label="Views" {
                @for (path, name) in MENU.into_iter().chain(has_workers.then_some(("/workers", "Workers"))) {
                    a href=(path) aria-current=[(path == place).then_some("page")] {
                        (name)
                        @if path == "/" && urgent > 0 { " " span.count { (urgent) } }
                    }
                }
            }
        }
        main id="main" tabindex="-1" { (main) }
    }
}
