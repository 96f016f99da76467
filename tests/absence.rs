//! A workspace that is not there, beside one whose intents were deleted on purpose.

use crate::file_systems::{Mount, lacks_bindfs};
use crate::harness::{PAUSE, Root, finish};

#[test]
fn an_unmounted_workspace_removes_nothing_and_is_reported_each_day() {
    if lacks_bindfs() {
        return;
    }
    let root = Root::new();
    root.job("a", "schedule: '0 7 * * *'\noverdue: 26h\noutputs: out/a", "echo > out/a");
    let mount = Mount::of(&root, &[]);
    root.at("2100-01-04T07:00").exits(0);
    drop(mount);
    root.at("2100-01-04T08:00").exits(1).says("the workspace is not there");
    assert_eq!(root.at("2100-01-04T08:01").exits(0).stdout, "");
    root.at("2100-01-09T08:00").exits(1).says("the workspace is not there");
    root.mdos("status --check").exits(1);
    assert!(root.read("reports/README.md").contains("the workspace is not there"));
    for command in ["run a", "new b", "replay --restore", "check"] {
        root.mdos(command).exits(1).says("the workspace is not there");
    }
    assert!(root.snapshot("workspace").is_empty());

    let _mount = Mount::of(&root, &[]);
    root.at("2100-01-09T08:01").exits(0);
    assert!(root.starts() == "a a" && root.events("intent.removed").is_empty());
}

#[test]
fn an_emptied_workspace_is_absent_whatever_is_left_in_it() {
    for emptying in [
        "rm -r workspace/*",
        "find workspace -type f -delete",
        "rm -r workspace/*; mkdir workspace/.stfolder; echo > workspace/stray.md",
        "mkdir other; echo 'workspace: other' >> mdos.yaml",
    ] {
        let root = Root::new();
        root.simple("a").cycle().exits(0);
        root.shell(emptying).exits(0);
        root.cycle().exits(1).says("the workspace is not there");
        assert!(root.events("intent.removed").is_empty(), "{emptying}");
    }
}

#[test]
fn what_is_owed_to_an_absent_workspace_reaches_it_once_it_is_back() {
    for leaving in ["mv workspace ~/away", "mv workspace ~/away; mkdir workspace"] {
        let root = Root::new();
        let keys = "when: manual\nneeds: {write: ['~/']}\noutputs: [out/a, {path: out/log.md, mode: append}]";
        root.callable("a", "").job("a", keys, &format!("{PAUSE}; echo a | tee out/a > out/log.md"));
        let cycle =
            root.write("workspace/n.md", "- [ ] [run:: a]\n").write("workspace/out/log.md", "mine\n").spawn("run-once");
        root.wait_for("~/begun").shell(&format!("{leaving}; touch ~/go")).exits(0);
        finish(cycle).exits(1).says("the workspace is not there");
        root.cycle();
        root.mdos("gc");
        assert!(!root.has("workspace/out"));

        root.shell("rm -rf workspace; mv ~/away workspace; mdos run-once").exits(0);
        assert!(root.read("workspace/out/a") == "a\n" && root.read("workspace/out/log.md") == "mine\na\n");
        assert!(root.is_idle().read("workspace/n.md").starts_with("- [x]") && root.starts() == "a");
    }
}

#[test]
fn a_misspelt_workspace_is_named_and_is_not_made() {
    let root = Root::absent();
    root.write("mdos.yaml", "workspace: vualt\n").write("crontab", "0 1 * * * true\n");
    for command in ["check", "run-once", "status --check", "new a", "import crontab crontab"] {
        root.mdos(command).exits(1).says("vualt").says("the workspace is not there");
    }
    root.mdos("agenda").says("vualt");
    assert!(!root.has("vualt"));
}

#[test]
fn intents_behind_a_link_that_leads_nowhere_are_not_removed() {
    let root = Root::new();
    root.simple("a").simple("b").shell("mkdir ~/disk; mv workspace/intents/b.md ~/disk").exits(0);
    root.link("workspace/linked", "~/disk").cycle().exits(0);
    root.shell("mv ~/disk ~/away; mdos run-once").exits(1).says("linked: this link leads nowhere");
    assert!(root.is_idle().events("intent.removed").is_empty());
    root.remove("workspace/linked").cycle().exits(0);
    assert_eq!(root.events("intent.removed").len(), 1);
}

#[test]
fn intents_can_be_removed_on_purpose() {
    let root = Root::new();
    root.simple("a").simple("b").cycle().exits(0);
    root.remove("workspace/intents").remove("workspace/out").cycle().exits(0).says("all 2 intents are gone");
    assert_eq!(root.is_idle().events("intent.removed").len(), 2);
    root.mdos("status --check").exits(0);
}
