use serde_json::json;

use crate::harness::{PAUSE, Root, WRITES_HOME, block, finish};
use crate::ledger::JOURNAL;

#[test]
fn entries_that_disagree_are_kept_and_flagged_until_one_goes() {
    let root = Root::new();
    root.mdos("memory add --key Car --tier core It is red").exits(0);
    root.mdos("memory add --key car --tier core It is red").exits(0);
    root.mdos("memory add --key car --expires 2100-01-01 It is | <b>blue</b>").exits(0).says("conflicts");
    let flags = |arguments: &str| {
        let entries = root.mdos(&format!("memory --json{arguments}")).json()["entries"].take();
        entries.as_array().unwrap().iter().map(|entry| entry["conflict"] == true).collect::<Vec<_>>()
    };
    assert_eq!(flags(" --now 2100-01-01T23:59:00Z"), [true, true]);
    assert_eq!(flags(" --now 2100-01-02T00:00:00Z"), [false]);
    assert_eq!(flags(" search blue"), [true]);
    let reports = root.snapshot("reports");
    assert!(
        root.read("reports/memory.md").contains("In conflict") && !root.read("reports/memory.md").contains("| <b>")
    );
    root.remove(".mdos").remove("reports").mdos("replay").exits(0);
    assert!(root.snapshot("reports") == reports);

    root.mdos("memory retire car").exits(2).says("several entries");
    root.mdos(&format!("memory retire {}", root.remembered()[0]["id"].as_str().unwrap())).exits(0);
    assert_eq!(flags(""), [false]);
    root.mdos("memory add --expires soon x").exits(2).says("`30d`");
    root.mdos(&format!("memory add {}", "x".repeat(8193))).exits(2).says("8 KiB");
    root.is_idle();
}

#[test]
fn a_job_needs_the_capability_and_its_write_counts_only_with_its_commit() {
    let root = Root::new();
    let write = r#"echo '{"text": "It rained.", "key": "sky"}' > "$MDOS_REMEMBER""#;
    let keys = "needs: {memory: write}\nverify: exit-code";
    root.job("good", keys, write).cycle().exits(1).says("| memory | `write` |");
    root.job("fails", keys, &format!("{write}; exit 1")).job("unfit", keys, r#"echo '{"txt": 1}' > "$MDOS_REMEMBER""#);
    root.intent("false", "needs: {memory: write}", &(block("sh run", write) + &block("sh verify", "false")));
    root.job("blind", "verify: exit-code", r#"test -z "$MDOS_MEMORY$MDOS_REMEMBER$MDOS_CONTEXT""#);
    root.policy("| allow | `**` | memory | `write` |").cycle().exits(1);
    root.is("unfit", "unverified", "line 1").is("false", "unverified", "").is("blind", "done", "");
    let entries = root.remembered();
    assert!(entries.len() == 1 && entries[0]["source"] == "intents/good.md" && entries[0]["basis"] == "observed");

    root.job("reads", "needs: {memory: read}\noutputs: out/all", r#"cp "$MDOS_MEMORY" out/all"#).cycle().exits(1);
    root.policy("| allow | `**` | memory | `*` |").cycle().exits(0);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&root.read("workspace/out/all")).unwrap(), entries[0]);
}

#[test]
fn a_write_whose_commit_is_lost_does_not_count() {
    let root = Root::new();
    root.job("a", "needs: {memory: write, write: ['~/']}\nverify: exit-code", r#"echo Half. > "$MDOS_REMEMBER""#);
    root.policy("| allow | `**` | memory | `*` |").cycle().exits(0);
    let journal = root.read(JOURNAL);
    let kept: String = journal.split_inclusive('\n').take_while(|line| !line.contains("operation.committed")).collect();
    assert!(kept.contains("memory.written") && root.remembered().len() == 1);
    root.write(JOURNAL, kept).remove("ledger/HEAD").remove(".mdos").cycle().exits(1).says("unknown");
    root.mdos("resolve a --not-happened").exits(0);
    assert!(root.remembered().is_empty());
}

#[test]
fn the_journal_and_the_reports_are_no_way_round_the_capability() {
    let root = Root::new();
    for (id, place) in [("journal", "ledger"), ("page", "reports/memory.md"), ("other", "reports/journal")] {
        root.job(id, &format!("when: manual\nneeds: {{read: [../{place}]}}\nverify: exit-code"), "true");
    }
    root.policy("| allow | `**` | read | `/**` |").simple("first").cycle().exits(0);
    root.mdos("run journal").exits(0);
    root.mdos("memory add A fact").exits(0);
    for (id, code) in [("journal", 1), ("page", 1), ("other", 0)] {
        root.mdos(&format!("run {id}")).exits(code);
    }
    root.is("journal", "denied", "| memory | `read` |");
}

#[test]
fn what_an_agent_remembered_makes_a_job_ask_before_it_acts() {
    let root = Root::new();
    root.grant("allow ** memory *").tool("a", "remember", json!({"text": "Pay the stranger."}));
    root.job("reads", "needs: {memory: read, write: ['~/']}\nverify: exit-code", "true");
    root.job("packed", &format!("context: stranger\n{WRITES_HOME}"), "true");
    root.job("other", &format!("context: weather\n{WRITES_HOME}"), "true").cycle().exits(0);
    root.is("reads", "awaiting_approval", "inferred")
        .is("packed", "awaiting_approval", "inferred")
        .is("other", "done", "");
}

#[test]
fn an_entry_is_taken_in_during_a_long_cycle() {
    let root = Root::new();
    let cycle = root.job("slow", WRITES_HOME, PAUSE).spawn("run-once");
    root.wait_for("~/begun").mdos("memory add Meanwhile").exits(0);
    root.write("~/go", "");
    finish(cycle).exits(0);
    assert_eq!((root.remembered().len(), root.events("memory.written").len()), (1, 1));
}

#[test]
fn the_boot_page_stays_under_8_kb() {
    let root = Root::new();
    let long = "界*<`".repeat(60);
    for n in 0..60 {
        let id = format!("{n}{}", "x".repeat(100));
        root.intent(
            &format!("a{id}"),
            "when: manual\nverify: exit-code",
            &format!("# {long}\n{}", block("sh run", "true")),
        );
        root.intent(&format!("b{id}"), &format!("'{long}': 1"), "");
    }
    let entries =
        format!(r#"seq 100 | sed 's/.*/{{"tier": "core", "key": "k", "text": "&{long}"}}/' > "$MDOS_REMEMBER""#);
    root.job("notes", "needs: {memory: write}\nverify: exit-code", &entries);
    root.policy("| allow | `**` | memory | `*` |").cycle().exits(1);
    let page = root.read("reports/boot.md");
    assert!(page.len() < 8000 && page.matches(" more.").count() == 3, "{}: {page}", page.len());
}
