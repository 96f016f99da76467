//! A host and port in canonical form, so that a grant, a policy row and a connection can be compared.

use std::fmt;
use std::net::IpAddr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

const ANYWHERE: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    /// A name in lower case, an address without brackets, or `*`.
    host: String,
    /// `None` for any.
    pub port: Option<u16>,
}

/// The host and the port of `host`, `host:port`, `[v6]` or `[v6]:port`.
pub fn split_port(text: &str) -> (&str, Option<&str>) {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    };
    (
        host.strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
            .filter(|host| host.contains(':'))
            .unwrap_or(host),
        port,
    )
}

impl Endpoint {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        if text.contains('/') || text.contains('@') {
            return Err("this is a web address, and only its host counts");
        }
        let (host, port) = split_port(text);
        let port = port
            .map(|port| port.parse().ok().filter(|port| *port > 0).ok_or("a port is from 1 to 65535"))
            .transpose()?;
        let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // A resolver reads `127.1` and `0x7f.1` as addresses, which a policy row for `127.0.0.1` would not match.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        let host = match name.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().to_string(),
            Err(_) if text == ANYWHERE || name.len() <= 253 && name.split('.').all(is_label) && !is_numeric => name,
            Err(_) => return Err("this is not a host name in ASCII, nor an address"),
        };
        Ok(Self { host, port })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Whether this is `*`, which means any host.
    pub fn is_anywhere(&self) -> bool {
        self.host == ANYWHERE
    }

    pub fn on(&self, port: u16) -> Self {
        Self { port: Some(port), ..self.clone() }
    }

    pub fn admits(&self, other: &Self) -> bool {
        self.host == other.host && self.port.is_none_or(|port| Some(port) == other.port)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') { write!(f, "[{}]", self.host) } else { f.write_str(&self.host) }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::new(&text)
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}
