//! Follows redirects. Each one is checked against the grants, and sends no credentials to another origin.

use mdos_ledger::Endpoint;
use mdos_workspace::built_in::Address;

use super::{Answer, HttpRequest, Risk};
use crate::failure::Failure;

/// The headers that are kept on a redirect to another origin. Any other header could hold an API key.
const PUBLIC_HEADERS: [&str; 6] =
    ["accept", "accept-language", "content-type", "idempotency-key", "range", "user-agent"];

/// Whether `address` is granted. The proxy enforces the grants; checking here only gives a more helpful error.
pub(super) fn is_granted(address: &Address, hosts: Option<&[Endpoint]>) -> bool {
    hosts.is_none_or(|hosts| hosts.iter().any(|granted| granted.admits(&address.endpoint())))
}

impl HttpRequest {
    pub(super) fn follow(&mut self, answer: &Answer, hosts: Option<&[Endpoint]>) -> Result<(), Failure> {
        let refuse = |why: String| Failure::permanent(format!("{}, {why}", answer.summary()));
        let next = self.address.join(&answer.location().unwrap_or_default());
        let next = next.map_err(|cause| refuse(format!("and its redirect cannot be followed: {cause}")))?;
        let status = answer.status();
        let is_elsewhere = !next.shares_origin(&self.address);
        let why_not = if self.redirects == 0 {
            Some("and `redirects` allows no more".to_owned())
        } else if !is_granted(&next, hosts) {
            Some(format!("and {} is not in `needs.network`", next.endpoint()))
        } else if self.address.is_secure && !next.is_secure {
            Some("which has no TLS".to_owned())
        } else if matches!(status, 301 | 302) && (self.risk != Risk::None || self.method == "POST") {
            // A browser would go on with a GET, whose 200 from a login page would pass for success.
            Some(format!("which does not say that the {} worked; correct `url`, or `expect` that status", self.method))
        } else {
            (status != 303 && is_elsewhere && self.has_secret_body).then(|| "and the body holds a secret".to_owned())
        };
        if let Some(why_not) = why_not {
            return Err(refuse(format!("a redirect to {}, {why_not}", next.origin())));
        }
        if is_elsewhere {
            self.headers.retain(|(name, _)| PUBLIC_HEADERS.contains(&&*name.to_lowercase()));
        }
        if status == 303 && self.method != "HEAD" {
            self.method = "GET".into();
            self.body = None;
            self.has_secret_body = false;
            self.risk = Risk::None;
            self.headers.retain(|(name, _)| !name.to_lowercase().starts_with("content-"));
        }
        self.address = next;
        self.redirects -= 1;
        Ok(())
    }
}
