//! One step of a change set, against the file as it is now. A step that a crash cut short can be made again.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use mdos_decide::changes::merge::{MergeError, Versions, merge};
use mdos_ledger::disk::{self, Mode};
use mdos_ledger::event::{Change, Edit, FileAction};
use mdos_ledger::objects::{MAX_KEPT_BYTES, Objects};
use mdos_ledger::{Digest, WorkPath};
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::is_note;

use crate::observe::writers::require_saved;
use crate::publish::append::uncovers;
use crate::publish::replace::Swap;
use crate::publish::splice::Splice;
use crate::publish::{digest, move_file, object_as_artifact, place, read_note};

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Conflict {
    #[error(transparent)]
    Merge(#[from] MergeError),
    #[error("it has been moved or deleted meanwhile")]
    Gone,
    #[error("it has been changed meanwhile")]
    Changed,
    #[error("something else has that name")]
    Taken,
    #[error("merging would bring a checkbox out of a comment or a code block, and that would run")]
    UncoversCheckbox,
    #[error("a version of it is no longer among the objects")]
    ObjectMissing,
}

/// The outer error leaves the step for the next cycle. The inner one ends the change set.
pub type StepResult<T> = io::Result<Result<T, Conflict>>;

pub struct Step<'a> {
    pub layout: &'a Layout,
    pub change: Change,
    pub name: String,
    pub is_taking_back: bool,
}

/// Whether a folder is at `path`, or a file is where one of its folders should be.
fn is_blocked(path: &Path) -> bool {
    path.metadata().map_or_else(|error| error.kind() == ErrorKind::NotADirectory, |found| !found.is_file())
}

impl Step<'_> {
    fn objects(&self) -> Objects {
        Objects::of(&self.layout.ledger)
    }

    fn draft(&self, target: &Path) -> PathBuf {
        target.with_file_name(format!(".mdos-{}.tmp", self.name))
    }

    pub fn clear(&self) -> io::Result<()> {
        let target = self.layout.workspace.join(&self.change.path);
        Splice { layout: self.layout, target: &target, draft: &self.draft(&target) }.clear()
    }

    /// Looks for a conflict, and writes nothing. The file is still at `now_at`. `follows_edit` says that the step before
    /// changes the file that this one moves.
    pub fn try_out(&self, now_at: &WorkPath, follows_edit: bool) -> StepResult<()> {
        let target = place(self.layout, now_at)?;
        if is_blocked(&target) {
            return Ok(Err(Conflict::Taken));
        }
        require_saved(&target)?;
        match &self.change.action {
            FileAction::Move { from, sha256 } => {
                let moved = self.moved_version(from, (!follows_edit).then_some(*sha256), &target)?;
                Ok(moved.and_then(|version| match self.layout.workspace.join(from).exists() || version == *sha256 {
                    true => Ok(()),
                    false => Err(Conflict::Gone),
                }))
            }
            FileAction::Delete { before, .. } if digest(&target)?.is_none_or(|now| now == *before) => Ok(Ok(())),
            _ => Ok(self.new_bytes(read_note(&target)?.as_deref())?.map(drop)),
        }
    }

    /// Makes the step, and passes what it changed to `record`, with any saves that it displaced.
    pub fn make(&self, record: impl FnOnce(Option<Change>, Vec<Digest>) -> io::Result<()>) -> StepResult<()> {
        let Change { path, action, .. } = &self.change;
        let target = place(self.layout, path)?;
        if is_blocked(&target) {
            return Ok(Err(Conflict::Taken));
        }
        let draft = self.draft(&target);
        let splice = Splice { layout: self.layout, target: &target, draft: &draft };
        match action {
            FileAction::Move { from, sha256 } => {
                let sha256 = match self.moved_version(from, Some(*sha256), &target)? {
                    Ok(version) => version,
                    Err(conflict) => return Ok(Err(conflict)),
                };
                if !move_file(self.layout, &self.layout.workspace.join(from), &target, sha256)? {
                    return Err(io::Error::other(format!("`{from}` keeps changing")));
                }
                record(Some(Change::new(path.clone(), FileAction::Move { from: from.clone(), sha256 })), Vec::new())
                    .map(Ok)
            }
            FileAction::Delete { before, template, .. } if !splice.is_begun() => {
                let artifact = object_as_artifact(path, Digest::default(), Some(*before));
                let mut swap = Swap::new(self.layout, &artifact, &format!("{}-gone", self.name))?;
                if swap.remove_target()? {
                    swap.displaced.retain(|held| held != before);
                    let made = Change::new(path.clone(), action.clone());
                    return record(Some(made), swap.displaced).map(Ok);
                }
                if template.is_none() { Ok(Err(Conflict::Changed)) } else { self.write(&splice, record) }
            }
            _ => self.write(&splice, record),
        }
    }

    /// The digest of the file to move, or of the file at `target` if it has been moved already. A note takes along
    /// whatever a person has typed in it meanwhile, and any other file must be `expected`.
    fn moved_version(&self, from: &WorkPath, expected: Option<Digest>, target: &Path) -> StepResult<Digest> {
        let source = place(self.layout, from)?;
        require_saved(&source)?;
        let is_changed = |version| expected.is_some_and(|expected| expected != version) && !is_note(&source);
        Ok(match (digest(&source)?, digest(target)?) {
            (None, None) => Err(Conflict::Gone),
            (None, Some(moved)) => Ok(moved),
            (Some(version), _) if is_changed(version) => Err(Conflict::Changed),
            (Some(version), Some(other)) if other != version => Err(Conflict::Taken),
            (Some(version), _) => Ok(version),
        })
    }

    /// What the file is to hold, given what it holds now.
    fn new_bytes(&self, current: Option<&[u8]>) -> StepResult<Vec<u8>> {
        let (base, own) = match self.change.action {
            FileAction::Create { sha256, .. } if current.is_none_or(<[u8]>::is_empty) => (None, sha256),
            FileAction::Create { sha256, template: Some(template), .. } => (Some(template), sha256),
            FileAction::Create { sha256, .. } if current.map(Digest::of) == Some(sha256) => (None, sha256),
            FileAction::Create { .. } => return Ok(Err(Conflict::Taken)),
            _ if current.is_none() => return Ok(Err(Conflict::Gone)),
            FileAction::Edit { before, sha256 } => (Some(before), sha256),
            FileAction::Delete { before, template: Some(template), .. } => (Some(before), template),
            FileAction::Delete { .. } | FileAction::Move { .. } => return Ok(Err(Conflict::Changed)),
        };
        let person = current.unwrap_or_default();
        let base = base.filter(|base| *base != Digest::of(person));
        let objects = self.objects();
        if base.into_iter().chain([own]).any(|object| objects.size(object).is_none()) {
            return Ok(Err(Conflict::ObjectMissing));
        }
        let job = objects.read(own)?;
        let Some(base) = base else { return Ok(Ok(job)) };
        let path = &self.change.path;
        let is_note = is_note(path.as_ref());
        Ok(match merge(Versions { base: &objects.read(base)?, person, job: &job, is_note }) {
            Err(error) => Err(error.into()),
            Ok(merged) if merged.len().max(person.len()) as u64 > MAX_KEPT_BYTES => Err(Conflict::Changed),
            Ok(merged) if is_note && uncovers(path, person, &merged, &job) => Err(Conflict::UncoversCheckbox),
            Ok(merged) => Ok(merged),
        })
    }

    fn write(
        &self,
        splice: &Splice<'_>,
        record: impl FnOnce(Option<Change>, Vec<Digest>) -> io::Result<()>,
    ) -> StepResult<()> {
        let target = splice.target;
        // A splice makes a missing file itself, but not with a mode of its own, and it cannot tell an empty one from none.
        if let FileAction::Create { sha256, executable, mode, .. } = self.change.action
            && (executable || mode.is_some() || sha256 == Digest::of(""))
        {
            disk::make_folder(&self.layout.workspace, target.parent().unwrap_or(target))?;
            let mode = mode.map_or(if executable { Mode::Executable } else { Mode::Usual }, Mode::Exactly);
            if !target.exists() {
                // No promise rests on the sync of the file, which has no bytes yet. The sync of its folder keeps it.
                disk::create(target, mode, io::empty())?;
            }
            // A cycle that made the file may have ended before this sync.
            disk::sync_parent(target)?;
        }
        let mut refusal = Ok(Ok(()));
        let edit = |old: &[u8]| match self.new_bytes(target.exists().then_some(old)) {
            Ok(Ok(new)) if new == old => None,
            Ok(Ok(new)) => match self.keep_versions([old, &new]) {
                Ok(()) => Some(new),
                Err(error) => {
                    refusal = Err(error);
                    None
                }
            },
            other => {
                refusal = other.map(|result| result.map(drop));
                None
            }
        };
        let mut record = Some(record);
        let mut record = |made, displaced| record.take().map_or(Ok(()), |record| record(made, displaced));
        if splice.run(edit, |edit, displaced| record(Some(self.made(edit)), displaced))? {
            return Ok(Ok(()));
        }
        if let Err(conflict) = refusal? {
            return Ok(Err(conflict));
        }
        let nothing = Digest::of("");
        let is_new_empty_file = matches!(self.change.action, FileAction::Create { sha256, .. } if sha256 == nothing);
        record(is_new_empty_file.then(|| self.made(Edit { before: nothing, after: nothing })), Vec::new()).map(Ok)
    }

    /// Stores the two sides of a merge, from which `undo` works. The commit has stored all other versions.
    fn keep_versions(&self, versions: [&[u8]; 2]) -> io::Result<()> {
        let is_creation = matches!(self.change.action, FileAction::Create { .. });
        let is_stored = |bytes: &[u8]| {
            bytes.is_empty() && is_creation || self.change.objects().any(|object| object == Digest::of(bytes))
        };
        versions
            .into_iter()
            .filter(|bytes| !is_stored(bytes))
            .try_for_each(|bytes| self.objects().put_bytes(bytes).map(drop))
    }

    fn made(&self, Edit { before, after }: Edit) -> Change {
        let action = match self.change.action {
            FileAction::Create { template, executable, mode, .. } if before == Digest::of("") => {
                FileAction::Create { sha256: after, template, executable, mode }
            }
            _ => FileAction::Edit { before, sha256: after },
        };
        Change::new(self.change.path.clone(), action)
    }
}
