//! The front matter of policy files: `limits`, `daily`, `approvers` and `decide_from`. Where files differ, the strictest wins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mdos_ledger::disk;
use mdos_ledger::event::Amount;

use crate::budget::{Budget, Limit, OF_BUDGET, OF_DAY};
use crate::diagnostic::Fault;
use crate::fields::{Fields, Keys};
use crate::keys;
use crate::source::Source;
use crate::yaml::Node;

pub(crate) const KEYS: Keys = Keys { known: &["mdos", "limits", "daily", "approvers", "decide_from"] };

/// The ceiling of each limit, with the name of the file that sets it.
pub type Ceilings = BTreeMap<Limit, (Amount, String)>;

#[derive(Clone, Debug, Default)]
pub struct PolicyFrontMatter {
    pub limits: Ceilings,
    pub daily: Ceilings,
    /// The fingerprints of the approvers' keys. `None` if decisions need no signature.
    pub approvers: Option<BTreeSet<String>>,
    /// Whether each file that has `decide_from` lists `note`. `None` if no file has that key.
    pub lists_note: Option<bool>,
}

impl PolicyFrontMatter {
    /// Returns whether the file sets anything.
    pub(super) fn add(&mut self, node: &Node, source: &Source, faults: &mut Vec<Fault>) -> bool {
        let fields = Fields::collect(node, &KEYS, true, faults);
        fields.take("mdos", faults, |node| node.word(&[("policy", ())]));
        faults.extend(fields.invalid_bytes(source));
        for (key, keys, ceilings) in [("limits", &OF_BUDGET, &mut self.limits), ("daily", &OF_DAY, &mut self.daily)] {
            for (limit, amount) in fields.take(key, faults, |node| Budget::read(node, keys)).unwrap_or_default().0 {
                let ceiling = (amount, source.name.clone());
                ceilings
                    .entry(limit)
                    .and_modify(|known| *known = ceiling.clone().min(known.clone()))
                    .or_insert(ceiling);
            }
        }
        if let Some(keys) = fields.take("approvers", faults, |node| node.each(keys::read)).map(BTreeSet::from_iter) {
            self.approvers = Some(self.approvers.as_ref().map_or(keys.clone(), |known| known & &keys));
        }
        if let Some(places) = fields.take("decide_from", faults, |node| node.each(|place| place.word(&[("note", ())])))
        {
            self.lists_note = Some(self.lists_note.unwrap_or(true) && !places.is_empty());
        }
        KEYS.known[1..].iter().any(|key| fields.get(key).is_some())
    }

    /// The files of approvers' keys on this machine. If a private key is missing, its `.pub` file is listed, since that
    /// selects the key in `ssh-agent`.
    pub(super) fn own_keys(&self, home: &Path) -> Vec<PathBuf> {
        let Some(approvers) = &self.approvers else { return Vec::new() };
        let is_approver = |path: &PathBuf| keys::in_file(path).is_some_and(|key| approvers.contains(&key));
        let files = disk::list(&home.join(".ssh")).unwrap_or_default().into_iter();
        let public = files.filter(|path| path.extension().is_some_and(|ending| ending == "pub")).filter(is_approver);
        let keys =
            public.map(|public| Some(public.with_extension("")).filter(|private| private.exists()).unwrap_or(public));
        std::env::var_os("MDOS_KEY")
            .map(PathBuf::from)
            .into_iter()
            .chain(keys)
            .filter_map(|key| key.canonicalize().ok())
            .collect()
    }

    /// Whether a tick in the status note is a decision. A tick has no signature, so it never is under `approvers`.
    pub fn decides_from_note(&self) -> bool {
        self.lists_note == Some(true) && self.approvers.is_none()
    }

    pub fn accepts(&self, signer: Option<&str>) -> bool {
        self.approvers.as_ref().is_none_or(|keys| signer.is_some_and(|signer| keys.contains(signer)))
    }
}
