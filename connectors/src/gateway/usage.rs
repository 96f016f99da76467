//! Finds the token counts in an answer, or in the events of one that is streamed.

use serde_json::Value as Json;

use super::route::Route;
use crate::tokens::Tokens;

/// What an answer has said about its usage so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub tokens: Option<Tokens>,
    /// The counts are those of the whole answer. Anthropic's and Gemini's streams also carry running counts.
    pub is_final: bool,
    pub received_bytes: u64,
    /// How many of those bytes the model has written, as far as can be told.
    pub text_bytes: u64,
}

/// The length of the members in which the APIs put a model's text, reasoning and tool calls.
pub fn text_bytes(json: &Json) -> u64 {
    const NAMES: [&str; 8] =
        ["arguments", "content", "delta", "partial_json", "reasoning", "reasoning_content", "text", "thinking"];
    let of_member = |(name, value): (&String, &Json)| match value {
        Json::String(text) if NAMES.contains(&name.as_str()) => text.len() as u64,
        _ => text_bytes(value),
    };
    match json {
        Json::Array(items) => items.iter().map(text_bytes).sum(),
        Json::Object(members) => members.iter().map(of_member).sum(),
        _ => 0,
    }
}

impl Progress {
    /// `json` is a whole answer, or one event. Gemini's stream without `alt=sse` is one list of events.
    pub fn read(&mut self, route: &Route, json: &Json) {
        if let Some(events) = json.as_array() {
            return events.iter().for_each(|event| self.read(route, event));
        }
        let (tokens, is_final) = match route {
            Route::ChatCompletions | Route::Responses | Route::Compaction => {
                (Tokens::of_openai(&json["usage"]).or_else(|| Tokens::of_openai(&json["response"]["usage"])), true)
            }
            Route::Messages if json["type"] == "message_start" => {
                (Tokens::of_anthropic(&json["message"]["usage"]), false)
            }
            Route::Messages => (Tokens::of_anthropic(&json["usage"]), true),
            Route::Generate { is_streamed, .. } => {
                let is_blocked = json["promptFeedback"]["blockReason"].is_string();
                let has_ended = json["candidates"][0]["finishReason"].is_string();
                (Tokens::of_gemini(&json["usageMetadata"]), !is_streamed || is_blocked || has_ended)
            }
        };
        // Each count is cumulative, and a later event may leave out those that have not changed.
        self.tokens = self.tokens.into_iter().chain(tokens).reduce(Tokens::greatest);
        self.is_final |=
            is_final && (tokens.is_some() || matches!(route, Route::Generate { .. }) && self.tokens.is_some());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_api_is_counted_with_its_reasoning_and_its_cache() {
        let gemini = Route::Generate { model: "m".into(), is_streamed: true };
        let running =
            json!({"usageMetadata": {"promptTokenCount": 9, "toolUsePromptTokenCount": 1, "thoughtsTokenCount": 2}});
        let start =
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 1, "cache_read_input_tokens": 9}}});
        let steps = json!([{"input_tokens": 50, "output_tokens": 5}, {"input_tokens": 10, "output_tokens": 2}]);
        let cases = [
            (&Route::ChatCompletions, json!([{"usage": null}, {"choices": []}]), None, false),
            (
                &Route::ChatCompletions,
                json!({"usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 20}}),
                Some((10, 10)),
                true,
            ),
            (
                &Route::Responses,
                json!({"response": {"usage": {"input_tokens": 10, "output_tokens": 2}}}),
                Some((10, 2)),
                true,
            ),
            (&Route::Messages, json!([start]), Some((10, 0)), false),
            (&Route::Messages, json!([start, {"usage": {"output_tokens": 2}}]), Some((10, 2)), true),
            (
                &Route::Messages,
                json!({"usage": {"input_tokens": 10, "output_tokens": 2, "iterations": steps}}),
                Some((60, 7)),
                true,
            ),
            (&gemini, json!([running]), Some((10, 2)), false),
            (&gemini, json!([running, {"candidates": [{"finishReason": "STOP"}]}]), Some((10, 2)), true),
            (&gemini, json!({"candidates": [{"finishReason": "STOP"}]}), None, false),
        ];
        for (route, answer, counts, is_final) in cases {
            let mut progress = Progress::default();
            progress.read(route, &answer);
            let counted = progress.tokens.map(|tokens| (tokens.input, tokens.output));
            assert_eq!((counted, progress.is_final), (counts, is_final), "{answer}");
        }
    }
}
