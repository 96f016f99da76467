use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::Value;

use crate::harness::{Root, WRITES_HOME, finish};

const MAY_CALL: &str = "| allow | `**` | run | `*` |\n";
const TELL: &str = r#"cat "$MDOS_EVENT" >> "$MDOS_USER_HOME/told""#;

fn told(root: &Root) -> String {
    let facts = root.read("~/told");
    let facts = facts.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    facts
        .map(|facts| format!("{} {} {}", facts["event"], facts["intent"], facts["state"]).replace('"', ""))
        .collect::<Vec<_>>()
        .join(", ")
}

fn flaky(keys: &str) -> Root {
    let root = Root::new();
    root.policy(MAY_CALL).job("a", &format!("when: changed\ninputs: in\nverify: exit-code\n{keys}"), "grep -q ok in");
    root
}

#[test]
fn handlers_hear_of_the_start_and_the_end_of_a_streak() {
    let root = flaky("on_failure: h\non_recovery: h");
    root.job("h", &format!("when: manual\n{WRITES_HOME}"), TELL);
    for text in ["ok 1", "bad 1", "bad 2", "ok 2", "ok 3", "bad 3"] {
        root.write("workspace/in", text).cycle();
    }
    assert_eq!(told(root.is_idle()), "failure a failed, recovery a done, failure a failed");
}

#[test]
fn retries_come_before_the_handler() {
    let root = flaky("on_failure: h\nbudget: {attempts: 2}");
    root.job("h", &format!("when: manual\n{WRITES_HOME}"), TELL)
        .write("workspace/in", "bad")
        .at("2100-01-04T00:00")
        .exits(1);
    root.at("2100-01-04T00:01").exits(1);
    assert_eq!(root.starts(), "a a h");
}

#[test]
fn a_call_needs_a_run_row_for_its_owner() {
    let root = flaky("on_failure: h");
    root.job("h", &format!("when: manual\n{WRITES_HOME}"), TELL).policy("| allow | `intents/h.md` | run | `h` |\n");
    root.mdos("check").says("no policy row allows it to run `h`");
    root.write("workspace/in", "bad").cycle().exits(1);
    root.is("h", "denied", "| allow | `intents/a.md` | run | `h` |").is_idle().policy(MAY_CALL).cycle().exits(0);
    assert_eq!(told(&root), "failure a failed");
}

#[test]
fn failing_handlers_do_not_call_each_other_for_ever() {
    let root = flaky("on_failure: h");
    let flip = r#"cd "$MDOS_USER_HOME"; if [ -e flag ]; then rm flag; else touch flag; false; fi"#;
    root.job("h", &format!("when: manual\n{WRITES_HOME}\non_failure: h\non_recovery: h"), flip)
        .write("workspace/in", "bad")
        .cycle()
        .exits(1);
    assert_eq!(root.is_idle().starts(), "a h h h");
    for id in ["x", "y"] {
        root.job(id, "when: attention\nverify: exit-code", "false");
    }
    root.intent("broken", "", "").mdos("run-once --jobs 1").exits(1);
    assert_eq!(root.is_idle().starts(), "a h h h x y");
}

#[test]
fn attention_hears_of_each_thing_once() {
    let root = flaky("");
    root.job("h", &format!("when: attention\n{WRITES_HOME}"), TELL);
    for text in ["ok", "bad 1", "bad 2", "ok", "bad 3"] {
        root.write("workspace/in", text).cycle();
    }
    root.policy("| ask | `**` | output | `out/b` |\n").simple("b").cycle().exits(0);
    assert_eq!(told(root.is_idle()), "attention a failed, attention a failed, attention b awaiting_approval");
}

#[test]
fn status_still_says_overdue_once_the_cause_of_a_refused_run_is_gone() {
    let root = Root::new();
    root.job("a", "when: manual\noverdue: 2h\nneeds: {read: ~/disk}\nverify: exit-code", "true");
    root.at("2020-01-01T00:00").exits(0);
    root.mdos("run a").says("does not exist");
    root.write("~/disk/file", "").cycle();
    root.mdos("status --check").exits(1).says("overdue").says("but a new one can");
}

#[test]
fn an_overdue_intent_needs_a_person_until_it_is_done() {
    let root = Root::new();
    root.job("a", "when: manual\noverdue: 2h\nverify: exit-code", "true").job(
        "h",
        &format!("when: attention\n{WRITES_HOME}"),
        TELL,
    );
    root.at("2020-01-01T00:00").exits(0);
    assert_eq!(root.at("2020-01-01T01:59").stdout, "");
    root.at("2020-01-01T02:01").says("overdue");
    root.is_idle().mdos("status --check").exits(1);
    assert!(root.read("reports/README.md").contains("overdue") && told(&root) == "attention a waiting");
    root.shell("mdos run a; mdos status --check").exits(0);
}

#[test]
fn only_a_sound_cycle_sends_a_heartbeat() {
    let root = Root::new();
    let monitor = TcpListener::bind("127.0.0.1:0").unwrap();
    root.write("mdos.yaml", format!("heartbeat: http://{}/secret", monitor.local_addr().unwrap()));
    let cycle = root.spawn("run-once");
    let (mut stream, _) = monitor.accept().unwrap();
    let head: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    assert_eq!((&*head[0], &*finish(cycle).exits(0).stderr), ("GET /secret HTTP/1.1", ""));

    root.write("workspace/policies/empty.md", "").cycle().exits(1);
    root.remove("workspace/policies/empty.md").write("ledger/z.ndjson", "junk\n").cycle().exits(3);
    monitor.set_nonblocking(true).unwrap();
    assert!(monitor.accept().is_err());
    drop(monitor);
    assert!(!root.remove("ledger/z.ndjson").cycle().exits(0).says("heartbeat").stderr.contains("secret"));
}
