use crate::harness::{Root, WRITES_HOME, block};

const COUNT: &str = r#"echo x >> "$MDOS_USER_HOME/runs""#;

#[test]
fn a_done_intent_stays_done_through_edits_and_renames() {
    let root = Root::new();
    root.job("a", WRITES_HOME, COUNT).cycle().exits(0);
    root.job("a", WRITES_HOME, &format!("{COUNT} # edited")).cycle().exits(0);
    root.shell("mv workspace/intents/a.md ~/a.md; mdos run-once; mv ~/a.md workspace/b.md; mdos run-once").exits(0);
    root.shell("sed -i 's/^mdos: intent/&\\nid: c/' workspace/b.md; mdos run-once").exits(0);
    root.is("c", "done", "exit-code").is_idle();
    assert_eq!(root.read("~/runs"), "x\n");
    root.mdos("run c").exits(0);
    assert_eq!(root.read("~/runs"), "x\nx\n");
}

#[test]
fn a_failed_intent_rests_until_its_contract_changes() {
    let root = Root::new();
    root.job("a", "outputs: out/a", "echo oops >&2; exit 3").cycle().exits(1).says("exited with 3: oops");
    root.is_idle().job("a", "outputs: out/a\ntags: [x]\nx-note: 1", "echo oops >&2; exit 3").is_idle();
    root.simple("a").cycle().exits(0);
    root.is("a", "done", "");
}

#[test]
fn a_failed_write_waits_for_a_person() {
    let root = Root::new();
    root.job("a", WRITES_HOME, &format!("{COUNT}; false")).cycle().exits(1).says("part of its work");
    root.job("a", WRITES_HOME, COUNT).cycle().exits(0);
    assert_eq!(root.read("~/runs"), "x\n");
    root.mdos("run a").exits(0);
}

#[test]
fn manual_and_paused_intents_do_not_run_unasked() {
    let root = Root::new();
    root.job("manual", "when: manual\nverify: exit-code", "true").job(
        "paused",
        "enabled: false\nverify: exit-code",
        "true",
    );
    root.cycle().exits(0);
    root.is("manual", "idle", "").is("paused", "idle", "paused").mdos("run paused").exits(1);
    assert!(root.events("operation.started").is_empty());
}

#[test]
fn asking_for_an_intent_that_is_due_runs_it_once() {
    let root = Root::new();
    root.job("a", WRITES_HOME, COUNT).mdos("run a").exits(0);
    assert_eq!(root.is_idle().read("~/runs"), "x\n");
}

#[test]
fn parameters_are_typed_and_stay_text() {
    let root = Root::new();
    let keys =
        "params: {to: {type: string}, n: {type: integer, default: 2, maximum: 9}}\nenv: {WORD: 007}\noutputs: out/a";
    root.job("a", keys, r#"printf '%s' "$MDOS_PARAM_TO $MDOS_PARAM_N $WORD" > out/a"#);
    root.mdos("run a to=$(id);`x`=\"").exits(0);
    assert_eq!(root.read("workspace/out/a"), "$(id);`x`=\" 2 007");
    for (arguments, cause) in
        [("n=1", "`to` is missing"), ("to=x n=1.5", "integer"), ("to=x n=10", "maximum"), ("too=x", "`to`?")]
    {
        root.mdos(&format!("run a {arguments}")).exits(2).says(cause);
    }
}

#[test]
fn a_check_that_says_no_is_quiet_and_asked_again() {
    let root = Root::new();
    let body = block("sh check", r#"date +%N; test -e "$MDOS_USER_HOME/ready""#) + &block("sh run", COUNT);
    root.intent("a", WRITES_HOME, &body).cycle().exits(0);
    root.is("a", "waiting", "check").is_idle().write("~/ready", "").cycle().exits(0);
    assert_eq!(root.read("~/runs"), "x\n");
}

#[test]
fn a_skip_owes_no_outputs() {
    let root = Root::new();
    root.job("a", "outputs: out/a", r#"echo half > out/a; : > "$MDOS_SKIP""#).cycle().exits(0);
    root.is("a", "idle", "nothing to do").is_idle();
    assert!(!root.has("workspace/out/a") && root.events("operation.committed").is_empty());
}

#[test]
fn inputs_are_files_folders_and_globs() {
    let root = Root::new();
    for name in [
        "n/a.md",
        "n/deep/b.md",
        "n/c.txt",
        "n/.hidden.md",
        "n/no/d.md",
        "data/e",
        "[x] y.md",
        "cafe\u{301}.md",
        "z.md",
    ] {
        root.write(&format!("workspace/{name}"), "");
    }
    let keys = "inputs: ['n/**/*.md', '!n/no', data, '[x] y.md', café.md, 'none/*']\noutputs: out/a";
    root.job("a", keys, "find . -type f ! -name a | LC_ALL=C sort > out/a").cycle().exits(0);
    assert_eq!(root.read("workspace/out/a"), "./[x] y.md\n./cafe\u{301}.md\n./data/e\n./n/a.md\n./n/deep/b.md\n");
}

#[test]
fn a_missing_input_waits() {
    let root = Root::new();
    root.job("a", "inputs: in.txt\noutputs: out/a", "cp in.txt out/a").cycle().exits(0);
    root.is("a", "waiting", "in.txt").is_idle().write("workspace/in.txt", "here").cycle().exits(0);
    assert_eq!(root.read("workspace/out/a"), "here");
}

#[test]
fn each_mistake_is_named_and_stops_nothing_else() {
    let run = block("sh run", "true");
    let cases = [
        ("shedule: x", run.clone(), ":3: unknown key `shedule`; did you mean `schedule`?"),
        ("schedule: */5 * * * *", run.clone(), "`schedule: \"*/5 * * * *\"`"),
        ("schedule: @daily", run.clone(), "`schedule: \"@daily\"`"),
        ("schedule: 0 0 0 * * *", run.clone(), "6 fields"),
        ("schedule: 61 * * * *", run.clone(), "the minutes 0-59"),
        ("schedule: '@reboot'", run.clone(), "@reboot"),
        ("schedule: every 1h\nwhen: once", run.clone(), "keep one"),
        ("move_to: done", run.clone(), "without `each`"),
        ("outputs: 'out/${item}'", run.clone(), "no value"),
        ("outputs: {path: out/a, under: X}", run.clone(), "mode: append"),
        ("once_per: x", run.clone(), "no parameter"),
        ("on_failure: god\nverify: exit-code", run.clone(), "did you mean `good`?"),
        ("needs: {memory: [x]}", run.clone(), "one of `read`, `write`"),
        ("inputs: [**/*.md]", run.clone(), "double quotes"),
        ("outputs: “out/a”", run.clone(), "curly quotes"),
        ("outputs: out/../x", run.clone(), "`..`"),
        ("outputs: /etc/x", run.clone(), "absolute"),
        ("outputs: [out/, out/a]", run.clone(), "overlaps"),
        ("budget: {time: 5}", run.clone(), "no unit"),
        ("when: once\nWhen: manual", run.clone(), "twice"),
        ("x-a: &a [1]\nx-b: *a", run.clone(), "alias"),
        ("id: ../x", run.clone(), "slash"),
        ("connector: shel", run.clone(), "did you mean `shell`?"),
        ("env: {MDOS_SKIP: x}", run.clone(), "sets `MDOS_SKIP` itself"),
        ("outputs: {path: out/a, schema: {type: nonsense}}", run.clone(), "schema"),
        ("outputs: {path: out/a, schema: {$ref: 'https://example.invalid/s'}}", run.clone(), "not fetched"),
        ("outputs: {path: out/a, schema: {$ref: 'file:///dev/null'}}", run.clone(), "not fetched"),
        ("outputs: {path: out/a, schema: none.json}", run.clone(), "none.json"),
        ("", run.clone(), "no way to check"),
        ("verify: exit-code", block("sh", "true"), "nothing to run"),
        ("verify: exit-code", run.repeat(2), "second `run`"),
        ("verify: exit-code", run.clone() + &block("sh verfy", "false"), "did you mean `verify`?"),
        ("verify: exit-code", block("ruby run", "1"), "cannot run `ruby`"),
        ("verify: exit-code", "```sh run\ntrue\n".into(), "never closed"),
        ("verify: exit-code", format!("%%\n{run}%%\n"), "comment"),
        ("verify: exit-code", format!("<<<<<<< HEAD\n{run}"), "conflict marker"),
    ];
    let root = Root::new();
    for (index, (keys, body, _)) in cases.iter().enumerate() {
        root.intent(&format!("bad{index:02}"), keys, body);
    }
    root.write("workspace/later.md", "---\nmdos: intent/2\n---\n").write("workspace/open.md", "---\nmdos: intent\n");
    root.write("workspace/latin.md", b"---\nmdos: intent\nid: caf\xe9\n---\n")
        .write("workspace/junk.md", [0xff, 0, 0xfe]);
    root.intent("huge", "", &"x".repeat(2 << 20))
        .shell("mkfifo workspace/pipe.md; ln -s loop.md workspace/loop.md")
        .exits(0);
    root.simple("good").cycle().exits(1);
    let status = root.mdos("status --json").json();
    for ((_, _, cause), row) in cases.iter().zip(status["work"].as_array().unwrap()) {
        assert!(row["state"] == "invalid" && row["reason"].as_str().unwrap().contains(cause), "no `{cause}` in {row}");
    }
    root.is("later", "invalid", "intent/2").is("open", "invalid", "never closed").is("café", "invalid", "UTF-8");
    root.is("huge", "invalid", "limit").is("good", "done", "").is_idle();
    assert_eq!(root.events("operation.started").len(), 1);
}

#[test]
fn two_files_with_one_id_are_both_invalid() {
    let root = Root::new();
    root.simple("a").job("b", "id: a\nverify: exit-code", "true").cycle().exits(1).says("intents/b.md");
    let status = root.is_idle().mdos("status --json").json();
    assert_eq!(status["work"].as_array().unwrap().iter().filter(|row| row["state"] == "invalid").count(), 2);
}

#[test]
fn copies_and_ignored_notes_never_run() {
    let root = Root::new();
    let text = root.simple("a").read("workspace/intents/a.md");
    for name in
        [".trash/b.md", "templates/c.md", "a.sync-conflict-20260102-030405-ABCDEFG.md", "a (conflicted copy).md"]
    {
        root.write(&format!("workspace/{name}"), &text);
    }
    root.write("mdos.yaml", "ignore: templates/**").cycle().exits(1).says("conflict copy");
    assert_eq!(root.is_idle().events("operation.started").len(), 1);
}

#[test]
fn renaming_one_intent_over_another_repeats_nothing() {
    let root = Root::new();
    root.job("s1", WRITES_HOME, &format!("{COUNT} # 1")).job("s2", WRITES_HOME, &format!("{COUNT} # 2"));
    root.job("send", WRITES_HOME, "exit 1").job("fixed", WRITES_HOME, COUNT).cycle().exits(1);
    root.shell("cd workspace/intents; mv s2.md s3.md; mv s1.md s2.md; mv fixed.md send.md; mdos run-once").exits(0);
    assert_eq!(root.is("s3", "done", "").is("send", "done", "").is_idle().read("~/runs"), "x\nx\nx\n");
}

#[test]
fn a_workspace_that_is_gone_is_trouble() {
    let root = Root::new();
    root.simple("a").shell("mdos run-once; mv workspace ~/away; mdos run-once").exits(1).says("workspace is not there");
    root.shell("mv ~/away workspace; mdos run-once; mdos status --check").exits(0);
    assert!(root.events("intent.removed").is_empty());
}

#[test]
fn a_broken_check_block_can_be_told_from_a_no() {
    let root = Root::new();
    root.intent("a", "verify: exit-code", &(block("sh check", "no-such-tool") + &block("sh run", "true")));
    root.cycle().exits(1).says("no-such-tool");
    root.is_idle().intent(
        "a",
        "verify: exit-code",
        &(block("sh check", "echo no disk; false") + &block("sh run", "true")),
    );
    root.mdos("run a").exits(0).says("could not start yet").says("no disk");
}
