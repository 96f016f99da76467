//! `lock`, and edges from an intent that has no outputs.

use crate::harness::{Root, WRITES_HOME};

#[test]
fn intents_with_one_lock_take_turns_and_waiting_uses_no_time() {
    let root = Root::new();
    for id in ["a", "b", "c", "d", "e"] {
        let script = r#"mkdir "$MDOS_USER_HOME/held"; sleep 1; rmdir "$MDOS_USER_HOME/held""#;
        root.job(id, &format!("{WRITES_HOME}\nlock: repo\nbudget: {{time: 4s}}"), script);
    }
    let meets = r#"until [ -e "$MDOS_USER_HOME/held" ]; do sleep 0.02; done"#;
    root.job("free", &format!("{WRITES_HOME}\nlock: other\nbudget: {{time: 30s}}"), meets);
    root.mdos("run-once --jobs 6").exits(0);
    assert_eq!(root.events("operation.committed").len(), 6);
}

#[test]
fn an_edge_from_an_intent_without_outputs_carries_each_commit() {
    let root = Root::new();
    root.job("backup", "when: manual\nneeds: {read: ~/}\nverify: exit-code", r#"test ! -e "$MDOS_USER_HOME/broken""#);
    root.job("prune", "inputs: [{from: backup, max_age: 1d}]\nverify: exit-code", "true").cycle().exits(0);
    root.is("prune", "waiting", "has not been done yet");
    root.shell("mdos run backup; mdos run-once; mdos run backup; mdos run-once").exits(0);
    assert_eq!(root.is_idle().starts(), "backup prune backup prune");
    let commit = &root.events("operation.committed")[2]["trace_id"];
    assert_eq!(root.last("operation.started")["inputs"]["commits"][0], *commit);

    root.job("late", "inputs: [{from: backup, max_age: 1d}]\nverify: exit-code", "true")
        .at("2100-01-01T00:00")
        .says("`max_age`");
    root.write("~/broken", "").mdos("run backup").exits(1);
    root.mdos("run prune").says("the latest result of `backup` is failed");
}
