//! The second half of a cycle: starts what is ready, up to `jobs` at once, until a scan finds nothing more.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use mdos_connectors::warden::Wardens;
use mdos_ledger::state::{Outcome, State};
use mdos_ledger::{IntentId, OperationId};

use super::queue::Queue;
use super::survey::{self, Progress, Survey};
use super::{Cycle, Recorder};
use crate::attempt::{self, Baton, Made, Relay};
use crate::lock::{Bell, Ring};
use crate::plan::Due;
use crate::{halt, heartbeat, term};

/// How often a busy cycle listens for the bell.
const TICK: Duration = Duration::from_millis(100);

struct Dispatcher<'a> {
    cycle: &'a Cycle<'a>,
    survey: Survey,
    queue: Queue,
    /// See [`Setting::only`](super::Setting::only).
    only: Option<&'a OperationId>,
    /// Whether something has run since the last scan, which may have changed the workspace.
    is_stale: bool,
}

enum News {
    /// An attempt has only the disk left to wait for, and its warden is free.
    Ended(IntentId, Wardens, Baton),
    Finished(Box<Due>, Wardens, io::Result<Made>),
}

fn announce(recorder: &mut Recorder) -> io::Result<()> {
    recorder.hurry(false);
    // No promise rests on this sync, but whoever waits for a request looks for its answer when `HEAD` moves.
    recorder.sync()
}

fn is_obstacle(state: &State, outcome: &Outcome) -> bool {
    state.problems.iter().any(|problem| problem.operation.is_some() && problem.reason == outcome.reason)
}

impl Dispatcher<'_> {
    fn advance(&mut self, ended: Option<&IntentId>) -> io::Result<()> {
        let (mut recorder, only) = (self.cycle.recorder(), self.only);
        let asked = only.map(|only| recorder.state.open_operations().filter(|open| open.id == *only));
        let asked: Option<Vec<_>> = asked.map(|open| open.map(|open| open.intent.clone()).collect());
        // Planning can itself end an operation, and so owe a handler a call.
        while asked.as_ref().is_none_or(|asked| !asked.is_empty()) {
            let affected =
                ended.filter(|_| only.is_none()).and_then(|ended| self.survey.affected_by(ended, &recorder.state));
            let busy = match &affected {
                Some(affected) => affected.iter().filter(|id| self.queue.is_busy(id)).cloned().collect(),
                None => {
                    let busy = self.queue.busy();
                    survey::tidy(&mut recorder, &busy).map(|()| busy)?
                }
            };
            let is_spent = |due: &Due| self.queue.is_spent(due) || only.is_some_and(|only| *only != due.operation);
            let progress =
                Progress { busy: &busy, ended, only: asked.as_deref().or(affected.as_deref()), is_spent: &is_spent };
            let before = recorder.state.head;
            let ready = self.survey.advance(self.cycle.setting, &mut recorder, &progress)?;
            self.queue.extend(ready);
            if before == recorder.state.head || !recorder.state.owes_calls() {
                break;
            }
        }
        // In a hurry, the next start syncs all this.
        if ended.is_some() && recorder.is_hurried() { Ok(()) } else { announce(&mut recorder) }
    }

    fn finish(&mut self, due: &Due, made: Made) -> io::Result<()> {
        let intent = &due.intent.id;
        self.queue.finish(intent);
        self.cycle.recorder().in_hand.remove(&due.operation);
        if made == Made::Left {
            self.queue.leave(due);
        } else if made == Made::Outdated {
            self.queue.forget(due);
            return self.rescan(false);
        }
        self.is_stale |= made == Made::Ran;
        // Between files or checkboxes, only a handler can have become due.
        if !self.queue.is_waiting(intent) || self.cycle.recorder().state.owes_calls() {
            self.advance(Some(intent))
        } else {
            Ok(())
        }
    }

    fn rescan(&mut self, is_later: bool) -> io::Result<()> {
        let mut recorder = self.cycle.recorder();
        let since = |id: &IntentId| (id.clone(), recorder.kept_waiting.get(id).copied().unwrap_or(self.survey.now));
        recorder.kept_waiting = self.queue.waiting().chain(self.survey.deferred.keys()).map(since).collect();
        drop(recorder);
        self.queue.reset(is_later);
        let now = (!is_later).then_some(self.survey.now);
        self.survey = Survey::take(self.cycle.setting, &mut self.cycle.recorder(), &self.queue.busy(), now)?;
        self.begin()
    }

    /// What follows each scan. A tick may free the items that depend on it, so another scan follows that.
    fn begin(&mut self) -> io::Result<()> {
        attempt::stop_abandoned(self.cycle);
        self.is_stale = self.cycle.undo_asked()? | self.cycle.tick_found(&self.survey, &self.queue.busy())?;
        self.advance(None)
    }

    /// The address to ping, if the policy could be read.
    fn heartbeat(&self) -> Option<String> {
        let is_sound =
            self.only.is_none() && self.survey.workspace.policy.faults.is_empty() && !self.survey.workspace.is_absent;
        self.cycle.setting.root.settings.heartbeat.clone().filter(|_| is_sound)
    }
}

/// Returns the heartbeat that the cycle has earned, and its last survey.
pub fn until_idle(
    cycle: &Cycle<'_>,
    tell: bool,
    only: Option<&OperationId>,
    outcomes: &mut Vec<Outcome>,
) -> io::Result<(Option<String>, Survey)> {
    let (bell, line) = (Bell::of(&cycle.setting.root.layout), term::Progress::new(tell));
    // A ring from before this cycle is answered by its first scan, and the time in it is not this cycle's.
    let answer = || if only.is_none() { bell.answer_for_all_work() } else { bell.answer() };
    answer();
    let survey = Survey::take(cycle.setting, &mut cycle.recorder(), &Default::default(), None)?;
    let mut dispatcher = Dispatcher { cycle, survey, queue: Queue::default(), only, is_stale: false };
    dispatcher.begin()?;
    cycle.recorder().report_to(&cycle.setting.audience, |operation| dispatcher.queue.has(operation));

    let ((finished, results), mut wardens) = (mpsc::channel(), Vec::<Wardens>::new());
    let (mut scanned, mut batons) = (Instant::now(), Vec::new());
    std::thread::scope(|scope| {
        loop {
            let is_time = cycle.setting.rescan.is_some_and(|period| scanned.elapsed() >= period.max(TICK));
            if halt::is_asked() {
                dispatcher.queue.reset(false);
            } else if let Some(ring) = answer().or(is_time.then_some(Ring { now: None })) {
                ring.now.filter(|_| only.is_none()).map(|now| cycle.recorder().set_clock(now)).transpose()?;
                dispatcher.rescan(true)?;
                scanned = Instant::now();
                // This scan stands in for a cycle, and a monitor must not take a long job for a dead mdos.
                dispatcher.heartbeat().map(|url| scope.spawn(move || heartbeat::ping(&url)));
            } else if dispatcher.is_stale && dispatcher.queue.is_empty() {
                dispatcher.rescan(false)?;
            }
            while let Some(due) = dispatcher.queue.start_next(cycle.setting.jobs) {
                let (finished, mut warden) = (finished.clone(), wardens.pop().unwrap_or_default());
                let before = batons.pop_if(|_| due.pool().is_none());
                let is_hurried = dispatcher.queue.is_long();
                cycle.recorder().hurry(is_hurried);
                cycle.recorder().in_hand.insert(due.operation.clone());
                scope.spawn(move || {
                    // While it waits for the disk, the cores can do the next job. One job at a time means that strictly.
                    let release = |warden: &mut Wardens| {
                        (is_hurried && cycle.setting.jobs > 1).then(Baton::pair).map(|(kept, passed)| {
                            let _ = finished.send(News::Ended(due.intent.id.clone(), std::mem::take(warden), passed));
                            kept
                        })
                    };
                    let relay = Relay { before, release: &release };
                    // A worker that ended without a word would leave the cycle waiting, with the lock, for ever.
                    let result = catch_unwind(AssertUnwindSafe(|| attempt::make(cycle, &due, &mut warden, relay)))
                        .unwrap_or_else(|_| Err(io::Error::other("a worker met a bug in mdos")));
                    let _ = finished.send(News::Finished(Box::new(due), warden, result));
                });
            }
            let settled = cycle.recorder().take_settled();
            for outcome in settled {
                // An obstacle to publishing is printed as an error when the cycle ends.
                if tell && !is_obstacle(&cycle.recorder().state, &outcome) {
                    line.clear();
                    term::outcome(&outcome);
                }
                outcomes.push(outcome);
            }
            if dispatcher.queue.is_empty() && (!dispatcher.is_stale || halt::is_asked()) {
                line.clear();
                return Ok(dispatcher.heartbeat());
            }
            if dispatcher.queue.is_empty() {
                continue;
            }
            line.show(|| dispatcher.queue.describe());
            match results.recv_timeout(TICK) {
                Ok(News::Ended(intent, warden, baton)) => {
                    batons.push(baton);
                    dispatcher.queue.release(&intent);
                    wardens.push(warden);
                }
                Ok(News::Finished(due, warden, result)) => {
                    wardens.extend(Some(warden).filter(|warden| !warden.is_empty()));
                    dispatcher.finish(&due, result?)?;
                }
                Err(_) if cycle.recorder().is_hurried() => announce(&mut cycle.recorder())?,
                Err(_) => {}
            }
        }
    })
    .map(|heartbeat| (heartbeat, dispatcher.survey))
}
