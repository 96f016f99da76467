//! `mode: create`, `optional`, `settle`, `$MDOS_MOVE_TO`, footers, and files that a job had not declared.

use super::vault;

#[test]
fn mode_create_never_replaces() {
    let root = vault();
    root.job("make", "when: manual\noutputs: [{path: out/a.md, mode: create}]", "date +%N > out/a.md");
    root.mdos("run make").exits(0);
    let first = root.read("workspace/out/a.md");
    root.mdos("run make").says("out/a.md was not published");
    root.holds("out/a.md", &first);

    root.slow_job("race", "outputs: [{path: out/b.md, mode: create}]", "echo job > out/b.md");
    root.meanwhile(|| root.note("out/b.md", "typed\n"));
    assert!(root.holds("out/b.md", "typed\n").keeps("job\n"));
}

#[test]
fn an_optional_output_may_be_missing_but_not_wrong() {
    let keys =
        "outputs: [out/a, {path: out/b.json, optional: true, schema: {type: integer}}, {path: out/c/, optional: true}]";
    let root = vault();
    root.job("some", keys, "echo a > out/a").cycle().exits(0).says("the content was not checked");
    let root = vault();
    root.job("wrong", keys, "echo a > out/a; echo no > out/b.json").cycle().exits(1).says("unverified");
    let root = vault();
    root.job("none", "outputs: [{path: out/a, optional: true}]", "true").cycle().exits(0);
    root.is("none", "idle", "it changed nothing");
}

#[test]
fn an_item_waits_until_it_has_been_still_for_as_long_as_settle_says() {
    let root = vault();
    root.job("file", "each: 'in/*'\nsettle: 10m\nmove_to: done\nverify: exit-code", "true");
    root.write("workspace/in/a.md", "a\n").shell("touch -d '9 minutes ago' workspace/in/a.md").exits(0);
    root.cycle().exits(0);
    root.lacks("done/a.md").mdos("status").says("`settle`");
    root.shell("touch -d '11 minutes ago' workspace/in/a.md").exits(0);
    root.cycle().exits(0);
    root.holds("done/a.md", "a\n");
}

#[test]
fn a_job_names_the_new_path_of_its_item() {
    let root = vault();
    root.note("in/1.txt", "filed/Invoice.txt").note("in/2.txt", "filed/Invoice.txt\n").note("in/3.txt", "kept/");
    root.job("file", "each: 'in/*'\nverify: exit-code", r#"cat "$MDOS_ITEM" > "$MDOS_MOVE_TO""#).cycle().exits(0);
    root.holds("filed/Invoice.txt", "filed/Invoice.txt").holds("kept/3.txt", "kept/").is_idle();
    assert_eq!((root.snapshot("workspace/in").len(), root.snapshot("workspace/filed").len()), (0, 2));
}

#[test]
fn a_file_that_is_renamed_within_its_glob_is_not_processed_again() {
    let root = vault();
    root.note("in/a.txt", "a").job(
        "file",
        "each: 'in/*'\nverify: exit-code",
        r#"echo "$MDOS_ITEM.txt" > "$MDOS_MOVE_TO""#,
    );
    root.cycle().exits(0);
    root.is_idle().holds("in/a.txt.txt", "a");
}

#[test]
fn a_path_that_a_job_may_not_write_leaves_the_item_where_it_is() {
    for target in
        ["../out.txt", "/tmp/out.txt", "policies/more.md", ".obsidian/app.json", "a\nb", "private/a.txt", "in"]
    {
        let root = vault();
        root.policy("| allow | `**` | output | `**` |\n| deny | `**` | output | `private/**` |\n")
            .note("in/a.txt", target);
        root.job("file", "each: 'in/*'\nverify: exit-code", r#"cat "$MDOS_ITEM" > "$MDOS_MOVE_TO""#);
        root.cycle().exits(1).says("unverified");
        root.holds("in/a.txt", target);
    }
}

#[test]
fn appended_text_goes_above_whatever_closes_the_note_or_its_section() {
    for (under, before, after) in [
        (", under: Log", "## Log\n- a\n", "\n***\n## Next\n"),
        (", under: Log", "## Log\n- a\n", "\n---\n\n## Next\n"),
        ("", "- a\n", "\n%% kanban:settings\n```\n{}\n```\n%%"),
        (", under: Log", "## 📓 Log:\n- a\n", "\n## Next\n"),
        ("", "- a[^1]\n", "\n[^1]: A footnote\n"),
        ("", "- a\n", "\n---\n[[2027-03-02]] | [[2027-03-04]]\n"),
        ("", "- a\n", "\n___\n```dataview\nLIST\n```\n<!-- end -->\n"),
        ("", "- a\n\n---\nMore prose\n", ""),
    ] {
        let root = vault();
        root.note("a.md", &format!("{before}{after}"));
        root.job("log", &format!("outputs: [{{path: a.md, mode: append{under}}}]"), "echo '- new' > a.md")
            .cycle()
            .exits(0);
        root.holds("a.md", &format!("{before}- new\n{after}")).mdos("undo log").exits(0);
        root.holds("a.md", &format!("{before}{after}"));
    }
}

#[test]
fn a_job_is_told_of_changes_that_it_had_not_declared() {
    let root = vault();
    root.note("n/a.md", "a\n").note("n/b.md", "b\n");
    let script = "echo more >> n/a.md; echo new > n/new.md; mkdir tmp; touch tmp/scratch; echo x > out/x";
    root.job("sloppy", "inputs: [n/]\noutputs: out/x", script);
    root.cycle().exits(0).says("its changes to n/a.md, n/new.md were dropped");
    root.holds("n/a.md", "a\n").lacks("n/new.md");
}

#[test]
fn only_an_edit_that_the_job_did_not_see_is_called_displaced() {
    let root = vault();
    root.note("a.md", "b\na\n").note("b.md", "typed\n");
    let ran = root.job("sort", "inputs: [a.md]\noutputs: [a.md]", "sort -o a.md a.md").cycle().exits(0);
    assert!(!ran.stdout.contains("hand-edited"), "{}", ran.stdout);
    root.job("blind", "outputs: [b.md]", "echo job > b.md").cycle().says("hand-edited").says("mdos undo");
}

#[test]
fn a_row_that_denies_deleting_the_item_keeps_a_job_from_renaming_it() {
    let root = vault();
    root.policy("| allow | `**` | output | `**` |\n| deny | `**` | delete | `**` |\n").note("in/a.txt", "a");
    root.job("file", "each: 'in/*'\nverify: exit-code", r#"echo b.txt > "$MDOS_MOVE_TO""#)
        .cycle()
        .exits(1)
        .says("is denied by");
    root.holds("in/a.txt", "a");
}
