//! `models` in the settings. There is no default: no model is called unless one is named here.

use std::collections::BTreeMap;

use mdos_ledger::event::Amount;
use mdos_ledger::words;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::budget::Limit;
use crate::built_in::Address;
use crate::diagnostic::{Fault, ValueError, fault, suggest};
use crate::fields::{Fields, Keys};
use crate::intent::{Needs, is_variable_name};
use crate::yaml::Node;

pub(crate) const KEYS: Keys = Keys { known: &["api", "url", "model", "key", "price", "options"] };
/// Request members that `options` may not set, since parsing the response or enforcing a budget depends on them.
const OWN_OPTIONS: [&str; 7] = ["model", "messages", "system", "stream", "n", "max_tokens", "max_completion_tokens"];
const EXAMPLE: &str = r#"models: {default: {api: openai, url: "http://127.0.0.1:11434/v1", model: qwen3}}"#;

pub type Models = BTreeMap<String, Model>;

words! {
    Api {
        OpenAi = "openai",
        Anthropic = "anthropic",
        Gemini = "gemini",
    }
}

/// The environment variables from which the SDKs and agents of an API take their settings.
pub struct Variables {
    pub url: &'static str,
    pub key: &'static str,
    pub model: &'static str,
}

impl Api {
    pub fn variables(self) -> Variables {
        let (url, key, model) = match self {
            Self::OpenAi => ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_MODEL"),
            Self::Anthropic => ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_MODEL"),
            Self::Gemini => ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "GEMINI_MODEL"),
        };
        Variables { url, key, model }
    }

    /// Where its maker serves it.
    pub fn usual_url(self) -> &'static str {
        match self {
            Self::OpenAi => "https://api.openai.com/v1",
            Self::Anthropic => "https://api.anthropic.com",
            Self::Gemini => "https://generativelanguage.googleapis.com",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub api: Api,
    pub url: Address,
    pub model: String,
    /// The name of a secret.
    pub key: Option<String>,
    pub price: Option<Price>,
    pub options: Map<String, Json>,
}

/// The price of a million tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Price {
    pub input: Amount,
    pub output: Amount,
}

impl Model {
    /// The address of a route such as `/messages`. People write `url` with or without the version, or paste a whole route.
    pub fn address(&self, route: &str) -> Address {
        let mut address = self.url.clone();
        let target = &self.url.target;
        let (start, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        let pasted: &[_] = match self.api {
            Api::OpenAi => &["/chat/completions", "/responses"],
            Api::Anthropic => &["/messages"],
            Api::Gemini => &["/openai", "/models"],
        };
        let start = start.trim_end_matches('/');
        let start = pasted.iter().find_map(|route| start.strip_suffix(route)).unwrap_or(start);
        let version = match self.api {
            Api::OpenAi if start.is_empty() => "/v1",
            Api::Anthropic if !start.ends_with("/v1") => "/v1",
            Api::Gemini if !["/v1", "/v1beta", "/v1alpha"].iter().any(|end| start.ends_with(end)) => "/v1beta",
            _ => "",
        };
        address.target = format!("{start}{version}{route}{query}");
        address
    }

    pub fn is_free(&self) -> bool {
        self.price.is_some_and(|price| price.input.plus(price.output) == Amount::ZERO)
    }
}

pub(crate) fn read(node: &Node) -> Result<Models, Fault> {
    let entry = |(key, value): &(crate::yaml::Key, Node)| match value.verbatim() {
        Ok(_) => Err(fault(&key.span, "each model has a name, with its keys below", format!("write `{EXAMPLE}`"))),
        Err(_) => Ok((key.name.clone(), model(value)?)),
    };
    node.pairs()?.iter().map(entry).collect()
}

fn model(node: &Node) -> Result<Model, Fault> {
    let fields = Fields::of(node, &KEYS)?;
    let missing = |key: &str| node.fault(format!("this model has no `{key}`"), format!("write `{EXAMPLE}`"));
    let api = fields.read("api", |node| node.word(Api::WORDS))?.ok_or_else(|| missing("api"))?;
    Ok(Model {
        api,
        url: fields.read("url", address)?.or(Address::parse(api.usual_url()).ok()).ok_or_else(|| missing("url"))?,
        model: fields.read("model", Node::text)?.ok_or_else(|| missing("model"))?.to_owned(),
        key: fields.read("key", secret_name)?,
        price: fields.read("price", price)?,
        options: fields.read("options", options)?.unwrap_or_default(),
    })
}

/// The model called `name`. Without a name, the one called `default`, or the only one.
pub fn choose<'a>(models: &'a Models, name: Option<&str>) -> Result<&'a Model, ValueError> {
    let names: Vec<_> = models.keys().map(String::as_str).collect();
    let only = models.values().next().filter(|_| name.is_none() && models.len() == 1);
    models.get(name.unwrap_or("default")).or(only).ok_or_else(|| match name {
        _ if models.is_empty() => {
            ValueError::new("no model is configured".to_owned(), format!("add to mdos.yaml: `{EXAMPLE}`"))
        }
        Some(name) => {
            ValueError::new(format!("`{name}` is not among the `models` of mdos.yaml"), suggest(name, &names))
        }
        None => {
            ValueError::new("no model is the `default`".to_owned(), format!("choose one of `{}`", names.join("`, `")))
        }
    })
}

/// The entries that a job calls through the gateway. The job must not be granted their keys as well.
pub(crate) fn of_needs(models: &Models, needs: &Needs) -> Result<Models, ValueError> {
    let entry = |name: &String| {
        let model = choose(models, Some(name))?;
        let is_key = |secret: &&String| model.key.as_ref() == Some(secret) || *secret == model.api.variables().key;
        match needs.secrets.iter().find(is_key) {
            Some(secret) => Err(ValueError::new(
                format!("the job would hold `{secret}`, though it calls `{name}` through the gateway"),
                "remove it from `needs.secrets`; the job gets a placeholder key",
            )),
            None => Ok((name.clone(), model.clone())),
        }
    };
    needs.models.iter().map(entry).collect()
}

pub fn address(node: &Node) -> Result<Address, Fault> {
    Address::parse(node.text()?).map_err(|cause| node.fault(cause, "write one such as \"http://127.0.0.1:11434/v1\""))
}

pub fn secret_name(node: &Node) -> Result<String, Fault> {
    let name = node.text()?.trim_matches(['$', '{', '}']).trim_start_matches("secrets.");
    let unfit = || node.fault("`key` is the name of a secret, and not its value", "name one of `secrets`").private();
    let is_key = name.len() > 30 && name.contains(|c: char| c.is_ascii_lowercase());
    (is_variable_name(name) && !is_key).then(|| name.to_owned()).ok_or_else(unfit)
}

fn price(node: &Node) -> Result<Price, Fault> {
    let fix = "write `{input: 3, output: 15}`, for a million tokens, or `0`";
    if node.verbatim().is_ok() {
        let free = Limit::Cost.read(node).ok().filter(|price| *price == Amount::ZERO);
        return free
            .map(|free| Price { input: free, output: free })
            .ok_or_else(|| node.fault("this is one price", fix));
    }
    let fields = Fields::of(node, &Keys { known: &["input", "output"] })?;
    let of = |key| {
        fields.read(key, |node| Limit::Cost.read(node))?.ok_or_else(|| node.fault(format!("`{key}` is missing"), fix))
    };
    Ok(Price { input: of("input")?, output: of("output")? })
}

pub fn options(node: &Node) -> Result<Map<String, Json>, Fault> {
    let option = |(key, value): &(crate::yaml::Key, Node)| match key.name.as_str() {
        name if OWN_OPTIONS.contains(&name) => Err(fault(
            &key.span,
            format!("mdos sets `{name}` itself"),
            "remove it; an intent's `with` has `max_tokens`",
        )),
        name => Ok((name.to_owned(), value.to_json())),
    };
    node.pairs()?.iter().map(option).collect()
}
