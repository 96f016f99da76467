//! How the MCP server handles calls: side by side, with progress, and cancelled.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::harness::{MDOS, Root, finish};

const SLOW: &str = "when: manual\nidempotent: true\nverify: exit-code";

struct Client {
    server: Child,
    answers: BufReader<ChildStdout>,
}

impl Client {
    fn of(root: &Root) -> Self {
        let mut server = root.command(&MDOS).args(["mcp", "--agent", "a"]).stdin(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(server.stdout.take().unwrap()), server }
    }

    fn send(&mut self, message: Value) -> &mut Self {
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
        self
    }

    /// The next message that `is_wanted`.
    fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        (&mut self.answers).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).find(is_wanted).unwrap()
    }

    fn answer(&mut self) -> Value {
        self.until(|message| message.get("id").is_some())
    }
}

fn request(id: Value, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

fn run(intent: &str) -> Value {
    let arguments = json!({"intent": intent, "idempotency_key": intent});
    request(
        intent.into(),
        "tools/call",
        json!({"name": "run", "arguments": arguments, "_meta": {"progressToken": intent}}),
    )
}

#[test]
fn a_long_job_reports_progress_blocks_no_other_call_and_can_be_cancelled() {
    let root = Root::new();
    root.write("mdos.yaml", "jobs: 2\n")
        .grant("allow agent:a run *")
        .manual("x")
        .job("slow", SLOW, "sleep 100")
        .simple("due");
    let mut client = Client::of(&root);
    let is_running =
        |message: &Value| message["params"]["message"].as_str().is_some_and(|text| text.starts_with("running"));
    let first = client.send(run("slow")).until(is_running)["params"].take();
    let quick = client.send(run("x")).answer();
    assert!(quick["id"] == "x" && quick["result"]["structuredContent"]["state"] == "done", "{quick}");
    assert_eq!(client.send(request(2.into(), "tools/call", json!({"name": "status"}))).answer()["id"], 2);
    let later = client.until(is_running)["params"].take();
    assert!(later["progressToken"] == "slow" && later["progress"].as_f64() > first["progress"].as_f64());

    client.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "slow"}}));
    drop(client.server.stdin.take());
    assert!(client.answers.lines().all(|line| line.unwrap().contains("notifications/progress")));
    assert!(client.server.wait().unwrap().success());
    assert_eq!(root.request("a", "slow", "slow")["state"], "cancelled");
    assert_eq!(root.starts(), "slow x");
}

#[test]
fn a_cancellation_right_after_the_call_also_ends_it() {
    let root = Root::new();
    root.grant("allow agent:a run *").job("slow", SLOW, "sleep 100");
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "slow"}});
    assert!(root.serve("a", &format!("{}\n{cancel}\n", run("slow"))).iter().all(|message| message["id"].is_null()));
    assert_eq!(root.request("a", "slow", "slow")["state"], "cancelled");
}

#[test]
fn an_agent_cannot_cancel_what_another_has_asked_for() {
    let root = Root::new();
    root.grant("allow agent:* run *").job("asks", "when: manual\napproval: required\nverify: exit-code", "true");
    let operation = root.request("a", "asks", "k")["operation"].take();
    let action = json!({"cancel_own": {"agent": "b", "intent": "asks", "operation": operation}});
    let answers = json!({"seq": 0, "hash": "0".repeat(64)});
    let forged = json!({"v": 1, "id": "0123456789abcdef", "answers": answers, "action": action});
    root.write("ledger/inbox/1.json", forged.to_string()).cycle();
    assert!(root.events("operation.cancelling").is_empty() && root.events("request.refused").len() == 1);
}

#[test]
fn what_earlier_releases_took_is_still_answered() {
    let root = Root::new();
    let stateless = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}});
    let list = |id: Value, params: &Value| request(id, "tools/list", params.clone());
    let answer = |message: Value| root.serve("a", &message.to_string()).remove(0);
    let version = |given: Value| answer(request(1.into(), "initialize", given))["result"]["protocolVersion"].take();
    assert_eq!(version(json!({"protocolVersion": "2024-11-05"})), "2024-11-05");
    assert_eq!([version(json!({"protocolVersion": "1999"})), version(Value::Null)], ["2025-11-25"; 2]);
    let versions = answer(request(1.into(), "server/discover", json!({})))["result"]["supportedVersions"].take();
    assert_eq!(versions, json!(["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]));
    let result = answer(list(1.5.into(), &stateless))["result"].take();
    assert_eq!(json!([result["resultType"], result["ttlMs"], result["cacheScope"]]), json!(["complete", 0, "private"]));
    assert_eq!(result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "mdos");
    let unknown = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}});
    assert_eq!(answer(list(1.into(), &unknown))["error"]["code"], -32022);
    let batch = answer(json!([list(1.into(), &Value::Null), request(2.into(), "ping", Value::Null), {"method": "x"}]));
    assert_eq!(batch.as_array().unwrap().len(), 2);

    let boot = request(1.into(), "tools/call", json!({"name": "boot", "arguments": null}));
    root.write("calls", format!("{boot}\n").repeat(100));
    let answers =
        finish(root.command("sh").args(["-c", "mdos mcp --agent a < calls"]).spawn().unwrap()).exits(0).stdout;
    assert_eq!(answers.lines().filter(|line| line.contains(r#""isError":false"#)).count(), 100);
}
