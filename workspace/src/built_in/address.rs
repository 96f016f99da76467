//! A web address, in the parts that the gate and a request need.

use std::fmt;

use fluent_uri::{Uri, UriRef};
use mdos_ledger::Endpoint;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// Characters that occur in pasted URLs, but must be percent-encoded in a path or query.
#[rustfmt::skip]
const STRAY: &AsciiSet = &CONTROLS
    .add(b' ').add(b'"').add(b'<').add(b'>').add(b'[').add(b'\\').add(b']').add(b'^').add(b'`')
    .add(b'{').add(b'|').add(b'}');
const MAX_BYTES: usize = 60 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub is_secure: bool,
    /// With a port only if one was written.
    host: Endpoint,
    /// The path and the query.
    pub target: String,
}

fn tidy(target: &str) -> String {
    let target = target.split('#').next().unwrap_or_default();
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
    let parts = target.split('%').enumerate().map(|(index, part)| {
        let sign = [if is_escape(part) { "%" } else { "%25" }, ""][usize::from(index == 0)];
        format!("{sign}{}", utf8_percent_encode(part, STRAY))
    });
    parts.collect()
}

impl Address {
    /// An error never quotes `text`, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (is_secure, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("a web address starts with `https://` or `http://`"),
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("a name and a password do not belong in a web address");
        }
        let host = Endpoint::new(authority)?;
        let target = tidy(target);
        match target.len() {
            _ if host.is_anywhere() => Err("`*` is not a host"),
            MAX_BYTES.. => Err("a web address is at most 60 KiB long"),
            _ if target.starts_with('/') => Ok(Self { is_secure, host, target }),
            _ => Ok(Self { is_secure, host, target: format!("/{target}") }),
        }
    }

    /// Parses `start`, the known prefix of an address. `None` if the prefix ends before the host is complete.
    pub fn from_prefix(start: &str) -> Option<Result<Self, &'static str>> {
        start.split_once("://").filter(|(_, rest)| rest.contains(['/', '?', '#'])).map(|_| Self::parse(start))
    }

    pub fn endpoint(&self) -> Endpoint {
        self.host.on(self.host.port.unwrap_or(if self.is_secure { 443 } else { 80 }))
    }

    /// Port 443 of the same host, to which a plain HTTP site is likely to redirect. `None` for HTTPS or an explicit
    /// port.
    pub fn secured(&self) -> Option<Endpoint> {
        (!self.is_secure && self.host.port.is_none()).then(|| self.host.on(443))
    }

    pub fn shares_origin(&self, other: &Self) -> bool {
        (self.is_secure, self.endpoint()) == (other.is_secure, other.endpoint())
    }

    /// Where a `Location` header leads from here.
    pub fn join(&self, location: &str) -> Result<Self, &'static str> {
        let location = location.trim();
        let has_scheme = location.split(['/', '?', '#']).next().is_some_and(|first| first.contains(':'));
        if has_scheme {
            return Self::parse(location);
        } else if location.starts_with("//") {
            return Self::parse(&format!("{}:{location}", self.scheme()));
        }
        let base = Uri::parse(self.to_string()).ok();
        let relative = UriRef::parse(tidy(location)).ok();
        let joined = base.zip(relative).and_then(|(base, relative)| relative.resolve_against(&base).ok());
        Self::parse(joined.ok_or("it is not a web address")?.as_str())
    }

    fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    /// The scheme and host. Messages show only these, since the path and query often hold a token.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme(), self.host)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.target)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_location_is_resolved_as_rfc_3986_says() {
        let base = Address::parse("http://a/b/c/d;p?q").unwrap();
        for (location, joined) in [
            ("g", "http://a/b/c/g"),
            ("../../../g", "http://a/g"),
            ("?y", "http://a/b/c/d;p?y"),
            ("//g", "http://g/"),
            ("/ü x#s", "http://a/%C3%BC%20x"),
            ("HTTPS://[::1]:8/100%", "https://[::1]:8/100%25"),
        ] {
            assert_eq!(base.join(location).unwrap().to_string(), joined);
        }
        assert!(["file:///etc/passwd", "//me@g/", "http://g\\@a/"].iter().all(|location| base.join(location).is_err()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_path_stays_on_its_host_and_reads_back_the_same(path in "[ -~ü\n]{0,24}") {
            let address = Address::parse(&format!("https://a.example/{path}")).unwrap();
            prop_assert_eq!(address.origin(), "https://a.example");
            prop_assert!(Uri::parse(address.to_string()).is_ok());
            prop_assert_eq!(Address::parse(&address.to_string()).unwrap(), address);
        }
    }
}
