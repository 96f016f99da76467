//! Stages a past attempt with the exact inputs that it had, to reconcile it or to run it again.

use std::path::{Path, PathBuf};

use mdos_connectors::supervisor::Supervisors;
use mdos_decide::ending::Claim;
use mdos_decide::hold::Hold;
use mdos_decide::paths::FileDigests;
use mdos_decide::plan::Due;
use mdos_ledger::event::{FileDigest, Run, Started};
use mdos_ledger::objects::Objects;
use mdos_ledger::{Code, Digest, Reason, WorkPath};
use mdos_workspace::layout::{Layout, resolve as follow_links};

use super::{AttemptId, Gatekeeper, Host, InputSources, Job, JobRunner};
use crate::observe::resolve_with_inputs;

/// Why a past attempt cannot be staged again.
#[derive(Debug, thiserror::Error)]
pub enum PastError {
    #[error(transparent)]
    Held(#[from] Hold),
    #[error("the list of its inputs is not kept")]
    InputListLost,
    #[error("its input `{0}` has changed since")]
    InputChanged(WorkPath),
}

impl From<PastError> for Reason {
    fn from(error: PastError) -> Self {
        match &error {
            PastError::Held(hold) => hold.reason(),
            PastError::InputListLost => Self::new(Code::ObjectMissing, error),
            PastError::InputChanged(_) => Self::new(Code::InputChanged, error),
        }
    }
}

impl<'a> JobRunner<'a> {
    /// Gates and stages the attempt `started` again. If it is to run here, its secrets are fetched too.
    pub fn prepare_again(
        host: &'a Host<'a>,
        gatekeeper: &'a dyn Gatekeeper,
        due: &'a Due,
        started: &Started,
        supervisors: &'a mut Supervisors,
    ) -> Result<Self, PastError> {
        let layout = &host.context.root.layout;
        let expected: FileDigests = inputs(layout, started)?.into_iter().map(|file| (file.path, file.sha256)).collect();
        let places = expected.keys().map(|path| (path.clone(), follow_links(&layout.workspace.join(path)))).collect();
        let job = Job {
            host,
            gatekeeper,
            due,
            resolved: resolve_with_inputs(due, layout, places, expected),
            attempt: AttemptId::of(started),
        };
        let mut runner = Self::prepare_from(job, supervisors, |_| find_inputs(host, started, &|_| None))?;
        if due.pool().is_none() {
            runner.fetch_secrets()?;
        }
        Ok(runner)
    }

    /// Runs the connector, and returns the digests of its outputs. The `verify` block is not run.
    pub fn rerun(&mut self) -> Result<FileDigests, RerunError> {
        let failed = |runner: &Self, reason: Reason| RerunError::Failed(runner.redacted(reason));
        match self.run_connector(&mut Run::default()).map(Reason::from) {
            Claim::Ok => match self.read_outputs() {
                Ok(files) => Ok(files.into_iter().map(|file| (file.path, file.sha256)).collect()),
                Err(error) => Err(failed(self, error.into())),
            },
            Claim::Lost(reason) => Err(RerunError::Interrupted(self.redacted(reason))),
            other => Err(failed(self, other.reason().cloned().unwrap_or_default())),
        }
    }
}

pub enum RerunError {
    /// The rerun was interrupted, which says nothing about the job itself.
    Interrupted(Reason),
    Failed(Reason),
}

/// For each input, finds a file with its original bytes: on this machine, or else from `elsewhere`.
pub fn find_inputs(
    host: &Host<'_>,
    started: &Started,
    elsewhere: &dyn Fn(Digest) -> Option<PathBuf>,
) -> Result<InputSources, PastError> {
    let layout = &host.context.root.layout;
    let stored = |digest| {
        let copy = Objects::of(&layout.ledger).as_file(digest, &host.stages.folder.join("objects"));
        copy.ok().map(|place| follow_links(&place)).or_else(|| elsewhere(digest))
    };
    let source = |file: FileDigest| match find(layout, started, &file).or_else(|| stored(file.sha256)) {
        Some(source) => Ok((file.path, source)),
        None => Err(PastError::InputChanged(file.path)),
    };
    inputs(layout, started)?.into_iter().map(source).collect()
}

pub fn inputs(layout: &Layout, started: &Started) -> Result<Vec<FileDigest>, PastError> {
    let Some(list) = started.inputs.list else { return Ok(started.inputs.files.clone()) };
    let bytes = Objects::of(&layout.ledger).read(list).map_err(|_| PastError::InputListLost)?;
    serde_json::from_slice(&bytes).map_err(|_| PastError::InputListLost)
}

/// A file with the bytes that an input had: where it was, or where it was moved to.
fn find(layout: &Layout, started: &Started, file: &FileDigest) -> Option<PathBuf> {
    let name = Path::new(file.path.as_str()).file_name()?;
    let moved = started.moves.iter().map(|moves| layout.workspace.join(&moves.to).join(name));
    let mut places = [layout.workspace.join(&file.path)].into_iter().chain(moved);
    places.find(|place| file.sha256.is_of(place)).map(|place| follow_links(&place))
}
