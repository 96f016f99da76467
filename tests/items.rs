use crate::harness::{PAUSE, Root, WRITES_HOME, finish};

const EACH: &str = "each: 'in/*'\nmove_to: out/done\nverify: exit-code";

#[test]
fn a_file_waits_until_it_is_still() {
    let root = Root::new();
    root.job("a", EACH, "true").write("workspace/in/a", "half");
    // A clock far ahead makes this independent of how fast the test runs.
    let written = "2140-01-01T00:00:00Z".parse::<jiff::Timestamp>().unwrap() + jiff::SignedDuration::from_secs(1);
    std::fs::File::open(root.path("workspace/in/a")).unwrap().set_modified(written.try_into().unwrap()).unwrap();
    assert_eq!(root.at("2140-01-01T00:00").stdout, "");
    root.at("2140-01-01T00:01").says("moved to out/done/a");
}

#[test]
fn each_content_runs_once_and_a_move_overwrites_nothing() {
    let root = Root::new();
    root.job("a", EACH, "true");
    for content in ["1", "2", "1"] {
        root.drop_file("workspace/in/a.txt", content).cycle().exits(0);
    }
    assert_eq!(root.snapshot("workspace/out/done").into_values().collect::<Vec<_>>(), [b"2", b"1"]);
    assert!(root.is_idle().starts() == "a a" && root.has("workspace/in/a.txt"));
}

#[test]
fn a_file_edited_during_its_run_stays() {
    let root = Root::new();
    let keys = format!("each: 'in/*'\nmove_to: out/done\n{WRITES_HOME}");
    let cycle = root.drop_file("workspace/in/a", "old").job("a", &keys, PAUSE).spawn("run-once");
    root.wait_for("~/begun").drop_file("workspace/in/a", "new").write("~/go", "");
    finish(cycle).exits(0);
    assert!(root.starts() == "a a" && root.read("workspace/out/done/a") == "new");
}

#[test]
fn the_move_is_gated_and_a_denied_file_holds_no_other() {
    let root = Root::new();
    root.policy("| deny | `**` | input | `in/a` |\n").drop_file("workspace/in/a", "").drop_file("workspace/in/b", "");
    root.job("a", &EACH.replace("out/done", "elsewhere"), "true").cycle().exits(1).says("output `elsewhere/b`");
    root.job("a", &EACH.replace("out/done", "policies"), "true").cycle().exits(1).says("no row can allow");
    root.job("a", EACH, "true").cycle().says("moved to out/done/b");
    root.is("a", "denied", "in/a").is_idle().remove("workspace/in/a").cycle().exits(0);
    root.is("a", "done", "in/b");
}

#[test]
fn a_failed_write_is_repeated_for_a_file_only_on_request() {
    let root = Root::new();
    let keys = format!("each: 'in/*'\n{WRITES_HOME}");
    root.drop_file("workspace/in/a", "").job("a", &keys, "false").cycle().exits(1).says("mdos run a item=in/a");
    root.job("a", &keys, "true").cycle().exits(0);
    root.is("a", "failed", "").mdos("run a").exits(2);
    root.mdos("run a item=in/a").exits(0);
    assert_eq!(root.is("a", "done", "").is_idle().starts(), "a a");
}

#[test]
fn an_unknown_file_stops_the_rest() {
    let root = Root::new();
    root.drop_file("workspace/in/a", "").drop_file("workspace/in/b", "");
    root.job("a", &format!("each: 'in/*'\nmove_to: out/done\n{WRITES_HOME}"), "[ $MDOS_ITEM = in/b ] || kill -9 $$")
        .cycle()
        .exits(1);
    assert_eq!(root.is_idle().starts(), "a");
    root.shell("mdos resolve a --happened; mdos run-once").exits(0);
    assert_eq!((&*root.starts(), root.snapshot("workspace/out/done").len()), ("a a", 2));
}

#[test]
fn a_resolved_file_closes_no_edge() {
    let root = Root::new();
    let keys = "each: 'in/*'\neffect: write\noutputs: 'out/${item}'";
    root.job("a", keys, "grep ok $MDOS_ITEM > out/$MDOS_ITEM || kill -9 $$").job(
        "b",
        "inputs: {from: a}\nverify: exit-code",
        "true",
    );
    root.drop_file("workspace/in/1", "ok").drop_file("workspace/in/2", "bad").cycle().exits(1);
    root.is("b", "waiting", "unknown")
        .remove("workspace/in/2")
        .shell("mdos resolve a --not-happened; mdos run-once")
        .exits(0);
    root.is("b", "done", "");
}

#[test]
fn touching_a_file_repeats_no_failed_run() {
    for keys in [WRITES_HOME, "verify: exit-code"] {
        let root = Root::new();
        root.drop_file("workspace/in/a", "x").job("a", &format!("each: 'in/*'\n{keys}"), "false").cycle().exits(1);
        root.write("workspace/in/a", "x").is_idle().drop_file("workspace/in/a", "x").is_idle().is("a", "failed", "");
    }
}

#[test]
fn a_name_that_is_not_text_holds_no_other_file() {
    let root = Root::new();
    root.job("a", EACH, "true")
        .shell("mkdir workspace/in; cd workspace/in; touch -d 2020-01-01 {1..8} $'caf\\xe9'")
        .exits(0);
    root.cycle().exits(1);
    assert_eq!(root.is("a", "invalid", "UTF-8").is_idle().snapshot("workspace/out/done").len(), 8);
}

#[test]
fn moved_files_are_no_new_items_wherever_they_go() {
    for (each, folder) in [("in/*", "in/${date}"), ("in/**", "in/done-${date}")] {
        let root = Root::new();
        root.policy("| allow | `**` | output | `in/**` |\n").drop_file("workspace/in/a", "");
        root.job("a", &format!("each: '{each}'\nmove_to: '{folder}'\nverify: exit-code"), "true").cycle().exits(0);
        assert_eq!(root.is_idle().starts(), "a");
    }
}

#[test]
fn a_move_gets_round_neither_a_deny_nor_a_proposal() {
    let root = Root::new();
    let text = root.job("child", "verify: exit-code", "true").read("workspace/intents/child.md");
    root.remove("workspace/intents").write("workspace/seed", text).policy("| deny | `**` | output | `in/**` |\n");
    root.job("parent", "inputs: seed\noutputs: out/new/child.md", "cp seed out/new/child.md")
        .drop_file("workspace/in/a", "");
    root.job("a", EACH, "true").job("b", &EACH.replace("in/*", "out/new/*"), "true").at("2140-01-01T00:00").exits(1);
    assert!(root.has("workspace/out/done/child.md") && root.has("workspace/in/a"));
    root.is("child", "awaiting_approval", "proposal").is("a", "denied", "output `in/a`");
}

#[test]
fn a_bad_file_closes_no_edge_and_is_forgotten_once_it_is_gone() {
    let root = Root::new();
    root.job("a", "each: 'in/*'\noutputs: 'out/${item}'", "grep ok $MDOS_ITEM > out/$MDOS_ITEM");
    root.job("b", "inputs: {from: a, path: 'out/**'}\nverify: exit-code", "true");
    root.drop_file("workspace/in/1", "ok").drop_file("workspace/in/2", "bad").cycle().exits(1);
    root.is("a", "failed", "in/2").is("b", "done", "").remove("workspace/in/2").cycle().exits(0);
    root.mdos("status --check").exits(0);
}
