//! The tools of MCP servers, as they described themselves.

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct ToolSeen {
    pub server: String,
    pub tool: String,
    /// The digest of the tool's title, description, schemas and annotations, as compact JSON. Its keys are sorted, and
    /// so is each `required`, `enum` and `type`.
    pub sha256: Digest,
    /// The JSON that was hashed, truncated if it is long.
    pub definition: String,
}

impl ToolSeen {
    /// The definition with its keys sorted, and the lists too whose order means nothing in JSON Schema. A server may build
    /// those from a set, and list them differently after each start.
    pub fn canonical(mut definition: Json) -> Json {
        sort_sets(&mut definition, false);
        definition.sort_all_objects();
        definition
    }
}

/// With `is_named`, the keys of `json` are names that the server chose, and not keywords.
fn sort_sets(json: &mut Json, is_named: bool) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| sort_sets(item, false)),
        Json::Object(members) => {
            for (key, value) in members {
                match (key.as_str(), value) {
                    (_, value) if is_named => sort_sets(value, false),
                    ("required" | "enum" | "type", Json::Array(set)) => set.sort_by_cached_key(Json::to_string),
                    ("default" | "const" | "examples", _) => {}
                    (key, value) => sort_sets(value, matches!(key, "properties" | "$defs" | "definitions")),
                }
            }
        }
        _ => {}
    }
}
