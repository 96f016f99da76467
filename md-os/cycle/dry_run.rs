//! What the next cycle would find and start. It runs the cycle's own code, with a recorder that has no journal.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use jiff::Timestamp;
use mdos_decide::gate::{Clearance, GateInput, NotCleared};
use mdos_decide::hold::Hold;
use mdos_decide::paths::{FileDigests, Resolved};
use mdos_decide::plan::{self, Due, ObservedFiles, Planner, Purpose};
use mdos_ledger::IntentId;
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_workspace::intent::Intent;
use mdos_workspace::listing::{Listing, NoteFilter};
use mdos_workspace::policy::Policy;

use super::Recorder;
use super::scan::{Pass, Scan, record_calls_and_unusable};
use crate::execute::Gatekeeper;
use crate::observe::{Gate, RunContext, TriggerFiles, resolve};
use crate::root::{Lock, Root, machine};

/// The ledger and the list of notes, as they are now.
#[derive(Clone)]
pub struct Snapshot {
    pub state: State,
    /// Whether attempts that have not ended may still be alive.
    is_running: bool,
    pub listing: Listing,
}

pub struct DryRun<'a> {
    pub context: &'a RunContext<'a>,
    pub scan: Scan,
    /// Holds the state as it would be when the cycle starts its first job.
    pub recorder: Recorder,
    /// What the gate lets through.
    pub ready: Vec<Due>,
}

impl Snapshot {
    pub fn take(root: &Root, reach: NoteFilter) -> Result<Self> {
        let layout = &root.layout;
        // Test the lock both before and after reading, since a cycle may start or end in between.
        let was_running = Lock::is_held(layout);
        let (loaded, listing) = std::thread::scope(|scope| {
            let lister = scope.spawn(|| Listing::take(layout, &root.settings, reach));
            let loaded = State::load(&layout.ledger);
            (loaded, lister.join().expect("the notes could not be listed"))
        });
        let (state, _) = loaded?;
        let is_running = was_running || Lock::is_held(layout) || machine::other_runner(&state).is_some();
        Ok(Self { state, is_running, listing })
    }

    /// A snapshot of a state that is not on disk yet, with no attempt running.
    pub fn with_state(root: &Root, state: State) -> Self {
        Self { state, is_running: false, listing: Listing::take(&root.layout, &root.settings, NoteFilter::Work) }
    }

    /// The state once the inbox has been read, and before anything is planned.
    pub fn state_with_inbox(self, context: &RunContext<'_>) -> Result<State> {
        let (recorder, ..) = self.scan(context)?;
        Ok(recorder.state)
    }

    /// Also returns the intents that are running.
    fn scan(self, context: &RunContext<'_>) -> Result<(Recorder, Scan, BTreeSet<IntentId>)> {
        let mut recorder = Recorder::new(self.state, None, context);
        if !self.is_running {
            recorder.record(plan::recovery(&recorder.state))?;
        }
        let running = recorder.state.open_operations().filter(|open| open.phase == Phase::Running);
        let busy = running.map(|open| open.intent.clone()).collect();
        let scan = Scan::take(context, || self.listing, &mut recorder, &busy, None)?;
        Ok((recorder, scan, busy))
    }
}

impl<'a> DryRun<'a> {
    pub fn of(context: &'a RunContext<'a>) -> Result<Self> {
        Self::reaching(context, NoteFilter::Work)
    }

    /// `reach` says which notes are read.
    pub fn reaching(context: &'a RunContext<'a>, reach: NoteFilter) -> Result<Self> {
        Self::from_snapshot(context, Snapshot::take(context.root, reach)?, None)
    }

    /// With a `focus`, which is an intent's id or path or an operation's id, other intents may be left unplanned.
    pub fn from_snapshot(context: &'a RunContext<'a>, snapshot: Snapshot, focus: Option<&str>) -> Result<Self> {
        let (mut recorder, mut scan, busy) = snapshot.scan(context)?;
        record_calls_and_unusable(&mut recorder, &busy)?;

        let with_source = |path: &str| {
            let mut known = recorder.state.intents.iter().filter(|(_, record)| !record.removed);
            known
                .find(|(_, record)| record.source().is_some_and(|source| source.as_str() == path))
                .map(|(id, _)| id.as_str())
        };
        let only = focus.and_then(|id| scan.independent_intent(with_source(id).unwrap_or(id), &recorder.state));
        let recorder = Mutex::new(recorder);
        let pass = Pass {
            context,
            recorder: &recorder,
            conversations: &[],
            busy: &busy,
            ended: None,
            only: only.as_deref(),
            was_tried: &|_| false,
        };
        let mut ready = scan.plan(&pass)?;
        ready.retain(|due| due.purpose == Purpose::Run);
        Ok(Self { context, scan, recorder: recorder.into_inner().unwrap_or_else(PoisonError::into_inner), ready })
    }

    pub fn with_planner<T>(&self, id: &IntentId, look: impl FnOnce(&Planner<'_>) -> T) -> Option<T> {
        self.scan.with_planner(&self.recorder, self.scan.workspace.intents.get(id)?, look)
    }

    /// The files that an intent's trigger would find at the time `now`.
    pub fn observe(&self, intent: &Arc<Intent>, now: Timestamp) -> ObservedFiles {
        let trigger_files = self.recorder.with_planner(intent, now, TriggerFiles::of).unwrap_or_default();
        trigger_files.observe(self.context, || &self.recorder)
    }

    /// What the gate would say to a plain run of an intent; `None` if that depends on values which a caller gives.
    pub fn try_gate(&self, id: &IntentId) -> Option<Result<(), Hold>> {
        let Ok(mut due) = self.with_planner(id, |planner| planner.probe())? else {
            return self.coming_denial(id).map(Err);
        };
        due.edge_files = due.edge_files.or(Ok(Vec::new()));
        Some(self.gate(&due))
    }

    /// Asks the gate about an operation that stands for any run of an intent.
    pub fn ask_about_sample<T>(
        &self,
        id: &IntentId,
        question: impl Fn(&GateInput<'_>) -> Result<T, NotCleared>,
    ) -> Option<Result<T, Hold>> {
        Some(self.ask_about(&self.with_planner(id, |planner| planner.sample())??, question))
    }

    pub fn ask_about<T>(
        &self,
        due: &Due,
        question: impl Fn(&GateInput<'_>) -> Result<T, NotCleared>,
    ) -> Result<T, Hold> {
        let resolved = &resolve(due, self.context);
        let policy = &self.scan.workspace.policy;
        let gate = Gate {
            context: self.context,
            due,
            resolved,
            staged: None,
            policy,
            scan: &self.scan.facts,
            conversations: &[],
        };
        let (answer, _) = gate.ask(|| &self.recorder, question);
        answer
    }

    pub fn coming_denial(&self, id: &IntentId) -> Option<Hold> {
        self.ask_about_sample(id, |gate| gate.coming_denial())?.err()
    }

    pub fn gate(&self, due: &Due) -> Result<(), Hold> {
        self.decide(due, &resolve(due, self.context), None, &self.scan.workspace.policy).map(drop)
    }

    fn decide(
        &self,
        due: &Due,
        resolved: &Resolved,
        staged: Option<&FileDigests>,
        policy: &Policy,
    ) -> Result<Clearance, Hold> {
        let gate =
            Gate { context: self.context, due, resolved, staged, policy, scan: &self.scan.facts, conversations: &[] };
        let (verdict, _) = gate.decide(|| &self.recorder);
        verdict
    }
}

/// For the runs that leave no entry: connector tests and reruns.
impl Gatekeeper for DryRun<'_> {
    fn clear(&self, due: &Due, resolved: &Resolved, staged: Option<&FileDigests>) -> Result<Clearance, Hold> {
        self.decide(due, resolved, staged, &Policy::load(&self.context.root.layout))
    }

    fn must_stop(&self, _: &Due) -> bool {
        false
    }
}
