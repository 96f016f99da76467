//! Each maker's real program, in the sandbox, against a mock of its API. The mock's model has one command run, and
//! then says that it is done.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{SECRET, online};
use crate::harness::Root;
use crate::mock::{Answer, Mock, ModelResponse};
use crate::peers::{self, lacks_peer};

const COMMAND: &str = "echo made > out/a";

/// What a mock's model does in one turn. Each turn takes 110 tokens.
pub enum Turn {
    Says,
    /// Calls the tool with this name and these arguments.
    Uses(&'static str, Value),
}

/// Has `command` run once, or with `loops` for ever.
pub fn runs(heard: &ModelResponse, command: &str, loops: bool) -> Answer {
    let has_run = ["\"tool_result\"", "function_call_output", "\"functionResponse\""]
        .iter()
        .any(|sign| heard.body.contains(sign));
    let tools = [("Bash", "command"), ("exec_command", "cmd"), ("run_shell_command", "command")];
    match tools.into_iter().find(|(name, _)| heard.body.contains(&format!("\"name\":\"{name}\""))) {
        Some((name, key)) if loops || !has_run => answer(heard, Turn::Uses(name, json!({key: command}))),
        _ => answer(heard, Turn::Says),
    }
}

/// A streamed answer, in the API of the request.
pub fn answer(heard: &ModelResponse, turn: Turn) -> Answer {
    static IDS: AtomicUsize = AtomicUsize::new(0);
    let id = IDS.fetch_add(1, Ordering::Relaxed);
    match &heard.line {
        // Codex asks for a WebSocket first.
        line if !line.starts_with("POST") => Answer::status(426, ""),
        line if line.contains("/messages") => anthropic(heard, turn, id),
        line if line.contains("/responses") => openai(turn, id),
        _ => gemini(turn),
    }
}

fn anthropic(heard: &ModelResponse, turn: Turn, id: usize) -> Answer {
    let (block, delta, end) = match turn {
        Turn::Says => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": "All done"}), "end_turn")
        }
        Turn::Uses(name, input) => (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
    };
    let usage = json!({"input_tokens": 60, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": heard.json()["model"],
        "content": [], "usage": usage,
    });
    Answer::events(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": end}, "usage": {"output_tokens": 10}}),
        json!({"type": "message_stop"}),
    ])
}

fn openai(turn: Turn, id: usize) -> Answer {
    let item = match turn {
        Turn::Says => {
            json!({"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "All done"}]})
        }
        Turn::Uses(name, input) => {
            let (namespace, name) =
                name.rsplit_once('.').map_or((None, name), |(namespace, name)| (Some(namespace), name));
            json!({
                "type": "function_call", "call_id": format!("c{id}"), "namespace": namespace, "name": name,
                "arguments": input.to_string(),
            })
        }
    };
    let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110});
    Answer::events(&[
        json!({"type": "response.created", "response": {"id": "r"}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
    ])
}

fn gemini(turn: Turn) -> Answer {
    let part = match turn {
        Turn::Says => json!({"text": "All done"}),
        Turn::Uses(name, input) => json!({"functionCall": {"name": name, "args": input}}),
    };
    let usage =
        json!({"promptTokenCount": 100, "candidatesTokenCount": 4, "thoughtsTokenCount": 6, "totalTokenCount": 110});
    Answer::events(&[
        json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}], "usageMetadata": usage}),
    ])
}

fn with_preset(preset: &str, model: &str, mock: &Mock) -> Root {
    let root = online(&format!(
        "{}models: {{gateway: {{api: openai, url: '{}', model: m}}}}",
        peers::tools("agents"),
        mock.url()
    ));
    let with = format!("{{preset: {preset}, model: {model}, key: KEY, url: '{}', reply: out/reply.md}}", mock.url());
    let keys = format!("connector: agent\nwith: {with}\noutputs: [out/a, out/reply.md]\nbudget: {{time: 2m, cost: 1}}");
    root.intent("a", &keys, &format!("Make the file. {}The end.", "word ".repeat(40 << 10)));
    root
}

/// Returns the usage that reached the ledger.
fn works(preset: &str, model: &str) -> Value {
    let mock = Mock::serve(|heard, _| runs(heard, COMMAND, false));
    let root = with_preset(preset, model, &mock);
    root.cycle().exits(0);
    assert_eq!((&*root.read("workspace/out/a"), &*root.read("workspace/out/reply.md")), ("made\n", "All done\n"));
    let heard = mock.heard().pop().unwrap();
    assert!(heard.body.contains("word The end.") && heard.headers.values().any(|value| value.contains(SECRET)));
    assert!(heard.body.contains(model) || heard.line.contains(model));
    root.hides_the_secret();
    let committed = root.last("operation.committed");
    assert_eq!(
        json!([committed["spent"]["tokens"]["amount"], root.last("operation.started")["effect"]]),
        json!([220, "read"])
    );

    let refusing = Mock::script([Answer::status(
        400,
        json!({"error": {"type": "invalid_request_error", "code": 400, "message": "out of paper"}}),
    )]);
    with_preset(preset, model, &refusing).cycle().exits(1).says("failed").says("out of paper");
    committed["usage"].clone()
}

#[test]
fn claude_code() {
    if !lacks_peer("agents") {
        assert!(works("claude", "claude-sonnet-5-6")["cost"].as_f64() > Some(0.0));
    }
}

#[test]
fn codex() {
    if !lacks_peer("agents") {
        assert_eq!(works("codex", "some-model")["input_tokens"], 200);
    }
}

#[test]
fn gemini_cli() {
    if !lacks_peer("agents") {
        assert_eq!(works("gemini", "gemini-2.5-pro")["calls"], 2);
    }
}

#[test]
fn the_example() {
    if lacks_peer("agents") {
        return;
    }
    let root = Root::example("agent");
    let mock = Mock::serve(|heard, _| runs(heard, COMMAND, false));
    let settings = root.read("mdos.yaml").replace("tools:", "# tools:") + &peers::tools("agents");
    root.write("mdos.yaml", settings)
        .write("~/.config/mdos/anthropic", SECRET)
        .mdos("check")
        .exits(0)
        .says("0 warnings");
    root.write(
        "mdos.yaml",
        root.read("mdos.yaml").replace("api: anthropic", &format!("api: anthropic, url: '{}'", mock.url())),
    );
    // This model says that all is done, and has mended nothing.
    root.mdos("run mend").exits(1).says("unverified").says("the verify block");
}
