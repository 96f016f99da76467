//! Tracks which objects the ledger's entries refer to, and which of those may ever be removed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;

use jiff::Timestamp;

use crate::event::{Artifact, Basis, Change, Committed, Event, Published, Requested};
use crate::line::{Entry, UnparsedLine};
use crate::objects::{MAX_KEPT_BYTES, Objects};
use crate::occasion::Cause;
use crate::{Digest, OperationId};

#[derive(Default)]
pub struct Census {
    /// Each object that should be in the store.
    pub named: BTreeMap<Digest, Reference>,
    /// Artifacts that were too large to keep.
    large: BTreeSet<Digest>,
    unpublished: BTreeMap<OperationId, Vec<Artifact>>,
    /// The job's version of each file in a change set that is not published yet.
    unmerged: BTreeMap<OperationId, Vec<Digest>>,
}

/// The latest entry that refers to an object, and the longest lifetime that any entry gives the object.
#[derive(Clone, Copy)]
pub struct Reference {
    pub seq: u64,
    pub at: Timestamp,
    pub life: Lifetime,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    /// May be garbage-collected: a job's output, a list of inputs, or the body of a webhook.
    Limited,
    /// Kept forever: content that a person wrote, a contract, or the terms of an approval.
    Lasting,
}

/// An object that is missing or damaged.
pub struct Defect {
    pub object: Digest,
    pub is_missing: bool,
    /// The latest entry that refers to the object.
    pub seq: Option<u64>,
}

/// What a change replaced may be a person's text, and is kept for good.
fn of_change(change: &Change) -> impl Iterator<Item = (Digest, Lifetime)> {
    let life = |object| if change.old_object() == Some(object) { Lifetime::Lasting } else { Lifetime::Limited };
    change.objects().map(move |object| (object, life(object)))
}

impl Census {
    pub fn apply(&mut self, entry: &Entry) {
        let lasting = |digest: Digest| (digest, Lifetime::Lasting);
        let named = match &entry.event {
            Some(Event::IntentSeen(seen)) => vec![lasting(seen.contract)],
            Some(Event::Held(held)) => held.terms.iter().map(|terms| lasting(terms.digest)).collect(),
            Some(Event::Requested(Requested { occasion, .. })) if occasion.cause == Cause::Webhook => {
                occasion.delivery.iter().map(|delivery| (delivery.body, Lifetime::Limited)).collect()
            }
            Some(Event::Started(started)) => {
                started.inputs.list.iter().map(|list| (*list, Lifetime::Limited)).collect()
            }
            Some(Event::Committed(committed)) => self.committed(&entry.trace, committed),
            Some(Event::ResultHeld(held)) => {
                [self.committed(&entry.trace, &held.commit), vec![lasting(held.terms.digest)]].concat()
            }
            Some(Event::ChangeApplied(step)) => {
                step.made.iter().flat_map(of_change).chain(step.displaced.iter().copied().map(lasting)).collect()
            }
            Some(Event::Published(published)) => self.published(&entry.trace, published),
            Some(Event::Ticked(ticked)) => ticked.displaced.iter().copied().map(lasting).collect(),
            Some(Event::Undone(undone)) => undone.displaced.iter().map(|save| lasting(save.sha256)).collect(),
            Some(Event::TailSetAside(tail)) => vec![lasting(tail.object)],
            Some(Event::Repaired(repaired)) => {
                self.forget(&repaired.lost_objects);
                repaired.kept.iter().map(|kept| lasting(kept.object)).collect()
            }
            Some(Event::Collected(collected)) => return self.forget(&collected.objects),
            _ => return,
        };
        for (digest, life) in named {
            let life = self.named.get(&digest).map_or(life, |known| known.life.max(life));
            self.named.insert(digest, Reference { seq: entry.head.seq, at: entry.timestamp, life });
        }
    }

    fn forget(&mut self, objects: &[Digest]) {
        for object in objects {
            self.named.remove(object);
        }
    }

    fn committed(&mut self, operation: &OperationId, committed: &Committed) -> Vec<(Digest, Lifetime)> {
        let artifacts = &committed.artifacts;
        let versions = committed.edits.as_ref().map(|set| set.changes.iter().filter_map(Change::new_object).collect());
        self.unmerged.extend(versions.map(|versions| (operation.clone(), versions)));
        let (kept, large): (Vec<_>, Vec<_>) = artifacts.iter().partition(|made| made.bytes <= MAX_KEPT_BYTES);
        self.large.extend(large.iter().map(|made| made.sha256));
        self.unpublished.extend((!artifacts.is_empty()).then(|| (operation.clone(), artifacts.to_vec())));
        let life = |made: &Artifact| if made.basis == Basis::Stated { Lifetime::Lasting } else { Lifetime::Limited };
        let templates = artifacts.iter().filter_map(|made| Some((made.template?, Lifetime::Limited)));
        let of_changes = committed.changes().iter().flat_map(of_change);
        let of_branch = committed.branch_objects().map(|object| (object, Lifetime::Limited));
        kept.into_iter()
            .map(|made| (made.sha256, life(made)))
            .chain(templates)
            .chain(of_changes)
            .chain(of_branch)
            .collect()
    }

    fn published(&mut self, operation: &OperationId, published: &Published) -> Vec<(Digest, Lifetime)> {
        let artifacts = self.unpublished.remove(operation).unwrap_or_default();
        let by_path: BTreeMap<_, _> = artifacts.iter().map(|made| (&made.path, made)).collect();
        let displaced = published.displaced.iter().filter_map(|old| {
            let is_earlier_artifact =
                by_path.get(&old.path).is_some_and(|made| made.replaces == Some(old.sha256) && !made.replaces_edit);
            match is_earlier_artifact {
                true => (!self.large.contains(&old.sha256)).then_some((old.sha256, Lifetime::Limited)),
                false => Some((old.sha256, Lifetime::Lasting)),
            }
        });
        // Withheld artifacts never reached the workspace, so the object is the only copy.
        let withheld =
            published.withheld.iter().filter_map(|file| Some((by_path.get(&file.path)?.sha256, Lifetime::Lasting)));
        let unmerged = self.unmerged.remove(operation).filter(|_| published.conflicted).unwrap_or_default();
        displaced.chain(withheld).chain(unmerged.into_iter().map(|version| (version, Lifetime::Lasting))).collect()
    }

    /// Whether a line could refer to an object that is not `present`. A census of only these lines still finds every
    /// missing object.
    pub fn may_miss(skim: &UnparsedLine<'_>, present: &HashSet<Digest>) -> bool {
        let from = |text: &[u8]| memchr::memmem::find(skim.payload, text).map(|at| &skim.payload[at..]);
        let names = match skim.event_type {
            b"operation.started" => from(br#""list""#),
            b"operation.published" if !skim.payload.ends_with(br#""withheld":[]}"#) => return true,
            b"ledger.repaired" | b"objects.collected" => return true,
            b"operation.requested" => from(br#""delivery""#),
            b"session.start" | b"session.end" | b"notification.buttons" => None,
            _ => Some(skim.payload),
        };
        let mut quotes =
            names.into_iter().flat_map(|text| memchr::memchr_iter(b'"', text).map(move |at| &text[at + 1..]));
        let digest = |text: &[u8]| Digest::from_hex(text.get(..65)?.strip_suffix(b"\"")?);
        quotes.any(|text| digest(text).is_some_and(|digest| !present.contains(&digest)))
    }

    /// Reads every object. Returns how many there are, and what is wrong.
    pub fn check(&self, objects: &Objects) -> io::Result<(usize, Vec<Defect>)> {
        let present = objects.list()?;
        let all = Vec::from_iter(present.iter().chain(self.named.keys()).copied().collect::<BTreeSet<_>>());
        let damaged = crate::parallel::map(&all, |object| (!objects.holds(*object)).then_some(*object));
        let defects = damaged.into_iter().flatten().map(|object| Defect {
            object,
            is_missing: !present.contains(&object),
            seq: self.named.get(&object).map(|naming| naming.seq),
        });
        Ok((present.len(), defects.collect()))
    }
}
