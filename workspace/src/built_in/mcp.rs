//! `connector: mcp`

use std::time::Duration;

use mdos_ledger::event::Effect;
use serde::{Deserialize, Serialize};

use super::{Data, Misfit, Named, Parts, Takes, fixed, one_file_at_most, percent_encoded};
use crate::diagnostic::{Fault, suggest};
use crate::fields::Fields;
use crate::intent::{Context, Contract};
use crate::manifest::Manifest;
use crate::server::Reach;
use crate::yaml::Node;

/// In the place of a tool, for the list of them all.
const LISTING: &str = "(list)";

settings! {
    "server" => "The NAME of a `connectors/NAME.md` that says `mdos: mcp`",
    "tool" => "The tool to call. Without one, the output lists the server's tools",
    "arguments" => "Names and values",
    "file" => "A workspace file with a JSON object of arguments, under those of `arguments`",
    "timeout" => "For each answer of the server. Default: the rest of `budget.time`",
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mcp {
    pub server: String,
    pub reach: Reach,
    pub tool: Option<String>,
    pub arguments: Data,
    pub file: Option<Named>,
    pub timeout: Option<Duration>,
    /// The server's, with the effect of this tool. The process that calls it has no use for that.
    #[serde(skip)]
    manifest: Option<Box<Manifest>>,
}

impl Mcp {
    pub(super) fn read(with: &Node, context: &Context<'_>) -> Result<Self, Fault> {
        let fields = Fields::of(with, &KEYS)?;
        let node = fields.get("server");
        let node = node.ok_or_else(|| with.fault("`mcp` needs a server", "add `with: {server: NAME, tool: TOOL}`"))?;
        let name = node.text()?;
        let (manifest, server) = match context.manifests.get(name) {
            Some(Ok(manifest @ Manifest { server: Some(server), .. })) => (manifest, server),
            Some(Err(_)) => {
                return Err(
                    node.fault(format!("the server `{name}` is broken"), format!("correct connectors/{name}.md"))
                );
            }
            _ => {
                let is_server = |manifest: &Manifest| manifest.server.is_some();
                let servers = context.manifests.iter().filter(|(_, manifest)| manifest.as_ref().is_ok_and(is_server));
                let fix = match servers.map(|(name, _)| name.as_str()).collect::<Vec<_>>() {
                    names if names.is_empty() => format!("declare it in connectors/{name}.md, with `mdos: mcp`"),
                    names => suggest(name, &names),
                };
                return Err(node.fault(format!("unknown server `{name}`"), fix));
            }
        };
        let tool =
            fields.read("tool", |node| node.text().and_then(|_| fixed(node)))?.map(|tool| tool.trim().to_owned());
        if let Some(node) = fields.get("arguments").or(fields.get("file")).filter(|_| tool.is_none()) {
            return Err(node.fault("these are arguments for no tool", "add `tool`"));
        }
        // A server may keep all that it is told in a `HOME` that lasts.
        let effect =
            manifest.effect.or(manifest.needs.home.then_some(Effect::Write)).unwrap_or(manifest.needs.effect());
        let only_reads = tool.as_ref().is_none_or(|tool| server.read_only.iter().any(|glob| glob.matches(tool)));
        let effect = Some(if only_reads { effect.min(Effect::Read) } else { effect });
        let arguments = fields.read("arguments", |node| node.pairs().and_then(|_| Data::read(node, Takes::Both)))?;
        Ok(Self {
            server: name.to_owned(),
            reach: server.reach.clone(),
            tool,
            arguments: arguments.unwrap_or(Data::Map(Vec::new())),
            file: fields.read("file", Named::read)?,
            timeout: fields.read("timeout", Node::duration)?,
            manifest: Some(Box::new(Manifest { effect, server: None, ..manifest.clone() })),
        })
    }

    /// What policy rows are matched against. No name can pass for two parts of it, nor for a path.
    pub fn scope(&self) -> String {
        format!("mcp:{}:{}", self.server, self.tool.as_deref().map_or(LISTING.to_owned(), percent_encoded))
    }

    pub(super) fn parts(&mut self) -> Parts<'_> {
        let inputs = self.file.iter_mut().filter_map(Named::input).collect();
        Parts { texts: self.arguments.texts(), inputs, ..Parts::default() }
    }

    pub(super) fn manifest(&self) -> Manifest {
        self.manifest.as_deref().cloned().unwrap_or_else(|| Manifest::built_in(&()))
    }
}

/// The scope of a policy row, with the name of a tool in it spelt as a request spells that.
pub(crate) fn row_scope(scope: &str) -> String {
    let Some((server, tool)) = scope.strip_prefix("mcp:").and_then(|rest| rest.split_once(':')) else {
        return scope.to_owned();
    };
    let spell = |c: char| if "*?[]{},!\\".contains(c) { c.to_string() } else { percent_encoded(&c.to_string()) };
    format!("mcp:{server}:{}", if tool == LISTING { tool.to_owned() } else { tool.chars().map(spell).collect() })
}

pub(super) fn misfit(contract: &Contract) -> Option<Misfit> {
    let cause = || "an intent cannot choose where a server's program is sought".to_owned();
    let moves_path = contract.env.contains_key("PATH").then(|| ("env", cause(), "use `tools` in mdos.yaml"));
    moves_path.or_else(|| one_file_at_most(contract, "the tool's result"))
}
