//! What a job with `edits` may do, and what becomes of its changes.

use super::{DELETE_ROW, NOON, NOTE_ROWS, vault};
use crate::harness::{Root, block};

const TIDY: &str = "echo more >> n/a.md; echo new > n/new.md; mkdir n/sub; mv n/b.md n/sub/b.md; rm n/c.md";

fn with_notes(root: Root) -> Root {
    root.note("n/a.md", "a\n").note("n/b.md", "b\n").note("n/c.md", "c\n");
    root
}

#[track_caller]
fn is_untouched(root: &Root) {
    let notes: Vec<_> = root.snapshot("workspace/n").into_iter().collect();
    assert_eq!(notes, ["a", "b", "c"].map(|name| (format!("{name}.md"), format!("{name}\n").into_bytes())));
}

#[test]
fn a_job_changes_creates_moves_and_deletes_and_undo_reverses_it_all() {
    let root = with_notes(vault());
    root.job("tidy", "edits: [n/]", TIDY).cycle().exits(0).says("done").says("changed 4 files");
    root.holds("n/a.md", "a\nmore\n").holds("n/new.md", "new\n").holds("n/sub/b.md", "b\n");
    root.lacks("n/b.md").lacks("n/c.md").is_idle();
    root.mdos("explain tidy").says("moved n/b.md to n/sub/b.md").says("deleted n/c.md");
    root.mdos("undo tidy").exits(0);
    is_untouched(&root);
    root.mdos("verify").exits(0);
    let reports = root.snapshot("reports");
    root.remove("reports").mdos("replay").exits(0);
    assert!(root.snapshot("reports") == reports);
}

#[test]
fn a_run_that_changes_nothing_is_idle() {
    let root = with_notes(vault());
    root.job("tidy", "edits: [n/]", "touch n/a.md; mv n/b.md n/x; mv n/x n/b.md").cycle().exits(0);
    root.is("tidy", "idle", "it changed nothing");
}

#[test]
fn verify_sees_the_changes_and_the_files_before_and_can_refuse_them() {
    let root = with_notes(vault());
    let job = |verify| block("sh run", TIDY) + &block("sh verify", verify);
    root.intent("tidy", "edits: [n/]", &job("test -e n/c.md")).cycle().exits(1).says("unverified");
    is_untouched(&root);
    let compare = r#"test ! -e n/c.md; grep -q more n/a.md; test "$(cat "$MDOS_BEFORE/n/a.md")" = a"#;
    root.intent("tidy", "edits: [n/]", &job(compare)).cycle().exits(0).says("passed its verify block");
}

#[test]
fn it_needs_an_output_row_before_it_runs_and_a_delete_row_to_remove_or_move() {
    let root = with_notes(Root::new());
    root.job("tidy", "when: manual\nedits: [n/]", TIDY);
    root.mdos("run tidy").exits(1).says("denied").says("| allow | `intents/tidy.md` | output | `n/");
    assert_eq!(root.starts(), "");

    root.policy(NOTE_ROWS);
    for script in ["rm n/a.md", "mv n/a.md n/z.md"] {
        root.job("tidy", "when: manual\nedits: [n/]", &format!("echo more >> n/b.md; {script}"));
        root.mdos("run tidy").exits(1).says("| allow | `intents/tidy.md` | delete | `n/");
        is_untouched(&root);
    }
    root.policy(&format!("{NOTE_ROWS}{DELETE_ROW}| deny | `**` | delete | `n/a.md` |\n"));
    root.mdos("run tidy").exits(1).says("is denied by");
    is_untouched(&root);
}

#[test]
fn a_new_file_answers_to_the_rows_too() {
    let root = with_notes(Root::new());
    root.policy(&format!("{NOTE_ROWS}| deny | `**` | output | `n/private/**` |\n"));
    root.job("tidy", "edits: [n/]", "mkdir n/private; echo x > n/private/x.md").cycle().exits(1).says("is denied by");
    is_untouched(&root);
}

#[test]
fn budget_files_caps_a_run() {
    let root = with_notes(vault());
    root.job("tidy", "edits: [n/]\nbudget: {files: 3}", TIDY).cycle().exits(1).says("`budget.files` allows 3");
    is_untouched(&root);
    root.job("tidy", "edits: [n/]\nbudget: {files: 4}", TIDY).cycle().exits(0);
}

#[test]
fn no_change_reaches_what_guards_the_job() {
    for script in [
        "mkdir -p policies; echo '| allow |' > policies/more.md",
        "mkdir -p n/.git; echo x > n/.git/config.md; ln -s /etc/passwd n/link.md",
        "ln n/a.md n/again.md",
        "echo '- [x] Approve' > mdos.md",
        "mkfifo n/pipe.md",
    ] {
        let root = with_notes(vault());
        root.write("mdos.yaml", "timezone: UTC\nstatus_note: mdos.md\n");
        root.job("bad", "edits: ['**']", &format!("echo more >> n/b.md; {script}")).cycle().exits(1).says("unverified");
        is_untouched(&root);
        assert!(!root.lacks("policies/more.md").read("workspace/mdos.md").contains("[x]"));
    }
}

#[test]
fn a_jobs_own_edits_do_not_trigger_it_but_a_persons_do() {
    let root = with_notes(vault());
    root.job("stamp", "when: changed\nedits: [n/]", "echo stamp >> n/a.md; [ ! -e n/b.md ] || mv n/b.md n/z.md");
    root.cycle().exits(0);
    root.is_idle().holds("n/a.md", "a\nstamp\n");
    root.note("n/c.md", "typed\n").cycle().exits(0);
    root.is_idle().holds("n/a.md", "a\nstamp\nstamp\n");
}

#[test]
fn a_job_that_edits_each_file_runs_once_for_each_version_that_a_person_made() {
    let root = with_notes(vault());
    root.job("stamp", "each: 'n/*.md'\nedits: ['${item}']", r#"echo stamp >> "$MDOS_ITEM""#).cycle().exits(0);
    root.shell("touch -d yesterday workspace/n/*").exits(0);
    root.is_idle().note("n/a.md", "typed\n").cycle().exits(0);
    root.holds("n/a.md", "typed\nstamp\n").holds("n/b.md", "b\nstamp\n");
}

#[test]
fn a_persons_edit_during_the_run_triggers_it_again() {
    let root = with_notes(vault());
    root.slow_job("count", "when: changed\nedits: [n/]", "cat n/c.md > n/a.md");
    root.meanwhile(|| root.note("n/c.md", "typed\n")).exits(0);
    root.write("~/go", "").cycle().exits(0);
    root.holds("n/a.md", "typed\n");
}

#[test]
fn jobs_that_change_one_note_take_turns() {
    let root = vault();
    root.write("mdos.yaml", "timezone: UTC\njobs: 4\n").note("count.md", "0\n");
    for id in ["one", "two", "three"] {
        root.job(id, "edits: ['*.md']", "n=$(head -n 1 count.md); sleep 0.1; sed -i \"1s/.*/$((n + 1))/\" count.md");
    }
    root.job("log", "outputs: [{path: count.md, mode: append}]", "echo logged > count.md").cycle().exits(0);
    root.holds("count.md", "3\nlogged\n");
}

#[test]
fn a_line_that_a_job_wrote_is_a_proposal_and_one_that_it_moved_stays_the_persons() {
    let root = vault();
    root.job("send", "when: manual\nparams: {to: {}}\nverify: exit-code", "true");
    root.note("n/a.md", "- [ ] Mine [run:: send] [to:: me] 📅 2027-03-04\n").note("n/b.md", "");
    let script = "cat n/a.md > n/b.md; : > n/a.md; echo '- [ ] [run:: send] [to:: job]' >> n/b.md";
    root.job("move", "edits: [n/]", script).at(NOON);
    root.at("2027-03-04T12:00");
    assert!(root.read("workspace/n/b.md").starts_with("- [x] Mine"));
    root.item_is(2, "awaiting_approval", "proposal");
}

#[test]
fn a_job_cannot_get_a_line_run_by_changing_it_or_by_moving_it_to_a_note_that_may_call() {
    for (line, script) in [
        ("- [x] [run:: send]", "sed 's/\\[x\\]/[ ]/' n/a.md > calls/b.md; : > n/a.md"),
        ("- [ ] [run:: send]", "mv n/a.md calls/b.md"),
        ("%%\n- [ ] [run:: send]\n%%", "grep run n/a.md > calls/b.md; : > n/a.md"),
    ] {
        let root = Root::new();
        root.policy(&format!("| allow | `**` | output | `**` |\n| allow | `calls/**` | run | `*` |\n{DELETE_ROW}"));
        root.job("send", "when: manual\nverify: exit-code", "true").note("n/a.md", &format!("{line}\n"));
        root.job("move", "edits: [n/, calls/]", script).cycle();
        root.cycle();
        root.item_is(1, "awaiting_approval", "proposal");
        assert_eq!(root.starts(), "move");
    }
}

#[test]
fn an_intent_that_a_job_edited_is_a_proposal_until_a_person_accepts_it() {
    let root = vault();
    root.job("other", "when: manual\noutputs: out/other", "echo old > out/other");
    root.job("patch", "edits: [intents/other.md]", "sed -i s/old/new/ intents/other.md").cycle().exits(0);
    root.mdos("run other").says("awaiting_approval").says("proposal");
    root.mdos("accept intents/other.md").exits(0);
    root.cycle();
    root.holds("out/other", "new\n");
}

#[test]
fn a_binary_file_and_names_with_any_characters_are_changed_like_a_note() {
    let root = vault();
    root.write("workspace/n/pic.png", b"\x89PNG\0old").note("n/$(it's) [a] *é*.md", "a\n");
    root.job(
        "tidy",
        "edits: [n/]",
        r#"printf 'new\0' > n/pic.png; for f in n/*.md; do mv "$f" "n/-$(basename "$f")"; done"#,
    );
    root.cycle().exits(0);
    root.holds("n/pic.png", "new\0").holds("n/-$(it's) [a] *é*.md", "a\n");
}

#[test]
fn a_change_set_is_committed_to_git_with_the_ledger() {
    let root = with_notes(Root::in_git());
    root.policy(&format!("{NOTE_ROWS}{DELETE_ROW}")).job("tidy", "edits: [n/]", TIDY);
    root.shell("git add -A; git commit -qm notes; mdos run-once --commit").exits(0);
    assert_eq!(root.shell("git status --porcelain").stdout, "");
}

#[test]
fn a_file_that_is_moved_out_of_what_the_job_may_edit_is_not_deleted() {
    for script in ["mkdir old; mv n/a.md old/", "mkdir .trash; mv n/a.md .trash/x.md", "mv n/a.md .; echo more >> a.md"]
    {
        let root = with_notes(vault());
        root.job("file", "edits: [n/]", script).cycle().exits(1).says("which `edits` does not name");
        is_untouched(&root);
    }
}

#[test]
fn no_note_changes_if_an_output_of_the_same_run_cannot_be_published() {
    for (mode, archive) in [("create", &b"older\n"[..]), ("append", b"\xff\xfea\0")] {
        let root = with_notes(vault());
        let keys = format!("edits: [n/]\noutputs: [{{path: archive.md, mode: {mode}}}]");
        root.write("workspace/archive.md", archive).job("file", &keys, "mv n/a.md archive.md");
        root.cycle().exits(1).says("no file was changed");
        is_untouched(&root);
    }
}

#[test]
fn undo_gives_a_deleted_file_its_mode_back() {
    let root = with_notes(vault());
    root.job("clear", "edits: [n/]", "rm n/a.md n/b.md");
    let ran = root
        .shell("cd workspace/n; chmod 600 a.md; chmod 755 b.md; mdos run-once; mdos undo clear; stat -c %a [ab].md");
    ran.exits(0).says("600\n755\n");
}

#[test]
fn moving_the_item_to_its_folder_is_no_evidence_of_work() {
    let root = with_notes(vault());
    root.job("file", "each: 'n/*'\nmove_to: done\nedits: [log.md]", "true").cycle().exits(0).says("it changed nothing");
    is_untouched(&root);
}

#[test]
fn an_item_that_is_edited_and_renamed_within_its_glob_is_processed_once() {
    let root = vault();
    let script = r#"echo tag >> "$MDOS_ITEM"; echo "n/x$(basename "$MDOS_ITEM")" > "$MDOS_MOVE_TO""#;
    root.note("n/a.md", "a\n").job("file", "each: 'n/*'\nedits: [n/]", script).cycle().exits(0);
    root.shell("touch -d yesterday workspace/n/*").exits(0);
    root.is_idle().holds("n/xa.md", "a\ntag\n").mdos("undo file").exits(0);
    root.holds("n/a.md", "a\n").lacks("n/xa.md");
}

#[test]
fn a_checkbox_whose_job_acted_and_changed_no_file_is_not_repeated_by_an_edit() {
    let root = vault();
    let script = r#"echo sent >> "$MDOS_USER_HOME/sent"; echo Nothing new > "$MDOS_RESULT""#;
    root.job("send", "when: manual\nneeds: {write: ['~/']}\nedits: [n/]", script);
    root.note("todo.md", "- [ ] Send [run:: send]\n").cycle().says("Nothing new");
    root.note("todo.md", "- [ ] Send it [run:: send]\n").cycle();
    assert_eq!(root.read("~/sent"), "sent\n");
}

#[test]
fn a_line_in_a_template_does_not_run_because_a_job_moved_it() {
    let root = vault();
    root.plugin("templates.json", serde_json::json!({"folder": "T"})).note("T/a.md", "- [ ] [run:: send]\n");
    root.job("send", "when: manual\nverify: exit-code", "true").job("move", "edits: [T/, n/]", "mv T/a.md n/").cycle();
    root.cycle();
    root.item_is(1, "awaiting_approval", "proposal");
}

#[test]
fn each_takes_no_values() {
    vault()
        .job("a", "each: '${daily}'\nverify: exit-code", "true")
        .mdos("check")
        .exits(1)
        .says("not filled into `each`");
}
