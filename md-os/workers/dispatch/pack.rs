//! Builds a [`RemoteJob`] from a stage, and uploads its files to the server.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use mdos_connectors::broker::Broker;
use mdos_decide::hold::Hold;
use mdos_decide::plan::Purpose;
use mdos_ledger::{Code, Digest, WorkPath, disk};
use mdos_workspace::agenda::MAX_NOTE_BYTES;
use mdos_workspace::document;
use mdos_workspace::intent::{Context, Intent, read_text};
use mdos_workspace::layout::Layout;
use mdos_workspace::scan::{is_hidden, manifests};
use walkdir::WalkDir;

use crate::cycle::Cycle;
use crate::execute::JobRunner;
use crate::root::Root;
use crate::workers::wire::{File, Payload, RemoteJob, WEBHOOK_BODY};
use crate::workers::{ServerError, waiting};

const MAX_CONNECTOR_FILES: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub(super) enum PackError {
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error("`{0}` cannot be read: {1}")]
    Unreadable(String, io::Error),
    #[error("{0}")]
    BadName(&'static str),
    #[error("its intent changed just before the start")]
    IntentChanged,
    #[error("connectors/ has more than {MAX_CONNECTOR_FILES} files to send; put libraries in the worker's `tools`")]
    TooManyConnectorFiles,
}

impl From<PackError> for Hold {
    fn from(error: PackError) -> Self {
        let code = match error {
            PackError::Server(_) => Code::WorkerUnavailable,
            PackError::IntentChanged => Code::InputChanged,
            PackError::Unreadable(..) | PackError::BadName(_) | PackError::TooManyConnectorFiles => {
                Code::InputUnreadable
            }
        };
        waiting(code, error)
    }
}

pub(super) fn pack(cycle: &Cycle<'_>, runner: &JobRunner<'_>, broker: &dyn Broker) -> Result<Payload, PackError> {
    let JobRunner { job, clearance, stage, .. } = runner;
    let Cycle { context, .. } = cycle;
    let due = job.due;
    let intent = &due.intent;
    let (text, schemas) = read_again(intent, context.root)?;
    let support_file = |(name, real): (String, PathBuf)| {
        let sha256 = context.digests.of(&real).map_err(|error| PackError::Unreadable(name.clone(), error))?;
        upload(broker, WorkPath::new(name).map_err(PackError::BadName)?, &real, sha256)
    };
    let schemas =
        schemas.into_iter().map(|schema| (format!("workspace/{schema}"), context.root.layout.workspace.join(schema)));
    let input = |(path, sha256): (&WorkPath, &Digest)| upload(broker, path.clone(), &stage.work().join(path), *sha256);
    let zone = intent.contract.timing.timezone.as_ref().unwrap_or(&context.clock.zone);
    let origin = cycle.recorder().state.origin;
    let remote_job = RemoteJob {
        origin,
        operation: due.operation.clone(),
        attempt: job.attempt.number,
        idempotency_key: job.attempt.idempotency_key.clone(),
        reconciles: due.purpose == Purpose::Reconcile,
        cause: due.occasion.cause,
        intent: intent.id.clone(),
        source: intent.source.clone(),
        text,
        contract: intent.digest,
        values: due.values.clone(),
        timezone: zone.iana_name().map(str::to_owned),
        budget: clearance.allowance.budget.0.clone().into_iter().collect(),
        models: Some(&context.root.settings.models)
            .filter(|_| intent.profile().calls_model)
            .cloned()
            .unwrap_or_else(|| intent.models.clone()),
        pins: clearance.pins.clone(),
        briefing: clearance.job_context.clone(),
        inputs: stage.inputs.iter().map(input).collect::<Result<_, _>>()?,
        support_files: schemas
            .chain(connector_files(intent, &context.root.layout)?)
            .chain(due.occasion.delivery.as_ref().map(|_| (WEBHOOK_BODY.to_owned(), stage.webhook_body())))
            .map(support_file)
            .collect::<Result<_, _>>()?,
    };
    Ok(Payload::wrap(broker, &remote_job).map_err(ServerError::from)?)
}

/// The text of the intent's file, and the schema files that it names.
fn read_again(intent: &Intent, root: &Root) -> Result<(String, Vec<WorkPath>), PackError> {
    let bytes = disk::read(&root.layout.workspace.join(&intent.source), MAX_NOTE_BYTES).unwrap_or_default();
    let text = document::text(&bytes).unwrap_or_default();
    let schemas = Mutex::new(Vec::new());
    let note_schema = |schema: &WorkPath| {
        schemas.lock().unwrap_or_else(PoisonError::into_inner).push(schema.clone());
        true
    };
    let manifests = manifests(&root.layout, &mut Vec::new());
    let again = read_text(
        &intent.source,
        &text,
        &Context { may_read: &note_schema, ..Context::new(&root.layout, &root.settings, &manifests) },
    );
    let manifest = |intent: &Intent| {
        intent.manifest.as_ref().filter(|_| intent.built_in.is_none()).map(|manifest| manifest.digest)
    };
    if !again.is_ok_and(|again| again.digest == intent.digest && manifest(&again) == manifest(intent)) {
        return Err(PackError::IntentChanged);
    }
    Ok((text, schemas.into_inner().unwrap_or_else(PoisonError::into_inner)))
}

fn upload(broker: &dyn Broker, path: WorkPath, real: &Path, sha256: Digest) -> Result<File, PackError> {
    let unreadable = |error| PackError::Unreadable(path.to_string(), error);
    let mut file = disk::open(real).map_err(unreadable)?;
    let found = file.metadata().map_err(unreadable)?;
    broker.put_file(sha256, &mut file).map_err(ServerError::from)?;
    let modified = found.modified().ok().filter(|time| *time >= std::time::UNIX_EPOCH);
    Ok(File { path, sha256, bytes: found.len(), executable: found.mode() & 0o100 != 0, modified })
}

/// All that a connector could read of `connectors/` here, except hidden files and the files of secrets.
fn connector_files(intent: &Intent, layout: &Layout) -> Result<Vec<(String, PathBuf)>, PackError> {
    let has_manifest_file = intent.built_in.is_none() || intent.profile().server.is_some();
    let names_file = |word: &String| word.starts_with("./");
    if !intent.manifest.as_ref().is_some_and(|manifest| has_manifest_file || manifest.command.iter().any(names_file)) {
        return Ok(Vec::new());
    }
    let walk = WalkDir::new(&layout.connectors).min_depth(1).into_iter().filter_entry(|entry| !is_hidden(entry.path()));
    let reals = walk.flatten().filter_map(|entry| Some((entry.path().canonicalize().ok()?, entry.into_path())));
    let is_sent = |(real, _): &(PathBuf, _)| {
        real.is_file()
            && real.starts_with(&layout.connectors)
            && layout.secret_files.iter().all(|(_, secret)| secret != real)
    };
    let name = |(real, path): (_, PathBuf)| {
        Some((format!("connectors/{}", WorkPath::below(&layout.connectors, &path).ok()?), real))
    };
    match reals.filter(is_sent).filter_map(name).take(MAX_CONNECTOR_FILES + 1).collect::<Vec<_>>() {
        files if files.len() > MAX_CONNECTOR_FILES => Err(PackError::TooManyConnectorFiles),
        files => Ok(files),
    }
}
