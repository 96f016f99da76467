//! A person changes the files while a job with `edits` runs.

use std::io::Write;

use super::vault;

#[test]
fn what_a_person_types_meanwhile_is_merged_and_outlasts_an_undo() {
    let root = vault();
    root.note("n/a.md", "one\r\ntwo\r\nthree\r\n");
    root.slow_job("tidy", "edits: [n/]", r"sed -i s/one/ONE/ n/a.md; printf 'added\r\n' >> n/a.md");
    root.meanwhile(|| root.note("n/a.md", "one\r\ntwo!\r\nthree\r\ntyped")).exits(0);
    root.holds("n/a.md", "ONE\r\ntwo!\r\nthree\r\ntyped\r\nadded\r\n");
    root.note("n/a.md", &format!("later\r\n{}", root.read("workspace/n/a.md"))).mdos("undo tidy").exits(0);
    assert_eq!(root.read("workspace/n/a.md").trim_end(), "later\r\none\r\ntwo!\r\nthree\r\ntyped");
}

#[test]
fn a_moved_note_takes_along_what_was_typed_in_it() {
    let root = vault();
    root.note("n/a.md", "one\ntwo\n");
    root.slow_job("tidy", "edits: [n/]", "mv n/a.md n/b.md; sed -i '1i top' n/b.md");
    root.meanwhile(|| root.note("n/a.md", "one\ntwo\ntyped\n")).exits(0);
    root.holds("n/b.md", "top\none\ntwo\ntyped\n").lacks("n/a.md");
}

#[test]
fn on_any_conflict_no_file_changes_and_a_person_is_told_once() {
    for (script, person) in [
        ("echo job > n/z.md", "echo person > z.md"),
        ("rm n/z.md", "echo typed >> z.md"),
        ("echo job >> n/z.md", "rm z.md"),
        ("echo job > n/new.md", "echo person > new.md"),
        ("mv n/z.md n/new.md", "echo person > new.md"),
        ("mv n/z.md n/new.md", "rm z.md"),
        ("mkdir n/new; echo job > n/new/x.md", "echo person > new"),
    ] {
        let root = vault();
        root.note("n/a.md", "a\n").note("n/z.md", "z\n");
        root.slow_job("tidy", "edits: [n/]", &format!("echo more >> n/a.md; {script}"));
        let mut left = Default::default();
        let ran = root.meanwhile(|| {
            root.shell(&format!("cd workspace/n; {person}")).exits(0);
            left = root.snapshot("workspace/n");
        });
        ran.exits(1).says("no file was changed");
        assert!(root.snapshot("workspace/n") == left, "{script}");
        assert!(root.keeps("a\nmore\n"));
        assert_eq!(root.row("tidy")["code"], "conflict");
        root.is_idle().mdos("status --check").exits(1);
    }
}

#[test]
fn an_undo_that_conflicts_changes_nothing_and_can_be_asked_for_again() {
    let root = vault();
    root.note("n/a.md", "a\n").note("n/z.md", "z\n");
    root.job("tidy", "edits: [n/]", "echo A > n/a.md; echo Z > n/z.md").cycle().exits(0);
    root.note("n/a.md", "typed\n").mdos("undo tidy").exits(1).says("n/a.md");
    root.holds("n/a.md", "typed\n").holds("n/z.md", "Z\n");
    root.note("n/a.md", "A\n").mdos("undo tidy").exits(0);
    root.holds("n/a.md", "a\n").holds("n/z.md", "z\n");
}

#[test]
fn no_file_changes_while_one_of_them_is_open_for_writing() {
    let root = vault();
    root.note("n/a.md", "a\n").note("n/z.md", "z\n");
    root.slow_job("tidy", "edits: [n/]", "sed -i '1i top' n/a.md n/z.md");
    let mut writer = None;
    root.meanwhile(|| writer = Some(root.hold_open("workspace/n/z.md"))).exits(1).says("open for writing");
    root.holds("n/a.md", "a\n");
    writer.take().unwrap().write_all(b"typed\n").unwrap();
    root.cycle();
    root.holds("n/a.md", "top\na\n").holds("n/z.md", "top\nz\ntyped\n").is("tidy", "done", "");
}

#[test]
fn a_long_note_that_both_rewrote_is_merged_or_refused_without_a_hang() {
    let root = vault();
    let lines = |mark: &str| (0..90_000).map(|number| format!("{mark} {}\n", number * 7919 % 5003)).collect::<String>();
    root.note("n/a.md", &lines("line")).slow_job("tidy", "edits: [n/]", "sort -o n/a.md n/a.md");
    let typed: String = lines("line").lines().rev().map(|line| format!("{line}\n")).collect();
    root.meanwhile(|| root.note("n/a.md", &typed)).exits(1).says("no file was changed");
    assert!(root.read("workspace/n/a.md") == typed);
}
