//! What was sent to the channels of `notify`. No payload holds an address or a token.

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::Time;
use crate::{ChannelId, Digest, OperationId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notified {
    pub channel: ChannelId,
    pub title: String,
    /// The message covered all that was queued for the channel up to this entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<u64>,
    /// The message repeated what is still open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reminder: bool,
    /// The `request` of the buttons that the message had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buttons: Option<OperationId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NotifyFailed {
    pub channel: ChannelId,
    /// It was reading the replies that failed, and not sending.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub polling: bool,
    pub reason: String,
    #[schemars(with = "Time")]
    pub retry_at: Timestamp,
}

/// A pair of Approve and Reject buttons. Each posts a random token, of which only the digest is recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, BorshSerialize, BorshDeserialize)]
pub struct Buttons {
    pub channel: ChannelId,
    pub operation: OperationId,
    /// The request for approval that the message shows.
    pub digest: Digest,
    /// The id of the decision that either button makes. The ledger takes each id once.
    pub request: OperationId,
    pub approve: Digest,
    pub reject: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Polled {
    pub channel: ChannelId,
}
