//! Finds faults that involve several intents: a missing producer or handler, a loop, or two that replace the same path.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use mdos_ledger::IntentId;

use crate::diagnostic::{Diagnostic, fault, nearest};
use crate::intent::{Broken, Intent, Output};
use crate::layout::Layout;
use crate::scan::Workspace;
use crate::source::Source;

/// A fault, and the key in the intent's file at which to report it.
struct Flaw {
    intent: IntentId,
    key: &'static str,
    cause: String,
    fix: String,
}

impl Workspace {
    /// Moves the intents that have such a fault to `broken`, and sorts the rest with producers first.
    pub(crate) fn link(&mut self, layout: &Layout) {
        let (order, loops) = self.sort();
        let flaws: Vec<_> = self.dangling().into_iter().chain(loops).chain(self.clashes()).collect();
        for Flaw { intent, key, cause, fix } in flaws {
            let Some(intent) = self.intents.remove(&intent) else { continue };
            let source =
                Source::read(&layout.overlay, &layout.workspace.join(&intent.source), intent.source.as_str()).ok();
            let diagnostic = match source.and_then(|source| Some((source.text.find(&format!("{key}:"))?, source))) {
                Some((at, source)) => source.explain(fault(&(at..at + key.len()), cause, fix)),
                None => Diagnostic::new(&intent.source, cause, fix),
            };
            self.broken.push(Broken {
                id: intent.id.clone(),
                source: intent.source.clone(),
                diagnostics: vec![diagnostic],
            });
        }
        self.order = order.into_iter().filter(|id| self.intents.contains_key(id)).collect();
    }

    fn dangling(&self) -> Vec<Flaw> {
        let known: BTreeSet<_> = self.intents.keys().chain(self.broken.iter().map(|broken| &broken.id)).collect();
        let mut flaws = Vec::new();
        for intent in self.intents.values() {
            let timing = &intent.contract.timing;
            let edges = &intent.contract.inputs.edges;
            let mut flaw = |key, cause, fix| flaws.push(Flaw { intent: intent.id.clone(), key, cause, fix });
            let handlers = [("on_failure", timing.on_failure.as_ref()), ("on_recovery", timing.on_recovery.as_ref())];
            for (key, id) in edges.iter().map(|edge| ("from", Some(&edge.from))).chain(handlers) {
                if let Some(id) = id.filter(|id| !known.contains(id)) {
                    let near = nearest(id.as_str(), known.iter().map(|id| id.as_str()));
                    let fix =
                        near.map_or("`mdos status` lists the intents".into(), |near| format!("did you mean `{near}`?"));
                    flaw(key, format!("there is no intent `{id}`"), fix);
                }
            }
            for (edge, producer) in edges.iter().filter_map(|edge| Some((edge, self.intents.get(&edge.from)?))) {
                let gives = |output: &Output| {
                    let made = output.path.as_str();
                    let wanted = edge.path.as_ref();
                    let is_open = made.contains("${") || wanted.is_some_and(|wanted| wanted.as_str().contains("${"));
                    is_open
                        || wanted.is_none_or(|wanted| {
                            wanted.matches_at_or_above(made) || output.tree && wanted.reaches_into(made)
                        })
                };
                // An edge without a path needs no file, since it then carries the producer's commit.
                if edge.path.is_some() && !replaced(producer).any(gives) {
                    flaw(
                        "from",
                        format!("{} has no such output to hand on", producer.source),
                        "name one of its `outputs`; text that it appends is not handed on".into(),
                    );
                }
            }
        }
        flaws
    }

    /// Every intent after its producers, and a flaw for each that is on a loop.
    fn sort(&self) -> (Vec<IntentId>, Vec<Flaw>) {
        let mut order = Vec::new();
        let mut flaws = Vec::new();
        let mut visited = BTreeSet::new();
        for start in self.intents.values() {
            // A depth-first search with an explicit stack, since a chain may be too long for recursion.
            let mut trail =
                Vec::from_iter(visited.insert(&start.id).then(|| (start, start.contract.inputs.edges.iter())));
            while let Some((intent, edges)) = trail.last_mut() {
                let Some(edge) = edges.next() else {
                    order.push(intent.id.clone());
                    trail.pop();
                    continue;
                };
                let Some(producer) = self.intents.get(&edge.from) else { continue };
                if visited.insert(&producer.id) {
                    trail.push((producer, producer.contract.inputs.edges.iter()));
                } else if let Some(at) = trail.iter().position(|(on_trail, _)| on_trail.id == producer.id) {
                    let files: Vec<_> = trail[at..].iter().take(10).map(|(intent, _)| intent.source.as_str()).collect();
                    let cause = format!(
                        "its inputs form a loop: {} takes from {}",
                        files.join(" takes from "),
                        producer.source
                    );
                    let fix = "remove one `from`; to read its own last output, an intent names that path as an input";
                    let flaw = |intent: &Intent| Flaw {
                        intent: intent.id.clone(),
                        key: "from",
                        cause: cause.clone(),
                        fix: fix.into(),
                    };
                    flaws.extend(trail[at..].iter().map(|(intent, _)| flaw(intent)));
                }
            }
        }
        (order, flaws)
    }

    fn clashes(&self) -> Vec<Flaw> {
        let mut owners = BTreeMap::<(Vec<&str>, &Path), Vec<&Intent>>::new();
        for intent in self.intents.values().filter(|intent| intent.enabled) {
            // A path with `${params.…}` depends on the caller, so it is skipped. Paths with `${item}` clash only if
            // their intents have the same `each` globs.
            for output in
                replaced(intent).filter(|output| !output.creates && !output.path.as_str().contains("${params."))
            {
                let each = intent.contract.timing.each.include.iter().map(|glob| glob.as_str());
                let items = each.filter(|_| output.path.as_str().contains("${item}")).collect();
                owners.entry((items, output.path.as_ref())).or_default().push(intent);
            }
        }
        let mut flaws = Vec::new();
        for ((items, path), intent) in
            owners.iter().flat_map(|(path, intents)| intents.iter().map(move |intent| (path, intent)))
        {
            let mut rivals = path.ancestors().filter_map(|above| owners.get(&(items.clone(), above))).flatten();
            let Some(rival) = rivals.find(|rival| rival.id != intent.id) else { continue };
            for (one, other) in [(intent, rival), (rival, intent)] {
                let cause = format!("it and {} both replace `{}`", other.source, path.display());
                flaws.push(Flaw {
                    intent: one.id.clone(),
                    key: "outputs",
                    cause,
                    fix: "give each its own path, or use `mode: append`".into(),
                });
            }
        }
        flaws
    }
}

fn replaced(intent: &Intent) -> impl Iterator<Item = &Output> {
    intent.contract.outputs.iter().filter(|output| output.append.is_none())
}
