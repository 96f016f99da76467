//! The keys that are specific to a manifest with `mdos: mcp`: how to reach the server.

use serde::{Deserialize, Serialize};

use crate::built_in::{Placeholders, Text, percent_encoded, web};
use crate::diagnostic::{Fault, fault};
use crate::fields::{Fields, Keys};
use crate::glob::Glob;
use crate::intent::{Needs, is_variable_name};
use crate::settings::glob;
use crate::yaml::Node;

/// Stands in for the tool name in a request to list a server's tools.
const LISTING: &str = "(list)";

pub(crate) const KEYS: Keys =
    Keys { known: &["mdos", "command", "env", "url", "headers", "needs", "effect", "read_only", "basis", "sha256"] };

#[derive(Clone, Debug)]
pub struct Server {
    pub reach: Transport,
    /// The tools that the owner declares read-only. A server's own hints are not trusted.
    pub read_only: Vec<Glob>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Transport {
    /// The manifest has the command.
    Stdio {
        env: Vec<(String, Text)>,
    },
    Http {
        url: Text,
        headers: Vec<(String, Text)>,
    },
}

impl Server {
    /// Reads the server's keys, and adds its host and secrets to `needs`.
    pub(crate) fn read(fields: &Fields<'_>, anchor: &Node, needs: &mut Needs) -> Result<Self, Fault> {
        let fix = "add `command: [PROGRAM, …]`, or `url: \"https://…\"`";
        let (key, node) = fields.one_of(&["command", "url"])?.ok_or_else(|| anchor.fault("it names no server", fix))?;
        let strays: &[_] = if key == "url" { &["env", "sha256"] } else { &["headers"] };
        if let Some((stray, node)) = strays.iter().find_map(|stray| Some((stray, fields.get(stray)?))) {
            return Err(node.fault(format!("`{stray}` means nothing with `{key}`"), "remove it"));
        }
        let reach = if key == "url" {
            let url = web::url(node, Placeholders::Secrets)?;
            let address = web::host_of(&url, needs).map_err(|cause| node.fault(cause, "correct that"))?;
            needs.network.extend(address.map(|address| address.endpoint()));
            needs.secrets.extend(url.secrets().cloned());
            let headers = fields.read("headers", |node| web::headers(node, Placeholders::Secrets))?;
            Transport::Http { url, headers: headers.unwrap_or_default() }
        } else {
            Transport::Stdio { env: fields.read("env", env)?.unwrap_or_default() }
        };
        let (Transport::Http { headers: named, .. } | Transport::Stdio { env: named }) = &reach;
        needs.secrets.extend(named.iter().flat_map(|(_, text)| text.secrets()).cloned());
        Ok(Self { reach, read_only: fields.read("read_only", |node| node.each(glob))?.unwrap_or_default() })
    }
}

fn env(node: &Node) -> Result<Vec<(String, Text)>, Fault> {
    match node.pairs()?.iter().find(|(key, _)| !is_variable_name(&key.name) || key.name == "PATH") {
        Some((key, _)) if key.name == "PATH" => Err(fault(&key.span, "mdos sets `PATH` itself", "use `tools`")),
        Some((key, _)) => Err(fault(&key.span, "this cannot name a variable", "use letters, digits and `_`")),
        None => Text::read_map(node, Placeholders::Secrets),
    }
}

/// What `connector` rows are matched against for a tool. The tool's name is percent-encoded, so that a `:` or `/` in it
/// cannot act as a separator.
pub fn tool_scope(server: &str, tool: Option<&str>) -> String {
    format!("mcp:{server}:{}", tool.map_or(LISTING.to_owned(), percent_encoded))
}

/// The scope of a policy row, with any tool name in it encoded as [`tool_scope`] encodes it.
pub(crate) fn row_scope(scope: &str) -> String {
    let Some((server, tool)) = scope.strip_prefix("mcp:").and_then(|rest| rest.split_once(':')) else {
        return scope.to_owned();
    };
    let spell = |c: char| if "*?[]{},!\\".contains(c) { c.to_string() } else { percent_encoded(&c.to_string()) };
    format!("mcp:{server}:{}", if tool == LISTING { tool.to_owned() } else { tool.chars().map(spell).collect() })
}
