//! One operation's evidence, as a folder that can be checked without its root.
//!
//! The manifest names each entry by its hash, and the entries name each object. So one signature covers all of it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use mdos_ledger::chain::Untrusted;
use mdos_ledger::event::Event;
use mdos_ledger::line::{self, Head, MAX_LINE_BYTES, VERSION};
use mdos_ledger::operation::Operation;
use mdos_ledger::{Digest, OperationId, disk};
use mdos_workspace::keys::{self, Purpose};
use serde::{Deserialize, Serialize};

pub const MANIFEST: &str = "bundle.json";
pub const SIGNATURE: &str = "bundle.json.sig";
pub const ENTRIES: &str = "entries.ndjson";
pub const OBJECTS: &str = "objects";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub v: u64,
    pub operation: OperationId,
    /// The hash of the first entry of the source ledger.
    pub ledger: Digest,
    /// The head of the source ledger at the time of the export.
    pub head: Head,
    pub entries: Vec<Head>,
    /// Objects that were unavailable at the time of the export.
    pub omitted: BTreeSet<Digest>,
}

pub struct Checked {
    pub manifest: Manifest,
    pub operation: Operation,
    pub signer: Option<String>,
}

/// The objects to export: the operation's contract, input list and artifacts. Files that it displaced belong to a
/// person, and are not exported.
pub fn objects_of(operation: &Operation) -> BTreeSet<Digest> {
    let before = operation.started.iter().flat_map(|started| started.inputs.list.into_iter().chain([started.contract]));
    let changes = operation.committed().into_iter().flat_map(|committed| committed.changes());
    // A file that the job edited holds a person's text too, so only its digest is in the bundle.
    let created = changes.filter(|change| change.old_object().is_none()).filter_map(|change| change.new_object());
    before.chain(operation.artifacts().map(|made| made.sha256)).chain(created).collect()
}

pub fn object_in(folder: &Path, digest: Digest) -> PathBuf {
    folder.join(OBJECTS).join(digest.to_string())
}

fn refusal(file: &Path, line: Option<u64>, cause: impl ToString) -> Untrusted {
    Untrusted::new(file, line, cause).with_fix("ask for the bundle again")
}

/// Verifies the bundle in `folder`. If `key` is given, the bundle must be signed by that key.
pub fn check(folder: &Path, key: Option<&str>) -> Result<Checked, Untrusted> {
    let file = folder.join(MANIFEST);
    let signature = folder.join(SIGNATURE);
    let text =
        |path: &Path| disk::read(path, MAX_LINE_BYTES as u64).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let message = text(&file).map_err(|error| refusal(&file, None, error))?;
    let manifest: Manifest = serde_json::from_str(&message).map_err(|error| refusal(&file, None, error))?;
    if manifest.v != VERSION {
        return Err(refusal(&file, None, format!("it has format version {}", manifest.v)).with_fix("upgrade mdos"));
    }
    let signer = disk::optional(text(&signature)).map_err(|error| refusal(&signature, None, error))?;
    let signer = signer.map(|signed| {
        keys::signer(Purpose::Bundle, &message, &signed)
            .ok_or_else(|| refusal(&signature, None, "the signature does not fit the manifest"))
    });
    let signer = signer.transpose()?;
    if let Some(key) = key.filter(|key| Some(*key) != signer.as_deref()) {
        return Err(refusal(&signature, None, format!("the bundle is not signed by {key}")));
    }
    let operation = fold(&folder.join(ENTRIES), &manifest)?;
    let mut expected = BTreeSet::from([file, signature, folder.join(ENTRIES), folder.join(OBJECTS)]);
    for object in objects_of(&operation).difference(&manifest.omitted) {
        let path = object_in(folder, *object);
        if Digest::of_file(&path).map_err(|error| refusal(&path, None, error))? != *object {
            return Err(refusal(&path, None, "the object does not match its hash"));
        }
        expected.insert(path);
    }
    for within in [folder, &folder.join(OBJECTS)] {
        let mut found = disk::list(within).map_err(|error| refusal(within, None, error))?.into_iter();
        // Ignore hidden files, such as the `.DS_Store` that a file manager leaves.
        if let Some(extra) = found.find(|path| !expected.contains(path) && !mdos_workspace::scan::is_hidden(path)) {
            return Err(refusal(&extra, None, "no entry names this file"));
        }
    }
    Ok(Checked { manifest, operation, signer })
}

fn fold(file: &Path, manifest: &Manifest) -> Result<Operation, Untrusted> {
    let unreadable = |error| refusal(file, None, error);
    let mut reader = BufReader::new(disk::open(file).map_err(unreadable)?);
    let mut operation = None;
    for (number, listed) in (1..).zip(&manifest.entries) {
        let mut text = Vec::new();
        reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut text).map_err(unreadable)?;
        let (entry, _) =
            line::unseal_alone(line::without_ending(&text)).map_err(|flaw| refusal(file, Some(number), flaw))?;
        if entry.head != *listed || entry.trace != manifest.operation {
            return Err(refusal(file, Some(number), "the entry is not the one that the manifest lists"));
        }
        if let Some(intent) = entry.event.as_ref().and_then(Event::intent) {
            operation.get_or_insert_with(|| Operation::new(&entry, intent)).apply(&entry);
        }
    }
    let is_all = reader.fill_buf().map_err(unreadable)?.is_empty()
        && manifest.entries.is_sorted_by(|one, next| one.seq < next.seq);
    operation.filter(|_| is_all).ok_or_else(|| refusal(file, None, "its entries are not those that the manifest lists"))
}
