//! `mdos mcp`: JSON-RPC on stdio, with the handshake of MCP up to 2025-11-25 or without it, as from 2026-07-28.

mod catalogue;
mod tools;

use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::sync::mpsc;

use anyhow::Result;
use mdos_connectors::built_in::{STATELESS, WITH_HANDSHAKE};
use mdos_ledger::AgentName;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use catalogue::Call;
use tools::Reply;

use super::exit::Exit;
use crate::root::detached;

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// How many requests may queue behind the current one. Beyond that, the client's writes block.
const MAX_QUEUED: usize = 64;
const INSTRUCTIONS: &str = "This server is an mdos root: jobs that are gated by policy, verified and recorded. \
    Call `boot` first. You can run what policy lets you, and propose more. Only a person approves.";
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Deserialize)]
struct RpcRequest {
    method: String,
    #[serde(default)]
    params: Json,
}

/// A code, a message, and data or null.
struct RpcError(i64, String, Json);

fn refusal(code: i64, message: impl ToString) -> RpcError {
    RpcError(code, message.to_string(), Json::Null)
}

fn response(id: &Json, answer: Result<Json, RpcError>) -> Json {
    match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(RpcError(code, message, Json::Null)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
        Err(RpcError(code, message, data)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, "data": data}})
        }
    }
}

/// Ignores write errors. A client that has gone is detected by the end of standard input.
fn send(message: &Json) {
    let _ = writeln!(io::stdout().lock(), "{message}");
}

pub fn serve(root: &Path, agent: &AgentName) -> Result<Exit> {
    let (queue, messages) = mpsc::sync_channel(MAX_QUEUED);
    std::thread::spawn(move || {
        for message in std::iter::from_fn(receive) {
            match message {
                // Answer pings on this thread, so that they do not wait for a job.
                Ok(message) if message["method"] == "ping" => answer(&message, |_| Ok(json!({}))).iter().for_each(send),
                Ok(message) => drop(queue.send(message)),
                Err(refusal) => send(&response(&Json::Null, Err(refusal))),
            }
        }
    });
    for message in messages {
        let answer = |message: &Json| answer(message, |request| handle(request, root, agent));
        match message.as_array().filter(|batch| !batch.is_empty()) {
            Some(batch) => {
                Some(batch.iter().filter_map(answer).collect::<Json>()).filter(|answers| *answers != json!([]))
            }
            None => answer(&message),
        }
        .iter()
        .for_each(send);
    }
    // In a container, exiting would kill any detached cycle that this process has started.
    detached::wait_for_cycles();
    Ok(Exit::Success)
}

fn receive() -> Option<Result<Json, RpcError>> {
    let mut stdin = io::stdin().lock();
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        match stdin.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).ok()? as u64 {
            0 => return None,
            MAX_MESSAGE_BYTES if !line.ends_with(b"\n") => {
                return stdin.skip_until(b'\n').ok().map(|_| Err(refusal(-32600, "a message is at most 1 MiB long")));
            }
            _ => {}
        }
    }
    Some(serde_json::from_slice(&line).map_err(|error| refusal(-32700, error)))
}

/// `None` for a notification or a response.
fn answer(message: &Json, handle: impl FnOnce(&RpcRequest) -> Result<Json, RpcError>) -> Option<Json> {
    match (message.get("id"), RpcRequest::deserialize(message).ok().filter(|_| message.is_object())) {
        (None, Some(_)) => None,
        (_, None) if message.get("result").or(message.get("error")).is_some() => None,
        (id, None) => Some(response(id.unwrap_or(&Json::Null), Err(refusal(-32600, "this is not a request")))),
        (Some(id), Some(request)) => Some(response(id, handle(&request))),
    }
}

fn handle(RpcRequest { method, params }: &RpcRequest, root: &Path, agent: &AgentName) -> Result<Json, RpcError> {
    let server = json!({"name": "mdos", "version": env!("CARGO_PKG_VERSION")});
    let capabilities = json!({"tools": {}});
    let version = params["_meta"][VERSION_KEY].as_str();
    let known = [&[STATELESS][..], &WITH_HANDSHAKE].concat();
    if let Some(version) = version.filter(|version| !known.contains(version)) {
        return Err(RpcError(
            -32022,
            "unsupported protocol version".into(),
            json!({"supported": known, "requested": version}),
        ));
    }
    let mut result = match method.as_str() {
        "initialize" => {
            let agreed = WITH_HANDSHAKE
                .into_iter()
                .find(|known| params["protocolVersion"] == *known)
                .unwrap_or(WITH_HANDSHAKE[0]);
            json!({"protocolVersion": agreed, "capabilities": capabilities, "serverInfo": server, "instructions": INSTRUCTIONS})
        }
        "server/discover" => {
            json!({"supportedVersions": known, "capabilities": capabilities, "instructions": INSTRUCTIONS})
        }
        "ping" => json!({}),
        "tools/list" => json!({"tools": catalogue::all()}),
        "tools/call" => {
            let call = Call::read(params["name"].as_str().unwrap_or_default(), &params["arguments"]);
            let call = call.ok_or_else(|| refusal(-32602, format!("there is no tool {}", params["name"])))?;
            // Return a failed call as a tool result, not a JSON-RPC error, so that the model sees it and can correct
            // the call.
            match call.and_then(|call| tools::serve(root, agent, call)) {
                Ok(Reply { text, data: Some(data), is_error }) => {
                    json!({"content": [{"type": "text", "text": text}], "structuredContent": data, "isError": is_error})
                }
                Ok(Reply { text, is_error, .. }) => {
                    json!({"content": [{"type": "text", "text": text}], "isError": is_error})
                }
                Err(error) => json!({"content": [{"type": "text", "text": format!("{error:#}")}], "isError": true}),
            }
        }
        _ => return Err(refusal(-32601, "there is no such method")),
    };
    if version == Some(STATELESS) {
        result["resultType"] = "complete".into();
        result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server});
        if method != "tools/call" {
            result["ttlMs"] = 0.into();
            result["cacheScope"] = "private".into();
        }
    }
    Ok(result)
}
