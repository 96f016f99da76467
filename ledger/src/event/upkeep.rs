//! What is done to the ledger itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::line::Head;
use crate::occasion::Occasion;
use crate::{Code, Digest, IntentId, OperationId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TakenOver {
    /// The runner before.
    pub from: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Repaired {
    /// Why the ledger was refused.
    pub cause: String,
    /// The files as they were found.
    pub kept: Vec<Kept>,
    /// How many entries came back from Git.
    pub recovered: u64,
    /// How many of another line of history were taken out.
    pub set_aside: u64,
    /// How many are now a `ledger.gap`.
    pub lost: u64,
    /// Some things may have happened of which no entry is left.
    pub incomplete: bool,
    /// From this entry on, the hashes are new.
    pub rehashed_from: Option<u64>,
    /// Heads that were named or reached, and are not in the chain.
    pub former_heads: Vec<Head>,
    pub lost_objects: Vec<Digest>,
}

impl Repaired {
    /// Whether the chain lacks something that happened.
    pub fn leaves_doubt(&self) -> bool {
        self.incomplete || self.set_aside > 0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kept {
    pub file: String,
    pub object: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Doubted {
    pub intent: IntentId,
    /// With a slot, it stands for each slot up to that one.
    pub occasion: Occasion,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<OperationId>,
    /// The digest of its values for `once_per`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub once_key: Option<Digest>,
    /// By which its intent is known under another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contract: Option<Digest>,
    pub reason: String,
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Collected {
    pub objects: Vec<Digest>,
}
