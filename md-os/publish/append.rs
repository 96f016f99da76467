//! Adds an artifact's text, once, to a note that someone may be editing.
//!
//! The note with the text in it is written as a draft and exchanged with the note. A plan beside the draft holds the
//! digests of both. While the draft has the second, the exchange has not happened; otherwise it has, and the draft holds
//! the old note. Both files stay until the ledger knows, so a crash at any point can be told from any other.

use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mdos_ledger::Digest;
use mdos_ledger::disk::{self, Appender, Mode};
use mdos_workspace::append::splice;
use serde::{Deserialize, Serialize};

use super::Appending;
use super::replace::Swap;

const MAX_NOTE_BYTES: u64 = 256 << 20;
/// How often to start again because the note was saved meanwhile.
const MAX_TRIES: usize = 20;

#[derive(Serialize, Deserialize)]
struct Plan {
    old: Digest,
    old_bytes: usize,
    new: Digest,
}

/// Returns why the text stays out, if it does.
pub fn run(swap: &mut Swap<'_>, appending: &Appending<'_>) -> io::Result<Option<String>> {
    let (artifact, plan_file) = (swap.artifact, swap.draft.with_extension("plan.tmp"));
    if artifact.bytes > 0 && !appending.already.contains(&artifact.path) {
        let mut text = Vec::new();
        swap.objects.open_artifact(artifact)?.read_to_end(&mut text)?;
        if Digest::of(&text) != artifact.sha256 {
            return Err(io::Error::other(format!("the object {} is damaged; restore it", artifact.sha256)));
        }
        let (mut tries, mut seen) = (0, Vec::new());
        while !settle(swap, &plan_file, &mut seen)? {
            clear(&plan_file, &swap.draft)?;
            tries += 1;
            if tries > MAX_TRIES {
                return Err(io::Error::other(format!("`{}` keeps changing", artifact.path)));
            }
            let old = read(&swap.target)?.unwrap_or_default();
            match splice(&old, &text, artifact.append.as_ref().and_then(|append| append.under.as_deref())) {
                Ok(new) => exchange(swap, &plan_file, &old, &new, tries < MAX_TRIES / 2)?,
                Err(obstacle) => return Ok(Some(obstacle.to_owned())),
            }
        }
        (appending.record)(&artifact.path)?;
        // A program that opened the note just before the exchange may have written to the old file only now.
        if let Some(late @ [_, ..]) = read(&swap.draft)?.unwrap_or_default().strip_prefix(&seen[..]) {
            carry_over(&swap.target, late)?;
        }
    }
    clear(&plan_file, &swap.draft).map(|()| None)
}

/// A `cautious` try gives way to a save that came while the draft was being synced.
fn exchange(swap: &Swap<'_>, plan_file: &Path, old: &[u8], new: &[u8], cautious: bool) -> io::Result<()> {
    disk::make_folder(swap.target.parent().unwrap_or(&swap.target))?;
    // With an empty note in its place, a new note is one more exchange.
    if !swap.target.exists() {
        disk::create(&swap.target, Mode::Usual, io::empty())
            .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
    }
    disk::create(&swap.draft, Mode::Exactly(swap.target.metadata()?.permissions().mode() & 0o777), new)?;
    let plan = Plan { old: Digest::of(old), old_bytes: old.len(), new: Digest::of(new) };
    disk::create(plan_file, Mode::Usual, &serde_json::to_vec(&plan)?[..])?;
    disk::sync_parent(plan_file)?;
    if cautious && read(&swap.target)?.as_deref() != Some(old) {
        return Ok(());
    }
    disk::exchange(&swap.draft, &swap.target)
}

/// Whether the text is in the note. If the exchange displaced a save that the draft did not have, that is put right.
/// `seen` is left with what the draft held.
fn settle(swap: &mut Swap<'_>, plan_file: &Path, seen: &mut Vec<u8>) -> io::Result<bool> {
    let Some(plan) = read(plan_file)?.and_then(|bytes| serde_json::from_slice::<Plan>(&bytes).ok()) else {
        return Ok(false);
    };
    disk::sync_parent(&swap.target)?;
    let Some(displaced) = read(&swap.draft)?.filter(|held| Digest::of(held) != plan.new) else { return Ok(false) };
    seen.clone_from(&displaced);
    if Digest::of(&displaced) == plan.old {
        return Ok(true);
    }
    let kept = swap.objects.put_bytes(&displaced)?;
    let note = read(&swap.target)?.unwrap_or_default();
    match displaced.split_at_checked(plan.old_bytes).filter(|(kept, _)| Digest::of(kept) == plan.old) {
        // Another program appended to the old file. Its lines are carried over.
        Some((_, added)) if !note.ends_with(added) => carry_over(&swap.target, added)?,
        // A person saved over it. Their version goes back, and the text is added to that.
        None if Digest::of(&note) == plan.new => {
            disk::exchange(&swap.draft, &swap.target)?;
            return settle(swap, plan_file, seen);
        }
        Some(_) => {}
        // Two saves crossed with the exchange, and only one can stand.
        None => swap.displaced.push(kept),
    }
    Ok(true)
}

fn carry_over(note: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = Appender::open(note)?;
    file.append(bytes).and_then(|()| file.sync())
}

/// The plan goes first: without it, a draft is known to be worthless.
fn clear(plan_file: &Path, draft: &Path) -> io::Result<()> {
    if plan_file.exists() {
        disk::remove(plan_file).and_then(|()| disk::sync_parent(plan_file))?;
    }
    disk::remove(draft)
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    disk::optional(disk::read(path, MAX_NOTE_BYTES)).map_err(|error| disk::failed("read", path, &error))
}
