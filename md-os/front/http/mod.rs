//! What the HTTP servers, `mdos serve` and `mdos a2a`, share.

pub mod guard;
pub mod listener;
pub mod response;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::Result;
use axum::http::Uri;
use percent_encoding::percent_decode_str;

use super::term;
use crate::root::usage;

pub fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let refused = |error| {
        usage(format!("cannot listen on {address}: {error}"), format!("name another with `{flag}`; port 0 is any"))
    };
    let listener = TcpListener::bind(address).map_err(refused)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub fn base_url(address: SocketAddr) -> String {
    let ip = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
    format!("http://{}", SocketAddr::new(ip, address.port()))
}

pub fn warn_if_reachable(address: SocketAddr) {
    if !address.ip().is_loopback() {
        term::warn("other machines can connect, and the token travels unencrypted; use an SSH tunnel or a TLS proxy");
    }
}

/// The segments of a path, percent-decoded. A `/` at its end means nothing.
pub fn segments(uri: &Uri) -> Vec<String> {
    let path = uri.path().strip_prefix('/').unwrap_or_default();
    path.split_terminator('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect()
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(anyhow::anyhow!("the request met a bug in mdos")))
}
