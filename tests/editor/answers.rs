use std::io::Write;

use serde_json::{Value, json};

use super::{CURSOR, Client, edited, split};
use crate::harness::{HEADER, Root, USUAL_ROWS};

const NEW: &str = "workspace/intents/new.md";
const NOTE: &str = "workspace/to do [1].md";
const POLICY: &str = "workspace/policies/default.md";

fn intent(keys: &str) -> String {
    format!("---\nmdos: intent\n{keys}\n---\n```sh run\ntrue\n```\n")
}

fn root() -> Root {
    let root = Root::new();
    root.write("mdos.yaml", "timezone: UTC\nsecrets: {TOKEN: {env: A}}\n").simple("made");
    root.callable("backup", "params: {size: {enum: [small, large], default: small, description: How much}}");
    root
}

#[test]
fn unsaved_text_of_each_kind_gets_the_diagnostics_of_check() {
    let root = root();
    let mut client = Client::start(&root);
    for (name, text, marked) in [
        (NEW, &*intent("shedule: '@daily'\nverify: exit-code"), "shedule"),
        (NEW, &intent("outputs: [out/📅, else/é]").replace('\n', "\r\n"), "else/é"),
        (NEW, &intent("outputs: [out/made]"), "outputs"),
        (NEW, &format!("\u{feff}{}", intent("verify: exit-code\nenv: {A: 📅📅, 1x: b}")), "1x"),
        (NOTE, "- [ ] 📅 2027-02-30 plain\n- [ ] 🎉🎉 Save [run:: backup] [sise:: large]\n", "sise"),
        (NOTE, "- [ ] Save [run: backup]\n", "Save [run: backup]"),
        ("workspace/policies/more.md", &format!("{HEADER}| deny | `📅/**` | inptu | `x` |\n"), "inptu"),
        (
            "workspace/policies/more.md",
            &format!("{HEADER}| allow  |  `**` | secret | `NONE`   |\n"),
            "| allow  |  `**` | secret | `NONE`   |",
        ),
        ("connectors/tool.md", "---\nmdos: connector\ncommand: [x]\neffect: wirte\n---\n", "wirte"),
        ("workspace/helper.md", "---\nmdos: agent\nuntil: soon\n---\n", "soon"),
        ("mdos.yaml", "timezone: Mars/Olympus\n", "Mars/Olympus"),
    ] {
        let before = root.snapshot("");
        let found = client.type_in(name, text);
        assert!(root.snapshot("") == before, "it has written a file");
        assert_eq!(
            found.iter().map(|found| split(text, &found["range"])[1].clone()).collect::<Vec<_>>(),
            [marked],
            "{found:?}"
        );

        let saved = root.write(name, text).mdos("check --json").json();
        let as_message =
            |row: &Value| json!(format!("{}; {}", row["cause"].as_str().unwrap(), row["fix"].as_str().unwrap()));
        assert!(
            saved["diagnostics"].as_array().unwrap().iter().any(|row| as_message(row) == found[0]["message"]),
            "{found:?} {saved}"
        );
        root.remove(name);
        client.texts.clear();
        client.tell("textDocument/didClose", json!({"textDocument": {"uri": client.uri(name)}}));
    }
}

#[test]
fn ordinary_notes_and_files_of_no_root_get_nothing() {
    let root = root();
    root.write("mdos.yaml", "ignore: [templates]\n");
    let mut client = Client::start(&root);
    for (name, text) in [
        (NOTE, "---\nshedule: x\nta‸\n---\n- [ ] Run 📅 2027-02-30\n"),
        (NOTE, "- [ ] See [[‸\n"),
        (NOTE, "- [ ] Call [‸\n| a | b |\n"),
        (NOTE, "```\n- [ ] Go [run:: nothing]\n```\n‸"),
        ("workspace/templates/job.md", &(intent("shedule: x") + "‸")),
        ("~/elsewhere.md", &intent("shedule: x\n‸")),
        ("workspace/data.yaml", "jo‸"),
    ] {
        assert_eq!(client.type_in(name, text), Vec::<Value>::new(), "{text}");
        assert_eq!(
            [client.ask_at("completion", name, text), client.ask_at("hover", name, text)],
            [json!([]), Value::Null],
            "{text}"
        );
    }
}

#[test]
fn keys_values_intents_parameters_and_capabilities_are_completed() {
    let root = root();
    let mut client = Client::start(&root);
    let row = |cells: &str| format!("{HEADER}{cells}");
    for (name, text, label, result) in [
        (NEW, intent("sche‸"), "schedule", "\nschedule: \n"),
        (NEW, intent("schedule:‸"), "@daily", "schedule: \"@daily\"\n"),
        (NEW, intent("when: ch‸aned"), "changed", "when: changed\n"),
        (NEW, intent("needs: {read: [📅], net‸}"), "network", ", network: }"),
        (NEW, intent("needs:\n  secrets: [‸]"), "TOKEN", "[TOKEN]"),
        (NEW, intent("inputs:\n  - from: ‸"), "made", "from: made\n"),
        (NEW, intent("outputs:\n  - path: a\n    mode: ‸"), "append", "mode: append\n"),
        (NEW, intent("connector: http\nwith:\n  ‸"), "url", "  url: \n"),
        (NEW, intent("params: {to: string}\noutputs: ['out/${pa‸}']"), "params.to", "out/${params.to}'"),
        (NEW, "---\nmdos: intent\non_failure: ‸".to_owned(), "backup", "on_failure: backup"),
        (NOTE, "- [ ] 🎉 Save [ru‸]".to_owned(), "run", "[run:: ]"),
        (NOTE, "  > 1. [ ] 🎉 Save [run::‸".to_owned(), "backup", "Save [run:: backup"),
        (NOTE, "- [ ] 🎉 [run:: backup] [‸".to_owned(), "size", "[size:: "),
        (NOTE, "- [ ] 🎉 [run:: backup] [size:: l‸]".to_owned(), "large", "[size:: large]"),
        (POLICY, row("| ‸"), "deny", "| deny"),
        (POLICY, row("| allow | `📅` | ne‸ | x |"), "network", "| network | x"),
        (POLICY, row("| allow | ‸"), "intents/made.md", "| `intents/made.md`"),
        (POLICY, row("| allow | `**` | run | `made`, `‸` |"), "backup", "`made`, `backup` |"),
        (POLICY, "---\nlimits: {‸}\n---\n".to_owned(), "time", "{time: }"),
        ("mdos.yaml", "retention:\n  auto: ‸".to_owned(), "true", "auto: true"),
    ] {
        let items = client.ask_at("completion", name, &text);
        let item = items
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["label"] == label)
            .unwrap_or_else(|| panic!("{text}: {items}"));
        assert!(edited(&text, &item["textEdit"]).contains(result), "{text}: {item}");
    }
}

#[test]
fn hover_shows_meanings_next_runs_and_results_and_definitions_lead_to_intents() {
    let root = root();
    root.cycle().exits(0);
    let mut client = Client::start(&root);
    for (name, text, shown) in [
        (NEW, intent("idem‸potent: true"), "safe to repeat"),
        (NEW, intent("budget: {ra‸m: 1GB}"), "`budget.ram`: The most memory"),
        (NEW, intent("connector: http\nwith: {u‸rl: x}"), "`with.url`"),
        (NEW, intent("verify: exit-code\nschedule: '5 7 ‸* * *'"), "07:05 UTC\n- "),
        (NEW, intent("inputs: [{from: ma‸de}]"), "`made` is `done`: wrote out/made"),
        (NOTE, "- [ ] 🎉 [run:: ma‸de]".to_owned(), "Its last run ended `done` on"),
        (NOTE, "- [ ] 🎉 [run:: backup] [si‸ze:: large]".to_owned(), "How much"),
        (POLICY, format!("{HEADER}| allow | `**` | uncon‸fined | `a` |"), "without a sandbox"),
    ] {
        let hover = client.ask_at("hover", name, &text);
        assert!(hover["contents"]["value"].as_str().is_some_and(|value| value.contains(shown)), "{text}: {hover}");
    }
    for (name, text) in [
        (NOTE, "- [ ] 🎉🎉 [run:: MA‸DE]".to_owned()),
        (NEW, intent("inputs:\n- from: '[[‸made]]'")),
        (NEW, intent("on_failure: made‸")),
    ] {
        assert_eq!(
            client.ask_at("definition", name, &text)["uri"],
            client.uri("workspace/intents/made.md").as_str(),
            "{text}"
        );
    }
    assert_eq!(client.ask_at("definition", NOTE, "- [ ] [run:: no‸ne]"), Value::Null);
}

#[test]
fn a_quick_fix_corrects_the_word_or_adds_the_row() {
    let root = root();
    let mut client = Client::start(&root);
    for (name, text, wrong, right) in [
        (NEW, intent("verify: exit-code\n‸shedule: '@daily'"), "shedule", "schedule"),
        (NEW, intent("verify: exit-code\n‸schedule: '@Daly'"), "@Daly", "@daily"),
        (NEW, intent("verify: exit-code\n‸inputs: [{from: mad}]"), "mad}", "made}"),
        (NEW, intent("params: {name: string}\n‸outputs: ['out/📅${params.nmae}']"), "nmae", "name"),
        (NOTE, "- [ ] ‸🎉 bakup now [run:: bakup]\n".to_owned(), "bakup]", "backup]"),
        (NOTE, "- [ ] ‸🎉 [run:: backup] [sise:: large]\n".to_owned(), "sise", "size"),
    ] {
        let actions = client.ask_at("codeAction", name, &text);
        let edit = &actions[0]["edit"]["changes"][client.uri(name).as_str()][0];
        assert!(edit.is_object(), "{text}: {actions}");
        assert_eq!(edited(&text, edit), text.replace(CURSOR, "").replace(wrong, right));
    }

    // This client cannot create a file, so the row goes into the policy that is there.
    let actions = client.ask_at("codeAction", NEW, &intent("‸outputs: [else/a]"));
    let policy = edited(&root.read(POLICY), &actions[0]["edit"]["changes"][client.uri(POLICY).as_str()][0]);
    assert!(
        policy.contains(USUAL_ROWS) && policy.ends_with("| allow | `intents/new.md` | output | `else/a` |\n"),
        "{policy}"
    );
    client.type_in(POLICY, &policy);
    client.diagnostics(NEW, |params| params["diagnostics"] == json!([]));
}

#[test]
fn what_a_quick_check_leaves_out_comes_once_typing_pauses() {
    let root = root();
    for number in 0..3000 {
        root.write(&format!("workspace/notes/{number}.txt"), "");
    }
    root.policy("| deny | `**` | input | `notes/777.txt` |");
    let mut client = Client::start(&root);
    let is_denied = |found: &Value| found.to_string().contains("`notes/777.txt` is denied");
    if !is_denied(&json!(client.type_in(NEW, &intent("inputs: ['notes/*']\nverify: exit-code")))) {
        client.diagnostics(NEW, is_denied);
    }
    assert!(!root.has("ledger") && !root.has("workspace/out"));
}

#[test]
fn a_damaged_root_and_bad_messages_do_not_stop_it() {
    let root = root();
    root.cycle().exits(0);
    root.write(crate::ledger::JOURNAL, "damage\n");
    let mut client = Client::start(&root);
    let found = json!(client.type_in(NEW, &intent("shedule: x"))).to_string();
    assert!(found.contains("did you mean `schedule`") && found.contains("the ledger cannot be trusted"), "{found}");
    client.type_in("mdos.yaml", "jbos: 1");
    client.diagnostics(NEW, |params| params.to_string().contains("not checked while mdos.yaml:1 has a mistake"));

    client.child.stdin.as_mut().unwrap().write_all(b"Content-Length: 3\r\n\r\n{{{").unwrap();
    assert_eq!(client.ask("textDocument/hover", json!({"position": 1})), json!({"error": -32602}));
    assert_eq!(client.ask("textDocument/rename", json!({})), json!({"error": -32601}));
    let text = intent("a: {b: ['📅\nwith:\n- ${x}") + "> - [ ] [run:: é] (📅::\n";
    client.type_in(NEW, &text);
    for (line, character) in (0..12).flat_map(|line| (0..26).map(move |character| (line, character))) {
        let params =
            json!({"textDocument": {"uri": client.uri(NEW)}, "position": {"line": line, "character": character}});
        assert!(client.ask("textDocument/completion", params).is_array());
    }
    assert_eq!(client.ask("shutdown", Value::Null), Value::Null);
    client.tell("exit", Value::Null);
    assert!(client.child.wait().unwrap().success());
    root.shell("printf 'Content-Length: 99999999999999\\r\\n\\r\\n' | mdos lsp").exits(1).says("up to 256 MiB");
}
