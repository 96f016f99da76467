//! Each maker's real program, in the sandbox, against a mock of its API. The mock's model has one command run, and
//! then says that it is done.

use serde_json::{Value, json};

use super::{SECRET, online};
use crate::harness::Root;
use crate::mock::{Answer, Mock, ModelResponse};
use crate::peers::{self, lacks_peer};

const COMMAND: &str = "echo made > out/a";

fn anthropic(heard: &ModelResponse) -> Answer {
    let (block, delta, end) = match heard.body.contains("\"tool_result\"") || !heard.body.contains("\"name\":\"Bash\"")
    {
        true => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": "All done"}), "end_turn"),
        false => (
            json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": COMMAND}).to_string()}),
            "tool_use",
        ),
    };
    let usage = json!({"input_tokens": 100, "output_tokens": 10});
    let message = json!({
        "id": format!("msg_{end}"), "type": "message", "role": "assistant", "model": heard.json()["model"],
        "content": [], "usage": usage,
    });
    Answer::events(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": end}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn openai(heard: &ModelResponse) -> Answer {
    let item = match heard.body.contains("function_call_output") {
        // It asks for a WebSocket first.
        _ if heard.line.starts_with("GET") => return Answer::status(426, ""),
        true => {
            json!({"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "All done"}]})
        }
        false => {
            json!({"type": "function_call", "call_id": "c", "name": "exec_command", "arguments": json!({"cmd": COMMAND}).to_string()})
        }
    };
    let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110});
    Answer::events(&[
        json!({"type": "response.created", "response": {"id": "r"}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
    ])
}

fn gemini(heard: &ModelResponse) -> Answer {
    let part = match heard.body.contains("\"functionResponse\"") {
        true => json!({"text": "All done"}),
        false => json!({"functionCall": {"name": "run_shell_command", "args": {"command": COMMAND}}}),
    };
    let usage = json!({"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110});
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
fn works(preset: &str, model: &str, api: fn(&ModelResponse) -> Answer) -> Value {
    let mock = Mock::serve(move |heard, _| api(heard));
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
        assert!(works("claude", "claude-sonnet-4-5", anthropic)["cost"].as_f64() > Some(0.0));
    }
}

#[test]
fn codex() {
    if !lacks_peer("agents") {
        assert_eq!(works("codex", "some-model", openai)["input_tokens"], 200);
    }
}

#[test]
fn gemini_cli() {
    if !lacks_peer("agents") {
        assert_eq!(works("gemini", "gemini-2.5-pro", gemini)["calls"], 2);
    }
}

#[test]
fn the_example() {
    if lacks_peer("agents") {
        return;
    }
    let root = Root::example("agent");
    let mock = Mock::serve(|heard, _| anthropic(heard));
    let settings = root.read("mdos.yaml").replace("tools:", "# tools:") + &peers::tools("agents");
    root.write("mdos.yaml", settings)
        .write("~/.config/mdos/anthropic", SECRET)
        .mdos("check")
        .exits(0)
        .says("0 warnings");
    let intent = root
        .read("workspace/intents/mend.md")
        .replace("preset: claude", &format!("preset: claude, url: '{}'", mock.url()));
    let policy = root.read("workspace/policies/default.md").replace("api.anthropic.com", "127.0.0.1");
    root.write("workspace/intents/mend.md", intent).write("workspace/policies/default.md", policy);
    // This model says that all is done, and has mended nothing.
    root.mdos("run mend").exits(1).says("unverified").says("the verify block");
}
