//! Which ready operation starts next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use mdos_decide::plan::{Due, Purpose};
use mdos_ledger::occasion::{Cause, ItemKey};
use mdos_ledger::{Digest, IntentId, OperationId, PoolName, disk};
use mdos_workspace::agenda::Priority;

use super::Activity;

/// A job with a time budget up to this is short. One extra slot is kept for short jobs.
const SHORT_BUDGET: Duration = Duration::from_secs(60);
/// How long every regular slot must have been busy with a long job before the extra slot is used.
const EXTRA_SLOT_DELAY: Duration = Duration::from_secs(1);
/// After waiting through this many scans, an intent goes first whatever its priority.
const MAX_SCANS_WAITED: u32 = 3;
/// Intents that change each other's inputs without `from` could trigger each other for ever. After this many runs, an
/// intent waits for a later scan.
const MAX_CHANGE_RUNS: u32 = 3;
/// A file that changes between each scan and start must not keep the cycle going.
const MAX_FALSE_STARTS: u32 = 5;
/// A queue of this length uses group commit, because the overhead per operation begins to matter.
const LONG_QUEUE: usize = 16;
/// The most jobs of one pool that are offered or running at once. Each needs a thread and a stage on this machine.
const MAX_SENT: usize = 64;

#[derive(Default)]
pub struct Queue {
    waiting: BTreeMap<IntentId, VecDeque<Due>>,
    /// The intents of `waiting`, in the order in which they are to start.
    order: BTreeSet<(Rank, IntentId)>,
    running: BTreeMap<IntentId, Running>,
    scans_waited: BTreeMap<IntentId, u32>,
    /// The operations tried so far, each with its intent's source digest. One that stays open, as when its `check` says
    /// no, is not tried again until its intent is edited or time passes.
    tried: BTreeSet<(OperationId, Digest)>,
    /// The operations whose worker could not be reached.
    left: BTreeSet<OperationId>,
    has_pools: bool,
    change_runs: BTreeMap<IntentId, u32>,
    false_starts: BTreeMap<OperationId, u32>,
    /// The next occurrences of repeating items that ran. They are skipped, so that an item that is far behind catches
    /// up by one line per cycle.
    successors: BTreeSet<(IntentId, ItemKey)>,
}

/// The sort key: scans waited if starved, whether it was requested, the intent's priority, and the item's priority.
type Rank = (Reverse<(Option<u32>, bool, i64)>, Priority);

struct Running {
    due: Due,
    since: Instant,
    is_short: bool,
    /// The worker pool. A job on a worker does not count against this machine's `jobs`.
    pool: Option<PoolName>,
    /// Whether the job has finished, so that only storing and publishing are left.
    has_ended: bool,
}

fn is_short(due: &Due) -> bool {
    due.intent.contract.budget.time() <= SHORT_BUDGET
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn busy(&self) -> BTreeSet<IntentId> {
        self.running.keys().chain(self.waiting.keys()).cloned().collect()
    }

    pub fn waiting(&self) -> impl Iterator<Item = &IntentId> {
        self.waiting.keys()
    }

    pub fn is_busy(&self, intent: &IntentId) -> bool {
        self.is_waiting(intent) || self.running.contains_key(intent)
    }

    pub fn is_long(&self) -> bool {
        let long = disk::long_queue(LONG_QUEUE);
        self.waiting.len() >= long || self.waiting.values().any(|queue| queue.len() >= long)
    }

    pub fn is_waiting(&self, intent: &IntentId) -> bool {
        self.waiting.contains_key(intent)
    }

    /// Whether an operation waits for its turn to run.
    pub fn has(&self, operation: &OperationId) -> bool {
        self.waiting.values().flatten().any(|due| due.operation == *operation && due.purpose == Purpose::Run)
    }

    pub fn was_tried(&self, due: &Due) -> bool {
        // Reconciling or following is not a new try. It either ends in an entry or lands in `left`.
        if due.purpose != Purpose::Run {
            return self.left.contains(&due.operation);
        }
        self.tried.contains(&(due.operation.clone(), due.intent.source_digest))
            || due.occasion.cause == Cause::Change && self.change_runs.get(&due.intent.id) >= Some(&MAX_CHANGE_RUNS)
            || due.occasion.cause == Cause::Checkbox
                && due.occasion.key().is_some_and(|key| self.successors.contains(&(due.intent.id.clone(), key.clone())))
    }

    /// Drops the operations that have not started, for a new scan to plan again. If `is_later`, time has passed, so
    /// everything may be tried again.
    pub fn reset(&mut self, is_later: bool) {
        for intent in std::mem::take(&mut self.waiting).into_keys().filter(|_| is_later) {
            *self.scans_waited.entry(intent).or_default() += 1;
        }
        self.order.clear();
        if is_later {
            self.tried.clear();
            self.left.clear();
            self.change_runs.clear();
            self.successors.clear();
        }
    }

    pub fn extend(&mut self, ready: Vec<Due>) {
        for due in ready {
            let id = due.intent.id.clone();
            self.has_pools |= due.pool().is_some();
            if !self.waiting.contains_key(&id) {
                self.order.insert((self.rank(&due), id.clone()));
            }
            self.waiting.entry(id).or_default().push_back(due);
        }
    }

    fn rank(&self, due: &Due) -> Rank {
        let starved = self.scans_waited.get(&due.intent.id).copied().filter(|scans| *scans >= MAX_SCANS_WAITED);
        let urgency = due.item.as_ref().and_then(|item| item.fields.priority).unwrap_or(Priority::Normal);
        (Reverse((starved, due.occasion.cause.is_asked(), due.intent.priority.into())), urgency)
    }

    /// Takes the next operation that has a free slot. An intent never runs concurrently with itself.
    pub fn start_next(&mut self, jobs: usize) -> Option<Due> {
        let within = |pool| self.running.values().filter(move |running| running.pool.as_ref() == pool);
        let at_work = || within(None).filter(|running| !running.has_ended);
        let is_full = at_work().count() >= jobs;
        let is_soon_free = || at_work().any(|running| running.is_short || running.since.elapsed() < EXTRA_SLOT_DELAY);
        let is_closed = is_full && is_soon_free() || within(None).count() > 2 * jobs;
        if is_closed && !self.has_pools {
            return None;
        }
        let mut sent = BTreeMap::<_, usize>::new();
        self.running.values().for_each(|running| *sent.entry(running.pool.as_ref()).or_default() += 1);
        let has_room = |due: &Due| match due.pool() {
            None => !is_closed && (!is_full || is_short(due)),
            pool => sent.get(&pool).is_none_or(|sent| *sent < MAX_SENT),
        };
        // A job that an earlier cycle left on a worker is running already, though it still waits here to be followed.
        let is_remote = |due: &Due| due.purpose != Purpose::Run && due.pool().is_some();
        let remote: Vec<_> =
            self.waiting.values().take_while(|_| self.has_pools).flatten().filter(|due| is_remote(due)).collect();
        let is_its_turn = |due: &Due| {
            let mut others = self.running.values().map(|running| &running.due).chain(remote.iter().copied());
            is_remote(due) || !others.any(|other| other.takes_turns_with(due))
        };
        let may_start = |id| {
            !self.running.contains_key(id)
                && self.waiting[id].front().is_some_and(|due| has_room(due) && is_its_turn(due))
        };
        let (_, id) = self.order.take(&self.order.iter().find(|(_, id)| may_start(id))?.clone())?;
        let mut queue = self.waiting.remove(&id)?;
        let due = queue.pop_front()?;
        self.scans_waited.remove(&id);
        if let Some(next) = queue.front() {
            self.order.insert((self.rank(next), id.clone()));
            self.waiting.insert(id.clone(), queue);
        }
        self.tried.extend((due.purpose == Purpose::Run).then(|| (due.operation.clone(), due.intent.source_digest)));
        self.successors.extend(due.successor.clone().map(|key| (id.clone(), key)));
        match due.occasion.cause {
            Cause::Change => *self.change_runs.entry(id.clone()).or_default() += 1,
            // These causes are external, so the changes that follow from them are not a loop.
            Cause::Slot | Cause::Checkbox | Cause::Request | Cause::Accept => self.change_runs.clear(),
            _ => {}
        }
        self.running.insert(
            id,
            Running {
                due: due.clone(),
                since: Instant::now(),
                is_short: is_short(&due),
                pool: due.pool().cloned(),
                has_ended: false,
            },
        );
        Some(due)
    }

    /// Lets an operation be tried again after a false start, up to `MAX_FALSE_STARTS` times.
    pub fn forget(&mut self, due: &Due) {
        let false_starts = self.false_starts.entry(due.operation.clone()).or_default();
        *false_starts += 1;
        if *false_starts <= MAX_FALSE_STARTS {
            self.tried.remove(&(due.operation.clone(), due.intent.source_digest));
        }
    }

    pub fn leave(&mut self, due: &Due) {
        self.left.insert(due.operation.clone());
    }

    /// Frees the slot of an intent whose job has finished, so that another job can start.
    pub fn release(&mut self, intent: &IntentId) {
        self.running.get_mut(intent).into_iter().for_each(|running| running.has_ended = true);
    }

    pub fn finish(&mut self, intent: &IntentId) {
        self.running.remove(intent);
    }

    pub fn activity(&self) -> Activity {
        Activity {
            running: self.running.iter().map(|(id, running)| (id.clone(), running.since.elapsed())).collect(),
            queued: self.waiting.values().map(VecDeque::len).sum(),
        }
    }
}
