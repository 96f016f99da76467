//! The tools of MCP servers, as they described themselves.

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct ToolSeen {
    pub server: String,
    pub tool: String,
    /// The digest of the tool's title, description, schemas and annotations, as compact JSON with sorted keys.
    pub sha256: Digest,
    /// The JSON that was hashed, truncated if it is long.
    pub definition: String,
}
