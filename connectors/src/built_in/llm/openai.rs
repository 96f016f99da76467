//! OpenAI's Chat Completions, which Ollama, llama.cpp and most gateways speak too.

use mdos_workspace::models::{Api, Model};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::chat::{End, Malformed, ModelResponse, parse};
use super::form::all_parts;
use super::question::{ModelMessage, Question, ToolUse};
use crate::tokens::Tokens;
use crate::web::{HttpRequest, error_message};

pub const LENGTH_KEY: &str = "max_completion_tokens";
pub const REASONING_KEY: &str = "reasoning_effort";
pub const OLDER_LENGTH_KEY: &str = "max_tokens";
/// The schema keywords that `strict` mode supports. With any other, the API rejects a strict request.
const STRICT_KEYWORDS: &str = "type properties required additionalProperties items enum const anyOf $defs $ref \
    description title pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems";

#[derive(Deserialize)]
struct Completion {
    choices: Vec<Choice>,
    #[serde(default)]
    usage: Json,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(default)]
    message: Json,
    finish_reason: Option<String>,
    /// OpenRouter puts here an error that came after the answer had begun.
    #[serde(default)]
    error: Json,
}

#[derive(Deserialize)]
struct Message {
    content: Option<Content>,
    refusal: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    /// Mistral's reasoning models send a part for the reasoning, and others for the text.
    Parts(Vec<Json>),
}

impl Content {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Parts(parts) => {
                parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
            }
        }
    }
}

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    id: String,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    /// Usually a string that contains JSON. Some servers send the JSON value itself.
    #[serde(default)]
    arguments: Json,
}

/// The name of the length parameter. OpenAI's newer models reject the old name, and some servers ignore the new one.
pub fn length_key(model: &Model) -> &'static str {
    let is_makers = [".openai.com", ".openai.azure.com"].iter().any(|end| model.url.endpoint().host().ends_with(end));
    if is_makers { LENGTH_KEY } else { OLDER_LENGTH_KEY }
}

pub fn request(
    model: &Model,
    key: Option<&String>,
    question: &Question,
    max_tokens: Option<(&str, u64)>,
) -> HttpRequest {
    let system = question.system.iter().map(|text| json!({"role": "system", "content": text}));
    let mut body = Json::from(model.options.clone());
    if question.turns_reasoning_off {
        body[REASONING_KEY] = "none".into();
    }
    body["model"] = model.model.as_str().into();
    body["stream"] = false.into();
    let result = |(id, text): &(String, String)| json!({"role": "tool", "tool_call_id": id, "content": text});
    body["messages"] = system.chain(question.messages(|all| all.iter().map(result).collect())).collect();
    if !question.tools.is_empty() {
        let functions = question
            .tools
            .iter()
            .map(|tool| json!({"name": tool.name, "description": tool.description, "parameters": tool.schema}));
        body["tools"] = functions.map(|function| json!({"type": "function", "function": function})).collect();
    }
    max_tokens.into_iter().for_each(|(key, tokens)| body[key] = tokens.into());
    if let Some(schema) = &question.schema {
        let format = json!({"name": "output", "schema": schema, "strict": is_strict(schema)});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    // Google serves Chat Completions beside its own API.
    let route = if model.api == Api::Gemini { "/openai/chat/completions" } else { "/chat/completions" };
    let mut request = HttpRequest::json(model.address(route), &body);
    key.inspect(|key| request.offer("Authorization", format!("Bearer {key}")));
    request
}

fn is_strict(schema: &Json) -> bool {
    all_parts(&mut schema.clone(), &mut |part| {
        let is_required =
            |name: &String| part.get("required").and_then(Json::as_array).is_some_and(|all| all.contains(&json!(name)));
        let is_closed = part.get("additionalProperties") == Some(&json!(false))
            && part.get("properties").and_then(Json::as_object).is_some_and(|all| all.keys().all(is_required));
        part.keys().all(|key| STRICT_KEYWORDS.split(' ').any(|known| known == key))
            && (is_closed || !super::form::is_of_type(part, "object"))
    })
}

pub fn parse_response(body: &[u8]) -> Result<ModelResponse, Malformed> {
    let Completion { choices, usage } = parse(body)?;
    let Choice { mut message, finish_reason, error } = choices.into_iter().next().ok_or(Malformed::NoChoices)?;
    if let Some(words) = error_message(&error) {
        return Err(Malformed::ServerError(words.to_owned()));
    }
    let Message { content, refusal, tool_calls } = Message::deserialize(&message).map_err(Malformed::Json)?;
    let content = content.map(Content::into_text);
    let used = |Call { id, function: Function { name, arguments } }| {
        let parsed = arguments
            .as_str()
            .and_then(|text| serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }).ok());
        ToolUse { id, name, arguments: parsed.unwrap_or(arguments) }
    };
    let uses: Vec<_> = tool_calls.into_iter().flatten().map(used).collect();
    let end = match (refusal.filter(|words| !words.is_empty()), finish_reason.as_deref()) {
        (Some(words), _) => End::Refused(words),
        (_, Some("stop" | "eos")) => End::Whole,
        (_, Some("tool_calls")) if !uses.is_empty() => End::Whole,
        (_, Some("length")) => End::CutOff,
        (_, Some("content_filter")) => End::Refused("a content filter stopped it".into()),
        (_, other) => End::Other(other.unwrap_or("no reason").into()),
    };
    if uses.is_empty() || !message.is_object() {
        message = json!({"content": content});
    }
    message["role"] = "assistant".into();
    let tokens = Tokens::of_openai(&usage);
    Ok(ModelResponse { said: ModelMessage { text: content.unwrap_or_default(), uses, message }, end, tokens })
}
