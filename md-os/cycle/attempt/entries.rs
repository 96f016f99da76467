//! The entries that an attempt leaves, and the case in which it leaves none.

use std::collections::BTreeMap;
use std::io;

use mdos_decide::plan::{edge_commits, fingerprint};
use mdos_ledger::Digest;
use mdos_ledger::event::{
    Amount, Artifact, Committed, ConnectionOutcome, Counted, Effect, Ended, Event, FileDigest, Inputs, Meter, Move,
    Started, WorkState,
};
use mdos_ledger::objects::Objects;
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;

use super::{Attempt, HandOff};
use crate::cycle::Recorder;
use crate::execute::JobRunner;

/// With more inputs than this, the entry names an object that lists them.
const MAX_LISTED_INPUTS: usize = 10;

impl Attempt<'_> {
    pub(super) fn objects(&self) -> Objects {
        Objects::of(&self.cycle.context.root.layout.ledger)
    }

    pub(super) fn started(&self, state: &State) -> Started {
        let due = self.due;
        let intent = &due.intent;
        let JobRunner { job, clearance, stage, .. } = &self.runner;
        let staged = &stage.inputs;
        let files = staged.iter().map(|(path, &sha256)| FileDigest { path: path.clone(), sha256 }).collect();
        let digest = fingerprint(staged, intent, state);
        Started {
            intent: intent.id.clone(),
            source: intent.source.clone(),
            occasion: Occasion { params: BTreeMap::new(), ..due.occasion.clone() },
            date: due.values.date,
            slot: due.values.slot.clone(),
            once_key: due.once_key,
            moves: due
                .occasion
                .item()
                .cloned()
                .zip(intent.contract.timing.move_to.clone())
                .map(|(file, to)| Move::into_folder(file, to)),
            attempt: job.attempt.number,
            idempotency_key: job.attempt.idempotency_key.clone(),
            contract: intent.digest,
            connector: intent.contract.connector.clone(),
            params: due.values.params.clone(),
            effect: if self.due.occasion.accepted().is_some() { Effect::None } else { intent.effect() },
            idempotent: intent.contract.idempotent,
            reconciles: intent.contract.blocks.reconcile.is_some(),
            inputs: Inputs {
                count: staged.len(),
                digest,
                basis: clearance.basis,
                files,
                commits: edge_commits(intent, state),
                list: None,
            },
            context: clearance.context.clone(),
            memory_sha256: clearance.job_context.memory_sha256(),
            allowed_by: clearance.allowed_by.clone(),
            approval: clearance.approval.clone(),
            granted: clearance.granted.clone(),
            reserved: clearance.allowance.reserved.clone(),
            enforced: clearance.enforced,
            worker: None,
        }
    }

    pub(super) fn record_start(&self, mut started: Started, recorder: &mut Recorder) -> io::Result<()> {
        let Inputs { files, list, .. } = &mut started.inputs;
        if files.len() > MAX_LISTED_INPUTS {
            *list = Some(self.objects().add_bytes(&serde_json::to_vec(files)?)?);
            files.truncate(MAX_LISTED_INPUTS);
        }
        recorder.flush_counted_runs(&started.intent)?;
        self.due.missed.clone().map(|missed| recorder.record_session_event(Event::Missed(missed))).transpose()?;
        recorder.record([(self.due.operation.clone(), Event::Started(Box::new(started)))])?;
        recorder.sync()
    }

    /// Records the events that end the attempt. They are durable when this returns.
    pub(super) fn record_end(&self, events: impl Iterator<Item = Event>, successor: Option<HandOff>) -> io::Result<()> {
        let mut recorder = self.cycle.recorder();
        recorder.record(events.map(|event| (self.due.operation.clone(), event)))?;
        let end = recorder.state.head;
        if let Some(successor) = successor {
            recorder.reporter.unsynced_ends += 1;
            drop(recorder);
            successor.let_successor_start();
            recorder = self.cycle.recorder();
            recorder.reporter.unsynced_ends -= 1;
        }
        if recorder.is_durable(end) { Ok(()) } else { recorder.sync() }
    }

    /// Whether recording the start can be put off until the end shows if the run needs entries or is only counted.
    pub(super) fn may_be_only_counted(&self, state: &State) -> bool {
        let clearance = &self.runner.clearance;
        let intent = &self.due.intent;
        intent.contract.timing.record_changes
            && intent.effect() != Effect::Write
            && self.due.occasion.cause == Cause::Slot
            && !clearance.allowance.is_counted
            && clearance.approval.is_none()
            && state.intents.get(&intent.id).is_some_and(|record| record.open.is_empty())
    }

    /// If the run ended as the last one did, counts it instead of recording it, and returns true.
    pub(super) fn count_if_same(&self, event: &Event) -> io::Result<bool> {
        let id = &self.due.intent.id;
        let now = self.cycle.context.clock.now();
        let mut recorder = self.cycle.recorder();
        let recorder = &mut *recorder;
        // Only a recorded `done` clears the overdue state, so that run must not be merely counted.
        let record = recorder
            .state
            .intents
            .get(id)
            .filter(|record| record.overdue.is_none() || !matches!(event, Event::Committed(_)));
        // After an `accept`, the same failure must be recorded again, because it blocks the intent's consumers once
        // more.
        let last = record.and_then(|record| {
            record.last_run.as_ref().filter(|last| !last.state().is_trouble() || record.last_failure.is_some())
        });
        let Some((last, last_slot)) =
            last.filter(|last| is_same(last, event, self.due.intent.digest)).zip(self.due.occasion.slot)
        else {
            return Ok(false);
        };
        let day = self.cycle.context.clock.zone.to_datetime(now).date();
        let missed = self.due.missed.as_ref().map_or(0, |missed| missed.count);
        let counted =
            Counted { intent: id.clone(), day, state: last.state(), count: 1, missed, last_slot, last_at: now };
        recorder.counted_runs.add(counted, &recorder.state).map(|()| true)
    }
}

fn is_same(last: &Operation, event: &Event, contract: Digest) -> bool {
    let made = |committed: &Committed| {
        committed.artifacts.iter().map(|made| (made.path.clone(), made.sha256)).collect::<Vec<_>>()
    };
    last.started.as_ref().is_some_and(|started| started.contract == contract)
        && match (event, last.state()) {
            // Daily totals are computed from entries, so spending must be recorded. So must a refused connection.
            (
                Event::Committed(Committed { run, .. })
                | Event::Skipped(Ended { run, .. })
                | Event::Failed(Ended { run, .. })
                | Event::Unverified(Ended { run, .. }),
                _,
            ) if run.connections.iter().any(|made| {
                made.outcome != ConnectionOutcome::Connected && made.outcome != ConnectionOutcome::Unreachable
            }) || run
                .spent
                .iter()
                .any(|(meter, spent)| *meter != Meter::Seconds && spent.amount > Amount::ZERO) =>
            {
                false
            }
            (Event::Committed(now), _) => {
                last.committed().map(made) == Some(made(now))
                    && !now.may_conflict()
                    && now.artifacts.iter().all(Artifact::changes_nothing)
            }
            // A retry or a wait takes effect only if an entry records it.
            (Event::Failed(ended) | Event::Unverified(ended), _) if ended.retry_at.or(ended.not_before).is_some() => {
                false
            }
            (Event::Skipped(_), WorkState::Idle)
            | (Event::Failed(_), WorkState::Failed)
            | (Event::Unverified(_), WorkState::Unverified) => true,
            _ => false,
        }
}
