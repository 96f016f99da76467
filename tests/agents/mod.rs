//! Agents, their memory and what they are shown.

mod a2a;
mod ask;
mod context;
mod items;
mod lookups;
mod memory;
mod principals;
mod server;
mod server_calls;

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::built_in::llm::said;
use crate::harness::{HEADER, MDOS, Root, USUAL_ROWS, finish};
use crate::mock::{Answer, Mock};
use crate::peers::ONE_SENTENCE;

/// It stands only in what policy keeps from agents.
const PRIVATE: &str = "xylophone";
const MODEL_ROWS: &str = "| allow | `agent:*` | connector | `llm` |\n| allow | `agent:*` | network | `127.0.0.1` |\n";

fn says(text: &str) -> Answer {
    said("openai", text, "stop")
}

/// An answer of 110 tokens that uses these tools.
fn uses(tools: &[(&str, Value)]) -> Answer {
    let call = |(id, (name, arguments)): (usize, &(&str, Value))| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"id": format!("call_{id}"), "type": "function", "function": function})
    };
    let calls: Value = tools.iter().enumerate().map(call).collect();
    let message = json!({"role": "assistant", "content": null, "tool_calls": calls});
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10});
    Answer::ok(json!({"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}))
}

/// A root whose agents may call a model that gives these answers, and have `rows`.
fn talking(answers: impl Into<Vec<Answer>>, rows: &str) -> (Root, Mock) {
    let root = Root::new();
    let mock = Mock::script(answers);
    root.with_model("openai", &mock.url()).grant(rows);
    (root, mock)
}

/// The state of each use of a tool.
fn states(reply: &Value) -> Vec<&str> {
    reply["tool_calls"].as_array().unwrap().iter().map(|call| call["state"].as_str().unwrap()).collect()
}

impl Root {
    fn with_model(&self, api: &str, url: &str) -> &Self {
        let model = format!("{{api: {api}, url: '{url}', model: m, price: 0, options: {{{ONE_SENTENCE}}}}}");
        self.write("mdos.yaml", format!("timezone: UTC\nmodels: {{default: {model}}}\n"))
    }

    /// The usual rows for intents alone, those for a model, and these. Each is `DECISION SOURCE CAPABILITY SCOPE;`.
    fn grant(&self, rows: &str) -> &Self {
        let cells = |row: &str| row.split_whitespace().map(|cell| format!("| `{cell}` ")).collect::<String>() + "|\n";
        let usual = USUAL_ROWS.replace("allow | `**`", "allow | `intents/**`");
        let rows = rows.split_terminator(';').map(cells);
        self.write("workspace/policies/default.md", format!("{HEADER}{usual}{MODEL_ROWS}{}", rows.collect::<String>()))
    }

    fn agent(&self, name: &str, keys: &str) -> &Self {
        self.write(&format!("workspace/agents/{name}.md"), format!("---\nmdos: agent\n{keys}\n---\nYou are {name}.\n"))
    }

    /// A job that runs only when asked, and writes `out/ID`.
    fn manual(&self, id: &str) -> &Self {
        self.job(id, &format!("when: manual\noutputs: [out/{id}]"), &format!("echo made by {id} > out/{id}"))
    }

    fn remembered(&self) -> Vec<Value> {
        self.mdos("memory --json").exits(0).json()["entries"].as_array().unwrap().clone()
    }

    /// What the server of an agent answers to this input.
    fn serve(&self, agent: &str, input: &str) -> Vec<Value> {
        let mut server = self.command(&MDOS).args(["mcp", "--agent", agent]).stdin(Stdio::piped()).spawn().unwrap();
        server.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        finish(server).exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The result of one tool.
    fn tool(&self, agent: &str, name: &str, arguments: Value) -> Value {
        let params = json!({"name": name, "arguments": arguments});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        self.serve(agent, &format!("{request}\n")).remove(0)["result"].take()
    }

    fn request(&self, agent: &str, intent: &str, key: &str) -> Value {
        self.tool(agent, "run", json!({"intent": intent, "idempotency_key": key}))["structuredContent"].take()
    }
}

#[track_caller]
fn is_refused(result: &Value, reason: &str) {
    assert!(result["isError"] == true && result["content"][0]["text"].as_str().unwrap().contains(reason), "{result}");
}
