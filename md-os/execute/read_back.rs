//! Verifies a job's outputs, once all its processes are dead. Any error here makes the job `unverified`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ReadBackError as E;
use mdos_connectors::{Exit, Redactor};
use mdos_decide::ending::{OutputFile, Verified};
use mdos_decide::paths::FileDigests;
use mdos_ledger::event::{Branch, Change, Effect, Evidence};
use mdos_ledger::objects::MAX_KEPT_BYTES;
use mdos_ledger::occasion::Cause;
use mdos_ledger::text::{count, size};
use mdos_ledger::{Code, Digest, Reason, WorkPath, disk};
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::{Block, Output};
use mdos_workspace::schema::SchemaError;
use walkdir::WalkDir;

use super::JobRunner;
use super::blocks::Role;
use super::edits::Edited;
use super::failure::ProcessEnd;
use super::memory::MemoryError;
use super::repo::RepoError;
use crate::observe::link_on_the_way;

/// The files are capped because the commit lists them all on one line of the ledger.
pub const MAX_ARTIFACTS: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum ReadBackError {
    #[error(
        "it exited with work still running, so its running processes were killed, `{0}` among them; \
end the script with `wait`, stop what it starts, or add a `verify` block"
    )]
    WorkLeftRunning(String),
    #[error("the job reported success, but did not write `{0}`")]
    Missing(WorkPath),
    #[error("the job reported success, but wrote nothing in `{0}/`")]
    EmptyFolder(WorkPath),
    #[error("the output `{0}` is a folder; declare it as `{0}/`")]
    UnexpectedFolder(WorkPath),
    #[error("the output `{0}/` is not a folder")]
    NotAFolder(WorkPath),
    #[error("the output `{0}` is a link")]
    Link(WorkPath),
    #[error("the output `{0}` would be a Git repository, whose settings can run programs")]
    GitRepository(WorkPath),
    #[error("the output `{0}` cannot be read: {1}")]
    Unreadable(WorkPath, io::Error),
    #[error("a file in `{0}/` cannot be kept: {1}")]
    BadName(WorkPath, &'static str),
    #[error("the text to append to `{0}` is larger than 16 MiB")]
    AppendTooLarge(WorkPath),
    #[error("`{0}` is larger than 16 MiB, so `edits` can only move it; to write it, make it one of `outputs`")]
    EditTooLarge(WorkPath),
    #[error("it moved `{from}` to `{to}`, which `edits` does not name; add that place to `edits`")]
    MovedOutOfEdits { from: WorkPath, to: WorkPath },
    #[error("the job has made a file that cannot be kept: {0}")]
    BadEditName(&'static str),
    #[error("the job's files cannot be read: {0}")]
    StageUnreadable(io::Error),
    #[error("$MDOS_MOVE_TO names `{text}`, but {cause}")]
    BadTarget { text: String, cause: &'static str },
    #[error("it changed {}, and `budget.files` allows {allowed}", count(*.files, "file"))]
    TooManyChanges { files: usize, allowed: u64 },
    #[error("there are more than {MAX_ARTIFACTS} output files; pack them into an archive")]
    TooManyFiles,
    #[error("the output `{path}` holds the secret `{secret}`")]
    HoldsSecret { path: WorkPath, secret: String },
    #[error(transparent)]
    BadSchema(SchemaError),
    #[error("`{0}` breaks its schema: {1}")]
    BreaksSchema(WorkPath, SchemaError),
    #[error("its outputs have {}, and `budget.output` allows {}", size(*.bytes), size(*.allowed))]
    OverBudget { bytes: u64, allowed: u64 },
    #[error("the agent changed none of its outputs; if that can be right, add a `verify` block")]
    NothingChanged,
    #[error("the job changed its input `{0}`, which cannot be put back for the verifier: {1}")]
    InputNotRestored(WorkPath, io::Error),
    #[error("the verify block: {0}")]
    VerifierNotRun(io::Error),
    #[error("the verify block {0}")]
    VerifierFailed(ProcessEnd),
    #[error("the verify block changed `{0}`")]
    VerifierChanged(WorkPath),
    #[error("$MDOS_REMEMBER cannot be taken: {0}")]
    Memory(#[from] MemoryError),
    #[error(transparent)]
    Repo(#[from] RepoError),
}

impl From<ReadBackError> for Reason {
    fn from(error: ReadBackError) -> Self {
        let code = match error {
            E::Repo(error) => return error.into(),
            E::WorkLeftRunning(_) => Code::WorkLeftRunning,
            E::Missing(_) | E::EmptyFolder(_) => Code::OutputMissing,
            E::UnexpectedFolder(_)
            | E::NotAFolder(_)
            | E::Link(_)
            | E::GitRepository(_)
            | E::Unreadable(..)
            | E::BadName(..)
            | E::AppendTooLarge(_)
            | E::TooManyFiles
            | E::EditTooLarge(_)
            | E::MovedOutOfEdits { .. }
            | E::BadEditName(_)
            | E::StageUnreadable(_)
            | E::BadTarget { .. }
            | E::HoldsSecret { .. } => Code::OutputRefused,
            E::BadSchema(_) | E::BreaksSchema(..) => Code::SchemaMismatch,
            E::OverBudget { .. } | E::TooManyChanges { .. } => Code::OverBudget,
            E::VerifierFailed(ProcessEnd { exit: Exit::OverBudget(_), .. }) => Code::OverBudget,
            E::NothingChanged => Code::NothingChanged,
            E::InputNotRestored(..) | E::VerifierNotRun(_) | E::VerifierFailed(_) | E::VerifierChanged(_) => {
                Code::VerifyFailed
            }
            E::Memory(_) => Code::MemoryRefused,
        };
        Self::new(code, error)
    }
}

impl JobRunner<'_> {
    /// `verify` is the `verify` block, unless that runs on another machine.
    pub fn read_back(&mut self, verify: Option<&Block>) -> Result<Verified, ReadBackError> {
        let contract = &self.job.due.intent.contract;
        let has_verifier = contract.blocks.verify.is_some();
        // If background work was killed, only a verifier or schemas can show that the outputs are complete.
        let has_schemas = !contract.outputs.is_empty()
            && contract.edits.is_empty()
            && contract.repo.is_none()
            && contract.outputs.iter().all(|output| output.schema.is_some());
        if let Some(name) = self.transcript.unfinished.clone().filter(|_| !has_verifier && !has_schemas) {
            return Err(ReadBackError::WorkLeftRunning(name));
        }
        self.check_output_sizes()?;
        let files = self.read_outputs()?;
        let is_accept = self.job.due.occasion.cause == Cause::Accept;
        let answers = self.answers();
        let moved_to = self.item_target(answers.move_to.as_deref())?;
        let has_paths_to_follow = (!contract.edits.is_empty() || moved_to.is_some()) && !is_accept;
        let Edited { has_own_changes, changes, links } =
            has_paths_to_follow.then(|| self.read_edits(moved_to.clone())).transpose()?.unwrap_or_default();
        self.check_budget(&files, &changes)?;

        let branch = self.branch().cloned();
        let has_changes = has_own_changes || answers.move_to.is_some();
        let has_other_work = contract.edits.is_empty() && contract.repo.is_none()
            || moved_to.is_some()
            || self.job.due.intent.effect() == Effect::Write;
        let has_other_evidence = has_other_work && (has_verifier || contract.trust_exit_code);
        let has_made_nothing = files.is_empty() && !has_changes && branch.is_none();
        if has_made_nothing && !has_other_evidence && !is_accept {
            return Ok(Verified { is_idle: true, result: answers.result, ..Verified::default() });
        }
        if !has_verifier && !is_accept && changes.is_empty() && branch.is_none() && self.has_edited_nothing(&files) {
            return Err(ReadBackError::NothingChanged);
        }
        if let Some(block) = verify {
            self.run_verifier(block, &files, &changes)?;
        }
        self.checkout.iter().filter(|_| branch.is_some()).try_for_each(|checkout| checkout.require_free_name())?;
        self.transcript.memos = self.read_memos()?;
        let is_checked = |output: &Output| output.schema.is_some() && files.iter().any(|file| output.holds(&file.path));
        let evidence = [
            (Evidence::Outputs, !files.is_empty()),
            (Evidence::Changes, has_changes),
            (Evidence::Branch, branch.is_some()),
            (Evidence::Schema, contract.outputs.iter().any(is_checked)),
            (Evidence::VerifyBlock, has_verifier),
            (Evidence::ExitCode, has_made_nothing && !has_verifier),
        ];
        let evidence = evidence.into_iter().filter_map(|(evidence, holds)| holds.then_some(evidence)).collect();
        Ok(Verified { files, evidence, changes, branch, moved_to, links, result: answers.result, is_idle: false })
    }

    /// Refuses outputs that are too large by their sizes alone, before any is read.
    fn check_output_sizes(&self) -> Result<(), ReadBackError> {
        let Some(allowed) = self.clearance.allowance.budget.whole(Limit::Output) else { return Ok(()) };
        let work = self.stage.work();
        let outputs = self.job.due.intent.contract.outputs.iter();
        let direct = outputs.filter(|output| link_on_the_way(&work, &output.path).is_none());
        let entries = direct.flat_map(|output| WalkDir::new(work.join(&output.path)).follow_root_links(false));
        let files = entries.filter_map(|entry| entry.ok()?.metadata().ok()).filter(|found| found.is_file());
        match files.map(|file| file.len()).fold(0, u64::saturating_add) {
            bytes if bytes > allowed => Err(ReadBackError::OverBudget { bytes, allowed }),
            _ => Ok(()),
        }
    }

    fn check_budget(&self, files: &[OutputFile], changes: &[Change]) -> Result<(), ReadBackError> {
        let budget = &self.clearance.allowance.budget;
        let written = changes.iter().filter(|change| change.new_object().is_some());
        let sizes = written.filter_map(|change| Some(self.stage.work().join(&change.path).metadata().ok()?.len()));
        let bundle = self.checkout.as_ref().and_then(|checkout| checkout.file(Branch::BUNDLE).metadata().ok());
        let bytes = files.iter().map(|file| file.bytes).chain(sizes).chain(bundle.map(|bundle| bundle.len())).sum();
        if let Some(allowed) = budget.whole(Limit::Output).filter(|allowed| bytes > *allowed) {
            return Err(ReadBackError::OverBudget { bytes, allowed });
        }
        let files = files.len() + changes.iter().map(|change| &change.path).collect::<BTreeSet<_>>().len();
        let with_branch = files + self.branch().map_or(0, |branch| branch.files);
        match budget.whole(Limit::Files).filter(|allowed| with_branch as u64 > *allowed) {
            Some(allowed) => Err(ReadBackError::TooManyChanges { files: with_branch, allowed }),
            None if files > MAX_ARTIFACTS => Err(ReadBackError::TooManyFiles),
            None => Ok(()),
        }
    }

    /// Looks for a secret in a path, and in the content of `file` if there is one.
    pub(super) fn refuse_secret(&self, path: &WorkPath, file: Option<&Path>) -> Result<(), ReadBackError> {
        refuse_secret(&self.secrets.redactor, path, file)
    }

    /// Hashes each output, and checks it against its schema and for secrets.
    pub(super) fn read_outputs(&self) -> Result<Vec<OutputFile>, ReadBackError> {
        let due = self.job.due;
        let mut files = Vec::new();
        // `accept` skips append outputs, since the appended text does not exist as a file of its own.
        for output in due
            .intent
            .contract
            .outputs
            .iter()
            .filter(|output| output.append.is_none() || due.occasion.cause != Cause::Accept)
        {
            read_output(&self.stage.work(), output, &self.secrets.redactor, &mut files)?;
        }
        Ok(files)
    }

    fn run_verifier(&mut self, block: &Block, files: &[OutputFile], changes: &[Change]) -> Result<(), ReadBackError> {
        let outputs = &self.job.due.intent.contract.outputs;
        let is_result = |path: &WorkPath| outputs.iter().any(|output| output.holds(path)) || self.is_editable(path);
        for (path, source) in self.sources.iter().filter(|(path, _)| !is_result(path)) {
            self.stage.restore(path, source).map_err(|error| ReadBackError::InputNotRestored(path.clone(), error))?;
        }
        self.check_out_for_verifier()?;
        let finished = self.run_block(Role::Verify, block);
        self.remove_verifiers_clone()?;
        let finished = finished.map_err(ReadBackError::VerifierNotRun)?;
        if finished.exit != Exit::Code(0) {
            return Err(ReadBackError::VerifierFailed(self.end_of(&finished)));
        }
        // The kernel does not keep a verifier from writing to the outputs if it is unconfined, or has a clone to build in.
        let could_write = self.clearance.granted.unconfined || self.checkout.is_some();
        let edited = changes.iter().filter_map(|change| Some((&change.path, change.new_object()?)));
        let mut made = files.iter().map(|file| (&file.path, file.sha256)).chain(edited);
        let is_changed =
            |(path, digest): &(&WorkPath, Digest)| could_write && !digest.is_of(&self.stage.work().join(path));
        made.find(is_changed).map_or(Ok(()), |(path, _)| Err(ReadBackError::VerifierChanged(path.clone())))
    }

    /// Whether a connector that should edit files left them all unchanged. Its reply counts as work only if the reply
    /// is the only output.
    fn has_edited_nothing(&self, files: &[OutputFile]) -> bool {
        let intent = &self.job.due.intent;
        let profile = intent.profile();
        let is_reply = |path: &WorkPath| profile.reply == Some(path);
        let is_work =
            |file: &OutputFile| !is_reply(&file.path) && self.stage.inputs.get(&file.path) != Some(&file.sha256);
        profile.edits_outputs
            && !files.iter().any(is_work)
            && !intent.contract.outputs.iter().all(|output| is_reply(&output.path))
    }
}

fn read_output(
    work: &Path,
    output: &Output,
    redactor: &Redactor,
    files: &mut Vec<OutputFile>,
) -> Result<(), ReadBackError> {
    let name = || output.path.clone();
    let top = work.join(&output.path);
    if let Some(link) = link_on_the_way(work, &output.path) {
        return Err(ReadBackError::Link(link));
    }
    match (top.exists(), top.is_dir(), output.tree) {
        (false, ..) if output.optional => return Ok(()),
        (false, ..) => return Err(ReadBackError::Missing(name())),
        (_, true, false) => return Err(ReadBackError::UnexpectedFolder(name())),
        (_, false, true) => return Err(ReadBackError::NotAFolder(name())),
        _ => {}
    }
    let schema = output.schema.as_ref().map(|schema| schema.compile()).transpose().map_err(ReadBackError::BadSchema)?;
    let count_before = files.len();
    for entry in WalkDir::new(&top).sort_by_file_name() {
        let entry = entry.map_err(|error| ReadBackError::Unreadable(name(), error.into()))?;
        let path = WorkPath::below(work, entry.path()).map_err(|cause| ReadBackError::BadName(name(), cause))?;
        let unreadable = |error| ReadBackError::Unreadable(path.clone(), error);
        let metadata = entry.path().symlink_metadata().map_err(unreadable)?;
        if entry.depth() > 0 && entry.file_name().eq_ignore_ascii_case(".git") {
            return Err(ReadBackError::GitRepository(path));
        } else if metadata.is_dir() {
            continue;
        } else if metadata.is_symlink() || metadata.nlink() > 1 {
            return Err(ReadBackError::Link(path));
        } else if output.append.is_some() && metadata.len() > MAX_KEPT_BYTES {
            return Err(ReadBackError::AppendTooLarge(path));
        } else if files.len() == MAX_ARTIFACTS {
            return Err(ReadBackError::TooManyFiles);
        }
        // This comes before the schema, whose error would quote the secret.
        refuse_secret(redactor, &path, Some(entry.path()))?;
        let sha256 = Digest::of_file(entry.path()).map_err(unreadable)?;
        if let Some(schema) = &schema {
            let checked = schema.check_file(path.as_ref(), disk::open(entry.path()).map_err(unreadable)?);
            checked.map_err(|cause| ReadBackError::BreaksSchema(path.clone(), cause))?;
        }
        files.push(OutputFile { path, sha256, bytes: metadata.len(), executable: metadata.mode() & 0o100 != 0 });
    }
    if files.len() == count_before && !output.optional { Err(ReadBackError::EmptyFolder(name())) } else { Ok(()) }
}

fn refuse_secret(redactor: &Redactor, path: &WorkPath, file: Option<&Path>) -> Result<(), ReadBackError> {
    let name_and_content = || {
        let content: Box<dyn Read> =
            if let Some(file) = file { Box::new(disk::open(file)?) } else { Box::new(io::empty()) };
        Ok(path.as_str().as_bytes().chain(content))
    };
    match redactor.find(name_and_content).map_err(|error| ReadBackError::Unreadable(path.clone(), error))? {
        Some(secret) => Err(ReadBackError::HoldsSecret { secret: secret.to_owned(), path: path.clone() }),
        None => Ok(()),
    }
}

/// What the workspace holds where the outputs will go.
pub fn current_outputs(workspace: &Path, outputs: &[Output]) -> io::Result<FileDigests> {
    let mut current = BTreeMap::new();
    for output in outputs.iter().filter(|output| output.append.is_none()) {
        let walk = WalkDir::new(workspace.join(&output.path)).max_depth(if output.tree { usize::MAX } else { 0 });
        for entry in walk.into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            let found = disk::optional(Digest::of_file(entry.path()));
            let found = found.map_err(|error| disk::failed("read", entry.path(), &error))?;
            current.extend(WorkPath::below(workspace, entry.path()).ok().zip(found));
        }
    }
    Ok(current)
}
