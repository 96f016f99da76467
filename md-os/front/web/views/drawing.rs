//! Draws boxes and arrows as SVG.

use maud::{Markup, html};
use mdos_ledger::text::plain;

use super::layers::{Cell, lay_out};

const WIDTH: usize = 176;
const HEIGHT: usize = 52;
const GAP: (usize, usize) = (64, 20);
/// How much of a name fits, where a wide character counts twice.
const COLUMNS: usize = 19;

pub struct Shape {
    pub name: String,
    /// The second line.
    pub detail: String,
    /// The name of a state, which gives the colour.
    pub class: String,
    pub link: Option<String>,
}

/// Its ends are positions in the list of shapes.
pub struct Arrow {
    pub from: usize,
    pub to: usize,
    pub class: &'static str,
    pub title: String,
}

fn corner((column, row): Cell) -> (usize, usize) {
    (GAP.1 + column * (WIDTH + GAP.0), GAP.1 + row * (HEIGHT + GAP.1))
}

/// A shape without an arrow is left out.
pub fn draw(shapes: &[Shape], arrows: &[Arrow]) -> Markup {
    let layout = lay_out(&arrows.iter().map(|arrow| (arrow.from, arrow.to)).collect::<Vec<_>>());
    let (right, bottom) = corner(layout.size);
    let width = (right + GAP.1).saturating_sub(GAP.0);
    html! {
        svg width=(width) height=(bottom) viewBox={ "0 0 " (width) " " (bottom) } {
            defs {
                marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" {
                    path.tip d="M0 0L8 4L0 8z" {}
                }
            }
            @for (Arrow { from, to, class, title }, passes) in arrows.iter().zip(&layout.passes) {
                path.edge.(class) d=(edge_path(layout.nodes[from], passes, layout.nodes[to])) marker-end="url(#tip)" {
                    @if !title.is_empty() { title { (plain(title)) } }
                }
            }
            @for (node, cell) in &layout.nodes { (shape(&shapes[*node], *cell)) }
        }
    }
}

fn shape(Shape { name, detail, class, link }: &Shape, cell: Cell) -> Markup {
    let (x, y) = corner(cell);
    let content = html! {
        title { (plain(name)) ": " (plain(detail)) }
        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="9" {}
        text.name x=(x + 14) y=(y + 22) { (fitted(name)) }
        text.state x=(x + 14) y=(y + 40) { (fitted(detail)) }
    };
    html! {
        @if let Some(link) = link { a.node.(class) href=(link) { (content) } } @else { g.node.(class) { (content) } }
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

fn fitted(text: &str) -> String {
    let name = plain(text);
    let mut width = 0;
    let is_too_far = |(_, c): &(usize, char)| {
        width += if *c < '\u{1100}' && !"MW".contains(*c) { 1 } else { 2 };
        width > COLUMNS
    };
    name.char_indices().find(is_too_far).map_or(name.clone(), |(at, _)| format!("{}…", &name[..at]))
}
