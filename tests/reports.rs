use crate::harness::Root;

fn eventful() -> Root {
    let root = Root::new();
    root.write("mdos.yaml", "timezone: Pacific/Auckland").simple("good").job("denied", "outputs: x", "true");
    root.job("fails", "verify: exit-code", "false")
        .job("bare", "verify: exit-code", "true")
        .intent("broken", "oops: 1", "");
    root.mdos("run-once --now 2027-01-04T20:00:00Z").exits(1);
    root.mdos("run good").exits(0);
    root
}

#[test]
fn replay_gives_the_same_bytes_from_the_ledger_alone() {
    let root = eventful();
    let reports = root.snapshot("reports");
    let ledger = root.snapshot("ledger");
    assert!(reports.contains_key("journal/2027-01-05.md"));
    root.remove("reports").remove(".mdos").mdos("replay --check").exits(1).says("README.md");
    root.shell("mv workspace ~/away; echo 'timezone: UTC' > mdos.yaml; mdos replay; mv ~/away workspace").exits(0);
    assert!(root.snapshot("reports") == reports && root.snapshot("ledger") == ledger);
    root.is_idle().mdos("replay --check").exits(0);
}

#[test]
fn replay_check_names_what_differs_and_writes_nothing() {
    let root = eventful();
    root.write("reports/intents/good.md", "all fine").write("reports/intents/forged.md", "done");
    root.mdos("replay --check").exits(1).says("intents/good.md").says("intents/forged.md");
    assert_eq!(root.read("reports/intents/good.md"), "all fine");
    root.mdos("replay").exits(0);
    root.mdos("replay --check").exits(0);
}

#[test]
fn each_idle_cycle_brings_deleted_reports_back() {
    let root = Root::new();
    root.simple("a").cycle().exits(0);
    for _ in 0..3 {
        root.shell("rm -r reports/*; sleep 0.1").exits(0);
        root.cycle().exits(0);
        assert!(root.has("reports/graph.md"));
    }
}

#[test]
fn what_needs_a_person_comes_first() {
    let root = eventful();
    let front = root.read("reports/README.md");
    let (urgent, _) = front.split_once("## Intents").unwrap();
    assert!(["[denied]", "[fails]", "[broken]"].iter().all(|id| urgent.contains(id)) && !urgent.contains("[good]"));
    assert!(root.read("reports/intents/bare.md").contains("exit-code only"));
}

#[test]
fn a_run_leaves_other_pages_alone() {
    let root = eventful();
    let before = root.snapshot("reports");
    root.mdos("run good").exits(0);
    let after = root.snapshot("reports");
    assert!(after.iter().all(|(name, page)| before.get(name) == Some(page)
        || !name.starts_with("intents/")
        || name == "intents/good.md"));
    assert!(
        after
            .iter()
            .all(|(name, page)| !name.starts_with("journal/")
                || before.get(name).is_none_or(|old| page.starts_with(old)))
    );
}

#[test]
fn a_jobs_words_stay_text() {
    let root = Root::new();
    let ran = root
        .job("a|b", "verify: exit-code", r"printf '<img src=x> [a](b) | \033[31m\302\2332J `=this` #tag'; false")
        .cycle()
        .exits(1);
    assert!(!ran.stdout.contains('\x1b') && !root.mdos("explain a|b").stdout.contains('\x1b'));
    let front = root.read("reports/README.md");
    assert!(front.contains(r"| [a\|b](intents/a%7Cb.md) |"), "{front}");
    assert!(front.contains(r"\<img src\=x\> \[a\](b) \| \\u{9b}2J \=this \#tag"), "{front}");
}
