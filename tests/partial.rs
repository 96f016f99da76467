//! Nothing is `done` against visible signs that its input or its work was incomplete.

use std::io::Write;

use crate::harness::{PAUSE, Root, block, finish};

const EACH: &str = "each: 'inbox/**'\nmove_to: out/filed\noutputs: out/read";

fn filing() -> Root {
    let root = Root::new();
    root.job("a", EACH, r#"cat "$MDOS_ITEM" > out/read"#);
    root
}

/// A cycle for which the files of the test have been still for so many seconds.
fn cycle_after(root: &Root, seconds: i64) {
    let now = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
    root.mdos(&format!("run-once --now {now}")).exits(0);
}

#[test]
fn a_file_that_is_open_waits_however_long_it_is_still() {
    let root = filing();
    let mut scanner = root.hold_open("workspace/inbox/scan.pdf");
    scanner.write_all(b"page 1\n").unwrap();
    cycle_after(&root, 3600);
    assert_eq!(root.is("a", "idle", "`inbox/scan.pdf` waits, since a program has it open").starts(), "");
    scanner.write_all(b"page 2\n").unwrap();
    drop(scanner);
    cycle_after(&root, 3600);
    assert_eq!(root.read("workspace/out/read"), "page 1\npage 2\n");
    assert_eq!(root.read("workspace/out/filed/scan.pdf"), "page 1\npage 2\n");
}

#[test]
fn a_file_that_is_opened_again_during_its_run_is_not_filed_unread() {
    let root = Root::new();
    root.job("a", &format!("{EACH}\nneeds: {{write: ['~/']}}"), &format!(r#"{PAUSE}; cat "$MDOS_ITEM" > out/read"#));
    let cycle = root.drop_file("workspace/inbox/scan", "page 1\n").spawn("run-once");
    let mut scanner = root.wait_for("~/begun").hold_open("workspace/inbox/scan");
    root.write("~/go", "");
    finish(cycle).exits(1).says("open for writing");
    scanner.write_all(b"page 2\n").unwrap();
    drop(scanner);
    cycle_after(&root, 10);
    assert_eq!(root.read("workspace/out/read"), "page 1\npage 2\n");
    assert_eq!(root.read("workspace/out/filed/scan"), "page 1\npage 2\n");
}

#[test]
fn the_files_of_an_unfinished_download_are_left_alone() {
    let root = filing();
    for name in [
        "a.pdf.crdownload",
        "b.pdf.download/b.pdf",
        "c.iso",
        "c.iso.aria2",
        "d.x1Y2.pdf.part",
        "e.FILEPART",
        "~$f.docx",
    ] {
        root.drop_file(&format!("workspace/inbox/{name}"), "half");
    }
    root.drop_file("workspace/inbox/d.pdf", "").cycle().exits(0);
    assert_eq!(root.is("a", "idle", "`inbox/a.pdf.crdownload` waits, since its name").starts(), "");
    root.remove("workspace/inbox/c.iso.aria2").cycle().exits(0).says("inbox/c.iso");
    root.job("b", "each: 'inbox/*.crdownload'\nverify: exit-code", "true").cycle().exits(0).says("a.pdf.crdownload");
    assert_eq!(root.starts(), "a b");
}

#[test]
fn a_file_that_is_empty_or_lacks_its_end_gets_longer_to_arrive() {
    let root = filing();
    for (name, bytes) in [
        ("whole.pdf", &b"%PDF-1.7\n1 0 obj\n%%EOF\n"[..]),
        ("empty.csv", b""),
        ("half.pdf", b"%PDF-1.7\n1 0 obj\n"),
        ("half.jpg", b"\xff\xd8\xff\xe0 half"),
        ("half.docx", b"PK\x03\x04 half"),
    ] {
        root.write(&format!("workspace/inbox/{name}"), bytes);
    }
    for (seconds, filed) in [(3, 1), (61, 2), (601, 5)] {
        cycle_after(&root, seconds);
        assert_eq!(root.snapshot("workspace/out/filed").len(), filed, "after {seconds} s");
    }
}

#[test]
fn an_input_that_is_being_written_holds_its_job() {
    for trigger in ["when: changed", "when: once", "schedule: '* * * * *'"] {
        let root = Root::new();
        root.job("a", &format!("{trigger}\ninputs: 'in/*'\noutputs: out/a"), "cat in/* > out/a");
        let mut download = root.hold_open("workspace/in/data");
        download.write_all(b"1\n").unwrap();
        root.at("2100-01-01T00:00").exits(0).says("still writing the input `in/data`");
        download.write_all(b"2\n").unwrap();
        drop(download);
        root.at("2100-01-01T00:00").exits(0);
        assert_eq!((root.starts(), root.read("workspace/out/a")), ("a".into(), "1\n2\n".into()), "{trigger}");
    }
}

#[test]
fn work_that_is_left_running_is_not_done_without_evidence() {
    let root = Root::new();
    root.job("bare", "verify: exit-code", "(sleep 60; echo late) &");
    root.job("present", "outputs: out/b", "touch out/b; (sleep 60; echo late) > out/b &");
    let server = block("sh run", "(sleep 60; true) & echo whole > out/c");
    root.intent("verified", "outputs: out/c", &(server + &block("sh verify", "grep -q whole out/c")));
    root.job("daemon", "verify: exit-code", "setsid sh -c 'sleep 60; true' & sleep 0.2");
    root.job("detached", "outputs: out/d", "setsid sh -c 'sleep 60; echo late' > out/d & sleep 0.2");
    root.intent("logged", "verify: exit-code", &block("bash run", "exec > >(tee log); sleep 60 &"));
    root.job("waits", "verify: exit-code", "(sleep 0.1; true) & wait");
    root.job("stops", "verify: exit-code", "sleep 60 & kill $!; wait $! || true");
    root.cycle().exits(1);
    root.is("bare", "unverified", "running processes were killed").is(
        "present",
        "unverified",
        "running processes were killed",
    );
    root.is("verified", "done", "2 running processes were killed").is(
        "daemon",
        "done",
        "2 running processes were killed",
    );
    root.is("detached", "unverified", "running processes were killed").is("logged", "done", "killed");
    assert!(!root.has("workspace/out/b"));
    for id in ["waits", "stops"] {
        assert_eq!(root.row(id)["reason"], "exit-code only, with no other evidence");
    }
}

#[test]
fn nothing_starts_from_a_half_saved_item_intent_or_policy() {
    for (file, rest, state) in [
        ("n.md", " 📅 2100-01-01\n", "idle"),
        ("intents/a.md", "\n```sh check\nfalse\n```\n", "waiting"),
        ("policies/saved.md", "| deny | `**` | connector | `*` |\n", "denied"),
    ] {
        let root = Root::new();
        let table = "---\nmdos: policy\n---\n| Decision | Source | Capability | Scope |\n|---|---|---|---|\n";
        root.callable("a", "").write("workspace/n.md", "- [ ] [run:: a]");
        root.write("workspace/policies/saved.md", format!("{table}| allow | `n.md` | run | `a` |\n"));
        let mut save = root.hold_open(&format!("workspace/{file}"));
        root.cycle().exits(0).says("a program is still writing").says(file);
        save.write_all(rest.as_bytes()).unwrap();
        drop(save);
        root.cycle();
        assert_eq!((root.starts(), root.row("a")["state"].clone()), (String::new(), state.into()), "{file}");
    }
}

#[test]
fn a_job_waits_for_an_input_that_is_visibly_not_there_yet() {
    let root = Root::new();
    root.job("a", "inputs: 'in/*.csv'\noutputs: out/a", "cat in/* > out/a").write("workspace/in/a.csv", "1\n");
    root.link("workspace/in/b.csv", "unmounted")
        .cycle()
        .exits(0)
        .says("`in/b.csv` is a symbolic link that leads nowhere");
    root.remove("workspace/in/b.csv").write("workspace/in/b.csv", "").write("workspace/in/b.csv.part", "2");
    root.cycle().exits(0).says("still writing the input `in/b.csv`");
    root.remove("workspace/in/b.csv.part").write("workspace/in/b.csv", "2\n").cycle().exits(0);
    assert_eq!((root.starts(), root.read("workspace/out/a")), ("a".into(), "1\n2\n".into()));
}
