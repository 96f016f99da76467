//! Reverts what an operation did to the workspace. A file that has changed since stays as it is.

use std::io;

use mdos_ledger::event::{
    Basis, Before, Change, Event, FileAction, FileDigest, Reversal, TextRemoved, Undoing, Undone, Withheld,
};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::ChangeProgress;
use mdos_ledger::{Digest, IntentId, OperationId, Reason, disk};
use mdos_workspace::append::unsplice;
use mdos_workspace::layout::Layout;

use super::obstacle::Obstacle;
use super::{ChangeSetWriter, Progress, Swap, move_file, object_as_artifact, restore};

/// Every step can be repeated, so after an error the next cycle finishes the undo.
pub fn undo(
    layout: &Layout,
    operation: &OperationId,
    undoing: &Undoing,
    progress: &Progress<'_>,
) -> io::Result<Undone> {
    let Undoing { intent, changes, .. } = undoing;
    let writer = ChangeSetWriter { layout, intent, changes, operation, is_undo: true, record: progress.record };
    let ChangeProgress { made, conflicts, displaced, .. } = writer.apply(progress.changes.clone())?;
    let mut undone = Undone { intent: intent.clone(), reverted: Vec::new(), left: conflicts, displaced };
    if !undone.left.is_empty() {
        return Ok(undone);
    }
    undone.reverted.extend(made.into_iter().map(as_reversal));
    for (index, file) in undoing.files.iter().enumerate() {
        let mut crossed = Vec::new();
        let path = || file.path.clone();
        match revert(layout, intent, file, &format!("{operation}-undo-{index}"), progress, &mut crossed)? {
            None => undone.reverted.push(file.clone()),
            Some(obstacle) => undone.left.push(Withheld::new(&file.path, Reason::new(obstacle.code(), obstacle))),
        }
        crossed.retain(|held| *held != file.sha256);
        undone.displaced.extend(crossed.into_iter().map(|sha256| FileDigest { path: path(), sha256 }));
    }
    Ok(undone)
}

/// Describes a step that took a change back.
fn as_reversal(Change { path, action, .. }: Change) -> Reversal {
    let restored = |sha256| Before::Bytes { sha256, basis: Basis::Stated };
    let (path, sha256, before) = match action {
        FileAction::Create { sha256, .. } => (path, sha256, restored(sha256)),
        FileAction::Edit { before, sha256 } => (path, before, restored(sha256)),
        FileAction::Move { from, sha256 } => (from, sha256, Before::Place(path)),
        FileAction::Delete { before, .. } => (path, before, Before::Absent),
    };
    Reversal { path, sha256, before, earlier_copies: None }
}

/// Reverts one file. Returns the obstacle if the file is left as it is.
fn revert(
    layout: &Layout,
    intent: &IntentId,
    file: &Reversal,
    name: &str,
    progress: &Progress<'_>,
    crossed: &mut Vec<Digest>,
) -> io::Result<Option<Obstacle>> {
    let objects = Objects::of(&layout.ledger);
    let wanted = if let Before::Bytes { sha256, .. } = file.before { sha256 } else { Digest::default() };
    let artifact = object_as_artifact(&file.path, wanted, Some(file.sha256));
    let Ok(mut swap) = Swap::new(layout, &artifact, name) else { return Ok(Some(Obstacle::ChangedSince)) };
    let (is_back, why_not) = match &file.before {
        Before::Absent => (swap.remove_target()?, Obstacle::ChangedSince),
        Before::Bytes { .. } if !objects.holds(wanted) => (false, Obstacle::EarlierBytesMissing),
        Before::Bytes { .. } => (swap.run()?.is_none(), Obstacle::ChangedSince),
        Before::Shorter if progress.shortened.contains(&file.path) => return swap.splice().clear().map(|()| None),
        Before::Shorter if !objects.holds(file.sha256) => (false, Obstacle::AddedTextMissing),
        Before::Shorter => {
            let text = objects.read(file.sha256)?;
            let record = |_, saves: Vec<_>| {
                *crossed = saves;
                (progress.record)(Event::TextRemoved(TextRemoved { intent: intent.clone(), path: file.path.clone() }))
            };
            let remove = |old: &[u8]| unsplice(old, &text, file.earlier_copies.unwrap_or_default());
            (swap.splice().run(remove, record)?, Obstacle::AddedTextChanged)
        }
        Before::Copy(_) if !file.sha256.is_of(&swap.target) => (false, Obstacle::ChangedSince),
        Before::Copy(place) => {
            objects.put(disk::open(&swap.target)?, file.sha256)?;
            (
                restore(layout, &FileDigest { path: place.clone(), sha256: file.sha256 }, false)?,
                Obstacle::CannotMoveBack,
            )
        }
        Before::Place(from) => {
            let is_back = move_file(layout, &swap.target, &layout.workspace.join(from), file.sha256)?;
            (is_back, Obstacle::CannotMoveBack)
        }
    };
    crossed.append(&mut swap.displaced);
    Ok((!is_back).then_some(why_not))
}
