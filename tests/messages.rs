//! A message names the real cause, and what to do about it.

use crate::harness::{Root, block, lacks};
use crate::mock::{Answer, Mock};

#[test]
fn a_name_that_is_no_intent_is_explained_from_the_notes() {
    let root = Root::new();
    root.simple("reports").simple("digest").cycle().exits(0);
    root.remove("workspace/intents/reports.md").write("mdos.yaml", "ignore: [drafts/**]");
    for name in ["report", "digest"] {
        root.write(&format!("workspace/intents/{name}.md"), "---\noutputs: [out/a]\n---\n```sh run\ntrue\n```\n");
        for command in ["run", "enable"] {
            let told = root.mdos(&format!("{command} {name}")).exits(2);
            told.says(&format!("intents/{name}.md is not an intent")).says("`mdos: intent`");
        }
    }
    root.write("workspace/intents/x.md", "---\nid: custom\n---\n")
        .mdos("run custom")
        .exits(2)
        .says("intents/x.md is not");
    assert!(!root.mdos("explain reportz").exits(2).stderr.contains("`reports`"));
    root.simple("tasks").write("workspace/notes/task.md", "Prose").mdos("run task").exits(2).says("mean `tasks`");
    root.job("named", "id: other\nverify: exit-code", "true").mdos("logs named").exits(2).says("has the id `other`");
    root.shell("mkdir workspace/drafts; mv workspace/intents/named.md workspace/drafts/idea.md").exits(0);
    root.mdos("run idea").exits(2).says("`ignore` in mdos.yaml has the pattern `drafts/**`");
    root.mdos("check drafts/idea.md").exits(0).says("the pattern `drafts/**`");
}

#[test]
fn a_line_that_does_not_run_is_explained() {
    let root = Root::new();
    root.simple("a").write("mdos.yaml", "ignore: [archive]");
    for note in ["archive/2026/old", ".trash/old", "templates/day"] {
        root.write(&format!("workspace/{note}.md"), "- [ ] Do it [run:: a]\n");
    }
    root.write("workspace/todo.md", "# Tasks\n- [ ] Call\n- [x] Do it [run:: a]\n");
    for (place, cause) in [
        ("archive/2026/old.md:1", "`ignore` in mdos.yaml has the pattern `archive`"),
        (".trash/old.md:1", "hidden"),
        ("templates/day.md:1", "templates"),
        ("todo.md:1", "has no checkbox"),
        ("workspace/todo.md:2", "calls no intent"),
        ("todo.md:3", "is closed"),
        ("gone.md:1", "there is no note gone.md"),
    ] {
        root.mdos(&format!("explain {place}")).exits(2).says(cause);
        root.mdos(&format!("run {place}")).exits(2).says(cause);
    }
}

#[test]
fn a_path_never_means_another_note_with_the_same_ending() {
    let root = Root::new();
    root.callable("a", "").callable("b", "").write("mdos.yaml", "ignore: [archive]");
    for (note, called) in [("todo", "a"), ("work/todo", "b"), ("archive/todo", "a")] {
        root.write(&format!("workspace/{note}.md"), format!("- [ ] Do it [run:: {called}] 📅 2999-01-01\n"));
    }
    root.write("workspace/archive/intents/a.md", root.read("workspace/intents/a.md"));
    root.mdos("run nowhere/todo.md:1").exits(2).says("there is no note nowhere/todo.md");
    root.mdos("run archive/todo.md:1").exits(2).says("`ignore`");
    root.mdos("run archive/intents/a.md").exits(2).says("`ignore`");
    for (path, called) in [("todo.md", "a"), ("./todo.md", "b"), ("../todo.md", "a"), ("workspace/work/todo.md", "b")] {
        let told = root.shell(&format!("cd workspace/work; mdos -C ../.. explain {path}:1 --json")).exits(0).json();
        assert_eq!(told["intent"]["id"], called, "{path}");
    }
    root.mdos("run work/todo.md:1").exits(0);
    assert_eq!(root.starts(), "b");
}

#[test]
fn a_checkbox_that_mdos_has_ticked_stands_for_its_run() {
    let root = Root::new();
    root.callable("a", "").write("workspace/todo.md", "- [ ] Now [run:: a] 📅 2020-01-01\n- [x] By hand [run:: a]\n");
    root.cycle().exits(0);
    let started = &root.events("operation.started")[0];
    assert_eq!(root.mdos("explain todo.md:1 --json").exits(0).json()["operation"]["id"], started["trace_id"]);
    root.mdos("logs todo.md:1").exits(0);
    root.mdos("explain todo.md:2").exits(2).says("is closed");
}

#[test]
fn the_status_of_a_paused_job_has_both_the_pause_and_its_last_result() {
    let root = Root::new();
    root.job("good", "verify: exit-code", "true").job("bad", "verify: exit-code", "false").cycle().exits(1);
    root.shell("mdos disable good; mdos disable bad").exits(0);
    root.is("good", "done", "paused").is("bad", "idle", "its last run ended `failed`");
}

#[test]
fn a_missing_row_points_to_the_command_that_adds_it() {
    let root = Root::new();
    root.job("a", "outputs: [b]", "true").cycle().exits(1).says("as in `mdos allow a`");
    root.mdos("run a").exits(1).says("as in `mdos allow a`");
    root.mdos("status").says("as in `mdos allow a`");
    root.mdos("allow a --yes").exits(0);
    assert_eq!(root.mdos("status").stderr, "");
}

#[test]
fn operations_that_wait_are_told_apart() {
    let root = Root::new();
    root.job("send", "approval: required\nparams: {to: {type: string}}\nverify: exit-code", "true");
    let lines: String = (1..=6).map(|number| format!("- [ ] Mail [run:: send] [to:: team{number}]\n")).collect();
    root.policy("| allow | `todo.md` | run | `send` |").write("workspace/todo.md", lines).cycle().exits(0);
    let told = root.mdos("approve send").exits(2).stderr;
    let sixth = told.lines().find(|line| line.contains("todo.md:6") && line.ends_with("to=team6")).expect(&told);
    root.mdos("reject send --json").exits(2).says("team3");
    root.mdos(&format!("approve {}", sixth.split_whitespace().next().unwrap())).exits(0).says("team6");
}

#[test]
fn check_warns_of_keys_and_rows_that_do_more_or_less_than_they_seem_to() {
    let root = Root::new();
    let warns = |words: &str| root.mdos("check").exits(0).stdout.contains(words);
    let poll = "schedule: every 1m\nrecord: changes\nneeds: {network: [example.org]}\nverify: exit-code";
    let network = "| allow | `**` | network | `example.org` |";
    root.policy(network).job("poll", poll, "true");
    assert!(warns("add `effect: read`"));
    root.job("poll", &format!("{poll}\neffect: write"), "true");
    assert!(warns("remove `record: changes`"));
    root.job("poll", &format!("{poll}\neffect: read"), "true");
    assert!(!warns("record: changes"));

    for (source, is_surprise) in [("`**`", true), ("`*`", true), ("`**/*.md`", false), ("`**`, `agent:*`", false)] {
        root.write(
            "workspace/policies/run.md",
            format!("{}| allow | {source} | run | `poll` |\n", crate::harness::HEADER),
        );
        assert_eq!(warns("lets every agent run"), is_surprise, "{source}");
    }
    root.policy(&format!("{network}\n| allow | `**` | run | `poll` |\n| deny | `agent:*` | run | `**` |"));
    assert!(!warns("lets every agent run"));
}

#[test]
fn a_trace_does_not_advise_a_grant_that_the_job_has() {
    let root = Root::new();
    root.write("~/data/a", "").policy("| allow | `intents/**` | write | `~/data` |");
    let blocks = block("sh run", "true") + &block("sh verify", "touch \"$MDOS_USER_HOME/data/b\"");
    root.intent("dump", "when: manual\nneeds: {write: [~/data]}", &blocks);
    let told = root.mdos("run dump --trace").exits(1).says("in a `verify` or `check` block");
    assert!(!told.stdout.contains("needs:"), "{}", told.stdout);
}

#[test]
fn the_reason_of_a_failure_is_the_line_that_says_why() {
    if lacks("curl") || lacks("make") {
        return;
    }
    let page =
        "<!DOCTYPE html>\n<html><head><title>Down for repair</title></head>\n<body><p>Sorry</p></body>\n</html>\n";
    let server = Mock::script([Answer::status(404, page)]);
    let url = server.url();
    let root = Root::new();
    root.policy("| allow | `intents/**` | network | `127.0.0.1` |\n| allow | `intents/**` | connector | `http` |");
    let keys = "needs: {network: [127.0.0.1]}\nverify: exit-code";
    root.job("meter", keys, &format!("echo 'The feed is empty' >&2; curl {url} | grep -q entry"));
    root.job("page", keys, &format!("curl {url}; exit 1"));
    root.job("build", keys, "printf 'all:\\n\\t@echo The lock is taken; exit 2\\n' > Makefile; make");
    root.write(
        "workspace/intents/get.md",
        format!("---\nmdos: intent\nconnector: http\nwith: {{url: '{url}'}}\noutputs: [out/a]\n---\n"),
    );
    root.cycle().exits(1);
    root.is("meter", "failed", "exited with 1: The feed is empty").is(
        "page",
        "failed",
        "exited with 1: Down for repair",
    );
    root.is("build", "failed", "exited with 2: The lock is taken").is("get", "failed", "Not Found: Down for repair");
}

#[test]
fn the_text_of_a_refusal_is_decoded_by_its_charset() {
    let head = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain; charset=ISO-8859-15\r\nContent-Length: 3\r\n\r\n";
    let server = Mock::script([Answer::Bytes([head.as_bytes(), b"5 \xa4"].concat())]);
    let root = Root::new();
    root.policy("| allow | `intents/**` | network | `127.0.0.1` |\n| allow | `intents/**` | connector | `http` |");
    let keys = format!("connector: http\nwith: {{url: '{}'}}\noutputs: [out/a]", server.url());
    root.write("workspace/intents/get.md", format!("---\nmdos: intent\n{keys}\n---\n")).cycle().exits(1).says("5 €");
}

#[test]
fn a_text_that_is_downloaded_is_decoded_by_its_charset() {
    let latin = &b"\"5 \xa4\""[..];
    let utf_8 = "\"5 €\"".as_bytes();
    for (ending, content_type, body, expected) in [
        ("json", "application/json; charset=ISO-8859-15", latin, Some(utf_8)),
        ("geojson", "application/geo+json; charset=ISO-8859-15", latin, Some(utf_8)),
        ("md", "text/markdown;Charset=\"iso_8859-15\"", latin, Some(utf_8)),
        ("json", "application/json; charset=ISO-8859-1", utf_8, Some(utf_8)),
        ("pdf", "application/pdf; charset=ISO-8859-15", latin, Some(latin)),
        ("md", "text/plain", latin, Some(latin)),
        ("json", "application/json", latin, None),
    ] {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\r\n", body.len());
        let server = Mock::script([Answer::Bytes([head.as_bytes(), body].concat())]);
        let root = Root::new();
        root.policy("| allow | `intents/**` | network | `127.0.0.1` |\n| allow | `intents/**` | connector | `http` |");
        let keys = format!("connector: http\nwith: {{url: '{}'}}\noutputs: [out/a.{ending}]", server.url());
        root.write("workspace/intents/get.md", format!("---\nmdos: intent\n{keys}\n---\n")).cycle();
        assert_eq!(root.snapshot("workspace/out").values().next().map(Vec::as_slice), expected, "{content_type}");
        if expected.is_none() {
            root.is("get", "failed", "not valid UTF-8");
        }
    }
}
