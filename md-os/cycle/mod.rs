//! One cycle, from taking the lock to building the reports.

mod dispatch;
mod intake;
mod queue;
mod recorder;
mod setting;
mod survey;
mod tallies;
mod ticks;

use std::io;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use mdos_ledger::event::{Committed, Event, FileOf};
use mdos_ledger::inbox::{Action, Inbox};
use mdos_ledger::journal::Journal;
use mdos_ledger::objects::Objects;
use mdos_ledger::operation::Phase;
use mdos_ledger::state::{Outcome, State};
use mdos_ledger::{OperationId, WorkPath};
use mdos_workspace::policy::Policy;

pub use recorder::{Recorder, random};
pub use setting::{Applicant, Setting};
pub use survey::{Rehearsal, rehearse};

use crate::attempt::Stage;
use crate::lock::{Bell, Lock};
use crate::{halt, heartbeat, plan, publish, report};

/// What happened.
#[derive(Default)]
pub struct Summary {
    pub outcomes: Vec<Outcome>,
    /// Why something that is committed could not be published yet.
    pub setbacks: Vec<String>,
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
    recorder: Mutex<Recorder>,
    /// Also held while publishing, so that two operations never interleave their exchanges.
    setbacks: Mutex<Vec<String>>,
}

/// Runs a cycle, or if one is running asks it to scan again and returns `None`. With `tell`, outcomes are printed as
/// they come.
pub fn run(setting: &Setting<'_>, tell: bool) -> Result<Option<Summary>> {
    let layout = &setting.root.layout;
    let (bell, mut summary) = (Bell::of(layout), None);
    let mut lock = Lock::try_take(layout)?;
    if lock.is_none() {
        bell.ring(setting.clock.given())?;
    }
    // The holder looks at the bell after letting go, and the ringer tries the lock after ringing. So no ring is lost.
    while let Some(held) = match lock.take() {
        None if bell.is_ringing() && !halt::is_asked() => Lock::try_take(layout)?,
        held => held,
    } {
        let heartbeat = run_locked(setting, &held, tell, summary.get_or_insert_default())?;
        // A slow monitor must not keep the next cycle out.
        drop(held);
        heartbeat.iter().for_each(|url| heartbeat::ping(url));
    }
    Ok(summary)
}

/// Recovers and takes the inbox in, but starts nothing. What else a scan would find is left for a cycle to tell.
pub fn settle(setting: &Setting<'_>, lock: &Lock) -> Result<()> {
    let mut recorder = recover(setting)?;
    let mut letters = Inbox::of(&setting.root.layout.ledger).letters()?;
    letters.retain(|letter| matches!(&letter.request, Ok(request) if matches!(request.action, Action::Resolve { .. })));
    intake::take_in(&setting.root.layout, letters, &Policy::load(&setting.root.layout), &mut recorder)?;
    recorder.sync()?;
    let cycle = Cycle::resume(setting, lock, recorder)?;
    let mut recorder = cycle.recorder();
    recorder.close()?;
    Ok(report::refresh(&setting.root.layout, &recorder.state)?)
}

/// Reads the ledger, and ends what the last cycle left unended.
fn recover(setting: &Setting<'_>) -> Result<Recorder> {
    let layout = &setting.root.layout;
    let (state, end) = State::load(&layout.ledger)?;
    let mut journal = Journal::resume(layout.ledger.clone(), end);
    let torn = journal.set_aside_tail()?;
    // What a killed cycle wrote may never have been synced, and recovery is about to act on it.
    journal.sync()?;
    let mut recorder = Recorder::new(state, Some(journal), setting);
    torn.into_iter().try_for_each(|event| recorder.note(event))?;
    recorder.record(plan::recovery(&recorder.state))?;
    recorder.sync()?;
    Ok(recorder)
}

fn run_locked(setting: &Setting<'_>, lock: &Lock, tell: bool, summary: &mut Summary) -> Result<Option<String>> {
    let (layout, cycle) = (&setting.root.layout, Cycle::resume(setting, lock, recover(setting)?)?);
    Stage::clear_all(layout);
    let heartbeat = dispatch::until_idle(&cycle, tell, &mut summary.outcomes)?;

    let mut recorder = cycle.recorder();
    recorder.close()?;
    let mut setbacks = locked(&cycle.setbacks);
    if setbacks.is_empty() {
        Objects::of(&layout.ledger).clear_pending()?;
    }
    summary.setbacks.append(&mut setbacks);
    report::refresh(layout, &recorder.state)?;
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
    /// Begins by publishing what is committed.
    fn resume(setting: &'a Setting<'a>, lock: &'a Lock, recorder: Recorder) -> io::Result<Self> {
        if let Some((operation, note)) = &recorder.state.last_tick {
            // Drafts that cannot be removed harm nothing.
            let _ = publish::Ticking::new(&setting.root.layout, operation, note).splice().clear();
        }
        let unpublished = unpublished(&recorder.state);
        let cycle = Self { setting, lock, recorder: Mutex::new(recorder), setbacks: Mutex::default() };
        unpublished.iter().try_for_each(|(operation, committed)| cycle.publish(operation, committed)).map(|()| cycle)
    }

    pub fn recorder(&self) -> MutexGuard<'_, Recorder> {
        locked(&self.recorder)
    }

    pub fn record_durably(&self, operation: &OperationId, event: Event) -> io::Result<()> {
        let mut recorder = self.recorder();
        recorder.record([(operation.clone(), event)]).and_then(|()| recorder.sync())
    }

    /// The commit must be durable already.
    pub fn publish(&self, operation: &OperationId, committed: &Committed) -> io::Result<()> {
        let mut setbacks = locked(&self.setbacks);
        let already =
            self.recorder().state.open_operation(&committed.intent, operation).map(|open| open.appended.clone());
        let already = already.unwrap_or_default();
        let record = |path: &WorkPath| {
            self.record_durably(
                operation,
                Event::Appended(FileOf { intent: committed.intent.clone(), path: path.clone() }),
            )
        };
        let (layout, appending) =
            (&self.setting.root.layout, publish::Appending { already: &already, record: &record });
        let paths = committed
            .artifacts
            .iter()
            .map(|artifact| &artifact.path)
            .chain(committed.moves.iter().map(|moves| &moves.file.path));
        match self.setting.writing(paths, || publish::publish(layout, operation, committed, &appending)) {
            Ok(published) => {
                if let Some((stillness, moved)) = self.setting.stillness.zip(published.moved_to.as_ref()) {
                    stillness.claim(layout.workspace.join(moved));
                }
                self.recorder().record([(operation.clone(), Event::Published(published))])?
            }
            Err(error) => setbacks.push(format!(
                "`{}` is committed, and the next cycle will try to publish it: {error}",
                committed.intent
            )),
        }
        Ok(())
    }
}
