//! Which files an intent may take from another through `from` edges, judged from the ledger alone.

use std::time::Duration;

use jiff::Timestamp;
use mdos_ledger::event::{FileDigest, WorkState};
use mdos_ledger::state::{RunCounters, State};
use mdos_ledger::text::{duration, shell_word};
use mdos_ledger::{Code, IntentId, OperationId, WorkPath};
use mdos_workspace::intent::{Edge, Intent};

#[derive(Clone, Debug)]
pub struct EdgeFile {
    pub file: FileDigest,
    pub from: IntentId,
    /// Whether the file must exist. A file that a glob matches from an older run may have been deleted.
    pub is_current: bool,
}

/// Why an intent cannot take files from another just now.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EdgeProblem {
    #[error("the latest result of `{from}` is {state}")]
    BadResult { from: IntentId, state: WorkState },
    #[error("`{0}` has not been done yet")]
    NeverDone(IntentId),
    #[error("what `{0}` made is not published yet")]
    Unpublished(IntentId),
    #[error("`{from}` has not made {}", .glob.as_ref().map_or("a file".to_owned(), |glob| format!("`{glob}`")))]
    NotMade { from: IntentId, glob: Option<String> },
    #[error("`{path}` from `{from}` is older than `max_age`, {}", duration(.max_age.as_millis() as u64))]
    TooOld { path: WorkPath, from: IntentId, max_age: Duration },
    #[error("`{from}` was last done longer ago than `max_age`, {}", duration(.max_age.as_millis() as u64))]
    CommitTooOld { from: IntentId, max_age: Duration },
    #[error("`{path}` was edited since it was verified; undo that, or run `mdos accept {}`", shell_word(.path.as_str()))]
    Edited { path: WorkPath },
    #[error("`{path}` is gone; put it back, or run `mdos run {}`", shell_word(.from.as_str()))]
    Gone { path: WorkPath, from: IntentId },
}

impl EdgeProblem {
    pub fn code(&self) -> Code {
        match self {
            Self::BadResult { .. } | Self::NeverDone(_) | Self::Unpublished(_) | Self::NotMade { .. } => {
                Code::ProducerNotReady
            }
            Self::TooOld { .. } | Self::CommitTooOld { .. } => Code::InputTooOld,
            Self::Edited { .. } => Code::InputChanged,
            Self::Gone { .. } => Code::InputMissing,
        }
    }
}

/// The last `done` operation of each producer that hands on no file. The edge carries that instead.
pub fn edge_commits(intent: &Intent, state: &State) -> Vec<OperationId> {
    let edges = intent.contract.inputs.edges.iter().filter(|edge| edge.path.is_none());
    let records = edges.filter_map(|edge| state.intents.get(&edge.from));
    records.filter(|record| record.products.is_empty()).filter_map(|record| record.last_commit.clone()).collect()
}

/// The files that an intent's edges supply, each with its expected digest, or why the intent must wait.
pub fn edge_files(
    intent: &Intent,
    state: &State,
    counters_of: &dyn Fn(&IntentId) -> RunCounters,
    now: Timestamp,
) -> Result<Vec<EdgeFile>, EdgeProblem> {
    let mut files = Vec::new();
    for Edge { from, path, max_age, .. } in &intent.contract.inputs.edges {
        let record = state.intents.get(from);
        if let Some(last_failure) = record.and_then(|record| record.last_failure) {
            return Err(EdgeProblem::BadResult { from: from.clone(), state: last_failure });
        }
        let Some((record, last_done)) = record.zip(counters_of(from).last_done) else {
            return Err(EdgeProblem::NeverDone(from.clone()));
        };
        if record.open.iter().any(|open| open.is_unpublished()) {
            return Err(EdgeProblem::Unpublished(from.clone()));
        }
        // A path can also name what an earlier operation made, as for another day or another item.
        let made_by_it = state.artifacts.iter().filter(|(_, made)| made.intent == *from).map(|(path, _)| path);
        let wanted: Vec<&WorkPath> = match path {
            Some(glob) => {
                let matches = |path: &&WorkPath| glob.matches_at_or_above(path.as_str());
                made_by_it.filter(matches).collect()
            }
            None => record.products.iter().collect(),
        };
        if wanted.is_empty() && path.is_none() {
            if let Some(max_age) =
                max_age.filter(|max_age| last_done.checked_add(*max_age).is_ok_and(|expiry| now > expiry))
            {
                return Err(EdgeProblem::CommitTooOld { from: from.clone(), max_age });
            }
        } else if wanted.is_empty() {
            return Err(EdgeProblem::NotMade {
                from: from.clone(),
                glob: path.as_ref().map(|glob| glob.as_str().to_owned()),
            });
        }
        let is_named = path.as_ref().is_some_and(|glob| glob.is_literal() && wanted.len() == 1);
        for (path, made) in wanted.into_iter().filter_map(|path| state.artifacts.get_key_value(path)) {
            // A counted run reproduced the same bytes, so the file's age starts from that run.
            let is_product = record.products.contains(path);
            let made_at = if is_product { last_done.max(made.at) } else { made.at };
            let is_current = is_product || is_named;
            match max_age.filter(|max_age| made_at.checked_add(*max_age).is_ok_and(|expiry| now > expiry)) {
                Some(max_age) if is_current => {
                    return Err(EdgeProblem::TooOld { path: path.clone(), from: from.clone(), max_age });
                }
                Some(_) => {}
                None => files.push(EdgeFile {
                    file: FileDigest { path: path.clone(), sha256: made.sha256 },
                    from: from.clone(),
                    is_current,
                }),
            }
        }
    }
    Ok(files)
}
