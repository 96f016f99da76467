//! One thing that an operation needs, in the form in which rows are matched against it.

use std::fmt;

use mdos_ledger::{Endpoint, WorkPath, split_port};

use super::Capability;
use crate::glob::{Glob, GlobError, escape};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyRequest {
    pub capability: Capability,
    /// A name, a workspace path, for `read` and `write` a resolved absolute path, or for `network` `HOST/PORT`.
    pub scope: String,
    /// The request includes everything below `scope`.
    pub tree: bool,
}

/// The glob for a `network` scope. Scopes are modelled as paths, `HOST/PORT`, so the rules for folders apply to a host
/// and to the whole network.
pub(super) fn network_glob(text: &str) -> Result<Glob, GlobError> {
    let plain = Endpoint::new(text).map(|endpoint| PolicyRequest::network(&endpoint));
    let (host, port) = split_port(text);
    match plain {
        _ if matches!(text, "*" | "**" | "*:*") => Glob::new("**"),
        Ok(PolicyRequest { scope, tree, .. }) => Glob::new(&format!("{scope}{}", if tree { "/**" } else { "" })),
        Err(cause) if text.contains('/') || !text.contains(['*', '?', '[', '{']) => Err(GlobError::Unfit(cause)),
        Err(_) => Glob::new(&format!(
            "{}/{}",
            host.trim_end_matches('.').to_lowercase(),
            port.filter(|port| *port != "*").unwrap_or("**")
        )),
    }
}

impl PolicyRequest {
    pub fn new(capability: Capability, scope: impl ToString, tree: bool) -> Self {
        Self { capability, scope: scope.to_string(), tree }
    }

    pub fn network(endpoint: &Endpoint) -> Self {
        let host = if endpoint.is_anywhere() { "" } else { endpoint.host() };
        Self::new(
            Capability::Network,
            endpoint.port.map_or(host.to_owned(), |port| format!("{host}/{port}")),
            endpoint.port.is_none(),
        )
    }

    /// For `network`, the scope as it was written.
    fn endpoint(&self) -> Option<String> {
        (self.capability == Capability::Network).then(|| match self.scope.split_once('/') {
            Some((host, port)) if host.contains(':') => format!("[{host}]:{port}"),
            Some((host, port)) => format!("{host}:{port}"),
            None if self.scope.is_empty() => "*".to_owned(),
            None => self.scope.clone(),
        })
    }

    /// The narrowest row that allows the request, or with `widened`, a row that allows all that the glob matches.
    pub fn allowing_row(&self, source: &WorkPath, widened: Option<&Glob>) -> String {
        self.allowing_row_for(&escape(source.as_str()), widened)
    }

    /// The same for all the sources that a glob matches.
    pub fn allowing_row_for(&self, sources: &str, widened: Option<&Glob>) -> String {
        let cell = |glob: String| {
            let fence = if glob.contains('`') { "``" } else { "`" };
            format!("{fence}{}{fence}", glob.replace('|', "\\|"))
        };
        let scope = self.endpoint().unwrap_or_else(|| match (escape(&self.scope), self.tree) {
            (scope, true) if scope.is_empty() => "**".to_owned(),
            (scope, true) => format!("{}/**", scope.trim_end_matches('/')),
            (scope, false) => scope,
        });
        let scope = widened.filter(|glob| !glob.is_literal()).map_or(scope, |glob| glob.as_str().to_owned());
        format!("| allow | {} | {} | {} |", cell(sources.to_owned()), self.capability, cell(scope))
    }
}

impl fmt::Display for PolicyRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.scope.trim_end_matches('/'), self.endpoint()) {
            (_, Some(endpoint)) => write!(f, "network `{endpoint}`"),
            ("", _) if self.capability == Capability::Input => write!(f, "input of the whole workspace"),
            (scope, _) => write!(f, "{} `{scope}{}`", self.capability, if self.tree { "/" } else { "" }),
        }
    }
}
