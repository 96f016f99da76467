//! Publishing beside a program that has the file open for writing.

use std::fs::File;
use std::io::Write;

use crate::harness::{MDOS, PAUSE, Ran, Root, eventually, finish};

const LOG: &str = "workspace/out/log.md";

fn appending(root: &Root) -> &Root {
    let keys = "outputs: {path: out/log.md, mode: append}\nneeds: {write: ['~/']}";
    root.write(LOG, "mine\n").job("a", keys, &format!("{PAUSE}; echo added > out/log.md"))
}

fn cycle_on_nfs(root: &Root) -> Ran {
    finish(root.command(&MDOS).arg("run-once").env("MDOS_NFS", "1").spawn().unwrap())
}

#[test]
fn a_slow_save_that_crosses_an_append_keeps_both_texts() {
    for has_leases in [true, false] {
        let root = Root::new();
        let mut command = appending(&root).command(&MDOS);
        let cycle = command.arg("run-once").envs((!has_leases).then_some(("MDOS_NFS", "1"))).spawn().unwrap();
        let mut save = File::create(root.wait_for("~/begun").path(LOG)).unwrap();
        root.write("~/go", "");
        eventually("the commit", || !root.events("operation.committed").is_empty());
        std::thread::sleep(std::time::Duration::from_millis(200));
        save.write_all(b"mine\nand more\n").unwrap();
        drop(save);
        finish(cycle);
        root.cycle();
        assert_eq!(root.read(LOG), "mine\nand more\nadded\n");
    }
}

#[test]
fn an_append_waits_for_a_note_that_stays_open_and_a_person_is_told() {
    let root = Root::new();
    let mut logger = appending(&root).write("~/go", "").hold_open(LOG);
    root.cycle().exits(1).says("log.md open for writing");
    root.cycle().exits(1).says("log.md open for writing");
    root.is("a", "waiting", "not yet published").mdos("status --check").exits(1);
    assert!(root.row("a")["needs_person"] == true && root.read("reports/README.md").contains("open for writing"));
    assert_eq!(root.events("problem.found").len(), 1);

    logger.write_all(b"logged\n").unwrap();
    drop(logger);
    root.cycle().exits(0);
    assert_eq!(root.is_idle().read(LOG), "mine\nlogged\nadded\n");
    root.is("a", "done", "").mdos("status --check").exits(0);
}

#[test]
fn a_tick_waits_for_a_note_that_is_held_open() {
    let root = Root::new();
    root.job("a", "when: manual\nverify: exit-code\nneeds: {write: ['~/']}", PAUSE)
        .policy("| allow | `**` | run | `*` |");
    let cycle = root.write("workspace/n.md", "- [ ] [run:: a]\n").spawn("run-once");
    let mut editor = root.wait_for("~/begun").hold_open("workspace/n.md");
    root.write("~/go", "");
    finish(cycle).exits(1).says("n.md open for writing");
    root.mdos("status --check").exits(1);
    editor.write_all(b"\ntyped\n").unwrap();
    drop(editor);
    root.cycle().exits(0);
    let note = root.is_idle().read("workspace/n.md");
    assert!(note.starts_with("- [x]") && note.ends_with("\ntyped\n") && root.starts() == "a", "{note}");
    root.mdos("status --check").exits(0);
}

#[test]
fn a_late_write_to_an_output_stays_and_the_jobs_version_is_kept() {
    let root = Root::new();
    let mut editor = root.simple("a").write("workspace/out/a", "old\n").hold_open("workspace/out/a");
    root.cycle().exits(1).says("open for writing");
    editor.write_all(b"typed\n").unwrap();
    drop(editor);
    root.cycle().says("was not published");
    assert!(root.is_idle().read("workspace/out/a") == "old\ntyped\n" && root.keeps("a\n"));
    assert_eq!(root.row("a")["needs_person"], true);
}

#[test]
fn an_undo_waits_for_a_writer_too() {
    let root = Root::new();
    root.simple("a").cycle().exits(0);
    let mut editor = root.hold_open("workspace/out/a");
    root.mdos("undo a").says("open for writing");
    editor.write_all(b"typed\n").unwrap();
    drop(editor);
    root.cycle().says("it has changed since");
    assert_eq!(root.is_idle().read("workspace/out/a"), "a\ntyped\n");
}

#[test]
fn without_leases_a_late_write_is_kept_and_reported() {
    let root = Root::new();
    let mut logger = appending(&root).write("~/go", "").hold_open(LOG);
    cycle_on_nfs(&root).exits(0);
    // The second of these leaves a list of what it went by, which the late write must outdate.
    root.is_idle().is_idle();
    logger.write_all(b"logged\n").unwrap();
    cycle_on_nfs(&root).exits(1).says("a program wrote to `log.md` after mdos had replaced it");
    assert_eq!(root.read(LOG), "mine\nadded\n");
    assert_eq!(Vec::from_iter(root.snapshot("workspace/.mdos-displaced").into_values()), [b"mine\nlogged\n"]);
    root.remove("workspace/.mdos-displaced").cycle().exits(0);
    root.mdos("status --check").exits(0);
}

#[test]
fn a_job_never_replaces_a_persons_file_that_it_was_not_shown() {
    for keys in
        ["inputs: 'out/J/*.md'\noutputs: out/J/", "outputs: out/J/", "inputs: 'out/J/*.md'\noutputs: out/J/a.md"]
    {
        let root = Root::new();
        root.write("workspace/out/J/a.md", "mine\n").job("a", keys, "echo more >> out/J/a.md");
        root.cycle().says("out/J/a.md was not published").says("was not shown");
        root.mdos("run a").says("was not shown");
        assert!(root.read("workspace/out/J/a.md") == "mine\n" && root.keeps("more\n"), "{keys}");
        root.mdos("status --check").exits(1);
    }
}

#[test]
fn a_tree_replaces_its_own_files_and_those_that_it_was_shown() {
    let root = Root::new();
    let script = "echo more >> out/J/a.md; echo $MDOS_IDEMPOTENCY_KEY > out/J/own";
    root.write("workspace/out/J/a.md", "mine\n")
        .job("a", "inputs: out/J/a.md\noutputs: out/J/", script)
        .cycle()
        .exits(0);
    let first = root.read("workspace/out/J/own");
    root.mdos("run a").exits(0).says("wrote 2 files");
    assert!(root.read("workspace/out/J/a.md") == "mine\nmore\nmore\n" && root.read("workspace/out/J/own") != first);
    root.write("workspace/out/J/own", "edited").mdos("run a").says("out/J/own was not published");
    assert_eq!(root.read("workspace/out/J/own"), "edited");
}

#[test]
fn a_tree_replaces_its_own_file_that_an_undo_has_put_back() {
    let root = Root::new();
    root.job("a", "outputs: out/J/", "echo $MDOS_IDEMPOTENCY_KEY > out/J/own").cycle().exits(0);
    let first = root.read("workspace/out/J/own");
    root.shell("mdos run a; mdos undo a").exits(0);
    assert_eq!(root.read("workspace/out/J/own"), first);
    root.mdos("run a").exits(0);
    assert_ne!(root.read("workspace/out/J/own"), first);
}

#[test]
fn a_request_whose_result_is_not_published_is_not_answered_with_done() {
    let root = Root::new();
    let _logger = appending(&root).write("~/go", "").hold_open(LOG);
    let ran = root.mdos("run a").exits(1).says("waiting  a");
    assert_eq!(format!("{}{}", ran.stdout, ran.stderr).matches("open for writing").count(), 1);
}
