//! The front matter of policy files: `limits`, `daily`, `approvers` and `decide_from`. Where files differ, the strictest wins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mdos_ledger::event::Amount;
use mdos_ledger::{disk, words};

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
    /// The places that each file with `decide_from` lists. `None` if no file has that key.
    pub decide_from: Option<BTreeSet<DecisionPlace>>,
}

words! {
    /// Where a person may decide without a command.
    DecisionPlace {
        Note = "note",
        Ntfy = "ntfy",
    }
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
        let places = fields.take("decide_from", faults, |node| node.each(|place| place.word(DecisionPlace::WORDS)));
        if let Some(places) = places.map(BTreeSet::from_iter) {
            self.decide_from = Some(self.decide_from.as_ref().map_or(places.clone(), |known| known & &places));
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

    pub fn lists(&self, place: DecisionPlace) -> bool {
        self.decide_from.as_ref().is_some_and(|places| places.contains(&place))
    }

    pub fn accepts(&self, signer: Option<&str>) -> bool {
        self.approvers.as_ref().is_none_or(|keys| signer.is_some_and(|signer| keys.contains(signer)))
    }
}
