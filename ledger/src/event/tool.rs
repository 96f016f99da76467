//! The tools of MCP servers, as they described themselves.

use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSeen {
    pub server: String,
    pub tool: String,
    /// Of its title, description, schemas and annotations, as compact JSON with sorted keys.
    pub sha256: Digest,
    /// That JSON, cut if it is long.
    pub definition: String,
}
