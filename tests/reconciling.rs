//! A `reconcile` block says whether a write that was cut short has happened.

use crate::crashes::kill_while_running;
use crate::harness::{PAUSE, Root, WRITES_HOME, block, eventually, finish};

const LOOK: &str =
    r#"if grep -qs $MDOS_IDEMPOTENCY_KEY "$MDOS_USER_HOME/sent"; then echo happened; else echo not-happened; fi"#;
const SEND: &str = r#"echo $MDOS_IDEMPOTENCY_KEY >> "$MDOS_USER_HOME/sent""#;

fn sender(keys: &str, run: &str, reconcile: &str) -> Root {
    let root = Root::new();
    root.intent("a", &format!("{WRITES_HOME}\n{keys}"), &(block("sh run", run) + &block("sh reconcile", reconcile)));
    root
}

#[test]
fn after_a_crash_it_commits_or_runs_again() {
    for (run, starts) in [(format!("{SEND}; {PAUSE}"), "a"), (format!("{PAUSE}; {SEND}"), "a a")] {
        let root = sender("", &run, LOOK);
        kill_while_running(&root);
        // It counts as running until the last of its processes has let go of the lock.
        eventually("the killed job is gone", || root.row("a")["state"] != "running");
        root.is("a", "unknown", "reconcile").write("~/go", "").cycle().exits(0).says("done");
        assert_eq!((root.is_idle().starts().as_str(), root.read("~/sent").lines().count()), (starts, 1));
        assert_eq!(root.events("operation.committed")[0]["payload"]["evidence"][0] == "reconcile", starts == "a");
    }
}

#[test]
fn anything_but_one_clear_answer_and_exit_0_is_unknown() {
    for answer in [
        "true",
        "echo happened; exit 1",
        "echo happened; echo not-happened",
        "echo it never happened",
        "echo happened >&2",
        "sleep 9",
    ] {
        let root = sender("budget: {time: 1s}", "kill -9 $$", answer);
        root.cycle().exits(1).says("cannot say");
        assert_eq!(root.is("a", "unknown", "mdos resolve").is_idle().starts(), "a", "{answer}");
    }
}

#[test]
fn a_timeout_and_a_cancel_are_reconciled_too() {
    let root = sender("budget: {time: 1s}", &format!("{SEND}; sleep 9"), LOOK);
    root.cycle().exits(0).says("says that it happened");
    let root = sender("", &format!("{PAUSE}; {SEND}"), LOOK);
    let cycle = root.spawn("run-once");
    root.wait_for("~/begun").mdos("cancel a").exits(0);
    finish(cycle).exits(0);
    assert_eq!(root.is("a", "cancelled", "did not").is_idle().starts(), "a");
}

#[test]
fn a_job_that_never_happens_is_not_repeated_for_ever() {
    let root = sender("", "kill -9 $$", LOOK);
    (0..4).for_each(|_| drop(root.cycle()));
    assert_eq!(root.is("a", "failed", "attempt 3").is_idle().starts(), "a a a");
}

#[test]
fn it_is_asked_only_as_the_operation_was_and_within_the_policy() {
    type Change = fn(&Root) -> &Root;
    let changes: [(&str, Change); 3] = [
        ("input", |root| root.write("workspace/in", "other")),
        ("edited", |root| root.write("workspace/intents/a.md", root.read("workspace/intents/a.md") + "More.\n")),
        ("denied", |root| root.policy("| deny | `**` | write | `~/**` |")),
    ];
    for (cause, change) in changes {
        let root = sender("inputs: in", PAUSE, r#"touch "$MDOS_USER_HOME/asked"; echo not-happened"#);
        kill_while_running(root.write("workspace/in", "one"));
        change(&root).cycle().exits(1);
        assert!(!root.is("a", "unknown", cause).has("~/asked"));
    }
}

#[test]
fn an_item_that_happened_is_ticked() {
    let root = sender("when: manual", &format!("{SEND}; kill -9 $$"), LOOK);
    root.policy("| allow | `**` | run | `*` |").write("workspace/n.md", "- [ ] Send [run:: a]\n").cycle().exits(0);
    assert!(root.is_idle().read("workspace/n.md").starts_with("- [x]"));
}
