//! The second half of a cycle: starts what is ready, up to `jobs` at once, until a scan finds nothing more.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use mdos_connectors::warden::Wardens;
use mdos_ledger::state::Outcome;
use mdos_ledger::{IntentId, OperationId};

use super::Cycle;
use super::queue::Queue;
use super::survey::{Progress, Survey};
use crate::attempt::{self, Made};
use crate::lock::Bell;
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

impl Dispatcher<'_> {
    fn advance(&mut self, ended: Option<&IntentId>) -> io::Result<()> {
        let mut recorder = self.cycle.recorder();
        let asked =
            recorder.state.open_operations().find(|open| Some(&open.id) == self.only).map(|open| open.intent.clone());
        // Planning can itself end an operation, and so owe a handler a call.
        while self.only.is_none() || asked.is_some() {
            let is_spent = |due: &Due| self.queue.is_spent(due) || self.only.is_some_and(|only| *only != due.operation);
            let progress = Progress { busy: &self.queue.busy(), ended, only: asked.as_ref(), is_spent: &is_spent };
            let ready = self.survey.advance(self.cycle.setting, &mut recorder, &progress)?;
            self.queue.extend(ready);
            if !recorder.state.owes_calls() {
                break;
            }
        }
        // No promise rests on this sync, but whoever waits for a request looks for its answer when `HEAD` moves.
        recorder.sync()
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
        self.is_stale = self.cycle.undo_asked()? | self.cycle.tick_found(&self.survey, &self.queue.busy())?;
        self.advance(None)
    }

    /// The address to ping, if the policy could be read.
    fn heartbeat(&self) -> Option<String> {
        let is_sound = self.only.is_none()
            && self.survey.workspace.policy.faults.is_empty()
            && self.cycle.setting.root.layout.workspace.is_dir();
        self.cycle.setting.root.settings.heartbeat.clone().filter(|_| is_sound)
    }
}

/// Returns the heartbeat that the cycle has earned.
pub fn until_idle(
    cycle: &Cycle<'_>,
    tell: bool,
    only: Option<&OperationId>,
    outcomes: &mut Vec<Outcome>,
) -> io::Result<Option<String>> {
    let (bell, line) = (Bell::of(&cycle.setting.root.layout), term::Progress::new(tell));
    // A ring from before this cycle is answered by its first scan, and the time in it is not this cycle's.
    bell.answer();
    let survey = Survey::take(cycle.setting, &mut cycle.recorder(), &Default::default(), None)?;
    let mut dispatcher = Dispatcher { cycle, survey, queue: Queue::default(), only, is_stale: false };
    dispatcher.begin()?;

    let ((finished, results), mut wardens) = (mpsc::channel(), Vec::<Wardens>::new());
    std::thread::scope(|scope| {
        loop {
            if halt::is_asked() {
                dispatcher.queue.reset(false);
            } else if let Some(ring) = bell.answer() {
                ring.now.filter(|_| only.is_none()).map(|now| cycle.recorder().set_clock(now)).transpose()?;
                dispatcher.rescan(true)?;
                // This scan stands in for a cycle, and a monitor must not take a long job for a dead mdos.
                dispatcher.heartbeat().map(|url| scope.spawn(move || heartbeat::ping(&url)));
            } else if dispatcher.is_stale && dispatcher.queue.is_empty() {
                dispatcher.rescan(false)?;
            }
            while let Some(due) = dispatcher.queue.start_next(cycle.setting.jobs) {
                let (finished, mut warden) = (finished.clone(), wardens.pop().unwrap_or_default());
                scope.spawn(move || {
                    // A worker that ended without a word would leave the cycle waiting, with the lock, for ever.
                    let result = catch_unwind(AssertUnwindSafe(|| attempt::make(cycle, &due, &mut warden)))
                        .unwrap_or_else(|_| Err(io::Error::other("a worker met a bug in mdos")));
                    let _ = finished.send((due, warden, result));
                });
            }
            for outcome in std::mem::take(&mut cycle.recorder().outcomes) {
                if tell {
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
            if let Ok((due, warden, result)) = results.recv_timeout(TICK) {
                let intent = &due.intent.id;
                dispatcher.queue.finish(intent);
                wardens.push(warden);
                match result? {
                    Made::Outdated => {
                        dispatcher.queue.forget(&due);
                        dispatcher.rescan(false)?;
                    }
                    made => {
                        dispatcher.is_stale |= made == Made::Ran;
                        // Between files or checkboxes, only a handler can have become due.
                        if !dispatcher.queue.is_waiting(intent) || cycle.recorder().state.owes_calls() {
                            dispatcher.advance(Some(intent))?;
                        }
                    }
                }
            }
        }
    })
}
