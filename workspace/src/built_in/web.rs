//! Reads the addresses and headers that connectors and MCP manifests name.

use mdos_ledger::Endpoint;

use super::{Address, Placeholders, Secrets, Text};
use crate::diagnostic::{Fault, fault};
use crate::intent::{Needs, is_variable_name};
use crate::yaml::Node;

/// Headers that only mdos may set. They frame the HTTP message, or could send it to a site that the gate has not
/// checked.
const OWN_HEADERS: [&str; 5] = ["host", "content-length", "transfer-encoding", "connection", "upgrade"];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UrlError {
    #[error("its `url` cannot be used: {0}")]
    Invalid(&'static str),
    #[error("`{0}` cannot be part of the path of a `url`")]
    NotAPathPart(String),
    #[error("mdos cannot check the host of a `url` that is a secret, so `needs.network` must name it")]
    SecretHost,
    #[error("its `url` leads to {0}, which is not in `needs.network`")]
    UnlistedHost(Endpoint),
}

/// The address, of which only the scheme and host are reliable. `None` if the host is not known yet.
pub fn host_of(url: &Text, own: &Needs) -> Result<Option<Address>, UrlError> {
    let (start, is_whole) = url.url(&Secrets::new())?;
    let address = if is_whole { Some(Address::parse(&start)) } else { Address::from_prefix(&start) };
    if address.is_none() && url.is_filled() && !own.is_online() {
        return Err(UrlError::SecretHost);
    }
    address.transpose().map_err(UrlError::Invalid)
}

pub fn url(node: &Node, takes: Placeholders) -> Result<Text, Fault> {
    node.text()?;
    let url = Text::read(node, takes)?;
    let start = url.opening();
    let address = match start.contains("://") || start.is_empty() {
        true if !url.is_fixed() => Address::from_prefix(start),
        _ => Some(Address::parse(start)),
    };
    let fix = "write one such as \"https://example.org/path\", and any password under `basic_auth` or `headers`";
    address.transpose().map(|_| url).map_err(|cause| node.fault(cause, fix))
}

pub fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

pub fn headers(node: &Node, takes: Placeholders) -> Result<Vec<(String, Text)>, Fault> {
    for (key, value) in node.pairs()? {
        let last = value.verbatim().unwrap_or_default().split(' ').next_back().unwrap_or_default();
        if value.verbatim().is_ok_and(|text| text.contains("{{"))
            || last.strip_prefix('$').is_some_and(|name| is_variable_name(name) && name.len() > 2)
        {
            return Err(value.fault(
                "this would be sent as it is written, with nothing filled in",
                "for a secret, write `${secrets.NAME}`",
            ));
        } else if !is_token(&key.name) {
            return Err(fault(&key.span, "this cannot name a header", "use letters, digits and `-`"));
        } else if OWN_HEADERS.contains(&&*key.name.to_lowercase()) {
            return Err(fault(&key.span, format!("mdos sets `{}` itself", key.name), "remove it"));
        }
    }
    Text::read_map(node, takes)
}
