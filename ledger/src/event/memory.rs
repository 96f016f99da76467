//! Events for memory entries and context packs.

use crate::cache::foreign;
use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Basis;
use crate::schema::Time;
use crate::{Digest, IntentId, MemoId, words};

words! {
    #[derive(BorshSerialize, BorshDeserialize)]
    Tier {
        /// Included in every context pack.
        Core = "core",
        /// Included in a pack whose query it matches.
        Recall = "recall",
        /// Like `recall`, but ranked at half the weight.
        Archive = "archive",
    }
}

words! {
    /// The scopes of the capability `memory`.
    #[derive(BorshSerialize, BorshDeserialize)]
    Access {
        Read = "read",
        Write = "write",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Memo {
    /// Derived from the key, the text and the source, so that writing the same entry again adds nothing.
    pub id: MemoId,
    pub key: Option<String>,
    pub text: String,
    pub tier: Tier,
    /// `person`, `ask`, `agent:NAME` or the path of an intent.
    pub source: String,
    pub basis: Basis,
    #[schemars(with = "Option<Time>")]
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    pub expires: Option<Timestamp>,
    /// The entry replaces earlier ones with the same source and key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Remembered {
    #[serde(flatten)]
    pub memo: Memo,
    /// Set if an operation wrote the entry, which then takes effect only when that operation commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<IntentId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retired {
    pub id: MemoId,
}

/// A context pack. Its text is not kept, so that the ledger holds no copy of the notes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Packed {
    pub sha256: Digest,
    pub reader: String,
    pub query: String,
    pub tokens: u64,
    pub parts: Vec<Excerpt>,
    pub left_out: usize,
}

words! {
    #[derive(BorshSerialize, BorshDeserialize)]
    SourceKind {
        Memory = "memory",
        Notes = "notes",
        Artifacts = "artifacts",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Excerpt {
    pub from: SourceKind,
    /// A workspace path, or the id of an entry of the memory.
    pub source: String,
    /// The first and last line numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<(usize, usize)>,
    pub basis: Basis,
}

impl std::fmt::Display for Excerpt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.lines {
            Some((first, last)) => write!(f, "{}:{first}-{last}", self.source),
            None if self.from == SourceKind::Memory => write!(f, "memory {}", self.source),
            None => f.write_str(&self.source),
        }
    }
}
