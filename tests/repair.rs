//! The way out of each refusal.

use crate::harness::{Root, WRITES_HOME, lacks};
use crate::ledger::JOURNAL;

pub const COMMIT: &str = "git add -A; git commit -qm edit";

/// Each run adds a line to `~/ID`.
pub fn sender<'a>(root: &'a Root, id: &str, keys: &str) -> &'a Root {
    root.job(id, &format!("{WRITES_HOME}\n{keys}"), &format!(r#"echo x >> "$MDOS_USER_HOME/{id}""#))
}

fn is_sound(root: &Root) {
    root.cycle();
    root.is_idle().shell("mdos verify; mdos replay --check").exits(0);
}

#[test]
fn whichever_line_is_damaged_nothing_runs_twice_and_no_byte_is_lost() {
    for damaged in 0..9 {
        let root = Root::new();
        sender(&root, "a", "").cycle().exits(0);
        root.simple("b").cycle().exits(0);
        let mut lines: Vec<_> = root.read(JOURNAL).lines().map(|line| format!("{line}\n")).collect();
        lines[damaged] = lines[damaged].replace("mdos", "mdoz");
        root.write(JOURNAL, lines.concat()).cycle().exits(3).says("mdos repair");
        root.mdos("repair --dry-run").exits(0).says("Would repair");
        assert_eq!(root.read(JOURNAL), lines.concat());
        let repaired = root.mdos("repair --json").exits(0).json();
        assert!(repaired["repaired"]["lost"] == 1 && root.keeps(lines.concat()), "{repaired}");
        is_sound(&root);
        assert_eq!((root.read("~/a").as_str(), root.events("ledger.repaired").len()), ("x\n", 1), "line {damaged}");
        root.mdos("repair").exits(0).says("nothing to repair");
    }
}

#[test]
fn a_rewind_holds_what_might_run_again_until_a_person_says() {
    let root = Root::new();
    root.simple("first").cycle().exits(0);
    root.shell("cp -r ledger ~/older").exits(0);
    sender(sender(&root, "a", ""), "b", "").simple("pure").cycle().exits(0);
    root.shell("rm -r ledger; cp -r ~/older ledger").exits(0);
    root.cycle().exits(3).says("newer ledger");
    let held =
        |flags: &str| root.mdos(&format!("repair --json {flags}")).exits(0).json()["held"].as_array().unwrap().len();
    assert_eq!([held("--dry-run"), held("--hold-writes-only")], [3, 2]);
    root.cycle().exits(0);
    root.is("a", "awaiting_approval", "lost").is("pure", "done", "").is_idle();
    root.shell("mdos approve a; mdos reject b; mdos run-once").exits(0);
    is_sound(&root);
    assert_eq!([root.read("~/a"), root.read("~/b")], ["x\nx\n", "x\n"]);
}

#[test]
fn after_a_rewind_slots_files_and_items_are_held_too() {
    let root = Root::new();
    sender(sender(&root, "slot", "schedule: '0 * * * *'"), "file", "each: 'in/*'").callable("item", "");
    root.at("2027-01-04T06:30").exits(0);
    root.shell("cp -r ledger ~/older").exits(0);
    root.drop_file("workspace/in/a", "")
        .write("workspace/n.md", "- [ ] [run:: item]\n")
        .at("2027-01-04T07:00")
        .exits(0);
    root.write("workspace/n.md", "- [ ] [run:: item]\n").shell("rm -r ledger; cp -r ~/older ledger").exits(0);
    root.mdos("repair --now 2027-01-04T07:10:00Z").exits(0).says("n.md:1").says("in/a").says("slots up to");
    root.at("2027-01-04T07:11").exits(0);
    assert_eq!(root.starts(), "");
    root.drop_file("workspace/in/b", "").at("2027-01-04T08:00").exits(0);
    assert_eq!(["~/slot", "~/file", "~/item"].map(|effects| root.read(effects).lines().count()), [2, 2, 1]);
}

#[test]
fn what_git_still_has_comes_back_and_nothing_is_held() {
    if lacks("git") {
        return;
    }
    let root = Root::in_git();
    root.simple("first").mdos("run-once --commit").exits(0);
    sender(&root, "a", "").shell(&format!("{COMMIT}; mdos run-once --commit")).exits(0);
    let journal = root.read(JOURNAL);
    for mishap in ["git reset -q --hard HEAD~", "sed -i 3s/mdos/mdoz/ ledger/*.ndjson", "rm -r ledger"] {
        root.shell(mishap).exits(0);
        root.cycle().exits(3);
        root.mdos("repair").exits(0).says("found again in Git").says("Nothing is held");
        is_sound(&root);
        assert!(root.read(JOURNAL).starts_with(&journal) && root.read("~/a") == "x\n", "{mishap}");
        root.shell(COMMIT).exits(0);
    }
}

#[test]
fn a_sync_tools_copy_of_the_journal_is_set_aside() {
    let root = Root::new();
    root.simple("first").cycle().exits(0);
    sender(&root, "a", "")
        .shell("cp -r . ../other; mdos -C ../other run-once; mdos new b; rm workspace/intents/a.md; mdos run-once")
        .exits(0);
    root.shell(&format!("cp ../other/{JOURNAL} ledger/000000000001.sync-conflict-1.ndjson")).exits(0);
    root.shell("cp ../other/workspace/intents/a.md workspace/intents").exits(0);
    root.cycle().exits(3);
    root.mdos("repair").exits(0).says("set aside").says("held");
    is_sound(&root);
    assert_eq!(root.is("a", "awaiting_approval", "set aside").read("~/a"), "x\n");
}

#[test]
fn a_newer_format_is_not_repaired_away() {
    let root = Root::new();
    root.simple("a").cycle().exits(0);
    let journal = root.read(JOURNAL) + "{\"v\":2,\"seq\":7}\n";
    root.write(JOURNAL, &journal).mdos("repair").exits(3).says("upgrade");
    assert_eq!(root.read(JOURNAL), journal);
}

#[test]
fn objects_are_found_again_or_recorded_as_lost() {
    let root = Root::new();
    root.simple("a").simple("b").cycle().exits(0);
    let object =
        |text: &str| root.snapshot("ledger/objects").into_iter().find(|(_, held)| held == text.as_bytes()).unwrap().0;
    let [a, b] = ["a\n", "b\n"].map(|text| format!("ledger/objects/{}", object(text)));
    root.write(&a, "rot").mdos("verify").exits(3).says("does not match");
    root.remove(&b).remove("workspace/out/b").mdos("verify").exits(3).says("is missing");
    root.mdos("repair").exits(0).says("recorded as lost: 1 object");
    is_sound(&root);
    assert!(root.read(&a) == "a\n" && root.keeps("rot"));
}

#[test]
fn only_the_recorded_runner_runs() {
    let root = Root::new();
    root.simple("a").shell("MDOS_RUNNER=server mdos run-once").exits(0);
    let before = root.simple("b").snapshot("ledger");
    for command in ["run-once", "gc"] {
        root.mdos(command).exits(3).says("`server`").says("--take-over");
    }
    root.shell("mdos status; mdos explain a; mdos log; mdos verify; mdos replay --check; mdos run-once --dry-run")
        .exits(0);
    assert!(root.snapshot("ledger") == before);
    root.mdos("run a").exits(0).says("the runner `server`");
    root.mdos("run-once --take-over --jobs 1").exits(0).says("took over");
    assert_eq!(root.is_idle().starts(), "a a b");
    assert_eq!(root.events("ledger.taken_over")[0]["payload"]["from"], "server");
    root.shell("MDOS_RUNNER=server mdos run-once").exits(3);
}

#[test]
fn what_ran_is_held_even_if_it_is_away_invalid_or_renamed_during_the_repair() {
    let root = Root::new();
    root.callable("item", "").cycle().exits(0);
    root.shell("cp -r ledger ~/older").exits(0);
    sender(sender(sender(&root, "away", ""), "invalid", ""), "renamed", "");
    root.write("workspace/n.md", "- [ ] [run:: item]\n").cycle().exits(0);
    let story = "rm -r ledger workspace/n.md; cp -r ~/older ledger; cd workspace/intents
        mv away.md ~; sed -i s/verify/verfiy/ invalid.md; mdos repair
        mv ~/away.md .; sed -i s/verfiy/verify/ invalid.md; mv renamed.md other.md; echo '- [ ] [run:: item]' > ../n.md";
    root.shell(story).exits(0);
    sender(&root, "new", "").cycle().exits(0);
    assert_eq!(root.starts(), "new");
}

#[test]
fn text_is_not_added_again_when_the_entry_for_it_is_lost() {
    let root = Root::new();
    root.job("a", "outputs: {path: out/log.md, mode: append}", "echo new > out/log.md");
    root.shell("mdos run-once; sed -i '/operation.appended/,$d' ledger/*.ndjson; mdos repair").exits(0);
    is_sound(&root);
    assert_eq!(root.read("workspace/out/log.md"), "new\n");
    root.write(".mdos/repair", "junk").cycle().exits(3);
    root.shell("mdos repair; mdos run-once").exits(0);
}
