//! One cycle, from taking the lock to building the reports.

mod dispatch;
mod intake;
mod lull;
mod opening;
mod queue;
mod recorder;
mod setting;
mod survey;
mod tallies;
mod ticks;
mod undoing;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use mdos_ledger::checkpoint::Checkpoint;
use mdos_ledger::event::{Appended, Committed, Event, Problem};
use mdos_ledger::inbox::Inbox;
use mdos_ledger::objects::Objects;
use mdos_ledger::operation::Phase;
use mdos_ledger::state::{Outcome, State};
use mdos_ledger::{OperationId, WorkPath};
use mdos_workspace::policy::Policy;
use mdos_workspace::scan::Workspace;

use lull::Lull;
pub use opening::NewSettings;
pub use recorder::{Recorder, random, session_start};
pub use setting::{Applicant, Audience, Setting};
pub use survey::{Rehearsal, glance, rehearse, rehearse_from};
pub use undoing::past;

use crate::attempt::{Spares, Stage};
use crate::detached::CycleFlags;
use crate::lock::{Bell, Lock};
use crate::remote::Links;
use crate::{agents, git, halt, heartbeat, presence, publish, report, signing, term};

/// What happened.
#[derive(Default)]
pub struct Summary {
    pub outcomes: Vec<Outcome>,
    /// What is left for the next cycle to try again, and why.
    pub setbacks: BTreeSet<String>,
}

impl Summary {
    pub fn has_trouble(&self) -> bool {
        !self.setbacks.is_empty() || self.outcomes.iter().any(|outcome| outcome.state.is_trouble())
    }
}

/// What the workers of a cycle share.
pub struct Cycle<'a> {
    pub setting: &'a Setting<'a>,
    pub lock: &'a Lock,
    pub spares: Spares,
    pub stages: PathBuf,
    pub links: Links,
    recorder: Mutex<Recorder>,
    /// Also held while publishing, so that two operations never interleave their exchanges.
    setbacks: Mutex<BTreeSet<String>>,
    /// As it was found.
    checkpoint: Option<Checkpoint>,
}

/// Runs a cycle, or if one is running asks it to scan again and returns `None`. With `tell`, outcomes are printed as
/// they come.
pub fn run(setting: &Setting<'_>, tell: bool) -> Result<Option<Summary>> {
    let layout = &setting.root.layout;
    let (bell, mut summary) = (Bell::of(layout), None);
    let try_lock = || if setting.only.is_none() { Lock::try_take_for_all_work(layout) } else { Lock::try_take(layout) };
    let mut lock = try_lock()?;
    match (&lock, &setting.only) {
        (Some(_), _) => {}
        (None, Some(_)) => bell.ring(setting.clock.given())?,
        (None, None) => {
            let flags = CycleFlags {
                commit: matches!(setting.sharing, Some(git::Sharing::Commit)),
                sync: matches!(setting.sharing, Some(git::Sharing::Sync)),
                jobs: Some(setting.jobs),
            };
            bell.ring_for_all_work(setting.clock.given(), flags)?
        }
    }
    // The holder looks at the bell after letting go, and the ringer tries the lock after ringing. So no ring is lost.
    let mut has_rung = lock.is_none();
    while let Some(held) = match lock.take() {
        None if (std::mem::take(&mut has_rung) || bell.is_ringing()) && !halt::is_asked() => try_lock()?,
        held => held,
    } {
        let summary: &mut Summary = summary.get_or_insert_default();
        let heartbeat = run_locked(setting, &held, tell, summary).inspect_err(|_| {
            // The ledger may count these as reported, and the error takes the place of the JSON that would list them.
            let untold = summary.outcomes.iter().filter(|outcome| !tell && outcome.needs_person);
            untold.for_each(|outcome| term::complain(term::outcome_line(outcome)));
        })?;
        // A slow monitor must not keep the next cycle out.
        drop(held);
        heartbeat.iter().for_each(|url| heartbeat::ping(url));
    }
    Ok(summary)
}

/// Recovers, takes in what needs no job to run, and lets `also` add entries. What else a scan
/// would find is left for a cycle to tell.
pub fn settle(setting: &Setting<'_>, lock: &Lock, also: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<Summary> {
    let (layout, cycle, mut summary) = (&setting.root.layout, Cycle::open(setting, lock)?, Summary::default());
    let mut letters = Inbox::of(&layout.ledger).letters()?;
    letters.retain(|letter| letter.request.as_ref().is_ok_and(|request| request.action.runs_nothing()));
    intake::take_in(layout, letters, &Policy::load(layout), &mut cycle.recorder())?;
    cycle.catch_up()?;
    also(&mut cycle.recorder())?;
    cycle.close(&mut summary).map(|()| summary)
}

/// Brings the ledger up to date, and then lends `work` a session of its own. No job runs unless that asks for it.
pub fn attend<T>(
    setting: &Setting<'_>,
    lock: &Lock,
    work: impl FnOnce(&Cycle<'_>) -> Result<T>,
) -> Result<(T, Summary)> {
    let (cycle, mut summary) = (Cycle::open(setting, lock)?, Summary::default());
    cycle.catch_up()?;
    Stage::clear_all(&setting.root.layout);
    let mut recorder = cycle.recorder();
    intake::scan_and_take_in(setting, &mut recorder, &BTreeSet::new())?;
    recorder.end_session()?;
    summary.outcomes = std::mem::take(&mut recorder.outcomes);
    drop(recorder);
    let result = work(&cycle);
    cycle.close(&mut summary).and(result).map(|result| (result, summary))
}

fn run_locked(setting: &Setting<'_>, lock: &Lock, tell: bool, summary: &mut Summary) -> Result<Option<String>> {
    let layout = &setting.root.layout;
    if Lull::suits(setting) {
        if Lull::lasts(setting) {
            return Ok(setting.root.settings.heartbeat.clone());
        }
        layout.files.call_witnesses();
    }
    let shared = setting.sharing.map(|sharing| opening::share(setting, lock, sharing)).transpose()?;
    let cycle = Cycle::open(setting, lock)?;
    let news = shared.as_ref().map(|shared| shared.news(&cycle.recorder().state));
    news.into_iter().flatten().try_for_each(|event| cycle.recorder().note(event))?;
    cycle.catch_up()?;
    Stage::clear_all(layout);
    if let Some(agent) = setting.root.settings.resolve_items.as_ref().filter(|_| setting.only.is_none()) {
        agents::interpret(&cycle, agent)?;
    }
    let (heartbeat, survey) = dispatch::until_idle(&cycle, tell, setting.only.as_ref(), &mut summary.outcomes)?;
    let lull = Lull::after(setting, &survey, &cycle.recorder());
    cycle.close(summary)?;
    lull.iter().filter(|_| summary.setbacks.is_empty() && !halt::is_asked()).for_each(|lull| lull.store(layout));
    if setting.only.is_none() {
        layout.files.store_digests();
    }
    summary.setbacks.extend(shared.map(git::Shared::finish).transpose()?.into_iter().flatten());
    Ok(heartbeat)
}

fn unpublished(state: &State) -> Vec<(OperationId, Committed)> {
    let committed = state.open_operations().filter_map(|operation| match &operation.phase {
        Phase::Committed(committed) => {
            Some((operation.id.clone(), Committed { intent: operation.intent.clone(), ..committed.clone() }))
        }
        _ => None,
    });
    committed.collect()
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a worker panicked, and what it left cannot be trusted")
}

impl<'a> Cycle<'a> {
    /// For what runs without leaving an entry.
    pub fn unrecorded(setting: &'a Setting<'a>, lock: &'a Lock, recorder: Recorder) -> Self {
        Self {
            setting,
            lock,
            spares: Spares::default(),
            stages: setting.root.layout.local.join("stages"),
            links: Links::default(),
            recorder: Mutex::new(recorder),
            setbacks: Mutex::default(),
            checkpoint: None,
        }
    }

    /// The workspace as it is now.
    pub fn look(&self) -> Workspace {
        intake::look(self.setting, &mut self.recorder())
    }

    /// Runs an operation that is queued, and no other.
    pub fn run_only(&self, operation: &OperationId) -> io::Result<()> {
        dispatch::until_idle(self, false, Some(operation), &mut Vec::new()).map(drop)
    }

    /// Finishes what the ledger has promised the workspace.
    fn catch_up(&self) -> io::Result<()> {
        self.clear_last_tick();
        let unpublished = unpublished(&self.recorder().state);
        unpublished.iter().try_for_each(|(operation, committed)| self.publish(operation, committed))?;
        self.undo_asked().map(drop)
    }

    fn close(self, summary: &mut Summary) -> Result<()> {
        let (layout, mut recorder) = (&self.setting.root.layout, self.recorder());
        recorder.close()?;
        summary.setbacks.append(&mut locked(&self.setbacks));
        if let Err(error) = signing::seal(layout, recorder.state.head, self.checkpoint.as_ref()) {
            summary.setbacks.insert(format!("the ledger is not signed, and the next cycle will try: {error:#}"));
        }
        if unpublished(&recorder.state).is_empty() {
            Objects::of(&layout.ledger).clear_pending()?;
        }
        report::refresh(layout, &recorder.state)
    }

    pub fn recorder(&self) -> MutexGuard<'_, Recorder> {
        locked(&self.recorder)
    }

    #[track_caller]
    pub fn record_durably(&self, operation: &OperationId, event: Event) -> io::Result<()> {
        let mut recorder = self.recorder();
        recorder.record([(operation.clone(), event)])?;
        recorder.sync()
    }

    /// While the workspace is absent, nothing is published, ticked or undone. The scan reports the absence.
    fn lacks_workspace(&self) -> bool {
        presence::absence(&self.setting.root.layout, &self.recorder().state).is_some()
    }

    /// The commit must be durable already.
    pub fn publish(&self, operation: &OperationId, committed: &Committed) -> io::Result<()> {
        if self.lacks_workspace() {
            return Ok(());
        }
        let mut setbacks = locked(&self.setbacks);
        let already =
            self.recorder().state.open_operation(&committed.intent, operation).map(|open| open.appended.clone());
        let already = already.unwrap_or_default();
        let record = |path: &WorkPath, edit| {
            self.record_durably(
                operation,
                Event::Appended(Appended { intent: committed.intent.clone(), path: path.clone(), edit: Some(edit) }),
            )
        };
        let (layout, appending) =
            (&self.setting.root.layout, publish::Appending { already: &already, record: &record });
        let moved = committed.moves.iter().map(|moves| &moves.file.path);
        let paths = || committed.artifacts.iter().map(|artifact| &artifact.path).chain(moved.clone());
        match self.setting.writing(paths(), || publish::publish(layout, operation, committed, &appending)) {
            Ok(published) => {
                if let Some((stillness, moved)) = self.setting.stillness.zip(published.moved_to.as_ref()) {
                    stillness.claim(layout.workspace.join(moved));
                }
                self.recorder().record([(operation.clone(), Event::Published(published))])?
            }
            Err(error) => {
                let intent = &committed.intent;
                let reason = format!("`{intent}` is committed, and the next cycle will try to publish it: {error}");
                self.record_obstacle(&mut setbacks, operation, paths().next(), reason)?;
            }
        }
        Ok(())
    }

    /// Says why the workspace could not be changed for an operation: in this cycle's errors, and once in the ledger, so
    /// that it shows as needing a person until a scan finds the change made.
    fn record_obstacle(
        &self,
        setbacks: &mut BTreeSet<String>,
        operation: &OperationId,
        file: Option<&WorkPath>,
        reason: String,
    ) -> io::Result<()> {
        let file = file.map(WorkPath::to_string).unwrap_or_default();
        let problem = Problem { file, reason: reason.clone(), item: None, operation: Some(operation.clone()) };
        setbacks.insert(reason);
        if !self.recorder().state.problems.contains(&problem) {
            self.clear_obstacle(operation)?;
            self.recorder().note(Event::ProblemFound(problem))?;
        }
        Ok(())
    }

    fn clear_obstacle(&self, operation: &OperationId) -> io::Result<()> {
        let mut recorder = self.recorder();
        let obstacle =
            recorder.state.problems.iter().find(|known| known.operation.as_ref() == Some(operation)).cloned();
        obstacle.map_or(Ok(()), |obstacle| recorder.note(Event::ProblemCleared(obstacle)))
    }
}
