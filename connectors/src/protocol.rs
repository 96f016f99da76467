//! Version 1 of the connector protocol: one JSON request on stdin, one JSON result on stdout.

use mdos_ledger::event::{Params, Usage};
use mdos_ledger::text::clip;
use mdos_ledger::{IntentId, OperationId, WorkPath};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const VERSION: u32 = 1;
const MAX_USAGE_ENTRIES: usize = 16;

#[derive(Serialize)]
pub struct Request<'a> {
    pub protocol: u32,
    pub operation: &'a OperationId,
    pub attempt: u32,
    pub idempotency_key: &'a str,
    pub intent: About<'a>,
    pub with: &'a Map<String, Value>,
    pub params: &'a Params,
    pub inputs: Vec<&'a WorkPath>,
    /// A tree ends in `/`.
    pub outputs: Vec<String>,
    pub budget: Budget,
}

#[derive(Serialize)]
pub struct About<'a> {
    pub id: &'a IntentId,
    pub text: &'a str,
}

#[derive(Serialize)]
pub struct Budget {
    pub time_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Skip,
    Failed,
    Unknown,
}

/// Other members are passed over, so that a connector written for a later mdos still works.
#[derive(Debug, Deserialize)]
pub struct Reply {
    pub status: Status,
    pub message: Option<String>,
    pub retryable: Option<bool>,
    usage: Option<Map<String, Value>>,
}

impl Reply {
    pub fn parse(stdout: Option<&str>) -> Result<Self, String> {
        match stdout.map(str::trim) {
            None => Err("it printed more than 1 MiB on stdout, where only the result belongs".into()),
            Some("") => Err(r#"it printed no result, such as {"status": "ok"}"#.into()),
            Some(text) if !text.starts_with('{') => Err("stdout is not one JSON result (logs belong on stderr)".into()),
            Some(text) => serde_json::from_str(text)
                .map_err(|error| format!("its result is not valid: {}", clip(&error.to_string(), 200))),
        }
    }

    pub fn usage(&self) -> Usage {
        self.usage.as_ref().map(numbers).unwrap_or_default()
    }
}

/// Reads what a block wrote to `$MDOS_USAGE`.
pub fn parse_usage(bytes: &[u8]) -> Option<Usage> {
    serde_json::from_slice(bytes).ok().as_ref().map(numbers)
}

fn numbers(usage: &Map<String, Value>) -> Usage {
    let numbers = usage.iter().filter_map(|(name, value)| Some((clip(name, 64), value.as_number()?.clone())));
    numbers.take(MAX_USAGE_ENTRIES).collect()
}
