//! Why the gateway does not forward a call, in a form that the SDK of each API shows to its user.

use hyper::StatusCode;
use mdos_ledger::text::{clip, size};
use serde_json::json;

use super::UsedUp;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the key is not this job's placeholder; use the one in its environment")]
    WrongKey,
    #[error("`{}` is not a route for inference, and only those are forwarded", clip(.0, 200))]
    NoRoute(String),
    #[error("a WebSocket is not forwarded; use plain HTTP")]
    WebSocket,
    #[error("the request is larger than {}", size(*.0 as u64))]
    TooLarge(usize),
    #[error("the request is not one JSON object: {0}")]
    NotJson(String),
    #[error("the member `{}` is there twice, or has a name that is not ASCII", clip(.0, 64))]
    AmbiguousMember(String),
    #[error("`needs.models` has no entry with this API and the model `{}`; it has {granted}", clip(.asked, 100))]
    OtherModel { asked: String, granted: String },
    #[error("`{0}` would have the provider do work that mdos can neither gate nor count; leave it out")]
    UncountedMember(&'static str),
    #[error("the tool `{}` runs at the provider, where mdos can neither gate nor count it; leave it out", clip(.0, 64))]
    HostedTool(String),
    #[error("{0}")]
    UsedUp(UsedUp),
    #[error("the job has ended")]
    Ended,
    /// The provider gave no answer that can be passed on.
    #[error("{0}")]
    Provider(String),
}

impl Refusal {
    /// The SDKs try again only after 408, 409, 429 and 5xx.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::WrongKey | Self::Ended => StatusCode::UNAUTHORIZED,
            Self::NoRoute(_) => StatusCode::NOT_FOUND,
            // Codex falls back to plain HTTP after this status.
            Self::WebSocket => StatusCode::UPGRADE_REQUIRED,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotJson(_) | Self::AmbiguousMember(_) => StatusCode::BAD_REQUEST,
            Self::OtherModel { .. } | Self::UncountedMember(_) | Self::HostedTool(_) => StatusCode::FORBIDDEN,
            Self::UsedUp(_) => StatusCode::PAYMENT_REQUIRED,
            Self::Provider(_) => StatusCode::BAD_GATEWAY,
        }
    }

    /// All three APIs put the text in `error.message`.
    pub fn body(&self) -> String {
        let error = json!({"type": "mdos_gateway", "code": self.status().as_u16(), "message": format!("mdos: {self}")});
        json!({"type": "error", "error": error}).to_string()
    }
}
