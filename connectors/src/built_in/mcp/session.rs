//! JSON-RPC with one MCP server, in whichever version of the protocol it speaks.
//!
//! Up to 2025-11-25 a session opens with `initialize`. From 2026-07-28 there is no handshake, and each request
//! identifies the client.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use crate::failure::{Failure, SideEffect};
use crate::web::Risk;

/// The versions that open with `initialize`, newest first. Tools are listed and called alike in all of them.
pub const WITH_HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub const STATELESS: &str = "2026-07-28";
/// How often one call is sent again with the server's `requestState`. Each round waits one more pause, up to a second.
const MAX_ROUNDS: u32 = 1000;
const ROUND_PAUSE: Duration = Duration::from_millis(50);
const METHOD_NOT_FOUND: i64 = -32601;
/// The error codes for an invalid request, which a retry cannot fix. The tool may still have run.
const INVALID_REQUEST_CODES: [i64; 7] = [-32700, -32600, METHOD_NOT_FOUND, -32602, -32020, -32021, -32022];

/// A transport to a server.
pub trait Link {
    /// Sends `message` and returns the response, or `None` if `message` is a notification.
    fn send(&mut self, message: &Outgoing<'_>) -> Result<Option<Incoming>, Failure>;
}

pub struct Outgoing<'a> {
    pub json: Json,
    /// The protocol version. `None` until it is negotiated.
    pub version: Option<&'static str>,
    pub risk: Risk,
    /// For a call: the schema of its arguments, and its idempotency key.
    pub call: Option<(Option<&'a Json>, &'a str)>,
}

#[derive(Deserialize)]
pub struct Incoming {
    #[serde(rename = "jsonrpc")]
    _version: String,
    id: Option<Json>,
    method: Option<String>,
    result: Option<Json>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    code: i64,
    message: String,
}

pub struct Session {
    link: Box<dyn Link>,
    version: Option<&'static str>,
    last_id: u64,
    /// The error that `initialize` got. It may be reported if the first stateless request fails too.
    handshake_error: Option<Refusal>,
}

impl Outgoing<'_> {
    pub fn is_stateless(&self) -> bool {
        self.version == Some(STATELESS)
    }

    pub fn awaits_answer(&self) -> bool {
        self.json.get("id").is_some() && self.json.get("method").is_some()
    }
}

impl Incoming {
    /// Whether this is the response to `asked`. An error for an unreadable request has no id, so such an error counts,
    /// except during a tool call, when it may be about another message.
    pub fn answers(&self, asked: &Outgoing<'_>) -> bool {
        let is_blind_refusal = self.error.is_some() && asked.call.is_none();
        self.method.is_none() && self.id.as_ref().map_or(is_blind_refusal, |id| *id == asked.json["id"])
    }

    /// Our reply, if this is a request from the server. mdos offers no sampling, roots or elicitation.
    pub fn reply(&self) -> Option<Json> {
        let (id, method) = self.id.as_ref().zip(self.method.as_deref())?;
        Some(match method {
            "ping" => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
            _ => json!({"jsonrpc": "2.0", "id": id, "error": {"code": METHOD_NOT_FOUND, "message": "not offered"}}),
        })
    }
}

fn client() -> Json {
    json!({"name": "mdos", "version": env!("CARGO_PKG_VERSION")})
}

impl Session {
    pub fn open(link: Box<dyn Link>) -> Result<Self, Failure> {
        let mut session = Self { link, version: None, last_id: 0, handshake_error: None };
        let hello = json!({"protocolVersion": WITH_HANDSHAKE[0], "capabilities": {}, "clientInfo": client()});
        // Try the handshake first, since an older server may never answer any other request.
        let result = match session.request("initialize", hello, Risk::None, None)? {
            Ok(result) => result,
            Err(handshake_error) => {
                return Ok(Self { version: Some(STATELESS), handshake_error: Some(handshake_error), ..session });
            }
        };
        let version = &result["protocolVersion"];
        let known = WITH_HANDSHAKE.into_iter().find(|known| version == known);
        session.version =
            Some(known.ok_or_else(|| Failure::permanent(format!("mdos does not speak MCP version {version}")))?);
        let json = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        session.link.send(&Outgoing { json, version: session.version, risk: Risk::None, call: None })?;
        Ok(session)
    }

    /// For a request that changes nothing.
    pub fn ask<T: DeserializeOwned>(&mut self, method: &str, params: Json) -> Result<T, Failure> {
        match (self.request(method, params, Risk::None, None), self.handshake_error.take()) {
            (Ok(Err(_)) | Err(_), Some(handshake_error)) if !INVALID_REQUEST_CODES.contains(&handshake_error.code) => {
                read("initialize", Err(handshake_error))
            }
            (answer, _) => read(method, answer?),
        }
    }

    pub fn call<T: DeserializeOwned>(
        &mut self,
        tool: &str,
        arguments: Map<String, Json>,
        schema: Option<&Json>,
        risk: Risk,
        key: &str,
    ) -> Result<T, Failure> {
        let mut params = json!({"name": tool, "arguments": arguments});
        for round in 0..MAX_ROUNDS {
            // An earlier round may have done a part of the work.
            let after_earlier_round = |failure: Failure| match round {
                0 => failure,
                _ => Failure { harm: failure.harm.max(SideEffect::Partial), ..failure },
            };
            let answer = self.request("tools/call", params.clone(), risk, Some((schema, key)));
            let answer = answer.map_err(after_earlier_round)?;
            let Some(state) = answer.as_ref().ok().and_then(state_to_go_on) else { return read(tool, answer) };
            params["requestState"] = state.into();
            std::thread::sleep(ROUND_PAUSE * round.min(20));
        }
        let cause = format!("`{tool}` has not finished after {MAX_ROUNDS} rounds");
        Err(Failure::lost(cause))
    }

    fn request(
        &mut self,
        method: &str,
        mut params: Json,
        risk: Risk,
        call: Option<(Option<&Json>, &str)>,
    ) -> Result<Result<Json, Refusal>, Failure> {
        if self.version == Some(STATELESS) {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientInfo": client(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        self.last_id += 1;
        let json = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        match self.link.send(&Outgoing { json, version: self.version, risk, call })? {
            Some(Incoming { error: Some(refusal), .. }) => Ok(Err(refusal)),
            Some(Incoming { result: Some(result), .. }) => Ok(Ok(result)),
            _ => Err(Failure::lost(format!("the server's answer to `{method}` has no result"))),
        }
    }
}

/// The state of a call that asks no question, and only wants to be sent again with that state.
fn state_to_go_on(result: &Json) -> Option<&str> {
    let has_questions = result["inputRequests"].as_object().is_some_and(|requests| !requests.is_empty());
    result["requestState"].as_str().filter(|_| result["resultType"] == "input_required" && !has_questions)
}

fn read<T: DeserializeOwned>(asked: &str, answer: Result<Json, Refusal>) -> Result<T, Failure> {
    let result = answer.map_err(|Refusal { code, message }| {
        let cause = format!("the server refuses `{asked}` with the code {code}: {message}");
        match code {
            // The SDKs' codes for a closed connection and a timeout, which a proxying server passes on.
            -32001..=-32000 => Failure::lost(cause),
            _ if INVALID_REQUEST_CODES.contains(&code) => Failure::permanent(cause).with(SideEffect::Partial),
            _ => Failure::transient(cause).with(SideEffect::Partial),
        }
    })?;
    if result.get("resultType").is_some_and(|kind| kind != "complete") {
        let cause = format!("`{asked}` wants more input, and nobody is there to give it");
        return Err(Failure::permanent(cause).with(SideEffect::Partial));
    }
    serde_json::from_value(result)
        .map_err(|error| Failure::lost(format!("the answer to `{asked}` is malformed: {error}")))
}
