use serde_json::json;

use crate::harness::{Root, block};

/// A root whose intent `a` runs `script` as its agent.
fn running(script: &str, keys: &str, body: &str) -> Root {
    let root = Root::new();
    root.write("connectors/it.sh", script).intent(
        "a",
        &format!("connector: agent\nwith: {{command: [sh, ./it.sh]}}\n{keys}"),
        body,
    );
    root
}

#[test]
fn an_agent_that_says_done_and_writes_nothing_is_unverified_and_its_box_stays_open() {
    let root = running("echo done", "when: manual\noutputs: out/a", "Write it.");
    root.policy("| allow | `**` | run | `a` |").write("workspace/day.md", "- [ ] Have it written [run:: a]\n");
    root.cycle().exits(1).says("unverified").says("did not write `out/a`");
    assert_eq!(root.read("workspace/day.md"), "- [ ] Have it written [run:: a]\n");
}

#[test]
fn the_verifier_decides_and_never_the_agent() {
    let fixed = format!("Fix it.\n{}", block("sh verify", "grep -q fixed out/a"));
    for (script, keys, body, state, reason) in [
        ("echo fixed > out/a; echo I could not", "outputs: out/a", &*fixed, "done", ""),
        ("echo broken > out/a; echo all tests pass", "outputs: out/a", &fixed, "unverified", "verify block"),
        ("grep as out/a && echo fixed > out/a", "inputs: 'out/*'\noutputs: out/", "Fix it.", "done", ""),
        ("echo done", "inputs: out/a\noutputs: out/a", "Fix it.", "unverified", "changed none of its outputs"),
        (
            r#"echo '{"status": "skip"}'; touch "$MDOS_SKIP""#,
            "outputs: out/a",
            "Fix it.",
            "unverified",
            "did not write",
        ),
        (
            r#"echo '{"status": "skip"}' > /proc/$PPID/fd/1; kill -9 $PPID"#,
            "outputs: out/a",
            "Fix it.",
            "failed",
            "signal 9",
        ),
        (
            "echo fixed > out/a; echo no credit >&2; exit 2",
            "outputs: out/a",
            "Fix it.",
            "failed",
            "exited with 2: no credit",
        ),
        ("kill -9 $$", "outputs: out/a\nneeds: {write: '~/'}", "Fix it.", "unknown", "was killed"),
        (
            "echo done",
            "verify: exit-code",
            "Fix it.",
            "invalid",
            "mdos does not take an agent's own report as proof that it worked",
        ),
    ] {
        let root = running(script, keys, body);
        root.write("workspace/out/a", "as it was").cycle();
        assert_eq!(root.is("a", state, reason).read("workspace/out/a") == "as it was", state != "done");
    }
}

#[test]
fn its_reply_is_no_work() {
    for (outputs, state) in [("[out/a, out/reply]", "unverified"), ("out/", "unverified"), ("out/reply", "done")] {
        let root = Root::new();
        let keys = format!(
            "connector: agent\nwith: {{command: [echo, done], reply: out/reply}}\ninputs: out/a\noutputs: {outputs}"
        );
        root.write("workspace/out/a", "").intent("a", &keys, "Fix it.").cycle();
        root.is("a", state, "");
    }
}

#[test]
fn a_long_prompt_arrives_whole_on_stdin_and_usage_is_read_back() {
    let prose = "wörd ".repeat(40 << 10) + "end";
    let script = r#"cat > out/a; echo "$SET" >> out/a; sleep 600 &
        yes chatter | head -c 3M; echo; echo '{"usage": {"input_tokens": 5, "output_tokens": 2, "cost": 0.25}}'
        echo '[1] finished'; yes '{"a":' | head -n 2000"#;
    let root = running(script, "params: {who: string}\nenv: {SET: by the intent}\ninputs: in\noutputs: out/a", &prose);
    root.write("workspace/in", "").mdos("run a who=$(Ann)").exits(0);
    let prompt = root.read("workspace/out/a");
    let committed = root.last("operation.committed");
    assert!(prompt.starts_with(&format!("{prose}\n")) && prompt.ends_with("by the intent\n"));
    assert!(
        ["Write the file \"out/a\"", "parameter=\"who\">\n$(Ann)\n", "in (stated)"]
            .iter()
            .all(|part| prompt.contains(part))
    );
    assert_eq!(json!([committed["spent"]["tokens"]["amount"], committed["spent"]["cost"]["amount"]]), json!([7, 0.25]));
    assert_eq!(
        json!([committed["artifacts"][0]["basis"], root.last("operation.started")["effect"]]),
        json!(["inferred", "none"])
    );

    // One that never reads its prompt blocks nobody.
    let root =
        running(r#"echo > out/a; echo '{"tokens": 9}' > "$MDOS_USAGE""#, "outputs: out/a\nbudget: {tokens: 8}", &prose);
    root.cycle().exits(1).says("it reports 9 tokens, and `budget.tokens`");
}

#[test]
fn an_agent_is_confined_and_is_the_same_under_cron() {
    let script = r#"env | grep -v '^MDOS_\|^HOME=\|^TMPDIR=\|^PWD=' | sort > out/a; ! cat "$MDOS_USER_HOME/private""#;
    let root = running(script, "when: manual\noutputs: out/a", "Look.");
    root.write("~/private", "")
        .shell("export TERM=xterm ANTHROPIC_API_KEY=mine; mdos run a; cp workspace/out/a first")
        .exits(0);
    root.shell(r#"root=$PWD; mdos=$(command -v mdos); cd /; env -i HOME="$HOME" "$mdos" -C "$root" run a"#).exits(0);
    assert!(root.read("first") == root.read("workspace/out/a") && !root.read("first").contains("mine"));
}

#[test]
fn its_settings_are_checked_and_a_missing_program_is_named() {
    let root = Root::new();
    for (with, state, reason) in [
        ("{}", "invalid", "needs a program"),
        ("{preset: cluade}", "invalid", "did you mean `claude`?"),
        ("{command: [sh, -c, 'echo ${date}']}", "invalid", "not filled in here"),
        ("{command: [sh], model: m}", "invalid", "means nothing without `preset`"),
        ("{command: [sh], reply: out/b}", "invalid", "is not an output"),
        ("{preset: Claude-Code}", "denied", "network `api.anthropic.com:443`"),
        ("{command: [no-such-agent]}", "failed", "`no-such-agent` is not in /usr/local/sbin:"),
    ] {
        root.intent("a", &format!("connector: agent\nwith: {with}\noutputs: out/a"), "Do it.").cycle().exits(1);
        root.is("a", state, reason);
    }
}

#[test]
fn an_agent_that_cannot_be_started_costs_nothing_and_check_warns() {
    let root = Root::new();
    root.write("connectors/plain", "not a program");
    for program in ["no-such-agent", "./plain", "~/bin/agent"] {
        let keys = format!("when: manual\nconnector: agent\nwith: {{command: [{program}]}}\noutputs: out/a");
        root.intent("a", &format!("{keys}\nbudget: {{cost: 5, tokens: 9k}}"), "Do it.");
        root.mdos("check").says(&format!("its program `{program}` cannot be started"));
        root.mdos("run a").exits(1);
        let spent = root.last("operation.failed")["spent"].take();
        assert!(spent["tokens"]["amount"] == 0 && spent["cost"]["amount"] == 0, "{spent}");
    }
}
