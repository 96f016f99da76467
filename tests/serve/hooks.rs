//! Webhooks.

use serde_json::json;

use super::{Served, inbox};
use crate::harness::{PAUSE, Root, WRITES_HOME, eventually, finish};

/// The example in GitHub's guide to validating deliveries.
const SECRET: &str = "It's a Secret to Everybody";
const BODY: &str = "Hello, World!";
const SIGNED: &str = "X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17\r\n";
const BEARER: &str = "Authorization: Bearer It's a Secret to Everybody\r\n";
const ROW: &str = "| allow | `webhook` | run | `deploy` |\n";

fn root(signature: &str, keys: &str) -> Root {
    let root = Root::new();
    root.write("mdos.yaml", "secrets: {HOOK: {file: ~/keys/hook}}")
        .write("~/keys/hook", format!("{SECRET}\n"))
        .write("~/log/calls", "");
    let keys = format!(
        "webhook: {{secret: HOOK, signature: {signature}}}\nneeds: {{write: ~/log}}\nverify: exit-code\n{keys}"
    );
    let script =
        r#"echo "$MDOS_EVENT_TYPE $MDOS_DELIVERY $HOOK$(head -c 20 "$MDOS_EVENT")" >> "$MDOS_USER_HOME/log/calls""#;
    root.job("deploy", &keys, script).policy(ROW);
    root
}

/// Waits until no cycle is left that a call has started.
fn settle(root: &Root) -> String {
    eventually("the calls", || root.mdos("run-once --json").json()["handed_over"] == false && inbox(root) == 0);
    root.read("~/log/calls")
}

#[test]
fn a_signed_call_that_is_delivered_twice_runs_once() {
    let root = root("github", "");
    let served = Served::start(&root, "");
    let headers = format!("{SIGNED}X-GitHub-Delivery: 72d3-$(id)\r\nX-GitHub-Event: push\r\n");
    let first = served.hook("deploy", &headers, BODY).is(202).json();
    assert_eq!(served.hook("deploy", &headers, BODY).is(200).json()["operation"], first["operation"]);
    assert_eq!(settle(&root), "push 72d3-$(id) Hello, World!\n");
    Served::start(&root, "").hook("deploy", &headers, BODY).is(200);
    for wrong in ["", BEARER, &SIGNED.replace("757", "758"), "X-Hub-Signature-256: sha256=\r\n"] {
        served.hook("deploy", wrong, BODY).is(401);
    }
    served.hook("deploy", SIGNED, "Hello, World?").is(401);
    served.hook("deploy", SIGNED, BODY).is(202);
    served.hook("deploy", SIGNED, BODY).is(200);
    assert_eq!(settle(&root).lines().count(), 2);
    root.mdos("verify").exits(0);
    root.mdos("explain deploy").says("webhook");
}

#[test]
fn only_a_row_that_names_webhooks_opens_one() {
    let root = root("bearer", "");
    let served = Served::start(root.simple("plain"), "");
    for rows in
        ["| allow | `**` | run | `*` |", "| ask | `*` | run | `*` |", &format!("{ROW}| deny | `**` | run | `deploy` |")]
    {
        root.policy(rows);
        served.hook("deploy", BEARER, BODY).is(403);
    }
    served.hook("plain", BEARER, BODY).is(404);
    root.policy("").mdos("check").says("no policy row lets a webhook run `deploy`");
    root.mdos("allow deploy --yes").exits(0).says("| allow | `webhook` | run | `deploy` |");
    root.mdos("disable deploy").exits(0);
    served.hook("deploy", BEARER, BODY).is(409);
    assert_eq!(inbox(&root), 0);
}

#[test]
fn a_call_is_durable_when_it_is_acknowledged_and_is_gated_again_when_it_runs() {
    let root = root("bearer", "");
    root.write("mdos.yaml", root.read("mdos.yaml") + "\njobs: 1");
    let pause = PAUSE.replace("HOME/", "HOME/log/");
    let cycle = root.job("slow", &WRITES_HOME.replace("~/", "~/log"), &pause).spawn("run-once");
    let served = Served::start(root.wait_for("~/log/begun"), "");
    served.hook("deploy", BEARER, &"x".repeat(1 << 20)).is(202);
    drop(served);
    root.policy("").write("~/log/go", "");
    finish(cycle);
    assert_eq!(settle(&root), "");
    root.is("deploy", "denied", "webhook").policy(ROW);
    assert_eq!(settle(&root).trim(), "x".repeat(20));
}

#[test]
fn each_call_that_asks_shows_its_body_and_none_replaces_another() {
    let root = root("bearer", "approval: required");
    let served = Served::start(&root, "");
    let calls = ["same", "same"].map(|body| served.hook("deploy", BEARER, body).is(202).json());
    settle(&root);
    root.is("deploy", "awaiting_approval", "1 other request");
    for call in calls.iter().rev() {
        root.is("deploy", "awaiting_approval", "");
        root.mdos(&format!("approve {}", call["operation"].as_str().unwrap())).exits(0).says("│ same");
        settle(&root);
    }
    assert_eq!(settle(&root).lines().count(), 2);
}

#[test]
fn a_failed_call_is_repeated_with_its_body() {
    let root = root("bearer", "");
    root.job(
        "deploy",
        "webhook: {secret: HOOK, signature: bearer}\ninputs: [ready]\noutputs: out/a",
        "grep yes ready; cp $MDOS_EVENT out/a",
    );
    let served = Served::start(root.write("workspace/ready", "no"), "");
    served.hook("deploy", BEARER, BODY).is(202);
    settle(&root);
    root.write("workspace/ready", "yes").mdos("gc --older-than 1ms").exits(0);
    served.post("operations/deploy/repeat", json!({})).is(202);
    assert_eq!(root.wait_for("workspace/out/a").read("workspace/out/a"), BODY);
    settle(&root);
}

#[test]
fn the_secret_opens_nothing_else_and_hooks_can_have_an_address_of_their_own() {
    let root = root("bearer", "");
    let served = Served::start(&root, "--hooks 0");
    served.raw(&format!("GET /api/v1/status HTTP/1.1\r\nHost: localhost\r\n{BEARER}\r\n")).is(401);
    served.send("POST /hooks/deploy", "", "").is(404);
    served.hook("deploy", &format!("Authorization: Bearer {}\r\n", served.token), "").is(401);
    for path in ["/", "/page.js", "/metrics", "/api/v1/status"] {
        let request =
            format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n", served.token);
        Served::raw_at(&served.hooks, &request).is(404);
    }
    let chunks = format!(
        "POST /hooks/deploy/?a=b HTTP/1.1\r\n{BEARER}Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
    );
    Served::raw_at(&served.hooks, &chunks).is(202);
    assert_eq!(settle(&root).trim(), "abc");
}

#[test]
fn size_and_rate_have_limits_and_strangers_cannot_use_up_a_senders() {
    let root = root("bearer", "");
    let served = Served::start(&root, "");
    served.hook("deploy", BEARER, &"x".repeat((1 << 20) + 1)).is(413);
    let huge = format!("100001\r\n{}\r\n0\r\n\r\n", "x".repeat(0x100001));
    served.raw(&format!("POST /hooks/deploy HTTP/1.1\r\n{BEARER}Transfer-Encoding: chunked\r\n\r\n{huge}")).is(413);
    let until_limit = |headers: &str| (0..2000).position(|_| served.hook("deploy", headers, "").status == 429).unwrap();
    assert!(until_limit("") >= 30);
    let once = format!("{BEARER}Idempotency-Key: 1\r\n");
    served.hook("deploy", &once, "").is(202);
    assert!(until_limit(&once) >= 59);
    assert_eq!(settle(&root).lines().count(), 1);
}
