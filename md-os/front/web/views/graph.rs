//! The graph of intents, with `from` inputs and handlers as edges, coloured by state.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use mdos_ledger::IntentId;
use mdos_ledger::event::WorkState;
use mdos_ledger::text::{count, plain};

use super::layers::{Cell, lay_out};
use super::parts;
use crate::app::overview::Overview;

const MAX_EDGES: usize = 400;
const MAX_OTHERS: usize = 300;
const WIDTH: usize = 176;
const HEIGHT: usize = 52;
const GAP: (usize, usize) = (64, 20);
/// How much of a name fits, where a wide character counts twice.
const COLUMNS: usize = 19;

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

fn corner((column, row): Cell) -> (usize, usize) {
    (GAP.1 + column * (WIDTH + GAP.0), GAP.1 + row * (HEIGHT + GAP.1))
}

fn drawing(edges: &[Edge<'_>], states: &BTreeMap<&IntentId, WorkState>) -> Markup {
    let ids = Vec::from_iter(edges.iter().flat_map(|edge| [edge.from, edge.to]).collect::<BTreeSet<_>>());
    let index = |id| ids.partition_point(|other| *other < id);
    let pairs: Vec<_> = edges.iter().map(|edge| (index(edge.from), index(edge.to))).collect();
    let layout = lay_out(&pairs);
    let (right, bottom) = corner(layout.size);
    let width = right - GAP.0 + GAP.1;
    html! {
            svg width=(width) height=(bottom) viewBox={ "0 0 " (width) " " (bottom) } {
                defs {
                    marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" {
                        path.tip d="M0 0L8 4L0 8z" {}
                    }
                }
                @for ((edge, (from, to)), passes) in edges.iter().zip(&pairs).zip(&layout.passes) {
                    path.edge.(edge.key) d=(edge_path(layout.nodes[from], passes, layout.nodes[to])) marker-end="url(#tip)" {
                        title { (plain(&format!("{} to {}, by {}", edge.from, edge.to, edge.key))) }
                    }
                }
                @for (node, cell) in &layout.nodes {
    @let id = ids[*node];
    @let (x, y) = corner(*cell);
                    @let state = states.get(id).copied().unwrap_or(WorkState::Invalid);
                    a.node.(state) href=(parts::intent_path(id)) {
                        title { (plain(id.as_str())) ": " (word(state)) }
                        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="9" {}
                        text.name x=(x + 14) y=(y + 22) { (fitted(id)) }
                        text.state x=(x + 14) y=(y + 40) { (word(state)) }
                    }
                }
            }
        }
}

fn edge_path(from: Cell, passes: &[Cell], to: Cell) -> String {
    let left = |cell| (corner(cell).0, corner(cell).1 + HEIGHT / 2);
    if to.0 <= from.0 {
        let (x1, y1) = corner(from);
        let (x2, y2) = corner(to);
        let x1 = x1 + WIDTH / 3;
        let x2 = x2 + WIDTH * 2 / 3;
        let y1 = y1 + HEIGHT;
        let y2 = y2 + HEIGHT;
        return format!("M{x1} {y1}C{x1} {0} {x2} {0} {x2} {y2}", y1.max(y2) + GAP.1);
    }
    let mut path = format!("M{} {}", left(from).0 + WIDTH, left(from).1);
    let mut last = left(from).1;
    for cell in passes.iter().chain([&to]) {
        let (x, y) = left(*cell);
        path += &format!("C{0} {last} {0} {y} {x} {y}", x - GAP.0 / 2);
        path += &if *cell == to { String::new() } else { format!("h{WIDTH}") };
        last = y;
    }
    path
}

fn fitted(id: &IntentId) -> String {
    let name = plain(id.as_str());
    let mut width = 0;
    let is_too_far = |(_, c): &(usize, char)| {
        width += if *c < '\u{1100}' && !"MW".contains(*c) { 1 } else { 2 };
        width > COLUMNS
    };
    name.char_indices().find(is_too_far).map_or(name.clone(), |(at, _)| format!("{}…", &name[..at]))
}
