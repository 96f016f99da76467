//! Reads what a client asks of the HTTP proxy.

use std::io::{self, BufRead, BufReader, Read};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 200;

pub struct ProxyRequest {
    /// `host:port`, as the client wrote it.
    pub target: String,
    /// The client sent `CONNECT`, and waits for a 200 response.
    pub is_tunnel: bool,
    /// The connection closes after this request, and the response must tell the client so.
    pub is_single: bool,
    /// The first bytes to send to the host.
    pub opening: Vec<u8>,
}

pub fn read(mut client: impl Read) -> Option<ProxyRequest> {
    let mut bytes = Vec::new();
    let mut buffer = [0; 8192];
    while bytes.len() < MAX_HEAD_BYTES {
        let count = client.read(&mut buffer).ok().filter(|count| *count > 0)?;
        bytes.extend(&buffer[..count]);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(length) = head.parse(&bytes).ok()? {
            return interpret(&head, &bytes[length..]);
        }
    }
    None
}

/// Wraps the host's response. If `is_single`, inserts `Connection: close` after the status line.
pub fn answer(server: impl Read, is_single: bool) -> impl Read {
    let mut server = BufReader::new(server);
    let mut opening = Vec::new();
    let first = is_single.then(|| server.by_ref().take(MAX_HEAD_BYTES as u64).read_until(b'\n', &mut opening));
    if opening.starts_with(b"HTTP/") && opening.ends_with(b"\n") {
        opening.extend(b"Connection: close\r\n");
    }
    io::Cursor::new(opening).chain(Failure(first.and_then(Result::err))).chain(server)
}

/// Hands on an error that was met while reading ahead.
struct Failure(Option<io::Error>);

impl Read for Failure {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

fn interpret(head: &httparse::Request<'_, '_>, body: &[u8]) -> Option<ProxyRequest> {
    let method = head.method?;
    let url = head.path?;
    if method == "CONNECT" {
        return Some(ProxyRequest {
            target: url.to_owned(),
            is_tunnel: true,
            is_single: false,
            opening: body.to_vec(),
        });
    }
    let rest = url.get(7..).filter(|_| url[..7].eq_ignore_ascii_case("http://"))?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next()?;
    let slash = if path.starts_with('/') { "" } else { "/" };
    // Allow one request per connection, or a later request for another host would go to this one.
    let is_single = !head.headers.iter().any(|header| header.name.eq_ignore_ascii_case("upgrade"));
    let connection = if is_single { "close" } else { "upgrade" };
    let mut opening =
        format!("{method} {slash}{path} HTTP/1.{}\r\nHost: {host}\r\nConnection: {connection}\r\n", head.version?)
            .into_bytes();
    let is_ours = |name: String| matches!(&*name, "host" | "connection" | "keep-alive") || name.starts_with("proxy-");
    for header in head.headers.iter().filter(|header| !is_ours(header.name.to_ascii_lowercase())) {
        opening.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    opening.extend([b"\r\n", body].concat());
    let port = if mdos_ledger::split_port(host).1.is_some() { "" } else { ":80" };
    Some(ProxyRequest { target: format!("{host}{port}"), is_tunnel: false, is_single, opening })
}
