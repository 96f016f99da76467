//! Lets an idle cycle skip planning. A plan is a pure function of the workspace, the ledger and the time. So a cycle
//! that finds nothing to do stores what its plan depended on, and later cycles return early while that is unchanged.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use mdos_decide::notify;
use mdos_decide::plan::Planner;
use mdos_ledger::cache::foreign;
use mdos_ledger::cache::{Stamp, StampTime};
use mdos_ledger::chain::Tail;
use mdos_ledger::line::Head;
use mdos_ledger::{Digest, parallel};
use mdos_reports::SUMMARY;
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::Policy;
use mdos_workspace::settings;
use walkdir::{DirEntry, WalkDir};

use super::scan::Scan;
use super::{CycleOptions, Recorder, counted_runs, list};
use crate::git;
use crate::observe::RunContext;
use crate::root::{RescanSignal, machine};

const NAME: &str = "lull";
/// The cache expires at each quarter hour. Plans depend on the date, and in every time zone a day begins on one.
const QUARTER_SECONDS: i64 = 900;
const MAX_CONNECTOR_FILES: usize = 2000;

#[derive(BorshSerialize, BorshDeserialize)]
pub struct IdleCache {
    head: Head,
    /// See [`Listing::signature`](mdos_workspace::listing::Listing::signature).
    notes: Digest,
    environment: String,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    from: Timestamp,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    until: Timestamp,
    dependencies: Vec<Dependency>,
    /// The cycle had `--commit`, and Git has all that mdos wrote.
    pub is_committed: bool,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Dependency {
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    path: PathBuf,
    /// `None` if nothing was there.
    stamp: Option<Stamp>,
}

/// The plan's inputs that no file stamp covers: the layout's paths, this machine's identity and the time zone.
fn environment(context: &RunContext<'_>, now: Timestamp) -> String {
    let Layout { root, workspace, policies, connectors, reports, local, ledger, home, signing_key, .. } =
        &context.root.layout;
    let places = [root, workspace, policies, connectors, reports, local, &ledger.folder, home];
    let zone = &context.clock.zone;
    format!("{:?}", (places, signing_key, machine::this_runner(), zone.iana_name(), zone.to_offset(now)))
}

/// The paths that every cycle depends on, besides the notes, the policy and the journal.
fn usual_dependencies(layout: &Layout) -> Option<Vec<PathBuf>> {
    let ledger = &layout.ledger;
    let key = layout.signing_key.iter();
    let mut paths =
        vec![layout.root.join(settings::FILE_NAME), layout.reports.join(SUMMARY), counted_runs::path(layout)];
    paths.extend([ledger.checkpoint_file(), ledger.last_seen.clone(), layout.connectors.clone()]);
    paths.extend([ledger.folder.join("inbox"), ledger.folder.join("objects/pending"), layout.local.join("stages")]);
    paths.extend(key.flat_map(|key| [key.clone(), key.with_added_extension("pub")]));
    paths.extend(layout.status_note.clone());
    // A manifest or an intent may name any file in the connectors folder.
    let connectors = WalkDir::new(&layout.connectors).follow_links(true).into_iter().take(MAX_CONNECTOR_FILES + 1);
    let path = |found: walkdir::Result<DirEntry>| {
        found.map_or_else(|error| error.path().map(Path::to_owned), |entry| Some(entry.into_path()))
    };
    let connectors: Vec<_> = connectors.filter_map(path).collect();
    (connectors.len() <= MAX_CONNECTOR_FILES).then(|| [paths, connectors].concat())
}

/// The stamp of `path`, or `Some(None)` if nothing is there. `None` if the path may have changed since `look`.
fn stamp_since(look: StampTime, path: &Path) -> Option<Option<Stamp>> {
    match path.metadata() {
        Ok(found) => look.content_stamp(&found).map(Some),
        // If the path was removed since `look`, the stamp of its nearest existing ancestor shows that.
        Err(_) => path
            .ancestors()
            .find_map(|above| above.metadata().ok())
            .and_then(|folder| look.stamp(&folder))
            .map(|_| None),
    }
}

impl IdleCache {
    /// Whether a cycle with these options may store or use the cache.
    pub fn applies_to(context: &RunContext<'_>, options: &CycleOptions) -> bool {
        options.sharing != Some(git::Sharing::Sync)
            && options.only.is_none()
            && context.debouncer.is_none()
            && !options.takes_over
    }

    /// The cache to store after a cycle. `None` unless the cycle recorded nothing and no work is open or gated.
    pub fn after(context: &RunContext<'_>, scan: &Scan, recorder: &Recorder) -> Option<Self> {
        let layout = &context.root.layout;
        let state = &recorder.state;
        let from = scan.now;
        let mut paths = context.dependencies.take()?;
        let is_settled = state.head == recorder.durable_head
            // A missing summary is about to be written. Were it deleted again, the cache would see no change.
            && (state.head.seq == 0 || layout.reports.join(SUMMARY).is_file())
            && state.problems.is_empty()
            && state.undoing.is_empty()
            && state.unreported.is_empty()
            && state.intents.values().all(|record| record.open.is_empty() && record.checkboxes.unticked.is_empty());
        let notes = scan.workspace.signature.filter(|_| is_settled)?;
        let mut until =
            Timestamp::from_second((from.as_second().div_euclid(QUARTER_SECONDS) + 1) * QUARTER_SECONDS).ok()?;
        for intent in scan.workspace.intents.values() {
            let next = |planner: &Planner<'_>| planner.next_change(&scan.agenda());
            until = scan.with_planner(recorder, intent, next)?.map_or(until, |next| next.min(until));
        }
        until = notify::next_message(&context.root.settings.notify, state, from).map_or(until, |next| next.min(until));
        // A folder swapped in since planning may hold files with old stamps, but the swap changes its parent's stamp.
        let above =
            paths.iter().flat_map(|path| path.ancestors().skip(1).take_while(|up| up.starts_with(&layout.workspace)));
        above
            .collect::<HashSet<_>>()
            .into_iter()
            .try_for_each(|folder| stamp_since(context.root.look, folder).map(drop))?;
        paths.extend(usual_dependencies(layout)?);
        paths.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        paths.dedup();
        let stamps: Option<Vec<_>> =
            parallel::map(&paths, |path| stamp_since(context.root.look, path)).into_iter().collect();
        let dependencies = paths.into_iter().zip(stamps?).map(|(path, stamp)| Dependency { path, stamp }).collect();
        // Round down: a `--now` clock keeps running, and the next cycle may be given the same `--now`.
        let from = Timestamp::from_second(from.as_second()).ok()?;
        Some(Self {
            head: state.head,
            notes,
            environment: environment(context, from),
            from,
            until,
            dependencies,
            is_committed: false,
        })
    }

    pub fn store(&self, layout: &Layout) {
        layout.ledger.cache.store(NAME, self);
    }

    /// Whether the stored cache shows that there is still nothing to do. The cheapest checks come first.
    pub fn is_still_valid(context: &RunContext<'_>, options: &CycleOptions) -> bool {
        let layout = &context.root.layout;
        let Some(cached) = layout.ledger.cache.load::<Self>(NAME) else { return false };
        // Discard any rescan signal. The checks below detect whatever its sender changed.
        RescanSignal::of(layout).take_for_all_work();
        let now = context.clock.now();
        let look = StampTime::now();
        let is_same = |Dependency { path, stamp }: &Dependency| {
            path.metadata().map_or(stamp.is_none(), |found| stamp.is_some() && look.content_stamp(&found) == *stamp)
        };
        (cached.from..cached.until).contains(&now)
            && (cached.is_committed || options.sharing.is_none())
            && cached.environment == environment(context, now)
            && layout.ledger.marked() == cached.head
            && layout.workspace.is_dir()
            && git::unfinished(layout).is_none()
            && Policy::load(layout).faults.is_empty()
            && !parallel::map(&cached.dependencies, is_same).contains(&false)
            && layout.ledger.check().is_ok_and(|end| end.head == cached.head && end.tail == Tail::Clean)
            && list(context).signature() == Some(cached.notes)
    }
}
