//! Writes one operation's evidence as a bundle.

#![expect(clippy::disallowed_methods, reason = "a bundle is outside the root, and is checked after it is written")]

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Result, bail};
use mdos_connectors::Redactor;
use mdos_ledger::event::Event;
use mdos_ledger::line::VERSION;
use mdos_ledger::objects::{Content, Objects};
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, IntentId, OperationId, disk};
use mdos_workspace::keys::Purpose;
use mdos_workspace::secrets::Secret;

use super::bundle::{self, Manifest};
use super::files::new_folder;
use super::lookup::find_operation;
use super::stored;
use crate::execute::fetch_secrets;
use crate::root::{Root, signing};

pub struct Exported {
    pub intent: IntentId,
    pub operation: OperationId,
    /// The folder as the person named it. `folder` is its real path.
    pub name: PathBuf,
    pub folder: PathBuf,
    pub objects: usize,
    /// The objects that are no longer kept.
    pub omitted: BTreeSet<Digest>,
    /// The fingerprint of the key that signed the bundle.
    pub signer: Option<String>,
}

/// The bundle is searched for secrets. With `unsearched`, the export continues even if one of the operation's secrets
/// cannot be fetched for that search.
pub fn export(root: &Root, id: &str, into: Option<PathBuf>, unsearched: bool) -> Result<Exported> {
    let layout = &root.layout;
    let (state, _) = State::load(&root.layout.ledger)?;
    let mut operation = find_operation(root, &state, id, |operation| operation.started.is_some())?;
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    // Leave out approvals and their signatures: they grant authority, so copies must not leave the root.
    let end = layout.ledger.read(|entry, line| {
        if entry.trace == operation.id && !matches!(entry.event, Some(Event::Approved(_) | Event::Signed(_))) {
            // A cycle may have added entries for the operation since it was looked up.
            operation.apply(entry);
            entries.push(entry.head);
            lines.extend([line, b"\n"].concat());
        }
    })?;
    let mut copies = Vec::new();
    let mut omitted = BTreeSet::new();
    for digest in bundle::objects_of(&operation) {
        match open(root, &operation, digest) {
            Ok(_) => copies.push(digest),
            Err(_) => drop(omitted.insert(digest)),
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

    let named = into.unwrap_or_else(|| format!("{}-{}", operation.intent, operation.id).into());
    let folder = new_folder(root, &named)?;
    let write = || {
        fs::create_dir(folder.join(bundle::OBJECTS))?;
        for &digest in &copies {
            let mut copy = fs::File::create_new(bundle::object_in(&folder, digest))?;
            io::copy(&mut open(root, &operation, digest)?, &mut copy)?;
        }
        fs::write(folder.join(bundle::ENTRIES), &lines)?;
        signature.iter().try_for_each(|signature| fs::write(folder.join(bundle::SIGNATURE), signature))?;
        fs::write(folder.join(bundle::MANIFEST), &text)
    };
    write().map_err(|error| disk::failed("write", &named, &error))?;
    let signer = bundle::check(&folder, None)?.signer;
    Ok(Exported {
        intent: operation.intent,
        operation: operation.id,
        name: named,
        folder,
        objects: copies.len(),
        omitted: manifest.omitted,
        signer,
    })
}

/// An artifact that is too large or too old for the objects may still be in the workspace.
fn open(root: &Root, operation: &Operation, digest: Digest) -> io::Result<Content> {
    stored::open(root, digest).or_else(|error| {
        let published = operation.artifacts().filter(|made| made.sha256 == digest);
        stored::in_workspace(root, published.map(|made| &made.path), digest).ok_or(error)
    })
}

/// Fails if the bundle would contain a secret. A job's output was searched only for the secrets that it was granted,
/// and a person may have typed one anywhere.
fn refuse_secrets(root: &Root, operation: &Operation, unsearched: bool, lines: &[u8], copies: &[Digest]) -> Result<()> {
    let is_granted =
        |name: &String| operation.started.as_ref().is_some_and(|started| started.granted.secrets.contains(name));
    // A secret's command may prompt for a passphrase, so run it only if the operation was granted that secret.
    let names =
        root.settings.secrets.iter().filter(|(name, secret)| is_granted(name) || !matches!(secret, Secret::Command(_)));
    let mut secrets = Vec::new();
    for (name, _) in names {
        match fetch_secrets(root, std::slice::from_ref(name)) {
            Ok(fetched) => secrets.extend(fetched),
            Err(cause) if is_granted(name) && !unsearched => {
                bail!(
                    "nothing is exported, because the bundle cannot be searched for secrets: {cause}; provide it, or pass `--unsearched`"
                )
            }
            Err(cause) => root.warn(&format!("the bundle is not searched for one secret: {cause}")),
        }
    }
    let redactor = Redactor::new(secrets.iter().map(|(name, value)| (name, value)))?;
    let in_object = |digest| redactor.find(|| open(root, operation, digest));
    let objects = Objects::of(&root.layout.ledger);
    for (found, place) in [(redactor.find(|| Ok(lines)), "an entry".to_owned())]
        .into_iter()
        .chain(copies.iter().map(|&digest| (in_object(digest), objects.name(digest))))
    {
        if let Some(name) = found? {
            bail!("nothing is exported, because {place} holds the secret `{name}`");
        }
    }
    Ok(())
}
