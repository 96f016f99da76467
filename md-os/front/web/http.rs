//! As much of HTTP/1.1 as a page needs: one request to a connection, within limits.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::json;

use crate::front::exit;
use crate::root::usage;

/// Generous, because a browser sends the cookies of every other program on the same host.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const MAX_BODY_BYTES: usize = 1 << 20;
const IO_TIMEOUT: Duration = Duration::from_secs(10);

const ALWAYS: &str = "\
Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r
X-Content-Type-Options: nosniff\r
X-Frame-Options: DENY\r
Referrer-Policy: same-origin\r
Cross-Origin-Opener-Policy: same-origin\r
Cross-Origin-Resource-Policy: same-origin\r
Cache-Control: no-store\r
Connection: close\r
";

pub struct Request {
    pub method: String,
    /// The segments of the path, percent-decoded.
    pub path: Vec<String>,
    pub query: Query,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub struct Query(Vec<(String, String)>);

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ok = 200,
    Accepted = 202,
    NotModified = 304,
    BadRequest = 400,
    Unauthorized = 401,
    Forbidden = 403,
    NotFound = 404,
    MethodNotAllowed = 405,
    Conflict = 409,
    LengthRequired = 411,
    TooLarge = 413,
    HeadTooLarge = 431,
    Failed = 500,
    Unavailable = 503,
}

pub struct Response {
    status: Status,
    /// The values are written unescaped, so none may come from a request or a note.
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

impl Query {
    /// An empty value counts as absent, because a form also sends its empty fields.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, value)| known == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn number(&self, name: &str) -> anyhow::Result<Option<u64>> {
        let unfit = |_| usage(format!("`{name}` is not a whole number"), "correct it, or leave it out");
        self.get(name).map(|text| text.parse().map_err(unfit)).transpose()
    }
}

/// Reads once more. Fails after `deadline`, so that a slow client cannot hold the connection open.
fn read_more(mut stream: &TcpStream, bytes: &mut Vec<u8>, deadline: Instant) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    stream.set_read_timeout(Some(deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?))?;
    let count = stream.read(&mut buffer)?;
    bytes.extend_from_slice(&buffer[..count]);
    if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

pub fn read(stream: &TcpStream) -> io::Result<Result<Request, Response>> {
    let mut bytes = Vec::new();
    let deadline = Instant::now() + IO_TIMEOUT;
    loop {
        read_more(stream, &mut bytes, deadline)?;
        match parse(&bytes) {
            Ok(None) => {}
            Err(refusal) => return Ok(Err(refusal)),
            Ok(Some((request, body))) => {
                while bytes.len() < body.end {
                    read_more(stream, &mut bytes, deadline)?;
                }
                return Ok(Ok(Request { body: bytes[body].to_vec(), ..request }));
            }
        }
    }
}

/// The request, and where its body lies. `None` until its head is whole.
fn parse(bytes: &[u8]) -> Result<Option<(Request, std::ops::Range<usize>)>, Response> {
    let malformed = |cause: &str| Response::refusal(Status::BadRequest, cause, "send plain HTTP/1.1");
    let too_large = || Response::refusal(Status::HeadTooLarge, "the headers are too large", "keep them within 64 KiB");
    let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut slots);
    let start = match head.parse(&bytes[..bytes.len().min(MAX_HEAD_BYTES)]) {
        Ok(httparse::Status::Complete(start)) => start,
        Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD_BYTES => return Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
        Err(error) => return Err(malformed(&format!("this is not a request: {error}"))),
    };
    let header = |header: &httparse::Header<'_>| {
        (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).trim().to_owned())
    };
    let headers: Vec<_> = head.headers.iter().map(header).collect();
    // Refuse duplicates of these headers, because a proxy in front might use the other value.
    for name in ["host", "origin", "authorization", "content-length"] {
        if headers.iter().filter(|(known, _)| known == name).count() > 1 {
            return Err(malformed(&format!("the header `{name}` is given twice")));
        }
    }
    let target = head.path.and_then(|path| path.strip_prefix('/')).ok_or_else(|| malformed("this is not a path"))?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pair = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (decoded(name), decoded(&value.replace('+', " ")))
    };
    let request = Request {
        method: head.method.unwrap_or_default().to_owned(),
        path: path.split_terminator('/').map(decoded).collect(),
        query: Query(query.split('&').map(pair).collect()),
        headers,
        body: Vec::new(),
    };
    if request.header("transfer-encoding").is_some() {
        return Err(Response::refusal(Status::LengthRequired, "a body in chunks is not read", "send `Content-Length`"));
    }
    match request.header("content-length").map_or(Ok(0), str::parse::<usize>) {
        Ok(length @ ..=MAX_BODY_BYTES) => Ok(Some((request, start..start + length))),
        Ok(_) => Err(Response::refusal(Status::TooLarge, "the body is over 1 MiB", "pass large values as input files")),
        Err(_) => Err(malformed("`Content-Length` is not a number")),
    }
}

/// Drains the input before closing. Unread bytes would reset the connection, and the client might lose the response.
pub fn close(stream: &TcpStream) -> io::Result<()> {
    stream.shutdown(Shutdown::Write)?;
    let deadline = Instant::now() + Duration::from_secs(1);
    while read_more(stream, &mut Vec::new(), deadline).is_ok() {}
    Ok(())
}

impl Response {
    pub fn new(status: Status, kind: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: vec![("Content-Type", format!("{kind}; charset=utf-8"))], body: body.into() }
    }

    pub fn json(status: Status, value: &impl Serialize) -> Self {
        Self::new(status, "application/json", format!("{}\n", json!(value)))
    }

    /// An error response, in the same JSON form as a command's error.
    pub fn refusal(status: Status, message: &str, fix: &str) -> Self {
        Self::json(status, &exit::as_json(&usage(message, fix)))
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn write(&self, mut stream: &TcpStream, has_body: bool) -> io::Result<()> {
        let mut head = format!("HTTP/1.1 {} \r\n{ALWAYS}", self.status as u16);
        self.headers.iter().for_each(|(name, value)| head += &format!("{name}: {value}\r\n"));
        if self.status != Status::NotModified {
            head += &format!("Content-Length: {}\r\n", self.body.len());
        }
        stream.set_write_timeout(Some(IO_TIMEOUT))?;
        stream.write_all(&[head.as_bytes(), b"\r\n", if has_body { &self.body } else { &[] }].concat())
    }
}

#[cfg(test)]
mod tests {
    use mdos_workspace::built_in::percent_encoded;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_comes_back_from_a_link(text in "(?s).+") {
            let head = format!("GET /intents/{0}?q={0} HTTP/1.1\r\n\r\n", percent_encoded(&text));
            let (request, _) = parse(head.as_bytes()).ok().flatten().unwrap();
            prop_assert_eq!((&request.path[1], request.query.get("q")), (&text, Some(&*text)));
        }

        #[test]
        fn a_head_is_whole_only_at_its_end(path in "[!-~]*", value in "[ -~]*", length in 0..MAX_BODY_BYTES) {
            let head = format!("POST /{path} HTTP/1.1\r\nX: {value}\r\nContent-Length: {length}\r\n\r\n");
            for cut in 0..head.len() {
                prop_assert!(!matches!(parse(&head.as_bytes()[..cut]), Ok(Some(_))));
            }
            let body = parse(head.as_bytes()).ok().flatten().map(|(_, body)| body);
            prop_assert_eq!(body, Some(head.len()..head.len() + length));
        }
    }
}
