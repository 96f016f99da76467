//! Checks the body of a job's request, and rewrites it for the provider.

use std::collections::BTreeMap;

use mdos_workspace::models::Api;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value as Json};

use super::Provider;
use super::refusal::Refusal;
use super::route::Route;

/// Members with which the provider would answer later, ask another model, or reach other hosts.
const UNCOUNTED: [&str; 8] = [
    "background",
    "fallbacks",
    "mcp_servers",
    "models",
    "plugins",
    "prompt",
    "search_parameters",
    "web_search_options",
];
/// How the types of the tools that the job itself runs begin. Any other tool runs at the provider.
const OWN_TOOLS: [&str; 10] = [
    "apply_patch",
    "bash_",
    "computer",
    "custom",
    "function",
    "local_shell",
    "memory_",
    "namespace",
    "text_editor_",
    "tool_search",
];

/// Members that bring in a file, a picture or an earlier conversation, in the spelling of [`folded`].
const ATTACHMENTS: [&str; 10] = [
    "cachedcontent",
    "container",
    "conversation",
    "filedata",
    "fileid",
    "fileurl",
    "imageurl",
    "inlinedata",
    "previousresponseid",
    "source",
];

pub struct Call {
    pub route: Route,
    /// An index into the providers.
    pub provider: usize,
    pub body: Vec<u8>,
    /// The most tokens that the answer may have, if the request says.
    pub max_output: Option<u64>,
    /// The whole prompt is text in the request, so it has no more tokens than bytes.
    pub is_plain_text: bool,
    /// The gateway has asked for the chunk with the usage, and the job has not. A client may not expect it.
    pub hides_usage_chunk: bool,
}

/// The members of a request, each with its name as it was written. Their values stay as they are, since the order of
/// the properties in a schema matters to a model.
struct Members(BTreeMap<String, (String, Box<RawValue>)>);

/// Some servers ignore letter case in names, and Gemini's takes both `maxOutputTokens` and `max_output_tokens`.
fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "")
}

impl Members {
    fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let written: BTreeMap<String, Box<RawValue>> =
            serde_json::from_slice(body).map_err(|error| Refusal::NotJson(error.to_string()))?;
        let mut members = BTreeMap::new();
        for (name, value) in written {
            if !name.is_ascii() || members.insert(folded(&name), (name.clone(), value)).is_some() {
                return Err(Refusal::AmbiguousMember(name));
            }
        }
        Ok(Self(members))
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(&folded(name))?.1.get()).ok()
    }

    fn is_set(&self, name: &str) -> bool {
        self.0.get(&folded(name)).is_some_and(|(_, value)| !matches!(value.get(), "null" | "false" | "[]"))
    }

    fn set(&mut self, name: &str, value: &Json) {
        self.0.extend(to_raw_value(value).map(|value| (folded(name), (name.to_owned(), value))));
    }

    /// The schemas of tools are left aside, since their properties may have any name.
    fn has_attachment(&self) -> bool {
        let mut members = self.0.keys().filter(|name| *name != "tools");
        members.any(|name| self.get(name).is_none_or(|value| is_attachment(name, &value)))
    }

    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.0.values().cloned().collect::<BTreeMap<_, _>>()).unwrap_or_default()
    }
}

impl Call {
    pub fn read(route: Route, body: &[u8], providers: &[Provider]) -> Result<Self, Refusal> {
        let mut members = Members::parse(body)?;
        let asked = match &route {
            Route::Generate { model, .. } => model.clone(),
            _ => members.get("model").unwrap_or_default(),
        };
        let provider = choose(providers, route.api(), &asked)?;
        if let Some(name) = UNCOUNTED.into_iter().find(|name| members.is_set(name)) {
            return Err(Refusal::UncountedMember(name));
        }
        check_tools(&members, route.api())?;
        if route.api() == Api::Gemini {
            members.0.remove("model");
        } else {
            members.set("model", &providers[provider].model.model.as_str().into());
        }
        let mut hides_usage_chunk = false;
        if route == Route::ChatCompletions && members.is_set("stream") {
            let mut options: Map<_, _> = members.get("stream_options").unwrap_or_default();
            hides_usage_chunk = options.insert("include_usage".into(), true.into()) != Some(true.into());
            members.set("stream_options", &options.into());
        }
        let max_output = max_output(&members, &route);
        let is_plain_text = !members.has_attachment();
        Ok(Self { max_output, is_plain_text, body: members.to_bytes(), route, provider, hides_usage_chunk })
    }
}

/// A request names the model as the provider does, or by its entry in `models`.
fn choose(providers: &[Provider], api: Api, asked: &str) -> Result<usize, Refusal> {
    let find = |is_named: &dyn Fn(&Provider) -> bool| {
        providers.iter().position(|provider| provider.model.api == api && is_named(provider))
    };
    let by_model =
        find(&|provider| provider.model.model.trim_start_matches("models/") == asked.trim_start_matches("models/"));
    by_model.or_else(|| find(&|provider| provider.name == asked)).ok_or_else(|| {
        let granted = providers.iter().map(|Provider { model, .. }| format!("`{}` ({})", model.model, model.api));
        Refusal::OtherModel { asked: asked.to_owned(), granted: granted.collect::<Vec<_>>().join(", ") }
    })
}

fn check_tools(members: &Members, api: Api) -> Result<(), Refusal> {
    let tools: Option<Vec<Map<String, Json>>> =
        if members.is_set("tools") { members.get("tools") } else { Some(Vec::new()) };
    for tool in tools.ok_or_else(|| Refusal::NotJson("`tools` is not a list of objects".into()))? {
        let hosted = match api {
            Api::Gemini => tool.keys().map(String::as_str).find(|kind| folded(kind) != "functiondeclarations"),
            _ => tool.get("type").and_then(Json::as_str).filter(|kind| {
                let is_local_shell = *kind == "shell" && tool.get("environment").is_none_or(|at| at["type"] == "local");
                !is_local_shell && !OWN_TOOLS.iter().any(|own| kind.starts_with(own))
            }),
        };
        if let Some(kind) = hosted {
            return Err(Refusal::HostedTool(kind.to_owned()));
        }
    }
    Ok(())
}

fn is_attachment(name: &str, value: &Json) -> bool {
    match value {
        Json::Null => false,
        _ if ATTACHMENTS.contains(&folded(name).as_str()) => true,
        Json::Array(items) => items.iter().any(|item| is_attachment("", item)),
        Json::Object(members) => {
            // The Responses API takes an item that it has stored by its id alone.
            let is_reference = members.contains_key("id") && members.keys().all(|name| name == "id" || name == "type");
            is_reference || members.iter().any(|(name, value)| is_attachment(name, value))
        }
        _ => false,
    }
}

/// The longest answer, times the number of answers. Only the route's own members count, since a server ignores others.
fn max_output(members: &Members, route: &Route) -> Option<u64> {
    let nested = members.0.get("generationconfig").and_then(|(_, value)| Members::parse(value.get().as_bytes()).ok());
    let (settings, names): (_, &[&str]) = match route {
        Route::ChatCompletions => (members, &["max_tokens", "max_completion_tokens"]),
        Route::Responses => (members, &["max_output_tokens"]),
        Route::Messages => (members, &["max_tokens"]),
        Route::Generate { .. } => (nested.as_ref()?, &["maxOutputTokens", "max_output_tokens"]),
        Route::Compaction => return None,
    };
    let lengths = settings.0.values().filter(|(written, _)| names.contains(&written.as_str()));
    let length = lengths.filter_map(|(written, _)| settings.get::<u64>(written)).max().filter(|length| *length > 0)?;
    let answers = ["n", "candidate_count"].iter().filter_map(|name| settings.get::<u64>(name)).max();
    Some(length.saturating_mul(answers.unwrap_or(1).max(1)))
}
