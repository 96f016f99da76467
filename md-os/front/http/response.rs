//! The forms of an answer.

use std::io;

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use mdos_ledger::objects::Content;
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use crate::front::exit::{self, Exit};
use crate::root::{BadSettings, Unsigned, usage};

const ALWAYS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// An answer that turns a request away, in the same JSON form as a command's error.
pub struct Refusal(Box<Response>);

impl Refusal {
    pub fn new(status: StatusCode, message: &str, fix: &str) -> Self {
        Self(Box::new(json(status, &exit::as_json(&usage(message, fix)))))
    }

    /// `if_misused` is the status of a wrong usage, and `otherwise` that of an error of no particular kind.
    pub fn of(error: &anyhow::Error, if_misused: StatusCode, otherwise: StatusCode) -> Self {
        let status = match Exit::of(error) {
            _ if error.is::<BadSettings>() => StatusCode::SERVICE_UNAVAILABLE,
            _ if error.is::<Unsigned>() => StatusCode::FORBIDDEN,
            Exit::Untrusted => StatusCode::SERVICE_UNAVAILABLE,
            Exit::Usage => if_misused,
            _ => otherwise,
        };
        Self(Box::new(json(status, &exit::as_json(error))))
    }

    pub fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.0.headers_mut().insert(name, HeaderValue::from_static(value));
        self
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        *self.0
    }
}

pub fn text(status: StatusCode, kind: &str, body: impl Into<Body>) -> Response {
    (status, [(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], body.into()).into_response()
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    text(status, "application/json", format!("{}\n", json!(value)))
}

/// `data` as JSON, plus a `message` for a person.
pub fn reply(status: StatusCode, data: &impl Serialize, message: &str) -> Response {
    let mut value = json!(data);
    value["message"] = message.into();
    json(status, &value)
}

/// A file's bytes. A job wrote them, so no browser may show them as a page of this site.
pub fn download(mut content: Content) -> io::Result<Response> {
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    let length = [(CONTENT_LENGTH, content.size()?)];
    Ok((headers, length, streamed(move |to| io::copy(&mut content, to).map(drop))).into_response())
}

pub fn with_usual_headers(mut response: Response) -> Response {
    for (name, value) in ALWAYS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// What a thread writes here goes to the client. A write fails once the client is gone.
pub struct BodyWriter(mpsc::Sender<io::Result<Bytes>>);

impl BodyWriter {
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl io::Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A body that `write` makes on a thread of its own. If that fails, the client sees the answer break off.
pub fn streamed(write: impl FnOnce(&mut BodyWriter) -> io::Result<()> + Send + 'static) -> Body {
    let (sender, mut receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut writer = BodyWriter(sender);
        write(&mut writer).map_err(|error| writer.0.blocking_send(Err(error)).is_ok())
    });
    Body::from_stream(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)))
}
