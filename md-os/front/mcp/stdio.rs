//! The transport: one JSON-RPC message on each line of standard input and output.
//!
//! rmcp's own would break clients of earlier releases. This one also limits a line, answers what is malformed, takes
//! batches and ids that repeat, and answers every request before it reports the end of input.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use mdos_connectors::built_in::STATELESS;
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde_json::{Value as Json, json};
use tokio::sync::mpsc;

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// How many requests may be under way. Beyond that, the client's writes block.
const MAX_PENDING: usize = 64;
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

pub struct Stdio {
    received: mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The requests that await an answer, by the id that rmcp knows them by.
    pending: Mutex<BTreeMap<i64, Pending>>,
    answered: Condvar,
}

struct Pending {
    client_id: Json,
    is_stateless: bool,
    output: Output,
}

#[derive(Clone)]
enum Output {
    Line,
    Batch(Arc<Batch>),
}

/// Collects the answers to a batch. They are written when the last of its requests is dropped.
#[derive(Default)]
struct Batch(Mutex<Vec<Json>>);

impl Drop for Batch {
    fn drop(&mut self) {
        let answers = std::mem::take(&mut *locked(&self.0));
        if !answers.is_empty() {
            Output::Line.write(answers.into());
        }
    }
}

impl Output {
    /// Ignores write errors. A client that has gone is detected by the end of standard input.
    fn write(&self, message: Json) {
        match self {
            Self::Line => drop(writeln!(io::stdout().lock(), "{message}")),
            Self::Batch(batch) => locked(&batch.0).push(message),
        }
    }

    fn refuse(&self, id: &Json, code: ErrorCode, message: impl ToString) {
        self.write(json!({"jsonrpc": "2.0", "id": id, "error": ErrorData::new(code, message.to_string(), None)}));
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn wait_until_pending_below(&self, count: usize) -> MutexGuard<'_, BTreeMap<i64, Pending>> {
        let waited = self.answered.wait_while(locked(&self.pending), |pending| pending.len() >= count);
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, mut message: Json) {
        let mut pending = locked(&self.pending);
        let Some(request) = message["id"].as_i64().and_then(|id| pending.remove(&id)) else { return };
        message["id"] = request.client_id;
        if request.is_stateless && message["result"].is_object() {
            let server = json!({"name": "mdos", "version": env!("CARGO_PKG_VERSION")});
            message["result"]["_meta"]["io.modelcontextprotocol/serverInfo"] = server;
        }
        request.output.write(message);
        self.answered.notify_all();
    }
}

impl Stdio {
    pub fn open() -> Self {
        let (server, received) = mpsc::unbounded_channel();
        let shared = Arc::<Shared>::default();
        let reader = Reader { server, shared: shared.clone(), last_id: 0 };
        std::thread::spawn(|| reader.read_all());
        Self { received, shared }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let message = json!(message);
        if message.get("method").is_some() {
            Output::Line.write(message)
        } else {
            self.shared.answer(message)
        }
        std::future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.received.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    server: mpsc::UnboundedSender<ClientJsonRpcMessage>,
    shared: Arc<Shared>,
    last_id: i64,
}

impl Reader {
    fn read_all(mut self) {
        for line in std::iter::from_fn(read_line) {
            match line {
                Ok(Json::Array(batch)) if !batch.is_empty() => {
                    let output = Output::Batch(Arc::default());
                    batch.into_iter().for_each(|message| self.take(message, &output));
                }
                Ok(message) => self.take(message, &Output::Line),
                Err(error) => Output::Line.refuse(&Json::Null, error.code, error.message),
            }
        }
        drop(self.shared.wait_until_pending_below(1));
    }

    fn take(&mut self, message: Json, output: &Output) {
        let is_response = message.get("result").or(message.get("error")).is_some();
        match (message["method"].as_str(), message.get("id")) {
            (None, _) if is_response => {}
            (None, id) => output.refuse(id.unwrap_or(&Json::Null), ErrorCode::INVALID_REQUEST, "this is not a request"),
            (Some("notifications/cancelled"), None) => self.cancel(&message["params"]["requestId"]),
            (Some(_), None) => {}
            (Some("ping"), Some(id)) => output.write(json!({"jsonrpc": "2.0", "id": id, "result": {}})),
            (Some(method @ ("initialize" | "server/discover" | "tools/list" | "tools/call")), Some(id)) => {
                self.request(method, id, &message["params"], output)
            }
            // rmcp would list no resources and no prompts, though the server has neither capability.
            (Some(_), Some(id)) => output.refuse(id, ErrorCode::METHOD_NOT_FOUND, "there is no such method"),
        }
    }

    fn request(&mut self, method: &str, client_id: &Json, params: &Json, output: &Output) {
        self.last_id += 1;
        let params = with_defaults(method, params);
        let is_stateless = params["_meta"][VERSION_KEY] == STATELESS;
        match serde_json::from_value(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}))
        {
            Ok(request @ ClientJsonRpcMessage::Request(_)) => {
                let pending = Pending { client_id: client_id.clone(), is_stateless, output: output.clone() };
                self.shared.wait_until_pending_below(MAX_PENDING).insert(self.last_id, pending);
                let _ = self.server.send(request);
            }
            _ => output.refuse(client_id, ErrorCode::INVALID_PARAMS, "the parameters do not fit the method"),
        }
    }

    /// A cancelled request gets no answer.
    fn cancel(&self, client_id: &Json) {
        let mut pending = locked(&self.shared.pending);
        for (id, _) in pending.extract_if(.., |_, request| request.client_id == *client_id) {
            let cancelled = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
            if let Ok(notification) = serde_json::from_value(cancelled) {
                let _ = self.server.send(notification);
            }
        }
    }
}

/// Fills in the members that rmcp requires, and that earlier releases did without.
fn with_defaults(method: &str, params: &Json) -> Json {
    let mut params = params.as_object().cloned().unwrap_or_default();
    params.retain(|_, value| !value.is_null());
    let mut meta = params.get("_meta").and_then(Json::as_object).cloned().unwrap_or_default();
    if method == "initialize" {
        params.entry("protocolVersion").or_insert(json!(""));
        // The server uses neither.
        params.insert("capabilities".into(), json!({}));
        params.insert("clientInfo".into(), json!({"name": "", "version": ""}));
    } else if method == "server/discover" {
        meta.entry(VERSION_KEY).or_insert(json!(STATELESS));
    }
    meta.insert("io.modelcontextprotocol/clientCapabilities".into(), json!({}));
    params.insert("_meta".into(), meta.into());
    params.into()
}

fn read_line() -> Option<Result<Json, ErrorData>> {
    let mut stdin = io::stdin().lock();
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        match stdin.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).ok()? as u64 {
            0 => return None,
            MAX_MESSAGE_BYTES if !line.ends_with(b"\n") => {
                let too_long = ErrorData::invalid_request("a message is at most 1 MiB long", None);
                return stdin.skip_until(b'\n').ok().map(|_| Err(too_long));
            }
            _ => {}
        }
    }
    Some(serde_json::from_slice(&line).map_err(|error| ErrorData::parse_error(error.to_string(), None)))
}
