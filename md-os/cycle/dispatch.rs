//! The second half of a cycle: starts what is ready, up to `jobs` at once, until a survey finds nothing more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use mdos_connectors::warden::Warden;
use mdos_ledger::state::Outcome;
use mdos_ledger::{Digest, IntentId, OperationId};

use super::Cycle;
use super::survey::survey;
use crate::attempt;
use crate::lock::Bell;
use crate::plan::Due;
use crate::term::{self, Progress};

/// How often a busy cycle listens for the bell.
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Due>,
    running: BTreeMap<IntentId, Instant>,
    /// An operation that does not end, as when its `check` says no, is tried once for each text of its intent.
    tried: BTreeSet<(OperationId, Digest)>,
}

impl Queue {
    fn refill(&mut self, cycle: &Cycle<'_>) -> io::Result<()> {
        let busy = self.running.keys().cloned().collect();
        let mut recorder = cycle.recorder();
        let ready = survey(cycle.setting, &mut recorder, &busy)?.ready;
        self.waiting = ready
            .into_iter()
            .filter(|due| !self.tried.contains(&(due.operation.clone(), due.intent.source_digest)))
            .collect();
        // Whoever waits for a request reads its answer from the ledger.
        recorder.sync()
    }

    /// An intent never overlaps itself, and each of its operations is planned knowing how the last one ended.
    fn next(&mut self) -> Option<Due> {
        let due = self.waiting.pop_front()?;
        self.waiting.retain(|other| other.intent.id != due.intent.id);
        self.running.insert(due.intent.id.clone(), Instant::now());
        self.tried.insert((due.operation.clone(), due.intent.source_digest));
        Some(due)
    }

    fn describe(&self) -> String {
        let running: Vec<_> =
            self.running.iter().map(|(id, since)| format!("{id} ({} s)", since.elapsed().as_secs())).collect();
        format!("{:>17}  {}; {} queued", "running", running.join(", "), self.waiting.len())
    }
}

pub fn until_idle(cycle: &Cycle<'_>, tell: bool, outcomes: &mut Vec<Outcome>) -> io::Result<()> {
    let (bell, progress) = (Bell::of(&cycle.setting.root.layout), Progress::new(tell));
    let (finished, results) = mpsc::channel();
    let (mut queue, mut wardens) = (Queue::default(), Vec::<Warden>::new());
    // Whether something has ended since the last survey, which may have made more work due.
    let mut stale = true;
    std::thread::scope(|scope| {
        loop {
            let rung = bell.answer();
            if rung {
                queue.tried.clear();
            }
            if rung || stale && queue.waiting.is_empty() {
                queue.refill(cycle)?;
                stale = false;
            }
            while queue.running.len() < cycle.setting.jobs
                && let Some(due) = queue.next()
            {
                let (finished, mut warden) = (finished.clone(), wardens.pop());
                scope.spawn(move || {
                    let result = attempt::make(cycle, &due, &mut warden);
                    let _ = finished.send((due.intent.id.clone(), warden, result));
                });
            }
            for outcome in std::mem::take(&mut cycle.recorder().outcomes) {
                if tell {
                    progress.clear();
                    term::outcome(&outcome);
                }
                outcomes.push(outcome);
            }
            if queue.running.is_empty() {
                progress.clear();
                return Ok(());
            }
            progress.show(|| queue.describe());
            if let Ok((intent, warden, result)) = results.recv_timeout(TICK) {
                queue.running.remove(&intent);
                wardens.extend(warden);
                stale |= result?;
            }
        }
    })
}
