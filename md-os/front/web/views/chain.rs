//! The state of the chain.

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::event::Event;
use mdos_ledger::line::Entry;
use mdos_ledger::text::{count, size};
use serde_json::json;

use super::parts::{self, figure, number, text, words};
use crate::app::overview::Overview;
use crate::app::verify::Signature;
use crate::app::{health, history};
use crate::front::describe;

const ENTRIES: u64 = 20;

pub fn view(overview: &Overview<'_>) -> Result<Markup> {
    let chain = history::chain(overview.root)?;
    let entries = history::latest_entries(overview.root, chain.head, ENTRIES)?;
    let damage = health::damage(&overview.root.layout);
    let is_forged = matches!(chain.checkpoint, Some(Signature { key: None, .. }));
    Ok(html! {
        div.title {
            h1 { "Chain" }
            @if damage.is_some() { span.chip.failed { "cannot be trusted" } }
            @else if is_forged { span.chip.failed { "its signature is not sound" } }
            @else { span.chip.done { "sound" } }
        }
        p.lead { "Each entry holds the hash of the one before. A file is checked again whenever it has changed." }
        @if let Some(damage) = &damage { section.card.alarm { p { (parts::sentence(damage)) } } }
        dl.figures {
            (figure("Entries", &text(number(chain.head.seq))))
            (figure(&format!("In {}", count(chain.files, "file")), &text(size(chain.bytes))))
            @if let Some(written) = chain.written { (figure("Latest entry", &parts::time(overview, written))) }
            (figure("Cycle", &text(if chain.cycle_running { "running" } else { "at rest" })))
            (figure("Requests in the inbox", &text(chain.inbox)))
        }
        @if chain.torn_tail && !chain.cycle_running { p.note { "The last line was cut short. The next cycle sets it aside." } }
        div.card {
            dl.sections {
                dt { "Head" } dd { code { (chain.head) } }
                @if let Some(origin) = chain.origin { dt { "First entry" } dd { code { (origin) } } }
                dt { "Signature" }
                dd {
                    @match &chain.checkpoint {
                        Some(Signature { head, key: Some(key) }) => { "Up to entry " (number(head.seq)) ", by " code { (key) } },
                        Some(_) => (words("It is not sound. `mdos verify` says more.")),
                        None if overview.root.layout.signing_key.is_some() => "Nothing is signed yet.",
                        None => (words("None. With `signing_key` in mdos.yaml, a rewrite of the whole chain would show.")),
                    }
                }
                @if let Some(runner) = &chain.runner {
                    dt { "Runner" }
                    dd { (text(runner)) ", which is " @if chain.is_runner { "this" } @else { "another" } " machine" }
                }
            }
            form.actions {
                (parts::button("plain", "Verify every entry and object", "/verify", &json!({})))
            }
        }
        @if !entries.is_empty() {
            section {
                h2 { "Latest entries" }
                table { tbody {
                    @for entry in &entries {
                        @let intent = entry.event.as_ref().and_then(Event::intent);
                        (row(overview, entry, &intent.map(|id| parts::intent_name(overview, id)).unwrap_or_default()))
                    }
                } }
            }
        }
    })
}

pub fn row(overview: &Overview<'_>, entry: &Entry, beside: &Markup) -> Markup {
    html! {
        tr id={ "entry-" (entry.head.seq) } {
            td.number.dim { (entry.head.seq) }
            td.tight { (parts::time(overview, entry.timestamp)) }
            td.tight { code { (text(&entry.event_type)) } }
            td { (beside) }
            td.wide { (words(&describe::entry(entry))) }
            td.dim { code title=(entry.head.hash) { (entry.head.hash.short()) } }
        }
    }
}
