//! Draws where an artifact came from and what was made from it, with one box for each file and each intent.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::text::count;
use mdos_ledger::{OperationId, WorkPath};

use super::drawing::{self, Arrow, Shape};
use super::parts::{self, text};
use crate::app::lineage::{self, Lineage, Step};
use crate::app::overview::Overview;

const MAX_ARROWS: usize = 60;
const MAX_FILES_OF_STEP: usize = 5;
const MAX_ROWS: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Name<'a> {
    File(&'a str),
    Intent(&'a str),
}

pub fn section(overview: &Overview<'_>, operation: &OperationId, path: &WorkPath) -> Result<Markup> {
    let Lineage { upstream, downstream, .. } = &lineage::of_artifact(overview.root, operation, path)?;
    Ok(html! {
        @if !upstream.is_empty() {
            section id="lineage" {
                h2 { "Where it came from, and what was made from it" }
                div.card.graph tabindex="0" role="group" aria-label="The lineage" { (picture(path, upstream, downstream)) }
                (table(overview, "It came from", upstream))
                (table(overview, "Made from it", downstream))
            }
        }
    })
}

fn picture(traced: &WorkPath, upstream: &[Step], downstream: &[Step]) -> Markup {
    let mut steps: Vec<_> = upstream.iter().chain(downstream).collect();
    steps.sort_by_key(|step| step.steps);
    let intents: BTreeMap<_, _> = steps.iter().map(|step| (&step.operation, Name::Intent(&step.intent))).collect();
    let mut links = BTreeSet::new();
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for step in steps {
        let intent = Name::Intent(&step.intent);
        runs.entry(intent).or_default().push(step);
        if links.len() < MAX_ARROWS {
            let earlier = step.after.iter().filter(|_| step.inputs.is_empty()).filter_map(|id| intents.get(id));
            links.extend(earlier.take(MAX_FILES_OF_STEP).map(|earlier| (*earlier, intent)));
            let own = step.paths.get(traced.as_str());
            links.extend(step.inputs.iter().take(MAX_FILES_OF_STEP).map(|file| (Name::File(file), intent)));
            links.extend(step.paths.iter().take(MAX_FILES_OF_STEP).chain(own).map(|file| (intent, Name::File(file))));
        }
    }
    let names = Vec::from_iter(links.iter().flat_map(|(from, to)| [*from, *to]).collect::<BTreeSet<_>>());
    let index = |name| names.partition_point(|other| *other < name);
    let arrow = |&(from, to)| Arrow { from: index(from), to: index(to), class: "from", title: String::new() };
    let shape = |name: &Name<'_>| match (*name, runs.get(name).and_then(|runs| Some((runs.first()?, runs.len())))) {
        (Name::Intent(intent), Some((nearest, runs))) => Shape {
            name: intent.to_owned(),
            detail: if nearest.outside.is_empty() {
                count(runs, "run")
            } else {
                format!("{}, acts outside", count(runs, "run"))
            },
            class: nearest.state.to_string(),
            link: Some(parts::operation_path(&nearest.operation)).filter(|_| !intent.starts_with("agent:")),
        },
        (Name::File(path) | Name::Intent(path), _) => {
            let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
            let class = if path == traced.as_str() { "running" } else { "idle" };
            Shape { name: file.to_owned(), detail: folder.to_owned(), class: class.to_owned(), link: None }
        }
    };
    drawing::draw(&names.iter().map(shape).collect::<Vec<_>>(), &links.iter().map(arrow).collect::<Vec<_>>())
}

fn table(overview: &Overview<'_>, title: &str, steps: &[Step]) -> Markup {
    let details = |step: &Step| {
        let approval = step.approval.iter().map(|_| "approved by a person".to_owned());
        let reached = step
            .models
            .iter()
            .map(|model| format!("model {model}"))
            .chain(step.hosts.iter().chain(&step.outside).cloned());
        [step.basis.to_string()].into_iter().chain(approval).chain(reached).collect::<Vec<_>>().join("; ")
    };
    html! {
        @if !steps.is_empty() {
            h3 { (title) }
            table { tbody {
                @for step in steps.iter().take(MAX_ROWS) {
                    tr {
                        td { @if step.intent.starts_with("agent:") { (text(&step.intent)) } @else {
                            a href=(parts::operation_path(&step.operation)) { (text(&step.intent)) }
                        } }
                        td.dim { (parts::time(overview, step.at)) }
                        td { (parts::chip(step.state)) }
                        td.wide { (text(details(step))) }
                    }
                }
            } }
            @if steps.len() > MAX_ROWS { p.dim { "And " (count(steps.len() - MAX_ROWS, "other")) ", which " code { "mdos trace" } " lists." } }
        }
    }
}
