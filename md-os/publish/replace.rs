//! Replaces a file of the workspace with an artifact, unless a person has edited it since the job began.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use mdos_ledger::disk::{self, Mode};
use mdos_ledger::event::Artifact;
use mdos_ledger::objects::{MAX_KEPT_BYTES, Objects};
use mdos_ledger::{Digest, Hashing};

use super::digest;

const EDITED: &str = "it was edited while the job ran, and the edit stays";

pub struct Swap<'a> {
    pub artifact: &'a Artifact,
    pub objects: &'a Objects,
    pub target: PathBuf,
    /// Holds the artifact before the exchange, and what it displaced after.
    pub draft: PathBuf,
    pub displaced: Vec<Digest>,
}

impl Swap<'_> {
    /// Returns why the artifact stays out, if it does.
    pub fn run(&mut self) -> io::Result<Option<String>> {
        let held = digest(&self.target)?;
        if held != Some(self.artifact.sha256) {
            // After a crash, a draft may be half an artifact or a person's text. There is no telling, so it is kept.
            self.retire_draft()?;
            if held.is_some() && held != self.artifact.replaces {
                return Ok(Some(EDITED.into()));
            }
            self.write_draft()?;
            match disk::rename_new(&self.draft, &self.target) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => disk::exchange(&self.draft, &self.target)?,
                other => other?,
            }
        }
        // The look above and the exchange are two steps, and a person may have saved between them.
        let edited =
            digest(&self.draft)?.is_some_and(|old| Some(old) != self.artifact.replaces && old != self.artifact.sha256);
        if edited {
            disk::exchange(&self.draft, &self.target)?;
        }
        disk::sync_parent(&self.target)?;
        self.retire_draft()?;
        Ok(edited.then(|| EDITED.into()))
    }

    fn write_draft(&self) -> io::Result<()> {
        disk::make_folder(self.target.parent().unwrap_or(&self.target))?;
        let mode = match self.target.metadata().map(|old| old.permissions().mode() & 0o777) {
            Ok(bits) if self.artifact.executable => Mode::Exactly(bits | (bits & 0o444) >> 2),
            Ok(bits) => Mode::Exactly(bits),
            Err(_) if self.artifact.executable => Mode::Executable,
            Err(_) => Mode::Usual,
        };
        let mut content = Hashing::new(self.objects.open_artifact(self.artifact)?);
        let written = disk::create(&self.draft, mode, &mut content).and_then(|()| match content.digest() {
            digest if digest == self.artifact.sha256 => Ok(()),
            _ => Err(io::Error::other(format!("the object {} is damaged; restore it", self.artifact.sha256))),
        });
        written.or_else(|error| disk::remove(&self.draft).and(Err(error)))
    }

    /// Removes the draft, once what it holds is safe among the objects.
    fn retire_draft(&mut self) -> io::Result<()> {
        let Some(held) = digest(&self.draft)? else { return Ok(()) };
        let is_earlier_artifact = Some(held) == self.artifact.replaces && !self.artifact.replaces_edit;
        if held != self.artifact.sha256 {
            if !is_earlier_artifact || self.draft.metadata()?.len() <= MAX_KEPT_BYTES {
                self.objects.put(disk::open(&self.draft)?, held)?;
            }
            self.displaced.push(held);
        }
        disk::remove(&self.draft)?;
        disk::sync_parent(&self.draft)
    }
}
