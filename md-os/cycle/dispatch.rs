//! The second half of a cycle: starts what is ready, up to `jobs` at once, until a scan finds nothing more.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use mdos_connectors::supervisor::Supervisors;
use mdos_decide::plan::{Due, is_abandoned};
use mdos_ledger::state::Outcome;
use mdos_ledger::{Code, IntentId};

use super::attempt::{self, HandOff, Slot};
use super::queue::Queue;
use super::scan::{Pass, Scan, record_calls_and_unusable};
use super::{AttemptResult, Cycle, Progress, Recorder, Selection, heartbeat, locked};
use crate::root::{Rescan, RescanSignal, shutdown};

/// How often a busy cycle checks for a rescan signal.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// While jobs run, the channels are served this often, so that a long job holds up neither an alert nor an answer.
const NOTIFY_INTERVAL: Duration = Duration::from_secs(60);
/// A rescan stands for another cycle, which would have served them too.
const NOTIFY_AFTER_RESCAN: Duration = Duration::from_secs(2);

struct Dispatcher<'a> {
    cycle: &'a Cycle<'a>,
    scan: Scan,
    queue: Queue,
    /// See [`CycleOptions::only`](super::CycleOptions::only).
    only: Option<&'a Selection>,
    /// Whether something has run since the last scan, which may have changed the workspace.
    is_stale: bool,
}

/// What the thread of an attempt tells the dispatcher.
enum Message {
    /// The job is over and only its sync is left, so another attempt can take its slot and its supervisors.
    SlotFree(IntentId, Supervisors, HandOff),
    Finished(Box<Due>, Supervisors, io::Result<AttemptResult>),
}

/// Returns the last scan.
pub(super) fn until_idle(
    cycle: &Cycle<'_>,
    only: Option<&Selection>,
    progress: Option<&dyn Progress>,
    outcomes: &mut Vec<Outcome>,
) -> io::Result<Scan> {
    let root = cycle.context.root;
    let options = cycle.options;
    let signal = RescanSignal::of(&root.layout);
    let take_signal = || if only.is_none() { signal.take_for_all_work() } else { signal.take() };
    // Discard any signal from before this cycle: the first scan covers it, and its time does not apply to this cycle.
    take_signal();
    let scan = cycle.scan(&BTreeSet::new(), None)?;
    let mut dispatcher = Dispatcher { cycle, scan, queue: Queue::default(), only, is_stale: false };
    dispatcher.after_scan()?;
    dispatcher.report_backlog();

    let (sender, messages) = mpsc::channel();
    let mut idle_supervisors = Vec::<Supervisors>::new();
    let mut hand_offs = Vec::new();
    let mut scanned_at = Instant::now();
    let mut notified_at = Instant::now();
    let mut has_rescanned = false;
    std::thread::scope(|scope| {
        let mut notifying: Option<ScopedJoinHandle<'_, ()>> = None;
        loop {
            let is_time = options.rescan.is_some_and(|period| scanned_at.elapsed() >= period.max(POLL_INTERVAL));
            if shutdown::is_requested() {
                dispatcher.queue.reset(false);
            } else if let Some(rescan) = take_signal().or(is_time.then(Rescan::default)) {
                if let Some(now) = rescan.now.filter(|_| only.is_none()) {
                    cycle.recorder().set_clock(now)?;
                }
                dispatcher.rescan(true)?;
                scanned_at = Instant::now();
                has_rescanned = true;
                // Ping on each rescan, so that a monitor does not mistake a long job for a dead mdos.
                if let Some(url) = dispatcher.scan.heartbeat(root).filter(|_| only.is_none()) {
                    scope.spawn(move || heartbeat::ping(root, &url));
                }
            } else if dispatcher.is_stale && dispatcher.queue.is_empty() {
                dispatcher.rescan(false)?;
            }

            while let Some(due) = dispatcher.queue.start_next(options.jobs) {
                let is_group_commit = dispatcher.queue.is_long();
                cycle.recorder().set_group_commit(is_group_commit);
                locked(&cycle.active).insert(due.operation.clone());
                let thread = AttemptThread {
                    supervisors: idle_supervisors.pop().unwrap_or_default(),
                    predecessor: hand_offs.pop_if(|_| due.pool().is_none()),
                    // `jobs: 1` promises that no two attempts overlap at all.
                    frees_slot_early: is_group_commit && options.jobs > 1,
                    sender: sender.clone(),
                    due,
                };
                scope.spawn(move || thread.run(cycle));
            }

            report(cycle, progress, outcomes);
            let is_notifying = notifying.as_ref().is_some_and(|thread| !thread.is_finished());
            let is_time = notified_at.elapsed() >= if has_rescanned { NOTIFY_AFTER_RESCAN } else { NOTIFY_INTERVAL };
            if is_time
                && !is_notifying
                && only.is_none()
                && !root.settings.notify.is_empty()
                && !dispatcher.queue.is_empty()
            {
                notified_at = Instant::now();
                has_rescanned = false;
                notifying = Some(scope.spawn(|| notify_meanwhile(cycle)));
            }
            if dispatcher.queue.is_empty() && (!dispatcher.is_stale || shutdown::is_requested()) {
                progress.inspect(|progress| progress.idle());
                return io::Result::Ok(());
            } else if dispatcher.queue.is_empty() {
                continue;
            }
            progress.inspect(|progress| progress.busy(&|| dispatcher.queue.activity()));
            match messages.recv_timeout(POLL_INTERVAL) {
                Ok(Message::SlotFree(intent, supervisors, hand_off)) => {
                    hand_offs.push(hand_off);
                    dispatcher.queue.release(&intent);
                    idle_supervisors.push(supervisors);
                }
                Ok(Message::Finished(due, supervisors, result)) => {
                    idle_supervisors.extend(Some(supervisors).filter(|supervisors| !supervisors.is_empty()));
                    dispatcher.finish(&due, result?)?;
                }
                Err(_) if cycle.recorder().is_group_commit() => move_head(&mut cycle.recorder())?,
                Err(_) => {}
            }
        }
    })?;
    Ok(dispatcher.scan)
}

/// Passes on the outcomes that are durable.
pub(super) fn report(cycle: &Cycle<'_>, progress: Option<&dyn Progress>, outcomes: &mut Vec<Outcome>) {
    let durable = cycle.recorder().reporter.take_durable();
    for outcome in durable {
        // An obstacle to publishing is shown as an error when the cycle ends.
        if let Some(progress) = progress.filter(|_| outcome.code != Code::PublishBlocked) {
            progress.outcome(&outcome);
        }
        outcomes.push(outcome);
    }
}

fn notify_meanwhile(cycle: &Cycle<'_>) {
    let root = cycle.context.root;
    let notifier = &cycle.options.notifier;
    let served = notifier.collect_replies(cycle).and_then(|has_replies| {
        if has_replies {
            RescanSignal::of(&root.layout).send(None)?;
        }
        notifier.deliver(cycle)
    });
    if let Err(error) = served {
        root.warn(&format!("notifications will be sent after the jobs have ended: {error:#}"));
    }
}

/// Leaves group commit, so that `HEAD` names the last entry.
fn move_head(recorder: &mut Recorder) -> io::Result<()> {
    recorder.set_group_commit(false);
    // No promise rests on this sync, but a command that waits on a request checks for the answer when `HEAD` moves.
    recorder.sync()
}

struct AttemptThread {
    due: Due,
    supervisors: Supervisors,
    predecessor: Option<HandOff>,
    frees_slot_early: bool,
    sender: mpsc::Sender<Message>,
}

impl AttemptThread {
    fn run(self, cycle: &Cycle<'_>) {
        let Self { due, mut supervisors, predecessor, frees_slot_early, sender } = self;
        let free_slot = |supervisors: &mut Supervisors| {
            let (kept, passed) = frees_slot_early.then(HandOff::pair)?;
            let _ = sender.send(Message::SlotFree(due.intent.id.clone(), std::mem::take(supervisors), passed));
            Some(kept)
        };
        let slot = Slot { predecessor, free: &free_slot };
        // Catch panics: a thread that ended without a message would leave the cycle waiting for ever, holding the lock.
        let result = catch_unwind(AssertUnwindSafe(|| attempt::run(cycle, &due, &mut supervisors, slot)))
            .unwrap_or_else(|_| Err(io::Error::other("an attempt met a bug in mdos")));
        let _ = sender.send(Message::Finished(Box::new(due), supervisors, result));
    }
}

impl Dispatcher<'_> {
    /// Queues what is ready. With `ended`, only the intents that its end can affect are planned.
    fn plan(&mut self, ended: Option<&IntentId>) -> io::Result<()> {
        let Self { cycle, only, .. } = *self;
        let intents_of = |only: &Selection| {
            let recorder = cycle.recorder();
            let selected = recorder.state.open_operations().filter(|open| only.has(&open.id, &open.occasion));
            let mut intents: Vec<_> = selected.map(|open| open.intent.clone()).collect();
            intents.dedup();
            intents
        };
        let requested = only.map(intents_of);
        let conversations = cycle.conversations().clone();
        // Loop, because planning can itself end an operation and so make a handler call pending.
        while requested.as_ref().is_none_or(|requested| !requested.is_empty()) {
            let mut recorder = cycle.recorder();
            let affected =
                ended.filter(|_| only.is_none()).and_then(|ended| self.scan.affected_by(ended, &recorder.state));
            let busy = match &affected {
                Some(affected) => affected.iter().filter(|id| self.queue.is_busy(id)).cloned().collect(),
                None => self.queue.busy(),
            };
            if affected.is_none() {
                record_calls_and_unusable(&mut recorder, &busy)?;
            }
            let head_before = recorder.state.head;
            drop(recorder);
            let ready = self.scan.plan(&Pass {
                context: cycle.context,
                recorder: &cycle.recorder,
                conversations: &conversations,
                busy: &busy,
                ended,
                only: requested.as_deref().or(affected.as_deref()),
                was_tried: &|due| {
                    self.queue.was_tried(due) || only.is_some_and(|only| !only.has(&due.operation, &due.occasion))
                },
            })?;
            self.queue.extend(ready);
            let recorder = cycle.recorder();
            if recorder.state.head == head_before || !recorder.state.has_pending_handler_calls() {
                break;
            }
        }
        let mut recorder = cycle.recorder();
        // Under group commit, the next start syncs these entries.
        if ended.is_some() && recorder.is_group_commit() { Ok(()) } else { move_head(&mut recorder) }
    }

    fn finish(&mut self, due: &Due, result: AttemptResult) -> io::Result<()> {
        let intent = &due.intent.id;
        self.queue.finish(intent);
        locked(&self.cycle.active).remove(&due.operation);
        match result {
            AttemptResult::Ran => self.is_stale = true,
            AttemptResult::Nothing => {}
            AttemptResult::LeftOnWorker => self.queue.leave(due),
            AttemptResult::Outdated => {
                self.queue.forget(due);
                return self.rescan(false);
            }
        }
        // While the intent has more files or checkboxes queued, only a handler can have become due.
        if !self.queue.is_waiting(intent) || self.cycle.recorder().state.has_pending_handler_calls() {
            self.plan(Some(intent))
        } else {
            Ok(())
        }
    }

    /// `is_later` says that time has passed, so that what was tried may be tried again.
    fn rescan(&mut self, is_later: bool) -> io::Result<()> {
        let since = |id: &IntentId| (id.clone(), self.scan.waiting_since.get(id).copied().unwrap_or(self.scan.now));
        let waiting_since = self.queue.waiting().chain(self.scan.deferred.keys()).map(since).collect();
        self.queue.reset(is_later);
        self.scan = self.cycle.scan(&self.queue.busy(), (!is_later).then_some(self.scan.now))?;
        self.scan.waiting_since = waiting_since;
        self.after_scan()
    }

    /// Applies approved results, undos and ticks, and plans. A tick may unblock other items, so any change forces another
    /// scan.
    fn after_scan(&mut self) -> io::Result<()> {
        self.stop_abandoned();
        let has_published = self.cycle.publish_approved()?;
        let has_undone = self.cycle.undo_requested()?;
        let has_ticked = self.cycle.tick_found(&self.scan, &self.queue.busy())?;
        self.is_stale = has_published || has_undone || has_ticked;
        self.plan(None)
    }

    /// Tells workers to stop the attempts that are about to be abandoned because their intents are invalid or removed.
    fn stop_abandoned(&self) {
        let active = locked(&self.cycle.active).clone();
        let recorder = self.cycle.recorder();
        let abandoned = recorder
            .state
            .intents
            .values()
            .flat_map(|record| record.open.iter().filter(|open| is_abandoned(record, open)));
        let leases: Vec<_> =
            abandoned.filter(|open| !active.contains(&open.id)).filter_map(|open| open.lease().cloned()).collect();
        drop(recorder);
        leases.iter().for_each(|lease| self.cycle.options.remote.stop(self.cycle.context.root, lease));
    }

    fn report_backlog(&self) {
        let Recorder { reporter, state, .. } = &mut *self.cycle.recorder();
        let now = self.cycle.context.clock.local().datetime();
        reporter.report_to(&self.cycle.options.audience, &state.unreported, now, |operation| self.queue.has(operation));
    }
}
