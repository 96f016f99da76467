//! Asks the gate, and gathers the costly facts that it needs. The ledger's lock is never held while a fact is gathered.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::civil::Date;
use mdos_connectors::supervisor;
use mdos_decide::gate::{AsksForResult, Clearance, Conversation, Fact, Facts, GateInput, GateTime, NotCleared};
use mdos_decide::hold::Hold;
use mdos_decide::paths::{FileDigests, Resolved};
use mdos_decide::plan::Due;
use mdos_ledger::event::{Committed, Started};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::agents::Agents;
use mdos_workspace::pack::PackRequest;
use mdos_workspace::policy::{Policy, Reader};
use mdos_workspace::scan::Workspace;

use super::{ItemLines, RunContext, search_path};

/// The ledger as the gate sees it.
pub trait LedgerView {
    fn state(&self) -> &State;

    /// The day whose totals would count an operation that starts now.
    fn today(&self) -> Date;
}

/// What attempts need from the latest scan.
#[derive(Default)]
pub struct ScanFacts {
    /// The targets of the workspace's symbolic links. These count as workspace too.
    pub linked: BTreeSet<PathBuf>,
    pub agents: Agents,
    pub item_lines: ItemLines,
    /// The runnable lines of all notes. A job that only copies one of them does not count as its author.
    pub runnable_lines: BTreeSet<Digest>,
}

impl ScanFacts {
    pub fn of(workspace: &Workspace) -> Self {
        let runnable = workspace.agenda.items.iter().filter(|item| item.asks());
        Self {
            linked: workspace.linked.clone(),
            agents: workspace.agents.clone(),
            item_lines: ItemLines::new(workspace.agenda.vault.clone()),
            runnable_lines: runnable.map(|item| mdos_workspace::agenda::Signature::of(&item.fields).line).collect(),
        }
    }
}

/// One question to the gate.
pub struct Gate<'a> {
    pub context: &'a RunContext<'a>,
    pub due: &'a Due,
    pub resolved: &'a Resolved,
    /// The digests of the inputs as copied into the stage. `None` before staging.
    pub staged: Option<&'a FileDigests>,
    pub policy: &'a Policy,
    pub scan: &'a ScanFacts,
    pub conversations: &'a [Conversation],
}

impl Gate<'_> {
    /// `lock` gives access to the ledger. The verdict is returned with the guard still held, so that the caller
    /// can record it before anything changes.
    pub fn decide<G: Deref<Target: LedgerView>>(&self, lock: impl Fn() -> G) -> (Result<Clearance, Hold>, G) {
        self.ask(lock, |input| input.decide())
    }

    /// Like [`Self::decide`], for a worker's own gate.
    pub fn admit(&self, ledger: &impl LedgerView) -> Result<Clearance, Hold> {
        let (verdict, _) = self.ask(|| ledger, |input| input.admit());
        verdict
    }

    /// Asks about what a job has made.
    pub fn review<G: Deref<Target: LedgerView>>(
        &self,
        lock: impl Fn() -> G,
        started: &Started,
        result: &Committed,
    ) -> Result<Option<AsksForResult>, Hold> {
        let (verdict, _) = self.ask(lock, |input| input.review(started, result));
        verdict
    }

    pub fn ask<G: Deref<Target: LedgerView>, T>(
        &self,
        lock: impl Fn() -> G,
        question: impl Fn(&GateInput<'_>) -> Result<T, NotCleared>,
    ) -> (Result<T, Hold>, G) {
        let context = self.context;
        // If the sandbox has already been probed, supplying the result up front is free.
        let mut facts = Facts { sandbox: context.sandbox.get().cloned(), ..Facts::default() };
        loop {
            let ledger = lock();
            let input = GateInput {
                due: self.due,
                resolved: self.resolved,
                facts: &facts,
                policy: self.policy,
                state: ledger.state(),
                layout: &context.root.layout,
                settings: &context.root.settings,
                guarded: &context.guarded,
                linked: &self.scan.linked,
                agents: &self.scan.agents,
                conversations: self.conversations,
                time: GateTime { now: context.clock.now(), today: ledger.today(), expiry: context.clock.expiry() },
            };
            let needed = match question(&input) {
                Ok(verdict) => return (Ok(verdict), ledger),
                Err(NotCleared::Held(hold)) => return (Err(hold), ledger),
                Err(NotCleared::Needs(fact)) => fact,
            };
            drop(ledger);
            match needed {
                Fact::InputDigests => facts.input_digests = Some(self.input_digests()),
                Fact::Programs => facts.programs = Some(self.program_digests()),
                Fact::Sandbox => facts.sandbox = Some(context.sandbox().clone()),
                Fact::ContextPack => {
                    let state = lock().state().clone();
                    self.make_pack(&state);
                }
            }
        }
    }

    fn input_digests(&self) -> Result<FileDigests, Hold> {
        if let Some(staged) = self.staged {
            return Ok(staged.clone());
        }
        let hash = |(path, real): (&WorkPath, &PathBuf)| match self.context.digests.of(real) {
            Ok(digest) => Ok((path.clone(), digest)),
            Err(error) => Err(Hold::InputUnreadable { path: path.clone(), cause: error.to_string() }),
        };
        self.resolved.inputs.iter().map(hash).collect()
    }

    fn program_digests(&self) -> BTreeMap<String, Result<Digest, Hold>> {
        let Some(manifest) = &self.due.intent.manifest else { return BTreeMap::new() };
        let tools = &self.context.root.layout.tools;
        let is_tool = |word| self.locate(word).is_ok_and(|path| tools.iter().any(|folder| path.starts_with(folder)));
        // An interpreter from the system's folders changes with each upgrade, and is trusted as the shell is.
        let files =
            manifest.command.iter().enumerate().filter(|(index, word)| {
                word.starts_with("./") || word.starts_with('/') || *index == 0 && is_tool(word)
            });
        let hash = |word: &String| {
            let digest = self.locate(word).and_then(|path| self.context.root.layout.overlay.digest(&path));
            (
                word.clone(),
                digest.map_err(|error| Hold::ProgramUnreadable { word: word.clone(), cause: error.to_string() }),
            )
        };
        files.map(|(_, word)| word).chain(manifest.pins.keys()).map(hash).collect()
    }

    /// Finds a program as the job would.
    fn locate(&self, word: &str) -> io::Result<PathBuf> {
        let layout = &self.context.root.layout;
        match word.strip_prefix("./") {
            Some(file) => Ok(layout.connectors.join(file)),
            None => supervisor::find_program(word, &search_path(layout, &self.due.intent)),
        }
    }

    fn make_pack(&self, state: &State) {
        let intent = &self.due.intent;
        let contract = &intent.contract;
        let Some(wanted) = &contract.context else { return };
        let omits = |path: &WorkPath| {
            self.resolved.inputs.contains_key(path) || contract.outputs.iter().any(|output| output.holds(path))
        };
        let query = wanted.query.as_ref().unwrap_or(&contract.text);
        let from = if self.context.is_quick { &[][..] } else { &wanted.from };
        let request = PackRequest { query, budget: wanted.budget, from, omits: &omits, is_conversation: false };
        let reader =
            Reader::intent(&intent.source, self.policy, &self.context.root.layout, self.context.clock.expiry().day);
        self.resolved.pack.get_or_init(|| Arc::new(self.context.pack_sources(state).pack(&reader, &request)));
    }
}
