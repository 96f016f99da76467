//! Puts committed artifacts into the workspace. Every step can be repeated, so after a crash the same code finishes.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mdos_ledger::disk::{self, Mode};
use mdos_ledger::event::{Artifact, Committed, FileDigest, Published, Withheld};
use mdos_ledger::objects::{MAX_KEPT_BYTES, Objects};
use mdos_ledger::{Digest, Hashing, OperationId};
use mdos_workspace::layout::Layout;

use crate::resolve::link_on_the_way;

const EDITED: &str = "it was edited while the job ran, and the edit stays";

/// An error leaves the operation committed and unpublished, for the next cycle to finish.
pub fn publish(layout: &Layout, operation: &OperationId, committed: &Committed) -> io::Result<Published> {
    let objects = Objects::of(&layout.ledger);
    let mut published = Published { intent: committed.intent.clone(), displaced: Vec::new(), withheld: Vec::new() };
    for (index, artifact) in committed.artifacts.iter().enumerate() {
        let target = layout.workspace.join(&artifact.path);
        // Beside its target, since an exchange cannot cross file systems; by a fixed name, so that recovery finds it.
        let draft = target.with_file_name(format!(".mdos-{operation}-{index}.tmp"));
        let mut swap = Swap { artifact, objects: &objects, target, draft, displaced: Vec::new() };
        if let Some(link) = link_on_the_way(&layout.workspace, &artifact.path) {
            return Err(io::Error::other(format!("`{link}` is a link; remove it")));
        }
        let obstacle = swap.run()?;
        let path = || artifact.path.clone();
        published.displaced.extend(swap.displaced.into_iter().map(|sha256| FileDigest { path: path(), sha256 }));
        if let Some(obstacle) = obstacle {
            objects.put(objects.open_artifact(artifact)?, artifact.sha256)?;
            let reason = format!("{obstacle}; the job's version is {}", Objects::name(artifact.sha256));
            published.withheld.push(Withheld { path: path(), reason });
        }
    }
    Ok(published)
}

struct Swap<'a> {
    artifact: &'a Artifact,
    objects: &'a Objects,
    target: PathBuf,
    /// Holds the artifact before the exchange, and what it displaced after.
    draft: PathBuf,
    displaced: Vec<Digest>,
}

impl Swap<'_> {
    /// Returns why the artifact stays out, if it does.
    fn run(&mut self) -> io::Result<Option<String>> {
        if self.target.exists() && !self.target.is_file() {
            return Err(io::Error::other(format!("`{}` is there and is not a file; move it", self.artifact.path)));
        }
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

fn digest(path: &Path) -> io::Result<Option<Digest>> {
    let found = disk::optional(disk::open(path).and_then(Digest::of_reader));
    Ok(found.map_err(|error| disk::failed("read", path, &error))?.map(|(digest, _)| digest))
}
