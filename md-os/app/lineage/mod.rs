//! Traces a file through the ledger: the operations that it came from, and all that was made from it.

mod graph;
mod step;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use mdos_ledger::chain::LineFilter;
use mdos_ledger::event::{Basis, Started};
use mdos_ledger::line::UnparsedLine;
use mdos_ledger::state::State;
use mdos_ledger::{OperationId, WorkPath};
use mdos_workspace::glob::composed;
use mdos_workspace::layout::{expand, resolve};
use serde::Serialize;

pub use step::Step;

use graph::{Graph, Kind, NodeId, is_within};

use crate::execute::past;
use crate::root::{Root, usage};

/// What stands for the memory among the paths of a step.
const MEMORY: &str = "(memory)";

#[derive(Serialize)]
pub struct Lineage {
    /// From the top of the workspace, or absolute if it is outside.
    pub path: PathBuf,
    pub basis: Basis,
    /// The nearest first.
    pub upstream: Vec<Step>,
    /// The files at the start of `upstream`, which no job has made.
    pub sources: BTreeSet<PathBuf>,
    /// In the order in which they started.
    pub downstream: Vec<Step>,
    /// The operations whose full list of inputs has been cleaned up. Links through their further inputs are missing.
    pub incomplete: Vec<OperationId>,
}

/// An attempt on the trace. The fields mean what they do in a [`Step`].
struct Reached {
    operation: OperationId,
    steps: usize,
    inputs: BTreeSet<String>,
    after: BTreeSet<OperationId>,
}

/// Traces the file or the folder that a person has named.
pub fn of_path(root: &Root, named: &Path) -> Result<Lineage> {
    let layout = &root.layout;
    let (graph, incomplete) = read_graph(root)?;
    let named = Path::new(&*composed(&named.to_string_lossy())).to_owned();
    let places = [
        std::path::absolute(&named)?,
        expand(&named.to_string_lossy(), &layout.workspace, &layout.home),
        layout.root.join(&named),
    ];
    // The ledger has a linked file under the link's name.
    let places = places.iter().flat_map(|place| {
        [
            resolve(place.parent().unwrap_or(place)).join(place.file_name().unwrap_or_default()),
            place.clone(),
            resolve(place),
        ]
    });
    let paths: Vec<PathBuf> =
        places.map(|place| place.strip_prefix(&layout.workspace).unwrap_or(&place).components().collect()).collect();
    let is_known = |path: &&PathBuf| versions(&graph, path).next().is_some();
    let path = paths.iter().find(is_known).or_else(|| paths.iter().find(|path| layout.workspace.join(path).exists()));
    let Some(path) = path else {
        let known: Vec<_> = graph.current.keys().filter_map(|path| path.to_str()).collect();
        let near = mdos_workspace::nearest(&named.to_string_lossy(), known);
        let fix = near.map_or("check the spelling".to_owned(), |near| format!("did you mean `{near}`?"));
        return Err(usage(format!("there is no file {}, and the ledger knows of none", named.display()), fix));
    };
    // Outside the workspace, the ledger knows only the folder that a job could write to.
    let is_meant = |file: &Path| is_within(file, path) || file.is_absolute() && is_within(path, file);
    let present = graph.current.iter().filter(|(file, _)| is_meant(file)).map(|(_, node)| *node);
    // A file that has been moved away has no present version.
    let mut present: Vec<_> = present.collect();
    present.extend(versions(&graph, path).last().filter(|_| present.is_empty()));
    let granted = graph.nodes.iter().enumerate().filter(|(_, node)| match &node.kind {
        Kind::Folder(folder) => is_within(path, folder) || is_within(folder, path),
        Kind::File { path: written, .. } => written.is_absolute() && is_within(path, written),
        _ => false,
    });
    let is_made = layout.workspace.join(path).is_file() && path.is_relative() && first_version_is_made(&graph, path);
    let granted = granted.map(|(node, _)| node).filter(|_| !is_made);
    let starts: Vec<_> = versions(&graph, path).chain(granted).collect();
    trace(root, &graph, path, &present, &starts, incomplete)
}

/// Whether a job made the file before anything read it. It then cannot have been in a folder that was read earlier.
fn first_version_is_made(graph: &Graph<'_>, path: &Path) -> bool {
    versions(graph, path).next().is_some_and(|node| !graph.nodes[node].parents.is_empty())
}

/// Traces the version of a file that one operation made.
pub fn of_artifact(root: &Root, operation: &OperationId, path: &WorkPath) -> Result<Lineage> {
    let (graph, incomplete) = read_graph(root)?;
    let is_maker = |node: &NodeId| matches!(&graph.nodes[*node].kind, Kind::Operation(id) if id == operation);
    let made: Vec<_> =
        versions(&graph, path.as_ref()).filter(|node| graph.nodes[*node].parents.iter().any(is_maker)).collect();
    trace(root, &graph, path.as_ref(), &made, &made, incomplete)
}

fn read_graph(root: &Root) -> Result<(Graph<'_>, Vec<OperationId>)> {
    let mut graph = Graph::new(&root.layout.workspace);
    let mut incomplete = Vec::new();
    root.layout.ledger.read(|entry, _| {
        graph.apply(entry, &mut |started: &Started| {
            past::inputs(&root.layout, started).unwrap_or_else(|_| {
                incomplete.push(entry.trace.clone());
                started.inputs.files.clone()
            })
        })
    })?;
    Ok((graph, incomplete))
}

/// Every version of the file at `path`, or of the files below it, oldest first.
fn versions(graph: &Graph<'_>, path: &Path) -> impl Iterator<Item = NodeId> {
    let nodes = graph.nodes.iter().enumerate();
    nodes
        .filter(move |(_, node)| matches!(&node.kind, Kind::File { path: file, .. } if is_within(file, path)))
        .map(|(node, _)| node)
}

/// What a person calls a node that an operation has read.
fn name(kind: &Kind) -> Option<String> {
    match kind {
        Kind::File { path, .. } => Some(path.display().to_string()),
        Kind::Folder(folder) if folder.as_os_str().is_empty() => Some("./".to_owned()),
        Kind::Folder(folder) => Some(folder.display().to_string()),
        Kind::Memory => Some(MEMORY.to_owned()),
        Kind::Operation(_) => None,
    }
}

/// For each node that `ends` were made from, the fewest operations between it and one of them.
fn ancestors(graph: &Graph<'_>, ends: &[NodeId]) -> Vec<Option<usize>> {
    let mut distances = vec![None; graph.nodes.len()];
    ends.iter().for_each(|node| distances[*node] = Some(0));
    for (node, graph::Node { parents, .. }) in graph.nodes.iter().enumerate().rev() {
        let Some(distance) = distances[node] else { continue };
        for &parent in parents {
            let further = distance + usize::from(matches!(graph.nodes[parent].kind, Kind::Operation(_)));
            distances[parent] = Some(distances[parent].map_or(further, |known: usize| known.min(further)));
        }
    }
    distances
}

/// The same for each node that was made from `starts`, under any name that they have had.
fn descendants(graph: &Graph<'_>, starts: &[NodeId]) -> Vec<Option<usize>> {
    let mut distances = vec![None; graph.nodes.len()];
    let moved_from = |node: &NodeId| match graph.nodes[*node].kind {
        Kind::File { moved_from, .. } => moved_from,
        _ => None,
    };
    starts
        .iter()
        .flat_map(|start| std::iter::successors(Some(*start), moved_from))
        .for_each(|node| distances[node] = Some(0));
    for (node, graph::Node { kind, parents }) in graph.nodes.iter().enumerate() {
        let nearest = parents.iter().filter_map(|parent| distances[*parent]).min();
        distances[node] =
            distances[node].or(nearest.map(|distance| distance + usize::from(matches!(kind, Kind::Operation(_)))));
    }
    distances
}

fn operations(graph: &Graph<'_>, distances: &[Option<usize>]) -> Vec<Reached> {
    let id_of = |kind: &Kind| if let Kind::Operation(id) = kind { Some(id.clone()) } else { None };
    let reached = graph.nodes.iter().zip(distances).filter_map(|(node, distance)| {
        let operation = id_of(&node.kind)?;
        let on_trace = node.parents.iter().filter(|parent| distances[**parent].is_some());
        let on_trace = on_trace.map(|parent| &graph.nodes[*parent].kind);
        Some(Reached {
            steps: (*distance)?,
            inputs: on_trace.clone().filter_map(name).collect(),
            after: on_trace.filter_map(id_of).filter(|other| *other != operation).collect(),
            operation,
        })
    });
    reached.collect()
}

fn trace(
    root: &Root,
    graph: &Graph<'_>,
    path: &Path,
    present: &[NodeId],
    starts: &[NodeId],
    incomplete: Vec<OperationId>,
) -> Result<Lineage> {
    let above = ancestors(graph, present);
    let sources = graph.nodes.iter().enumerate().filter(|(node, _)| above[*node] > Some(0)).filter_map(|(_, node)| {
        match &node.kind {
            Kind::File { path, .. } if node.parents.is_empty() => Some(path.clone()),
            Kind::Folder(path) => Some(path.clone()),
            _ => None,
        }
    });
    let reached = [operations(graph, &above), operations(graph, &descendants(graph, starts))];

    let ids: BTreeSet<_> = reached.iter().flatten().map(|one| one.operation.as_str().as_bytes()).collect();
    let mut reader = step::StepReader::new(root);
    let is_wanted = |line: &UnparsedLine<'_>, _| ids.contains(line.trace);
    root.layout
        .ledger
        .read_filtered(&LineFilter { wants: &is_wanted, ..LineFilter::ALL }, |entry, _| reader.apply(entry))?;
    let described = reader.finish();
    let [mut upstream, downstream] = reached.each_ref().map(|reached| steps(reached, &described));
    upstream.reverse();
    upstream.sort_by_key(|step| step.steps);

    let (state, _) = State::load(&root.layout.ledger)?;
    let basis = state.bases().filter(|(file, _)| is_within(file.as_ref(), path)).map(|(_, basis)| basis).max();
    Ok(Lineage {
        path: path.to_owned(),
        basis: basis.unwrap_or(Basis::Stated),
        upstream,
        sources: sources.collect(),
        downstream,
        incomplete,
    })
}

/// One step for each operation, however many attempts it had.
fn steps(reached: &[Reached], described: &HashMap<OperationId, Step>) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let mut places = HashMap::new();
    for Reached { operation: id, steps: distance, inputs, after } in reached {
        let Some(step) = described.get(id) else { continue };
        let place = *places.entry(id).or_insert_with(|| {
            steps.push(Step { steps: *distance, ..step.clone() });
            steps.len() - 1
        });
        steps[place].steps = steps[place].steps.min(*distance);
        steps[place].inputs.extend(inputs.iter().cloned());
        steps[place].after.extend(after.iter().cloned());
    }
    steps
}
