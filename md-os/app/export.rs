//! Writes one operation's evidence as a bundle.

#![expect(clippy::disallowed_methods, reason = "a bundle is outside the root, and is checked after it is written")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, bail};
use mdos_connectors::Redactor;
use mdos_ledger::event::Event;
use mdos_ledger::line::VERSION;
use mdos_ledger::objects::Objects;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, IntentId, OperationId, disk};
use mdos_workspace::keys::Purpose;
use mdos_workspace::secrets::Secret;

use super::bundle::{self, Manifest};
use super::files::new_folder;
use super::lookup::find_operation;
use crate::execute::fetch_secrets;
use crate::root::{Root, signing};

pub struct Exported {
    pub intent: IntentId,
    pub operation: OperationId,
    /// The folder as it was named, and its real path.
    pub name: PathBuf,
    pub folder: PathBuf,
    pub objects: usize,
    /// The objects that are no longer kept.
    pub omitted: BTreeSet<Digest>,
    /// The fingerprint of the key that signed it.
    pub signer: Option<String>,
}

/// With `unsearched`, it goes on even if a secret of the operation cannot be fetched to be sought in the bundle.
pub fn export(root: &Root, id: &str, into: Option<PathBuf>, unsearched: bool) -> Result<Exported> {
    let layout = &root.layout;
    let (state, _) = State::load(&root.layout.ledger)?;
    let mut operation = find_operation(root, &state, id, |operation| operation.started.is_some())?;
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    // An approval is a grant, and a copy of one must not travel.
    let end = layout.ledger.read(|entry, line| {
        if entry.trace == operation.id && !matches!(entry.event, Some(Event::Approved(_) | Event::Signed(_))) {
            // A cycle may have taken it further since it was found.
            operation.apply(entry);
            entries.push(entry.head);
            lines.extend([line, b"\n"].concat());
        }
    })?;
    let mut copies = Vec::new();
    let mut omitted = BTreeSet::new();
    for digest in bundle::objects_of(&operation) {
        match find(root, &operation, digest) {
            Some(path) => copies.push((digest, path)),
            None => drop(omitted.insert(digest)),
        }
    }
    refuse_secrets(root, &operation, unsearched, &lines, &copies)?;
    let manifest = Manifest {
        v: VERSION,
        operation: operation.id.clone(),
        ledger: state.origin,
        head: end.head,
        entries,
        omitted,
    };
    let text = serde_json::to_string_pretty(&manifest)? + "\n";
    let key = layout.signing_key.as_ref().filter(|_| signing::own_key(layout).is_some());
    if layout.signing_key.is_some() && key.is_none() {
        root.warn("`signing_key` is not on this machine, so the bundle is not signed");
    }
    let signature = key
        .map(|key| {
            signing::check_is_own_chain(layout, &end)
                .map_err(Into::into)
                .and_then(|()| signing::sign(Purpose::Bundle, key, &text))
        })
        .transpose()?;

    let shown = into.unwrap_or_else(|| format!("{}-{}", operation.intent, operation.id).into());
    let folder = new_folder(root, &shown)?;
    let write = || {
        fs::create_dir(folder.join(bundle::OBJECTS))?;
        for (digest, path) in &copies {
            io::copy(&mut disk::open(path)?, &mut fs::File::create_new(bundle::object_in(&folder, *digest))?)?;
        }
        fs::write(folder.join(bundle::ENTRIES), &lines)?;
        signature.iter().try_for_each(|signature| fs::write(folder.join(bundle::SIGNATURE), signature))?;
        fs::write(folder.join(bundle::MANIFEST), &text)
    };
    write().map_err(|error| disk::failed("write", &shown, &error))?;
    let signer = bundle::check(&folder, None)?.signer;
    Ok(Exported {
        intent: operation.intent,
        operation: operation.id,
        name: shown,
        folder,
        objects: copies.len(),
        omitted: manifest.omitted,
        signer,
    })
}

/// An artifact that is too large or too old for the objects may still be in the workspace.
fn find(root: &Root, operation: &Operation, digest: Digest) -> Option<PathBuf> {
    let published =
        operation.artifacts().filter(|made| made.sha256 == digest).map(|made| root.layout.workspace.join(&made.path));
    let mut places = [Objects::of(&root.layout.ledger).path(digest)].into_iter().chain(published);
    places.find(|place| digest.is_of(place))
}

/// A job's output was searched for the secrets that it was granted. A person may have typed one anywhere.
fn refuse_secrets(
    root: &Root,
    operation: &Operation,
    unsearched: bool,
    lines: &[u8],
    copies: &[(Digest, PathBuf)],
) -> Result<()> {
    let is_granted =
        |name: &String| operation.started.as_ref().is_some_and(|started| started.granted.secrets.contains(name));
    // A command may ask for a passphrase, so only those that the operation had are run.
    let names =
        root.settings.secrets.iter().filter(|(name, secret)| is_granted(name) || !matches!(secret, Secret::Command(_)));
    let mut secrets = Vec::new();
    for (name, _) in names {
        match fetch_secrets(root, std::slice::from_ref(name)) {
            Ok(fetched) => secrets.extend(fetched),
            Err(cause) if is_granted(name) && !unsearched => {
                bail!("nothing is exported, because it cannot be searched: {cause}; provide it, or pass `--unsearched`")
            }
            Err(cause) => root.warn(&format!("the bundle is not searched for one secret: {cause}")),
        }
    }
    let redactor = Redactor::new(secrets.iter().map(|(name, value)| (name, value)))?;
    let in_file = |path: &Path| redactor.find(|| disk::open(path));
    for (found, place) in [(redactor.find(|| Ok(lines)), "an entry".to_owned())]
        .into_iter()
        .chain(copies.iter().map(|(_, path)| (in_file(path), root.layout.show(path))))
    {
        if let Some(name) = found? {
            bail!("nothing is exported, because {place} holds the secret `{name}`");
        }
    }
    Ok(())
}
