//! `graph.md`: a Mermaid chart of the inputs and handlers that connect intents.

use std::collections::BTreeMap;

use mdos_ledger::event::WorkState;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, IntentId};

use crate::markdown::Page;

/// Mermaid refuses to draw more than 500 edges.
const MAX_EDGES: usize = 400;

pub fn page(state: &State) -> String {
    let mut edges = Vec::new();
    for (id, seen) in state
        .intents
        .iter()
        .filter(|(_, record)| !record.removed)
        .filter_map(|(id, record)| Some((id, record.seen.as_ref()?)))
    {
        edges.extend(seen.from.iter().map(|producer| (producer, "-->", id)));
        edges.extend(seen.on_failure.iter().map(|handler| (id, "-. on failure .->", handler)));
        edges.extend(seen.on_recovery.iter().map(|handler| (id, "-. on recovery .->", handler)));
    }
    let mut page = Page::titled("Graph");
    let shown = &edges[..edges.len().min(MAX_EDGES)];
    let nodes: BTreeMap<_, _> = shown.iter().flat_map(|&(from, _, to)| [from, to]).map(|id| (id, node(id))).collect();
    if shown.is_empty() {
        page.block("No intent takes an input from another, or names a handler.");
    } else {
        let mut lines = vec!["```mermaid".to_owned(), "flowchart LR".to_owned()];
        for (id, node) in &nodes {
            let state = state.intents.get(id).map_or(WorkState::Invalid, |record| record.status().state);
            let class = if state.needs_person() {
                ":::trouble"
            } else if state == WorkState::Done {
                ":::done"
            } else {
                ""
            };
            lines.push(format!("  {node}[\"{}<br>{state}\"]{class}", label(id)));
        }
        lines.extend(shown.iter().map(|(from, arrow, to)| format!("  {} {arrow} {}", nodes[from], nodes[to])));
        lines.push(
            "  classDef done stroke:#2da44e,stroke-width:2px\n  classDef trouble stroke:#cf222e,stroke-width:3px\n```"
                .into(),
        );
        page.block(lines.join("\n"));
        page.block(
            "A solid arrow hands on verified files. A dotted one calls a handler. Intents with neither are left out.",
        );
    }
    if edges.len() > shown.len() {
        page.block(format!("And {} more arrows.", edges.len() - shown.len()));
    }
    page.block("[All reports](README.md)");
    page.finish()
}

/// A node id from the intent id's digest, so it is never a Mermaid keyword and is stable when intents are added.
fn node(id: &IntentId) -> String {
    format!("n{}", &Digest::of(id.as_str()).short()[..8])
}

fn label(id: &IntentId) -> String {
    let entity =
        |c: char| if c.is_alphanumeric() || " -".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) };
    id.as_str().chars().map(entity).collect()
}
