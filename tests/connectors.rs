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
    let (started, committed) = (&root.events("operation.started")[0], &root.events("operation.committed")[0]);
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
