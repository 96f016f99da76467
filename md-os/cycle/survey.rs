//! The first half of a cycle: scan, plan, resolve and gate. `status`, `check`, `explain` and a dry run rehearse the
//! same code, so that they cannot disagree with the cycle that follows.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use mdos_ledger::event::{Event, Overdue, When};
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::intent::Intent;
use mdos_workspace::scan::Workspace;

use super::intake::scan_and_take_in;
use super::{Applicant, Recorder, Setting};
use crate::lock::Lock;
use crate::observe::observe;
use crate::plan::{self, Due, Hold, Items, Plan, Planner, Purpose};
use crate::resolve::resolve;
use crate::runner;
use crate::stillness::Stillness;

/// One scan of the workspace, and what has been planned from it so far.
pub struct Survey {
    pub workspace: Workspace,
    /// Fixed for a scan, so that a job which outlasts its period does not keep the cycle going for ever.
    pub now: Timestamp,
    /// Intents that are planned only once the named producer has ended.
    pub deferred: BTreeMap<IntentId, IntentId>,
    /// The files in which someone may still be typing.
    pub unsettled: BTreeSet<WorkPath>,
    /// The last entry before the scan.
    seq: u64,
    is_any_restless: bool,
    today: Date,
}

/// What the cycle knows of its own progress.
pub struct Progress<'a> {
    /// Intents that are running or queued.
    pub busy: &'a BTreeSet<IntentId>,
    /// The intent that has just ended, if only what depends on that is to be planned.
    pub ended: Option<&'a IntentId>,
    /// The one intent that is to be planned, if not all are.
    pub only: Option<&'a IntentId>,
    /// Whether this cycle has had its go at an operation.
    pub is_spent: &'a dyn Fn(&Due) -> bool,
}

/// What the next cycle would find, and the state in which it would start its first job.
pub struct Rehearsal {
    pub survey: Survey,
    pub recorder: Recorder,
    /// What the gate lets through.
    pub ready: Vec<Due>,
}

pub fn rehearse(setting: &Setting<'_>) -> Result<Rehearsal> {
    let layout = &setting.root.layout;
    // Asked on both sides of the reading, since a cycle may start or end in between.
    let was_running = Lock::is_held(layout);
    let state = State::load(&layout.ledger)?.0;
    let is_running = was_running || Lock::is_held(layout) || runner::other(&state).is_some();
    rehearse_from(setting, state, is_running)
}

/// `is_running` says that attempts which have not ended may be alive.
pub fn rehearse_from(setting: &Setting<'_>, state: State, is_running: bool) -> Result<Rehearsal> {
    let mut recorder = Recorder::new(state, None, setting);
    if !is_running {
        recorder.record(plan::recovery(&recorder.state))?;
    }
    let running = recorder.state.open_operations().filter(|open| open.phase == Phase::Running);
    let busy = running.map(|open| open.intent.clone()).collect();
    let mut survey = Survey::take(setting, &mut recorder, &busy, None)?;
    let mut ready = survey.advance(
        setting,
        &mut recorder,
        &Progress { busy: &busy, ended: None, only: None, is_spent: &|_| false },
    )?;
    ready.retain(|due| due.purpose == Purpose::Run);
    Ok(Rehearsal { survey, recorder, ready })
}

impl Survey {
    /// `now` is that of an earlier scan, if no time is to have passed.
    pub(super) fn take(
        setting: &Setting<'_>,
        recorder: &mut Recorder,
        busy: &BTreeSet<IntentId>,
        now: Option<Timestamp>,
    ) -> io::Result<Self> {
        let seq = recorder.state.head.seq;
        let (workspace, unsettled) = scan_and_take_in(setting, recorder, busy)?;
        let now = now.unwrap_or_else(|| setting.clock.now());
        let (is_any_restless, today) =
            (setting.stillness.is_some_and(Stillness::has_restless_note), setting.clock.zone.to_datetime(now).date());
        Ok(Self { workspace, now, deferred: BTreeMap::new(), unsettled, seq, is_any_restless, today })
    }

    pub fn items(&self) -> Items<'_> {
        Items {
            agenda: &self.workspace.agenda,
            seq: self.seq,
            unsettled: &self.unsettled,
            is_any_restless: self.is_any_restless,
            today: self.today,
        }
    }

    /// Plans each intent after its producers, records the holds, and returns what may start.
    pub(super) fn advance(
        &mut self,
        setting: &Setting<'_>,
        recorder: &mut Recorder,
        progress: &Progress<'_>,
    ) -> io::Result<Vec<Due>> {
        recorder.record(plan::calls(&recorder.state))?;
        let unusable = recorder.state.intents.iter().filter(|(_, record)| record.removed || record.invalid.is_some());
        let stranded: Vec<_> = unusable.flat_map(|(id, record)| plan::stranded(id, record, &recorder.state)).collect();
        recorder.record(stranded)?;

        let (mut ready, mut pending) = (Vec::new(), BTreeSet::new());
        let intents = self.workspace.order.iter().map(|id| &self.workspace.intents[id]).filter(|intent| {
            !self.unsettled.contains(&intent.source) && progress.only.is_none_or(|only| *only == intent.id)
        });
        // The producers that an end frees go after their consumers, which a slow and frequent one would otherwise
        // starve. Listeners go last, to hear of all that this pass finds.
        let takes_from = |consumer: &IntentId, producer: &IntentId| {
            self.workspace
                .intents
                .get(consumer)
                .is_some_and(|intent| intent.contract.inputs.edges.iter().any(|edge| edge.from == *producer))
        };
        let is_freed = |id: &IntentId| progress.ended.is_some_and(|ended| ended == id || takes_from(ended, id));
        let mut intents: Vec<_> = intents.collect();
        intents.sort_by_cached_key(|intent| (intent.contract.timing.when == When::Attention, is_freed(&intent.id)));
        for intent in intents {
            let (id, when) = (&intent.id, intent.contract.timing.when);
            let Some(record) = recorder.state.intents.get(id).filter(|_| !progress.busy.contains(id)) else { continue };
            let mut producers = intent.contract.inputs.edges.iter().map(|edge| &edge.from);
            let is_asked = record.open.iter().any(|open| matches!(open.phase, Phase::Queued(_)));
            if is_freed(id)
                && !is_asked
                && progress.busy.iter().chain(pending.iter().copied()).any(|consumer| takes_from(consumer, id))
            {
                continue;
            }
            let is_touched = is_freed(id) || progress.ended.is_none_or(|ended| takes_from(id, ended));
            let was_deferred = self.deferred.remove(id).is_some();
            if !is_touched && !is_asked && !was_deferred && when != When::Attention {
                continue;
            }
            let awaited = producers.find(|producer| progress.busy.contains(producer) || pending.contains(producer));
            let may_run = when != When::Manual || !record.open.is_empty() || !self.items().calls(id).is_empty();
            if let Some(producer) = awaited.filter(|_| may_run) {
                self.deferred.insert(id.clone(), producer.clone());
                pending.insert(id);
                continue;
            }
            let cleared = self.plan(setting, recorder, intent, progress)?;
            pending.extend((!cleared.is_empty()).then_some(id));
            ready.extend(cleared);
        }
        Ok(ready)
    }

    fn plan(
        &self,
        setting: &Setting<'_>,
        recorder: &mut Recorder,
        intent: &Arc<Intent>,
        progress: &Progress<'_>,
    ) -> io::Result<Vec<Due>> {
        let (layout, id) = (&setting.root.layout, &intent.id);
        if recorder.tallies.pending(id, &recorder.state).is_some_and(|counted| counted.day != self.today) {
            recorder.flush_tally(id)?;
        }
        let plan = |planner: &Planner<'_>| {
            (planner.plan(&observe(planner, layout), &self.items()), planner.outlook.newly_overdue())
        };
        let (Plan { notes, steps, due }, overdue) = recorder.with_planner(intent, self.now, plan).unwrap_or_default();
        for note in notes {
            recorder.flush_tally(id).and_then(|()| recorder.note(note))?;
        }
        recorder.record(steps)?;

        let mut cleared = Vec::<Due>::new();
        for due in due.into_iter().filter(|due| !(progress.is_spent)(due)) {
            // One at a time, each planned knowing how the last one ended. Only files and checkboxes queue together.
            if cleared
                .first()
                .is_some_and(|first| !first.is_one_of_many() || first.occasion.cause != due.occasion.cause)
            {
                break;
            }
            // It is gated with the inputs that it had, when its turn comes.
            if due.purpose != Purpose::Run {
                return Ok(vec![due]);
            }
            match setting.decide(
                Applicant { due: &due, resolved: &resolve(&due, layout), staged: None },
                &self.workspace.policy,
                recorder,
            ) {
                Ok(_) => cleared.push(due),
                Err(hold) => {
                    recorder.hold(&due, hold)?;
                    if due.is_overtaken {
                        return self.plan(setting, recorder, intent, progress);
                    }
                }
            }
        }
        if let Some(reason) = overdue.filter(|_| cleared.is_empty()) {
            recorder.note(Event::IntentOverdue(Overdue { intent: id.clone(), reason }))?;
        }
        Ok(cleared)
    }
}

impl Rehearsal {
    pub fn with_planner<T>(&self, id: &IntentId, look: impl FnOnce(&Planner<'_>) -> T) -> Option<T> {
        self.recorder.with_planner(self.survey.workspace.intents.get(id)?, self.survey.now, look)
    }

    /// What the gate would say to a plain run of an intent; `None` if that depends on values which a caller gives.
    pub fn try_gate(&self, setting: &Setting<'_>, id: &IntentId) -> Option<Result<(), Hold>> {
        let mut due = self.with_planner(id, |planner| planner.probe().ok().or_else(|| planner.unfilled()))??;
        due.handed = due.handed.or(Ok(Vec::new()));
        Some(self.gate(setting, &due))
    }

    pub fn gate(&self, setting: &Setting<'_>, due: &Due) -> Result<(), Hold> {
        setting
            .decide(
                Applicant { due, resolved: &resolve(due, &setting.root.layout), staged: None },
                &self.survey.workspace.policy,
                &self.recorder,
            )
            .map(drop)
    }
}
