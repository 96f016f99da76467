//! Stages the files that a job may change, and reads its change set back.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use mdos_decide::changes::{LineSet, Origins, StagedFiles};
use mdos_decide::paths::FileDigests;
use mdos_ledger::event::{BrokenLink, Change, FileAction, Links};
use mdos_ledger::line::without_ending;
use mdos_ledger::objects::MAX_KEPT_BYTES;
use mdos_ledger::{Digest, WorkPath, disk};
use mdos_workspace::calendar::PeriodicNote;
use mdos_workspace::links::{FileIndex, Moves};
use mdos_workspace::scan::{is_addressed, is_note};
use walkdir::{DirEntry, WalkDir};

use super::{JobRunner, ReadBackError};

const MAX_LISTED_LINKS: usize = 100;

#[derive(Default)]
pub struct Edited {
    /// Whether the job has changed a file itself. The other changes mend links.
    pub has_own_changes: bool,
    pub changes: Vec<Change>,
    pub links: Links,
}

impl JobRunner<'_> {
    /// Keeps a second copy of each file that the job may change, as the base of the merge.
    pub(super) fn stage_edits(&self) -> io::Result<()> {
        let workspace = &self.layout().workspace;
        for path in &self.job.resolved.edits {
            self.stage.keep_original(path)?;
        }
        for glob in &self.job.due.intent.contract.edits.include {
            let fixed = self.stage.work().join(glob.fixed_part());
            let is_folder = !glob.is_literal() || workspace.join(glob.fixed_part()).is_dir();
            fs::create_dir_all(fixed.parent().filter(|_| !is_folder).unwrap_or(&fixed))?;
        }
        Ok(())
    }

    /// Fills in the template of each periodic note that the job may add to, and that does not exist yet.
    pub fn start_periodic_notes(&mut self) -> io::Result<()> {
        let due = self.job.due;
        let contract = &due.intent.contract;
        let context = self.job.host.context;
        let layout = self.layout();
        let calendar = &due.values.vault.calendar;
        // A note of the past that was never written must not seem to the job to have its template's tasks.
        let is_edited = |note: &PeriodicNote| {
            self.is_editable(&note.path) && note.first_day >= calendar.first_day(note.period, due.values.date)
        };
        let is_appended = |note: &PeriodicNote| {
            contract.outputs.iter().any(|output| output.append.is_some() && output.path == note.path)
        };
        let find = |name: &str| FileIndex::of(layout, &context.root.settings).candidates(name).next().cloned();
        let mut templates = BTreeMap::new();
        for note in due.intent.filled.periodic_notes.iter().filter(|note| is_edited(note) || is_appended(note)) {
            if self.stage.inputs.contains_key(&note.path) || layout.workspace.join(&note.path).exists() {
                continue;
            }
            let text = calendar.starting_text(note, context.clock.local().time(), &layout.workspace, find);
            let text = text.map_err(io::Error::other)?;
            let copies =
                [Some(self.stage.original(&note.path)), is_edited(note).then(|| self.stage.work().join(&note.path))];
            for copy in copies.into_iter().flatten() {
                fs::create_dir_all(copy.parent().unwrap_or(&copy)).and_then(|()| fs::write(&copy, &text))?;
            }
            templates.insert(note.path.clone(), Digest::of(&text));
        }
        self.stage.templates = templates;
        Ok(())
    }

    /// Whether a file at `path` in the stage belongs to the change set. An input that the listing passed over does not.
    pub(super) fn is_editable(&self, path: &WorkPath) -> bool {
        let contract = &self.job.due.intent.contract;
        contract.edits.select(path)
            && !contract.outputs.iter().any(|output| output.holds(path))
            && (self.job.resolved.edits.contains(path) || !self.stage.inputs.contains_key(path))
    }

    /// `item_target` is where the file of an `each` is to go, if the links to it should follow.
    pub(super) fn read_edits(&self, item_target: Option<WorkPath>) -> Result<Edited, ReadBackError> {
        let mut files = self.staged_files()?;
        let origins = self.origins(&files);
        let own_changes = files.changes(&origins);
        let deleted: BTreeSet<_> = own_changes
            .iter()
            .filter(|change| change.moved_from().is_none())
            .filter_map(Change::vacated)
            .cloned()
            .collect();
        self.refuse_moves_out(&files, &deleted)?;
        let item = self.job.due.occasion.item().map(|item| item.path.clone());
        let item = item.filter(|item| !own_changes.iter().any(|change| change.vacated() == Some(item)));
        let all_origins: Origins = origins.clone().into_iter().chain(item_target.zip(item)).collect();
        let has_links_to_check = !all_origins.is_empty() || !deleted.is_empty();
        let links = has_links_to_check.then(|| self.mend_links(&mut files, all_origins, deleted)).transpose()?;

        let own_paths: BTreeSet<_> = own_changes.iter().map(|change| &change.path).collect();
        let mut changes = files.changes(&origins);
        for change in &mut changes {
            let path = &change.path;
            self.check_change(change, origins.get(path).unwrap_or(path))?;
            let is_intent =
                || disk::read(&self.stage.work().join(path), MAX_KEPT_BYTES).is_ok_and(|bytes| is_addressed(&bytes));
            change.is_intent = own_paths.contains(path) && is_note(path.as_ref()) && is_intent();
            if let FileAction::Delete { mode, .. } = &mut change.action {
                *mode = self.layout().workspace.join(path).metadata().ok().map(|found| found.mode() & 0o777);
            }
        }
        Ok(Edited { has_own_changes: !own_changes.is_empty(), changes, links: links.unwrap_or_default() })
    }

    fn origins(&self, files: &StagedFiles) -> Origins {
        files.origins(|path| {
            self.lines(if files.after.contains_key(path) {
                self.stage.work().join(path)
            } else {
                self.stage.original(path)
            })
        })
    }

    /// A file that the job has moved to where its changes are dropped would just be deleted, which the job did not mean.
    fn refuse_moves_out(&self, files: &StagedFiles, deleted: &BTreeSet<WorkPath>) -> Result<(), ReadBackError> {
        if deleted.is_empty() {
            return Ok(());
        }
        let work = self.stage.work();
        let outputs = &self.job.due.intent.contract.outputs;
        let found = WalkDir::new(&work).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let undeclared = found.filter_map(|entry| WorkPath::below(&work, entry.path()).ok()).filter(|path| {
            !files.after.contains_key(path)
                && !self.stage.inputs.contains_key(path)
                && !outputs.iter().any(|output| output.holds(path))
        });
        let outside = StagedFiles {
            before: deleted.iter().map(|path| (path.clone(), files.before[path])).collect(),
            after: undeclared
                .filter_map(|path| Digest::of_file(&work.join(&path)).ok().map(|digest| (path, digest)))
                .collect(),
            ..StagedFiles::default()
        };
        let moved_out = self.origins(&outside).pop_first();
        moved_out.map_or(Ok(()), |(to, from)| Err(ReadBackError::MovedOutOfEdits { from, to }))
    }

    fn lines(&self, file: PathBuf) -> LineSet {
        let bytes = disk::read(&file, MAX_KEPT_BYTES).ok().filter(|bytes| !bytes.contains(&0)).unwrap_or_default();
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').map(without_ending);
        lines
            .filter(|line| line.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()))
            .map(Digest::of)
            .collect()
    }

    fn staged_files(&self) -> Result<StagedFiles, ReadBackError> {
        let edits = &self.job.due.intent.contract.edits;
        let work = self.stage.work();
        let editable = |files: &FileDigests| {
            files
                .iter()
                .filter(|(path, _)| self.is_editable(path))
                .map(|(path, digest)| (path.clone(), *digest))
                .collect()
        };
        let mut files = StagedFiles {
            before: editable(&self.stage.inputs),
            templates: editable(&self.stage.templates),
            after: FileDigests::new(),
            executable: BTreeSet::new(),
        };
        let may_match = |entry: &DirEntry| {
            let path = entry.path().strip_prefix(&work).unwrap_or(entry.path()).to_string_lossy();
            edits.include.iter().any(|glob| glob.reaches_into(&path) || glob.matches_at_or_above(&path))
        };
        for entry in WalkDir::new(&work).min_depth(1).into_iter().filter_entry(may_match) {
            let entry = entry.map_err(|error| ReadBackError::StageUnreadable(error.into()))?;
            let path = WorkPath::below(&work, entry.path()).map_err(ReadBackError::BadEditName)?;
            if entry.file_type().is_dir() || !self.is_editable(&path) {
                continue;
            }
            let unreadable = |error| ReadBackError::Unreadable(path.clone(), error);
            let metadata = entry.path().symlink_metadata().map_err(unreadable)?;
            if metadata.is_symlink() || metadata.nlink() > 1 {
                return Err(ReadBackError::Link(path));
            }
            files.after.insert(path.clone(), Digest::of_file(entry.path()).map_err(unreadable)?);
            files.executable.extend((metadata.mode() & 0o100 != 0).then_some(path));
        }
        Ok(files)
    }

    /// Rewrites the links that the moves break in the notes that the job may edit, and lists those in all others.
    fn mend_links(
        &self,
        files: &mut StagedFiles,
        origins: Origins,
        deleted: BTreeSet<WorkPath>,
    ) -> Result<Links, ReadBackError> {
        let root = self.job.host.context.root;
        let mut index = FileIndex::of(&root.layout, &root.settings);
        origins.values().for_each(|old| index.add(old));
        let moves = Moves::new(index, origins.into_iter().map(|(new, old)| (old, new)).collect(), deleted);
        let notes: BTreeSet<_> =
            moves.paths().chain(files.after.keys()).filter(|path| is_note(path.as_ref())).cloned().collect();
        let mut links = Links::default();
        for note in notes {
            // The file of an `each` is still at its old path in the stage.
            let former = moves.old_path(&note);
            let staged = [&note, former].into_iter().find(|path| files.after.contains_key(path));
            let place = match staged {
                Some(path) => self.stage.work().join(path),
                None if files.before.contains_key(former) => continue,
                None => root.layout.workspace.join(former),
            };
            let Some(mended) = disk::read(&place, MAX_KEPT_BYTES).ok().and_then(|bytes| moves.mend(&note, &bytes))
            else {
                continue;
            };
            let mut broken = mended.broken;
            if let Some(path) = staged {
                let written = fs::remove_file(&place).and_then(|()| fs::write(&place, &mended.bytes));
                written.map_err(|error| ReadBackError::Unreadable(path.clone(), error))?;
                files.after.insert(path.clone(), Digest::of(&mended.bytes));
                links.mended += broken.len() - mended.unmendable.len();
                broken = mended.unmendable;
            }
            links.broken_count += broken.len();
            let room = MAX_LISTED_LINKS - links.broken.len();
            links.broken.extend(broken.into_iter().take(room).map(|target| BrokenLink { note: note.clone(), target }));
        }
        Ok(links)
    }

    fn check_change(&self, change: &Change, former: &WorkPath) -> Result<(), ReadBackError> {
        let path = &change.path;
        let new_file = change.new_object().map(|_| self.stage.work().join(path));
        self.refuse_secret(path, new_file.as_deref())?;
        if path.as_str().split('/').any(|name| name.eq_ignore_ascii_case(".git")) {
            return Err(ReadBackError::GitRepository(path.clone()));
        }
        // Both versions are kept as objects, for the merge and for `undo`. A move keeps neither.
        let is_large = |file: PathBuf| file.metadata().is_ok_and(|found| found.len() > MAX_KEPT_BYTES);
        let is_too_large = new_file.is_some_and(is_large) || is_large(self.stage.original(former));
        if is_too_large && !matches!(change.action, FileAction::Move { .. }) {
            return Err(ReadBackError::EditTooLarge(path.clone()));
        }
        Ok(())
    }
}
