//! Version 1 of the connector protocol: one JSON request on stdin, one JSON result on stdout.

use std::time::Duration;

use mdos_ledger::event::{Params, Usage};
use mdos_ledger::text::clip;
use mdos_ledger::{IntentId, OperationId, WorkPath};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Redactor;

pub const VERSION: u32 = 1;
const COUNTED: [&str; 5] = ["cost", "calls", "tokens", "input_tokens", "output_tokens"];
const MAX_USAGE_ENTRIES: usize = 16;
const MAX_WAIT: Duration = Duration::from_hours(7 * 24);

#[derive(Serialize)]
pub struct ConnectorRequest<'a, Budget> {
    pub protocol: u32,
    pub operation: &'a OperationId,
    pub attempt: u32,
    pub idempotency_key: &'a str,
    pub intent: About<'a>,
    pub with: &'a Map<String, Value>,
    pub params: &'a Params,
    pub inputs: Vec<&'a WorkPath>,
    /// A folder output ends in `/`.
    pub outputs: Vec<String>,
    pub budget: Budget,
}

#[derive(Serialize)]
pub struct About<'a> {
    pub id: &'a IntentId,
    pub text: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Skip,
    Failed,
    Unknown,
}

/// A connector's result. Unknown members are ignored, so that a connector written for a later mdos still works.
#[derive(Debug, Deserialize)]
pub struct Reply {
    pub status: Status,
    pub message: Option<String>,
    pub retryable: Option<bool>,
    usage: Option<Map<String, Value>>,
    /// This member and `retry_after` accept any JSON, since an older connector may use the names for something else.
    #[serde(default)]
    permanent: Value,
    #[serde(default)]
    retry_after: Value,
}

/// Converts a delay that another program asks for, capped at [`MAX_WAIT`].
pub(crate) fn wait(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.min(MAX_WAIT.as_secs_f64())).ok()
}

/// How a connector's standard output breaks the protocol.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error("it printed more than 1 MiB on stdout, where only the result belongs")]
    TooLong,
    #[error(r#"it printed no result, such as {{"status": "ok"}}"#)]
    Empty,
    #[error("stdout is not one JSON result (logs belong on stderr)")]
    NotJson,
    #[error("its result is not valid: {0}")]
    Invalid(String),
}

impl Reply {
    pub fn parse(stdout: Option<&str>, redactor: &Redactor) -> Result<Self, ProtocolError> {
        match stdout.map(str::trim) {
            None => Err(ProtocolError::TooLong),
            Some("") => Err(ProtocolError::Empty),
            Some(text) if !text.starts_with('{') => Err(ProtocolError::NotJson),
            Some(text) => serde_json::from_str(text)
                .map_err(|error| ProtocolError::Invalid(clip(&redactor.redact(error.to_string().as_bytes()), 200))),
        }
    }

    pub fn is_permanent(&self) -> bool {
        self.permanent == true
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.as_f64().and_then(wait)
    }

    pub fn usage(&self, redactor: &Redactor) -> Usage {
        self.usage.as_ref().map(|usage| numbers(usage, redactor)).unwrap_or_default()
    }
}

/// Reads what a block wrote to `$MDOS_USAGE`.
pub fn parse_usage(bytes: &[u8], redactor: &Redactor) -> Option<Usage> {
    let is_sound = |usage: &Map<String, Value>| {
        COUNTED.iter().filter_map(|name| usage.get(*name)).all(|figure| figure.as_f64() >= Some(0.0))
    };
    serde_json::from_slice(bytes).ok().filter(is_sound).map(|usage| numbers(&usage, redactor))
}

/// Keeps the numeric entries that hold no secret. Those that budgets count sort first, so the cap never drops them.
fn numbers(usage: &Map<String, Value>, redactor: &Redactor) -> Usage {
    let is_clean = |text: &str| redactor.redact(text.as_bytes()) == text;
    let mut numbers: Vec<_> = usage.iter().filter_map(|(name, value)| Some((name, value.as_number()?))).collect();
    numbers.retain(|(name, number)| is_clean(name) && is_clean(&number.to_string()));
    numbers.sort_by_key(|(name, _)| !COUNTED.contains(&name.as_str()));
    numbers.into_iter().take(MAX_USAGE_ENTRIES).map(|(name, number)| (clip(name, 64), number.clone())).collect()
}

/// The usage of a job that never started.
pub fn no_usage() -> Usage {
    ["tokens", "calls", "cost"].into_iter().map(|name| (name.to_owned(), 0.into())).collect()
}
