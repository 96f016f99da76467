//! What the gateway counts, and where it stops a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use super::{HELLO, with_models};
use crate::built_in::llm::said;
use crate::harness::{block, eventually, lacks};
use crate::mock::{Answer, Mock};

const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n";
const FIRST_CHUNK: &str = "data: {\"choices\": [{\"delta\": {\"content\": \"Hel\"}}]}\n\n";

/// A provider that takes a while over each answer.
fn slow() -> Mock {
    Mock::serve(|_, _| {
        std::thread::sleep(Duration::from_millis(100));
        said("openai", "Hello", "stop")
    })
}

#[test]
fn a_looping_job_is_stopped_at_each_limit_and_not_tried_again() {
    if lacks("curl") {
        return;
    }
    // A call has 110 tokens, and costs 0.15.
    for (budget, calls, reason) in [
        ("tokens: 300", 3, "it had used 330 tokens, and `budget.tokens` allows 300"),
        ("calls: 2", 2, "it had used 2 calls, and `budget.calls` allows 2"),
        ("cost: 0.5", 4, "it had used a cost of 0.6, and `budget.cost` allows 0.5"),
    ] {
        let mock = Mock::script([said("openai", "Hello", "stop")]);
        let root = with_models(&mock, "");
        let script =
            format!(r#"echo '{{"tokens": 1, "cost": 0}}' > "$MDOS_USAGE"; while true; do call {HELLO} >&2; done"#);
        root.calling(&format!("budget: {{{budget}, attempts: 3}}"), &script).mdos("run a").exits(1).says(reason);
        let failed = root.last("operation.failed");
        assert_eq!(
            json!([failed["code"], failed["retry_at"], mock.heard().len()]),
            json!(["over_budget", null, calls])
        );
        assert_eq!(root.spent("operation.failed"), json!([110 * calls, calls, "measured"]));
        root.mdos("logs a").says(" 402");
    }
}

#[test]
fn a_job_that_ignores_the_refusal_or_ends_above_its_budget_is_not_done() {
    if lacks("curl") {
        return;
    }
    let root = with_models(&slow(), "");
    root.calling("budget: {calls: 1}", &format!("call {HELLO}; call {HELLO}")).mdos("run a").exits(1).says("failed");
    root.calling("budget: {tokens: 50}", &format!("call {HELLO}"))
        .mdos("run a")
        .exits(1)
        .says("it used 110 tokens, and `budget.tokens`");
    root.calling("budget: {calls: 1}", &format!("call {HELLO}")).mdos("run a").exits(0);
    root.mdos("explain a").says("model gpt (m): 1 call, 100 tokens in, 10 out").says("cost 0.15, measured by mdos");
}

#[test]
fn parallel_calls_pass_a_limit_by_one_call_at_most() {
    if lacks("curl") {
        return;
    }
    for (budget, calls) in [("tokens: 300", 3), ("calls: 5", 5), ("cost: 0.2", 2)] {
        let mock = slow();
        let root = with_models(&mock, "");
        let script = r#"for n in $(seq 20); do call '{"model": "m", "max_tokens": 1}' & done; wait"#;
        root.calling(&format!("budget: {{{budget}}}"), script).mdos("run a").exits(1);
        assert_eq!(mock.heard().len(), calls, "{budget}");
        assert_eq!(root.spent("operation.failed"), json!([110 * calls, calls, "measured"]));
    }
}

#[test]
fn calls_that_bring_in_a_file_are_not_taken_to_be_as_short_as_their_bytes() {
    if lacks("curl") {
        return;
    }
    let mock = Mock::serve(|_, _| {
        std::thread::sleep(Duration::from_millis(100));
        Answer::ok(json!({"usage": {"input_tokens": 150_000, "output_tokens": 1}}))
    });
    let root = with_models(&mock, "");
    let body = r#"{"model": "m", "max_output_tokens": 1, "input": [{"content": [{"file_id": "f"}]}]}"#;
    let script = format!("for n in $(seq 12); do call '{body}' /responses & done; wait");
    root.calling("budget: {tokens: 400k}", &script).mdos("run a").exits(1);
    assert_eq!(mock.heard().len(), 3);
}

#[test]
fn a_limit_that_the_server_ignores_does_not_shrink_the_estimate() {
    if lacks("curl") {
        return;
    }
    let chunks = FIRST_CHUNK.repeat(1000);
    let cut = format!("{STREAM_HEAD}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{chunks}\r\n", chunks.len());
    for (limit, output) in
        [("max_tokens", 1500), ("max_output_tokens", chunks.len() / 2), ("MaxTokens", chunks.len() / 2)]
    {
        let root = with_models(&Mock::script([Answer::Bytes(cut.clone().into())]), "");
        root.calling("", &format!(r#"call '{{"model":"m","{limit}":1}}' || echo broken"#)).mdos("run a").exits(0);
        assert_eq!(root.last("operation.committed")["models"][0]["output_tokens"], output, "{limit}");
    }
}

#[test]
fn a_job_that_fails_is_told_of_a_key_that_the_provider_refused() {
    if lacks("curl") {
        return;
    }
    let root = with_models(&Mock::script([Answer::status(401, "{}")]), "");
    let script = format!("call {HELLO} /chat/completions -i | grep -i 'x-should-retry: false' && exit 7");
    root.calling("", &script)
        .mdos("run a")
        .exits(1)
        .says("with 7")
        .says("got status 401 from its provider; check its `key`");
}

#[test]
fn a_verifier_that_reaches_the_limit_is_not_tried_again() {
    if lacks("curl") {
        return;
    }
    let root = with_models(&slow(), "");
    let calls = format!("{}call {HELLO}", super::CALL);
    let blocks = block("bash run", &calls) + &block("bash verify", &calls);
    root.intent("a", "needs: {models: [gpt]}\nbudget: {calls: 1, attempts: 3}", &blocks).cycle().exits(1);
    let ended = root.last("operation.unverified");
    assert!(ended["code"] == "over_budget" && ended["retry_at"].is_null(), "{ended}");
}

#[test]
fn calls_that_fit_the_budget_run_side_by_side() {
    if lacks("curl") {
        return;
    }
    let arrived = Arc::new(AtomicUsize::new(0));
    let mock = Mock::serve(move |_, _| {
        arrived.fetch_add(1, Ordering::SeqCst);
        eventually("all four calls", || arrived.load(Ordering::SeqCst) == 4);
        said("openai", "Hello", "stop")
    });
    let root = with_models(&mock, "");
    root.calling("budget: {tokens: 1m}", &format!("for n in 1 2 3 4; do call {HELLO} & done; wait"))
        .mdos("run a")
        .exits(0);
    assert_eq!(root.spent("operation.committed"), json!([440, 4, "measured"]));
}

#[test]
fn a_stream_that_the_job_drops_is_still_counted() {
    if lacks("curl") {
        return;
    }
    let last =
        r#"data: {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 900}}"#;
    let first = format!("{STREAM_HEAD}\r\n{FIRST_CHUNK}");
    let mock = Mock::script([Answer::Paused(
        first.into(),
        Duration::from_secs(2),
        format!("{last}\n\ndata: [DONE]\n\n").into(),
    )]);
    let root = with_models(&mock, "");
    let body = r#"'{"model": "m", "stream": true, "stream_options": {"include_usage": false}}'"#;
    root.calling("", &format!("call {body} '' --no-buffer --max-time 1 || true")).mdos("run a").exits(0);
    assert!(root.read("workspace/out/a").starts_with(FIRST_CHUNK), "the first event was held back");
    assert_eq!(mock.heard()[0].json()["stream_options"]["include_usage"], true);
    assert_eq!(root.spent("operation.committed"), json!([900, 1, "measured"]));
}

#[test]
fn an_answer_without_counts_is_estimated_and_an_error_is_free() {
    if lacks("curl") {
        return;
    }
    let cut = format!("{STREAM_HEAD}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{FIRST_CHUNK}\r\n", FIRST_CHUNK.len());
    // The request that is forwarded has 30 bytes.
    for (answer, tokens, how) in [
        (Answer::Bytes(cut.into()), 15 + 500, "estimated"),
        (Answer::dropped(), 15 + 500, "estimated"),
        (Answer::ok(r#"{"choices":[]}"#), 15 + 7, "estimated"),
        (Answer::status(429, "{}"), 0, "measured"),
        (Answer::redirect(307, "http://127.0.0.1:1/"), 0, "measured"),
    ] {
        let root = with_models(&Mock::script([answer]), "");
        root.calling("", r#"call '{"model":"m","max_tokens":500}' || echo broken"#).mdos("run a").exits(0);
        assert_eq!(root.spent("operation.committed"), json!([tokens, 1, how]));
    }
}

#[test]
fn a_daily_total_stops_a_job_that_has_no_budget() {
    if lacks("curl") {
        return;
    }
    let mock = Mock::script([said("openai", "Hello", "stop")]);
    let root = with_models(&mock, "");
    root.write("workspace/policies/limits.md", "---\ndaily: {tokens: 500}\n---\n");
    root.calling("", &format!("call {HELLO}")).mdos("run a").exits(0);
    root.calling("", &format!("while true; do call {HELLO}; done"));
    root.mdos("run a")
        .exits(1)
        .says("440 tokens, and what was left of `daily.tokens` in policies/limits.md allows 390");
    root.mdos("run a").says("waiting");
    assert_eq!(mock.heard().len(), 5);
    root.mdos("status").says("550 tokens");
}

#[test]
fn two_jobs_cannot_both_spend_what_is_left_of_the_day() {
    if lacks("curl") {
        return;
    }
    let mock = slow();
    let root = with_models(&mock, "jobs: 2\n");
    root.write("workspace/policies/limits.md", "---\ndaily: {tokens: 500}\n---\n");
    for id in ["a", "b"] {
        let script = format!("{}for n in 1 2 3 4; do call {HELLO}; done", super::CALL);
        root.intent(id, "needs: {models: [gpt]}\nverify: exit-code", &crate::harness::block("bash run", &script));
    }
    root.cycle().exits(1).says("done").says("what was left of `daily.tokens`");
    assert_eq!(mock.heard().len(), 5);
}

#[test]
fn a_free_model_is_not_held_to_a_cost() {
    if lacks("curl") {
        return;
    }
    let root = with_models(&slow(), "");
    root.write("mdos.yaml", root.read("mdos.yaml").replace("{input: 1000, output: 5000}", "0"));
    root.calling("budget: {cost: 0}", &format!("call {HELLO}; call {HELLO}")).mdos("run a").exits(0);
    root.write("mdos.yaml", root.read("mdos.yaml").replace(", price: 0", ""));
    root.mdos("check").says("`budget.cost` cannot be enforced for the model `gpt`, which has no `price`");
}
