//! Decides when `watch` runs a cycle: once a changed file has settled, and when something falls due.

mod changes;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use mdos_ledger::chain::Untrusted;
use mdos_workspace::scan::is_note;
use serde_json::json;

use changes::{Change, Changes};

use super::json::OutcomeJson;
use super::{exit, term};
use crate::app::{cycle_options, next_cycle, run_once};
use crate::cycle::{Audience, CycleOptions, NewSettings};
use crate::git::Sharing;
use crate::observe::{DEBOUNCE_PERIOD, Debouncer, RunContext};
use crate::root::{Root, shutdown};

/// Timers stop while the machine is suspended, so the wall clock is read again at least this often.
const MAX_SLEEP: Duration = Duration::from_secs(30);
/// The minimum time between cycle starts. When a sync delivers many notes, each settles at a different moment.
const MIN_CYCLE_GAP: Duration = Duration::from_secs(1);
/// Changes are taken in batches, since each batch costs a pass over all unsettled files.
const BATCH: Duration = Duration::from_millis(50);
const MAX_BATCH: usize = 100_000;
enum Message {
    Changed(Change),
    /// A turn has ended. Carries the time of the next cycle.
    Ended(Result<Timestamp>),
    Shutdown,
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    /// Runs a cycle, or sends the rescan signal to the one that is running.
    Cycle,
    /// Only works out the next due time, which must not wait for a long cycle to end.
    Reschedule,
}

pub struct Options {
    pub jobs: Option<u32>,
    pub poll: bool,
    pub sharing: Option<Sharing>,
    pub json: bool,
}

struct Watcher {
    root: Root,
    changes: Changes,
    /// When each changed file was last written.
    unsettled: HashMap<PathBuf, Instant>,
    next_due: Timestamp,
    is_wanted: bool,
    must_reschedule: bool,
    started: Option<Instant>,
    /// The number of turns in progress. At most one of them is running a cycle.
    running: usize,
    /// The last error printed, so that the same error is not printed again.
    last_error: Option<String>,
}

/// Watches until a signal requests shutdown and every turn has ended.
pub fn watch(root: Root, options: &Options) -> Result<()> {
    let debouncer = Debouncer::default();
    let folder = root.layout.root.clone();
    let (sender, messages) = mpsc::channel();
    let shutdown_sender = sender.clone();
    let changed = sender.clone();
    shutdown::listen(move || drop(shutdown_sender.send(Message::Shutdown)))?;
    let changes = Changes::new(&root, options.poll, move |change| drop(changed.send(Message::Changed(change))));
    let mut watcher = Watcher {
        root,
        changes,
        unsettled: HashMap::new(),
        next_due: Timestamp::MIN,
        is_wanted: true,
        must_reschedule: false,
        started: None,
        running: 0,
        last_error: None,
    };
    std::thread::scope(|scope| {
        while !shutdown::is_requested() || watcher.running > 0 {
            if let Some(turn) = watcher.next_turn(&debouncer) {
                let sender = sender.clone();
                let folder = &folder;
                let debouncer = &debouncer;
                scope.spawn(move || {
                    let ended = catch_unwind(AssertUnwindSafe(|| run_turn(turn, folder, options, debouncer)));
                    sender
                        .send(Message::Ended(ended.unwrap_or_else(|_| Err(anyhow!("a cycle met a bug in mdos")))))
                        .is_ok()
                });
            }
            let first = messages.recv_timeout(watcher.sleep_time());
            if matches!(first, Ok(Message::Changed(_))) {
                std::thread::sleep(BATCH);
            }
            for message in first.into_iter().chain(messages.try_iter().take(MAX_BATCH)) {
                match message {
                    Message::Changed(change) if !shutdown::is_requested() => watcher.note_change(change),
                    Message::Ended(Err(error)) if error.is::<Untrusted>() => return Err(error),
                    Message::Ended(ended) => watcher.conclude(ended),
                    Message::Changed(_) | Message::Shutdown => {}
                }
            }
        }
        Ok(())
    })
}

/// Reads the settings afresh, and returns the time of the next cycle.
fn run_turn(turn: Turn, folder: &Path, options: &Options, debouncer: &Debouncer) -> Result<Timestamp> {
    let root = Root::open(folder, term::notify)?;
    let mut context = RunContext::new(&root, None);
    context.debouncer = Some(debouncer);
    let cycle_options = CycleOptions {
        jobs: root.jobs(options.jobs),
        audience: Audience::Operator,
        sharing: options.sharing,
        progress: term::progress(options.json),
        ..cycle_options(&root)
    };
    let summary = match (turn == Turn::Cycle).then(|| run_once::run_cycle(&context, &cycle_options)).transpose() {
        // The next turn reads the settings that the pull has brought.
        Err(error) if error.is::<NewSettings>() => return Ok(Timestamp::now()),
        summary => summary?.flatten(),
    };
    if let Some(summary) = &summary {
        summary.notify_errors(&root);
        if options.json && !summary.outcomes.is_empty() {
            term::print(json!({"outcomes": OutcomeJson::list(&summary.outcomes)}));
        }
    }
    let next = next_cycle::next_cycle(&context, summary.as_ref())?;
    // No file changes when the remote has something new, or when a commit that was put off can be made.
    Ok(if options.sharing.is_some() { next.min(Timestamp::now() + next_cycle::POLL) } else { next })
}

impl Watcher {
    fn note_change(&mut self, change: Change) {
        let now = Instant::now();
        self.unsettled.extend(self.changes.files(&self.root, change).into_iter().map(|path| (path, now)));
    }

    fn conclude(&mut self, ended: Result<Timestamp>) {
        self.running -= 1;
        let last_error = ended.as_ref().err().map(|error| format!("{error:?}"));
        self.next_due = self.next_due.min(*ended.as_ref().unwrap_or(&(Timestamp::now() + next_cycle::POLL)));
        self.must_reschedule &= self.running > 0;
        if let Some(error) = ended.err().filter(|_| last_error != self.last_error) {
            exit::print_error(&error, false);
        }
        if last_error.is_none() && self.last_error.is_some() {
            term::eprint("Watching again.");
        }
        self.last_error = last_error;
    }

    fn next_turn(&mut self, debouncer: &Debouncer) -> Option<Turn> {
        if let Some(change) = self.changes.poll(&self.root) {
            self.note_change(change);
        }
        let settings = self.root.layout.root.join(mdos_workspace::settings::FILE_NAME);
        let mut settings_changed = false;
        for (path, _) in self.unsettled.extract_if(|_, written| written.elapsed() >= DEBOUNCE_PERIOD) {
            self.is_wanted |= !debouncer.is_own(&path);
            settings_changed |= path == settings;
        }
        if let Some(root) = settings_changed.then(|| self.root.reopen().ok()).flatten() {
            self.root = root;
            self.changes.start_over(&self.root);
        }
        debouncer.set_unsettled_note(self.unsettled.keys().any(|path| is_note(path) && !debouncer.is_own(path)));
        if self.unsettled.is_empty() && self.running == 0 {
            debouncer.forget();
        }
        self.is_wanted |= Timestamp::now() >= self.next_due;
        if shutdown::is_requested() || self.started.is_some_and(|started| started.elapsed() < MIN_CYCLE_GAP) {
            return None;
        }
        let turn = if self.is_wanted && !self.is_held_back() {
            Turn::Cycle
        } else {
            self.must_reschedule.then_some(Turn::Reschedule)?
        };
        if turn == Turn::Cycle {
            self.changes.add_missing_watches(&self.root);
            self.is_wanted = false;
            self.started = Some(Instant::now());
            self.next_due = Timestamp::MAX;
        }
        self.must_reschedule = self.running == 0;
        self.running += 1;
        Some(turn)
    }

    /// Whether a policy, connector or settings file is still being written. No cycle starts then, because a
    /// half-written rule may allow more than the whole one, and applies to every job.
    fn is_held_back(&self) -> bool {
        let layout = &self.root.layout;
        let governs = |path: &PathBuf| {
            [&layout.policies, &layout.connectors, &layout.workspace.join("policies")]
                .iter()
                .any(|folder| path.starts_with(folder))
                || *path == layout.root.join(mdos_workspace::settings::FILE_NAME)
        };
        self.unsettled.keys().any(governs)
    }

    fn sleep_time(&self) -> Duration {
        let next_due = Duration::try_from(self.next_due.duration_since(Timestamp::now())).unwrap_or_default();
        let rest = self.unsettled.values().min().map(|written| DEBOUNCE_PERIOD.saturating_sub(written.elapsed()));
        let turn = if self.is_wanted || self.must_reschedule { MIN_CYCLE_GAP / 4 } else { next_due };
        rest.into_iter().chain(self.changes.next_poll()).fold(turn.min(MAX_SLEEP), Duration::min)
    }
}
