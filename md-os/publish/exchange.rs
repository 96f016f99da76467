//! Swaps a draft with its target. Without `RENAME_EXCHANGE` that takes three renames, none of which replaces a file:
//! the target is set aside, the draft takes its place, and the old file takes the draft's. [`Pair::recover`] turns any
//! intermediate state into "swapped" or "not swapped", so callers see only those two.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use mdos_ledger::objects::Objects;
use mdos_ledger::{Digest, disk};
use mdos_workspace::layout::Layout;

use super::{append_durably, digest, displaced, read_note};
use crate::observe::writers::require_closed;

/// How many recovery steps to try, since a program may keep recreating the target while it is set aside.
const MAX_TRIES: usize = 20;

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub layout: &'a Layout,
    pub target: &'a Path,
    pub draft: &'a Path,
    /// The target is a note or a log, to which a program may append.
    pub is_text: bool,
}

impl Pair<'_> {
    /// Returns whether the files were swapped. They are not if a program recreated the target while it was set aside.
    /// A version that could only be kept as an object is added to `lost`.
    pub fn exchange(&self, lost: &mut Vec<Digest>) -> io::Result<bool> {
        match disk::exchange(self.draft, self.target) {
            Err(error) if disk::is_unsupported(&error) => {}
            other => return other.map(|()| true),
        }
        disk::rename(self.target, &self.aside())?;
        let placed = disk::rename_new(self.draft, self.target);
        self.recover(lost)?;
        match placed {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Completes an interrupted swap if the draft is already in place, and otherwise rolls it back.
    pub fn recover(&self, lost: &mut Vec<Digest>) -> io::Result<()> {
        let aside = self.aside();
        let fragment = self.fragment();
        for _ in 0..MAX_TRIES {
            if !aside.exists() {
                return self.carry_fragment_to(self.target);
            } else if !self.draft.exists() {
                disk::rename(&aside, self.draft)?;
            } else if !self.target.exists() {
                match disk::rename_new(&aside, self.target) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    other => other?,
                }
            } else if digest(self.draft)? == digest(self.target)? {
                // A rename that is emulated by a link and an unlink was interrupted between the two.
                disk::remove(self.draft)?;
            } else if self.is_fragment()? {
                self.carry_fragment_to(&aside)?;
                disk::rename(self.target, &fragment)?;
            } else {
                self.give_up_aside(lost)?;
            }
        }
        Err(io::Error::other(format!("{} keeps changing", self.target.display())))
    }

    fn aside(&self) -> PathBuf {
        self.draft.with_extension("aside.tmp")
    }

    fn fragment(&self) -> PathBuf {
        self.draft.with_extension("fragment.tmp")
    }

    /// Whether the recreated target holds only text that `>>` meant to append to the old file.
    fn is_fragment(&self) -> io::Result<bool> {
        if !self.is_text {
            return Ok(false);
        }
        require_closed(self.target, self.target)?;
        let old = read_note(&self.aside())?.unwrap_or_default();
        let new = read_note(self.target)?.unwrap_or_default();
        Ok(!is_whole_save(&old, &new))
    }

    fn carry_fragment_to(&self, note: &Path) -> io::Result<()> {
        let fragment = self.fragment();
        if !fragment.exists() {
            return Ok(());
        }
        require_closed(&fragment, self.target)?;
        let text = read_note(&fragment)?.unwrap_or_default();
        if !read_note(note)?.unwrap_or_default().ends_with(&text) {
            append_durably(note, &text)?;
        }
        displaced::discard(self.layout, &fragment, Digest::of(&text), self.target)
    }

    /// Stores the set-aside file as an object and discards it, because a new save has taken its place.
    fn give_up_aside(&self, lost: &mut Vec<Digest>) -> io::Result<()> {
        let aside = self.aside();
        require_closed(&aside, self.target)?;
        let Some(old) = digest(&aside)? else { return Ok(()) };
        Objects::of(&self.layout.ledger).put(disk::open(&aside)?, old)?;
        lost.push(old);
        displaced::discard(self.layout, &aside, old, self.target)
    }
}

/// Guesses whether `new` is a complete save: it starts with the same line as `old`, and is at least half as long. The
/// guess errs towards `false`, since joining the two texts loses nothing.
fn is_whole_save(old: &[u8], new: &[u8]) -> bool {
    fn first_line(text: &[u8]) -> Option<&[u8]> {
        text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).find(|line| !line.is_empty())
    }
    first_line(old).is_some() && first_line(old) == first_line(new) && new.len() >= old.len() / 2
}

#[cfg(test)]
mod tests {
    use super::is_whole_save;

    #[test]
    fn only_a_text_like_the_old_one_passes_for_a_whole_save() {
        for (old, new, expected) in [
            ("# Log\na\n", "# Log\na\nb\n", true),
            ("\n# Log\r\na\r\n", "# Log\nb\n", true),
            ("# Log\na\n", "b\n", false),
            ("\n# Log\na\n", "\nan appended line\n", false),
            ("ping\nping\nping\n", "ping\n", false),
            ("", "", false),
        ] {
            assert_eq!(is_whole_save(old.as_bytes(), new.as_bytes()), expected, "{old:?}, {new:?}");
        }
    }
}
