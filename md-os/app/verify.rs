//! Checks the hash chain, the objects and the checkpoint; or a bundle.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use mdos_ledger::Digest;
use mdos_ledger::census::{Audit, Census, Damage, Defect};
use mdos_ledger::chain::{End, Ledger, LineFilter, Tail, Untrusted};
use mdos_ledger::event::Event;
use mdos_ledger::line::{Head, UnparsedLine};
use mdos_ledger::objects::Objects;
use mdos_ledger::text::count;
use mdos_workspace::keys;
use serde::Serialize;

use super::{bundle, health};
use crate::root::{Lock, Notice, Root, signing, usage};

const MAX_LISTED_DEFECTS: usize = 20;

#[derive(Serialize)]
pub struct Verified {
    ok: bool,
    entries: u64,
    pub head: Head,
    pub torn_tail: bool,
    pub objects: usize,
    /// The large objects that this machine does not have, since they are not in Git.
    pub lacking: Vec<Digest>,
    pub checkpoint: Option<Signature>,
    pub repairs: Vec<Repair>,
}

#[derive(Serialize)]
pub struct Signature {
    pub head: Head,
    /// The signer's fingerprint. `None` if the signature is invalid.
    pub key: Option<String>,
}

impl Signature {
    pub fn of(end: &End) -> Option<Self> {
        end.checkpoint.as_ref().map(|checkpoint| Self { head: checkpoint.head, key: signing::signer(checkpoint) })
    }
}

#[derive(Serialize)]
pub struct Repair {
    pub seq: u64,
    pub incomplete: bool,
}

fn fingerprint(key: Option<&Path>) -> Result<Option<String>> {
    let unusable = |key: &Path| {
        usage(format!("{} holds no SSH key that mdos can check", key.display()), "name the key's `.pub` file")
    };
    key.map(|key| keys::in_file(key).ok_or_else(|| unusable(key))).transpose()
}

fn take_census(ledger: &Ledger, filter: &LineFilter<'_>) -> Result<(End, Census, Vec<Repair>), Untrusted> {
    let mut census = Census::default();
    let mut repairs = Vec::new();
    let end = ledger.read_filtered(filter, |entry, _| {
        census.apply(entry);
        if let Some(Event::Repaired(repaired)) = &entry.event {
            repairs.push(Repair { seq: entry.head.seq, incomplete: repaired.incomplete });
        }
    })?;
    Ok((end, census, repairs))
}

/// Verifies the ledger by hashing every byte. No cache is trusted.
pub fn verify(root: &Root, key: Option<&Path>) -> Result<Verified> {
    let verified = verify_ledger(root, key);
    match verified.as_ref().map_err(|error| error.downcast_ref::<Untrusted>()) {
        Ok(_) => health::note_verified(&root.layout, None),
        // With a key, the fault may be that key's and not the ledger's.
        Err(Some(refusal)) if key.is_none() => health::note_verified(&root.layout, Some(refusal)),
        Err(_) => {}
    }
    verified
}

fn verify_ledger(root: &Root, key: Option<&Path>) -> Result<Verified> {
    let layout = &root.layout;
    let key = fingerprint(key)?;
    // Until a running cycle ends, its entries are not signed.
    let _lock = (key.is_some() && Lock::is_held(layout)).then(|| Lock::wait_for(root)).transpose()?;
    let store = Objects::of(&layout.ledger);
    let mut inventory = store.inventory()?;
    let has_parsed = AtomicBool::new(false);
    let wants = |skim: &UnparsedLine<'_>, is_in_last_file| match skim.event_type {
        _ if is_in_last_file || !skim.has_json_payload() => true,
        _ if Census::may_miss(skim, &inventory.whole) => {
            has_parsed.fetch_or(skim.event_type == b"operation.committed", Ordering::Relaxed);
            true
        }
        // The census holds on to a parsed commit until it sees the matching `operation.published`.
        event_type => event_type == b"operation.published" && has_parsed.load(Ordering::Relaxed),
    };
    let (end, census, repairs) = take_census(&layout.ledger, &LineFilter { wants: &wants, ..LineFilter::ALL })?;
    let checkpoint = Signature::of(&end);
    let doubted = |refusal: Untrusted| refusal.with_fix("ask the owner, and compare with a copy that you trust");
    match key.as_deref().or(checkpoint.as_ref().filter(|signed| signed.key.is_none()).map(|_| "")) {
        Some(key) => signing::check(layout, &end, key).map_err(doubted)?,
        None => signing::check_is_own_chain(layout, &end)?,
    }
    let mut audit = census.audit(&inventory);
    if !audit.defects.is_empty() {
        // A cycle may have added objects meanwhile.
        inventory = store.inventory()?;
        audit = census.audit(&inventory);
    }
    if !audit.defects.is_empty() {
        // Read again without the filter. It takes every entry to tell whether an object is legitimately absent, and
        // which entry names it.
        let (_, census, _) = take_census(&layout.ledger, &LineFilter::ALL)?;
        inventory = store.inventory()?;
        audit = census.audit(&inventory);
    }
    let Audit { defects, lacking } = audit;
    let place = |defect: &Defect| match &defect.damage {
        Damage::File(path) | Damage::Record(path) => path.clone(),
        Damage::Missing if layout.ledger.object_layout.is_loose() => store.loose_path(defect.object),
        Damage::Missing => layout.ledger.packs_folder(),
    };
    let describe = |defect: &Defect| describe(defect, place(defect).ends_with(defect.object.to_string()));
    if let Some(first) = defects.first() {
        for other in defects.iter().skip(1).take(MAX_LISTED_DEFECTS) {
            (root.notify)(Notice::Detail(&format!("{}: {}", layout.show(&place(other)), describe(other))));
        }
        let more =
            if defects.len() > 1 { format!("; {} are so", count(defects.len(), "object")) } else { String::new() };
        let untrusted = Untrusted::new(&place(first), None, describe(first) + &more);
        return Err(untrusted
            .with_fix("copy it from a backup; or run `mdos repair`, which looks in Git and the workspace")
            .into());
    }
    let torn_tail = matches!(end.tail, Tail::Torn(_));
    let objects = inventory.whole.len();
    Ok(Verified { ok: true, entries: end.head.seq, head: end.head, torn_tail, objects, lacking, checkpoint, repairs })
}

/// `is_in_path` says that the message has the digest already, as the name of a file.
fn describe(defect: &Defect, is_in_path: bool) -> String {
    let digest = if is_in_path { String::new() } else { format!("{} ", defect.object) };
    let fault = if matches!(defect.damage, Damage::Missing) { "is missing" } else { "does not match its hash" };
    let named = defect.seq.map(|seq| format!(", and entry {seq} names it")).unwrap_or_default();
    format!("the object {digest}{fault}{named}")
}

pub fn bundle(folder: &Path, key: Option<&Path>) -> Result<bundle::Checked> {
    if !folder.join(bundle::MANIFEST).exists() {
        return Err(usage(
            format!("{} is not a bundle", folder.display()),
            "`mdos export` makes one; a root is named with `-C`",
        ));
    }
    Ok(bundle::check(folder, fingerprint(key)?.as_deref())?)
}
