//! `connector: llm`

use std::time::Duration;

use mdos_ledger::event::{Basis, Effect};
use serde::{Deserialize, Serialize};

use super::{Misfit, Takes, Text, one_file_at_most, times};
use crate::budget::Limit;
use crate::diagnostic::Fault;
use crate::fields::Fields;
use crate::intent::{Context, Contract};
use crate::manifest::Manifest;
use crate::models::{self, Model};
use crate::yaml::Node;

settings! {
    "model" => "An entry of `models` in mdos.yaml. Default: `default`, or the only one",
    "system" => "Standing instructions, before the prompt",
    "max_tokens" => "The longest answer",
    "temperature" => "From 0 to 2. Default: the model's own",
    "options" => "Further members of the request, over those of the model",
    "repairs" => "Further rounds for an answer that breaks the schema. Default: 2",
    "retries" => "Further tries of a request that met a passing fault. Default: 2",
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
    pub(super) fn read(with: &Node, context: &Context<'_>) -> Result<Self, Fault> {
        refuse_prompt(with)?;
        let fields = Fields::of(with, &KEYS)?;
        let model = models::choose(context.models, fields.read("model", Node::text)?);
        let mut model = model.map_err(|(cause, fix)| fields.get("model").unwrap_or(with).fault(cause, fix))?.clone();
        model.options.extend(fields.read("options", models::options)?.unwrap_or_default());
        let temperature = fields.read("temperature", |node| {
            let number = node.text()?.parse::<f64>().ok().filter(|number| (0.0..=2.0).contains(number));
            number.ok_or_else(|| node.fault("this is not a temperature", "give a number from 0 to 2"))
        })?;
        model.options.extend(temperature.map(|number| ("temperature".to_owned(), number.into())));
        Ok(Self {
            model,
            system: fields.read("system", |node| Text::read(node, Takes::Values))?,
            max_tokens: fields.read("max_tokens", |node| Limit::Tokens.read(node))?.map(|tokens| tokens.floor()),
            repairs: fields.read("repairs", times)?.unwrap_or(2),
            retries: fields.read("retries", times)?.unwrap_or(2),
            timeout: fields.read("timeout", Node::duration)?,
        })
    }

    pub(super) fn manifest(&self) -> Manifest {
        let (effect, basis) = (Some(Effect::Read), Basis::Inferred);
        let mut manifest = Manifest { effect, basis, ..Manifest::built_in(&self.model) };
        manifest.needs.network.push(self.model.url.endpoint());
        manifest.needs.secrets.extend(self.model.key.clone());
        manifest
    }
}

pub(super) fn misfit(contract: &Contract) -> Option<Misfit> {
    match &contract.outputs[..] {
        [] => Some(("connector", "the model's answer has nowhere to go".into(), "name one of `outputs`")),
        _ => one_file_at_most(contract, "the model's answer").or_else(|| lacks_prompt(contract)),
    }
}

pub(super) fn lacks_prompt(contract: &Contract) -> Option<Misfit> {
    let cause = || "the prose is the prompt, and there is none".to_owned();
    contract.text.is_empty().then(|| ("connector", cause(), "write what is wanted below the front matter"))
}

pub(super) fn refuse_prompt(with: &Node) -> Result<(), Fault> {
    let given = with.pairs()?.iter().find(|(key, _)| key.name.eq_ignore_ascii_case("prompt"));
    given.map_or(Ok(()), |(_, node)| Err(node.fault("the prose is the prompt", "write this below the front matter")))
}
