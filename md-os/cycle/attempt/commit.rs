//! Turns what a job has verifiably made into a commit, and stores the objects that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use mdos_decide::changes::{NoteVersions, applied, proposals_in_edits, proposals_in_output};
use mdos_decide::ending::{OutputFile, Verified};
use mdos_decide::gate::{ApprovalRequest, AsksForResult};
use mdos_decide::plan::fingerprint;
use mdos_ledger::event::{Artifact, Basis, Change, ChangeSet, Committed, Ended, Event, HeldResult, Move, Run, Started};
use mdos_ledger::{Digest, Reason, WorkPath, disk};
use mdos_workspace::agenda::MAX_NOTE_BYTES;
use mdos_workspace::scan::is_note;

use super::Attempt;
use crate::execute::ReadBackError;

/// How an attempt ends.
pub struct End {
    pub event: Event,
    /// What a person is asked, if the result is held.
    pub request: Option<ApprovalRequest>,
}

/// Empty if `path` is not that of a note.
fn note_text(path: &WorkPath, file: &Path) -> Vec<u8> {
    is_note(path.as_ref()).then(|| disk::read(file, MAX_NOTE_BYTES).ok()).flatten().unwrap_or_default()
}

fn unverified(committed: Committed, reason: Reason) -> Event {
    Event::Unverified(Ended { run: committed.run, ..Ended::because(&committed.intent, reason) })
}

impl Attempt<'_> {
    pub(super) fn committed(&self, started: &Started, verified: Verified, run: Run) -> Committed {
        let intent = &self.due.intent;
        let accepted = self.due.occasion.accepted();
        let basis = if accepted.is_some() { Basis::Stated } else { intent.basis().max(started.inputs.basis) };
        let Verified { files, evidence, changes, branch, moved_to, links, result, .. } = verified;
        let counts = |made: &OutputFile| accepted.is_none_or(|file| file.path == made.path);
        let moves = moved_to.and_then(|target| self.named_move(target)).or(started.moves.clone());
        // The job may have moved or deleted its item itself.
        let moves = moves.filter(|moves| !changes.iter().any(|change| change.vacated() == Some(&moves.file.path)));
        let workspace = &self.cycle.context.root.layout.workspace;
        let is_duplicate = |moves: &Move| moves.file.sha256.is_of(&workspace.join(moves.target()));
        Committed {
            intent: intent.id.clone(),
            evidence,
            artifacts: files.into_iter().filter(counts).map(|file| self.artifact(file, basis)).collect(),
            moves: moves.map(|moves| Move { is_duplicate: is_duplicate(&moves), ..moves }),
            edits: (!changes.is_empty()).then(|| Box::new(self.change_set(changes, basis))),
            branch: branch.map(Box::new),
            links,
            result,
            run,
        }
    }

    fn artifact(&self, OutputFile { path, sha256, bytes, executable }: OutputFile, basis: Basis) -> Artifact {
        let contract = &self.due.intent.contract;
        let stage = &self.runner.stage;
        let output = contract.outputs.iter().find(|output| output.holds(&path));
        let append = output.and_then(|output| output.append.clone());
        let creates = output.is_some_and(|output| output.creates) && basis != Basis::Stated;
        let replaces = self.replaces.get(&path).copied().filter(|_| append.is_none());
        let previous = self.cycle.recorder().state.artifacts.get(&path).cloned();
        // A file that a person accepted counts as their edit, not as the job's last output.
        let last = previous.as_ref().filter(|last| last.basis != Basis::Stated).map(|last| last.sha256);
        let replaces_edit = replaces.is_some_and(|held| Some(held) != last && held != sha256);
        // Declaring a single-file output permits replacing that file. The exception is a file that no job made and
        // that an input glob covers, since the job was expected to see it first.
        let is_unnamed = output.is_some_and(|output| output.tree) || last.is_none() && contract.inputs.cover(&path);
        let is_restored = previous.is_some_and(|last| last.is_earlier_artifact && last.left == replaces);
        let was_shown = stage.inputs.contains_key(&path);
        let spares_existing = match creates {
            true => replaces.is_some_and(|held| held != sha256),
            false => replaces_edit && is_unnamed && !is_restored && !was_shown,
        };
        // A line that a person has in another note stays theirs there. Accepting a note makes all its lines theirs.
        let scan = self.cycle.scan_facts();
        let known = if basis == Basis::Stated { &BTreeSet::new() } else { &scan.runnable_lines };
        Artifact {
            proposes: proposals_in_output(&path, &note_text(&path, &stage.work().join(&path)), known),
            displaces_unseen_edit: replaces_edit.then_some(!was_shown),
            template: stage.templates.get(&path).copied().filter(|template| *template != Digest::of("")),
            path,
            sha256,
            bytes,
            basis,
            executable,
            replaces,
            replaces_edit,
            spares_existing,
            creates,
            append,
        }
    }

    fn named_move(&self, to: WorkPath) -> Option<Move> {
        let file = self.due.occasion.item()?.clone();
        let source = self.cycle.context.root.layout.workspace.join(&file.path);
        let versions = [
            NoteVersions { path: file.path.clone(), before: note_text(&file.path, &source), after: Vec::new() },
            NoteVersions { path: to.clone(), before: Vec::new(), after: note_text(&to, &source) },
        ];
        let proposes = proposals_in_edits(versions.into_iter(), &self.cycle.scan_facts().runnable_lines).remove(&to);
        Some(Move { file, to, is_named: true, is_duplicate: false, proposes: proposes.unwrap_or_default() })
    }

    fn change_set(&self, mut changes: Vec<Change>, basis: Basis) -> ChangeSet {
        let stage = &self.runner.stage;
        let after = |path: &WorkPath| note_text(path, &stage.work().join(path));
        let paths: BTreeSet<_> = changes.iter().flat_map(Change::paths).cloned().collect();
        let versions = paths.into_iter().map(|path| NoteVersions {
            before: note_text(&path, &stage.original(&path)),
            after: after(&path),
            path,
        });
        let mut proposals = proposals_in_edits(versions, &self.cycle.scan_facts().runnable_lines);
        for change in &mut changes {
            change.proposes = proposals.remove(&change.path).unwrap_or_default();
        }
        let files = applied(stage.inputs.clone(), &changes);
        let written = changes.iter().filter(|change| change.new_object().is_some());
        let sizes = written.filter_map(|change| stage.work().join(&change.path).metadata().ok()).map(|file| file.len());
        let inputs_after = fingerprint(&files, &self.due.intent, &self.cycle.recorder().state);
        ChangeSet { inputs_after, bytes: sizes.sum(), changes, basis }
    }

    /// Asks the gate whether the result may be committed, must be approved first, or is refused.
    pub(super) fn review(&self, started: &Started, commit: Committed) -> End {
        let has_chosen_paths = commit.edits.is_some() || commit.moves.as_ref().is_some_and(|moves| moves.is_named);
        if !has_chosen_paths && !self.due.intent.contract.approves_result {
            return End { event: Event::Committed(commit), request: None };
        }
        match self.cycle.review(&self.runner, started, &commit) {
            Ok(None) => End { event: Event::Committed(commit), request: None },
            Ok(Some(AsksForResult { request, cause })) => {
                let held = HeldResult { intent: commit.intent.clone(), reason: cause, terms: request.terms(), commit };
                End { event: Event::ResultHeld(Box::new(held)), request: Some(request) }
            }
            Err(hold) => {
                let reason = hold.reason().reworded(|text| format!("none of its changes was made: {text}"));
                End { event: unverified(commit, reason), request: None }
            }
        }
    }

    /// Stores the objects that the end names, and returns the event to record: `Unverified` if a file cannot be read.
    pub(super) fn store_objects(&self, End { event, request }: End) -> io::Result<Event> {
        let commit = match &event {
            Event::Committed(commit) => commit,
            Event::ResultHeld(held) => &held.commit,
            _ => return Ok(event),
        };
        let stage = &self.runner.stage;
        let objects = self.objects();
        let unreadable =
            |path: &WorkPath, error| unverified(commit.clone(), ReadBackError::Unreadable(path.clone(), error).into());
        for artifact in &commit.artifacts {
            match disk::open(&stage.work().join(&artifact.path)) {
                Ok(file) => objects.add_artifact(file, artifact)?,
                Err(error) => return Ok(unreadable(&artifact.path, error)),
            }
        }
        for (digest, (path, file)) in self.other_objects(commit) {
            match disk::open(&file) {
                Ok(file) => objects.add(file, digest)?,
                Err(error) => return Ok(unreadable(path, error)),
            }
        }
        if let Some((checkout, branch)) = self.runner.checkout.as_ref().zip(commit.branch.as_ref()) {
            branch.objects().try_for_each(|(name, digest)| objects.add(disk::open(&checkout.file(name))?, digest))?;
        }
        request.map(|request| objects.add_bytes(&request.bytes())).transpose()?;
        Ok(event)
    }

    /// The templates and both versions of each changed file, with their places in the stage.
    fn other_objects<'c>(&self, commit: &'c Committed) -> BTreeMap<Digest, (&'c WorkPath, PathBuf)> {
        let stage = &self.runner.stage;
        let original = |path: &'c WorkPath| (path, stage.original(path));
        let mut objects: BTreeMap<_, _> =
            commit.artifacts.iter().filter_map(|made| Some((made.template?, original(&made.path)))).collect();
        let origins: BTreeMap<_, _> =
            commit.changes().iter().filter_map(|change| Some((&change.path, change.moved_from()?))).collect();
        for change @ Change { path, .. } in commit.changes() {
            let former = origins.get(path).copied().unwrap_or(path);
            objects.extend(change.old_object().or(change.template()).map(|digest| (digest, original(former))));
            objects.extend(change.new_object().map(|digest| (digest, (path, stage.work().join(path)))));
        }
        objects
    }
}
