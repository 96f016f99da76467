//! Anthropic's Messages API.

use mdos_workspace::models::Model;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::chat::{End, Malformed, ModelResponse, parse};
use super::form::{all_parts, is_of_type};
use super::question::{ModelMessage, Question, ToolUse};
use crate::tokens::Tokens;
use crate::web::HttpRequest;

const VERSION: &str = "2023-06-01";
/// The schema keywords that the API's structured output can enforce. mdos checks the rest afterwards.
const KEYWORDS: &str = "type properties required items enum const anyOf allOf $defs definitions $ref description title";

#[derive(Deserialize)]
struct Message {
    content: Vec<Json>,
    stop_reason: Option<String>,
    #[serde(default)]
    usage: Json,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    ToolUse {
        id: String,
        name: String,
        input: Json,
    },
    #[serde(other)]
    Other,
}

pub fn request(model: &Model, key: Option<&String>, question: &Question, max_tokens: Option<u64>) -> HttpRequest {
    let mut body = Json::from(model.options.clone());
    body["model"] = model.model.as_str().into();
    body["max_tokens"] = max_tokens.into();
    let result = |(id, text): &(String, String)| json!({"type": "tool_result", "tool_use_id": id, "content": text});
    let results =
        |all: &[(String, String)]| vec![json!({"role": "user", "content": all.iter().map(result).collect::<Json>()})];
    body["messages"] = question.messages(results).collect();
    if !question.tools.is_empty() {
        let tools = question.tools.iter();
        body["tools"] = tools
            .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}))
            .collect();
    }
    if let Some(system) = &question.system {
        body["system"] = system.as_str().into();
    }
    if let Some(schema) = question.schema.as_ref().and_then(narrowed) {
        let mut config = body["output_config"].as_object().cloned().unwrap_or_default();
        config.insert("format".into(), json!({"type": "json_schema", "schema": schema}));
        body["output_config"] = config.into();
    }
    let mut request = HttpRequest::json(model.address("/messages"), &body);
    request.offer("anthropic-version", VERSION);
    key.inspect(|key| request.offer("x-api-key", *key));
    request
}

/// Reduces `schema` to what the API accepts: known keywords, and objects with no additional properties. `None` if the
/// result would reject what `schema` requires.
fn narrowed(schema: &Json) -> Option<Json> {
    let mut schema = schema.clone();
    let fits = all_parts(&mut schema, &mut |part| {
        part.retain(|key, _| KEYWORDS.split(' ').any(|known| known == key));
        if !is_of_type(part, "object") {
            return ["type", "enum", "const", "anyOf", "allOf", "$ref"].iter().any(|key| part.contains_key(*key));
        }
        part.insert("additionalProperties".into(), false.into());
        let mut required = part.get("required").and_then(Json::as_array).into_iter().flatten().filter_map(Json::as_str);
        part.get("properties").is_some_and(|properties| required.all(|name| properties.get(name).is_some()))
    });
    fits.then_some(schema)
}

pub fn parse_response(body: &[u8]) -> Result<ModelResponse, Malformed> {
    let Message { content, stop_reason, usage } = parse(body)?;
    let mut text = String::new();
    let mut uses = Vec::new();
    for block in &content {
        match Block::deserialize(block).map_err(Malformed::Json)? {
            Block::Text { text: part } => text += &part,
            Block::ToolUse { id, name, input } => uses.push(ToolUse { id, name, arguments: input }),
            Block::Other => {}
        }
    }
    let end = match stop_reason.as_deref() {
        Some("end_turn" | "stop_sequence") => End::Whole,
        Some("tool_use") if !uses.is_empty() => End::Whole,
        Some("max_tokens" | "model_context_window_exceeded") => End::CutOff,
        Some("refusal") => End::Refused(if text.is_empty() { "it gave no reason".into() } else { text.clone() }),
        other => End::Other(other.unwrap_or("no reason").into()),
    };
    let message = json!({"role": "assistant", "content": if uses.is_empty() { json!(text) } else { json!(content) }});
    Ok(ModelResponse { said: ModelMessage { text, uses, message }, end, tokens: Tokens::of_anthropic(&usage) })
}
