//! An MCP server over streamable HTTP: each message is a POST, answered with JSON or with a stream of events.

use std::io::{BufRead, Read};
use std::time::{Duration, Instant};

use super::Mcp;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mdos_ledger::text;
use mdos_workspace::built_in::{Address, Text};
use serde_json::Value as Json;

use super::MAX_MESSAGE_BYTES;
use super::session::{Incoming, Link, Outgoing};
use crate::built_in::http::run::{address, named};
use crate::built_in::task::Work;
use crate::failure::{Failure, Retry};
use crate::web::{self, Answer, Client, HttpRequest, Risk};

/// The shortest wait before a stream is resumed, even if the server asks for less.
const LEAST_PAUSE: Duration = Duration::from_millis(250);

pub struct Server {
    client: Client,
    address: Address,
    headers: Vec<(String, String)>,
    has_secret_arguments: bool,
    timeout: Option<Duration>,
    /// How many retries of a tool call `budget.calls` allows.
    spare_calls: Option<u64>,
    deadline: Instant,
    session: Option<String>,
    version: Option<&'static str>,
}

/// Where and when to resume an event stream.
struct Cursor {
    last_event: Option<String>,
    pause: Duration,
}

impl Server {
    pub fn new(url: &Text, headers: &[(String, Text)], with: &Mcp, work: &Work) -> Result<Self, Failure> {
        Ok(Self {
            client: work.client(web::system_trust(), None)?,
            address: address(url, &work.secrets)?,
            headers: named(headers, &work.secrets),
            has_secret_arguments: with.arguments.has_secret(),
            timeout: with.timeout,
            spare_calls: work.task.allowed.calls.map(|calls| calls.saturating_sub(1)),
            deadline: work.deadline,
            session: None,
            version: None,
        })
    }

    fn post(&self, json: &Json) -> HttpRequest {
        let mut request = HttpRequest { timeout: self.timeout, ..HttpRequest::json(self.address.clone(), json) };
        request.headers.extend(self.headers.iter().cloned());
        request.offer("Accept", "application/json, text/event-stream");
        self.session.iter().for_each(|session| request.offer("Mcp-Session-Id", session));
        self.version.into_iter().for_each(|version| request.offer("MCP-Protocol-Version", version));
        request
    }

    fn bare(&self, method: &str) -> HttpRequest {
        let mut request = HttpRequest { method: method.into(), body: None, ..self.post(&Json::Null) };
        request.headers.retain(|(name, _)| name != "Content-Type");
        request
    }

    /// `None` if the stream ended before the response, and can be resumed.
    fn read(&self, mut answer: Answer, asked: &Outgoing<'_>, cursor: &mut Cursor) -> Result<Option<Incoming>, Failure> {
        if answer.status() >= 400 {
            let body = answer.error_body();
            let refusal = serde_json::from_str(&body).ok().filter(|incoming: &Incoming| incoming.answers(asked));
            return refusal.map(Some).ok_or_else(|| answer.refusal_with(&body));
        }
        if !answer.header("content-type").is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream")) {
            let mut body = Vec::new();
            answer.copy(&mut body, MAX_MESSAGE_BYTES, "the limit for a message")?;
            let incoming = serde_json::from_slice(&body).ok().filter(|incoming: &Incoming| incoming.answers(asked));
            return incoming
                .map(Some)
                .ok_or_else(|| Failure::lost(format!("the answer of {} is malformed", answer.origin)));
        }
        let heard = self.listen(answer.reader(), asked, cursor);
        match heard {
            Ok(Some(incoming)) => Ok(Some(incoming)),
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => {
                Err(Failure { retry: Retry::Useless, ..Failure::lost(error) })
            }
            _ if cursor.last_event.is_some() => Ok(None),
            Ok(None) => Err(Failure::lost(format!("the stream of {} ended without an answer", answer.origin))),
            Err(error) => Err(answer.cut(error)),
        }
    }

    fn listen(
        &self,
        mut stream: impl BufRead,
        asked: &Outgoing<'_>,
        cursor: &mut Cursor,
    ) -> std::io::Result<Option<Incoming>> {
        let mut data = String::new();
        let mut id = None;
        loop {
            let mut line = String::new();
            let room = MAX_MESSAGE_BYTES.saturating_sub(data.len() as u64);
            if stream.by_ref().take(room).read_line(&mut line)? as u64 == room {
                let cause = format!("a message of the server is larger than {}", text::size(MAX_MESSAGE_BYTES));
                return Err(std::io::Error::new(std::io::ErrorKind::FileTooLarge, cause));
            } else if !line.ends_with('\n') {
                return Ok(None);
            }
            let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            match line.split_once(':').map(|(field, value)| (field, value.strip_prefix(' ').unwrap_or(value))) {
                Some(("data", part)) => data += &format!("{part}\n"),
                Some(("id", value)) => id = Some(value.to_owned()),
                Some(("retry", ms)) => cursor.pause = ms.parse().map_or(cursor.pause, Duration::from_millis),
                _ if !line.is_empty() => {}
                _ => {
                    cursor.last_event = id.take().or(cursor.last_event.take());
                    match serde_json::from_str::<Incoming>(&std::mem::take(&mut data)) {
                        Ok(incoming) if incoming.answers(asked) => return Ok(Some(incoming)),
                        // Ignore a failure to send our reply: the server will report that in its own response.
                        Ok(incoming) => drop(incoming.reply().map(|reply| self.tell(self.post(&reply)))),
                        Err(_) => {}
                    }
                }
            }
        }
    }

    fn tell(&self, request: HttpRequest) -> Result<(), Failure> {
        self.client.exchange(request, &|status| status < 300, |_| Ok(()))
    }
}

impl Link for Server {
    fn send(&mut self, message: &Outgoing<'_>) -> Result<Option<Incoming>, Failure> {
        self.version = message.version;
        let has_secret_body = self.has_secret_arguments && message.call.is_some();
        let mut request = HttpRequest { risk: message.risk, has_secret_body, ..self.post(&message.json) };
        if let Some(spare) = self.spare_calls.filter(|_| message.call.is_some()) {
            request.retries = request.retries.min(spare.try_into().unwrap_or(u32::MAX));
        }
        message.call.inspect(|(_, key)| request.offer("Idempotency-Key", *key));
        request.headers.extend(message.is_stateless().then(|| mirrored(message)).into_iter().flatten());
        if !message.awaits_answer() {
            return self.tell(request).map(|()| None);
        }
        let deadline = self.timeout.map_or(self.deadline, |timeout| self.deadline.min(Instant::now() + timeout));
        let mut cursor = Cursor { last_event: None, pause: Duration::from_secs(1) };
        let mut session = None;
        // A stateless server rejects `initialize` with 400 or 404, so read those responses too.
        let mut heard = self.client.exchange(request, &|status| matches!(status, ..300 | 400 | 404), |answer| {
            session = answer.header("mcp-session-id");
            self.read(answer, message, &mut cursor)
        })?;
        self.session = self.session.take().or(session);
        while heard.is_none() {
            if deadline.saturating_duration_since(Instant::now()) <= cursor.pause {
                return Err(Failure::lost(format!("{} gave no answer in time", self.address.origin())));
            }
            std::thread::sleep(cursor.pause.max(LEAST_PAUSE));
            let mut request = HttpRequest { risk: Risk::None, ..self.bare("GET") };
            request.offer("Last-Event-ID", cursor.last_event.clone().unwrap_or_default());
            let resumed = self
                .client
                .exchange(request, &|status| status == 200, |answer| self.read(answer, message, &mut cursor));
            heard =
                resumed.map_err(|failure| Failure::lost(format!("its stream was cut, and then {}", failure.cause)))?;
        }
        Ok(heard)
    }
}

impl Drop for Server {
    /// Ends the session. A failure is ignored, since the session expires by itself.
    fn drop(&mut self) {
        if self.session.is_some() {
            let _ = self.tell(HttpRequest { timeout: Some(Duration::from_secs(2)), retries: 0, ..self.bare("DELETE") });
        }
    }
}

/// The headers in which MCP 2026-07-28 repeats parts of a request, so that gateways can route it.
fn mirrored(message: &Outgoing<'_>) -> Vec<(String, String)> {
    let params = &message.json["params"];
    let mut named = vec![("Mcp-Method".to_owned(), &message.json["method"]), ("Mcp-Name".to_owned(), &params["name"])];
    let mut pending = Vec::from_iter(message.call.and_then(|(schema, _)| Some((schema?, &params["arguments"]))));
    while let Some((schema, value)) = pending.pop() {
        named.extend(schema["x-mcp-header"].as_str().map(|name| (format!("Mcp-Param-{name}"), value)));
        pending.extend(schema["properties"].as_object().into_iter().flatten().map(|(key, part)| (part, &value[key])));
    }
    let header = |(name, value): (String, &Json)| {
        let text = if value.is_number() || value.is_boolean() { value.to_string() } else { value.as_str()?.to_owned() };
        let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
        let is_plain = is_plain && !text.is_empty() && !text.starts_with("=?base64?");
        Some((name, if is_plain { text } else { format!("=?base64?{}?=", STANDARD.encode(text)) }))
    };
    named.into_iter().filter_map(header).collect()
}
