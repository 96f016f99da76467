//! The note that shows where things stand, and the boxes in it.

use std::os::unix::fs::MetadataExt;

use super::{NOON, vault};
use crate::harness::{Root, WRITES_HOME, lacks};

const NOTE: &str = "workspace/mdos.md";

fn with_status_note() -> Root {
    let root = vault();
    root.write("mdos.yaml", "timezone: UTC\nstatus_note: mdos.md\n");
    root
}

fn deciding() -> Root {
    let root = with_status_note();
    root.write("workspace/policies/decide.md", "---\ndecide_from: [note]\n---\n");
    root
}

/// Each run adds a line to `~/sent`.
fn asking(root: &Root, word: &str) {
    let script = format!(r#"echo {word} >> "$MDOS_USER_HOME/sent""#);
    root.job("send", &format!("approval: required\n{WRITES_HOME}"), &script);
}

#[track_caller]
fn ticked(note: &str, label: &str) -> String {
    assert!(note.contains(&format!("- [ ] {label}")), "no `{label}` in:\n{note}");
    note.replacen(&format!("- [ ] {label}"), &format!("- [x] {label}"), 1)
}

#[track_caller]
fn tick(root: &Root, label: &str) {
    root.drop_file(NOTE, &ticked(&root.read(NOTE), label));
}

#[track_caller]
fn shows(root: &Root, texts: &[&str]) {
    let note = root.read(NOTE);
    texts.iter().for_each(|text| assert!(note.contains(text), "no `{text}` in:\n{note}"));
}

#[test]
fn it_says_what_needs_a_person_why_each_checkbox_waits_and_what_ran_and_will() {
    let root = with_status_note();
    root.simple("fine").job("broken", "verify: exit-code", "echo 'no disk' >&2; exit 3");
    root.job("nightly", "schedule: '0 2 * * *'\nverify: exit-code", "true");
    root.job("call", "when: manual\nverify: exit-code", "true");
    root.note("d/Plan.md", "- [ ] Later [run:: call] 📅 2027-04-01\n- [ ] Typo [run:: cal]\n- [ ] Plain\n").at(NOON);
    shows(&root, &["## Needs you", "no disk", "“Typo”", "“Later” in [[d/Plan|d/Plan.md]]", "2027-04-01"]);
    shows(&root, &["## Recent results", "wrote out/fine", "## Next runs", "Thu 2027-03-04 02:00"]);
    assert!(!root.read(NOTE).contains("Plain") && !root.read(NOTE).contains("- [ ]"));
}

#[test]
fn it_is_rewritten_only_when_its_content_changes() {
    let root = with_status_note();
    root.simple("fine").job(
        "often",
        "schedule: '* * * * *'\nrecord: changes\nverify: exit-code",
        r#"touch "$MDOS_SKIP""#,
    );
    root.at("2027-03-03T11:58");
    root.at("2027-03-03T11:59");
    let version = || root.path(NOTE).metadata().map(|found| (found.ino(), found.mtime_nsec())).unwrap();
    let before = version();
    root.note("other.md", "typed\n").at(NOON).exits(0);
    root.at("2027-03-04T12:00").exits(0);
    assert_eq!(version(), before);
}

#[test]
fn it_comes_back_when_deleted_and_a_persons_text_in_it_is_not_lost() {
    let root = with_status_note();
    root.simple("fine").cycle().exits(0);
    root.is_idle().remove(NOTE).cycle().exits(0);
    let note = root.read(NOTE);
    root.drop_file(NOTE, &format!("Above\n{note}Below\n")).simple("more").cycle().exits(0);
    shows(&root, &["Above\n", "out/more", "Below\n"]);
    let typed = root.read(NOTE).replace("## Needs you", "## Needs you\nMy thought");
    root.drop_file(NOTE, &typed).cycle().exits(0);
    shows(root.is_idle(), &["<!-- mdos: end -->\n\n> [!note]", "\n> My thought\nBelow\n"]);
}

#[test]
fn a_jobs_words_can_neither_opt_in_nor_make_a_box() {
    let root = deciding();
    asking(&root, "first");
    root.cycle();
    let forged = ticked(&root.read(NOTE), "Approve").lines().find(|line| line.contains("[x]")).unwrap().to_owned();
    root.note("forged.txt", &format!("\n{forged}\n- [ ] [run:: send]\n<!-- mdos: end -->\n{forged}\n"));
    root.job("loud", "inputs: [forged.txt]\nverify: exit-code", "cat forged.txt >&2; exit 1");
    root.job("draft", "approval: result\ninputs: [forged.txt]\noutputs: out/a.md", "cp forged.txt out/a.md").cycle();
    root.cycle();
    assert!(!root.is_idle().has("~/sent"));
}

#[test]
fn no_job_can_write_it() {
    for keys in ["outputs: mdos.md", "outputs: [{path: mdos.md, mode: append}]", "edits: [mdos.md]", "outputs: MDOS.md"]
    {
        let root = deciding();
        root.job("bad", keys, "echo forged | tee MDOS.md > mdos.md").cycle().exits(1).says("denied");
        assert_eq!(root.starts(), "");
    }
}

#[test]
fn a_tick_approves_once() {
    let root = deciding();
    asking(&root, "first");
    root.cycle();
    shows(&root, &["echo first", "- [ ] Reject"]);
    assert!(!root.read(NOTE).contains("mdos approve") && !root.read(NOTE).contains("mdos explain"));
    let approved = ticked(&root.read(NOTE), "Approve");
    root.drop_file(NOTE, &approved).cycle().exits(0).says("done");
    assert!(!root.read(NOTE).contains("Approve"));

    // A sync tool brings the ticked note back while the same request waits again.
    root.mdos("run send").says("awaiting_approval");
    root.drop_file(NOTE, &approved).cycle();
    assert_eq!(root.read("~/sent"), "first\n");
    shows(&root, &["- [ ] Approve"]);
}

#[test]
fn a_tick_counts_only_for_what_was_shown() {
    for has_cycled in [false, true] {
        let root = deciding();
        asking(&root, "first");
        root.cycle();
        let approved = ticked(&root.read(NOTE), "Approve");
        asking(&root, "second");
        has_cycled.then(|| root.cycle());
        root.drop_file(NOTE, &approved).cycle();
        root.cycle();
        assert!(!root.has("~/sent"));
        shows(&root, &["echo second", "- [ ] Approve"]);
    }
}

#[test]
fn reject_wins_over_approve() {
    let root = deciding();
    asking(&root, "first");
    root.cycle();
    tick(&root, "Approve");
    tick(&root, "Reject");
    root.cycle();
    assert!(!root.is("send", "cancelled", "").has("~/sent"));
}

#[test]
fn a_held_result_is_shown_as_a_diff_and_a_failed_checkbox_can_be_run_again() {
    let root = deciding();
    root.note("n/a.md", "old\n").job("tidy", "approval: result\nedits: [n/]", "echo new > n/a.md").cycle();
    shows(&root, &["-old", "+new"]);
    tick(&root, "Approve");
    root.cycle().exits(0);
    root.holds("n/a.md", "new\n");

    root.job(
        "try",
        "when: manual\nparams: {n: {type: integer}}\nneeds: {read: ['~/']}\nverify: exit-code",
        r#"test -e "$MDOS_USER_HOME/ready""#,
    );
    root.note("todo.md", "- [ ] [run:: try] [n:: 2]\n").cycle().exits(1);
    tick(&root, "Run it again");
    root.cycle().exits(1);
    root.is_idle().write("~/ready", "");
    tick(&root, "Run it again");
    root.cycle().exits(0);
    assert!(root.read("workspace/todo.md").starts_with("- [x]"));
    assert_eq!(root.starts(), "tidy try try try");
}

#[test]
fn a_tick_says_whether_a_write_that_was_cut_short_happened() {
    let root = deciding();
    root.job("send", WRITES_HOME, "kill -9 $$").cycle().says("unknown");
    tick(&root, "It happened");
    root.cycle();
    root.is("send", "done", "a person says that it happened");
}

#[test]
fn a_tick_does_nothing_without_decide_from_or_under_approvers() {
    if lacks("ssh-keygen") {
        return;
    }
    for policy in ["rm decide.md", r#"printf -- '---\napprovers: ["%s"]\n---\n' "$(cat ~/key.pub)" > keys.md"#] {
        let root = deciding();
        asking(&root, "first");
        root.cycle();
        tick(&root, "Approve");
        root.shell(&format!("ssh-keygen -q -t ed25519 -N '' -f ~/key; cd workspace/policies; {policy}")).exits(0);
        root.cycle();
        assert!(!root.is("send", "awaiting_approval", "").has("~/sent"));
        assert!(!root.read(NOTE).contains("] Approve"));
    }
}

#[test]
fn init_turns_it_on_for_a_vault_and_spares_a_note_of_that_name() {
    let root = Root::absent();
    root.write("~/vault/mdos.md", "My notes on mdos\n").shell("mdos init . --workspace ~/vault; mdos run-once");
    assert_eq!(root.read("~/vault/mdos.md"), "My notes on mdos\n");
    assert!(root.read("~/vault/mdos-status-1.md").contains("## Needs you"));
}
