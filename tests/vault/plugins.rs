//! What people and their plugins put in a vault.

use serde_json::json;

use super::{NOON, vault};
use crate::harness::Root;

#[test]
fn a_line_that_a_person_types_in_a_note_that_a_job_wrote_runs() {
    for mode in ["replace", "append"] {
        let root = vault();
        root.job("send", "when: manual\nparams: {to: {}}\nverify: exit-code", "true");
        let script = r#"echo '- [ ] [run:: send] [to:: job]' > "$MDOS_DAILY""#;
        root.job("news", &format!("outputs: [{{path: '${{daily}}', mode: {mode}}}]"), script).at(NOON);
        root.note("2027-03-03.md", &(root.read("workspace/2027-03-03.md") + "- [ ] [run:: send] [to:: me]\n")).at(NOON);
        assert!(root.read("workspace/2027-03-03.md").contains("- [x] [run:: send] [to:: me]"), "{mode}");
        root.item_is(1, "awaiting_approval", "proposal");
    }
}

#[test]
fn the_linters_keys_are_ignored_and_a_typo_is_not() {
    let root = vault();
    let keys = "date created: Monday, March 1st 2027, 9:00:00 am\ndate modified: 2027-03-02\nlinter-yaml-title-alias: A\noutputs: out/a";
    root.job("a", keys, "echo a > out/a").cycle().exits(0).says("done");
    root.job("b", &format!("shedule: '@daily'\n{keys}b"), "true").mdos("check").exits(1).says("`schedule`");
}

#[test]
fn a_glob_that_misses_only_by_letter_case_is_warned_of() {
    let root = vault();
    root.note("inbox/SCAN01.PDF", "").note("Daily Notes/a.md", "");
    root.job("scans", "each: inbox/*.pdf\nverify: exit-code", "true");
    root.job("sum", "when: manual\ninputs: ['daily notes/*.md']\nverify: exit-code", "true");
    root.mdos("check").says("inbox/SCAN01.PDF").says("Daily Notes/a.md");
    root.mdos("status").says("inbox/SCAN01.PDF");
}

#[test]
fn the_global_filter_of_tasks_is_no_part_of_a_parameter() {
    let root = Root::new();
    root.plugin("obsidian-tasks-plugin", json!({"globalFilter": "TODO"})).callable("buy", "handles: ['Buy {what}']");
    root.note("todo.md", "- [ ] TODO Buy milk #mdos\n- [ ] Buy TODOS TODO #mdos\n").cycle().exits(0);
    assert_eq!(root.read("~/buy"), "WHAT=milk\nWHAT=TODOS\n");
}

#[test]
fn the_next_line_is_placed_and_dated_as_tasks_is_set_to() {
    let root = Root::new();
    let settings = json!({"recurrenceOnNextLine": true, "removeScheduledDateOnRecurrence": true});
    root.plugin("obsidian-tasks-plugin", settings).callable("go", "");
    let line = "[run:: go] 🔁 every week";
    root.note("todo.md", &format!("- [ ] {line} ⏳ 2027-03-02 📅 2027-03-03\n")).at(NOON).exits(0);
    root.holds(
        "todo.md",
        &format!("- [x] {line} ⏳ 2027-03-02 📅 2027-03-03 ✅ 2027-03-03\n- [ ] {line} 📅 2027-03-10\n"),
    );
}

#[test]
fn in_a_vault_check_sums_up_the_checkboxes_that_never_opted_in() {
    let root = Root::absent();
    root.write("~/vault/old.md", "- [ ] Old 📅 2021-02-30\n".repeat(40));
    root.shell("mdos init . --workspace ~/vault").exits(0);
    let ran = root.mdos("check").exits(0).says("40 mistakes in checkboxes");
    assert_eq!(format!("{}{}", ran.stdout, ran.stderr).matches("old.md").count(), 1);
    root.write("~/vault/new.md", "- [ ] [run:: hello] 📅 2021-02-30\n").mdos("check").exits(1).says("new.md:1");
}
