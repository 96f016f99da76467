//! What people decide. In each payload, `request` is the id of the file in the inbox that said so.

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::Time;
use crate::{Code, Digest, IntentId, OperationId};

/// What an approval is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Terms {
    /// The object that says all of it: contract, parameters, connector, grants, inputs, and why it asks.
    pub digest: Digest,
    /// The digest of the contract, the parameters and the connector, to which a standing approval is held.
    pub scope: Digest,
    /// One for each row or other cause that asks.
    pub asks: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Grant {
    pub terms: Terms,
    /// It covers any inputs, any number of times.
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
