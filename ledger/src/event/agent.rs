//! What agents are asked, answer and propose.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amounts, FileDigest, Packed, Run, WorkState};
use crate::{AgentName, Code, Digest, IntentId, OperationId, WorkPath};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Asked {
    pub agent: AgentName,
    pub text: String,
    pub model: String,
    /// The digest of each descriptor that limits the agent, its own first.
    pub descriptors: Vec<FileDigest>,
    pub persona: Vec<FileDigest>,
    pub context: Option<Packed>,
    pub tools: Vec<String>,
    /// The conversation that delegated this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<OperationId>,
    /// The conversation that this one goes on from, with `--continue`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<OperationId>,
    pub allowed_by: Vec<String>,
    pub reserved: Amounts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replied {
    pub agent: AgentName,
    /// `done` or `failed`. `done` means that the answer is complete, not that it is correct.
    pub state: WorkState,
    pub text: String,
    pub reason: Option<String>,
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
    pub tool_calls: Vec<ToolCall>,
    #[serde(flatten)]
    pub run: Run,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub name: String,
    /// The arguments as the model gave them.
    pub arguments: serde_json::Value,
    /// The `trace_id` of the operation, or of the conversation that it delegated.
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    #[serde(default)]
    #[schemars(with = "String")]
    pub code: Code,
}

/// A model's interpretation of a `#mdos` item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interpreted {
    pub note: WorkPath,
    pub phrase: String,
    /// The digest of the intents that the model could choose from.
    pub offer: Digest,
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Reading {
    Chosen {
        intent: IntentId,
        params: BTreeMap<String, String>,
    },
    /// No intent fits.
    None {
        reason: String,
    },
    /// The model was asked, and gave no answer.
    Failed {
        reason: String,
    },
    /// The gate did not allow the model call.
    Refused {
        reason: String,
    },
}

/// An intent that an agent proposes. The entry is durable before the file is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drafted {
    pub agent: AgentName,
    pub file: FileDigest,
}
