//! An attempt on another machine.

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FileDigest;
use crate::{PoolName, Ticket, WorkerName};

/// The one claim whose result counts. With it, a later cycle can take the attempt up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Lease {
    pub name: WorkerName,
    pub pool: PoolName,
    /// Of the worker's folder, which tells two of one name apart.
    pub id: Ticket,
    /// The offer that it claimed.
    pub offer: Ticket,
    /// The fencing token.
    pub token: Ticket,
    /// What the workspace held at the outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<FileDigest>,
}
