use serde_json::{Value, json};

use crate::harness::Root;

fn connector(root: &Root, keys: &str, script: &str) {
    root.write("connectors/it.md", format!("---\nmdos: connector\ncommand: [sh, ./it.sh]\n{keys}\n---\n"));
    root.write("connectors/it.sh", script);
}

#[test]
fn the_request_arrives_whole_on_stdin() {
    let root = Root::new();
    connector(&root, "basis: inferred", r#"cat > out/a; echo '{"status": "ok", "usage": {"tokens": 7}, "later": 1}'"#);
    let prompt = "word ".repeat(40 << 10) + "end";
    let keys =
        "connector: it\nwith: {n: 1, s: '1'}\nparams: {on: boolean}\ninputs: in\noutputs: out/a\nbudget: {time: 1m}";
    root.write("workspace/in", "").intent("a", keys, &prompt).mdos("run a on=true").exits(0);
    let started = &root.events("operation.started")[0];
    let committed = &root.events("operation.committed")[0];
    let expected = json!({
        "protocol": 1, "operation": started["trace_id"], "attempt": 1, "idempotency_key": started["payload"]["idempotency_key"],
        "intent": {"id": "a", "text": prompt}, "with": {"n": 1, "s": "1"}, "params": {"on": true},
        "inputs": ["in"], "outputs": ["out/a"], "budget": {"time_ms": 60_000},
    });
    assert!(serde_json::from_str::<Value>(&root.read("workspace/out/a")).unwrap() == expected);
    assert_eq!(committed["payload"]["usage"]["tokens"], 7);
    assert_eq!(committed["payload"]["artifacts"][0]["basis"], "inferred");
}

#[test]
fn only_a_valid_ok_with_its_outputs_is_done() {
    let cases = [
        ("", r#"echo '{"status": "ok"}'; rm out/a"#, "unverified", "did not write"),
        ("", r#"echo '{"status": "ok"}'; exit 1"#, "failed", "exited with 1"),
        ("", r#"echo '{"status": "skip"}'"#, "idle", ""),
        ("", r#"echo '{"status": "failed", "message": "no paper"}'"#, "failed", "no paper"),
        ("", r#"echo '{"status": "unknown"}'"#, "unknown", "resolve"),
        ("", r#"echo '{"status": "fine"}'"#, "failed", "protocol"),
        ("", r#"echo '{"status": "ok"} {"status": "failed"}'"#, "failed", "protocol"),
        ("", "yes | head -c 3M", "failed", "1 MiB"),
        ("", "", "failed", "no result"),
        ("effect: write", "echo hello", "unknown", "protocol"),
    ];
    for (keys, script, state, reason) in cases {
        let root = Root::new();
        connector(&root, keys, &format!("echo > out/a; {script}"));
        root.intent("a", "connector: it\noutputs: out/a\neffect: none", "").cycle();
        assert!(!root.is("a", state, reason).has("workspace/out/a"));
    }
}

#[test]
fn a_manifest_is_checked_and_gated() {
    let root = Root::new();
    root.simple("good").intent("a", "connector: it\nverify: exit-code", "");
    for (keys, state, reason) in [
        ("needs: {read: /var}", "denied", "read `/var/`"),
        ("with: {required: [url]}", "invalid", "url"),
        ("comand: x", "invalid", "connectors/it.md"),
    ] {
        connector(&root, keys, "");
        root.cycle().exits(1);
        root.is("a", state, reason).is("good", "done", "");
    }
}

#[test]
fn a_connector_can_say_when_a_retry_would_help() {
    for (advice, retry_at) in [
        (r#""retry_after": 7200"#, "2100-01-04T10:00"),
        (r#""retry_after": "soon", "permanent": "no""#, "2100-01-04T08:00"),
        (r#""permanent": true"#, ""),
    ] {
        let root = Root::new();
        connector(&root, "", &format!(r#"echo '{{"status": "failed", {advice}}}'"#));
        root.intent("a", "connector: it\nverify: exit-code\nbudget: {attempts: 2}", "").at("2100-01-04T08:00").exits(1);
        assert_eq!(root.last("operation.failed")["retry_at"].as_str().map_or("", |at| &at[..16]), retry_at);
    }
}

#[test]
fn the_list_has_each_connector_with_its_settings() {
    let root = Root::new();
    connector(&root, "with: {required: [to], properties: {to: {type: string, description: Who gets it}}}", "");
    root.write("mdos.yaml", "models: {local: {api: openai, url: 'http://127.0.0.1:9/v1', model: small}}");
    root.mdos("connectors")
        .exits(0)
        .says("Who gets it; string; required")
        .says("max_size")
        .says("small at http://127.0.0.1:9");
    let listed = root.write("connectors/bad.md", "").mdos("connectors --json").exits(1).json();
    let names: Vec<_> =
        listed["connectors"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["shell", "files", "http", "llm", "mcp", "agent", "bad", "it"]);
    assert!(listed["connectors"][6]["error"].is_string() && listed["models"][0]["host"] == "127.0.0.1:9");
    for row in &listed["connectors"].as_array().unwrap()[1..6] {
        let page = crate::docs::page(&format!("docs/connectors/{}.md", row["name"].as_str().unwrap()));
        for name in row["settings"].as_array().unwrap().iter().map(|setting| setting["name"].as_str().unwrap()) {
            assert!(page.contains(&format!("`{name}`")), "{name}");
        }
    }
}

#[test]
fn the_test_finds_each_breach_of_the_protocol_and_has_no_effects() {
    let whole = "request=$(cat); case $request in *}) ;; *) exit 1 ;; esac";
    let ok = r#"echo > out/test.txt; echo '{"status": "ok"}'"#;
    for (script, failed) in [
        (format!("{whole}; touch \"$MDOS_USER_HOME/effect\"; {ok}"), ""),
        (format!("{whole}; echo Starting; {ok}"), "result later-members long-request"),
        (format!(r#"{whole}; echo '{{"status": "ok"}}'"#), "result later-members long-request"),
        (
            format!(r#"{whole}; echo '{{"status": "skip", "usage": {{"cost": "1"}}}}'"#),
            "result later-members long-request",
        ),
        (
            format!(r#"{whole}; case $request in *later*) echo '{{"status": "failed"}}'; exit ;; esac; {ok}"#),
            "later-members",
        ),
        (format!("{}; {ok}", whole.replace("cat", "head -c 65536")), "long-request"),
        (ok.to_owned(), "cut-request"),
    ] {
        let root = Root::new();
        connector(&root, "needs: {write: '~/'}", &script);
        let report = root.mdos("connectors test it --json").exits(i32::from(!failed.is_empty())).json();
        let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["ok"] == false);
        assert_eq!(
            checks.map(|check| check["check"].as_str().unwrap()).collect::<Vec<_>>().join(" "),
            failed,
            "{report}"
        );
        assert!(!root.has("~/effect") && !root.has("workspace/out") && root.snapshot("ledger").is_empty());
    }
    let root = Root::new();
    connector(&root, "", ok);
    root.policy("| deny | `**` | connector | `it` |").mdos("connectors test it").exits(1).says("is denied by");
    root.mdos("connectors test nothing").exits(2);
}
