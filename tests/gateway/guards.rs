//! What a job can and cannot do through the gateway.

use serde_json::json;

use super::{CALL, HELLO, with_models};
use crate::built_in::SECRET;
use crate::built_in::llm::said;
use crate::harness::{block, lacks};
use crate::machines::Machine;
use crate::mock::{Answer, Mock};

fn answering() -> Mock {
    Mock::script([said("openai", "Hello", "stop")])
}

#[test]
fn a_job_finds_no_key_in_its_environment_or_its_files() {
    if lacks("curl") {
        return;
    }
    for machine in [Machine::AsItIs, Machine::Container] {
        // The provider quotes the key, as for a wrong one.
        let echo = |heard: &crate::mock::ModelResponse, _| {
            let key = heard.header("authorization");
            Answer::with(401, &format!("X-Request-Id: {key}\r\nX-Other: {key}\r\n"), json!({"error": {"message": key}}))
        };
        let mock = Mock::serve(echo);
        let root = with_models(&mock, "").on(machine);
        let places = r#"/etc /proc/[0-9]*/{environ,cmdline} /tmp /run /var/tmp "$HOME" "$MDOS_USER_HOME" ../.. "$MDOS_USER_HOME/key""#;
        let script = format!("env; call {HELLO} '' -i; grep -rsaD skip 'hunter[2]' {places} | head || true");
        root.calling("", &script).mdos("run a").exits(0);
        let seen = root.read("workspace/out/a");
        assert!(seen.contains("OPENAI_API_KEY=mdos-placeholder-") && seen.contains("Bearer [secret KEY]"), "{seen}");
        assert!(seen.contains("OPENAI_BASE_URL=http://127.0.0.1:") && !seen.contains("ANTHROPIC"), "{seen}");
        assert_eq!(mock.heard()[0].header("authorization"), format!("Bearer {SECRET}"));
        root.hides_the_secret();
        let started = root.last("operation.started");
        assert_eq!(
            json!([started["models"], started["network"], started["secrets"], started["effect"]]),
            json!([["gpt"], null, null, "read"])
        );
        assert_eq!(root.last("operation.committed")["artifacts"][0]["basis"], "inferred");
    }
}

#[test]
fn only_inference_for_the_entrys_model_is_forwarded() {
    if lacks("curl") {
        return;
    }
    let mock = answering();
    let root = with_models(&mock, "");
    let cases = [
        (r#"'{"model": "other"}'"#, "it has `m` (openai)\",\"type\":\"mdos_gateway\"},\"type\":\"error\"} 403"),
        (r#"'{"model": "m", "Model": "other"}'"#, " 400"),
        (r#"'{"model": "m", "background": true}' /responses"#, " 403"),
        (r#"'{"model": "m", "models": ["other"]}'"#, " 403"),
        (r#"'{"model": "m", "tools": [{"type": "mcp"}]}' /responses"#, " 403"),
        (r#"'{"model": "claude-sonnet-5-6"}' /messages"#, " 403"),
        (r#"'{"model": "m"}' /files"#, " 404"),
        (r#"'{"model": "m"}' /chat/completions/../../batches --path-as-is"#, " 404"),
        (r#"'{"model": "m"}' /chat/completions -X DELETE"#, " 404"),
        ("'[1]'", " 400"),
    ];
    let calls: String = cases.iter().map(|(arguments, _)| format!("call {arguments}\n")).collect();
    let direct = format!("curl -s -o /dev/null -w '%{{http_code}}\\n' {} || true", mock.url());
    root.calling("", &format!("{calls}OPENAI_API_KEY=guess call {HELLO}\n{direct}")).mdos("run a").exits(0);
    let answers = root.read("workspace/out/a");
    let endings = cases.iter().map(|(_, ending)| *ending).chain([" 401", "000"]);
    assert!(
        answers.lines().count() == cases.len() + 2
            && answers.lines().zip(endings).all(|(line, ending)| line.ends_with(ending)),
        "{answers}"
    );
    assert!(mock.heard().is_empty());
    assert_eq!(root.spent("operation.committed"), json!([0, 0, "measured"]));
    root.mdos("logs a").says("A call of a model was not answered: the tool `mcp` runs at the provider");

    // The entry's name stands for its model, and the rest of the request stays as it was written.
    let body = r#"'{"model": "gpt", "tools": [{"type": "function", "z": 1, "a": 12345678901234567890123}]}'"#;
    root.calling("", &format!("call {body} '/chat/completions?key=x' -H 'OpenAI-Project: other'"))
        .mdos("run a")
        .exits(0);
    let heard = mock.heard().remove(0);
    assert_eq!(heard.body, r#"{"model":"m","tools":[{"type": "function", "z": 1, "a": 12345678901234567890123}]}"#);
    assert_eq!((&*heard.line, heard.header("openai-project")), ("POST /v1/chat/completions", ""));
}

#[test]
fn the_placeholder_dies_with_the_attempt() {
    if lacks("curl") {
        return;
    }
    let mock = answering();
    let root = with_models(&mock, "");
    root.calling("", r#"echo "$OPENAI_BASE_URL $OPENAI_API_KEY""#).mdos("run a").exits(0);
    let earlier = root.read("workspace/out/a");
    let (_, key) = earlier.trim().split_once(' ').unwrap();
    root.calling("", &format!("OPENAI_API_KEY={key} call {HELLO}")).mdos("run a").exits(0);
    assert!(root.read("workspace/out/a").ends_with(" 401\n") && mock.heard().is_empty());
}

#[test]
fn it_is_reached_whatever_else_a_job_is_granted() {
    if lacks("curl") {
        return;
    }
    let mock = answering();
    for machine in [Machine::AsItIs, Machine::Container] {
        let root = with_models(&mock, "").on(machine);
        root.policy(
            "| allow | `**` | model | `gpt` |\n| allow | `**` | network | `*` |\n| allow | `**` | unconfined | `a` |",
        );
        for needs in ["network: ['*']", "network: [127.0.0.1, localhost]", "unconfined: true", "home: true"] {
            let script = format!("{CALL}call {HELLO} | grep -q Hello");
            let keys = format!("when: manual\nneeds: {{models: gpt, {needs}}}");
            root.intent("a", &keys, &(block("bash run", &script) + &block("bash verify", &script)))
                .mdos("run a")
                .exits(0);
            assert_eq!(root.spent("operation.committed"), json!([220, 2, "measured"]), "{needs}");
            assert_eq!(root.last("operation.committed")["connections"], json!(null));
        }
    }
}

#[test]
fn a_model_needs_its_own_row_and_an_entry() {
    let mock = answering();
    let root = with_models(&mock, "");
    root.policy("| allow | `**` | network | `*` |\n| allow | `**` | secret | `*` |\n").calling("", "true");
    root.mdos("run a").exits(1).says("| allow | `intents/a.md` | model | `gpt` |");
    root.mdos("allow a --yes").exits(0);
    root.mdos("run a").exits(0);

    root.job("b", "needs: {models: [gtp]}\nverify: exit-code", "true")
        .mdos("check")
        .exits(1)
        .says("did you mean `gpt`?");
    root.job("b", "needs: {models: [gpt], secrets: [KEY]}\nverify: exit-code", "true");
    root.mdos("check").exits(1).says("the job would hold `KEY`");
    root.job("b", "needs: {models: [gpt], read: ['~/']}\nverify: exit-code", "true")
        .mdos("check")
        .says("the secret `KEY`");
    root.intent("b", "connector: agent\nwith: {preset: claude}\nneeds: {models: [gpt]}\noutputs: out/b", "Go.");
    root.mdos("check").exits(1).says("`claude` needs an entry with `api: anthropic`");
    root.remove("workspace/intents/b.md")
        .remove("~/key")
        .mdos("run a")
        .exits(1)
        .says("the secret `KEY` cannot be read");
}

#[test]
fn an_approval_is_for_the_entry_as_it_was() {
    let mock = answering();
    let root = with_models(&mock, "");
    root.calling("approval: required", "true").mdos("run a").says("awaiting_approval");
    root.mdos("explain a").says("model gpt");
    root.mdos("approve a").exits(0);
    root.write("mdos.yaml", root.read("mdos.yaml").replace("model: m,", "model: dearer,")).cycle();
    root.is("a", "awaiting_approval", "it differs from what was last approved");
}
