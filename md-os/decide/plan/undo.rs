//! What undoing an operation would put back.

use std::collections::{BTreeMap, BTreeSet};

use mdos_ledger::event::{Artifact, Basis, Before, Change, Reversal};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::State;
use mdos_ledger::{OperationId, WorkPath};

/// An operation loaded from the ledger, which may be too old to be in the state.
pub struct PastOperation {
    pub operation: Operation,
    /// The basis that each artifact had before this operation replaced it.
    pub bases: BTreeMap<WorkPath, Basis>,
}

#[derive(Debug, thiserror::Error)]
pub enum NothingToUndo {
    #[error("operation {0} has been undone already")]
    UndoneAlready(OperationId),
    #[error("operation {0} has changed no file of the workspace, and mdos cannot undo anything else")]
    ChangedNoFile(OperationId),
    #[error("operation {0} has only added the branch {1}, and mdos removes no branch; delete it with Git")]
    AddedBranch(OperationId, mdos_ledger::BranchName),
}

/// What an undo is to do.
pub struct Reversals {
    pub files: Vec<Reversal>,
    /// The steps that take a change set back.
    pub changes: Vec<Change>,
}

impl PastOperation {
    pub fn reversals(&self, state: &State) -> Result<Reversals, NothingToUndo> {
        let operation = &self.operation;
        let id = &self.operation.id;
        if operation.undone.as_ref().is_some_and(|undone| undone.left.is_empty()) || state.undoing.contains_key(id) {
            return Err(NothingToUndo::UndoneAlready(id.clone()));
        }
        let nothing = || NothingToUndo::ChangedNoFile(id.clone());
        let Phase::Published(committed, published) = &operation.phase else { return Err(nothing()) };
        if published.conflicted {
            return Err(nothing());
        }
        let withheld: BTreeSet<_> = published.withheld.iter().map(|file| &file.path).collect();
        let reversal = |made: &Artifact| {
            let before = match (&made.append, made.replaces) {
                _ if withheld.contains(&made.path) => return None,
                (Some(_), _) => operation.appended.contains_key(&made.path).then_some(Before::Shorter)?,
                (_, Some(old)) if old == made.sha256 => return None,
                (_, Some(sha256)) => {
                    Before::Bytes { sha256, basis: self.bases.get(&made.path).copied().unwrap_or(Basis::Stated) }
                }
                (_, None) => Before::Absent,
            };
            let earlier_copies = operation.appended.get(&made.path).copied().flatten();
            Some(Reversal { path: made.path.clone(), sha256: made.sha256, before, earlier_copies })
        };
        let moved = committed.moves.as_ref().zip(published.moved_to.clone()).map(|(moves, path)| Reversal {
            path,
            sha256: moves.file.sha256,
            before: if moves.is_duplicate { Before::Copy } else { Before::Place }(moves.file.path.clone()),
            earlier_copies: None,
        });
        let mut changes: Vec<_> = published.changes.iter().rev().map(Change::inverse).collect();
        let mut files: Vec<_> = committed.artifacts.iter().filter_map(reversal).collect();
        // Beside a change set, the item's move is the last step. That of a duplicate is not to be made in reverse.
        let is_step = |moved: &Reversal| published.changes.last().is_some_and(|last| last.path == moved.path);
        match moved {
            Some(moved @ Reversal { before: Before::Place(_), .. }) if is_step(&moved) => {}
            Some(moved) => {
                changes.retain(|change| change.moved_from() != Some(&moved.path));
                files.push(moved);
            }
            None => {}
        }
        // If an earlier undo reverted nothing, all is still to do. Otherwise it took the change set back.
        if let Some(undone) = operation.undone.as_ref().filter(|undone| !undone.reverted.is_empty()) {
            let left: BTreeSet<_> = undone.left.iter().map(|file| &file.path).collect();
            files.retain(|file| left.contains(&file.path));
            changes.clear();
        }
        match &committed.branch {
            _ if !files.is_empty() || !changes.is_empty() => Ok(Reversals { files, changes }),
            Some(branch) => Err(NothingToUndo::AddedBranch(id.clone(), branch.name.clone())),
            None => Err(nothing()),
        }
    }
}
