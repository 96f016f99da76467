//! The makers' own Python SDKs, and real model servers, through the gateway.

use serde_json::{Value, json};

use super::with_models;
use crate::built_in::llm::said;
use crate::built_in::presets::{Turn, answer};
use crate::harness::{Root, block};
use crate::mock::{Answer, Mock, ModelResponse};
use crate::peers::{self, Running, lacks_peer};

/// Each answer has 110 tokens.
fn provider(heard: &ModelResponse) -> Answer {
    let is_streamed = heard.json()["stream"] == true || heard.line.contains(":stream");
    match (heard.line.as_str(), is_streamed) {
        ("POST /v1/chat/completions", false) => said("openai", "Hello", "stop"),
        ("POST /v1/chat/completions", true) => Answer::events(&[
            json!({"choices": [{"index": 0, "delta": {"content": "Streamed"}}], "usage": null}),
            json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 4, "total_tokens": 110}}),
        ]),
        (_, true) => answer(heard, Turn::Says),
        ("POST /v1/messages", _) => said("anthropic", "Hello", "stop"),
        ("POST /v1/responses", _) => Answer::ok(json!({
            "output": [{"type": "message", "content": [{"type": "output_text", "text": "Responded"}]}],
            "usage": {"input_tokens": 100, "output_tokens": 10, "output_tokens_details": {"reasoning_tokens": 6}},
        })),
        _ => Answer::ok(json!({
            "candidates": [{"content": {"parts": [{"text": "Generated"}]}}],
            "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 50, "thoughtsTokenCount": 10},
        })),
    }
}

fn with_script(root: &Root, entries: &str, script: &str) {
    let keys = format!("needs: {{models: [{entries}]}}\noutputs: [out/a]\nbudget: {{tokens: 5000}}");
    root.intent("a", &keys, &block("python run", &format!("import sys\nsys.stdout = open('out/a', 'w')\n{script}")));
}

#[test]
fn each_sdk_works_whole_and_streamed() {
    if lacks_peer("sdks") {
        return;
    }
    let mock = Mock::serve(|heard, _| provider(heard));
    let root = with_models(&mock, &peers::python_tools("sdks"));
    with_script(&root, "gpt, claude, gemini", include_str!("../peers/sdks.py"));
    root.cycle().exits(0);
    assert_eq!(
        root.read("workspace/out/a"),
        "Hello\nStreamed\nResponded\nresponse.completed\nend_turn\nAll done\nGenerated\nAll done\nmdos_gateway\n"
    );
    assert_eq!(root.spent("operation.committed"), json!([880, 8, "measured"]));
    let uses = root.last("operation.committed")["models"].take();
    assert_eq!(uses.as_array().unwrap().iter().map(|used| used["calls"].clone()).collect::<Value>(), json!([2, 2, 4]));
    assert_eq!(mock.lines()[7], "POST /v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse");
}

#[test]
fn the_count_is_that_of_a_real_server() {
    if lacks_peer("sdks") || lacks_peer("model.gguf") || lacks_peer("ollama") {
        return;
    }
    let script = "
import openai
ask = dict(model='small', messages=[{'role': 'user', 'content': 'Hi'}], max_tokens=5, temperature=0)
chat = openai.OpenAI().chat.completions
whole = chat.create(**ask).usage.total_tokens
streamed = list(chat.create(**ask, stream=True, stream_options={'include_usage': True}))[-1].usage.total_tokens
print(whole + streamed)";
    for server in [Running::model, Running::ollama] {
        let server = server();
        let root = Root::new();
        let entry = format!("{{api: openai, url: 'http://127.0.0.1:{}/v1', model: small}}", server.port);
        root.write("mdos.yaml", format!("models: {{local: {entry}}}\n{}", peers::python_tools("sdks")));
        with_script(root.policy("| allow | `**` | model | `local` |"), "local", script);
        root.cycle().exits(0);
        let tokens: u64 = root.read("workspace/out/a").trim().parse().unwrap();
        assert_eq!(root.spent("operation.committed"), json!([tokens, 2, "measured"]));
    }
}
