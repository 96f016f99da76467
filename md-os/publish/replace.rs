//! Replaces a file of the workspace with an artifact, unless a person has edited it since the job began.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use mdos_ledger::disk::{self, Mode};
use mdos_ledger::event::Artifact;
use mdos_ledger::objects::{MAX_KEPT_BYTES, Objects, damaged};
use mdos_ledger::{Digest, Hashing};
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::is_note;

use super::exchange::Pair;
use super::obstacle::Obstacle;
use super::splice::Splice;
use super::{digest, displaced, place};
use crate::observe::writers::{require_closed, require_saved};

pub struct Swap<'a> {
    pub artifact: &'a Artifact,
    pub layout: &'a Layout,
    pub target: PathBuf,
    /// Holds the artifact before the exchange, and what it displaced after.
    pub draft: PathBuf,
    pub displaced: Vec<Digest>,
}

impl<'a> Swap<'a> {
    /// `name` makes the draft's file name unique in its folder.
    pub fn new(layout: &'a Layout, artifact: &'a Artifact, name: &str) -> io::Result<Self> {
        let target = place(layout, &artifact.path)?;
        if target.exists() && !target.is_file() {
            return Err(io::Error::other(format!("`{}` is there and is not a file; move it", artifact.path)));
        }
        // The draft is beside the target, since an exchange cannot cross file systems. Its name is fixed, so that
        // recovery finds it.
        let draft = target.with_file_name(format!(".mdos-{name}.tmp"));
        Ok(Self { artifact, layout, target, draft, displaced: Vec::new() })
    }

    pub fn splice(&self) -> Splice<'_> {
        Splice { layout: self.layout, target: &self.target, draft: &self.draft }
    }

    /// Removes the file that the artifact `replaces`, and puts nothing in its place. Returns whether the file is gone.
    pub fn remove_target(&mut self) -> io::Result<bool> {
        require_saved(&self.target)?;
        if self.draft_digest()?.is_none() && digest(&self.target)? == self.artifact.replaces {
            disk::rename_new(&self.target, &self.draft)?;
        }
        // A person may have saved between the digest check and the rename.
        if self.draft_digest()?.is_some_and(|held| Some(held) != self.artifact.replaces) && !self.target.exists() {
            disk::rename_new(&self.draft, &self.target)?;
        }
        disk::optional(disk::sync_parent(&self.target))?;
        self.retire_draft().map(|()| !self.target.exists())
    }

    /// Publishes the artifact. Returns the obstacle if it is withheld.
    pub fn run(&mut self) -> io::Result<Option<Obstacle>> {
        if self.artifact.spares_existing {
            return Ok(Some(Obstacle::NotShown));
        }
        disk::make_folder(&self.layout.workspace, self.target.parent().unwrap_or(&self.target))?;
        Pair { layout: self.layout, target: &self.target, draft: &self.draft, is_text: is_note(&self.target) }
            .recover(&mut self.displaced)?;
        let mut is_placed = true;
        if digest(&self.target)? != Some(self.artifact.sha256) {
            // A draft left by a crash may be a partial artifact or a person's text, so keep it as an object.
            self.retire_draft()?;
            require_saved(&self.target)?;
            if digest(&self.target)?.is_some_and(|held| Some(held) != self.artifact.replaces) {
                return Ok(Some(Obstacle::Edited));
            }
            self.write_draft()?;
            match disk::rename_new(&self.draft, &self.target) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => is_placed = self.exchange()?,
                other => other?,
            }
        }
        // The digest check above and the exchange are two steps, and a person may have saved between them.
        let has_displaced_edit =
            self.draft_digest()?.is_some_and(|old| Some(old) != self.artifact.replaces && old != self.artifact.sha256);
        if has_displaced_edit {
            self.exchange()?;
        }
        disk::sync_parent(&self.target)?;
        self.retire_draft()?;
        Ok((has_displaced_edit || !is_placed).then_some(Obstacle::Edited))
    }

    fn exchange(&mut self) -> io::Result<bool> {
        Pair { layout: self.layout, target: &self.target, draft: &self.draft, is_text: is_note(&self.target) }
            .exchange(&mut self.displaced)
    }

    /// The draft's digest, once no program is writing to it. A program that opened the target before the exchange is
    /// writing to what has become the draft.
    fn draft_digest(&self) -> io::Result<Option<Digest>> {
        require_closed(&self.draft, &self.target)?;
        digest(&self.draft)
    }

    fn write_draft(&self) -> io::Result<()> {
        let mode = match self.target.metadata().map(|old| old.permissions().mode() & 0o777) {
            Ok(bits) if self.artifact.executable => Mode::Exactly(bits | (bits & 0o444) >> 2),
            Ok(bits) => Mode::Exactly(bits),
            Err(_) if self.artifact.executable => Mode::Executable,
            Err(_) => Mode::Usual,
        };
        let mut content = Hashing::new(Objects::of(&self.layout.ledger).open_artifact(self.artifact)?);
        let written = disk::create(&self.draft, mode, &mut content).and_then(|()| match content.digest() {
            digest if digest == self.artifact.sha256 => Ok(()),
            _ => Err(damaged(self.artifact.sha256)),
        });
        written.or_else(|error| disk::remove(&self.draft).and(Err(error)))
    }

    /// Removes the draft, once what it holds is safe among the objects.
    fn retire_draft(&mut self) -> io::Result<()> {
        let Some(held) = self.draft_digest()? else { return Ok(()) };
        let is_earlier_artifact = Some(held) == self.artifact.replaces && !self.artifact.replaces_edit;
        if held != self.artifact.sha256 {
            if !is_earlier_artifact || self.draft.metadata()?.len() <= MAX_KEPT_BYTES {
                Objects::of(&self.layout.ledger).put(disk::open(&self.draft)?, held)?;
            }
            self.displaced.push(held);
        }
        displaced::discard(self.layout, &self.draft, held, &self.target)?;
        // Without this sync, a power cut could bring the draft back after the last cycle that looks for it.
        disk::sync_parent(&self.draft)
    }
}
