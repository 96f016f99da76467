//! `connector: agent`: its settings, and what it declares to the gate.

mod account;
mod presets;
mod run;

use mdos_ledger::event::Effect;
use mdos_ledger::{WorkPath, words};
use mdos_workspace::ValueError;
use mdos_workspace::built_in::{
    Address, BuiltIn, Fault, Fields, Mismatch, Node, Profile, Templates, UrlError, fixed, lacks_prompt, path,
    refuse_prompt, unfilled_prose,
};
use mdos_workspace::intent::{Context, Contract, Needs};
use mdos_workspace::manifest::{self, Manifest};
use mdos_workspace::models::{self, Api, Model};
use serde::{Deserialize, Serialize};

use super::{Connector, Ended, Findings, Work};

settings! {
    "preset" => "`claude`, `codex` or `gemini`",
    "command" => "Any other agent, as a list; with a preset, the program in place of the usual one",
    "args" => "Further arguments",
    "model" => "For a preset: the model, by its maker's name for it. Default: the first of `needs.models`",
    "key" => "For a preset without `needs.models`: the secret that holds the API key",
    "url" => "For a preset without `needs.models`: the API, in place of its maker's",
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
    /// `url` is not the origin of any configured model, so requests to it cannot be assumed to be read-only.
    has_strange_url: bool,
    /// The entries of `models` that suit the preset.
    usable: Vec<String>,
}

impl Preset {
    fn read(node: &Node) -> Result<Self, Fault> {
        let products = [("claude-code", Self::Claude), ("codex-cli", Self::Codex), ("gemini-cli", Self::Gemini)];
        node.word(&products).or_else(|_| node.word(Self::WORDS))
    }

    fn api(self) -> Api {
        match self {
            Self::Claude => Api::Anthropic,
            Self::Codex => Api::OpenAi,
            Self::Gemini => Api::Gemini,
        }
    }
}

impl Agent {
    /// Whether a preset can use this entry of `models`.
    fn can_use(&self, name: &str, model: &Model) -> bool {
        self.preset.is_some_and(|preset| preset.api() == model.api)
            && self.model.as_ref().is_none_or(|wanted| wanted == name || *wanted == model.model)
    }

    fn lacks_model(&self, needed: &[String]) -> Option<Mismatch> {
        let preset =
            self.preset.filter(|_| !needed.is_empty() && !needed.iter().any(|name| self.usable.contains(name)))?;
        let model = self.model.as_ref().map(|model| format!(" and `model: {model}`")).unwrap_or_default();
        let cause =
            format!("`{preset}` needs an entry with `api: {}`{model}, and `needs.models` has none", preset.api());
        Some(Mismatch::new("needs", cause, "name such an entry, or change `with`"))
    }
}

impl Connector for Agent {
    const NAME: &str = "agent";
    const SUMMARY: &str = "Runs a coding agent in the stage";
    const SETTINGS: &[(&str, &str)] = SETTINGS;

    fn run(&self, work: &Work, findings: &mut Findings) -> Ended {
        run::run(self, work, findings)
    }

    fn read(with: &Node, context: &Context<'_>) -> Result<Self, Fault> {
        refuse_prompt(with)?;
        let fields = Fields::of(with, &KEYS)?;
        let preset = fields.read("preset", Preset::read)?;
        // No `${…}` in a command: a value could become an option, or code for `sh -c`. Values arrive as variables.
        let command = fields.read("command", |node| manifest::command(node, context.connectors, fixed))?;
        let command = command.or(preset.map(|preset| vec![preset.to_string()]));
        let command = command.ok_or_else(|| with.fault("`agent` needs a program", "add `with: {preset: claude}`"))?;
        let stray = ["model", "key", "url"].into_iter().find_map(|key| Some((key, fields.get(key)?)));
        if let Some((key, node)) = stray.filter(|_| preset.is_none()) {
            return Err(node.fault(format!("`{key}` means nothing without `preset`"), "use `args`, `env` and `needs`"));
        }
        let url = fields.read("url", models::address)?;
        let is_model = |url: &Address| context.models.values().any(|model| model.url.shares_origin(url));
        let mut agent = Self {
            usable: Vec::new(),
            has_strange_url: url.as_ref().is_some_and(|url| !is_model(url)),
            preset,
            command,
            args: fields.read("args", |node| node.each(fixed))?.unwrap_or_default(),
            model: fields.read("model", fixed)?,
            key: fields.read("key", models::secret_name)?,
            url,
            reply: fields.read("reply", path)?,
        };
        let usable = context.models.iter().filter(|(name, model)| agent.can_use(name, model));
        agent.usable = usable.map(|(name, _)| name.clone()).collect();
        Ok(agent)
    }
}

impl BuiltIn for Agent {
    fn profile(&self) -> Profile<'_> {
        Profile {
            only_asks_models: true,
            calls_model: true,
            edits_outputs: true,
            reply: self.reply.as_ref(),
            ..Profile::default()
        }
    }

    fn templates(&mut self) -> Templates<'_> {
        Templates { other_paths: self.reply.iter_mut().collect(), ..Templates::default() }
    }

    fn warning(&self, contract: &Contract) -> Option<ValueError> {
        let is_unused = !contract.needs.models.is_empty() && (self.key.is_some() || self.url.is_some());
        let unused = || ValueError::new("with `needs.models`, `key` and `url` are not used", "remove them from `with`");
        unfilled_prose(contract).or_else(|| is_unused.then(unused))
    }

    /// An agent changes only its stage, unless the intent's `needs` grant more.
    fn manifest(&self, own: &Needs) -> Result<Manifest, UrlError> {
        if !own.models.is_empty() {
            return Ok(Manifest { effect: Some(Effect::Read), command: self.command.clone(), ..Manifest::strictest() });
        }
        let api = self.url.clone().or_else(|| Address::parse(self.preset?.api().usual_url()).ok());
        let effect = api.as_ref().filter(|_| !self.has_strange_url).map(|_| Effect::Read);
        let command = self.command.clone();
        let mut manifest = Manifest { effect, command, ..Manifest::strictest() };
        manifest.needs.network.extend(api.map(|api| api.endpoint()));
        manifest.needs.secrets.extend(self.key.clone());
        Ok(manifest)
    }

    fn mismatch(&self, contract: &Contract) -> Option<Mismatch> {
        let is_output = |reply: &&WorkPath| contract.outputs.iter().any(|output| output.holds(reply));
        if contract.outputs.is_empty()
            && contract.edits.is_empty()
            && contract.repo.is_none()
            && contract.blocks.verify.is_none()
            && contract.trust_exit_code
        {
            Some(Mismatch::new(
                "verify",
                "mdos does not take an agent's own report as proof that it worked",
                "declare `outputs`, or add a `verify` block",
            ))
        } else if let Some(reply) = self.reply.as_ref().filter(|reply| !is_output(reply)) {
            Some(Mismatch::new("with", format!("the reply `{reply}` is not an output"), "add it to `outputs`"))
        } else {
            self.lacks_model(&contract.needs.models).or_else(|| lacks_prompt(contract))
        }
    }
}
