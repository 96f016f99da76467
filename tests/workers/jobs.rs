//! A job on a worker is the job that it would be here.

use serde_json::json;

use super::Site;
use crate::built_in::SECRET;
use crate::built_in::llm::said;
use crate::gateway;
use crate::harness::{PAUSE, WRITES_HOME, block, eventually, lacks};
use crate::mock::Mock;
use crate::serve::Served;

#[test]
fn a_stage_travels_and_its_outputs_come_back() {
    let Some(site) = Site::new() else { return };
    let root = &site.root;
    let _worker = site.worker("box", 2);
    root.write("workspace/in/tool", "#!/bin/sh\necho tool $TZ $MDOS_PARAM_N\n").write("workspace/in/empty", "");
    root.write("workspace/in/large", "0123456789".repeat(300_000))
        .write("workspace/shape.json", r#"{"required": ["n"]}"#);
    root.shell("chmod +x workspace/in/tool").exits(0);
    let keys = "when: changed\nparams: {n: {default: '7'}}\ninputs: [in/]\noutputs: [out/tree/, {path: out/n.json, schema: shape.json}]";
    let script =
        "cp in/large in/empty in/tool out/tree; in/tool > out/tree/said; echo '{\"n\": 1}' > out/n.json; seq 100000";
    site.job("make", keys, script).job(
        "next",
        "inputs: [{from: make}]\noutputs: [out/next]",
        "out/tree/tool > out/next",
    );
    root.cycle().exits(0).says("on `box`: wrote 5 files");
    assert_eq!(root.read("workspace/out/tree/said"), "tool Asia/Tokyo 7\n");
    assert!(root.read("workspace/out/tree/large") == root.read("workspace/in/large"));
    root.is("next", "done", "")
        .is_idle()
        .mdos("explain make")
        .says("on the worker `box` of the pool `gpu`")
        .says("100000");

    let status = root.mdos("status --json").json();
    assert_eq!((&status["work"][0]["worker"], &status["workers"]["online"][0]["name"]), (&json!("box"), &json!("box")));
    root.mdos("status").says("in the pool `gpu`, 2 at once");
    Served::start(root, "").get("/view/workers").says("box").says("What they have lately run");
    crate::printing::check_events(root);
}

#[test]
fn a_worker_holds_the_key_of_the_gateway_and_the_root_gets_the_count() {
    let Some(site) = Site::new().filter(|_| !lacks("curl")) else { return };
    let mock = Mock::script([said("openai", "Hello", "stop")]);
    let root = &site.root;
    site.configure("", "secrets: {KEY: {file: ~/key}}");
    root.write("mdos.yaml", root.read("mdos.yaml") + &gateway::models(&mock));
    root.write("workspace/policies/limits.md", "---\ndaily: {tokens: 400}\n---\n");
    site.far.write("~/key", SECRET);
    site.policy("| allow | `**` | model | `gpt` |");
    let job = |script: &str| {
        let keys = "runs_on: gpu\nwhen: manual\nneeds: {models: [gpt]}\noutputs: out/a";
        root.intent("a", keys, &block("bash run", &format!("{}{script}", gateway::CALL))).mdos("run a")
    };
    // The root has chosen the address and the secret, so the worker wants rows for those.
    let worker = site.worker("box", 1);
    job("true").exits(1).says("network `127.0.0.1:");
    drop(worker);

    site.configure("", &gateway::models(&mock));
    root.write("mdos.yaml", root.read("mdos.yaml") + &gateway::models(&mock));
    let _worker = site.worker("other", 1);
    job(&format!("(env; call {}) > out/a", gateway::HELLO)).exits(0);
    assert_eq!(root.spent("operation.committed"), json!([110, 1, "measured"]));
    assert_eq!(mock.heard()[0].header("authorization"), format!("Bearer {SECRET}"));
    root.hides_the_secret();
    job(&format!("while true; do call {}; done", gateway::HELLO)).exits(1).says("it had used 330").says("allows 290");
    assert_eq!(root.spent("operation.failed"), json!([330, 3, "measured"]));
}

#[test]
fn the_root_verifies_and_keeps_a_persons_edit() {
    let Some(site) = Site::new() else { return };
    let root = &site.root;
    let _worker = site.worker("box", 2);
    let blocks = block("sh run", "echo $MDOS_USER_HOME > out/a") + &block("sh verify", "echo $MDOS_USER_HOME; exit 1");
    root.intent("doubted", "runs_on: gpu\noutputs: [out/a]", &blocks);
    site.job("silent", "outputs: [out/b]", "true");
    site.job("cursor", "inputs: [out/c]\noutputs: [out/c]", "rm out/c").write("workspace/out/c", "old");
    site.job("edited", "outputs: [out/d]\nneeds: {write: ['~/']}", &format!("{PAUSE}; echo job > out/d"));
    let cycle = site.cycle();
    site.far.wait_for("~/begun");
    root.write("workspace/out/d", "mine");
    site.far.write("~/go", "");
    cycle.wait();
    root.is("doubted", "unverified", root.path("~/").to_str().unwrap().trim_end_matches('/'));
    root.is("silent", "unverified", "did not write").is("cursor", "unverified", "did not write").is(
        "edited",
        "done",
        "the edit stays",
    );
    assert!(!root.has("workspace/out/a") && root.read("workspace/out/d") == "mine");
}

#[test]
fn connectors_memory_and_checks_work_there_too() {
    let Some(site) = Site::new() else { return };
    let root = &site.root;
    let _worker = site.worker("box", 2);
    root.write("connectors/own.md", "---\nmdos: connector\ncommand: [sh, ./own.sh]\n---\n")
        .write("connectors/lib/word", "own");
    root.write(
        "connectors/own.sh",
        r#"cat "$(dirname $0)/lib/word" > out/own; echo '{"status": "ok", "usage": {"cost": 2}}'"#,
    );
    root.intent("own", "runs_on: gpu\nconnector: own\noutputs: [out/own]", "")
        .write("workspace/a", "A")
        .write("workspace/b", "B");
    root.intent(
        "joined",
        "runs_on: gpu\nconnector: files\nwith: {action: concat}\ninputs: [b, a]\noutputs: [out/joined]",
        "",
    );
    root.mdos("memory add a fact").exits(0);
    site.job(
        "mind",
        "needs: {memory: true}\noutputs: [out/mind]",
        "cp $MDOS_MEMORY out/mind; echo learnt > $MDOS_REMEMBER",
    );
    root.intent("later", "runs_on: gpu\nverify: exit-code", &(block("sh check", "exit 1") + &block("sh run", "true")));
    root.cycle().exits(0);
    assert_eq!(
        (&*root.read("workspace/out/own"), &*root.read("workspace/out/joined").replace('\n', "")),
        ("own", "BA")
    );
    assert!(
        root.read("workspace/out/mind").contains("a fact") && root.mdos("status --json").json()["today"]["cost"] == 2
    );
    root.mdos("memory").says("learnt");
    root.is("later", "waiting", "not now").is_idle();
    assert!(!root.starts().contains("later"));
}

#[test]
fn with_no_server_or_no_worker_it_waits_and_local_work_goes_on() {
    let Some(mut site) = Site::new() else { return };
    site.job("far", "outputs: [out/far]", "touch out/far").simple("near");
    site.server = None;
    site.root.cycle().exits(0).says("done");
    site.root.is("far", "waiting", "NATS server").is_idle().mdos("status").says("No worker is known");
    site.start_server();
    site.root.cycle().exits(0);
    site.root.is("far", "waiting", "no worker serves the pool `gpu`").is_idle();
    assert_eq!(site.root.starts(), "near");
    let _worker = site.worker("box", 1);
    site.root.cycle().exits(0).says("done");
}

#[test]
fn jobs_on_workers_take_none_of_the_local_places() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("box", 3);
    for id in ["a", "b", "c"] {
        site.job(id, WRITES_HOME, &format!("touch \"$MDOS_USER_HOME/{id}\"; {PAUSE}"));
    }
    let cycle = site.root.simple("z").spawn("run-once --jobs 1");
    site.far.wait_for("~/a").wait_for("~/b").wait_for("~/c");
    site.root.wait_for("workspace/out/z");
    site.far.write("~/go", "");
    crate::harness::finish(cycle).exits(0);
}

#[test]
fn the_cache_serves_checks_and_keeps_within_its_limit() {
    let Some(site) = Site::new() else { return };
    site.far.write("mdos.yaml", site.far.read("mdos.yaml") + "  cache: 250kB\n");
    let root = &site.root;
    let _worker = site.worker("box", 1);
    site.job("copy", "when: changed\ninputs: [in]\noutputs: [out/copy]", "cksum in > out/copy");
    let cache = || site.far.snapshot(".mdos/workers/box@gpu/cache");
    for letter in ["a", "b", "c"] {
        root.write("workspace/in", letter.repeat(100_000)).cycle().exits(0);
    }
    assert_eq!(cache().values().map(|bytes| bytes[0]).collect::<std::collections::BTreeSet<_>>(), [b'b', b'c'].into());
    let sum = root.read("workspace/out/copy");
    let inodes = || site.far.shell("ls -i .mdos/workers/*/cache").stdout;
    let before = inodes();
    root.mdos("run copy").exits(0);
    assert_eq!(inodes(), before);
    site.far.shell("for file in .mdos/workers/*/cache/*; do echo damage >> $file; done").exits(0);
    root.mdos("run copy").exits(0);
    assert_eq!(root.read("workspace/out/copy"), sum);
    eventually("the stages to go", || site.far.snapshot(".mdos/workers/box@gpu/stages").is_empty());
}

#[test]
fn jobs_that_crowd_a_daily_total_go_one_by_one_and_pay_what_they_spent() {
    let Some(site) = Site::new() else { return };
    site.root.write("workspace/policies/daily.md", "---\ndaily: {cost: 1}\n---\n");
    let _worker = site.worker("box", 3);
    for id in ["a", "b", "c"] {
        site.job(id, "budget: {cost: 0.6}\nverify: exit-code", r#"sleep 0.2; echo '{"cost": 0.01}' > $MDOS_USAGE"#);
    }
    site.root.cycle().exits(0);
    assert_eq!(
        site.root.mdos("status --json").json()["today"],
        json!({"runs": 3, "tokens": 0, "cost": 0.03, "estimated": false})
    );
}

#[test]
fn a_job_on_a_worker_is_followed_and_what_it_made_is_kept_when_it_fails() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("one", 1);
    let script = format!("echo first; echo half > out/a; {PAUSE}; echo last; exit 1");
    let root = site.job("a", "when: manual\nneeds: {write: ['~/']}\noutputs: out/a", &script);
    let run = crate::logs::printing_to(root, "run", "run a --follow");
    eventually("the first line", || root.read("~/run") == "--- run\nfirst\n");
    site.far.write("~/go", "");
    crate::harness::finish(run).exits(1);
    assert!(root.read("~/run").starts_with("--- run\nfirst\nlast\n"), "{}", root.read("~/run"));
    assert_eq!(root.mdos("logs a").stdout, "--- run\nfirst\nlast\n");
    assert_eq!(root.mdos("show a out/a").stdout, "half\n");
}

#[test]
fn the_body_of_a_webhook_reaches_a_worker() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("one", 1);
    let root = site.job("a", "webhook: {secret: HOOK, signature: bearer}\noutputs: out/a", "cp $MDOS_EVENT out/a");
    root.write("mdos.yaml", root.read("mdos.yaml") + "secrets: {HOOK: {command: echo open-sesame}}");
    root.write("workspace/policies/hook.md", format!("{}| allow | `webhook` | run | `a` |", crate::harness::HEADER));
    Served::start(root, "").hook("a", "Authorization: Bearer open-sesame\r\n", "the body").is(202);
    assert_eq!(root.wait_for("workspace/out/a").read("workspace/out/a"), "the body");
}

#[test]
fn the_page_shows_a_worker_at_work_with_its_log() {
    let Some(site) = Site::new().filter(|_| !crate::serve::lacks_browser()) else { return };
    let _worker = site.worker("one", 1);
    let root = site.job("a", WRITES_HOME, &format!("echo far away; {PAUSE}"));
    let _cycle = site.cycle();
    root.link("~/far", site.far.wait_for("~/begun").path("~/").to_str().unwrap());
    crate::serve::tell("workers", root);
}
