//! An attempt on another machine.

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FileDigest;
use crate::{PoolName, Ticket, WorkerName};

/// The only worker claim whose result is accepted. It lets a later cycle resume the attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Lease {
    pub name: WorkerName,
    pub pool: PoolName,
    /// The id of the worker's folder, which tells apart two workers of one name.
    pub id: Ticket,
    /// The offer that the worker claimed.
    pub offer: Ticket,
    /// The fencing token.
    pub token: Ticket,
    /// The files that the workspace had at the output paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<FileDigest>,
}
