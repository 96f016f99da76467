//! Tracks which objects the ledger's entries refer to, and which of those may ever be removed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::LazyLock;

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use memchr::memmem::Finder;

use crate::cache::foreign;
use crate::chain::{Ledger, Untrusted};
use crate::event::{Artifact, Basis, Change, Committed, Event, Published, Requested};
use crate::line::{Entry, UnparsedLine};
use crate::objects::{Inventory, MAX_KEPT_BYTES};
use crate::occasion::Cause;
use crate::{Digest, OperationId, SessionId};

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub struct Census {
    /// Each object that should be in the store.
    pub named: BTreeMap<Digest, Reference>,
    /// What the latest cleaning was to remove. It may have been cut short.
    pub last_collected: BTreeSet<Digest>,
    cleaning_session: Option<SessionId>,
    /// Artifacts that were too large to keep.
    large: BTreeSet<Digest>,
    unpublished: BTreeMap<OperationId, Vec<Artifact>>,
    /// The job's version of each file in a change set that is not published yet.
    unmerged: BTreeMap<OperationId, Vec<Digest>>,
}

/// The latest entry that refers to an object, and the longest lifetime that any entry gives the object.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Reference {
    pub seq: u64,
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub at: Timestamp,
    pub life: Lifetime,
    /// The object's size, if an entry gives it.
    bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Lifetime {
    /// May be garbage-collected: a job's output, a list of inputs, or the body of a webhook.
    Limited,
    /// Kept forever: content that a person wrote, a contract, or the terms of an approval.
    Lasting,
}

/// An object that is missing or damaged.
pub struct Defect {
    pub object: Digest,
    pub damage: Damage,
    /// The latest entry that refers to the object.
    pub seq: Option<u64>,
}

pub enum Damage {
    Missing,
    /// The object's own file does not match its hash.
    File(PathBuf),
    /// Its record in this pack does not.
    Record(PathBuf),
}

/// How the objects compare with what the entries name.
pub struct Audit {
    pub defects: Vec<Defect>,
    /// The large objects that another copy of the root made. They are not in Git, so lacking them is no defect.
    pub lacking: Vec<Digest>,
}

/// What a change replaced may be a person's text, and is kept for good.
fn of_change(change: &Change) -> impl Iterator<Item = (Digest, Lifetime)> {
    let life = |object| if change.old_object() == Some(object) { Lifetime::Lasting } else { Lifetime::Limited };
    change.objects().map(move |object| (object, life(object)))
}

/// The JSON strings in `text` that are digests. Each covers exactly one of every 64 bytes, so only those are tried.
fn quoted_digests(text: &[u8]) -> impl Iterator<Item = Digest> {
    (0..text.len()).step_by(64).filter(|at| text[*at].is_ascii_hexdigit()).filter_map(|at| {
        let end = at + memchr::memchr(b'"', &text[at..text.len().min(at + 65)])?;
        Digest::from_hex(text[end.checked_sub(65)?..end].strip_prefix(b"\"")?)
    })
}

impl Census {
    pub fn load(ledger: &Ledger) -> Result<Self, Untrusted> {
        ledger.fold("census", u64::MAX, Self::apply).map(|(census, _)| census)
    }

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
            Some(Event::Collected(collected)) => {
                if self.cleaning_session.replace(entry.session.clone()).as_ref() != Some(&entry.session) {
                    self.last_collected.clear();
                }
                self.last_collected.extend(&collected.objects);
                return self.forget(&collected.objects);
            }
            _ => return,
        };
        for (digest, life) in named {
            let known = self.named.get(&digest);
            let life = known.map_or(life, |known| known.life.max(life));
            let bytes = known.and_then(|known| known.bytes);
            self.named.insert(digest, Reference { seq: entry.head.seq, at: entry.timestamp, life, bytes });
        }
        if let Some(Event::Committed(committed)) = &entry.event {
            for made in &committed.artifacts {
                self.named.entry(made.sha256).and_modify(|naming| naming.bytes = Some(made.bytes));
            }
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
        static LIST: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#""list""#));
        static DELIVERY: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#""delivery""#));
        let from = |member: &Finder<'_>| member.find(skim.payload).map(|at| &skim.payload[at..]);
        let names = match skim.event_type {
            b"operation.started" => from(&LIST),
            b"operation.published" if !skim.payload.ends_with(br#""withheld":[]}"#) => return true,
            b"ledger.repaired" | b"objects.collected" => return true,
            b"operation.requested" => from(&DELIVERY),
            b"session.start" | b"session.end" | b"notification.buttons" => None,
            _ => Some(skim.payload),
        };
        names.is_some_and(|text| quoted_digests(text).any(|digest| !present.contains(&digest)))
    }

    pub fn audit(&self, inventory: &Inventory) -> Audit {
        let mut lacking = Vec::new();
        let mut damages: BTreeMap<_, _> =
            inventory.damaged_files.iter().map(|(object, file)| (*object, Damage::File(file.clone()))).collect();
        for (object, naming) in &self.named {
            if inventory.whole.contains(object) || damages.contains_key(object) {
                continue;
            }
            // No hash covers the record of a large object, so its size must agree with the entries.
            let is_large = inventory.large.get(object).is_some_and(|size| naming.bytes.is_none_or(|own| own == *size));
            match inventory.damaged_records.get(object) {
                _ if is_large && !inventory.made_here.contains(object) => lacking.push(*object),
                Some(pack) => drop(damages.insert(*object, Damage::Record(pack.clone()))),
                None => drop(damages.insert(*object, Damage::Missing)),
            }
        }
        let defect =
            |(object, damage)| Defect { object, damage, seq: self.named.get(&object).map(|naming| naming.seq) };
        Audit { defects: damages.into_iter().map(defect).collect(), lacking }
    }
}

#[test]
fn a_quoted_digest_is_found_at_any_offset() {
    let [one, other] = ["one", "other"].map(Digest::of);
    for padding in 0..130 {
        let text = format!(r#"{}"{one}","a{other}","{other}a","{other}""#, "f".repeat(padding));
        assert_eq!(Vec::from_iter(quoted_digests(text.as_bytes())), [one, other], "{padding}");
    }
}
