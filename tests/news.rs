//! Whichever command records bad news, the next `run-once` or `watch` reports it, once. And work that is handed over runs.

use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::crashes::kill_while_running;
use crate::harness::{PAUSE, Root, WRITES_HOME, eventually, finish, lacks};
use crate::serve::Served;

const AGENT_ROWS: &str = "| allow | `**` | run | `*` |\n| allow | `**` | memory | `read`, `write` |";
const MCP: &str = "mdos mcp --agent a < ~/call";

fn with_call<'a>(root: &'a Root, tool: &str, arguments: serde_json::Value) -> &'a Root {
    let params = json!({"name": tool, "arguments": arguments});
    root.write("~/call", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string())
}

fn killed_in_a_write() -> Root {
    let root = Root::new();
    root.policy(AGENT_ROWS).job("other", "when: manual\nverify: exit-code", "true");
    kill_while_running(root.job("send", WRITES_HOME, PAUSE));
    root
}

#[test]
fn an_unknown_that_another_command_records_is_reported_once() {
    for command in ["mdos gc", MCP, "mdos memory add x", "mdos run other", "mdos gc; rm -r .mdos; mdos gc"] {
        let root = killed_in_a_write();
        with_call(&root, "context", json!({"query": "x"})).shell(&format!("set +e; {command}"));
        assert_eq!(root.events("operation.unknown").len(), 1, "{command}");
        let told = root.mdos("run-once --json").exits(1).json();
        assert_eq!(told["outcomes"].as_array().unwrap().len(), 1, "{command}");
        assert_eq!(
            (&told["outcomes"][0]["intent"], &told["outcomes"][0]["state"]),
            (&json!("send"), &json!("unknown"))
        );
        root.is_idle().mdos("replay --check").exits(0);
    }
}

#[test]
fn watch_reports_it_too() {
    let root = killed_in_a_write();
    root.mdos("gc");
    let mut watch = root.spawn("watch");
    let line = BufReader::new(watch.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    kill_process(Pid::from_child(&watch), Signal::TERM).unwrap();
    finish(watch);
    assert!(line.contains("unknown  send"), "{line}");
    root.is_idle();
}

#[test]
fn news_that_has_been_dealt_with_is_not_reported() {
    let root = killed_in_a_write();
    root.mdos("resolve send --happened").exits(0);
    root.is_idle();
    // The person has had the answer to their own request.
    root.job("bad", "when: manual\nverify: exit-code", "false").mdos("run bad").exits(1);
    root.is_idle();
}

#[test]
fn a_failure_that_only_an_agent_or_the_page_saw_is_reported() {
    let root = Root::new();
    root.policy(AGENT_ROWS).job("bad", "when: manual\nverify: exit-code", "false").cycle().exits(0);
    with_call(&root, "run", json!({"intent": "bad", "idempotency_key": "k"})).shell(MCP).exits(0);
    root.cycle().exits(1).says("failed  bad");
    root.is_idle();

    let sessions = root.events("session.end").len();
    Served::start(&root, "").post("intents/bad/run", json!({})).is(202);
    eventually("the page's cycle", || root.events("session.end").len() > sessions);
    root.mdos("replay --check").exits(0);
    root.cycle().exits(1).says("failed  bad");
}

#[test]
fn a_failure_of_a_cycle_that_was_then_killed_is_reported() {
    let root = Root::new();
    root.write("mdos.yaml", "jobs: 1").job("bad", "priority: 1\nverify: exit-code", "false");
    kill_while_running(root.job("slow", &format!("{WRITES_HOME}\nidempotent: true"), PAUSE));
    root.write("~/go", "").cycle().exits(1).says("failed  bad");
    root.is_idle();
}

#[test]
fn work_that_is_handed_to_an_agents_run_is_done_after_it() {
    let root = Root::new();
    root.policy(AGENT_ROWS).job("slow", &format!("when: manual\n{WRITES_HOME}"), PAUSE);
    with_call(&root, "run", json!({"intent": "slow", "idempotency_key": "k"}));
    let server = root.command("sh").args(["-c", MCP]).spawn().unwrap();
    root.wait_for("~/begun").simple("due").job("bad", "verify: exit-code", "false");
    assert_eq!(root.mdos("run-once --json").exits(0).json()["handed_over"], true);
    root.write("~/go", "");
    finish(server).exits(0);
    assert_eq!(root.read("workspace/out/due"), "due\n");
    root.cycle().exits(1).says("failed  bad");
    root.is_idle();
}

#[test]
fn so_is_work_that_is_handed_to_a_command_which_runs_no_cycle() {
    let root = Root::new();
    // A rerun has nothing but its stage, so the job waits for a file there.
    root.job("a", "outputs: out/a", "touch begun; until [ -e go ]; do sleep 0.02; done; echo > out/a");
    let in_stage = |command: &str| {
        eventually("the job", || {
            root.shell(&format!("cd .mdos/stages/*/work; test -e begun; {command}")).code == Some(0)
        });
    };
    let cycle = root.spawn("run-once");
    in_stage("touch go");
    finish(cycle).exits(0);

    let rerun = root.spawn("replay --rerun a");
    in_stage("true");
    assert_eq!(root.simple("due").mdos("run-once --json").exits(0).json()["handed_over"], true);
    in_stage("touch go");
    finish(rerun).exits(0);
    root.wait_for("workspace/out/due").mdos("replay --check").exits(0);
}

#[test]
fn work_that_is_handed_over_keeps_its_flags() {
    if lacks("git") {
        return;
    }
    let root = Root::in_git();
    root.policy(AGENT_ROWS).job("slow", &format!("when: manual\n{WRITES_HOME}"), PAUSE);
    with_call(&root, "run", json!({"intent": "slow", "idempotency_key": "k"}));
    let server = root.command("sh").args(["-c", MCP]).spawn().unwrap();
    root.wait_for("~/begun").simple("due").mdos("run-once --commit").exits(0);
    root.write("~/go", "");
    finish(server).exits(0);
    root.shell("git ls-files --error-unmatch workspace/out/due").exits(0);
}
