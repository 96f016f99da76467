//! `approval: result`

use super::{NOTE_ROWS, vault};
use crate::harness::Root;

fn held() -> Root {
    let root = vault();
    root.note("n/a.md", "one\ntwo\n").note("n/b.md", "b\n");
    root.job("tidy", "approval: result\nedits: [n/]", "sed -i s/one/ONE/ n/a.md; mv n/b.md n/c.md");
    root.cycle().says("awaiting_approval");
    root.holds("n/a.md", "one\ntwo\n").lacks("n/c.md").is_idle();
    root
}

#[test]
fn a_result_is_shown_and_then_published_without_another_run() {
    let root = held();
    root.mdos("explain tidy").says("-one").says("+ONE").says("n/c.md").says("To make exactly these changes");
    root.mdos("approve tidy --for 7d").exits(2);
    root.mdos("gc --now 2100-01-01T00:00:00Z").exits(0);
    root.note("n/a.md", "one\ntwo\ntyped\n").mdos("approve tidy").exits(0);
    root.is("tidy", "waiting", "the next cycle publishes it").cycle().exits(0).says("done");
    root.holds("n/a.md", "ONE\ntwo\ntyped\n").holds("n/c.md", "b\n").is_idle();
    assert_eq!(root.starts(), "tidy");
    root.mdos("verify").exits(0);
}

#[test]
fn a_result_that_is_rejected_cancelled_or_orphaned_is_never_published() {
    for decision in ["mdos reject tidy", "mdos cancel tidy", "rm workspace/intents/tidy.md"] {
        let root = held();
        root.shell(decision).exits(0);
        root.cycle();
        assert_ne!(root.mdos("approve tidy").code, Some(0));
        root.is_idle().holds("n/a.md", "one\ntwo\n").lacks("n/c.md");
        assert_eq!(root.starts(), "tidy");
    }
}

#[test]
fn it_holds_outputs_too_and_each_result_needs_its_own_approval() {
    let root = vault();
    root.job("draft", "when: manual\napproval: result\noutputs: out/draft.md", r"date +%N > out/draft.md");
    root.mdos("run draft").says("awaiting_approval");
    root.lacks("out/draft.md").mdos("approve draft").exits(0);
    root.cycle().exits(0);
    let first = root.read("workspace/out/draft.md");
    root.mdos("run draft").says("awaiting_approval");
    root.cycle();
    root.holds("out/draft.md", &first);
}

#[test]
fn a_result_that_fails_verification_is_not_offered() {
    let root = vault();
    root.job(
        "draft",
        "approval: result\noutputs: [{path: out/n.json, schema: {type: integer}}]",
        "echo no > out/n.json",
    );
    root.cycle().exits(1).says("unverified");
    assert_ne!(root.mdos("approve draft").code, Some(0));
}

#[test]
fn a_schedule_starts_no_run_while_its_last_result_waits() {
    let root = vault();
    root.job("draft", "schedule: '@hourly'\napproval: result\noutputs: out/draft.md", "echo $MDOS_SLOT > out/draft.md");
    for hour in 10..14 {
        root.at(&format!("2027-03-03T{hour}:30"));
    }
    assert_eq!(root.starts(), "draft");
    root.is("draft", "awaiting_approval", "approval: result");
}

#[test]
fn an_ask_row_for_delete_holds_only_a_run_that_deletes() {
    let root = Root::new();
    root.policy(&format!("{NOTE_ROWS}| ask | `**` | delete | `n/**` |\n")).note("n/a.md", "a\n");
    root.job("add", "edits: [n/]", "echo b > n/b.md").cycle().exits(0).says("done");
    root.job("clear", "edits: [n/]", "rm n/a.md").cycle().says("awaiting_approval");
    root.holds("n/a.md", "a\n").mdos("approve clear").exits(0);
    root.cycle().exits(0);
    root.lacks("n/a.md");
}

#[test]
fn the_calling_line_is_ticked_only_once_the_result_is_approved() {
    let root = vault();
    root.job(
        "draft",
        "when: manual\napproval: result\noutputs: out/d.md",
        r#"echo d > out/d.md; echo Done > "$MDOS_RESULT""#,
    );
    root.note("todo.md", "- [ ] [run:: draft]\n").cycle().says("awaiting_approval");
    root.is_idle().holds("todo.md", "- [ ] [run:: draft]\n").mdos("approve draft").exits(0);
    root.cycle().exits(0);
    let note = root.read("workspace/todo.md");
    assert!(note.starts_with("- [x] ") && note.ends_with("\n  - Done\n"), "{note}");
}

#[test]
fn an_approval_does_not_outweigh_a_row_that_was_added_since() {
    let root = held();
    root.policy(&format!("{NOTE_ROWS}| deny | `**` | delete | `**` |\n")).mdos("approve tidy");
    root.cycle().says("the policy no longer allows delete `n/b.md`");
    root.holds("n/a.md", "one\ntwo\n").is("tidy", "awaiting_approval", "");
}

#[test]
fn no_byte_hides_the_change_to_a_note() {
    let root = vault();
    root.note("a.md", "dear\n")
        .job("spoil", "approval: result\nedits: [a.md]", r"printf 'gone\351\0\n' > a.md")
        .cycle();
    root.mdos("explain spoil").says("-dear").says("+gone");
}

#[test]
fn an_item_moves_together_with_the_links_to_it_and_with_what_was_typed_meanwhile() {
    let root = vault();
    root.note("in/a.md", "a\n").note("index.md", "[[a]]\n");
    root.job("file", "each: 'in/*'\napproval: result\nedits: [index.md]", r#"echo done/b.md > "$MDOS_MOVE_TO""#)
        .cycle();
    root.write("workspace/in/a.md", "a\ntyped\n").mdos("approve file").exits(0);
    root.cycle().exits(0);
    root.holds("done/b.md", "a\ntyped\n").holds("index.md", "[[b]]\n");
}
