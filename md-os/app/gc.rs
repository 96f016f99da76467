//! Removes old logs and objects, and compresses old files of the journal.

use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::census::{Census, Lifetime};
use mdos_ledger::chain::Ledger;
use mdos_ledger::event::{Before, Change, Collected, Event};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, disk, line, segment};

use super::cycle_options;
use crate::cycle::{self, Recorder, Summary};
use crate::execute::failed_files::{FailedFiles, KEPT_FOR};
use crate::observe::RunContext;
use crate::root::{Lock, Root};

/// Keeps each ledger line short enough to review.
const OBJECTS_PER_ENTRY: usize = 1000;

/// The files that are older than their `retention` period.
#[derive(Default)]
pub struct Garbage {
    pub logs: Vec<PathBuf>,
    pub objects: Vec<Digest>,
    pub segments: Vec<PathBuf>,
    pub failed_files: Vec<FailedFiles>,
    /// The total size of what is removed.
    pub bytes: u64,
}

/// What [`collect`] would remove. `older_than` takes the place of each period under `retention`.
pub fn find(root: &Root, now: Option<Timestamp>, older_than: Option<Duration>) -> Result<Garbage> {
    let (state, _) = State::load(&root.layout.ledger)?;
    Garbage::find(&RunContext::new(root, now), older_than, &state)
}

pub fn collect(root: &Root, now: Option<Timestamp>, older_than: Option<Duration>) -> Result<(Garbage, Summary)> {
    let context = RunContext::new(root, now);
    let mut garbage = Garbage::default();
    let summary = cycle::run_without_jobs(&context, &cycle_options(root), &Lock::wait_for(root)?, |recorder| {
        garbage = Garbage::find(&context, older_than, &recorder.state)?;
        Ok(garbage.collect(&root.layout.ledger, recorder)?)
    })?;
    Ok((garbage, summary))
}

impl Garbage {
    fn find(context: &RunContext<'_>, older_than: Option<Duration>, state: &State) -> Result<Self> {
        let ledger = &context.root.layout.ledger;
        let retention = context.root.settings.retention;
        let now = context.clock.now();
        let is_old = |time: Timestamp, period: Duration| {
            time.checked_add(older_than.unwrap_or(period)).is_ok_and(|end| end <= now)
        };
        let objects = Objects::of(ledger);
        let mut census = Census::default();
        let needed = needed(state);
        ledger.read(|entry, _| census.apply(entry))?;
        // Keep objects that no entry names: one may be a person's edit, stored just before a crash and never recorded.
        let expired = census
            .named
            .iter()
            .filter(|(_, naming)| naming.life == Lifetime::Limited && is_old(naming.at, retention.objects));
        let expired = expired.map(|(object, _)| object).filter(|object| !needed.contains(object));

        let troubled =
            state.intents.values().filter_map(|record| record.latest().filter(|latest| latest.needs_person()));
        let wanted: BTreeSet<_> =
            state.open_operations().chain(troubled).map(|operation| operation.id.as_str()).collect();
        let mut logs = disk::list(&ledger.logs())?;
        logs.retain(|log| {
            let operation = log.file_name().and_then(|name| name.to_str()?.strip_suffix(".log")?.rsplit_once('-'));
            let modified = log.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.try_into().ok());
            operation.is_some_and(|(id, _)| !wanted.contains(id))
                && modified.is_some_and(|time| is_old(time, retention.logs))
        });

        let files = segment::list(&ledger.folder)?;
        let ended = |next: &PathBuf| {
            let first = segment::open_at(next, 0).ok()?.split(b'\n').next()?.ok()?;
            Some(line::unseal_alone(line::without_ending(&first)).ok()?.0.timestamp)
        };
        let is_due = |[file, next]: &&[PathBuf; 2]| {
            !segment::is_packed(file) && ended(next).is_some_and(|time| is_old(time, retention.segments))
        };
        let segments = files.array_windows().filter(is_due).map(|[file, _]| file.clone()).collect();

        let gone: Vec<_> = expired.copied().collect();
        let files = gone.iter().map(|object| objects.path(*object)).chain(logs.iter().cloned());
        let mut failed_files = FailedFiles::all(&context.root.layout);
        failed_files.retain(|kept| {
            kept.since().and_then(|time| time.try_into().ok()).is_none_or(|time| is_old(time, KEPT_FOR))
        });
        let sizes = files.filter_map(|path| path.metadata().ok()).map(|found| found.len());
        let bytes = sizes.chain(failed_files.iter().map(FailedFiles::bytes)).sum();
        Ok(Self { logs, objects: gone, segments, failed_files, bytes })
    }

    fn collect(&self, ledger: &Ledger, recorder: &mut Recorder) -> io::Result<()> {
        for objects in self.objects.chunks(OBJECTS_PER_ENTRY) {
            recorder.record_session_event(Event::Collected(Collected { objects: objects.to_vec() }))?;
        }
        recorder.sync()?;
        self.objects.iter().try_for_each(|object| disk::remove(&Objects::of(ledger).path(*object)))?;
        self.logs.iter().try_for_each(|log| disk::remove(log))?;
        self.failed_files.iter().for_each(FailedFiles::remove);
        self.segments.iter().try_for_each(|file| segment::pack(file))
    }
}

/// What `replay --restore`, a publish or an `undo` of each intent's latest run would read.
fn needed(state: &State) -> BTreeSet<Digest> {
    let mut needed: BTreeSet<_> =
        state.artifacts.values().flat_map(|made| made.left.into_iter().chain([made.sha256])).collect();
    let latest = state.intents.values().filter_map(|record| {
        record.history.iter().map(|(_, operation)| operation).find(|operation| operation.committed().is_some())
    });
    for operation in state.open_operations().chain(latest) {
        needed.extend(operation.objects());
        needed.extend(operation.started.as_ref().and_then(|started| started.inputs.list));
    }
    let repeatable = state.open_operations().chain(state.intents.values().flat_map(|record| &record.last_run));
    needed.extend(repeatable.filter_map(|operation| Some(operation.occasion.delivery.as_ref()?.body)));
    needed.extend(state.undoing.values().flat_map(|undoing| &undoing.changes).flat_map(Change::objects));
    for file in state.undoing.values().flat_map(|undoing| &undoing.files) {
        needed.insert(if let Before::Bytes { sha256, .. } = file.before { sha256 } else { file.sha256 });
    }
    needed
}
