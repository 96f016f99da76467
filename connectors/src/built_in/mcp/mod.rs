//! `connector: mcp`: its settings, and what it declares to the gate.

mod content;
mod remote;
mod run;
pub(super) mod session;
mod stdio;

use std::time::Duration;

use mdos_ledger::event::Effect;
use mdos_workspace::built_in::{
    BuiltIn, Data, Fault, Fields, Mismatch, NamedFile, Node, Placeholders, Profile, Templates, UrlError, fixed,
    one_file_at_most, suggest,
};
use mdos_workspace::intent::{Context, Contract, Needs};
use mdos_workspace::manifest::Manifest;
use mdos_workspace::server::{Transport, tool_scope};
use serde::{Deserialize, Serialize};

use super::{Connector, Ended, Findings, Work};

/// For one message, in either direction.
const MAX_MESSAGE_BYTES: u64 = 32 << 20;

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
    pub reach: Transport,
    pub tool: Option<String>,
    pub arguments: Data,
    pub file: Option<NamedFile>,
    pub timeout: Option<Duration>,
    /// The server's manifest, with this tool's effect. Not serialized, since the connector process does not need it.
    #[serde(skip)]
    manifest: Option<Box<Manifest>>,
}

impl Connector for Mcp {
    const NAME: &str = "mcp";
    const SUMMARY: &str = "Calls a tool of an MCP server";
    const SETTINGS: &[(&str, &str)] = SETTINGS;

    fn run(&self, work: &Work, findings: &mut Findings) -> Ended {
        run::run(self, work, findings)
    }

    fn read(with: &Node, context: &Context<'_>) -> Result<Self, Fault> {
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
        // A server with a persistent `HOME` may store what it is sent, so that counts as a write.
        let effect =
            manifest.effect.or(manifest.needs.home.then_some(Effect::Write)).unwrap_or(manifest.needs.effect());
        let only_reads = tool.as_ref().is_none_or(|tool| server.read_only.iter().any(|glob| glob.matches(tool)));
        let effect = Some(if only_reads { effect.min(Effect::Read) } else { effect });
        let arguments =
            fields.read("arguments", |node| node.pairs().and_then(|_| Data::read(node, Placeholders::Both)))?;
        Ok(Self {
            server: name.to_owned(),
            reach: server.reach.clone(),
            tool,
            arguments: arguments.unwrap_or(Data::Map(Vec::new())),
            file: fields.read("file", NamedFile::read)?,
            timeout: fields.read("timeout", Node::duration)?,
            manifest: Some(Box::new(Manifest { effect, server: None, ..manifest.clone() })),
        })
    }
}

impl BuiltIn for Mcp {
    fn manifest(&self, _own: &Needs) -> Result<Manifest, UrlError> {
        Ok(self.manifest.as_deref().cloned().unwrap_or_else(Manifest::strictest))
    }

    fn profile(&self) -> Profile<'_> {
        let tool = self.tool.as_deref();
        Profile {
            is_free_offline: true,
            server: Some(&self.server),
            tool,
            scope: Some(tool_scope(&self.server, tool)),
            ..Profile::default()
        }
    }

    fn templates(&mut self) -> Templates<'_> {
        let inputs = self.file.iter_mut().filter_map(NamedFile::input).collect();
        Templates { texts: self.arguments.texts(), inputs, ..Templates::default() }
    }

    fn mismatch(&self, contract: &Contract) -> Option<Mismatch> {
        if contract.env.contains_key("PATH") {
            let cause = "an intent cannot change the `PATH` of a server";
            return Some(Mismatch::new("env", cause, "use `tools` in mdos.yaml"));
        }
        one_file_at_most(contract, "the tool's result")
    }
}
