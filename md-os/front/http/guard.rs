//! Access control. The token travels in a header and never in a cookie, which a browser would also send to any other
//! port of the same host, where a job may be listening.

#![expect(clippy::disallowed_methods, reason = "a token that is lost is made anew")]

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Extension, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use mdos_ledger::{Digest, cache, disk};

use super::listener::LocalAddress;
use super::response::Refusal;
use crate::root::{random, usage};

pub struct Guard {
    hosts: Vec<String>,
    /// A token that is valid only for this process, and the only one that a page stores. So a program that takes over
    /// the port later gets nothing useful from a tab that is still open.
    session: String,
    kept: Option<String>,
}

impl Guard {
    pub fn new(hosts: Vec<String>, token_file: Option<&Path>) -> Result<Self> {
        Ok(Self { hosts, session: random()?.to_string(), kept: token_file.map(kept_token).transpose()? })
    }

    pub fn session(&self) -> &str {
        &self.session
    }

    /// Refuses cross-site requests by checking `Host` and `Origin`. `local` is the address at which the request
    /// arrived.
    fn check_site(&self, headers: &HeaderMap, local: IpAddr) -> Result<(), Refusal> {
        let host = header(headers, "host").unwrap_or_default().to_ascii_lowercase();
        // Any port is accepted, because a tunnel changes it.
        let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
        let name = host.rsplit_once(':').filter(has_port).map_or(&*host, |(name, _)| name);
        let is_own = |ip: IpAddr| ip.is_loopback() || ip == local.to_canonical();
        if name != "localhost"
            && !name.trim_matches(['[', ']']).parse().is_ok_and(is_own)
            && !self.hosts.iter().any(|known| known == name)
        {
            let fix = "use the address that the server printed, or give it the name with `--host`";
            return Err(Refusal::new(StatusCode::FORBIDDEN, "this server does not answer to that host name", fix));
        }
        let is_same = |origin: &str| ["http", "https"].iter().any(|scheme| origin == format!("{scheme}://{host}"));
        match header(headers, "origin").as_deref().is_none_or(is_same) {
            true => Ok(()),
            false => {
                Err(Refusal::new(StatusCode::FORBIDDEN, "requests from other sites are refused", "use the page itself"))
            }
        }
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let given = bearer(headers);
        // Compare digests, so that timing reveals nothing about a token.
        if self
            .kept
            .iter()
            .chain([&self.session])
            .any(|token| given.as_ref().map(Digest::of) == Some(Digest::of(token)))
        {
            return Ok(());
        }
        let fix = "send `Authorization: Bearer TOKEN`, with the token that the server named";
        Err(Refusal::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong", fix)
            .with("www-authenticate", "Bearer"))
    }
}

/// The middleware that every route with a token lies behind.
pub async fn check_site(
    State(guard): State<Arc<Guard>>,
    Extension(LocalAddress(local)): Extension<LocalAddress>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    guard.check_site(request.headers(), local)?;
    Ok(next.run(request).await)
}

pub fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned())
}

pub fn bearer(headers: &HeaderMap) -> Option<String> {
    let value = header(headers, "authorization")?;
    value
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim().to_owned())
}

/// Reads the persistent token, creating it if needed. Jobs cannot read it, because no grant reaches into `.mdos/`.
fn kept_token(file: &Path) -> Result<String> {
    cache::make_local(file.parent().unwrap_or(file))?;
    if file.symlink_metadata().is_err() {
        let made = File::options().write(true).create_new(true).mode(0o600).open(file);
        made.and_then(|mut made| writeln!(made, "{}", random()?))
            .map_err(|error| disk::failed("write", file, &error))?;
    }
    let bytes = disk::read(file, 1024).map_err(|error| disk::failed("read", file, &error))?;
    let is_private = file.symlink_metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o077 == 0);
    let token = Digest::from_hex(bytes.trim_ascii()).filter(|_| is_private);
    let unfit = || {
        usage(
            format!("{} is not a token that only you can read", file.display()),
            "delete it, and mdos makes a new one",
        )
    };
    token.map(|token| token.to_string()).ok_or_else(unfit)
}
