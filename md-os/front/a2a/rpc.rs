//! JSON-RPC requests, responses and errors.

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::front::http::guard::header;

pub const VERSION: &str = "1.0";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RpcError {
    #[error("this is not JSON: {0}")]
    Parse(String),
    #[error("this is not one JSON-RPC 2.0 request with an `id`")]
    InvalidRequest,
    #[error("there is no such method")]
    MethodNotFound,
    #[error("{0}")]
    InvalidParams(String),
    #[error("{0}")]
    Internal(String),
    #[error("this agent has no task with that id")]
    TaskNotFound,
    #[error("the task has ended, or its job has, and so cannot be cancelled")]
    TaskNotCancelable,
    #[error("this server sends no push notifications; use `SubscribeToTask`")]
    PushNotSupported,
    #[error("the task has ended; `GetTask` says how")]
    TaskEnded,
    #[error("a message cannot carry a file; put it in the workspace, as an input of the intent")]
    ContentTypeNotSupported,
    #[error("this server speaks only A2A {VERSION}; send the header `A2A-Version: {VERSION}`")]
    VersionNotSupported,
}

impl From<anyhow::Error> for RpcError {
    fn from(error: anyhow::Error) -> Self {
        Self::Internal(format!("{error:#}"))
    }
}

impl RpcError {
    pub fn invalid(cause: impl ToString) -> Self {
        Self::InvalidParams(cause.to_string())
    }

    /// The code, and for an error that A2A defines, its reason.
    fn identity(&self) -> (i32, Option<&'static str>) {
        match self {
            Self::Parse(_) => (-32700, None),
            Self::InvalidRequest => (-32600, None),
            Self::MethodNotFound => (-32601, None),
            Self::InvalidParams(_) => (-32602, None),
            Self::Internal(_) => (-32603, None),
            Self::TaskNotFound => (-32001, Some("TASK_NOT_FOUND")),
            Self::TaskNotCancelable => (-32002, Some("TASK_NOT_CANCELABLE")),
            Self::PushNotSupported => (-32003, Some("PUSH_NOTIFICATION_NOT_SUPPORTED")),
            Self::TaskEnded => (-32004, Some("UNSUPPORTED_OPERATION")),
            Self::ContentTypeNotSupported => (-32005, Some("CONTENT_TYPE_NOT_SUPPORTED")),
            Self::VersionNotSupported => (-32009, Some("VERSION_NOT_SUPPORTED")),
        }
    }
}

#[derive(Deserialize)]
pub struct RpcRequest {
    jsonrpc: String,
    pub id: Json,
    pub method: String,
    #[serde(default)]
    pub params: Json,
}

impl RpcRequest {
    pub fn read(body: &[u8]) -> Result<Self, RpcError> {
        let message: Json = serde_json::from_slice(body).map_err(|error| RpcError::Parse(error.to_string()))?;
        let request =
            Self::deserialize(&message).ok().filter(|request| message.is_object() && request.jsonrpc == "2.0");
        request.ok_or(RpcError::InvalidRequest)
    }
}

/// A client that names no version means 0.3. A patch number does not count.
pub fn check_version(headers: &HeaderMap) -> Result<(), RpcError> {
    let given = header(headers, "a2a-version").unwrap_or_default();
    given.split('.').take(2).eq(VERSION.split('.')).then_some(()).ok_or(RpcError::VersionNotSupported)
}

pub fn response(id: &Json, answer: Result<Json, RpcError>) -> Json {
    let error = match answer {
        Ok(result) => return json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => error,
    };
    let (code, reason) = error.identity();
    let mut details = json!({"code": code, "message": error.to_string()});
    if let Some(reason) = reason {
        let info = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "a2a-protocol.org"});
        details["data"] = json!([info]);
    }
    json!({"jsonrpc": "2.0", "id": id, "error": details})
}
