//! Puts committed work into the workspace. Every step can be repeated, so after a crash the same code finishes.

mod append;
mod branch;
mod changes;
mod displaced;
mod exchange;
mod obstacle;
mod probe;
mod replace;
pub mod reports;
mod splice;
pub mod status_note;
mod tick;
mod undo;

use std::io::{self, ErrorKind};
use std::path::Path;

use mdos_ledger::event::{Artifact, Basis, Committed, Event, FileDigest, Move, Published, Withheld};
use mdos_ledger::objects::Objects;
use mdos_ledger::state::ChangeProgress;
use mdos_ledger::{Code, Digest, OperationId, WorkPath, disk};
use mdos_workspace::layout::Layout;

use changes::ChangeSetWriter;
pub use displaced::late_writes;
use obstacle::Obstacle;
pub use probe::FileSystem;
use replace::Swap;
pub use tick::Ticking;
pub use undo::undo;

use crate::observe::link_on_the_way;
use crate::observe::writers::{require_closed, require_saved};

const MAX_NOTE_BYTES: u64 = 256 << 20;

/// What the ledger has of an earlier try to publish or undo an operation, and the way to add to that.
pub struct Progress<'a> {
    /// The notes that have been appended to.
    pub appended: Vec<WorkPath>,
    /// The notes from which an undo has removed the appended text.
    pub shortened: Vec<WorkPath>,
    pub changes: Option<ChangeProgress>,
    /// Records an event of the operation durably.
    pub record: &'a dyn Fn(Event) -> io::Result<()>,
}

/// An error leaves the operation committed and unpublished, for the next cycle to finish.
pub fn publish(
    layout: &Layout,
    operation: &OperationId,
    committed: &Committed,
    progress: &Progress<'_>,
) -> io::Result<Published> {
    let objects = Objects::of(&layout.ledger);
    let intent = &committed.intent;
    let steps = committed.steps();
    let writer =
        ChangeSetWriter { layout, intent, changes: &steps, operation, is_undo: false, record: progress.record };
    // A job may move text from a note into an output, so the note must stay if the output cannot be published.
    let is_unbegun = !steps.is_empty() && progress.changes.is_none();
    let blocked = is_unbegun.then(|| blocked_artifact(layout, committed)).transpose()?.flatten();
    // The branch goes first, since an output may tell of it.
    let undelivered = committed.branch.as_ref().map(|made| branch::deliver(layout, operation, made)).transpose()?;
    let ChangeProgress { made, conflicts, displaced, .. } = match blocked.or(undelivered.flatten()) {
        Some(conflict) => ChangeProgress { conflicts: vec![conflict], ..ChangeProgress::default() },
        None => writer.apply(progress.changes.clone())?,
    };
    let conflicted = !conflicts.is_empty();
    let changes = if conflicted { Vec::new() } else { made };
    let mut published = Published {
        intent: intent.clone(),
        objects: layout.ledger.object_layout,
        displaced,
        withheld: conflicts,
        moved_to: None,
        changes,
        conflicted,
    };
    for (index, artifact) in committed.artifacts.iter().enumerate() {
        let mut swap = Swap::new(layout, artifact, &format!("{operation}-{index}"))?;
        let obstacle = match artifact.append {
            _ if conflicted => Some(Obstacle::SetConflicts),
            Some(_) => append::run(&mut swap, intent, progress)?,
            None => swap.run()?.map(|obstacle| if artifact.creates { Obstacle::Exists } else { obstacle }),
        };
        let path = || artifact.path.clone();
        published.displaced.extend(swap.displaced.iter().map(|&sha256| FileDigest { path: path(), sha256 }));
        if let Some(obstacle) = obstacle {
            objects.add(objects.open_artifact(artifact)?, artifact.sha256)?;
            let mut reason = format!("{obstacle}; the job's version is {}", objects.name(artifact.sha256));
            if let Some(save) = swap.displaced.iter().find(|held| Some(**held) != artifact.replaces) {
                reason += &format!(", and an earlier save is kept as {}", objects.name(*save));
            }
            published.withheld.push(Withheld { path: path(), reason, code: obstacle.code() });
        }
    }
    if let Some(moves) = committed.moves.as_ref().filter(|_| !conflicted) {
        published.moved_to = if steps.is_empty() { relocate(layout, moves)? } else { Some(moves.target()) };
    }
    Ok(published)
}

/// The first artifact that would be withheld if it were published now.
fn blocked_artifact(layout: &Layout, committed: &Committed) -> io::Result<Option<Withheld>> {
    for artifact in &committed.artifacts {
        let target = place(layout, &artifact.path)?;
        require_saved(&target)?;
        let is_edited = |held| Some(held) != artifact.replaces && held != artifact.sha256;
        let obstacle = match artifact.append {
            Some(_) => append::Addition::load(layout, artifact)?
                .apply(&read_note(&target)?.unwrap_or_default())
                .err()
                .map(Obstacle::AppendRefused),
            None if !artifact.spares_existing && !digest(&target)?.is_some_and(is_edited) => None,
            None if artifact.creates => Some(Obstacle::Exists),
            None if artifact.spares_existing => Some(Obstacle::NotShown),
            None => Some(Obstacle::Edited),
        };
        if let Some(obstacle) = obstacle {
            return Ok(Some(Withheld {
                path: artifact.path.clone(),
                reason: obstacle.to_string(),
                code: Code::Conflict,
            }));
        }
    }
    Ok(None)
}

/// Makes one edit of a note because a person asks, without losing a save that crosses with it. `edit` returns `None` to leave
/// the note as it is. Returns whether the edit was made.
pub fn edit_note(layout: &Layout, note: &Path, edit: impl Fn(&[u8]) -> Option<Vec<u8>>) -> io::Result<bool> {
    let target = mdos_workspace::layout::resolve(note);
    let name = Digest::of(target.file_name().unwrap_or_default().as_encoded_bytes()).short();
    let splice =
        splice::Splice { layout, target: &target, draft: &target.with_file_name(format!(".mdos-edit-{name}.tmp")) };
    // The first run may only finish what a crash cut short.
    if splice.is_begun() {
        splice.run(|_| None, |_, _| Ok(()))?;
    }
    splice.run(edit, |_, _| Ok(()))
}

/// Restores a missing artifact, without overwriting any file. Returns whether the artifact is in place.
pub fn restore(layout: &Layout, file: &FileDigest, executable: bool) -> io::Result<bool> {
    let artifact = Artifact { executable, ..object_as_artifact(&file.path, file.sha256, None) };
    Swap::new(layout, &artifact, &format!("restore-{}", file.sha256.short()))?.run().map(|obstacle| obstacle.is_none())
}

/// Lets a stored object be published by the same code as an artifact.
fn object_as_artifact(path: &WorkPath, sha256: Digest, replaces: Option<Digest>) -> Artifact {
    Artifact {
        path: path.clone(),
        sha256,
        bytes: 0,
        basis: Basis::Stated,
        executable: false,
        replaces,
        replaces_edit: false,
        displaces_unseen_edit: None,
        creates: false,
        template: None,
        spares_existing: false,
        append: None,
        proposes: Vec::new(),
    }
}

fn place(layout: &Layout, path: &WorkPath) -> io::Result<std::path::PathBuf> {
    match link_on_the_way(&layout.workspace, path) {
        Some(link) => Err(io::Error::other(format!("`{link}` is a link; remove it"))),
        None => Ok(layout.workspace.join(path)),
    }
}

/// Moves the input file of an `each` job, without overwriting. A file that has changed stays, to be processed again.
fn relocate(layout: &Layout, moves: &Move) -> io::Result<Option<WorkPath>> {
    let version = moves.file.sha256;
    let from = layout.workspace.join(&moves.file.path);
    place(layout, &moves.to)?;
    for target in [moves.target(), moves.target().with_digest(version)] {
        if move_file(layout, &from, &layout.workspace.join(&target), version)? {
            return Ok(Some(target));
        }
    }
    Ok(None)
}

/// Moves `from` if it has the digest `bytes`, without overwriting different content. Returns whether that content is at
/// `to`, which an earlier call may have achieved before a crash.
fn move_file(layout: &Layout, from: &Path, to: &Path, bytes: Digest) -> io::Result<bool> {
    let is_there = || to.is_file() && bytes.is_of(to);
    // A program that is still writing the file would add to it after it was filed as processed.
    require_closed(from, from)?;
    if digest(from)? == Some(bytes) {
        disk::make_folder(&layout.workspace, to.parent().unwrap_or(to))?;
        match disk::rename_new(from, to) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && is_there() => {
                require_closed(to, to)?;
                disk::rename(from, to)?
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            other => other?,
        }
    } else if !is_there() {
        return Ok(false);
    }
    // No promise rests on this sync if renames are atomic. Without a journal, syncing only `from` could lose the file.
    disk::sync_parent(to)?;
    disk::optional(disk::sync_parent(from)).map(|_| true)
}

fn digest(path: &Path) -> io::Result<Option<Digest>> {
    disk::optional(Digest::of_file(path)).map_err(|error| disk::failed("read", path, &error))
}

fn read_note(path: &Path) -> io::Result<Option<Vec<u8>>> {
    disk::optional(disk::read(path, MAX_NOTE_BYTES)).map_err(|error| disk::failed("read", path, &error))
}

fn append_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = disk::Appender::open(path)?;
    file.append(bytes).and_then(|()| file.sync())
}
