//! Each `reason` in JSON has a `code`, and no decision rests on the words of a message.

use std::collections::BTreeSet;

use mdos_ledger::Code;
use serde_json::Value;

use crate::docs::page;
use crate::harness::{HEADER, Root, block};

/// The harness calls this for all the JSON that any test reads. In the ledger's own entries the type may say it all.
#[track_caller]
pub fn assert_each_reason_has_a_code(json: &Value) {
    match json {
        Value::Object(members) if !members.contains_key("event_type") => {
            assert!(!json["reason"].is_string() || json["code"].is_string(), "it has no code: {json}");
            members.values().for_each(assert_each_reason_has_a_code);
        }
        Value::Array(items) => items.iter().for_each(assert_each_reason_has_a_code),
        _ => {}
    }
    assert!(json["reason"] != "(withheld by policy)" || json["code"] == "withheld", "its code says too much: {json}");
}

#[test]
fn the_manual_explains_each_code_and_no_other() {
    let page = page("docs/reference/codes.md");
    let explained: BTreeSet<_> =
        page.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once("` |")?.0)).collect();
    let known = Code::WORDS.iter().filter(|(_, code)| !code.is_unspecified()).map(|(word, _)| *word);
    assert_eq!(explained, known.collect());
}

#[test]
fn a_cycle_status_and_explain_give_the_same_code() {
    let root = Root::new();
    let cases = [
        ("verified", "outputs: out/a", "echo a > out/a"),
        ("exit_code", "outputs: out/b", "exit 3"),
        ("output_missing", "outputs: out/c", "true"),
        ("output_refused", "outputs: out/d", "ln -s /etc/hostname out/d"),
        ("timed_out", "outputs: out/e\nbudget: {time: 200ms}", "sleep 60"),
        ("schema_mismatch", "outputs: [{path: out/f.json, schema: {type: array}}]", "echo 1 > out/f.json"),
        ("no_policy_row", "outputs: elsewhere/g", "true"),
        ("approval_needed", "outputs: out/h\napproval: required", "true"),
        ("intent_invalid", "outputs: out/i\nwhen: perhaps", "true"),
    ];
    for (code, keys, script) in cases {
        root.job(code, keys, script);
    }
    root.intent("verify_failed", "outputs: out/j", &(block("sh run", "echo j > out/j") + &block("sh verify", "false")));
    let told = root.mdos("run-once --json").exits(1).json();
    for code in cases.map(|(code, ..)| code).into_iter().chain(["verify_failed"]) {
        let outcome =
            told["outcomes"].as_array().unwrap().iter().find(|outcome| outcome["intent"] == code).expect(code);
        let explained = root.mdos(&format!("explain {code} --json")).json();
        assert_eq!([&outcome["code"], &root.row(code)["code"], &explained["operation"]["code"]], [code; 3]);
    }
}

#[test]
fn check_keeps_a_why_with_a_semicolon_whole() {
    let root = Root::new();
    let header = HEADER.replace("Scope |", "Scope | Why |").replace("|---|\n", "|---|---|\n");
    root.write(
        "workspace/policies/more.md",
        format!("{header}| deny | `**` | output | `out/pay` | payroll; ask first |\n"),
    );
    let found = root.job("pay", "outputs: out/pay", "true").mdos("check --json").exits(1).json();
    let denial = &found["diagnostics"][0];
    assert!(denial["cause"].as_str().unwrap().ends_with("(payroll; ask first)"), "{denial}");
    assert_eq!(denial["fix"], "see `mdos explain pay`");
}
