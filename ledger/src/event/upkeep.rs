//! Events for maintenance of the ledger itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::line::Head;
use crate::occasion::Occasion;
use crate::{Code, Digest, IntentId, OperationId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TakenOver {
    /// The previous runner.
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
    /// How many entries of another branch of the history were taken out.
    pub set_aside: u64,
    /// How many entries were replaced by a `ledger.gap`.
    pub lost: u64,
    /// Entries may be missing, so some work may have happened without a record.
    pub incomplete: bool,
    /// From this entry on, the hashes are new.
    pub rehashed_from: Option<u64>,
    /// Earlier heads and branch tips that are not in the repaired chain.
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
    /// If the occasion has a slot, the event covers every slot up to that one.
    pub occasion: Occasion,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<OperationId>,
    /// The digest of the operation's values for `once_per`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub once_key: Option<Digest>,
    /// The contract's digest, used to recognize the intent after a rename.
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
