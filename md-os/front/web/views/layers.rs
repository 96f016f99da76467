//! Lays a graph out in columns. Each connected component gets its own rows, and an edge reserves a cell in each column
//! that it crosses.

use std::collections::{BTreeMap, BTreeSet};

/// A column and a row.
pub type Cell = (usize, usize);

#[derive(Default)]
pub struct Layout {
    pub nodes: BTreeMap<usize, Cell>,
    /// For each edge, the cells between its ends.
    pub passes: Vec<Vec<Cell>>,
    pub size: Cell,
}

/// Each node's column: the length of the longest path to it. Handlers can form a cycle, whose closing edge is ignored.
fn columns(edges: &[(usize, usize)]) -> BTreeMap<usize, usize> {
    let mut left: BTreeSet<_> = edges.iter().flat_map(|&(from, to)| [from, to]).collect();
    let mut columns = BTreeMap::<usize, usize>::new();
    while let Some(&first) = left.first() {
        let awaiting: BTreeSet<_> = edges.iter().filter(|(from, _)| left.contains(from)).map(|(_, to)| *to).collect();
        let next = left.difference(&awaiting).next().copied().unwrap_or(first);
        let before = edges.iter().filter(|(_, to)| *to == next).filter_map(|(from, _)| columns.get(from));
        columns.insert(next, before.max().map_or(0, |column| column + 1));
        left.remove(&next);
    }
    columns
}

/// Maps each node to the lowest-numbered node of its connected component.
fn parts(edges: &[(usize, usize)]) -> BTreeMap<usize, usize> {
    let mut parts: BTreeMap<_, _> = edges.iter().flat_map(|&(from, to)| [(from, from), (to, to)]).collect();
    for (from, to) in edges {
        let low = parts[from].min(parts[to]);
        let high = parts[from].max(parts[to]);
        parts.values_mut().filter(|part| **part == high).for_each(|part| *part = low);
    }
    parts
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Occupant {
    Node(usize),
    Edge(usize),
}

pub fn lay_out(edges: &[(usize, usize)]) -> Layout {
    let columns = columns(edges);
    let parts = parts(edges);
    let mut occupants = BTreeMap::<_, Vec<_>>::new();
    for (node, column) in &columns {
        occupants.entry((parts[node], *column)).or_default().push(Occupant::Node(*node));
    }
    for (edge, (from, to)) in edges.iter().enumerate() {
        for column in columns[from] + 1..columns[to] {
            occupants.entry((parts[from], column)).or_default().push(Occupant::Edge(edge));
        }
    }
    let mut layout = Layout { passes: vec![Vec::new(); edges.len()], ..Layout::default() };
    let mut top = 0;
    for ((_, column), occupants) in occupants {
        top = if column == 0 { layout.size.1 } else { top };
        // Each node or edge prefers the average row of its incoming edges.
        let row_before =
            |edge: usize| layout.passes[edge].last().or(layout.nodes.get(&edges[edge].0)).map(|cell| cell.1);
        let preferred = |occupant| {
            let incoming =
                |node| (0..edges.len()).filter(|edge| edges[*edge].1 == node).filter_map(row_before).collect();
            let rows: Vec<_> = match occupant {
                Occupant::Node(node) => incoming(node),
                Occupant::Edge(edge) => Vec::from_iter(row_before(edge)),
            };
            (rows.iter().sum::<usize>() / rows.len().max(1), occupant)
        };
        let mut free = top;
        for (preferred, occupant) in occupants.into_iter().map(preferred).collect::<BTreeSet<_>>() {
            let cell = (column, preferred.max(free));
            match occupant {
                Occupant::Node(node) => drop(layout.nodes.insert(node, cell)),
                Occupant::Edge(edge) => layout.passes[edge].push(cell),
            }
            free = cell.1 + 1;
            layout.size = (layout.size.0.max(column + 1), layout.size.1.max(free));
        }
    }
    layout
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_shares_a_cell(edges in prop::collection::vec((0..12usize, 0..12usize), 0..20)) {
            let Layout { nodes, passes, size } = lay_out(&edges);
            let cells: Vec<_> = nodes.values().chain(passes.iter().flatten()).collect();
            prop_assert_eq!(cells.len(), cells.iter().collect::<BTreeSet<_>>().len());
            prop_assert!(cells.iter().all(|cell| cell.0 < size.0 && cell.1 < size.1));
            let has_no_circle = edges.iter().all(|(from, to)| from < to);
            for ((from, to), passed) in edges.iter().zip(&passes) {
                prop_assert!(nodes[from].0 + passed.len() + 1 == nodes[to].0 || !has_no_circle && passed.is_empty());
            }
        }
    }
}
