//! Decisions that people make. In each payload, `request` is the id of the inbox file that carried the decision.

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::Time;
use crate::{AgentName, Code, Digest, IntentId, OperationId};

/// What an approval is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Terms {
    /// The object with the full terms: contract, parameters, connector, grants, inputs, and why approval is needed.
    pub digest: Digest,
    /// The digest of the contract, the parameters and the connector. A standing approval holds only while it matches.
    pub scope: Digest,
    /// One digest for each policy row or other cause that requires approval.
    pub asks: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Grant {
    pub terms: Terms,
    /// The approval covers any inputs, any number of times.
    pub standing: bool,
    #[schemars(with = "Time")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approved {
    pub intent: IntentId,
    pub request: OperationId,
    #[serde(flatten)]
    pub grant: Grant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejected {
    pub intent: IntentId,
    pub request: OperationId,
    pub digest: Digest,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    pub intent: IntentId,
    pub request: OperationId,
    /// Who cancelled, unless a person did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    pub intent: IntentId,
    pub request: OperationId,
    pub happened: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signed {
    pub request: OperationId,
    /// The fingerprint of the key, as `ssh-keygen -l` prints it.
    pub key: String,
    /// The file in the inbox, byte for byte.
    pub message: String,
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub request: OperationId,
    pub reason: String,
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
}
