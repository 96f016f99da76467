//! `connector: agent`

use mdos_ledger::event::{Basis, Effect};
use mdos_ledger::{WorkPath, words};
use serde::{Deserialize, Serialize};

use super::llm::{lacks_prompt, refuse_prompt};
use super::{Address, Misfit, fixed, path};
use crate::diagnostic::Fault;
use crate::fields::Fields;
use crate::intent::{Context, Contract};
use crate::manifest::{self, Manifest};
use crate::models;
use crate::yaml::Node;

settings! {
    "preset" => "`claude`, `codex` or `gemini`",
    "command" => "Any other agent, as a list; with a preset, the program in place of the usual one",
    "args" => "Further arguments",
    "model" => "For a preset: the model, by its maker's name for it",
    "key" => "For a preset: the secret that holds the API key",
    "url" => "For a preset: the API, in place of its maker's",
    "reply" => "The output that gets the agent's last message",
}

words! {
    Preset {
        Claude = "claude",
        Codex = "codex",
        Gemini = "gemini",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub preset: Option<Preset>,
    command: Vec<String>,
    pub args: Vec<String>,
    pub model: Option<String>,
    pub key: Option<String>,
    pub url: Option<Address>,
    pub reply: Option<WorkPath>,
    /// Its `url` is that of no configured model, so who knows what can be done there.
    has_strange_url: bool,
}

impl Preset {
    fn read(node: &Node) -> Result<Self, Fault> {
        let products = [("claude-code", Self::Claude), ("codex-cli", Self::Codex), ("gemini-cli", Self::Gemini)];
        node.word(&products).or_else(|_| node.word(Self::WORDS))
    }

    fn api(self) -> &'static str {
        match self {
            Self::Claude => "https://api.anthropic.com",
            Self::Codex => "https://api.openai.com",
            Self::Gemini => "https://generativelanguage.googleapis.com",
        }
    }
}

impl Agent {
    pub(super) fn read(with: &Node, context: &Context<'_>) -> Result<Self, Fault> {
        refuse_prompt(with)?;
        let fields = Fields::of(with, &KEYS)?;
        let preset = fields.read("preset", Preset::read)?;
        // A value in a command could become an option, or code for `sh -c`. It arrives as a variable instead.
        let command = fields.read("command", |node| manifest::command(node, context.connectors, fixed))?;
        let command = command.or(preset.map(|preset| vec![preset.to_string()]));
        let command = command.ok_or_else(|| with.fault("`agent` needs a program", "add `with: {preset: claude}`"))?;
        let stray = ["model", "key", "url"].into_iter().find_map(|key| Some((key, fields.get(key)?)));
        if let Some((key, node)) = stray.filter(|_| preset.is_none()) {
            return Err(node.fault(format!("`{key}` means nothing without `preset`"), "use `args`, `env` and `needs`"));
        }
        let url = fields.read("url", models::address)?;
        let is_model = |url: &Address| context.models.values().any(|model| model.url.shares_origin(url));
        Ok(Self {
            has_strange_url: url.as_ref().is_some_and(|url| !is_model(url)),
            preset,
            command,
            args: fields.read("args", |node| node.each(fixed))?.unwrap_or_default(),
            model: fields.read("model", fixed)?,
            key: fields.read("key", models::secret_name)?,
            url,
            reply: fields.read("reply", path)?,
        })
    }

    /// All that it changes is in its stage, unless the intent needs more.
    pub(super) fn manifest(&self) -> Manifest {
        let api = self.url.clone().or_else(|| Address::parse(self.preset?.api()).ok());
        let (effect, command) =
            (api.as_ref().filter(|_| !self.has_strange_url).map(|_| Effect::Read), self.command.clone());
        let mut manifest = Manifest { effect, command, basis: Basis::Inferred, ..Manifest::built_in(&()) };
        manifest.needs.network.extend(api.map(|api| api.endpoint()));
        manifest.needs.secrets.extend(self.key.clone());
        manifest
    }

    pub(super) fn misfit(&self, contract: &Contract) -> Option<Misfit> {
        let is_output = |reply: &&WorkPath| contract.outputs.iter().any(|output| output.holds(reply));
        if contract.outputs.is_empty() && contract.blocks.verify.is_none() && contract.trust_exit_code {
            Some(("verify", "an agent's word is no evidence".into(), "declare `outputs`, or add a `verify` block"))
        } else if let Some(reply) = self.reply.as_ref().filter(|reply| !is_output(reply)) {
            Some(("with", format!("the reply `{reply}` is not an output"), "add it to `outputs`"))
        } else {
            lacks_prompt(contract)
        }
    }
}
