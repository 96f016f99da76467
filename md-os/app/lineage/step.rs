//! Describes the operations on a trace: what each made, and what it reached outside the workspace.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use mdos_connectors::built_in::Connector as _;
use mdos_connectors::built_in::llm::Llm;
use mdos_ledger::event::{Basis, ConnectionOutcome, Effect, Event, Run, Started, WorkState};
use mdos_ledger::line::Entry;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::{Digest, OperationId};
use serde::Serialize;

use super::MEMORY;
use crate::app::stored;
use crate::root::Root;

#[derive(Clone, Serialize)]
pub struct Step {
    /// For a conversation, `agent:NAME`.
    pub intent: String,
    pub operation: OperationId,
    /// The files that it wrote, moved or deleted.
    pub paths: BTreeSet<String>,
    /// What it read, as far as that is on the trace.
    pub inputs: BTreeSet<String>,
    /// The operations on the trace that it took inputs from, that it handled, or that asked for it.
    pub after: BTreeSet<OperationId>,
    /// 1 for an operation that read or wrote the traced file itself.
    pub steps: usize,
    pub state: WorkState,
    pub at: Timestamp,
    pub basis: Basis,
    pub models: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    /// The request in which a person approved the run or its result.
    pub approval: Option<OperationId>,
    pub effect: Effect,
    /// What it was free to change beyond the workspace, and the branch that it added.
    pub outside: BTreeSet<String>,
    pub undone: bool,
}

pub(super) struct StepReader<'a> {
    root: &'a Root,
    open: HashMap<OperationId, Operation>,
    steps: HashMap<OperationId, Step>,
    /// The entry of `models` that each contract of the `llm` connector names.
    models: HashMap<Digest, String>,
}

impl Step {
    fn new(intent: String, entry: &Entry) -> Self {
        Self {
            intent,
            operation: entry.trace.clone(),
            paths: BTreeSet::new(),
            inputs: BTreeSet::new(),
            after: BTreeSet::new(),
            steps: 0,
            state: WorkState::Running,
            at: entry.timestamp,
            basis: Basis::Inferred,
            models: BTreeSet::new(),
            hosts: BTreeSet::new(),
            approval: None,
            effect: Effect::None,
            outside: BTreeSet::new(),
            undone: false,
        }
    }

    fn add_run(&mut self, run: &Run) {
        self.models.extend(run.models.iter().map(|used| format!("{} ({})", used.name, used.model)));
        let reached = run.connections.iter().filter(|made| made.outcome == ConnectionOutcome::Connected);
        self.hosts.extend(reached.map(|made| made.to.clone()));
    }

    fn add_start(&mut self, Started { granted, effect, approval, inputs, .. }: &Started) {
        self.effect = *effect;
        self.basis = inputs.basis.max(Basis::Observed);
        self.approval.clone_from(approval);
        // With the open network no proxy sees the connections, and after a crash no entry lists them.
        self.hosts.extend(granted.network.iter().filter(|host| host.is_anywhere()).map(ToString::to_string));
        self.outside.extend(granted.write.iter().map(|path| format!("write {path}")));
        self.outside.extend(granted.sockets.iter().map(|path| format!("socket {path}")));
        self.outside
            .extend(granted.network.iter().filter(|_| *effect == Effect::Write).map(|host| format!("network {host}")));
        self.outside.extend(granted.unconfined.then(|| "unconfined".to_owned()));
    }

    fn add_result(&mut self, operation: &Operation) {
        let Phase::Published(committed, published) = &operation.phase else { return };
        if published.conflicted {
            return;
        }
        let made =
            committed.artifacts.iter().filter(|made| published.withheld.iter().all(|file| file.path != made.path));
        let changed = committed.changes().iter().map(|change| &change.path);
        self.paths
            .extend(made.map(|made| &made.path).chain(changed).chain(&published.moved_to).map(ToString::to_string));
        let bases =
            committed.artifacts.iter().map(|made| made.basis).chain(committed.edits.as_ref().map(|edits| edits.basis));
        self.basis = bases.max().unwrap_or(self.basis);
        self.outside.extend(committed.branch.iter().map(|branch| format!("branch {} in {}", branch.name, branch.repo)));
    }
}

impl<'a> StepReader<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self { root, open: HashMap::new(), steps: HashMap::new(), models: HashMap::new() }
    }

    pub fn apply(&mut self, entry: &Entry) {
        let id = &entry.trace;
        let Some(event) = &entry.event else { return };
        match event {
            Event::Asked(asked) => {
                let step =
                    Step { models: [asked.model.clone()].into(), ..Step::new(asked.agent.source().to_string(), entry) };
                self.steps.insert(id.clone(), step);
            }
            Event::Started(started) => {
                let model = (started.connector == Llm::NAME).then(|| self.model_of(started.contract));
                let step = self.steps.entry(id.clone()).or_insert_with(|| Step::new(started.intent.to_string(), entry));
                step.add_start(started);
                step.models.extend(model);
            }
            _ => {}
        }
        let Some(step) = self.steps.get_mut(id) else { return };
        match event {
            Event::Replied(reply) => {
                step.state = reply.state;
                step.add_run(&reply.run);
            }
            Event::Remembered(_) => drop(step.paths.insert(MEMORY.to_owned())),
            Event::Approved(approved) => step.approval = Some(approved.request.clone()),
            Event::Undone(undone) => step.undone |= !undone.reverted.is_empty(),
            _ => {}
        }
        let is_followed = self.open.contains_key(id) || matches!(event, Event::Started(_));
        let Some(intent) = event.intent().filter(|_| is_followed) else { return };
        let operation = self.open.entry(id.clone()).or_insert_with(|| Operation::new(entry, intent));
        operation.apply(entry);
        step.state = operation.state();
        operation.run().into_iter().for_each(|run| step.add_run(run));
        step.add_result(operation);
        if !operation.is_open() {
            self.open.remove(id);
        }
    }

    fn model_of(&mut self, contract: Digest) -> String {
        let named = || {
            let keys: serde_json::Value = serde_json::from_slice(&stored::contract(self.root, contract)?).ok()?;
            keys["with"]["model"].as_str().map(str::to_owned)
        };
        self.models.entry(contract).or_insert_with(|| named().unwrap_or("default".to_owned())).clone()
    }

    pub fn finish(self) -> HashMap<OperationId, Step> {
        self.steps
    }
}
