//! Decides when `watch` runs a cycle: once a changed file is at rest, and when something falls due.

mod alarm;
mod changes;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use mdos_ledger::chain::Untrusted;

use mdos_workspace::scan::is_note;

use changes::{Change, Changes};

use crate::cycle::{self, Audience, Setting, Summary};
use crate::root::Root;
use crate::stillness::{QUIET, Stillness};
use crate::{exit, halt, term};

/// A timer stands still while the machine sleeps, so the wall clock is read again this often.
const LONGEST_NAP: Duration = Duration::from_secs(30);
/// While a sync delivers a thousand notes, each comes to rest at its own moment.
const LEAST_GAP: Duration = Duration::from_secs(1);
/// Changes are taken in batches, since each batch costs a pass over all restless files.
const BATCH: Duration = Duration::from_millis(50);
const MAX_BATCH: usize = 100_000;
/// After trouble, and while a cycle is running, the next one comes no later than cron's would.
const BEAT: SignedDuration = SignedDuration::from_mins(1);

enum Message {
    Changed(Change),
    /// With the time of the next cycle.
    Ended(Result<Timestamp>),
    Halt,
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    /// Runs a cycle, or rings the one that is running.
    Cycle,
    /// Only works out the next due time, which must not wait for a long cycle to end.
    Glance,
}

pub struct Options<'a> {
    pub jobs: Option<u32>,
    pub poll: bool,
    /// Whether outcomes are printed as they come.
    pub tell: bool,
    pub report: &'a (dyn Fn(&Summary) + Sync),
}

struct Watcher {
    root: Root,
    changes: Changes,
    /// When each changed file was last written.
    restless: HashMap<PathBuf, Instant>,
    alarm: Timestamp,
    is_wanted: bool,
    is_glance_owed: bool,
    started: Option<Instant>,
    /// Turns, of which at most one is a cycle.
    running: usize,
    /// The trouble that was told last, which is not told again.
    told: Option<String>,
}

/// Returns once a signal has asked for that, and nothing runs.
pub fn watch(root: Root, options: &Options<'_>) -> Result<()> {
    let (stillness, folder, (sender, messages)) = (Stillness::default(), root.layout.root.clone(), mpsc::channel());
    let (halts, changed) = (sender.clone(), sender.clone());
    halt::listen(move || drop(halts.send(Message::Halt)))?;
    let changes = Changes::new(&root, options.poll, move |change| drop(changed.send(Message::Changed(change))));
    let mut watcher = Watcher {
        root,
        changes,
        restless: HashMap::new(),
        alarm: Timestamp::MIN,
        is_wanted: true,
        is_glance_owed: false,
        started: None,
        running: 0,
        told: None,
    };
    std::thread::scope(|scope| {
        while !halt::is_asked() || watcher.running > 0 {
            if let Some(turn) = watcher.next_turn(&stillness) {
                let (sender, folder, stillness) = (sender.clone(), &folder, &stillness);
                scope.spawn(move || {
                    let ended = catch_unwind(AssertUnwindSafe(|| take(turn, folder, options, stillness)));
                    sender
                        .send(Message::Ended(ended.unwrap_or_else(|_| Err(anyhow!("a cycle met a bug in mdos")))))
                        .is_ok()
                });
            }
            let first = messages.recv_timeout(watcher.nap());
            if matches!(first, Ok(Message::Changed(_))) {
                std::thread::sleep(BATCH);
            }
            for message in first.into_iter().chain(messages.try_iter().take(MAX_BATCH)) {
                match message {
                    Message::Changed(change) if !halt::is_asked() => watcher.hear(change),
                    Message::Ended(Err(error)) if error.is::<Untrusted>() => return Err(error),
                    Message::Ended(ended) => watcher.conclude(ended),
                    Message::Changed(_) | Message::Halt => {}
                }
            }
        }
        Ok(())
    })
}

/// Reads the settings afresh, and returns the time of the next cycle.
fn take(turn: Turn, folder: &Path, options: &Options<'_>, stillness: &Stillness) -> Result<Timestamp> {
    let root = Root::open(folder)?;
    let mut setting = Setting::new(&root, None, options.jobs);
    setting.stillness = Some(stillness);
    setting.audience = Audience::Operator;
    let summary = if turn == Turn::Cycle { cycle::run(&setting, options.tell)? } else { None };
    summary.iter().for_each(options.report);
    alarm::next(&setting, summary.as_ref())
}

impl Watcher {
    fn hear(&mut self, change: Change) {
        let now = Instant::now();
        self.restless.extend(self.changes.files(&self.root, change).into_iter().map(|path| (path, now)));
    }

    fn conclude(&mut self, ended: Result<Timestamp>) {
        self.running -= 1;
        let told = ended.as_ref().err().map(|error| format!("{error:?}"));
        self.alarm = self.alarm.min(*ended.as_ref().unwrap_or(&(Timestamp::now() + BEAT)));
        self.is_glance_owed &= self.running > 0;
        if let Some(error) = ended.err().filter(|_| told != self.told) {
            exit::explain(&error, false);
        }
        if told.is_none() && self.told.is_some() {
            term::complain("Watching again.");
        }
        self.told = told;
    }

    fn next_turn(&mut self, stillness: &Stillness) -> Option<Turn> {
        if let Some(change) = self.changes.poll(&self.root) {
            self.hear(change);
        }
        let (settings, mut is_moved) = (self.root.layout.root.join(mdos_workspace::settings::FILE_NAME), false);
        for (path, _) in self.restless.extract_if(|_, written| written.elapsed() >= QUIET) {
            self.is_wanted |= !stillness.is_own(&path);
            is_moved |= path == settings;
        }
        if let Some(root) = is_moved.then(|| Root::open(&self.root.layout.root).ok()).flatten() {
            self.root = root;
            self.changes.start_over(&self.root);
        }
        stillness.set_restless_note(self.restless.keys().any(|path| is_note(path) && !stillness.is_own(path)));
        if self.restless.is_empty() && self.running == 0 {
            stillness.forget();
        }
        self.is_wanted |= Timestamp::now() >= self.alarm;
        if halt::is_asked() || self.started.is_some_and(|started| started.elapsed() < LEAST_GAP) {
            return None;
        }
        let turn = if self.is_wanted && !self.is_held_back() {
            Turn::Cycle
        } else {
            self.is_glance_owed.then_some(Turn::Glance)?
        };
        if turn == Turn::Cycle {
            self.changes.mend(&self.root);
            (self.is_wanted, self.started, self.alarm) = (false, Some(Instant::now()), Timestamp::MAX);
        }
        self.is_glance_owed = self.running == 0;
        self.running += 1;
        Some(turn)
    }

    /// Half a rule may allow more than the whole, and holds for every job, so no cycle starts on one.
    fn is_held_back(&self) -> bool {
        let layout = &self.root.layout;
        let governs = |path: &PathBuf| {
            [&layout.policies, &layout.connectors, &layout.workspace.join("policies")]
                .iter()
                .any(|folder| path.starts_with(folder))
                || *path == layout.root.join(mdos_workspace::settings::FILE_NAME)
        };
        self.restless.keys().any(governs)
    }

    fn nap(&self) -> Duration {
        let alarm = Duration::try_from(self.alarm.duration_since(Timestamp::now())).unwrap_or_default();
        let rest = self.restless.values().min().map(|written| QUIET.saturating_sub(written.elapsed()));
        let turn = if self.is_wanted || self.is_glance_owed { LEAST_GAP / 4 } else { alarm };
        rest.into_iter().chain(self.changes.next_poll()).fold(turn.min(LONGEST_NAP), Duration::min)
    }
}
