//! What a person is asked to approve. It is stored as an object, and the digest of that is what an approval is for.

use std::collections::BTreeMap;

use mdos_ledger::event::{FileDigest, Granted, Packed, Params, Terms};
use mdos_ledger::occasion::{Facts, ItemKey};
use mdos_ledger::state::Pin;
use mdos_ledger::{AgentName, Digest, IntentId, WorkPath};
use mdos_workspace::intent::Intent;
use serde::{Deserialize, Serialize};

use super::Case;
use super::asks::Asks;

/// The digest of the inputs covers the rest.
const MAX_LISTED_INPUTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Petition {
    #[serde(flatten)]
    pub scope: Scope,
    pub asks: Vec<String>,
    pub granted: Granted,
    pub input_count: usize,
    pub input_digest: Digest,
    pub inputs: Vec<FileDigest>,
    /// The agenda item that calls it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<ItemKey>,
    /// The file that is to be accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepts: Option<FileDigest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<Box<Facts>>,
    /// Its tool, if that has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Pin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Packed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_sha256: Option<Digest>,
}

/// The part that a standing approval is held to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub intent: IntentId,
    pub source: WorkPath,
    pub contract: Digest,
    pub params: Params,
    /// The digest of where its grants lead, unless they have values in them that differ from run to run.
    pub places: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connector {
    pub manifest: Digest,
    pub command: Vec<String>,
    /// The words of the command, and of `sha256`, that name files.
    pub files: BTreeMap<String, Digest>,
}

impl Petition {
    pub fn bytes(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into_bytes()
    }

    pub fn terms(&self) -> Terms {
        Terms {
            digest: Digest::of(self.bytes()),
            scope: Digest::of_json(&self.scope),
            asks: self.asks.iter().map(Digest::of).collect(),
        }
    }
}

impl Case<'_> {
    pub(super) fn petition(&self, asks: &Asks) -> Result<Petition, String> {
        let (Intent { id, source, digest, manifest, .. }, occasion) = (&*self.due.intent, &self.due.occasion);
        let connector = manifest.as_ref().map(|manifest| {
            // An interpreter from the system's folders changes with each upgrade, and is trusted as the shell is.
            let is_file = |word: &&String| {
                word.starts_with("./")
                    || word.starts_with('/')
                    || manifest.command.first() == Some(word) && self.witness.is_tool(word)
            };
            let words = manifest.command.iter().filter(is_file).chain(manifest.pins.keys());
            let files = words.filter_map(|word| Some((word.clone(), self.witness.program(word).ok()?))).collect();
            Connector { manifest: manifest.digest, command: manifest.command.clone(), files }
        });
        let inputs = self.witness.inputs()?;
        Ok(Petition {
            scope: Scope {
                intent: id.clone(),
                source: source.clone(),
                contract: *digest,
                params: self.due.values.params.clone(),
                places: (!self.due.has_filled_needs).then(|| Digest::of_json(&self.granted())),
                connector,
            },
            asks: asks.keys().cloned().collect(),
            granted: self.granted(),
            input_count: inputs.len(),
            input_digest: Digest::of_json(&(&inputs, occasion.item())),
            inputs: inputs
                .into_iter()
                .take(MAX_LISTED_INPUTS)
                .map(|(path, sha256)| FileDigest { path, sha256 })
                .collect(),
            item: occasion.key().cloned(),
            accepts: occasion.accepted().cloned(),
            facts: occasion.facts.clone(),
            agent: occasion.agent.clone(),
            context: self.shown.context(),
            memory_sha256: self.shown.memory_sha256(),
            tool: self.pin().filter(|pin| pin.offered.is_some()).cloned(),
        })
    }
}
