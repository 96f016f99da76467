//! Reads the files that `changed` and `each` triggers depend on. Triggers compare content, so `touch` is not a change.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use mdos_decide::paths::FileDigests;
use mdos_decide::plan::{Due, ObservedFiles, Planner, Unfinished, fingerprint, is_own_file};
use mdos_ledger::event::{FileDigest, When};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::intent::{Intent, any_filling};

use super::arrival::{CompletionChecker, has_unfinished_name};
use super::{LedgerView, RunContext, matching_files, resolve};

/// The files that the trigger of one intent depends on.
#[derive(Default)]
pub enum TriggerFiles {
    #[default]
    None,
    /// For `when: changed`: the inputs that this operation would have.
    Inputs(Box<Due>),
    /// For `each`.
    Items { intent: Arc<Intent>, now: Timestamp },
}

impl TriggerFiles {
    pub fn of(planner: &Planner<'_>) -> Self {
        match planner.intent.contract.timing.when {
            When::Changed if planner.trigger.is_active() => {
                planner.probe().map_or(Self::None, |due| Self::Inputs(Box::new(due)))
            }
            When::Each => Self::Items { intent: planner.intent.clone(), now: planner.trigger.now },
            _ => Self::None,
        }
    }

    /// `lock` gives access to the ledger. It is not held while files are listed or hashed.
    pub fn observe<G: Deref<Target: LedgerView>>(
        self,
        context: &RunContext<'_>,
        lock: impl Fn() -> G,
    ) -> ObservedFiles {
        match self {
            Self::None => ObservedFiles::default(),
            Self::Inputs(due) => {
                let inputs =
                    input_digests(&due, context).map(|inputs| fingerprint(&inputs, &due.intent, lock().state()));
                ObservedFiles { inputs, ..ObservedFiles::default() }
            }
            Self::Items { intent, now } => {
                let matching = matching_files(&intent.contract.timing.each, &intent.contract.outputs, context);
                let candidates = candidates(matching.inputs, &intent, lock().state());
                ObservedFiles { listing_error: matching.listing_error, ..items(candidates, &intent, now, context) }
            }
        }
    }
}

/// The digest of each input, or `None` if any is missing or unreadable.
fn input_digests(due: &Due, context: &RunContext<'_>) -> Option<FileDigests> {
    let resolved = Some(resolve(due, context)).filter(|resolved| resolved.obstacle().is_none())?;
    let hash = |(path, real): (&WorkPath, &PathBuf)| {
        let digest = resolved.expected.get(path).copied().or_else(|| context.digests.of(real).ok())?;
        Some((path.clone(), digest))
    };
    resolved.inputs.iter().map(hash).collect()
}

/// A file that an `each` names.
struct Candidate {
    path: WorkPath,
    real: PathBuf,
    /// The digests of the file's versions that have been processed.
    processed: Vec<Digest>,
    /// The digest with which another intent published it. Those bytes are known to be whole.
    published: Option<Digest>,
}

/// Leaves out the files that the intent has made or moved itself.
fn candidates(files: BTreeMap<WorkPath, PathBuf>, intent: &Intent, state: &State) -> Vec<Candidate> {
    let destination = intent.contract.timing.move_to.as_ref().and_then(|folder| any_filling(folder.as_str(), intent));
    let is_moved = |path: &WorkPath| {
        destination
            .as_ref()
            .zip(path.as_str().rsplit_once('/'))
            .is_some_and(|(destination, (folder, _))| destination.matches(folder))
    };
    let record = state.intents.get(&intent.id);
    let candidate = |(path, real): (WorkPath, PathBuf)| {
        let later = record.into_iter().flat_map(|record| record.items.range((path.clone(), Digest::default())..));
        let processed = later.take_while(|(done, _)| *done == path).map(|(_, digest)| *digest).collect();
        let published =
            state.artifacts.get(&path).and_then(|made| made.left).filter(|_| intent.contract.timing.settle.is_none());
        Candidate { path, real, processed, published }
    };
    files.into_iter().filter(|(path, _)| !is_moved(path) && !is_own_file(path, intent, state)).map(candidate).collect()
}

fn items(candidates: Vec<Candidate>, intent: &Intent, now: Timestamp, context: &RunContext<'_>) -> ObservedFiles {
    // File times are real, so a `--now` in the past must not make a file look recent.
    let mut arrivals = CompletionChecker::at(now.max(Timestamp::now()));
    arrivals.settle = intent.contract.timing.settle;
    let mut observed = ObservedFiles::default();
    for Candidate { path, real, processed, published } in candidates {
        if has_unfinished_name(&path, &intent.contract.timing.each.include) {
            observed.unsettled.insert(path, Unfinished::TemporaryName);
            continue;
        }
        // An unreadable file is still an item, so that its operation reports the error.
        let digest = || context.digests.of(&real).unwrap_or_default();
        // A file that stays after its run need not be checked for writers in every cycle.
        let whole: Vec<_> = processed.into_iter().chain(published).collect();
        if let Some(sha256) = (!whole.is_empty()).then(digest).filter(|now| whole.contains(now)) {
            observed.items.push(FileDigest { path, sha256 });
        } else if let Some(why) = arrivals.unfinished(&real) {
            // No file stamp will show when the file is finished, so the plan cannot be cached.
            context.dependencies.invalidate();
            observed.unsettled.insert(path, why);
        } else {
            observed.items.push(FileDigest { sha256: digest(), path });
        }
    }
    observed
}
