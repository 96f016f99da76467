//! What a person is asked to approve. The request is stored as an object, and an approval applies to its digest.

use std::collections::BTreeMap;

use mdos_ledger::event::{
    Artifact, Branch, Change, Committed, FileDigest, Granted, Links, Move, Packed, Params, Terms,
};
use mdos_ledger::occasion::{Delivery, Facts, ItemKey};
use mdos_ledger::state::Pin;
use mdos_ledger::{AgentName, Code, Digest, IntentId, OperationId, WorkPath};
use mdos_workspace::intent::Intent;
use serde::{Deserialize, Serialize};

use super::asks::Asks;
use super::{Fact, GateInput, JobContext, NotCleared};

/// How many inputs a request lists by name. `input_digest` covers all of them.
const MAX_LISTED_INPUTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    #[serde(flatten)]
    pub scope: Scope,
    pub asks: Vec<String>,
    pub granted: Granted,
    pub input_count: usize,
    pub input_digest: Digest,
    pub inputs: Vec<FileDigest>,
    /// The agenda item that calls the intent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<ItemKey>,
    /// The file that is to be accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepts: Option<FileDigest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<Box<Facts>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Box<Delivery>>,
    /// The tool's pin, if the tool's definition has changed since it was pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Pin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Packed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_sha256: Option<Digest>,
    /// Set if the job has run, and it is its result that is to be approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<ResultToApprove>,
}

/// All that approving a result lets into the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultToApprove {
    operation: OperationId,
    pub artifacts: Vec<Artifact>,
    pub changes: Vec<Change>,
    pub moves: Option<Move>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<Box<Branch>>,
    pub links: Links,
    /// The text for below the calling line.
    pub text: Option<String>,
}

impl ResultToApprove {
    pub(super) fn of(operation: &OperationId, result: &Committed) -> Self {
        let Committed { artifacts, moves, branch, links, result: text, .. } = result.clone();
        Self { operation: operation.clone(), artifacts, changes: result.changes().to_vec(), moves, branch, links, text }
    }
}

/// The part of a request that must stay the same for a standing approval to apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub intent: IntentId,
    pub source: WorkPath,
    pub contract: Digest,
    pub params: Params,
    /// The digest of the resolved grants. `None` if they contain values that differ from run to run.
    pub places: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
    /// The digest of the entries that `needs.models` names, since their settings are not in the contract.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub models: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connector {
    pub manifest: Digest,
    pub command: Vec<String>,
    /// The digest of each file that the command or the manifest's `sha256` names, keyed by the word that names it.
    pub files: BTreeMap<String, Digest>,
}

impl ApprovalRequest {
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

impl GateInput<'_> {
    pub(super) fn approval_scope(&self) -> Result<Scope, NotCleared> {
        let Intent { id, source, digest, manifest, models, .. } = &*self.due.intent;
        let connector = match manifest {
            Some(manifest) => {
                let readable =
                    self.programs()?.iter().filter_map(|(word, digest)| Some((word.clone(), digest.clone().ok()?)));
                Some(Connector {
                    manifest: manifest.digest,
                    command: manifest.command.clone(),
                    files: readable.collect(),
                })
            }
            None => None,
        };
        Ok(Scope {
            intent: id.clone(),
            source: source.clone(),
            contract: *digest,
            params: self.due.values.params.clone(),
            places: (!self.due.has_filled_needs).then(|| Digest::of_json(&self.granted())),
            connector,
            models: (!models.is_empty()).then(|| Digest::of_json(models)),
        })
    }

    pub(super) fn approval_request(
        &self,
        asks: &Asks,
        job_context: &JobContext,
    ) -> Result<ApprovalRequest, NotCleared> {
        let occasion = &self.due.occasion;
        let scope = self.approval_scope()?;
        let inputs = self.facts.input_digests.clone().ok_or(NotCleared::Needs(Fact::InputDigests))??;
        Ok(ApprovalRequest {
            scope,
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
            facts: occasion.facts.clone().map(without_codes),
            // Two calls with the same body are two requests, so one without an id goes by that of its operation.
            delivery: occasion.delivery.clone().map(|delivery| {
                Box::new(Delivery { id: delivery.id.or(Some(self.due.operation.to_string())), ..*delivery })
            }),
            agent: occasion.agent.clone(),
            context: self.context(),
            memory_sha256: job_context.memory_sha256(),
            result: None,
            tool: self.pin().filter(|pin| pin.offered.is_some()).cloned(),
        })
    }
}

/// Clears the reason codes. The first release had none, so including them would change the digest of its requests and
/// void their approvals.
fn without_codes(mut facts: Box<Facts>) -> Box<Facts> {
    for alert in [&mut facts.first].into_iter().chain(&mut facts.more) {
        alert.code = Code::Unspecified;
    }
    facts
}
