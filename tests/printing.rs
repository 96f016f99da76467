//! `mdos print`, each against the program that is to read it.

use mdos_workspace::schema::{Compiled, Schema};
use serde_json::{Value, json};

use crate::docs::page;
use crate::harness::{PAUSE, Root, WRITES_HOME, finish, lacks};

const ODD: &str = "my 100% \"own\" $HOME & it's <é>";

fn odd_root() -> Root {
    let root = Root::absent();
    finish(root.command("mdos").args(["init", ODD]).spawn().unwrap()).exits(0);
    root
}

#[test]
fn a_cron_line_runs_its_root_from_anywhere() {
    let root = odd_root();
    let line = root.shell("MDOS_RUNNER='the box' mdos -C my* print cron").exits(0).stdout;
    // As crontab(5) has it: a `%` ends the command, unless a backslash goes before it.
    let command = line.strip_prefix("* * * * * ").unwrap().replace("\\%", "\0");
    let command = command.split('%').next().unwrap().replace('\0', "%");
    finish(root.command("/bin/sh").env_remove("PATH").current_dir("/").args(["-c", &command]).spawn().unwrap())
        .exits(0);
    assert!(root.read(&format!("{ODD}/{}", crate::ledger::JOURNAL)).contains(r#""runner":"the box""#));
    root.shell("mdos init $'a\\nb'; mdos -C a?b print cron").exits(2).says("control character");
    root.shell("cd my*; echo 'secrets: {A: {env: B}}' > mdos.yaml; mdos print cron --sync")
        .says("run-once --sync")
        .says("`$B`");
}

#[test]
fn systemd_reads_its_units_as_they_are_meant() {
    if lacks("systemd-analyze") {
        return;
    }
    let root = odd_root();
    root.shell("mdos -C my* print systemd --into units; mdos -C my* print systemd --into units").exits(0);
    let verified = root.shell("systemd-analyze verify units/*").exits(0);
    assert!(!verified.stderr.contains("mdos"), "{}", verified.stderr);
    let dump = root.shell("SYSTEMD_LOG_LEVEL=debug systemd-analyze verify units/*.service 2>&1 | grep 'Command Line'");
    dump.says(r#"/my 100% \"own\" \$\$HOME & it's <é>" run-once --rescan 1m"#);
    root.shell("echo mine | tee -a units/*.timer; mdos -C my* print systemd --into units").exits(2).says("differs");
}

#[test]
fn a_launchd_file_is_a_property_list_that_runs_its_root() {
    if !lacks("python3") {
        let root = odd_root();
        let run = "import plistlib, subprocess, sys; subprocess.run(plistlib.loads(sys.stdin.buffer.read())['ProgramArguments'])";
        root.shell(&format!("mdos -C my* print launchd | python3 -c \"{run}\"")).exits(0).says("done");
    }
}

#[test]
fn a_cycle_under_such_a_timer_finds_new_work_by_itself() {
    let root = Root::new();
    let cycle = root.job("slow", WRITES_HOME, PAUSE).spawn("run-once --jobs 2 --rescan 200ms");
    root.wait_for("~/begun").simple("late").wait_for("workspace/out/late").write("~/go", "");
    finish(cycle).exits(0);
}

fn schema(name: &str) -> Compiled {
    Schema::new(Root::absent().mdos(&format!("print schema {name}")).exits(0).json()).compile().unwrap()
}

fn check_note(schema: &Compiled, text: &str) -> Result<(), mdos_workspace::schema::SchemaError> {
    schema.check_file("note.md".as_ref(), text.as_bytes())
}

#[test]
fn all_front_matter_and_settings_in_the_manual_and_the_examples_fit_their_schemas() {
    let mut texts = Vec::new();
    for folder in ["docs", "examples", "md-os/starter"] {
        for entry in walkdir::WalkDir::new(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).into_iter().flatten() {
            let path = entry.path().display().to_string();
            let Ok(text) = std::fs::read_to_string(entry.path()) else {
                continue;
            };
            for shown in text.split("<!-- file: ").skip(1) {
                let (name, rest) = shown.split_once(" -->\n").unwrap();
                texts.push((
                    name.to_owned(),
                    rest.split_once('\n').unwrap().1.split("\n```").next().unwrap().to_owned() + "\n",
                ));
            }
            texts.push((path, text));
        }
    }
    for kind in ["intent", "connector", "agent", "policy", "settings"] {
        let is_of_kind = |(name, text): &&(String, String)| match kind {
            "settings" => name.ends_with("mdos.yaml"),
            "policy" => name.contains("policies/") && text.starts_with("---"),
            _ => {
                text.starts_with(&format!("---\nmdos: {kind}"))
                    || kind == "connector" && text.starts_with("---\nmdos: mcp")
            }
        };
        let schema = schema(kind);
        let found = texts.iter().filter(is_of_kind).collect::<Vec<_>>();
        assert!(!found.is_empty(), "{kind}");
        for (name, text) in found {
            let note = if kind == "settings" { format!("---\n{text}---\n") } else { text.clone() };
            assert_eq!(check_note(&schema, &note), Ok(()), "{name}");
        }
    }
}

#[test]
fn the_schema_of_an_intent_agrees_with_check() {
    let schema = schema("intent");
    let root = Root::new();
    for (keys, is_valid) in [
        ("tags: [a]\nx-mine: 1\nproject:\nenabled: no\nid: 007", true),
        ("inputs: a.md\nparams: {n: integer, m: }\nbudget: {ram: 1GB, cost: 0.5}\npriority: high", true),
        ("needs: {read: }\nbudget: {time: }\nparams: {a: {default: }}\ninputs:\n  - a\n  -\nenabled: 'true'", true),
        ("shedule: '@daily'", false),
        ("when: often", false),
        ("budget: {time: 10}", false),
        ("needs: {network: true}", false),
        ("inputs: [{path: a}]", false),
        ("params: {a-b: string}", false),
        ("connector: http\nwith: {ulr: x}", false),
    ] {
        root.job("a", &format!("verify: exit-code\n{keys}"), "true");
        let state = root.mdos("status --json").json()["work"][0]["state"].clone();
        let verdicts = (check_note(&schema, &root.read("workspace/intents/a.md")).is_ok(), state != "invalid");
        assert_eq!(verdicts, (is_valid, is_valid), "{keys}");
    }
}

#[test]
fn every_line_of_the_sample_ledgers_fits_the_schema_of_events() {
    let root = Root::absent();
    root.mdos("init . --run").exits(0);
    root.job("asks", "approval: required\nverify: exit-code", "true").cycle().exits(0);
    root.shell(
        "mdos memory add a fact; mdos context fact; mdos reject asks; mdos undo note-stats; mdos run-once || true",
    );
    check_events(&root);
    check_events(root.write(crate::ledger::JOURNAL, page("tests/roots/first/ledger/000000000001.ndjson")));
}

pub fn check_events(root: &Root) {
    let schema = schema("event");
    for line in root.read(crate::ledger::JOURNAL).lines() {
        let mut entry: Value = serde_json::from_str(line).unwrap();
        assert_eq!(schema.check(&entry), Ok(()), "{line}");
        entry["payload"] = json!({"intent": 1});
        assert_eq!(schema.check(&entry).is_ok(), entry["event_type"] == "session.end", "{line}");
    }
}

#[test]
fn the_reference_is_up_to_date_and_explains_every_argument() {
    let reference = Root::absent().mdos("print reference").exits(0).stdout;
    assert!(reference == page("docs/reference/flags.md"), "run `mdos print reference > docs/reference/flags.md`");
    assert_eq!(reference.lines().find(|line| line.ends_with("|  |") || line.contains("` |  [")), None);
}
