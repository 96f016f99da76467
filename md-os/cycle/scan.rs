//! The first half of a cycle: scan, plan, resolve and gate. A dry run uses the same code, so `status`, `check` and
//! `explain` cannot disagree with the cycle that follows.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use jiff::civil::Date;
use mdos_decide::gate::Conversation;
use mdos_decide::plan::{self, AgendaView, Due, Plan, Planner, Purpose, TriggerContext};
use mdos_ledger::event::{Event, Overdue, When};
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_ledger::{IntentId, OperationId, WorkPath};
use mdos_workspace::intent::Intent;
use mdos_workspace::listing::Listing;
use mdos_workspace::scan::Workspace;

use super::intake::scan_and_take_in;
use super::{Recorder, locked};
use crate::observe::{Debouncer, Gate, RunContext, ScanFacts, TriggerFiles, resolve};
use crate::root::Root;

/// One scan of the workspace, and what has been planned from it so far.
pub struct Scan {
    pub workspace: Workspace,
    pub facts: Arc<ScanFacts>,
    /// Fixed for a scan, so that a job which outlasts its period does not keep the cycle going for ever.
    pub now: Timestamp,
    /// Intents that are planned only once the named producer has ended.
    pub deferred: BTreeMap<IntentId, IntentId>,
    /// The files in which someone may still be typing.
    pub unsettled: BTreeSet<WorkPath>,
    /// Intents that an earlier scan of this cycle left waiting, and the time of that scan.
    pub(super) waiting_since: BTreeMap<IntentId, Timestamp>,
    /// The intents at either end of an edge.
    joined: BTreeSet<IntentId>,
    /// The intents that have `when: attention`.
    listeners: Vec<IntentId>,
    /// The seq of the last ledger entry before the scan.
    seq: u64,
    is_any_note_unsettled: bool,
    today: Date,
}

/// One pass of planning over a scan. The recorder is not locked while the pass reads the disk.
pub(super) struct Pass<'a> {
    pub context: &'a RunContext<'a>,
    pub recorder: &'a Mutex<Recorder>,
    pub conversations: &'a [Conversation],
    /// Intents that are running or queued.
    pub busy: &'a BTreeSet<IntentId>,
    /// The intent that has just ended, if only what depends on that is to be planned.
    pub ended: Option<&'a IntentId>,
    /// The only intents to plan, or `None` for all. None of them has an edge.
    pub only: Option<&'a [IntentId]>,
    /// Whether this cycle has already tried an operation.
    pub was_tried: &'a dyn Fn(&Due) -> bool,
}

/// Queues pending handler calls, and holds or ends the open operations of invalid or removed intents.
pub(super) fn record_calls_and_unusable(recorder: &mut Recorder, busy: &BTreeSet<IntentId>) -> io::Result<()> {
    recorder.record(plan::calls(&recorder.state))?;
    let unusable = recorder.state.intents.iter().filter(|(_, record)| record.removed || record.invalid.is_some());
    let steps: Vec<_> = unusable
        .flat_map(|(id, record)| plan::steps_for_unusable_intent(id, record, &recorder.state, busy.contains(id)))
        .collect();
    recorder.record(steps)
}

impl Scan {
    /// Scans the workspace. Pass an earlier scan's time as `now` to plan as if no time had passed.
    pub(super) fn take(
        context: &RunContext<'_>,
        list: impl FnOnce() -> Listing,
        recorder: &mut Recorder,
        busy: &BTreeSet<IntentId>,
        now: Option<Timestamp>,
    ) -> io::Result<Self> {
        let seq = recorder.state.head.seq;
        let (workspace, unsettled) = scan_and_take_in(context, list, recorder, busy)?;
        let now = now.unwrap_or_else(|| context.clock.now());
        let intents = || workspace.order.iter().map(|id| &workspace.intents[id]);
        let edges =
            intents().flat_map(|intent| intent.contract.inputs.edges.iter().map(|edge| [&intent.id, &edge.from]));
        let listeners = intents().filter(|intent| intent.contract.timing.when == When::Attention);
        Ok(Self {
            facts: Arc::new(ScanFacts::of(&workspace)),
            now,
            deferred: BTreeMap::new(),
            unsettled,
            waiting_since: BTreeMap::new(),
            joined: edges.flatten().cloned().collect(),
            listeners: listeners.map(|intent| intent.id.clone()).collect(),
            seq,
            is_any_note_unsettled: context.debouncer.is_some_and(Debouncer::has_unsettled_note),
            today: context.clock.zone.to_datetime(now).date(),
            workspace,
        })
    }

    pub fn agenda(&self) -> AgendaView<'_> {
        AgendaView {
            agenda: &self.workspace.agenda,
            seq: self.seq,
            unsettled: &self.unsettled,
            is_any_note_unsettled: self.is_any_note_unsettled,
            today: self.today,
        }
    }

    /// The heartbeat URL, or `None` if an unreadable policy or an absent workspace kept everything from running.
    pub(super) fn heartbeat(&self, root: &Root) -> Option<String> {
        root.settings.heartbeat.clone().filter(|_| self.workspace.policy.faults.is_empty() && !self.workspace.is_absent)
    }

    /// Calls `look` with the planner of an intent, as of this scan.
    pub(super) fn with_planner<T>(
        &self,
        recorder: &Recorder,
        intent: &Arc<Intent>,
        look: impl FnOnce(&Planner<'_>) -> T,
    ) -> Option<T> {
        let waiting_since = self.waiting_since.get(&intent.id).copied().unwrap_or(self.now);
        recorder.with_planner(intent, self.now, |planner| {
            look(&Planner { trigger: TriggerContext { waiting_since, ..planner.trigger }, ..*planner })
        })
    }

    /// The intents to plan again after `ended` ends, or `None` if edges or handler calls call for a full pass. Planning
    /// every intent after each of a thousand jobs would cost more than the jobs.
    pub(super) fn affected_by(&self, ended: &IntentId, state: &State) -> Option<Vec<IntentId>> {
        let affected: Vec<_> =
            [ended].into_iter().chain(self.listeners.iter().filter(|id| *id != ended)).cloned().collect();
        let is_alone =
            |id| !self.joined.contains(id) && state.intents.get(id).is_some_and(|record| record.calls.is_empty());
        (self.workspace.intents.contains_key(ended) && affected.iter().all(is_alone)).then_some(affected)
    }

    /// The intent that `id` (an intent or operation id) refers to, if it can be planned alone. The list is empty for an
    /// operation too old to be in the state, which needs no planning.
    pub(super) fn independent_intent(&self, id: &str, state: &State) -> Option<Vec<IntentId>> {
        let named = IntentId::new(id).ok().filter(|id| state.intents.contains_key(id));
        let intent = match named {
            None => state.recent_operation(&OperationId::new(id).ok()?).map(|operation| operation.intent.clone()),
            named => named,
        };
        intent
            .iter()
            .all(|id| !self.joined.contains(id) && !self.listeners.contains(id))
            .then(|| Vec::from_iter(intent))
    }

    /// Plans each intent after its producers, records the holds, and returns what may start.
    pub(super) fn plan(&mut self, pass: &Pass<'_>) -> io::Result<Vec<Due>> {
        let takes_from = |consumer: &IntentId, producer: &IntentId| {
            let consumer = self.workspace.intents.get(consumer);
            consumer.is_some_and(|intent| intent.contract.inputs.edges.iter().any(|edge| edge.from == *producer))
        };
        let is_freed = |id: &IntentId| pass.ended.is_some_and(|ended| ended == id || takes_from(ended, id));
        let intents = pass.only.unwrap_or(&self.workspace.order).iter().filter_map(|id| self.workspace.intents.get(id));
        let mut intents: Vec<_> = intents
            .filter(|intent| !self.unsettled.contains(&intent.source) && !pass.busy.contains(&intent.id))
            .collect();
        // Plan the ended intent and its producers last, so that a slow and frequent producer cannot starve its
        // consumers. `when: attention` intents go after even those, so that they see every alert from this pass.
        intents.sort_by_cached_key(|intent| (intent.contract.timing.when == When::Attention, is_freed(&intent.id)));

        let mut ready = Vec::new();
        let mut pending = BTreeSet::new();
        for intent in intents {
            let id = &intent.id;
            let when = intent.contract.timing.when;
            let recorder = locked(pass.recorder);
            let Some(record) = recorder.state.intents.get(id) else { continue };
            let is_requested = record.open.iter().any(|open| matches!(open.phase, Phase::Queued(_)));
            let may_run = when != When::Manual || !record.open.is_empty() || !self.agenda().calls(id).is_empty();
            drop(recorder);

            let mut consumers = pass.busy.iter().chain(pending.iter().copied());
            if is_freed(id) && !is_requested && consumers.any(|consumer| takes_from(consumer, id)) {
                continue;
            }
            let is_affected = is_freed(id) || pass.ended.is_none_or(|ended| takes_from(id, ended));
            let was_deferred = self.deferred.remove(id).is_some();
            if !is_affected && !is_requested && !was_deferred && when != When::Attention {
                continue;
            }
            let mut producers = intent.contract.inputs.edges.iter().map(|edge| &edge.from);
            let awaited = producers.find(|producer| pass.busy.contains(producer) || pending.contains(producer));
            if let Some(producer) = awaited.filter(|_| may_run) {
                self.deferred.insert(id.clone(), producer.clone());
                pending.insert(id);
                continue;
            }
            let cleared = self.plan_intent(intent, pass)?;
            if !cleared.is_empty() {
                pending.insert(id);
            }
            ready.extend(cleared);
        }
        Ok(ready)
    }

    fn plan_intent(&self, intent: &Arc<Intent>, pass: &Pass<'_>) -> io::Result<Vec<Due>> {
        let Pass { context, conversations, .. } = *pass;
        let id = &intent.id;
        let lock = || locked(pass.recorder);
        let trigger_files = self.with_planner(&lock(), intent, TriggerFiles::of).unwrap_or_default();
        let observed = trigger_files.observe(context, lock);

        let mut recorder = lock();
        if recorder.counted_runs.pending(id, &recorder.state).is_some_and(|counted| counted.day != self.today) {
            recorder.flush_counted_runs(id)?;
        }
        let plan = |planner: &Planner<'_>| (planner.plan(&observed, &self.agenda()), planner.trigger.newly_overdue());
        let (Plan { notes, steps, due }, overdue) = self.with_planner(&recorder, intent, plan).unwrap_or_default();
        for note in notes {
            recorder.flush_counted_runs(id).and_then(|()| recorder.record_session_event(note))?;
        }
        recorder.record(steps)?;
        drop(recorder);

        let mut cleared = Vec::<Due>::new();
        for due in due.into_iter().filter(|due| !(pass.was_tried)(due)) {
            // The gate's verdict depends on more than file stamps show.
            context.dependencies.invalidate();
            // Operations start one at a time, each planned after the last has ended.
            // Only files and checkboxes queue together.
            if cleared
                .first()
                .is_some_and(|first| !first.is_one_of_many() || first.occasion.cause != due.occasion.cause)
            {
                break;
            }
            // Reconciling or following is gated later, when its turn comes, with the original attempt's inputs.
            if due.purpose != Purpose::Run {
                return Ok(vec![due]);
            }
            let resolved = resolve(&due, context);
            let gate = Gate {
                context,
                due: &due,
                resolved: &resolved,
                staged: None,
                policy: &self.workspace.policy,
                scan: &self.facts,
                conversations,
            };
            let (verdict, mut recorder) = gate.decide(lock);
            let Err(hold) = verdict else {
                cleared.push(due);
                continue;
            };
            recorder.hold(&due, &hold)?;
            drop(recorder);
            if due.is_retry_past_next_slot {
                return self.plan_intent(intent, pass);
            }
        }
        if let Some(reason) = overdue.filter(|_| cleared.is_empty()) {
            lock().record_session_event(Event::IntentOverdue(Overdue { intent: id.clone(), reason }))?;
        }
        Ok(cleared)
    }
}
