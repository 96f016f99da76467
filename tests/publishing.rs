use std::os::unix::fs::PermissionsExt;

use crate::harness::{PAUSE, Root, finish};

#[test]
fn only_declared_outputs_are_published() {
    let root = Root::new();
    let script = "mkdir out/site/css; echo > out/site/css/a; echo > out/site/run; chmod +x out/site/run; echo > out/stray; echo new > note";
    root.write("workspace/note", "mine").job("a", "inputs: note\noutputs: out/site/", script).cycle().exits(0);
    assert_eq!(root.snapshot("workspace/out").into_keys().collect::<Vec<_>>(), ["site/css/a", "site/run"]);
    assert_eq!(root.read("workspace/note"), "mine");
    assert_ne!(root.path("workspace/out/site/run").metadata().unwrap().permissions().mode() & 0o100, 0);
    assert!(root.snapshot(".mdos/stages").is_empty());
}

#[test]
fn replaced_bytes_and_their_mode_are_kept() {
    let root = Root::new();
    root.write("workspace/out/a", "by hand").simple("a").shell("chmod 600 workspace/out/a").exits(0);
    root.cycle().exits(0).says("kept as ledger/objects/");
    assert!(root.read("workspace/out/a") == "a\n" && root.keeps("by hand"));
    assert_eq!(root.path("workspace/out/a").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_edit_made_during_the_run_stays() {
    for existed in [true, false] {
        let root = Root::new();
        if existed {
            root.write("workspace/out/a", "old");
        }
        let cycle = root
            .job("a", "outputs: out/a\nneeds: {write: ['~/']}", &format!("{PAUSE}; echo job > out/a"))
            .spawn("run-once");
        root.wait_for("~/begun").write("workspace/out/a", "edited").write("~/go", "");
        finish(cycle).says("edited while the job ran");
        assert!(root.read("workspace/out/a") == "edited" && root.keeps("job\n"));
        assert!(root.is_idle().read("reports/README.md").contains("was not published"));
    }
}

#[test]
fn a_link_planted_during_the_run_is_not_followed() {
    let root = Root::new();
    let cycle =
        root.job("a", "outputs: out/a\nneeds: {write: ['~/']}", &format!("{PAUSE}; echo > out/a")).spawn("run-once");
    root.wait_for("~/begun").link("workspace/out", "~/").write("~/go", "");
    finish(cycle).exits(1).says("is a link");
    assert!(!root.has("~/a"));
    root.mdos("status --check").exits(1);
    root.remove("workspace/out").cycle().exits(0);
    assert!(root.has("workspace/out/a") && root.events("operation.started").len() == 1);
}

#[test]
fn a_large_artifact_is_kept_only_until_it_is_published() {
    let root = Root::new();
    root.job("a", "outputs: out/a", "head -c 17M /dev/zero > out/a").cycle().exits(0);
    assert_eq!(root.path("workspace/out/a").metadata().unwrap().len(), 17 << 20);
    assert!(root.snapshot("ledger").values().all(|bytes| bytes.len() < 1 << 20));
}
