use crate::harness::{Root, WRITES_HOME};

/// An intent that joins the outputs of `producers`.
fn step(root: &Root, id: &str, producers: &[&str]) {
    let edges: Vec<_> = producers.iter().map(|from| format!("{{from: {from}}}")).collect();
    root.job(
        id,
        &format!("inputs: [{}]\noutputs: out/{id}", edges.join(", ")),
        &format!("cat out/* > all; mv all out/{id}"),
    );
}

fn source(root: &Root) -> &Root {
    root.write("workspace/in", "x1").job("z", "when: changed\ninputs: in\noutputs: out/z", "head -c 1 in > out/z")
}

#[test]
fn changed_goes_by_content() {
    let root = Root::new();
    root.write("workspace/n/a", "1")
        .job("a", "when: changed\ninputs: '**'\noutputs: out/a", "cat n/* > out/a")
        .cycle()
        .exits(0);
    root.write("workspace/n/a", "1").is_idle();
    root.shell("touch -r workspace/n/a ~/t; printf 2 > workspace/n/a; touch -r ~/t workspace/n/a; mdos run-once")
        .says("done");
    root.shell("mv workspace/n/a workspace/n/b; mdos run-once").says("done");
    assert_eq!(root.is_idle().starts(), "a a a");
}

#[test]
fn an_edit_reruns_only_what_has_no_write_effect() {
    let root = Root::new();
    for script in ["true", "true # edited"] {
        root.job("pure", "when: changed\nverify: exit-code", script).job(
            "writes",
            &format!("when: changed\n{WRITES_HOME}"),
            script,
        );
        root.mdos("run-once --jobs 1").exits(0);
    }
    assert_eq!(root.starts(), "pure writes pure");
}

#[test]
fn a_diamond_runs_once_in_one_cycle_and_unchanged_bytes_wake_nobody() {
    let root = Root::new();
    step(source(&root), "b", &["z"]);
    step(&root, "c", &["z"]);
    step(&root, "a", &["b", "c"]);
    root.is("a", "waiting", "after").mdos("run-once --jobs 1").exits(0);
    assert_eq!((root.is_idle().starts(), root.read("workspace/out/a")), ("z b c a".into(), "xx".into()));
    root.write("workspace/in", "x2").mdos("run-once --jobs 1").exits(0);
    root.write("workspace/in", "y2").mdos("run-once --jobs 1").exits(0);
    assert_eq!(root.starts(), "z b c a z z b c a");
    assert!(root.events("operation.held").is_empty() && root.read("reports/graph.md").matches(" --> ").count() == 4);
}

#[test]
fn an_edge_closes_on_a_missing_or_old_file_and_lends_no_permission() {
    let root = Root::new();
    let consumer = "schedule: '@hourly'\ninputs: {from: z, path: out/z, max_age: 90m}\nverify: exit-code";
    source(&root).job("b", consumer, "test -s out/z").at("2100-01-04T00:00").exits(0);
    root.at("2100-01-04T01:00").says("done");
    root.at("2100-01-04T02:00").exits(0).says("older than `max_age`");
    root.write("workspace/in", "x2").at("2100-01-04T02:01").exits(0);
    assert_eq!(root.starts(), "z b b z b");
    root.remove("workspace/out/z").at("2100-01-04T03:00").says("`out/z` is gone");
    root.write("workspace/out/z", "x")
        .policy("| deny | `intents/b.md` | input | `out/**` |\n")
        .at("2100-01-04T03:01")
        .exits(1);
}

#[test]
fn loops_missing_producers_and_shared_paths_name_the_files() {
    let root = Root::new();
    step(&root, "a", &["b"]);
    step(&root, "b", &["a"]);
    step(&root, "selfish", &["selfish"]);
    step(&root, "orphan", &["nobody"]);
    step(&root, "after", &["a"]);
    root.job("tree", "outputs: out/t/", "true").job("leaf", "outputs: out/t/x", "true").simple("good").cycle().exits(1);
    root.is("a", "invalid", "intents/b.md").is("b", "invalid", "intents/a.md").is("selfish", "invalid", "loop");
    root.is("orphan", "invalid", "orphan.md:3: there is no intent `nobody`").is("after", "waiting", "`a`");
    assert_eq!(root.is("tree", "invalid", "leaf.md").is("leaf", "invalid", "tree.md").is_idle().starts(), "good");
}

#[test]
fn intents_that_feed_each_other_without_edges_do_not_spin() {
    let root = Root::new();
    for id in ["a", "b"] {
        root.job(id, &format!("when: changed\ninputs: 'out/*'\noutputs: out/{id}"), &format!("date +%N > out/{id}"));
    }
    root.cycle().exits(0);
    assert!(root.events("operation.started").len() <= 6);
}

#[test]
fn inferred_spreads_and_stays_until_it_is_accepted() {
    let root = Root::new();
    let reply = r#"echo 1 > out/guess; echo '{"status": "ok"}'"#;
    root.write("connectors/model.sh", reply)
        .write("connectors/model.md", "---\nmdos: connector\ncommand: [sh, ./model.sh]\nbasis: inferred\n---\n");
    root.intent("guess", "connector: model\noutputs: out/guess", "").cycle().exits(0);
    root.job("copy", "when: manual\ninputs: out/guess\noutputs: out/copy", "cp out/guess out/copy");
    let basis = || {
        root.mdos("run copy").exits(0);
        root.mdos("explain copy --json").json()["evidence"]["artifacts"][0]["basis"].clone()
    };
    assert_eq!(basis(), "inferred");
    root.write("workspace/out/guess", "2");
    assert_eq!(basis(), "inferred");
    root.mdos("accept out/guess").exits(0);
    assert_eq!(basis(), "observed");
    root.mdos("accept intents/copy.md").exits(2);
}

#[test]
fn a_cursor_moves_only_with_a_done_and_is_no_trigger() {
    let root = Root::new();
    let script = "cat in >> out/cursor; ! grep -q bad in";
    root.job("a", "when: changed\ninputs: [in, out/cursor]\noutputs: out/cursor", script);
    for (text, code) in [("1", 0), ("bad", 1), ("2", 0)] {
        root.write("workspace/in", text).cycle().exits(code);
    }
    assert_eq!(root.read("workspace/out/cursor"), "12");
    root.write("workspace/out/cursor", "by hand").is_idle();
}

#[test]
fn a_value_stays_text_in_a_path_a_glob_and_a_setting() {
    let root = Root::new();
    root.write("connectors/it.md", "---\nmdos: connector\ncommand: [sh, ./it.sh]\n---\n");
    root.write("connectors/it.sh", r#"cat > "out/$MDOS_PARAM_N"; echo '{"status": "ok"}'"#);
    root.write("workspace/n/*.md", "").write("workspace/n/other.md", "");
    let keys = "connector: it
params: {n: string}
inputs: 'n/${params.n}.md'
outputs: 'out/${params.n}'
with: {s: ['${params.n} $${x}']}";
    root.intent("a", keys, "").mdos("run a n=*").exits(0);
    let request = root.read("workspace/out/*");
    assert!(request.contains(r#""with":{"s":["* ${x}"]},"params":{"n":"*"},"inputs":["n/*.md"]"#));
    for value in ["../x", "a/b", ".git", ""] {
        root.mdos(&format!("run a n={value}")).exits(1).says("cannot be part of a path");
    }
}

#[test]
fn once_per_allows_one_done_for_each_value() {
    let root = Root::new();
    let keys = format!("{WRITES_HOME}\nparams: {{n: integer, ok: {{default: 'true'}}}}\nonce_per: n");
    root.job("a", &keys, r#"$MDOS_PARAM_OK; echo $MDOS_PARAM_N >> "$MDOS_USER_HOME/sent""#)
        .mdos("run a n=1 ok=false")
        .exits(1);
    root.shell("for n in 1 01 2 1; do mdos run a n=$n & done; wait; rm -r .mdos; mdos run a n=2")
        .exits(0)
        .says("once_per");
    assert_eq!(root.is("a", "done", "").shell("sort ~/sent").stdout, "1\n2\n");
}

#[test]
fn older_files_of_a_producer_neither_close_nor_open_its_edges() {
    let root = Root::new();
    root.job(
        "a",
        "schedule: '@daily'\noutputs: 'out/a/${date}'",
        "[ $MDOS_DATE != 2020-01-04 ]; echo > out/a/$MDOS_DATE",
    );
    root.job("b", "inputs: {from: a, path: 'out/a/*'}\noutputs: out/b", "ls out/a | xargs > out/b");
    root.shell("for day in 1 2; do mdos run-once --now 2020-01-0${day}T00:00:00Z; done").exits(0);
    root.remove("workspace/out/a/2020-01-01").at("2020-01-03T00:00").exits(0);
    assert_eq!(root.read("workspace/out/b"), "2020-01-02 2020-01-03\n");
    root.at("2020-01-04T00:00").exits(1);
    root.job("a", "when: manual\noutputs: 'out/a/${date}'", "true").mdos("accept out/a/2020-01-02").exits(0);
    root.is("b", "waiting", "failed");
}

#[test]
fn a_consumer_gets_its_turn_between_the_runs_of_its_producer() {
    let root = Root::new();
    root.job("a", "schedule: '@hourly'\ncatch_up: 9\noutputs: out/a", "echo $MDOS_SLOT > out/a");
    step(&root, "b", &["a"]);
    root.shell("for hour in 0 4; do mdos run-once --now 2100-01-04T0$hour:00:00Z; done").exits(0);
    assert_eq!(root.starts(), ["a b"; 5].join(" "));
}

#[test]
fn nothing_runs_on_a_cursor_that_is_not_published() {
    let root = Root::new();
    let keys = "inputs: out/cursor\noutputs: [{path: out/log, mode: append}, out/cursor]";
    root.write("workspace/out/log/in-the-way", "").job("a", keys, "echo x | tee out/log > out/cursor").cycle().exits(1);
    root.mdos("run a").says("not published yet");
    root.remove("workspace/out/log").cycle().exits(0);
    assert_eq!(root.read("workspace/out/log"), "x\n");
}

#[test]
fn a_note_that_it_appended_to_is_no_trigger_after_a_rename() {
    let root = Root::new();
    let keys = "when: changed\ninputs: 'out/*'\noutputs: {path: 'out/${date}', mode: append}";
    root.job("a", keys, "echo x > out/$MDOS_DATE").at("2020-01-01T00:00").exits(0);
    root.shell("mv workspace/intents/{a,b}.md; mdos run-once").exits(0);
    assert_eq!(root.starts(), "a");
}

#[test]
fn a_queued_consumer_takes_what_its_producer_made_last() {
    let root = Root::new();
    let script = format!("{}; date +%N > out/a", crate::harness::PAUSE);
    step(root.job("a", "outputs: out/a\nneeds: {write: ['~/']}", &script), "b", &["a"]);
    let cycle = root.spawn("run-once --jobs 1");
    let request = root.wait_for("~/begun").spawn("run a");
    crate::harness::eventually("the request", || root.events("operation.requested").len() == 1);
    root.write("~/go", "");
    [cycle, request].into_iter().for_each(|child| drop(crate::harness::finish(child).exits(0)));
    assert_eq!((root.starts(), root.read("workspace/out/b")), ("a a b".into(), root.read("workspace/out/a")));
    assert!(root.events("operation.held").is_empty());
}

#[test]
fn a_dropped_request_still_names_the_producer_that_it_waited_for() {
    let root = Root::new();
    root.job("up", "outputs: [out/none]", "true").job("down", "inputs: [{from: up}]\noutputs: [out/b]", "echo > out/b");
    root.cycle().exits(1);
    root.mdos("run down");
    assert_eq!(root.row("down")["code"], "producer_not_ready");
}
