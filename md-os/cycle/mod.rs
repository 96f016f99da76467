//! One cycle, from taking the lock to building the reports.

mod attempt;
mod cleaning;
mod counted_runs;
mod dispatch;
mod dry_run;
mod garbage;
mod heartbeat;
mod idle_cache;
mod intake;
mod opening;
mod options;
mod publishing;
mod queue;
mod recorder;
mod reporter;
mod scan;
mod ticks;
mod undo;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use jiff::Timestamp;
use mdos_decide::gate::{AsksForResult, Clearance, Conversation};
use mdos_decide::hold::Hold;
use mdos_decide::paths::{FileDigests, Resolved};
use mdos_decide::plan::{Due, Purpose};
use mdos_ledger::chain::Ledger;
use mdos_ledger::checkpoint::Checkpoint;
use mdos_ledger::event::{Committed, Event, Started};
use mdos_ledger::inbox::Inbox;
use mdos_ledger::objects::Objects;
use mdos_ledger::state::Outcome;
use mdos_ledger::{IntentId, OperationId};
use mdos_workspace::listing::{Listing, NoteFilter};
use mdos_workspace::policy::Policy;
use mdos_workspace::scan::Workspace;

pub use attempt::{Attempt, AttemptResult, Start, next_attempt_id, result_if_outdated};
pub use dry_run::{DryRun, Snapshot};
pub use garbage::Garbage;
use idle_cache::IdleCache;
pub use opening::NewSettings;
pub use options::{
    Activity, Audience, CycleOptions, ItemInterpreter, Notifier, Progress, RemoteRunner, Selection, StatusNoteKeeper,
};
pub use recorder::{Recorder, session_start};
use scan::Scan;

use crate::execute::{Gatekeeper, Host, JobRunner};
use crate::git;
use crate::observe::{Gate, RunContext, ScanFacts};
use crate::publish::reports;
use crate::root::detached::CycleFlags;
use crate::root::{Lock, Notice, RescanSignal, Root, shutdown, signing};

/// What happened in a cycle.
#[derive(Default)]
pub struct Summary {
    pub outcomes: Vec<Outcome>,
    /// What has failed and is left for the next cycle to try again.
    pub errors: BTreeSet<String>,
}

impl Summary {
    pub fn has_trouble(&self) -> bool {
        !self.errors.is_empty() || self.outcomes.iter().any(|outcome| outcome.state.is_trouble())
    }

    pub fn notify_errors(&self, root: &Root) {
        self.errors.iter().for_each(|error| (root.notify)(Notice::Error(error)));
    }

    /// Reports the outcomes that need a person, for a command that does not print outcomes. No later cycle will, since
    /// the ledger counts them as reported.
    pub fn notify_urgent(&self, root: &Root) {
        self.outcomes
            .iter()
            .filter(|outcome| outcome.needs_person)
            .for_each(|outcome| (root.notify)(Notice::Outcome(outcome)));
    }
}

/// What the threads of a cycle share.
pub struct Cycle<'a> {
    pub context: &'a RunContext<'a>,
    pub host: Host<'a>,
    options: &'a CycleOptions,
    recorder: Mutex<Recorder>,
    scan_facts: Mutex<Arc<ScanFacts>>,
    /// The conversations in progress, with the innermost delegate last.
    conversations: Mutex<Vec<Conversation>>,
    /// The operations that a thread of this cycle is working on.
    active: Mutex<BTreeSet<OperationId>>,
    /// The operations that this cycle has published, or has tried to.
    published: Mutex<BTreeSet<OperationId>>,
    /// See [`Summary::errors`]. This lock is also held while publishing, so that two operations never interleave their
    /// file swaps.
    errors: Mutex<BTreeSet<String>>,
    /// The checkpoint that was on disk when the cycle started.
    checkpoint: Option<Checkpoint>,
}

/// Runs a cycle. If one is running already, asks that to scan again and returns `None`.
pub fn run(context: &RunContext<'_>, options: &CycleOptions) -> Result<Option<Summary>> {
    let root = context.root;
    let signal = RescanSignal::of(&root.layout);
    let try_lock =
        || if options.only.is_none() { Lock::try_take_for_all_work(&root.layout) } else { Lock::try_take(root) };
    let mut lock = try_lock()?;
    if lock.is_none() && options.only.is_some() {
        signal.send(context.clock.given())?;
    } else if lock.is_none() {
        let flags = CycleFlags {
            commit: options.sharing == Some(git::Sharing::Commit),
            sync: options.sharing == Some(git::Sharing::Sync),
            jobs: Some(options.jobs),
        };
        signal.send_for_all_work(context.clock.given(), flags)?;
    }
    // The lock holder checks for a signal after unlocking, and the sender retries the lock after signalling, so no
    // signal is lost.
    let mut has_signalled = lock.is_none();
    let mut summary: Option<Summary> = None;
    loop {
        if lock.is_none() && (has_signalled || signal.is_pending()) && !shutdown::is_requested() {
            lock = try_lock()?;
        }
        has_signalled = false;
        let Some(held) = lock.take() else { return Ok(summary) };
        let summary = summary.get_or_insert_default();
        let heartbeat = run_locked(context, options, &held, summary).inspect_err(|_| {
            // The error replaces the JSON that would list the outcomes, so report the urgent ones here.
            if options.progress.is_none() {
                summary.notify_urgent(root);
            }
        })?;
        // Unlock before the ping, so that a slow monitor does not block the next cycle.
        drop(held);
        heartbeat.iter().for_each(|url| heartbeat::ping(root, url));
    }
}

/// Recovers from a crash, takes in the requests that need no job, and lets `also` add entries. It records no scan.
pub fn run_without_jobs(
    context: &RunContext<'_>,
    options: &CycleOptions,
    lock: &Lock,
    also: impl FnOnce(&mut Recorder) -> Result<()>,
) -> Result<Summary> {
    let layout = &context.root.layout;
    let cycle = Cycle::open(context, options, lock, None)?;
    let mut files = Inbox::of(&layout.ledger).files()?;
    files.retain(|file| file.request.as_ref().is_ok_and(|request| request.action.runs_nothing()));
    let has_requests = !files.is_empty();
    intake::take_in_requests(context, files, &Policy::load(layout), &mut cycle.recorder())?;
    cycle.catch_up()?;
    also(&mut cycle.recorder())?;
    let mut summary = Summary::default();
    if let Some(note) = layout.status_note.as_deref().filter(|_| has_requests && !cycle.lacks_workspace()) {
        summary.errors.extend(options.status_note.refresh(&cycle, note).err().map(status_note_error));
    }
    cycle.close(&mut summary).map(|_| summary)
}

/// Brings the ledger up to date, and then calls `work` in a new session. Only the jobs that `work` requests run.
pub fn with_session<T>(
    context: &RunContext<'_>,
    options: &CycleOptions,
    lock: &Lock,
    work: impl FnOnce(&Cycle<'_>) -> Result<T>,
) -> Result<(T, Summary)> {
    let cycle = Cycle::open(context, options, lock, None)?;
    cycle.catch_up()?;
    cycle.host.stages.clear();
    cycle.scan(&BTreeSet::new(), None)?;
    cycle.recorder().end_session()?;
    let mut summary = Summary { outcomes: cycle.recorder().reporter.take_durable(), ..Summary::default() };
    let result = work(&cycle);
    cycle.close(&mut summary).and(result).map(|result| (result, summary))
}

/// Runs one cycle under the lock. Returns the heartbeat URL, if the monitor should be pinged.
fn run_locked(
    context: &RunContext<'_>,
    options: &CycleOptions,
    lock: &Lock,
    summary: &mut Summary,
) -> Result<Option<String>> {
    let root = context.root;
    if IdleCache::applies_to(context, options) {
        if IdleCache::is_still_valid(context, options) {
            return Ok(root.settings.heartbeat.clone());
        }
        context.dependencies.start_recording();
    }
    let git = options.sharing.map(|sharing| opening::begin_git(root, lock, sharing, options.takes_over)).transpose()?;
    let (git, loaded) = git.unzip();
    let cycle = Cycle::open(context, options, lock, loaded)?;
    let head_at_start = cycle.recorder().state.head;
    if let Some(git) = &git {
        let events = git.problem_events(&cycle.recorder().state);
        events.into_iter().try_for_each(|event| cycle.recorder().record_session_event(event))?;
    }
    cycle.catch_up()?;
    cycle.host.stages.clear();
    if let Some(agent) = root.settings.resolve_items.as_ref().filter(|_| options.only.is_none()) {
        options.interpreter.interpret(&cycle, agent)?;
    }
    let status_note = root.layout.status_note.as_deref().filter(|_| !cycle.lacks_workspace());
    if let Some(note) = status_note.filter(|_| options.only.is_none()) {
        summary.errors.extend(options.status_note.submit_ticks(&cycle, note).err().map(status_note_error));
    }
    let progress = options.progress.as_deref();
    let mut last_scan = dispatch::until_idle(&cycle, options.only.as_ref(), progress, &mut summary.outcomes)?;
    if options.only.is_none() && !shutdown::is_requested() {
        // Replies are read after the work, so that a slow server delays no job, and each request is up to date.
        if options.notifier.collect_replies(&cycle)? {
            last_scan = dispatch::until_idle(&cycle, None, progress, &mut summary.outcomes)?;
        }
        options.notifier.deliver(&cycle)?;
        dispatch::report(&cycle, progress, &mut summary.outcomes);
        let uncleaned = |error| format!("old files are not cleaned up, and a cycle will try in an hour: {error:#}");
        summary.errors.extend(cycle.clean_if_due().err().map(uncleaned));
    }
    if let Some(note) = status_note.filter(|_| !last_scan.workspace.is_absent) {
        summary.errors.extend(options.status_note.refresh(&cycle, note).err().map(status_note_error));
    }
    if let Some(git) = git.as_ref().filter(|_| context.dependencies.is_recording()) {
        // Finding Git's files starts processes, which is worth it only for a cycle that has recorded nothing.
        let is_idle = cycle.recorder().state.head == head_at_start;
        match is_idle.then(|| git.state_files()) {
            Some(Ok(files)) => files.iter().for_each(|file| context.dependencies.add(file)),
            _ => context.dependencies.invalidate(),
        }
    }
    let idle_cache = IdleCache::after(context, &last_scan, &cycle.recorder());
    let ledger = cycle.close(summary)?;
    if options.only.is_none() {
        context.digests.store();
    }
    let unfinished = git.map(|git| git.finish(&ledger)).transpose()?;
    let is_committed = unfinished.as_ref().is_some_and(|unfinished| !unfinished.is_put_off);
    summary.errors.extend(unfinished.unwrap_or_default().lacks);
    if let Some(mut idle_cache) = idle_cache.filter(|_| summary.errors.is_empty() && !shutdown::is_requested()) {
        idle_cache.is_committed = is_committed;
        idle_cache.store(&root.layout);
    }
    Ok(last_scan.heartbeat(root).filter(|_| options.only.is_none()))
}

fn status_note_error(error: anyhow::Error) -> String {
    format!("the status note cannot be kept up to date: {error:#}")
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a thread panicked, and what it left cannot be trusted")
}

impl Cycle<'_> {
    pub fn recorder(&self) -> MutexGuard<'_, Recorder> {
        locked(&self.recorder)
    }

    #[track_caller]
    pub fn record_durably(&self, operation: &OperationId, event: Event) -> io::Result<()> {
        let mut recorder = self.recorder();
        recorder.record([(operation.clone(), event)])?;
        recorder.sync()
    }

    /// Records why an operation does not start.
    pub fn hold(&self, due: &Due, hold: &Hold) -> io::Result<AttemptResult> {
        self.recorder().hold(due, hold).map(|()| AttemptResult::Nothing)
    }

    pub fn is_cancelled(&self, due: &Due) -> bool {
        self.recorder().is_cancelled(due)
    }

    /// The conversations that are under way, for the gate to count against the day's totals.
    pub fn conversations(&self) -> MutexGuard<'_, Vec<Conversation>> {
        locked(&self.conversations)
    }

    /// Reads the workspace as it is now, and records nothing.
    pub fn read_workspace(&self) -> Workspace {
        let listing = list(self.context);
        let recorder = self.recorder();
        let workspace = intake::read_workspace(self.context, listing, &recorder.state);
        *locked(&self.scan_facts) = Arc::new(ScanFacts::of(&workspace));
        workspace
    }

    /// Runs an operation that is queued, and no other.
    pub fn run_only(&self, operation: &OperationId) -> io::Result<()> {
        dispatch::until_idle(self, Some(&Selection::Operation(operation.clone())), None, &mut Vec::new()).map(drop)
    }

    /// Scans the workspace. Pass an earlier scan's time as `now` to plan as if no time had passed.
    fn scan(&self, busy: &BTreeSet<IntentId>, now: Option<Timestamp>) -> io::Result<Scan> {
        let mut recorder = self.recorder();
        let scan = Scan::take(self.context, || list(self.context), &mut recorder, busy, now)?;
        // The facts change while the recorder is locked, so that `gate` can tell whether it has the latest.
        if !scan.workspace.is_absent {
            *locked(&self.scan_facts) = scan.facts.clone();
        }
        Ok(scan)
    }

    fn scan_facts(&self) -> Arc<ScanFacts> {
        locked(&self.scan_facts).clone()
    }

    /// Asks the gate, and returns with the recorder still locked.
    fn gate(
        &self,
        due: &Due,
        resolved: &Resolved,
        staged: Option<&FileDigests>,
    ) -> (Result<Clearance, Hold>, MutexGuard<'_, Recorder>) {
        loop {
            let scan = self.scan_facts();
            // The policy is read again, since a row may have changed while this operation waited its turn.
            let policy = Policy::load(&self.context.root.layout);
            let conversations = self.conversations().clone();
            let gate = Gate {
                context: self.context,
                due,
                resolved,
                staged,
                policy: &policy,
                scan: &scan,
                conversations: &conversations,
            };
            let (verdict, recorder) = gate.decide(|| self.recorder());
            // A scan that held the lock meanwhile may have found a paused agent or a new `deny` row.
            if Arc::ptr_eq(&scan, &self.scan_facts()) {
                return (verdict, recorder);
            }
        }
    }

    /// Asks the gate about what a job has made.
    fn review(
        &self,
        runner: &JobRunner<'_>,
        started: &Started,
        result: &Committed,
    ) -> Result<Option<AsksForResult>, Hold> {
        let gate = Gate {
            context: self.context,
            due: runner.job.due,
            resolved: &runner.job.resolved,
            staged: Some(&runner.stage.inputs),
            policy: &Policy::load(&self.context.root.layout),
            scan: &self.scan_facts(),
            conversations: &[],
        };
        gate.review(|| self.recorder(), started, result)
    }

    /// Returns the ledger as this cycle has verified it.
    fn close(self, summary: &mut Summary) -> Result<Ledger> {
        let layout = &self.context.root.layout;
        let mut recorder = self.recorder();
        recorder.close()?;
        summary.errors.append(&mut locked(&self.errors));
        if let Err(error) = signing::sign_checkpoint(layout, recorder.state.head, self.checkpoint.as_ref()) {
            summary.errors.insert(format!("the ledger is not signed, and the next cycle will try: {error:#}"));
        }
        if !recorder.state.open_operations().any(|open| open.is_unpublished() || open.held_result().is_some()) {
            Objects::of(&layout.ledger).clear_pending()?;
        }
        let ledger = recorder.verified_ledger().unwrap_or_else(|| layout.ledger.clone());
        reports::refresh(layout, &recorder.state, |head| head == recorder.durable_head || ledger.goes_through(head))?;
        Ok(ledger)
    }
}

impl Gatekeeper for Cycle<'_> {
    fn clear(&self, due: &Due, resolved: &Resolved, staged: Option<&FileDigests>) -> Result<Clearance, Hold> {
        let (verdict, _recorder) = self.gate(due, resolved, staged);
        verdict
    }

    /// A cancelled attempt must still be reconciled.
    fn must_stop(&self, due: &Due) -> bool {
        due.purpose != Purpose::Reconcile && self.is_cancelled(due)
    }
}

/// Lists the notes that can hold work.
fn list(context: &RunContext<'_>) -> Listing {
    Listing::take(&context.root.layout, &context.root.settings, NoteFilter::Work)
}
