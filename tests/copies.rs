//! Templates, backups and copies are no requests.

use serde_json::json;

use crate::harness::{Root, WRITES_HOME};

const LINE: &str = "- [ ] Invite [run:: send]\n";
const DATED: &str = "- [ ] Invite [run:: send] 📅 2020-01-01\n";

fn sending() -> Root {
    let root = Root::new();
    root.callable("send", "");
    root
}

fn asking(root: &Root) -> Vec<String> {
    let status = root.mdos("status --json").json();
    let rows = status["work"].as_array().unwrap().iter().filter(|row| row["line"].is_number());
    rows.filter(|row| row["state"] == "awaiting_approval")
        .map(|row| row["source"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn no_template_that_a_plugins_settings_name_runs() {
    let settings = [
        (
            "periodic-notes",
            json!({"daily": {"template": "Meta/Day.md", "folder": "daily"}, "weekly": {"template": "Meta/Week"}}),
        ),
        ("calendar", json!({"weeklyNoteTemplate": "Meta/Calendar week"})),
        ("journals", json!({"journals": {"work": {"templates": ["Meta/Journal.md"]}}})),
        (
            "templater-obsidian",
            json!({"templates_folder": "/", "folder_templates": [{"folder": "daily", "template": "Meta/Folder.md"}]}),
        ),
        (
            "quickadd",
            json!({"templateFolderPaths": ["Forms"], "choices": [{"choices": [{"templatePath": "Meta/Quick.md"}]}]}),
        ),
    ];
    let root = sending();
    for (plugin, saved) in settings {
        root.write(&format!("workspace/.obsidian/plugins/{plugin}/data.json"), saved.to_string());
    }
    let beta = json!({"calendarSets": [{"id": "Default", "month": {"templatePath": "Meta/Month.md"}}]});
    root.write("workspace/.obsidian-work/plugins/periodic-notes/data.json", beta.to_string());
    root.write("workspace/.phone/app.json", "{}").write("workspace/.phone/templates.json", r#"{"folder": "Phone"}"#);
    for name in [
        "Day",
        "Week",
        "Calendar week",
        "Journal",
        "Folder",
        "Quick",
        "Month",
        "../Forms/a",
        "../Phone/a",
        "../Templates/a",
    ] {
        root.write(&format!("workspace/Meta/{name}.md"), LINE);
    }
    root.write("workspace/pages/blocks.md", format!("- Day\n  template:: day\n\t- Morning\n\t\t{LINE}- Other\n"));
    root.write("workspace/logseq/config.edn", "{}")
        .write("workspace/pages/page.md", format!("template:: page\n\n{LINE}"));
    let before = root.snapshot("workspace");
    root.cycle().exits(0);
    assert!(root.starts().is_empty() && root.snapshot("workspace") == before);
    root.write("workspace/daily/a.md", LINE).write("workspace/Meta/Day/b.md", LINE).cycle().exits(0);
    root.write("workspace/pages/blocks.md", root.read("workspace/pages/blocks.md") + "\t" + LINE).cycle().exits(0);
    assert_eq!(root.starts(), "send send send");
}

#[test]
fn what_may_be_a_template_is_invalid() {
    let root = sending();
    root.write("workspace/.obsidian/daily-notes.json", r#"{"template": "Day"}"#).write("workspace/Meta/Day.md", LINE);
    root.write("workspace/n.md", format!("- Day\n  template:: day\n\t{LINE}")).simple("Day");
    root.cycle()
        .exits(1)
        .says("Meta/Day.md:1: its note has the name of a template")
        .says("n.md:3: it is under a block");
    assert_eq!(root.starts(), "Day");
}

#[test]
fn backups_are_not_scanned() {
    let root = sending();
    let intent = root.read("workspace/intents/send.md");
    for folder in ["logseq/bak/pages/n", "logseq/version-files/local/n", "#recycle", "a/@eaDir", ".stversions"] {
        root.write(&format!("workspace/{folder}/2027-01-04T10_11_12.345Z.Desktop.md"), LINE);
        root.write(&format!("workspace/{folder}/send.md"), &intent);
    }
    root.cycle().exits(0);
    assert_eq!(root.starts(), "");
}

#[test]
fn the_open_form_of_a_line_in_a_copy_of_its_note_asks() {
    let root = sending();
    root.write("workspace/note.md", LINE).cycle().exits(0);
    let copies = ["backup/note.md", "note (1).md", "note 2.md", "note copy.md", "note-LAPTOP.md"];
    for copy in copies {
        root.write(&format!("workspace/{copy}"), LINE);
    }
    root.cycle().exits(0).says("in `note.md`, so this may be a copy");
    assert_eq!((root.is_idle().starts(), asking(&root)), ("send".into(), copies.map(String::from).to_vec()));
    root.shell("mdos approve 'note 2.md:1'; mdos run-once").exits(0);
    assert_eq!((root.starts(), asking(&root).len()), ("send send".into(), 4));
}

#[test]
fn of_a_note_and_its_copy_that_arrive_together_the_note_runs() {
    let root = sending();
    root.write("workspace/note.md", LINE).write("workspace/note 2.md", LINE).cycle().exits(0);
    assert_eq!((root.is_idle().starts(), asking(&root)), ("send".into(), vec!["note 2.md".to_owned()]));
}

#[test]
fn a_line_that_was_rolled_over_runs_once() {
    let others = [
        "Invite [run:: send] @{2020-01-01}",
        "Invite [run:: send]\n  SCHEDULED: <2020-01-01 Wed>",
        "09:00 Invite [run:: send]",
    ];
    let others = others.map(|text| format!("- [ ] {text}\n"));
    for line in [LINE, DATED].into_iter().chain(others.iter().map(String::as_str)) {
        let root = sending();
        for day in 1..=3 {
            root.write(&format!("workspace/daily/2020-01-0{day}.md"), line);
        }
        root.cycle().exits(0);
        assert_eq!(root.is_idle().starts(), "send", "{line}");
        assert_eq!(asking(&root), ["daily/2020-01-02.md", "daily/2020-01-03.md"]);
    }
}

#[test]
fn a_dated_line_that_has_run_asks_wherever_it_turns_up() {
    let root = sending();
    root.write("workspace/a.md", DATED).cycle().exits(0);
    root.write("workspace/a.md", root.read("workspace/a.md") + DATED).write("workspace/b.md", DATED).cycle().exits(0);
    assert_eq!((root.starts(), asking(&root).len()), ("send".into(), 2));
}

#[test]
fn what_is_no_copy_or_is_harmless_runs() {
    let root = sending();
    root.job("look", "when: manual\nverify: exit-code", "true");
    // A daily template brings the same line each day.
    for day in 1..=2 {
        let note = format!("{LINE}- [ ] [run:: look] 📅 2020-01-01\n");
        root.write(&format!("workspace/Daily 2020-01-0{day}.md"), note).cycle().exits(0);
    }
    root.write("workspace/a.md", DATED).write("workspace/b.md", DATED.replace("Invite", "Invite Ann")).cycle().exits(0);
    assert_eq!((root.events("operation.started").len(), asking(&root).len()), (6, 0));
}

#[test]
fn daily_notes_that_were_made_ahead_each_run_on_their_day() {
    let root = sending();
    root.write(
        "workspace/.obsidian/plugins/obsidian-tasks-plugin/data.json",
        r#"{"useFilenameAsScheduledDate": true}"#,
    );
    root.write("workspace/2100-01-01.md", LINE).write("workspace/2100-01-02.md", LINE);
    for (day, starts) in [("2100-01-01T09:00", "send"), ("2100-01-02T09:00", "send send")] {
        root.at(day).exits(0);
        assert_eq!(root.starts(), starts);
    }
}

#[test]
fn a_copy_of_an_intent_that_writes_asks_once() {
    let root = Root::new();
    root.job("send", WRITES_HOME, "true").job("send-more", WRITES_HOME, "true # more").cycle().exits(0);
    root.job("send 2", WRITES_HOME, "true # older").job("send-LAPTOP", WRITES_HOME, "true").cycle().exits(0);
    root.is("send 2", "awaiting_approval", "a copy of `intents/send.md`").is(
        "send-LAPTOP",
        "awaiting_approval",
        "a copy",
    );
    assert_eq!(root.events("operation.started").len(), 2);
    root.shell("mdos approve 'send 2'; mdos run-once").exits(0).says("done  send 2");
}
