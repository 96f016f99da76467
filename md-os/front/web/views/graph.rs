//! The graph of intents, with `from` inputs and handlers as edges, coloured by state.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use mdos_ledger::IntentId;
use mdos_ledger::event::WorkState;
use mdos_ledger::text::count;

use super::drawing::{Arrow, Shape, draw};
use super::parts;
use crate::app::overview::Overview;

const MAX_EDGES: usize = 400;
const MAX_OTHERS: usize = 300;

struct Edge<'a> {
    from: &'a IntentId,
    to: &'a IntentId,
    /// The intent key that declares this edge.
    key: &'static str,
}

pub fn view(overview: &Overview<'_>) -> Markup {
    let rows = overview.rows.iter().filter(|row| row.line.is_none());
    let states: BTreeMap<_, _> = rows.filter_map(|row| Some((row.intent.as_ref()?, row.state))).collect();
    let mut edges = Vec::new();
    for (id, seen) in states.keys().filter_map(|id| Some((*id, overview.state().intents.get(id)?.seen.as_ref()?))) {
        edges.extend(seen.from.iter().map(|from| Edge { from, to: id, key: "from" }));
        edges.extend(seen.on_failure.iter().map(|to| Edge { from: id, to, key: "on_failure" }));
        edges.extend(seen.on_recovery.iter().map(|to| Edge { from: id, to, key: "on_recovery" }));
    }
    let joined: BTreeSet<_> = edges.iter().flat_map(|edge| [edge.from, edge.to]).collect();
    let others: Vec<_> = states.iter().filter(|(id, _)| !joined.contains(*id)).collect();
    // A phone shrinks the drawing, so what needs a person is also named above it.
    let troubled: Vec<_> = states.iter().filter(|(id, state)| joined.contains(*id) && state.needs_person()).collect();
    let hidden = edges.drain(edges.len().min(MAX_EDGES)..).count();
    html! {
        h1 { "Graph" }
        @if edges.is_empty() { (parts::empty("No intent takes an input `from` another, or names a handler.")) } @else {
            p.lead { "A solid arrow hands on verified files. A dashed one calls a handler." }
            @if !troubled.is_empty() { div.narrow { (tiles(&troubled)) } }
            div.card.graph tabindex="0" role="group" aria-label="The graph" { (drawing(&edges, &states)) }
            @if hidden > 0 { p.dim { "And " (count(hidden, "more arrow")) "." } }
        }
        @if !others.is_empty() {
            h2 { "On their own" }
            (tiles(&others))
            @if others.len() > MAX_OTHERS { p.dim { "And " (count(others.len() - MAX_OTHERS, "other")) "." } }
        }
    }
}

fn tiles(intents: &[(&&IntentId, &WorkState)]) -> Markup {
    html! {
        ul.tiles {
            @for (id, state) in intents.iter().take(MAX_OTHERS) {
                li.(state) { a href=(parts::intent_path(id)) { b { (parts::text(id)) } span { (word(**state)) } } }
            }
        }
    }
}

fn word(state: WorkState) -> String {
    state.to_string().replace('_', " ")
}

fn drawing(edges: &[Edge<'_>], states: &BTreeMap<&IntentId, WorkState>) -> Markup {
    let ids = Vec::from_iter(edges.iter().flat_map(|edge| [edge.from, edge.to]).collect::<BTreeSet<_>>());
    let index = |id| ids.partition_point(|other| *other < id);
    let arrows = edges.iter().map(|&Edge { from, to, key }| Arrow {
        from: index(from),
        to: index(to),
        class: key,
        title: format!("{from} to {to}, by {key}"),
    });
    let shapes = ids.iter().map(|id| {
        let state = states.get(id).copied().unwrap_or(WorkState::Invalid);
        Shape {
            name: id.to_string(),
            detail: word(state),
            class: state.to_string(),
            link: Some(parts::intent_path(id)),
        }
    });
    draw(&shapes.collect::<Vec<_>>(), &arrows.collect::<Vec<_>>())
}
