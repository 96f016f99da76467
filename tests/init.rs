use crate::harness::{Root, lacks};

#[test]
fn the_starter_does_real_work_and_leaves_nothing_waiting() {
    let root = Root::absent();
    root.mdos("init . --run").exits(0).says("reports/README.md");
    root.is("note-stats", "done", "schema").is("open-tasks", "done", "verify");
    assert!(root.read("workspace/out/note-stats.json").starts_with(r#"{"notes": 3,"#));
    assert!(root.read("workspace/out/open-tasks.md").contains("\n- Order seed potatoes ([[notes/garden]])\n"));
    root.is_idle().mdos("check").exits(0).says("0 errors, 0 warnings");
    let status = root.mdos("status --json").json();
    assert!(status["work"].as_array().unwrap().iter().all(|row| row["state"] == "done"), "{status}");
}

#[test]
fn init_adds_little_to_a_vault_with_thousands_of_tasks() {
    let root = Root::absent();
    for note in 0..30 {
        root.write(&format!("~/vault/{note}.md"), "- [ ] One of many\n".repeat(100));
    }
    let printed = root.mdos("init . --workspace ../home/vault --run").exits(0).stdout;
    let written = root.read("~/vault/out/open-tasks.md") + &root.read("~/vault/mdos.md");
    assert!(written.contains(": 3000\n") && (printed + &written).lines().count() < 70, "{written}");
    assert_eq!(root.snapshot("~/vault").len(), 30 + 6);
}

#[test]
fn init_beside_a_vault_overwrites_nothing() {
    let root = Root::absent();
    root.write("~/vault/a = 'b'.md", "- [ ] Call\r\n").write("~/vault/private/x.md", "- [ ] Secret\n");
    root.write("~/vault/out/note-stats.json", "mine").write(".gitignore", "mine\n");
    let before = root.snapshot("~/vault");
    root.mdos("init . --workspace ../home/vault --run").exits(0);
    let after = root.snapshot("~/vault");
    assert!(before.iter().all(|(name, bytes)| after[name] == *bytes));
    assert_eq!(root.read(".gitignore"), "mine\n");
    let tasks = root.read("~/vault/out/open-tasks.md");
    assert!(tasks.contains("Call") && !tasks.contains("Secret") && !root.has("~/vault/notes"));
}

#[test]
fn a_second_init_brings_back_no_policy() {
    let root = Root::absent();
    root.mdos("init .").exits(0);
    root.remove("workspace/policies").mdos("init .").exits(0);
    assert!(!root.has("workspace/policies"));
}

#[test]
fn init_refuses_a_folder_whose_reports_are_a_persons() {
    let root = Root::absent();
    root.write("reports/README.md", "mine").mdos("init . --workspace . --run").exits(2).says("reports is in use");
    assert_eq!(root.snapshot("").len(), 1);
}

#[test]
fn git_gets_the_ledger_byte_for_byte_and_no_logs() {
    if lacks("git") {
        return;
    }
    for has_own_files in [false, true] {
        let root = Root::absent();
        if has_own_files {
            root.write(".gitignore", "*.bak\n").write(".gitattributes", "* text=auto\n");
        }
        root.mdos("init .").exits(0);
        root.job("loud", "verify: exit-code", "echo hello").cycle().exits(0);
        let tracked = root.shell("git init -q; git add .; git ls-files; git check-attr text ledger/HEAD").exits(0);
        let tracked = tracked.says("ledger/HEAD: text: unset").says(".ndjson").stdout;
        assert!(root.has("ledger/logs") && !tracked.contains("logs/") && !tracked.contains(".mdos/"), "{tracked}");
    }
}

#[test]
fn the_root_can_be_its_own_workspace() {
    let root = Root::absent();
    root.write("todo.md", "- [ ] One\n").mdos("init . --workspace . --run").exits(0);
    root.is_idle().mdos("run note-stats").exits(0);
    assert!(root.read("out/note-stats.json").starts_with(r#"{"notes": 1,"#), "reports were counted as notes");
}

#[test]
fn new_writes_an_intent_that_runs_and_never_overwrites() {
    let root = Root::new();
    root.mdos("new it's;new").exits(0);
    root.mdos("run it's;new").exits(0).says("done");
    root.mdos("new it's;new").exits(2).says("there already");
    root.mdos("new ../escape").exits(2);
}
