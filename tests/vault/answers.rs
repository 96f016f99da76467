//! `$MDOS_NOTE` and `$MDOS_RESULT`

use super::{NOON, vault};
use crate::harness::Root;

/// A root in which `answer` gives the text of `result.txt` as its result.
fn answering(result: &str) -> Root {
    let root = vault();
    root.note("result.txt", result);
    root.job("answer", "when: manual\ninputs: [result.txt]\nverify: exit-code", r#"cat result.txt > "$MDOS_RESULT""#);
    root
}

#[test]
fn a_result_goes_under_the_ticked_line_in_the_same_write() {
    let root = vault();
    root.job(
        "answer",
        "when: manual\nverify: exit-code",
        r#"echo "Saved from $MDOS_NOTE as [[Page]]" > "$MDOS_RESULT""#,
    );
    root.note("d/todo.md", "- [ ] Go [run:: answer]\n- [ ] Next\n").at(NOON).exits(0);
    root.holds(
        "d/todo.md",
        "- [x] Go [run:: answer] ✅ 2027-03-03\n  - Saved from d/todo.md as [[Page]]\n- [ ] Next\n",
    );
    assert_eq!((root.events("checkbox.ticked").len(), root.events("operation.appended").len()), (1, 0));
}

#[test]
fn a_result_follows_the_notes_outline_and_line_endings() {
    for (line, rest, indent) in [
        ("- [ ]", "\r\n", "\r\n  "),
        ("10. [ ]", "\n", "\n    "),
        ("> - [ ]", "\n", "\n>   "),
        ("- [ ]", "\n\t- A child\n", "\n\t"),
        ("- [ ]", "", "\n  "),
    ] {
        let root = answering("One\nTwo\n");
        root.note("todo.md", &format!("{line} [run:: answer]{rest}")).at(NOON).exits(0);
        let ticked = line.replace("[ ]", "[x]");
        root.holds("todo.md", &format!("{ticked} [run:: answer] ✅ 2027-03-03{indent}- One{indent}- Two{rest}"));
    }
}

#[test]
fn a_result_can_neither_opt_in_nor_hide_the_lines_below() {
    let root = answering(
        "- [ ] Again [run:: answer] #mdos\n[ ] [run:: answer]\n%%\n```\n<!--\n$$\n\u{1b}[2J\r- [ ] x #mdos\n",
    );
    root.note("todo.md", "- [ ] [run:: answer]\n- [ ] Mine\n").cycle().exits(0);
    root.is_idle().mdos("check").exits(0);
    let listed = root.mdos("agenda --all").stdout;
    assert!(listed.contains("Mine") && listed.matches("todo.md").count() == 2, "{listed}");
    assert!(!root.read("workspace/todo.md").contains('\u{1b}'));
}

#[test]
fn a_long_result_is_cut() {
    let root = answering(&"a long line of text\n".repeat(50_000));
    root.note("todo.md", "- [ ] [run:: answer]\n").cycle().exits(0);
    let note = root.read("workspace/todo.md");
    assert!(note.lines().count() == 22 && note.ends_with("…\n"), "{note}");
}

#[test]
fn a_result_holds_no_secret_and_a_failed_job_leaves_none() {
    let root = vault();
    root.write("mdos.yaml", "timezone: UTC\nsecrets: {TOKEN: {file: ~/token}}\n").write("~/token", "hunter2-hunter2");
    root.shell("chmod 600 ~/token").exits(0);
    root.policy("| allow | `**` | run | `*` |\n| allow | `**` | secret | `*` |\n");
    root.job(
        "leak",
        "when: manual\nneeds: {secrets: [TOKEN]}\nverify: exit-code",
        r#"echo "It is $TOKEN" > "$MDOS_RESULT""#,
    );
    root.job("fail", "when: manual\nverify: exit-code", r#"echo Half > "$MDOS_RESULT"; exit 1"#);
    root.note("todo.md", "- [ ] [run:: leak]\n- [ ] [run:: fail]\n").cycle().exits(1);
    let note = root.read("workspace/todo.md");
    assert!(note.contains("It is") && !note.contains("hunter2") && !note.contains("Half"), "{note}");
}

#[test]
fn the_next_line_of_a_repeating_item_does_not_get_the_result() {
    let root = answering("Fine");
    root.note("todo.md", "- [ ] [run:: answer] 🔁 every day 📅 2027-03-03\n").at(NOON).exits(0);
    let ticked = "- [x] [run:: answer] 🔁 every day 📅 2027-03-03 ✅ 2027-03-03\n  - Fine\n";
    root.holds("todo.md", &format!("- [ ] [run:: answer] 🔁 every day 📅 2027-03-04\n{ticked}"));
}
