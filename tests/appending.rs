use crate::harness::{PAUSE, Root, finish};

#[test]
fn text_lands_in_its_section_and_no_other_byte_changes() {
    let cases = [
        ("", "a\nb", "a\nb\nnew\n"),
        ("", "\u{feff}a\r\n", "\u{feff}a\r\nnew\r\n"),
        (
            ", under: Log",
            "# T\n## log\n- a\n### Sub\n- b\n\n## Next\n",
            "# T\n## log\n- a\n### Sub\n- b\nnew\n\n## Next\n",
        ),
        (", under: '## Log'", "## Log", "## Log\nnew\n"),
        (", under: Log", "---\n# Log\n---\n```\n# Log\n```\n", "---\n# Log\n---\n```\n# Log\n```\n\n## Log\nnew\n"),
    ];
    for (under, before, after) in cases {
        let root = Root::new();
        root.write("workspace/out/n.md", before).job(
            "a",
            &format!("outputs: {{path: out/n.md, mode: append{under}}}"),
            "echo new > out/n.md",
        );
        root.cycle().exits(0);
        assert_eq!(root.is_idle().read("workspace/out/n.md"), after);
    }
}

#[test]
fn text_is_added_to_the_note_as_it_is_at_publish() {
    let root = Root::new();
    let keys = "outputs: {path: out/n.md, mode: append}\nneeds: {write: ['~/']}";
    let cycle = root
        .write("workspace/out/n.md", "old\n")
        .job("a", keys, &format!("{PAUSE}; echo new > out/n.md"))
        .spawn("run-once");
    root.wait_for("~/begun").write("workspace/out/n.md", "rewritten\n").write("~/go", "");
    finish(cycle).exits(0);
    assert_eq!(root.read("workspace/out/n.md"), "rewritten\nnew\n");
}

#[test]
fn many_intents_can_append_to_one_new_note() {
    let root = Root::new();
    for id in 0..6 {
        root.job(&format!("j{id}"), "outputs: {path: out/n.md, mode: append}", &format!("echo {id} > out/n.md"));
    }
    assert_eq!(
        root.shell("mdos run-once --jobs 6 > /dev/null; sort workspace/out/n.md | xargs").exits(0).stdout,
        "0 1 2 3 4 5\n"
    );
}

#[test]
fn a_note_in_utf16_is_left_alone() {
    let root = Root::new();
    root.write("workspace/out/n.md", b"\xff\xfea\0").job(
        "a",
        "outputs: {path: out/n.md, mode: append}",
        "echo new > out/n.md",
    );
    root.cycle().says("UTF-16");
    assert_eq!(root.snapshot("workspace/out")["n.md"], b"\xff\xfea\0");
}
