//! Finds and removes what is older than its `retention` period: logs, objects and the files of failed attempts. Old files
//! of the journal are compressed.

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

use super::Recorder;
use crate::execute::failed_files::{FailedFiles, KEPT_FOR};
use crate::observe::RunContext;

/// Keeps each ledger line short enough to review.
const OBJECTS_PER_ENTRY: usize = 1000;

#[derive(Default)]
pub struct Garbage {
    pub logs: Vec<PathBuf>,
    pub objects: BTreeSet<Digest>,
    pub segments: Vec<PathBuf>,
    pub failed_files: Vec<FailedFiles>,
    /// The total size of what is removed.
    pub bytes: u64,
}

/// The most of each kind that is taken at once.
#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    pub files: usize,
    pub objects: usize,
    pub segments: usize,
}

struct GarbageSearch<'a> {
    ledger: &'a Ledger,
    state: &'a State,
    now: Timestamp,
    /// Takes the place of each period.
    older_than: Option<Duration>,
    limits: BatchLimits,
}

impl Garbage {
    /// `older_than` takes the place of each period under `retention`.
    pub fn all(context: &RunContext<'_>, older_than: Option<Duration>, state: &State) -> Result<Self> {
        Self::find(
            context,
            older_than,
            state,
            BatchLimits { files: usize::MAX, objects: usize::MAX, segments: usize::MAX },
        )
    }

    pub(super) fn find(
        context: &RunContext<'_>,
        older_than: Option<Duration>,
        state: &State,
        limits: BatchLimits,
    ) -> Result<Self> {
        let ledger = &context.root.layout.ledger;
        let retention = context.root.settings.retention;
        let search = GarbageSearch { ledger, state, now: context.clock.now(), older_than, limits };
        let logs = search.logs(retention.logs)?;
        let objects = search.objects(retention.objects)?;
        let mut failed_files = FailedFiles::all(&context.root.layout);
        failed_files.retain(|kept| {
            kept.since().and_then(|time| time.try_into().ok()).is_none_or(|time| search.is_old(time, KEPT_FOR))
        });
        failed_files.truncate(limits.files);
        let sizes = logs.iter().filter_map(|path| path.metadata().ok()).map(|found| found.len());
        let bytes = sizes.chain(failed_files.iter().map(FailedFiles::bytes)).sum::<u64>();
        Ok(Self {
            bytes: bytes + Objects::of(ledger).sizes(&objects)?.into_values().sum::<u64>(),
            segments: search.segments(retention.segments)?,
            logs,
            objects,
            failed_files,
        })
    }

    /// Whether more may be left of some kind.
    pub(super) fn fills(&self, limits: BatchLimits) -> bool {
        self.logs.len().max(self.failed_files.len()) == limits.files
            || self.objects.len() >= limits.objects
            || self.segments.len() == limits.segments
    }

    pub fn collect(&self, ledger: &Ledger, recorder: &mut Recorder) -> io::Result<()> {
        for objects in Vec::from_iter(self.objects.iter().copied()).chunks(OBJECTS_PER_ENTRY) {
            recorder.record_session_event(Event::Collected(Collected { objects: objects.to_vec() }))?;
        }
        recorder.sync()?;
        self.logs.iter().try_for_each(|log| disk::remove(log))?;
        self.failed_files.iter().for_each(FailedFiles::remove);
        // These need room for a new file, and so come last.
        Objects::of(ledger).remove(&self.objects)?;
        self.segments.iter().try_for_each(|file| segment::pack(file))
    }
}

impl GarbageSearch<'_> {
    fn is_old(&self, time: Timestamp, period: Duration) -> bool {
        time.checked_add(self.older_than.unwrap_or(period)).is_ok_and(|end| end <= self.now)
    }

    /// Objects that no entry names are kept: one may be a person's edit, stored just before a crash and never recorded.
    fn objects(&self, period: Duration) -> Result<BTreeSet<Digest>> {
        let needed = needed(self.state);
        let mut census = Census::load(self.ledger)?;
        census.last_collected.retain(|object| !census.named.contains_key(object));
        let left_over = Objects::of(self.ledger).sizes(&census.last_collected)?.into_keys();
        let mut expired = Vec::from_iter(census.named.into_iter().filter(|(object, naming)| {
            naming.life == Lifetime::Limited && self.is_old(naming.at, period) && !needed.contains(object)
        }));
        // The oldest go first, since they share few packs.
        expired.sort_unstable_by_key(|(_, naming)| naming.seq);
        Ok(expired.into_iter().map(|(object, _)| object).take(self.limits.objects).chain(left_over).collect())
    }

    fn logs(&self, period: Duration) -> io::Result<Vec<PathBuf>> {
        let state = self.state;
        let troubled =
            state.intents.values().filter_map(|record| record.latest().filter(|latest| latest.needs_person()));
        let wanted: BTreeSet<_> =
            state.open_operations().chain(troubled).map(|operation| operation.id.as_str()).collect();
        let is_expired = |log: &PathBuf| {
            let operation = log.file_name().and_then(|name| name.to_str()?.strip_suffix(".log")?.rsplit_once('-'));
            let modified = log.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.try_into().ok());
            operation.is_some_and(|(id, _)| !wanted.contains(id))
                && modified.is_some_and(|time| self.is_old(time, period))
        };
        Ok(disk::list(&self.ledger.logs())?.into_iter().filter(is_expired).take(self.limits.files).collect())
    }

    fn segments(&self, period: Duration) -> io::Result<Vec<PathBuf>> {
        let files = segment::list(&self.ledger.folder)?;
        let ended = |next: &PathBuf| {
            let first = segment::open_at(next, 0).ok()?.split(b'\n').next()?.ok()?;
            Some(line::unseal_alone(line::without_ending(&first)).ok()?.0.timestamp)
        };
        let is_due = |[file, next]: &&[PathBuf; 2]| {
            !segment::is_packed(file) && ended(next).is_some_and(|time| self.is_old(time, period))
        };
        Ok(files.array_windows().filter(is_due).map(|[file, _]| file.clone()).take(self.limits.segments).collect())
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
