//! The files that an operation made: its artifacts and edits, or what it left when it failed.

use std::path::Path;

use anyhow::{Result, anyhow};
use mdos_ledger::event::{Artifact, FileDigest};
use mdos_ledger::objects::{Content, Objects};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::State;
use mdos_ledger::text::shell_word;
use mdos_ledger::{Digest, WorkPath, disk, words};
use mdos_workspace::glob::composed;
use serde::Serialize;

use super::lookup::find_operation_or_item;
use crate::execute::failed_files::FailedFiles;
use crate::root::{Root, usage};

words! {
    Standing {
        Committed = "committed",
        /// The result waits for approval.
        Held = "held",
        /// The attempt failed, was unverified or is unknown, so the file was never published.
        Failed = "failed",
    }
}

#[derive(Clone, Serialize)]
pub struct MadeFile {
    pub path: WorkPath,
    pub standing: Standing,
    /// `None` for an edit whose bytes are no longer kept.
    pub bytes: Option<u64>,
    /// `None` for a file of a failed attempt.
    pub sha256: Option<Digest>,
    #[serde(skip)]
    artifact: Option<Artifact>,
}

pub fn list(root: &Root, operation: &Operation) -> Vec<MadeFile> {
    let held = operation.held_result().map(|held| &held.commit);
    let Some(result) = operation.committed().or(held) else {
        let files = FailedFiles::of(&root.layout, &operation.id).list().into_iter();
        let failed = |(path, bytes)| MadeFile {
            path,
            standing: Standing::Failed,
            bytes: Some(bytes),
            sha256: None,
            artifact: None,
        };
        return files.map(failed).collect();
    };
    let standing = if held.is_some() { Standing::Held } else { Standing::Committed };
    let objects = Objects::of(&root.layout.ledger);
    let artifacts = result.artifacts.iter().map(|made| MadeFile {
        path: made.path.clone(),
        standing,
        bytes: Some(made.bytes),
        sha256: Some(made.sha256),
        artifact: Some(made.clone()),
    });
    let edits = result.changes().iter().filter_map(|change| Some((change.path.clone(), change.new_object()?)));
    let of_branch = result.branch.iter().flat_map(|branch| branch.objects());
    let of_branch = of_branch.filter_map(|(name, object)| Some((WorkPath::new(name).ok()?, object)));
    let others = edits.chain(of_branch).map(|(path, sha256)| {
        let bytes = objects.size(sha256);
        MadeFile { path, standing, bytes, sha256: Some(sha256), artifact: None }
    });
    artifacts.chain(others).collect()
}

/// The files that the operation replaced when it was published.
pub fn replaced(operation: &Operation) -> &[FileDigest] {
    if let Phase::Published(_, published) = &operation.phase { &published.displaced } else { &[] }
}

/// The operation that `id` names. For an intent, it is the latest that made `path`, or without one, any file.
pub fn find_operation(root: &Root, id: &str, path: Option<&str>) -> Result<Operation> {
    let (state, _) = State::load(&root.layout.ledger)?;
    let made_any = |operation: &Operation| !list(root, operation).is_empty();
    let made_it = |operation: &Operation| path.is_some_and(|path| find_file(root, operation, path).is_ok());
    let find = |wanted: &dyn Fn(&Operation) -> bool| find_operation_or_item(root, &state, id, wanted);
    find(&made_it).or_else(|_| find(&made_any)).or_else(|_| find(&|_| true))
}

/// `path` is taken from the workspace, or else from the current folder, as a shell completes it.
pub fn find_file(root: &Root, operation: &Operation, path: &str) -> Result<MadeFile> {
    let files = list(root, operation);
    let given = composed(path);
    let from_here = std::path::absolute(&*given).unwrap_or_default();
    let wanted = [
        Path::new(given.trim_start_matches("./")),
        from_here.strip_prefix(&root.layout.workspace).unwrap_or(&from_here),
    ];
    let found =
        wanted.iter().find_map(|wanted| files.iter().find(|file| Path::new(&*composed(file.path.as_str())) == *wanted));
    found.cloned().ok_or_else(|| {
        let Operation { id, intent, .. } = operation;
        let near = mdos_workspace::nearest(&given, files.iter().map(|file| file.path.as_str()));
        let fix = match near {
            _ if operation.state().is_trouble() && operation.committed().is_none() => {
                format!("`mdos show {id}` lists what is kept of a failed attempt; a file that holds a secret never is")
            }
            Some(near) => format!("did you mean {}?", shell_word(near)),
            None => format!("`mdos show {id}` lists what it made"),
        };
        usage(format!("operation {id} of `{intent}` has no file `{path}`"), fix)
    })
}

/// Opens the file's bytes. Those with a digest are checked against it first.
pub fn open(root: &Root, operation: &Operation, file: &MadeFile) -> Result<Content> {
    let Some(sha256) = file.sha256 else {
        let place = FailedFiles::of(&root.layout, &operation.id).place(&file.path);
        return Ok(Content::File(disk::open(&place).map_err(|error| disk::failed("read", &place, &error))?));
    };
    let objects = Objects::of(&root.layout.ledger);
    let stored = file.artifact.as_ref().map_or_else(|| objects.open(sha256), |made| objects.open_artifact(made));
    // A large artifact has no object, and an old one may have been collected, but the workspace may still hold it.
    let in_workspace = || super::stored::in_workspace(root, [&file.path], sha256);
    stored.ok().and_then(|content| content.checked(sha256)).or_else(in_workspace).ok_or_else(|| {
        let cause = match objects.lacks(sha256) {
            true => "are not in Git; copy `ledger/objects/large/` from the machine that made them",
            false => "are not kept, and the file in the workspace has changed since",
        };
        anyhow!("the bytes of `{}` from operation {} {cause}", file.path, operation.id)
    })
}
