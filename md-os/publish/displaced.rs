//! Disposes of a file that publishing has replaced. A program that still has it open could write to it unnoticed.
//! Unless a file lease rules that out, the file is kept for a day, and each scan checks whether it has changed.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use mdos_ledger::objects::MAX_KEPT_BYTES;
use mdos_ledger::{Digest, disk};
use mdos_workspace::Diagnostic;
use mdos_workspace::layout::Layout;

use crate::observe::RunContext;
use crate::observe::writers::Writers;

/// This folder is in the workspace, since open descriptors follow a file only through a rename on one file system.
const FOLDER: &str = ".mdos-displaced";
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);
/// What is left of a name's 255 bytes beside the time and the digest.
const MAX_NAME_BYTES: usize = 150;

/// A file in [`FOLDER`], named `NANOSECONDS-DIGEST-NAME.kept`.
struct Kept {
    path: PathBuf,
    since: Timestamp,
    digest: Digest,
    former_name: String,
}

impl Kept {
    fn all(layout: &Layout) -> Vec<Self> {
        let parse = |path: PathBuf| {
            let mut parts = path.file_name()?.to_str()?.strip_suffix(".kept")?.splitn(3, '-');
            let since = Timestamp::from_nanosecond(parts.next()?.parse().ok()?).ok()?;
            let digest = parts.next()?.parse().ok()?;
            let former_name = parts.next()?.to_owned();
            Some(Self { path, since, digest, former_name })
        };
        disk::list(&layout.workspace.join(FOLDER)).unwrap_or_default().into_iter().filter_map(parse).collect()
    }
}

/// A power cut can empty or zero a kept draft whose sync had failed. No one's text is in such a file.
fn is_empty(file: &Path) -> bool {
    disk::read(file, MAX_KEPT_BYTES).is_ok_and(|bytes| bytes.iter().all(|byte| *byte == 0))
}

/// Removes `file`, or keeps it if it may have a writer. It was at `former`, and had `digest` when it was last read. The
/// caller syncs its folder.
pub fn discard(layout: &Layout, file: &Path, digest: Digest, former: &Path) -> io::Result<()> {
    match Writers::of(file) {
        Writers::None => return disk::remove(file),
        Writers::Unknown if file.metadata()?.len() > MAX_KEPT_BYTES => return disk::remove(file),
        Writers::Unknown | Writers::Some => {}
    }
    let now = Timestamp::now();
    let is_spent = |kept: &Kept| {
        now.duration_since(kept.since) > KEPT_FOR && (kept.digest.is_of(&kept.path) || is_empty(&kept.path))
    };
    Kept::all(layout).into_iter().filter(is_spent).try_for_each(|kept| disk::remove(&kept.path))?;

    let folder = layout.workspace.join(FOLDER);
    let name = former.file_name().unwrap_or_default().to_string_lossy();
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    let kept = folder.join(format!("{}-{digest}-{name}.kept", now.as_nanosecond()));
    disk::make_folder(&layout.workspace, &folder)?;
    // No promise rests on this sync. Without it, a power cut could change a half-written draft, as a late write would.
    disk::sync_file(file)?;
    match disk::rename(file, &kept) {
        // A note that is linked in from another file system cannot be kept here.
        Err(error) if error.kind() == ErrorKind::CrossesDevices => disk::remove(file),
        // No promise rests on this sync if renames are atomic. With no journal, the caller's sync may lose the file.
        renamed => renamed.and_then(|()| disk::sync_parent(&kept)),
    }
}

/// The kept files that a program has written to since they were displaced.
pub fn late_writes(context: &RunContext<'_>) -> Vec<Diagnostic> {
    let layout = &context.root.layout;
    context.dependencies.add(&layout.workspace.join(FOLDER));
    let mut found = Vec::new();
    for Kept { path, digest, former_name, .. } in Kept::all(layout) {
        context.dependencies.add(&path);
        if context.digests.of(&path).is_ok_and(|now| now != digest) && !is_empty(&path) {
            let file = path.strip_prefix(&layout.workspace).unwrap_or(&path).display();
            let cause = format!("a program wrote to `{former_name}` after mdos had replaced it, and its text is here");
            found.push(Diagnostic::new(file, cause, "copy what you need from this file, then delete it"));
        }
    }
    found
}
