use crate::harness::Root;

fn operation(root: &Root, id: &str) -> String {
    root.row(id)["operation"].as_str().unwrap().to_owned()
}

#[test]
fn it_puts_back_what_was_replaced_and_says_that_effects_stay() {
    let root = Root::new();
    root.write("workspace/out/old", "by hand");
    root.job(
        "a",
        "outputs: [out/old, out/new]\nneeds: {write: ['~/']}",
        r#"echo 1 | tee out/old out/new > "$MDOS_USER_HOME/x""#,
    );
    root.shell("mdos run-once; mdos undo a").exits(0).says("outside the workspace is not undone");
    assert!(root.read("workspace/out/old") == "by hand" && !root.has("workspace/out/new") && root.has("~/x"));
    root.is("a", "done", "undone").is_idle().mdos("undo a").exits(2).says("undone already");
    root.shell("mdos verify; mdos replay --check --restore").exits(0);
}

#[test]
fn it_goes_back_one_run_at_a_time_and_never_over_a_later_change() {
    let root = Root::new();
    root.job("a", "params: {v: string}\noutputs: out/a", "echo $MDOS_PARAM_V > out/a");
    let runs = ["1", "2", "3"].map(|value| (root.mdos(&format!("run a v={value}")).exits(0), operation(&root, "a")).1);
    root.shell(&format!("mdos undo {}; mdos undo {}", runs[2], runs[1])).exits(0);
    assert_eq!(root.read("workspace/out/a"), "1\n");
    let undone = root.write("workspace/out/a", "edited").mdos(&format!("undo {} --json", runs[0])).exits(1).json();
    assert!(undone["left"][0]["path"] == "out/a" && root.read("workspace/out/a") == "edited");
    root.mdos(&format!("explain {}", runs[0]))
        .says("wrote out/a; the content was not checked; an undo was tried, and failed");
    assert!(!root.mdos("trace out/a").exits(0).stdout.contains("undone since"));
    root.remove("workspace/out/a")
        .shell(&format!("mdos replay --restore; grep 1 workspace/out/a; mdos undo {}", runs[0]))
        .exits(0);
    assert!(!root.has("workspace/out/a"));
}

#[test]
fn it_takes_out_added_text_and_moves_a_file_back() {
    let root = Root::new();
    root.write("workspace/out/log.md", "before\n").drop_file("workspace/in/x", "x");
    root.job(
        "a",
        "each: 'in/*'\nmove_to: out/done\noutputs: {path: out/log.md, mode: append}",
        "echo new > out/log.md",
    );
    root.shell("mdos run-once; echo after >> workspace/out/log.md; mdos undo a").exits(0);
    assert_eq!(root.is_idle().read("workspace/out/log.md"), "before\nafter\n");
    assert!(root.has("workspace/in/x") && !root.has("workspace/out/done/x"));
}

#[test]
fn from_another_machine_it_waits_for_the_runner() {
    let root = Root::new();
    root.simple("a").job("b", "verify: exit-code", "true").cycle().exits(0);
    root.mdos("undo b").exits(2).says("changed no file");
    root.shell("MDOS_RUNNER=laptop mdos undo a; test -e workspace/out/a").exits(0).says("waiting");
    root.cycle().exits(0).says("undone");
    assert!(!root.is_idle().has("workspace/out/a"));
}

#[test]
fn of_several_copies_of_added_text_it_takes_out_one_only_if_they_follow_each_other() {
    for (before, after) in [
        ("new\n", Some("new\n")),
        ("other\nnew\nnew\n", Some("other\nnew\nnew\n")),
        ("new\nother\n", None),
        ("```\nnew\n```\n", None),
        ("# Monday\nnew\n# Tuesday\n", None),
    ] {
        let root = Root::new();
        root.write("workspace/out/log.md", before);
        root.job("a", "outputs: {path: out/log.md, mode: append}", "echo new > out/log.md").cycle().exits(0);
        let appended = root.read("workspace/out/log.md");
        root.mdos("undo a").exits(i32::from(after.is_none()));
        assert_eq!(root.read("workspace/out/log.md"), after.unwrap_or(&appended));
    }
}

#[test]
fn it_takes_a_ticked_checkbox_and_brings_the_status_note_up_to_date() {
    let root = Root::new();
    root.write("mdos.yaml", root.read("mdos.yaml") + "status_note: mdos.md\n");
    root.job("a", "when: manual\noutputs: out/a", "echo 1 > out/a").write("workspace/n.md", "- [ ] Go [run:: a]\n");
    root.policy("| allow | n.md | run | a |").cycle().exits(0);
    root.mdos("undo n.md:1").exits(0).says("out/a");
    assert!(!root.has("workspace/out/a") && root.read("workspace/mdos.md").contains("↩️ done"));
}

#[test]
fn it_leaves_an_older_copy_of_the_added_text_once_the_added_one_is_edited() {
    let root = Root::new();
    root.write("workspace/out/log.md", "# Mon\n- [ ] water\n# Tue\n");
    root.job("a", "outputs: {path: out/log.md, mode: append}", "echo '- [ ] water' > out/log.md").cycle().exits(0);
    let edited = "# Mon\n- [ ] water\n# Tue\n- [x] water\n";
    root.write("workspace/out/log.md", edited).mdos("undo a").exits(1).says("has been edited");
    assert_eq!(root.read("workspace/out/log.md"), edited);
}
