//! Sends one call to its provider, and passes the answer on while reading its usage.
//!
//! The answer is read to its end even if the job has stopped listening, since the counts come last.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use hyper::HeaderMap;
use hyper::body::Bytes;
use mdos_workspace::models::Api;
use serde_json::Value as Json;
use tokio::sync::{mpsc, oneshot};

use super::call::Call;
use super::meter::{CallId, End, Size};
use super::refusal::Refusal;
use super::usage::{Progress, text_bytes};
use super::{Provider, Shared};
use crate::web::{Answer, Bounds, Client, HttpRequest, Payload, system_trust};

/// The limit for an answer, which may hold pictures.
const MAX_ANSWER_BYTES: u64 = 256 << 20;
/// Other headers could choose another organisation or project to bill.
const REQUEST_HEADERS: [&str; 4] = ["accept", "anthropic-beta", "anthropic-version", "openai-beta"];
const ANSWER_HEADERS: [&str; 6] =
    ["content-type", "request-id", "retry-after", "retry-after-ms", "x-request-id", "x-should-retry"];

/// A request that has passed the checks.
pub struct Checked {
    pub call: Call,
    pub query: Option<String>,
    pub headers: HeaderMap,
}

/// The start of an answer. An error in `body` breaks the connection, as the provider's was.
pub struct Head {
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: mpsc::UnboundedReceiver<io::Result<Bytes>>,
}

/// Blocks until the call has ended and is counted.
pub fn forward(shared: &Shared, request: Checked, reply: oneshot::Sender<Result<Head, Refusal>>) {
    let Checked { mut call, query, headers } = request;
    let provider = &shared.providers[call.provider];
    let size =
        Size { request_bytes: call.body.len() as u64, max_output: call.max_output, is_plain_text: call.is_plain_text };
    let id = match shared.meter.start(&provider.name, size, &|| !reply.is_closed()) {
        Ok(id) => id,
        Err(refusal) => return drop(reply.send(Err(refusal))),
    };
    let request = HttpRequest {
        body: Some(Payload::Bytes(std::mem::take(&mut call.body))),
        ..upstream_request(provider, &call, query.as_deref(), &headers)
    };
    let mut answer = match send(shared, &request) {
        Ok(answer) => answer,
        Err((end, cause)) => {
            shared.meter.end(id, end);
            let cause = shared.redactor.redact(cause.as_bytes());
            shared.meter.note_outcome(Some(format!("the last call of `{}` failed: {cause}", provider.name)));
            return drop(reply.send(Err(Refusal::Provider(cause))));
        }
    };
    let header = |name| Some((name, shared.redactor.redact(answer.header(name)?.as_bytes())));
    // The channel has no bound, so that a job which stops reading cannot keep the counts from arriving.
    let (to_job, body) = mpsc::unbounded_channel();
    let status = answer.status();
    let mut headers: BTreeMap<_, _> = ANSWER_HEADERS.into_iter().filter_map(header).collect();
    if status == 401 {
        // The key is the same for the whole attempt, and Claude Code would otherwise try it until its time is up.
        headers.insert("x-should-retry", "false".into());
    }
    let advice = if matches!(status, 401 | 403) { "; check its `key`" } else { "" };
    let failure = || format!("the last call of `{}` got status {status} from its provider{advice}", provider.name);
    shared.meter.note_outcome((status >= 400).then(failure));
    let _ = reply.send(Ok(Head { status, headers, body }));

    let is_stream = answer.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
    let mut relay = Relay { shared, call: &call, id, to_job: &to_job, progress: Progress::default() };
    let relayed = relay.copy(answer.reader().take(MAX_ANSWER_BYTES), is_stream);
    let end = match &relayed {
        // After these statuses a gateway has lost the answer of the provider behind it.
        _ if matches!(status, 504 | 524) => End::Lost,
        _ if status >= 400 => End::Rejected,
        Ok(()) => End::Whole,
        Err(_) => End::Lost,
    };
    shared.meter.end(id, end);
    if let Err(error) = relayed {
        let _ = to_job.send(Err(error));
    }
}

fn upstream_request(provider: &Provider, call: &Call, query: Option<&str>, headers: &HeaderMap) -> HttpRequest {
    let mut request = HttpRequest::json(call.route.address(&provider.model, query), &Json::Null);
    for name in REQUEST_HEADERS {
        let values = headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        request.headers.extend(values.map(|value| (name.to_owned(), value.to_owned())));
    }
    match (&provider.key, provider.model.api) {
        (Some(key), Api::OpenAi) => request.offer("authorization", format!("Bearer {key}")),
        (Some(key), Api::Anthropic) => request.offer("x-api-key", key),
        (Some(key), Api::Gemini) => request.offer("x-goog-api-key", key),
        (None, _) => {}
    }
    request
}

/// Neither retries nor follows a redirect: the job's SDK does the first, and the second would send the key elsewhere.
fn send(shared: &Shared, request: &HttpRequest) -> Result<Answer, (End, String)> {
    let client = Client::direct(Bounds { hosts: None, deadline: shared.deadline, calls: None }, system_trust());
    match client.send(request) {
        Ok(answer) if (300..400).contains(&answer.status()) => {
            Err((End::Rejected, format!("{}; correct the model's `url` in mdos.yaml", answer.summary())))
        }
        Ok(answer) => Ok(answer),
        Err(failure) => Err((if client.calls.get() > 0 { End::Lost } else { End::NotSent }, failure.cause)),
    }
}

struct Relay<'a> {
    shared: &'a Shared,
    call: &'a Call,
    id: CallId,
    to_job: &'a mpsc::UnboundedSender<io::Result<Bytes>>,
    progress: Progress,
}

impl Relay<'_> {
    /// A stream is passed on event by event, and anything else whole.
    fn copy(&mut self, mut answer: io::Take<impl BufRead>, is_stream: bool) -> io::Result<()> {
        let mut piece = Vec::new();
        loop {
            let start = piece.len();
            let has_ended = answer.read_until(b'\n', &mut piece)? == 0;
            if answer.limit() == 0 {
                return Err(io::ErrorKind::FileTooLarge.into());
            } else if has_ended || is_stream && piece[start..].trim_ascii().is_empty() {
                self.pass_on(&std::mem::take(&mut piece), is_stream)?;
            }
            if has_ended {
                return Ok(());
            }
        }
    }

    fn pass_on(&mut self, piece: &[u8], is_event: bool) -> io::Result<()> {
        let data: Vec<_> = match is_event {
            true => piece.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:")).collect(),
            false => vec![piece],
        };
        let json: Json = serde_json::from_slice(&data.concat()).unwrap_or_default();
        self.progress.read(&self.call.route, &json);
        self.progress.received_bytes += piece.len() as u64;
        self.progress.text_bytes += text_bytes(&json);
        if !self.shared.meter.update(self.id, self.progress) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let is_usage_chunk = json["usage"].is_object() && json["choices"].as_array().is_none_or(Vec::is_empty);
        if !(is_event && self.call.hides_usage_chunk && is_usage_chunk) {
            let _ = self.to_job.send(Ok(self.shared.redactor.redact(piece).into()));
        }
        Ok(())
    }
}
