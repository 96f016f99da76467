//! `connector: llm`: its settings, and what it declares to the gate.

mod anthropic;
mod chat;
mod form;
mod openai;
pub(super) mod question;
mod run;

use std::time::Duration;

use mdos_ledger::Digest;
use mdos_ledger::event::Effect;
use mdos_workspace::ValueError;
use mdos_workspace::budget::Limit;
use mdos_workspace::built_in::{
    BuiltIn, Fault, Fields, Mismatch, Node, Placeholders, Profile, Templates, Text, UrlError, lacks_prompt,
    one_file_at_most, refuse_prompt, small_count, unfilled_prose,
};
use mdos_workspace::intent::{Context, Contract, Needs};
use mdos_workspace::manifest::Manifest;
use mdos_workspace::models::{self, Model};
use serde::{Deserialize, Serialize};

use super::{Connector, Ended, Findings, Work};

/// The default for `repairs` and `retries`.
const USUAL_TRIES: u32 = 2;

settings! {
    "model" => "An entry of `models` in mdos.yaml. Default: `default`, or the only one",
    "system" => "Standing instructions, before the prompt",
    "max_tokens" => "The longest answer",
    "temperature" => "From 0 to 2. Default: the model's own",
    "options" => "Further members of the request, which override the model's `options`",
    "repairs" => "Further rounds for an answer that breaks the schema. Default: 2",
    "retries" => "Further tries of a request that failed with a temporary error. Default: 2",
    "timeout" => "For one request. Default: the rest of `budget.time`",
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Llm {
    pub model: Model,
    pub system: Option<Text>,
    pub max_tokens: Option<u64>,
    pub repairs: u32,
    pub retries: u32,
    pub timeout: Option<Duration>,
}

impl Llm {
    /// With the default for every other setting.
    pub fn new(model: Model) -> Self {
        Self { model, system: None, max_tokens: None, repairs: USUAL_TRIES, retries: USUAL_TRIES, timeout: None }
    }
}

impl Connector for Llm {
    const NAME: &str = "llm";
    const SUMMARY: &str = "Asks a model, with the prose as the prompt";
    const SETTINGS: &[(&str, &str)] = SETTINGS;

    fn run(&self, work: &Work, findings: &mut Findings) -> Ended {
        run::run(self, work, findings)
    }

    fn read(with: &Node, context: &Context<'_>) -> Result<Self, Fault> {
        refuse_prompt(with)?;
        let fields = Fields::of(with, &KEYS)?;
        let model = models::choose(context.models, fields.read("model", Node::text)?);
        let mut model = model.map_err(|error| error.at(&fields.get("model").unwrap_or(with).span))?.clone();
        model.options.extend(fields.read("options", models::options)?.unwrap_or_default());
        let temperature = fields.read("temperature", |node| {
            let number = node.text()?.parse::<f64>().ok().filter(|number| (0.0..=2.0).contains(number));
            number.ok_or_else(|| node.fault("this is not a temperature", "give a number from 0 to 2"))
        })?;
        model.options.extend(temperature.map(|number| ("temperature".to_owned(), number.into())));
        Ok(Self {
            model,
            system: fields.read("system", |node| Text::read(node, Placeholders::Values))?,
            max_tokens: fields.read("max_tokens", |node| Limit::Tokens.read(node))?.map(|tokens| tokens.floor()),
            repairs: fields.read("repairs", small_count)?.unwrap_or(USUAL_TRIES),
            retries: fields.read("retries", small_count)?.unwrap_or(USUAL_TRIES),
            timeout: fields.read("timeout", Node::duration)?,
        })
    }
}

impl BuiltIn for Llm {
    /// The model's settings are not in the contract, so this digest is what ties an approval to them.
    fn manifest(&self, _own: &Needs) -> Result<Manifest, UrlError> {
        let mut manifest =
            Manifest { digest: Digest::of_json(&self.model), effect: Some(Effect::Read), ..Manifest::strictest() };
        manifest.needs.network.push(self.model.url.endpoint());
        manifest.needs.secrets.extend(self.model.key.clone());
        Ok(manifest)
    }

    fn profile(&self) -> Profile<'_> {
        Profile {
            only_asks_models: true,
            uses_listed_hosts_for_redirects: true,
            calls_model: true,
            model: Some(&self.model),
            ..Profile::default()
        }
    }

    fn templates(&mut self) -> Templates<'_> {
        Templates { texts: self.system.iter_mut().collect(), ..Templates::default() }
    }

    fn mismatch(&self, contract: &Contract) -> Option<Mismatch> {
        match &contract.outputs[..] {
            _ if !contract.needs.models.is_empty() => Some(Mismatch::new(
                "needs",
                "`llm` calls its model itself, so it has no use for the gateway",
                "remove `needs.models`, and name the entry as `with: {model: NAME}`",
            )),
            [] => Some(Mismatch::new("connector", "the model's answer has nowhere to go", "name one of `outputs`")),
            _ => one_file_at_most(contract, "the model's answer").or_else(|| lacks_prompt(contract)),
        }
    }

    fn warning(&self, contract: &Contract) -> Option<ValueError> {
        let is_unpriced = self.model.price.is_none() && contract.budget.get(Limit::Cost).is_some();
        let unpriced = || {
            ValueError::new(
                "`budget.cost` cannot be enforced for a model that has no `price`",
                "give it one in mdos.yaml",
            )
        };
        unfilled_prose(contract).or_else(|| is_unpriced.then(unpriced))
    }
}
