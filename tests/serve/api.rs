//! What the API tells and does.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Served, asking, inbox};
use crate::harness::{HEADER, PAUSE, Root, USUAL_ROWS, WRITES_HOME, block, eventually, finish, lacks};
use crate::ledger::JOURNAL;

#[test]
fn it_tells_what_the_commands_tell_and_writes_nothing() {
    let root = Root::new();
    root.simple("one").job("bad", "verify: exit-code", "exit 3").write("workspace/a.md", "- [ ] open #x\n- [x] shut\n");
    root.cycle().exits(1);
    let before = (root.snapshot("ledger"), root.snapshot("reports"));
    let served = Served::start(&root, "");
    let operation = root.row("one")["operation"].as_str().unwrap().to_owned();
    for (path, command) in [
        ("status", "status"),
        ("agenda", "agenda"),
        ("agenda?all=true", "agenda --all"),
        ("agenda?tag=y", "agenda --tag y"),
        ("operations/bad", "explain bad"),
        (&format!("operations/{operation}"), "explain one"),
    ] {
        assert_eq!(served.api(path), root.mdos(&format!("{command} --json")).json(), "{path}");
    }
    let verified = root.mdos("verify --json").json();
    assert_eq!(served.api("chain")["head"], verified["head"]);
    assert_eq!(served.post("verify", json!({})).is(200).json()["objects"], verified["objects"]);
    served.get("/api/v1/operations/nothing").is(404).says("nothing has the id");
    assert!(before == (root.snapshot("ledger"), root.snapshot("reports")));
}

#[test]
fn an_approval_is_for_the_digest_that_was_read() {
    let root = Root::new();
    asking(&root, "send", "first");
    root.cycle().exits(0);
    let served = Served::start(&root, "");
    let digest = || served.api("operations/send")["pending"]["digest"].clone();
    let first = digest();
    served.post("operations/send/approve", json!({})).is(400).says("digest");
    served.post("operations/send/approve", json!({"digest": ""})).is(409);
    asking(&root, "send", "second");
    served.post("operations/send/approve", json!({"digest": first})).is(409).says("has changed");
    root.cycle().exits(0);
    served.post("operations/send/approve", json!({"digest": first})).is(409).says("has changed");
    served.post("operations/send/reject", json!({"digest": first})).is(409).says("has changed");
    assert_eq!(inbox(&root), 0);

    let journal = root.read(JOURNAL);
    served.post("operations/send/approve", json!({"digest": digest()})).is(202);
    assert!(inbox(&root) == 1 && root.read(JOURNAL) == journal);
    served.post("cycle", json!({})).is(202);
    assert_eq!(root.wait_for("workspace/out/send").read("workspace/out/send"), "second\n");
}

#[test]
fn the_token_is_no_approvers_key() {
    if lacks("ssh-keygen") {
        return;
    }
    let root = Root::new();
    // A command would find the first by itself.
    root.shell("mkdir ~/.ssh; for key in .ssh/id_ed25519 other; do ssh-keygen -qt ed25519 -N '' -f ~/$key; done")
        .exits(0);
    let key = root.read("~/.ssh/id_ed25519.pub");
    root.write(
        "workspace/policies/default.md",
        format!("---\napprovers: ['{}']\n---\n{HEADER}{USUAL_ROWS}", key.trim()),
    );
    asking(&root, "send", "hello");
    root.cycle().exits(0);
    let digest = json!({"digest": root.mdos("explain send --json").json()["pending"]["digest"]});
    for flags in ["", "--key ../home/other"] {
        let served = Served::start(&root, flags);
        served.post("operations/send/approve", digest.clone()).is(403).says("approvers");
        served.post("operations/send/reject", json!({})).is(403);
        served.post("operations/send/cancel", json!({})).is(403);
        assert_eq!(served.get("/view/operations/send").body.contains("Decide in a terminal"), flags.is_empty());
    }
    assert_eq!(inbox(&root), 0);
    Served::start(&root, "--key ../home/.ssh/id_ed25519").post("operations/send/approve", digest).is(202);
    root.cycle().exits(0).says("done");
    assert_eq!(root.events("request.signed").len(), 1);
}

#[test]
fn a_run_is_checked_gated_and_outlives_the_server() {
    let root = Root::new();
    let keys = format!("params: {{times: integer}}\n{WRITES_HOME}");
    root.job("slow", &keys, &format!("{PAUSE}; echo $MDOS_PARAM_TIMES > \"$MDOS_USER_HOME/times\""));
    root.job("barred", "when: manual\noutputs: [elsewhere]", "touch elsewhere").intent("broken", "shedule: x", "");
    let served = Served::start(&root, "");
    served.post("intents/slow/run", json!({"params": {"times": "many"}})).is(400).says("not of type integer");
    served.post("intents/slow/run", json!({"parms": {}})).is(400).says("parms");
    served.post("intents/broken/run", json!({})).is(409).says("invalid");
    assert_eq!(inbox(&root), 0);
    let barred = served.post("intents/barred/run", json!({})).is(202).json();
    let operation =
        served.post("intents/slow/run", json!({"params": {"times": 3}})).is(202).json()["operation"].clone();
    root.wait_for("~/begun");
    served.get(&format!("/api/v1/operations/{}", barred["operation"].as_str().unwrap())).says(r#""state":"denied""#);
    drop(served);
    root.write("~/go", "");
    eventually("the commit", || root.events("operation.committed").iter().any(|entry| entry["trace_id"] == operation));
    assert_eq!(root.read("~/times"), "3\n");
}

#[test]
fn cancel_and_resolve_reach_a_cycle() {
    let root = Root::new();
    let cycle = root.job("send", WRITES_HOME, PAUSE).spawn("run-once");
    let served = Served::start(&root, "");
    root.wait_for("~/begun");
    served.post("operations/send/cancel", json!({})).is(202);
    finish(cycle).says("unknown");
    served.post("intents/send/run", json!({})).is(409).says("unknown");
    served.post("operations/send/resolve", json!({"happened": true, "attempt": 2})).is(409).says("number 1");
    served.post("operations/send/resolve", json!({"happened": true, "attempt": 1})).is(202);
    root.is("send", "done", "person");
}

#[test]
fn a_reconciled_attempt_is_one_run_and_its_log_hides_nothing() {
    let root = Root::new();
    let run = r"printf '\033[31mred\033[0m \033]0;x\nthe cause\n'; kill -9 $$";
    root.intent("send", WRITES_HOME, &(block("sh run", run) + &block("sh reconcile", "echo happened")))
        .cycle()
        .exits(0);
    let served = Served::start(&root, "");
    assert_eq!(served.api("runs")["runs"].as_array().unwrap().len(), 1);
    served.get("/view/operations/send").says("red \\u{1b}]0;x\nthe cause");
}

#[test]
fn an_unknown_item_is_resolved_by_its_place() {
    let root = Root::new();
    root.callable("send", "").job("send", &format!("when: manual\n{WRITES_HOME}"), "kill -9 $$");
    root.write("workspace/a.md", "- [ ] Go [run:: send]\n").cycle().exits(1);
    root.write("workspace/a.md", "# Moved\n- [ ] Go [run:: send]\n")
        .mdos("resolve a.md:2 --happened")
        .exits(0)
        .says("done");
}

/// The `seq` of each run, read `limit` at a time.
fn pages(served: &Served, query: &str, limit: usize) -> Vec<Value> {
    let mut all = Vec::new();
    let mut before = String::new();
    loop {
        let page = served.api(&format!("runs?limit={limit}&before={before}&{query}"));
        all.extend(page["runs"].as_array().unwrap().iter().map(|run| run["seq"].clone()));
        let Some(next) = page["next"].as_u64() else { return all };
        before = next.to_string();
    }
}

#[test]
fn pages_of_runs_miss_none_across_files_and_renames() {
    let root = Root::new();
    let cycle = |hour: u32| {
        root.shell(&format!("MDOS_SEGMENT_BYTES=2000 mdos run-once --now 2026-01-01T{hour:02}:00:00Z")).exits(0);
    };
    root.job("often", "schedule: '@hourly'\nverify: exit-code", "true");
    root.job("ra\"re", "schedule: '0 */4 * * *'\nverify: exit-code", ": rare");
    (0..10).for_each(cycle);
    root.shell("cd workspace/intents; mv ra*.md renamed.md").exits(0);
    (10..18).for_each(cycle);
    assert!(root.snapshot("ledger").keys().filter(|name| name.ends_with(".ndjson")).count() > 10);
    let commits = |counts: fn(&Value) -> bool| -> Vec<_> {
        let all = root.events("operation.committed").into_iter().rev();
        all.filter(|entry| counts(&entry["payload"]["intent"])).map(|entry| entry["seq"].clone()).collect()
    };
    let served = Served::start(&root, "");
    let rare = commits(|intent| intent != "often");
    assert_eq!(rare.len(), 5);
    for _with_and_without_caches in 0..2 {
        for limit in [1, 2, 5, 100] {
            assert_eq!(pages(&served, "", limit), commits(|_| true));
            assert_eq!(pages(&served, "intent=renamed", limit), rare);
        }
        root.shell("rm -rf .mdos/cache").exits(0);
    }
    served.get("/api/v1/runs?limit=1001").is(400);
    served.get("/api/v1/runs?before=-1").is(400);
}

#[test]
fn a_root_that_breaks_is_named_and_recovers() {
    let root = Root::new();
    root.simple("one").cycle().exits(0);
    let served = Served::start(&root, "");
    let journal = root.read(JOURNAL);
    root.write(JOURNAL, journal.replace("\"attempt\":1", "\"attempt\":2"));
    served.get("/api/v1/status").is(503).says("ndjson");
    served.post("intents/one/run", json!({})).is(503);
    served.get("/view/runs").says("cannot be trusted").says("mdos repair");
    served.get("/metrics").is(200).says("mdos_root_sound 0");
    root.write(JOURNAL, journal).write("mdos.yaml", "jbos: 2");
    served.get("/view/").says("jbos");
    root.write("mdos.yaml", "");
    served.get("/metrics").says("mdos_root_sound 1");
}

#[test]
fn metrics_count_and_keep_a_name_in_its_quotes() {
    let root = Root::new();
    root.job("a\"} 9", "verify: exit-code", "exit 1").simple("good").job("twin", "id: t", "").job("other", "id: t", "");
    root.cycle().exits(1);
    let text = Served::start(&root, "").get("/metrics").is(200).says("version=0.0.4").body;
    for line in [
        r#"mdos_intent_failure_streak{intent="a\"} 9"} 1"#,
        r#"mdos_intent_state{intent="good",state="done"} 1"#,
        r#"mdos_work{state="invalid"} 2"#,
        "mdos_needs_person 3",
        "mdos_today_runs 2",
    ] {
        assert!(text.lines().any(|said| said == line), "no `{line}` in:\n{text}");
    }
    let series: Vec<_> =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(series.len(), BTreeSet::from_iter(&series).len());
    let manual = crate::docs::page("docs/reference/api.md");
    for name in series.iter().map(|series| series.split('{').next().unwrap()) {
        assert!(manual.contains(&format!("`{name}")), "{name}");
    }
}

#[test]
fn an_action_takes_no_query() {
    let root = Root::new();
    let served = Served::start(root.job("deploy", "params: {ref: {default: main}}\nverify: exit-code", "true"), "");
    served.post("intents/deploy/run?ref=v9", json!({})).is(400).says("JSON body");
    assert_eq!(super::inbox(&root), 0);
}

#[test]
fn a_log_is_streamed_and_a_file_is_only_ever_a_download() {
    let root = Root::new();
    let script = format!("echo first; {}; echo last; echo '<script>' > 'out/a b.html'", crate::harness::PAUSE);
    let cycle = root.job("a", "needs: {write: ['~/']}\noutputs: [out/a b.html]", &script).spawn("run-once");
    let served = Served::start(root.wait_for("~/begun"), "");
    let mut curl = root.command("curl");
    curl.args(["-sSN", "-o"])
        .arg(root.path("~/followed"))
        .args(["-H", &format!("Authorization: Bearer {}", served.token)]);
    let curl = curl.arg(format!("{}/api/v1/operations/a/log?follow=true", served.address)).spawn().unwrap();
    crate::harness::eventually("the first line", || {
        root.has("~/followed") && root.read("~/followed").contains("first")
    });
    root.write("~/go", "");
    [curl, cycle].into_iter().for_each(|process| drop(crate::harness::finish(process).exits(0)));
    assert_eq!(root.read("~/followed"), "--- run\nfirst\nlast\n");
    assert_eq!(served.api("operations/a/files")["files"][0]["path"], "out/a b.html");
    let file = served
        .get("/api/v1/operations/a/file?path=out/a+b.html")
        .is(200)
        .says("attachment")
        .says("application/octet-stream");
    assert_eq!(file.body, "<script>\n");
    served.get("/api/v1/operations/a/file?path=../mdos.yaml").is(404);
    served.get("/api/v1/operations/a/log?attempt=2").is(404);
    assert_eq!(served.api("runs?state=failed,unknown")["runs"], json!([]));
    served.get("/api/v1/runs?state=sad").is(400);
}
