//! Makes one edit, once, to a note that someone may be editing too.
//!
//! The edited note is written as a draft and exchanged with the note. A plan file beside the draft holds the digests of
//! the old and the new text. If the draft has the new digest, the exchange has not happened; otherwise it has, and the
//! draft holds the old note. Both files stay until the ledger records the edit, so recovery can tell at which step a
//! crash happened.
//!
//! Neither the note nor the draft is read while a program has it open for writing, since a partial save could be
//! mistaken for a complete one.

use std::io;
use std::path::{Path, PathBuf};

use mdos_ledger::Digest;
use mdos_ledger::disk::{self, Appender, Mode};
use mdos_ledger::event::Edit;
use mdos_ledger::objects::Objects;
use mdos_workspace::layout::Layout;
use serde::{Deserialize, Serialize};

use super::exchange::Pair;
use super::{append_durably, displaced, read_note};
use crate::observe::writers::{Writers, require_closed, require_saved};

/// How often to start again because the note was saved meanwhile.
const MAX_TRIES: usize = 20;

#[derive(Serialize, Deserialize)]
struct Plan {
    old: Digest,
    old_bytes: usize,
    new: Digest,
}

pub struct Splice<'a> {
    pub layout: &'a Layout,
    pub target: &'a Path,
    pub draft: &'a Path,
}

impl Splice<'_> {
    /// `edit` gets the note's current bytes, and returns the new bytes or `None` for no change. `record` must durably
    /// record the edit; it also gets the saves that could only be kept as objects. Returns whether the edit was made.
    pub fn run(
        &self,
        mut edit: impl FnMut(&[u8]) -> Option<Vec<u8>>,
        record: impl FnOnce(Edit, Vec<Digest>) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut tries = 0;
        let mut seen = Vec::new();
        let mut displaced = Vec::new();
        let made = loop {
            if let Some(made) = self.finish_exchange(&mut seen, &mut displaced)? {
                break made;
            }
            self.clear()?;
            tries += 1;
            if tries > MAX_TRIES {
                return Err(io::Error::other(format!("{} keeps changing", self.target.display())));
            }
            require_saved(self.target)?;
            let old = read_note(self.target)?.unwrap_or_default();
            let Some(new) = edit(&old) else { return Ok(false) };
            // If the note is deleted meanwhile, the next try finds that.
            disk::optional(self.exchange(&old, &new, tries < MAX_TRIES / 2, &mut displaced))?;
        };
        record(made, displaced)?;
        // A program that opened the note just before the exchange may have written to the old file only now.
        if let Some(late @ [_, ..]) = self.read_draft()?.unwrap_or_default().strip_prefix(&seen[..]) {
            append_durably(self.target, late)?;
        }
        self.clear().map(|()| true)
    }

    /// Whether an earlier run was cut short.
    pub fn is_begun(&self) -> bool {
        self.plan_file().exists() || self.draft.exists()
    }

    /// Removes the plan and then the draft. In that order, a crash leaves only a draft, which is known to be worthless,
    /// and an old plan can never reappear beside a new draft.
    pub fn clear(&self) -> io::Result<()> {
        if !self.is_begun() {
            return Ok(());
        }
        let held = self.read_draft()?.unwrap_or_default();
        let digest = Digest::of(&held);
        if self.plan()?.is_some_and(|plan| digest != plan.old && digest != plan.new) {
            Objects::of(&self.layout.ledger).put_bytes(&held)?;
        }
        disk::remove(&self.plan_file())?;
        disk::sync_parent(self.draft)?;
        displaced::discard(self.layout, self.draft, digest, self.target)?;
        disk::sync_parent(self.draft)
    }

    fn pair(&self) -> Pair<'_> {
        Pair { layout: self.layout, target: self.target, draft: self.draft, is_text: true }
    }

    fn read_draft(&self) -> io::Result<Option<Vec<u8>>> {
        require_closed(self.draft, self.target)?;
        read_note(self.draft)
    }

    /// A plan that a crash has cut short counts as none.
    fn plan(&self) -> io::Result<Option<Plan>> {
        Ok(read_note(&self.plan_file())?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn plan_file(&self) -> PathBuf {
        self.draft.with_extension("plan.tmp")
    }

    /// Writes the draft and the plan, and exchanges the draft with the note. If `cautious`, skips the exchange when the
    /// note was saved or opened for writing in the meantime.
    fn exchange(&self, old: &[u8], new: &[u8], cautious: bool, lost: &mut Vec<Digest>) -> io::Result<()> {
        disk::make_folder(&self.layout.workspace, self.target.parent().unwrap_or(self.target))?;
        // Create a missing note empty, so that the same exchange works for it.
        if old.is_empty() && !self.target.exists() {
            Appender::open(self.target)?;
        }
        disk::create(self.draft, Mode::Like(&disk::open(self.target)?), new)?;
        let plan = Plan { old: Digest::of(old), old_bytes: old.len(), new: Digest::of(new) };
        disk::create(&self.plan_file(), Mode::Usual, &serde_json::to_vec(&plan)?[..])?;
        disk::sync_parent(self.draft)?;
        if cautious && (Writers::of(self.target) == Writers::Some || read_note(self.target)?.as_deref() != Some(old)) {
            return Ok(());
        }
        self.pair().exchange(lost).map(drop)
    }

    /// Returns the edit if it is in the note. If the exchange displaced a save that the draft did not include, this
    /// restores that save. Sets `seen` to the draft's content.
    fn finish_exchange(&self, seen: &mut Vec<u8>, lost: &mut Vec<Digest>) -> io::Result<Option<Edit>> {
        let Some(plan) = self.plan()? else { return Ok(None) };
        self.pair().recover(lost)?;
        disk::sync_parent(self.target)?;
        let Some(displaced) = self.read_draft()?.filter(|held| Digest::of(held) != plan.new) else { return Ok(None) };
        let made = Some(Edit { before: plan.old, after: plan.new });
        seen.clone_from(&displaced);
        if Digest::of(&displaced) == plan.old {
            return Ok(made);
        }
        let object = Objects::of(&self.layout.ledger).put_bytes(&displaced)?;
        require_saved(self.target)?;
        let note = read_note(self.target)?.unwrap_or_default();
        match displaced.split_at_checked(plan.old_bytes).filter(|(start, _)| Digest::of(start) == plan.old) {
            // A person saved the note, or extended its last line. Put their version back, so that it gets the edit.
            grown if Digest::of(&note) == plan.new && grown.is_none_or(|(old, _)| !old.ends_with(b"\n")) => {
                return self.pair().exchange(lost).and_then(|_| self.finish_exchange(seen, lost));
            }
            // Another program appended to the old file. Its lines are carried over.
            Some((_, added)) if !note.ends_with(added) => append_durably(self.target, added)?,
            Some(_) => {}
            // Two saves raced with the exchange. Only one can stay in the note, so the other is kept as an object.
            None => lost.push(object),
        }
        Ok(made)
    }
}
