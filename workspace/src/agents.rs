//! Agent descriptors (notes with `mdos: agent`), and what an agent may do once its parents' limits are applied.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use mdos_ledger::event::{Amount, FileDigest};
use mdos_ledger::text::shell_word;
use mdos_ledger::{AgentName, Digest, IntentId, WorkPath};

use crate::budget::{Budget, Limit, OF_DAY};
use crate::diagnostic::{Diagnostic, Fault};
use crate::fields::{Fields, Keys, unlinked};
use crate::glob::composed;
use crate::intent::work_path;
use crate::models::{self, Models};
use crate::note;
use crate::source::Source;
use crate::yaml::Node;

/// This file is an input of every model call, if it exists.
pub const PERSONA: &str = "persona.md";

pub(crate) const KEYS: Keys =
    Keys { known: &["mdos", "version", "name", "persona", "model", "budget", "daily", "enabled", "until", "parent"] };
const OF_CONVERSATION: Keys = Keys { known: &["time", "tokens", "calls", "cost", "daily_cost"] };
const DEFAULT_LIMITS: [(Limit, u64); 3] = [(Limit::Calls, 10), (Limit::Tokens, 100_000), (Limit::Time, 300_000)];
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub struct Descriptor {
    pub name: AgentName,
    pub file: FileDigest,
    pub persona: Option<WorkPath>,
    /// The inline persona, if any, and the prose of the descriptor.
    pub text: String,
    pub model: Option<String>,
    /// For one conversation.
    pub budget: Budget,
    pub daily: Budget,
    pub enabled: bool,
    /// The last day on which the agent may act.
    pub until: Option<Date>,
    /// The agent that delegates to this one.
    pub parent: Option<AgentName>,
}

#[derive(Clone, Debug, Default)]
pub struct Agents {
    sound: BTreeMap<AgentName, Descriptor>,
    /// The first fault of each unusable descriptor, with the agent's name if it is known.
    broken: Vec<(Option<AgentName>, Diagnostic)>,
    /// The paths of all descriptors, valid or broken.
    pub files: Vec<WorkPath>,
}

/// An agent and its chain of parents.
pub struct Authority<'a> {
    /// The agent, then its parents. The agent has only what policy grants to every one of them.
    pub lineage: Vec<AgentName>,
    pub descriptors: Vec<&'a Descriptor>,
}

/// Whether a note that is addressed to mdos is a descriptor, even one that is misspelt or whose YAML is broken.
pub fn is_descriptor(text: &str) -> bool {
    let is_agent = |value: &str| {
        let word = value.split('#').next().unwrap_or_default().trim().trim_matches(['"', '\'']);
        crate::nearest(word, ["agent"]).is_some()
    };
    // Fast path: most such notes have a plain `mdos: intent` line, and need not be parsed twice.
    if text.lines().skip(1).take_while(|line| *line != "---").any(|line| line == "mdos: intent") {
        return false;
    }
    let says_so = |line: &str| {
        line.split_once(':').is_some_and(|(key, value)| key.trim().eq_ignore_ascii_case("mdos") && is_agent(value))
    };
    match note::split(text) {
        Ok((Some(node), _)) => Fields::collect(&node, &KEYS, true, &mut Vec::new())
            .get("mdos")
            .and_then(|kind| kind.text().ok())
            .is_some_and(is_agent),
        _ => text.lines().take_while(|line| !line.starts_with("```")).any(says_so),
    }
}

fn is_alike(one: &AgentName, other: &AgentName) -> bool {
    one.as_str().to_lowercase() == other.as_str().to_lowercase()
}

pub(crate) fn name(node: &Node) -> Result<AgentName, Fault> {
    let text = composed(unlinked(node.text()?).trim_start_matches(AgentName::PREFIX));
    AgentName::new(text).map_err(|cause| node.fault(cause, "choose another"))
}

/// The path of the note that a `persona` names, unless it is the persona's own text.
fn note_named(text: &str) -> Option<String> {
    let linked = text.strip_prefix("[[").and_then(|rest| rest.strip_suffix("]]")?.split(['|', '#']).next());
    let path = linked.unwrap_or(text).replace('\\', "/");
    match crate::scan::is_note(path.as_ref()) {
        true => Some(path).filter(|path| !path.contains('\n')),
        false => (linked.is_some() || path.contains('/') && !path.contains(char::is_whitespace)).then(|| path + ".md"),
    }
}

impl Descriptor {
    fn read(path: &WorkPath, source: &Source, models: &Models) -> Result<Self, (Option<AgentName>, Vec<Diagnostic>)> {
        let parts = note::conflict_marker(&source.text).map_or_else(|| note::split(&source.text), Err);
        let (node, body) = parts.map_err(|fault| (None, vec![source.explain(fault)]))?;
        let Some(node) = node.map(|node| node.with_json_in(&["budget", "daily"])) else {
            return Err((None, Vec::new()));
        };
        let mut faults = Vec::new();
        let fields = Fields::collect(&node, &KEYS, true, &mut faults);
        faults.extend(fields.invalid_bytes(source).or_else(|| source.invalid_bytes_in(body..source.text.len())));
        // The misspelt key may be `name`, so the descriptor could be meant for any agent.
        let is_named = faults.is_empty() || fields.get("name").is_some();
        let stem = composed(path.as_ref().file_stem().and_then(|stem| stem.to_str()).unwrap_or_default());
        let own = fields
            .get("name")
            .map_or_else(|| AgentName::new(stem).map_err(|cause| node.fault(cause, "give it a `name`")), name);
        let own = own.map_err(|fault| (None, vec![source.explain(fault)]))?;
        fields.take("mdos", &mut faults, |node| node.word(&[("agent", ())]));
        fields.take("version", &mut faults, |node| node.word(&[("1", ())]));
        let is_path = |node: &&Node| node.text().is_ok_and(|text| note_named(text).is_some());
        let inline = fields
            .get("persona")
            .filter(|node| !is_path(node))
            .map(Node::text)
            .transpose()
            .map_err(|fault| faults.push(fault));
        let mut budget =
            fields.take("budget", &mut faults, |node| Budget::read(node, &OF_CONVERSATION)).unwrap_or_default();
        let mut daily = fields.take("daily", &mut faults, |node| Budget::read(node, &OF_DAY)).unwrap_or_default();
        budget.0.remove(&Limit::DailyCost).into_iter().for_each(|cost| daily.narrow(Limit::Cost, cost));
        let descriptor = Self {
            name: own.clone(),
            file: FileDigest { path: path.clone(), sha256: Digest::of(&source.text) },
            persona: fields
                .take("persona", &mut faults, |node| {
                    note_named(node.text()?).map(|path| work_path(node, &path, "keep it there")).transpose()
                })
                .flatten(),
            text: format!("{}\n\n{}", inline.ok().flatten().unwrap_or_default(), &source.text[body..])
                .trim()
                .to_owned(),
            model: fields.take("model", &mut faults, |node| {
                let chosen = models::choose(models, Some(node.text()?));
                chosen.map_err(|error| error.at(&node.span)).and_then(|_| node.text().map(str::to_owned))
            }),
            budget,
            daily,
            enabled: fields.take("enabled", &mut faults, Node::boolean).unwrap_or(true),
            until: fields.take("until", &mut faults, Node::date),
            parent: fields.take("parent", &mut faults, name),
        };
        if faults.is_empty() { Ok(descriptor) } else { Err((is_named.then_some(own), source.explain_all(faults))) }
    }
}

impl Agents {
    /// Reads and adds a descriptor. Returns its faults.
    pub(crate) fn add(&mut self, path: &WorkPath, source: &Source, models: &Models) -> Vec<Diagnostic> {
        self.files.push(path.clone());
        let (name, faults) = match Descriptor::read(path, source, models) {
            Err(broken) => broken,
            Ok(descriptor) => match self.sound.get(&descriptor.name) {
                None => {
                    self.sound.insert(descriptor.name.clone(), descriptor);
                    return Vec::new();
                }
                Some(other) => {
                    let cause = format!("the name `{}` is also that of {}", other.name, other.file.path);
                    (Some(descriptor.name), vec![Diagnostic::new(path, cause, "rename one, or give it another `name`")])
                }
            },
        };
        self.broken.extend(faults.first().map(|first| (name, first.clone())));
        faults
    }

    /// A diagnostic for each descriptor whose chain of parents loops or is too long.
    pub(crate) fn loops(&self) -> impl Iterator<Item = Diagnostic> {
        let looping = self.sound.values().filter(|descriptor| self.lineage(&descriptor.name).count() > MAX_DEPTH);
        let cause = || format!("its parents form a loop, or a line of more than {MAX_DEPTH}");
        looping.map(move |descriptor| Diagnostic::new(&descriptor.file.path, cause(), "remove one `parent`"))
    }

    /// Whether `name` has a valid descriptor or is the default agent.
    pub fn knows(&self, name: &AgentName) -> bool {
        self.sound.contains_key(name) || *name == AgentName::usual()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = &Descriptor> {
        self.sound.values()
    }

    fn lineage<'a>(&'a self, name: &'a AgentName) -> impl Iterator<Item = &'a AgentName> {
        std::iter::successors(Some(name), |name| self.sound.get(name)?.parent.as_ref()).take(MAX_DEPTH + 1)
    }

    /// `head` and all its descendants, whose spending counts as that of `head`.
    pub fn family<'a>(&'a self, head: &'a AgentName) -> BTreeSet<&'a AgentName> {
        self.sound.keys().filter(|name| self.lineage(name).any(|above| above == head)).chain([head]).collect()
    }

    /// Whether an agent can act on `today`, and under which descriptors. An agent needs no descriptor of its own.
    pub fn authority(&self, name: &AgentName, today: Date) -> Result<Authority<'_>, CannotAct> {
        let lineage: Vec<_> = self.lineage(name).cloned().collect();
        for name in &lineage {
            // A broken descriptor blocks the agent, since it may be the one that pauses the agent.
            let is_about = |named: &Option<AgentName>| {
                named.as_ref().map_or(!self.sound.contains_key(name), |named| is_alike(named, name))
            };
            let twin = || self.sound.keys().find(|other| is_alike(other, name));
            let agent = name.clone();
            return Err(match (self.broken.iter().find(|(named, _)| is_about(named)), self.sound.get(name)) {
                (Some((_, fault)), _) => CannotAct::BrokenDescriptor { agent, fault: Box::new(fault.clone()) },
                _ if lineage.len() > MAX_DEPTH => CannotAct::ParentLoop(agent),
                (_, Some(Descriptor { enabled: false, file, .. })) => {
                    CannotAct::Paused { agent, file: file.path.clone() }
                }
                (_, Some(Descriptor { until: Some(until), file, .. })) if *until < today => {
                    CannotAct::Expired { agent, until: *until, file: file.path.clone() }
                }
                (_, None) => match twin() {
                    Some(twin) => CannotAct::LetterCase { agent, twin: twin.clone() },
                    None if *name != lineage[0] && !self.knows(name) => {
                        CannotAct::UnknownParent { parent: agent, child: lineage[0].clone() }
                    }
                    None => continue,
                },
                _ => continue,
            });
        }
        Ok(Authority { descriptors: lineage.iter().filter_map(|name| self.sound.get(name)).collect(), lineage })
    }
}

/// Why an agent cannot act at all.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CannotAct {
    #[error("the agent `{agent}` cannot act while a descriptor is broken: {fault}")]
    BrokenDescriptor { agent: AgentName, fault: Box<Diagnostic> },
    #[error("the agent `{0}` has parents that form a loop; remove one `parent`")]
    ParentLoop(AgentName),
    #[error("the agent `{agent}` is paused; remove `enabled: false` from {file}")]
    Paused { agent: AgentName, file: WorkPath },
    #[error("the agent `{agent}` expired after {until}; give it a later `until` in {file}")]
    Expired { agent: AgentName, until: Date, file: WorkPath },
    #[error("the agent `{agent}` differs from `{twin}` only in letter case; use one spelling")]
    LetterCase { agent: AgentName, twin: AgentName },
    #[error(
        "the agent `{parent}` is the `parent` of `{child}`, and has no descriptor; correct that name, or write one"
    )]
    UnknownParent { parent: AgentName, child: AgentName },
    /// A descriptor that a job wrote needs accepting. Otherwise a job could lift a pause or a budget.
    #[error(
        "`{author}` wrote to the descriptor {file}, so it is only a proposal; read it, and run `mdos accept {}`",
        shell_word(file.as_str())
    )]
    WrittenByJob { author: IntentId, file: WorkPath },
}

impl Authority<'_> {
    pub fn name(&self) -> &AgentName {
        &self.lineage[0]
    }

    /// The agent's own descriptor.
    pub fn own(&self) -> Option<&Descriptor> {
        self.descriptors.first().copied()
    }

    /// The budget of one conversation: the lowest limits of the agent, its parents and `bounds`. A limit that neither
    /// the topmost parent nor `bounds` sets starts from its default.
    pub fn budget(&self, bounds: &Budget) -> Budget {
        let first = self.descriptors.last().filter(|first| Some(&first.name) == self.lineage.last());
        let mut least = first.map(|first| first.budget.clone()).unwrap_or_default();
        least.narrow_to(bounds);
        for (limit, usual) in DEFAULT_LIMITS {
            least.0.entry(limit).or_insert(Amount::whole(usual));
        }
        self.descriptors.iter().for_each(|descriptor| least.narrow_to(&descriptor.budget));
        least
    }
}
