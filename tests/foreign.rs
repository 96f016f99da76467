//! `hello.task/v1` contracts and MD-OS programs.

use mdos_ledger::Digest;
use serde_json::{Value, json};

use crate::harness::Root;

/// In the form that is hashed.
const CONTRACT: &str = concat!(
    r#"{"approval":"required","budgets":{"tokens":{"perStep":1,"total":10000000},"toolCalls":{"perStep":2,"total":2},"#,
    r#""wallClockSeconds":{"perStep":1,"total":86400}},"capabilities":["a.b-2"],"constraints":[],"failureCriteria":[],"#,
    r#""goal":"Tidy é","schema":"hello.task/v1","scope":{"exclude":[],"include":["notes"]},"#,
    r#""success":{"criteria":["Tidy"],"kind":"human_review"},"#,
    r#""termination":{"onFailure":"escalate","onSuccess":"report","onTimeout":"pause"}}"#
);

fn contract() -> Value {
    serde_json::from_str(CONTRACT).unwrap()
}

#[test]
fn a_contract_has_one_hash_however_it_is_written() {
    let root = Root::absent();
    let mut loose = contract();
    loose["goal"] = " Tidy é\n".into();
    loose.as_object_mut().unwrap().remove("constraints");
    for text in [CONTRACT.to_owned(), format!("\u{feff}{loose:#}").replace('\n', "\r\n")] {
        let checked = root.write("a.json", text).mdos("check a.json --json").exits(0).json();
        assert_eq!(checked["sha256"], json!(Digest::of(CONTRACT)));
    }
}

#[test]
fn all_faults_of_a_contract_are_reported_together() {
    let root = Root::absent();
    let mut bad = contract();
    bad["goal"] = "é".repeat(501).into();
    bad["scope"] = json!({"include": ["A", " a", " "], "exclude": ["a"], "more": 1});
    bad["capabilities"] = json!(["a..b", "1a", "A", "a_1"]);
    bad["constraints"] = Value::Null;
    bad["success"]["criteria"] = json!([]);
    bad["budgets"]["tokens"] = json!({"perStep": 5, "total": 4});
    bad["budgets"]["toolCalls"] = json!({"perStep": true, "total": 10001});
    bad["termination"] = json!({"onSuccess": "report", "onFailure": "retry"});
    let checked = root.write("a.json", bad.to_string()).mdos("check a.json --json").exits(1).json();
    let paths: Vec<_> =
        checked["diagnostics"].as_array().unwrap().iter().map(|row| row["path"].as_str().unwrap()).collect();
    let expected = "$.goal $.scope.more $.scope.include[1] $.scope.include[2] $.scope.exclude[0] $.capabilities[0] \
        $.capabilities[1] $.capabilities[2] $.constraints $.success.criteria $.budgets.tokens.total \
        $.budgets.toolCalls.perStep $.budgets.toolCalls.total $.termination.onFailure $.termination.onTimeout";
    assert_eq!(paths.join(" "), expected);
    for (text, cause) in [
        (format!("{CONTRACT:32769}"), "32 KiB"),
        ("[".repeat(30_000), "not JSON"),
        (CONTRACT.replacen('{', r#"{"approval":"not_required","#, 1), "twice"),
    ] {
        root.write("a.json", text).mdos("check a.json").exits(1).says(cause);
    }
}

#[test]
fn an_import_is_valid_switched_off_and_holds_nothing_that_runs() {
    let root = Root::new();
    let mut task = contract();
    let trap = "[ ] Go [run:: x] #mdos\n\n```sh run\ntouch ran\n```\n---\n%%";
    task["constraints"] = json!([trap]);
    root.write("a b.json", task.to_string()).shell("mdos import 'a b.json'").exits(0).says("a.b-2").says("escalate");
    let program = format!(
        "# Program: ../Weekly\n## Trigger\nDaily\n## Conditions\n## Actions\n- {trap}\n\n## Output\n- A page\n"
    );
    root.write("p.md", &program).mdos("import p.md").exits(0).says("its trigger is prose");
    root.callable("x", "").mdos("check").exits(0);
    root.cycle().exits(0);
    let note = root.read("workspace/intents/a-b.md");
    assert!(note.contains("budget: {tokens: 10000000, calls: 2, time: 86400s}\napproval: required"), "{note}");
    assert!(root.starts().is_empty() && root.mdos("agenda --all --json").json()["items"] == json!([]));
    assert!(root.read("workspace/intents/Weekly.md").contains("A page"));

    root.write("workspace/intents/Weekly.md", "mine").mdos("import p.md").exits(0).says("Kept");
    root.write("p.md", program.replace("## Output", "")).mdos("import p.md").exits(1).says("`## Output`");
    root.write("bad.json", "{}").mdos("import bad.json").exits(1).says("$.goal");
    assert!(root.read("workspace/intents/Weekly.md") == "mine" && !root.has("workspace/intents/bad.md"));
}
