//! Puts committed work into the workspace. Every step can be repeated, so after a crash the same code finishes.

mod append;
mod replace;
mod splice;
mod tick;

use std::io::{self, ErrorKind};
use std::path::Path;

use mdos_ledger::event::{Committed, FileDigest, Move, Published, Withheld};
use mdos_ledger::objects::Objects;
use mdos_ledger::{Digest, OperationId, WorkPath, disk};
use mdos_workspace::layout::Layout;

pub use tick::{Ticking, is_line_of};

use crate::resolve::link_on_the_way;

/// What the ledger knows, and must be told, of text that is appended.
pub struct Appending<'a> {
    pub already: &'a [WorkPath],
    pub record: &'a dyn Fn(&WorkPath) -> io::Result<()>,
}

/// An error leaves the operation committed and unpublished, for the next cycle to finish.
pub fn publish(
    layout: &Layout,
    operation: &OperationId,
    committed: &Committed,
    appending: &Appending<'_>,
) -> io::Result<Published> {
    let objects = Objects::of(&layout.ledger);
    let mut published =
        Published { intent: committed.intent.clone(), displaced: Vec::new(), withheld: Vec::new(), moved_to: None };
    for (index, artifact) in committed.artifacts.iter().enumerate() {
        let target = place(layout, &artifact.path)?;
        if target.exists() && !target.is_file() {
            return Err(io::Error::other(format!("`{}` is there and is not a file; move it", artifact.path)));
        }
        // Beside its target, since an exchange cannot cross file systems; by a fixed name, so that recovery finds it.
        let draft = target.with_file_name(format!(".mdos-{operation}-{index}.tmp"));
        let mut swap = replace::Swap { artifact, objects: &objects, target, draft, displaced: Vec::new() };
        let obstacle = if artifact.append.is_some() { append::run(&mut swap, appending)? } else { swap.run()? };
        let path = || artifact.path.clone();
        published.displaced.extend(swap.displaced.into_iter().map(|sha256| FileDigest { path: path(), sha256 }));
        if let Some(obstacle) = obstacle {
            objects.put(objects.open_artifact(artifact)?, artifact.sha256)?;
            let reason = format!("{obstacle}; the job's version is {}", Objects::name(artifact.sha256));
            published.withheld.push(Withheld { path: path(), reason });
        }
    }
    published.moved_to = committed.moves.as_ref().map(|moves| relocate(layout, moves)).transpose()?.flatten();
    Ok(published)
}

fn place(layout: &Layout, path: &WorkPath) -> io::Result<std::path::PathBuf> {
    match link_on_the_way(&layout.workspace, path) {
        Some(link) => Err(io::Error::other(format!("`{link}` is a link; remove it"))),
        None => Ok(layout.workspace.join(path)),
    }
}

/// Moves the file of an `each`, never over another. One that changed meanwhile stays, to be processed as it is now.
fn relocate(layout: &Layout, Move { file, to }: &Move) -> io::Result<Option<WorkPath>> {
    let (from, folder) = (layout.workspace.join(&file.path), place(layout, to)?);
    let name = Path::new(from.file_name().unwrap_or_default());
    let (stem, extension) =
        (name.file_stem().unwrap_or_default().to_string_lossy(), name.extension().unwrap_or_default());
    let unique = Path::new(&format!("{}-{}", &stem[..stem.floor_char_boundary(200)], file.sha256.short()))
        .with_added_extension(extension);
    let is_waiting = digest(&from)? == Some(file.sha256);
    for target in [folder.join(name), folder.join(unique)] {
        let is_there = || target.is_file() && digest(&target).is_ok_and(|held| held == Some(file.sha256));
        if is_waiting {
            disk::make_folder(&folder)?;
            match disk::rename_new(&from, &target) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && is_there() => disk::rename(&from, &target)?,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                other => other?,
            }
        }
        if is_waiting || is_there() {
            disk::sync_parent(&target).and_then(|()| disk::optional(disk::sync_parent(&from)))?;
            return Ok(WorkPath::below(&layout.workspace, &target).ok());
        }
    }
    Ok(None)
}

fn digest(path: &Path) -> io::Result<Option<Digest>> {
    disk::optional(Digest::of_file(path)).map_err(|error| disk::failed("read", path, &error))
}
