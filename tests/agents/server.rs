use serde_json::{Value, json};

use super::{PRIVATE, is_refused};
use crate::docs::page;
use crate::harness::{Root, WRITES_HOME, block, finish};
use crate::peers::{self, lacks_peer};

#[test]
fn an_official_client_runs_an_allowed_intent_once_and_is_refused_another() {
    if lacks_peer("mcp") {
        return;
    }
    for era in ["handshake", "stateless"] {
        let root = Root::new();
        root.grant("allow agent:a run x; allow agent:a input out/**").manual("x").manual("y").simple("due");
        let run = |intent: &str, key: &str| json!(["run", {"intent": intent, "idempotency_key": key}]);
        let calls = json!([run("x", "1"), run("x", "1"), run("y", "2"), run("y", "1"), ["boot", {}]]).to_string();
        let mut client = root.command("node");
        client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/client.mjs")).arg(peers::path("mcp/node_modules"));
        let results = finish(client.args([era, &calls]).spawn().unwrap()).exits(0).json();
        let tools: Vec<_> = results[0]["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
        assert_eq!(tools, ["boot", "status", "agenda", "explain", "context", "remember", "run", "propose"]);
        let first = &results[1]["structuredContent"];
        let second = &results[2]["structuredContent"];
        assert!(first["state"] == "done" && first["outputs"][0]["text"] == "made by x\n" && first["repeated"] == false);
        assert!(second["state"] == "done" && second["operation"] == first["operation"] && second["repeated"] == true);
        is_refused(&results[3], "no policy row allows agent:a to run `y`");
        is_refused(&results[4], "used for another request");
        assert!(results[5]["content"][0]["text"].as_str().unwrap().contains("`x` is done"));
        assert_eq!(root.starts(), "x");
    }
}

#[test]
fn the_documented_set_up_works_in_claude_code_and_codex() {
    if lacks_peer("agents") {
        return;
    }
    let root = Root::new();
    let text = page("docs/models/mcp-server.md");
    root.link("~/my-root", "");
    let with = |program: &str, then: &str| {
        let add = text.lines().find(|line| line.starts_with(&format!("{program} mcp add"))).unwrap();
        let path = peers::path("agents/node_modules/.bin");
        root.write("~/script", format!("PATH=$PATH:{}; cd\n{add}\n{program} mcp {then}", path.display()));
        root.shell("unshare --map-root-user --net bash -e ~/script").exits(0)
    };
    with("claude", "list").says("Connected");
    with("codex", "get mdos").says("mcp --agent coder");
}

#[test]
fn one_key_is_one_operation_across_servers_and_an_approval() {
    let root = Root::new();
    root.grant("allow agent:* run *").manual("x").job(
        "asks",
        "when: manual\napproval: required\nverify: exit-code",
        "true",
    );
    let operations = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| root.request("a", "x", "k"))).map(|thread| thread.join().unwrap())
    });
    assert!(operations.iter().all(|one| one["state"] == "done" && one["operation"] == operations[0]["operation"]));
    assert_eq!(root.remove(".mdos").request("a", "x", "k")["repeated"], true);
    assert_eq!(root.request("b", "x", "k")["repeated"], false);
    assert_eq!(root.request("a", "asks", "l")["state"], "awaiting_approval");
    root.mdos("approve asks").exits(0);
    assert_eq!(root.request("a", "asks", "l")["state"], "done");
    assert_eq!(root.starts(), "x x asks");
}

#[test]
fn a_new_key_does_not_repeat_what_may_have_half_happened() {
    let root = Root::new();
    root.grant("allow agent:a run *").job("pay", &format!("when: manual\n{WRITES_HOME}"), "exit 1");
    assert_eq!(root.request("a", "pay", "first")["state"], "failed");
    for key in 0..25 {
        assert_eq!(root.request("a", "pay", &key.to_string())["state"], "awaiting_approval");
    }
}

#[test]
fn a_request_that_is_turned_away_says_nothing_of_its_intent() {
    let root = Root::new();
    root.simple("x").job("asks", "approval: required\nverify: exit-code", "true").cycle().exits(0);
    for (key, id) in ["x"; 21].into_iter().chain(["asks"]).enumerate() {
        assert_eq!(root.request("nobody", id, &key.to_string())["state"], "denied");
    }
    root.is("x", "done", "").is("asks", "awaiting_approval", "").is_idle();
    assert!(!root.read("reports/README.md").contains("no policy row"));
}

#[test]
fn a_denied_note_is_in_no_reply() {
    let root = Root::new();
    root.grant(
        "allow agent:a input **; allow agent:a run *; allow agent:a output **; \
        deny agent:a input private/**; allow ** memory write; allow **/*.md run *",
    );
    let note = format!("private/{PRIVATE}.md");
    let tasks = format!("- [ ] Plan {PRIVATE}\n- [ ] Plan {PRIVATE} #mdos\n");
    root.write(&format!("workspace/{note}"), format!("{tasks}- [ ] Plan {PRIVATE} [run:: echo] [word:: {PRIVATE}]\n"));
    root.write("workspace/open.md", "- [ ] Plan the open day\n- [ ] Plan something #mdos\n");
    root.job("echo", "params: {word: string}\nverify: exit-code", "echo $MDOS_PARAM_WORD >&2; exit 1");
    root.job("quotes", "inputs: private/\noutputs: out/quotes", "cat private/* >&2; exit 1");
    root.job("lists", "inputs: private/\noutputs: out/lists", "echo 1 > out/lists");
    root.job("each", "each: private/*.md\nverify: exit-code", "exit 1")
        .drop_file(&format!("workspace/private/{PRIVATE}2.md"), "");
    let checks = block("sh check", "cat private/* >&2; exit 1") + &block("sh run", "true");
    root.intent("checks", "inputs: private/\nverify: exit-code", &checks).write("~/kept", PRIVATE);
    root.job("writes", &format!("idempotent: true\n{WRITES_HOME}"), "cat $MDOS_USER_HOME/kept >&2; exit 1");
    let front = format!("---\nmdos: intent\nid: inside\nhandles: ['{PRIVATE} {{x}}']\nverify: exit-code\n---\n");
    root.write("workspace/private/a.md", format!("{front}# {PRIVATE}\n{}", block("sh run", PRIVATE)));
    root.write("workspace/private/broken.md", format!("---\nmdos: intent\n{PRIVATE}: 1\n---\n"));
    root.cycle().exits(1);
    root.mdos(&format!("memory add --tier core {PRIVATE}")).exits(0);
    assert!(root.mdos("status").stdout.contains(PRIVATE));

    let mut calls = vec![("boot", json!({})), ("status", json!({})), ("agenda", json!({"all": true}))];
    calls.extend([("context", json!({"query": "plan"})), ("remember", json!({"text": "Plan.", "key": "k"}))]);
    let operations = root.events("operation.started").into_iter().map(|mut start| start["trace_id"].take());
    for id in ["echo", "quotes", "lists", "each", "checks", "writes", "inside", "broken", "open.md:2"]
        .map(Value::from)
        .into_iter()
        .chain(operations)
    {
        let run = json!({"intent": id, "idempotency_key": id});
        calls.extend([("explain", json!({"id": id})), ("run", run), ("explain", json!({"id": id}))]);
    }
    let peek = format!(
        "---\nmdos: intent\noutputs: [{{path: out/p.json, schema: private/d.md}}]\n---\n{}",
        block("sh run", "true")
    );
    root.write("workspace/private/d.md", PRIVATE);
    calls.extend([("boot", json!({})), ("status", json!({})), ("propose", json!({"id": "p", "text": peek}))]);
    let replies: Vec<_> =
        calls.into_iter().map(|(name, arguments)| root.tool("a", name, arguments).to_string()).collect();
    replies.iter().for_each(|reply| assert!(!reply.contains(PRIVATE), "{reply}"));
    assert!(replies[1].contains("quotes") && replies[2].contains("open day") && replies[3].contains("open day"));
}

#[test]
fn a_proposal_runs_only_when_approved_and_cannot_reach_policy() {
    let root = Root::new();
    root.grant("allow agent:a output **; allow agent:a run *").manual("x");
    let note = |keys: &str| format!("---\nmdos: intent\n{keys}\n---\n{}", block("sh run", "echo 1 > out/new"));
    let good = note("outputs: out/new");
    for (agent, id, folder, text, reason) in [
        ("b", "new", "intents", good.clone(), "no policy row"),
        ("a", "new", "policies", good.clone(), "no row can allow"),
        ("a", "new", "intents/../policies", good.clone(), ".."),
        ("a", "new", ".obsidian", good.clone(), "no row can allow"),
        ("a", "x", "intents", good.clone(), "taken"),
        ("a", "new", "intents", note("outputs: out/x"), "another intent writes"),
        ("a", "new", "intents", note("shedule: x"), "did you mean"),
        ("a", "new", "intents", format!("{good}\n- [ ] Go [run:: x]\n"), "checkbox"),
        ("a", "new", "intents", format!("{good}\n- [ ] Wait [id:: x]\n"), "checkbox"),
        ("a", "new", "agents", "---\nmdos: agent\n---\n".into(), "not a valid intent"),
    ] {
        is_refused(&root.tool(agent, "propose", json!({"id": id, "folder": folder, "text": text})), reason);
    }
    assert_eq!(root.snapshot("workspace").len(), 2);
    assert_eq!(root.tool("a", "propose", json!({"id": "new", "text": good}))["isError"], false);
    assert_eq!(root.request("a", "new", "k")["state"], "awaiting_approval");
    root.remove(".mdos").cycle().exits(0);
    root.is("new", "awaiting_approval", "only a proposal").mdos("accept intents/new.md").exits(0);
    root.cycle().exits(0);
    root.is("new", "done", "");
}

#[test]
fn bad_messages_are_answered_and_end_nothing() {
    let request =
        |method: &str, params: Value| json!({"jsonrpc": "2.0", "id": "r", "method": method, "params": params});
    let root = Root::new();
    for (line, code) in [
        ("{".to_owned(), -32700),
        ("[]".to_owned(), -32600),
        (format!("\"{}\"", "x".repeat(2 << 20)), -32600),
        (request("resources/list", json!({})).to_string(), -32601),
        (request("tools/call", json!({"name": "approve"})).to_string(), -32602),
    ] {
        let notification = json!({"jsonrpc": "2.0", "method": "x"});
        let list = request("tools/list", json!({}));
        let answers = root.serve("a", &format!("{line}\r\n\n{notification}\n{list}"));
        assert!(answers.len() == 2 && answers[0]["error"]["code"] == code && answers[1]["result"]["tools"].is_array());
    }
    is_refused(&root.tool("a", "run", json!({"intent": "x"})), "idempotency_key");
    is_refused(&root.write("workspace/policies/default.md", "").tool("a", "boot", json!({})), "policy cannot be read");
}
