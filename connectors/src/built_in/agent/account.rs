//! Parses what an agent reports about its own run: its last message, its error and its usage.

use std::collections::BTreeMap;

use super::Preset;
use mdos_ledger::disk;
use mdos_ledger::event::Usage;
use mdos_workspace::built_in::Secrets;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Number, Value as Json};

use crate::tokens::Tokens;
use crate::{Redactor, protocol};

#[derive(Default)]
pub struct AgentReport {
    pub reply: Option<String>,
    pub error: Option<String>,
    pub usage: Usage,
}

#[derive(Deserialize)]
struct AgentError {
    message: String,
}

/// If a preset's report cannot be parsed, there is no reply, and the job is judged by its other outputs.
pub fn read(preset: Option<Preset>, printed: &str, complained: &str, secrets: &Secrets) -> AgentReport {
    let account = preset.and_then(|preset| match preset {
        Preset::Claude => claude(printed),
        Preset::Codex => codex(printed),
        Preset::Gemini => gemini(printed).or_else(|| gemini(complained)),
    });
    let mut account = account.or_else(|| preset.is_none().then(|| any(printed, secrets))).unwrap_or_default();
    account.reply = account.reply.map(|reply| reply.trim().to_owned()).filter(|reply| !reply.is_empty());
    account
}

/// The JSON values that start a line, last first. Other text, such as warnings, is skipped.
fn values(printed: &str) -> impl Iterator<Item = Json> {
    let starts =
        printed.rmatch_indices(['{', '[']).map(|(at, _)| at).filter(|at| *at == 0 || printed[..*at].ends_with('\n'));
    // Parsing into `Json` applies serde_json's depth limit, which bounds how often any one byte is read.
    starts.filter_map(|at| serde_json::Deserializer::from_str(&printed[at..]).into_iter::<Json>().next()?.ok())
}

fn objects<T: DeserializeOwned>(printed: &str) -> impl Iterator<Item = T> {
    values(printed).filter(Json::is_object).filter_map(|object| serde_json::from_value(object).ok())
}

fn usage(tokens: Option<Tokens>, calls: Option<u64>, cost: Option<f64>) -> Usage {
    let input = tokens.map(|tokens| tokens.input);
    let output = tokens.map(|tokens| tokens.output);
    let counts = [("input_tokens", input), ("output_tokens", output), ("calls", calls)]
        .map(|(name, count)| (name, count.map(Number::from)));
    let cost = ("cost", cost.filter(|cost| *cost >= 0.0).and_then(Number::from_f64));
    counts.into_iter().chain([cost]).filter_map(|(name, figure)| Some((name.to_owned(), figure?))).collect()
}

fn sum(counts: impl IntoIterator<Item = Tokens>) -> Option<Tokens> {
    counts.into_iter().reduce(Tokens::plus)
}

fn claude(printed: &str) -> Option<AgentReport> {
    #[derive(Deserialize)]
    struct Ending {
        subtype: Option<String>,
        #[serde(default)]
        is_error: bool,
        result: Option<String>,
        stop_reason: Option<String>,
        num_turns: Option<u64>,
        total_cost_usd: Option<f64>,
        /// Only of the main conversation.
        #[serde(default)]
        usage: Json,
        /// By model, and with the subagents.
        #[serde(default, rename = "modelUsage")]
        model_usage: BTreeMap<String, ModelUsage>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct ModelUsage {
        input_tokens: u64,
        cache_read_input_tokens: u64,
        cache_creation_input_tokens: u64,
        output_tokens: u64,
    }
    // With `--verbose`, Claude Code prints an array of all its messages.
    let mut messages =
        values(printed).map(|value| value.as_array().and_then(|all| all.last()).cloned().unwrap_or(value));
    let ending: Ending = serde_json::from_value(messages.find(|message| message["type"] == "result")?).ok()?;
    let subtype = ending.subtype.filter(|subtype| subtype != "success");
    let broken_off = ending.stop_reason.filter(|reason| matches!(&**reason, "max_tokens" | "refusal"));
    let error = (ending.is_error || subtype.is_some()).then(|| ending.result.clone().or(subtype).unwrap_or_default());
    let of_models = sum(ending.model_usage.values().map(|model| Tokens {
        input: model
            .input_tokens
            .saturating_add(model.cache_read_input_tokens)
            .saturating_add(model.cache_creation_input_tokens),
        output: model.output_tokens,
    }));
    let tokens = of_models.into_iter().chain(Tokens::of_anthropic(&ending.usage)).reduce(Tokens::greatest);
    Some(AgentReport {
        error: error.or(broken_off.map(|reason| format!("its answer ended with `{reason}`"))),
        usage: usage(tokens, ending.num_turns, ending.total_cost_usd),
        reply: ending.result,
    })
}

fn codex(printed: &str) -> Option<AgentReport> {
    #[derive(Deserialize)]
    #[serde(tag = "type")]
    enum Event {
        #[serde(rename = "turn.completed")]
        Completed { usage: TokenCounts },
        #[serde(rename = "turn.failed")]
        Failed { error: AgentError },
        #[serde(rename = "item.completed")]
        Item { item: Item },
    }
    #[derive(Deserialize)]
    struct TokenCounts {
        input_tokens: u64,
        output_tokens: u64,
    }
    #[derive(Deserialize)]
    #[serde(tag = "type", rename_all = "snake_case")]
    enum Item {
        AgentMessage { text: String },
    }
    let mut account = None::<AgentReport>;
    let mut turns = Vec::new();
    for event in objects(printed) {
        let AgentReport { reply, error, .. } = account.get_or_insert_default();
        match event {
            Event::Completed { usage } => turns.push(Tokens { input: usage.input_tokens, output: usage.output_tokens }),
            Event::Failed { error: complaint } => drop(error.get_or_insert(complaint.message)),
            Event::Item { item: Item::AgentMessage { text } } => drop(reply.get_or_insert(text)),
        }
    }
    Some(AgentReport { usage: usage(sum(turns), None, None), ..account? })
}

fn gemini(printed: &str) -> Option<AgentReport> {
    #[derive(Deserialize)]
    struct Output {
        response: Option<String>,
        error: Option<AgentError>,
        stats: Option<Stats>,
    }
    #[derive(Deserialize)]
    struct Stats {
        models: BTreeMap<String, Model>,
    }
    #[derive(Deserialize)]
    struct Model {
        api: Option<Requests>,
        tokens: TokenCounts,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Requests {
        total_requests: u64,
    }
    #[derive(Deserialize)]
    struct TokenCounts {
        prompt: u64,
        total: u64,
    }
    let Output { response, error, stats } =
        objects::<Output>(printed).find(|output| output.response.is_some() || output.error.is_some())?;
    let models = stats.map(|stats| stats.models).unwrap_or_default();
    let tokens = sum(models.values().map(|model| Tokens {
        input: model.tokens.prompt,
        output: model.tokens.total.saturating_sub(model.tokens.prompt),
    }));
    let calls =
        models.values().filter_map(|model| Some(model.api.as_ref()?.total_requests)).reduce(u64::saturating_add);
    Some(AgentReport { reply: response, error: error.map(|error| error.message), usage: usage(tokens, calls, None) })
}

/// For an agent without a preset. Usage comes from `$MDOS_USAGE`, or else from the last printed JSON object that has a
/// `usage` member.
fn any(printed: &str, secrets: &Secrets) -> AgentReport {
    #[derive(Deserialize)]
    struct UsageReport {
        usage: Json,
    }
    let in_file = std::env::var_os("MDOS_USAGE").and_then(|path| disk::read(path.as_ref(), 1 << 16).ok());
    let bytes =
        in_file.or_else(|| objects::<UsageReport>(printed).next().map(|last| last.usage.to_string().into_bytes()));
    let usage =
        bytes.zip(Redactor::new(secrets).ok()).and_then(|(bytes, redactor)| protocol::parse_usage(&bytes, &redactor));
    AgentReport { reply: Some(printed.to_owned()), error: None, usage: usage.unwrap_or_default() }
}
