//! No spelling of a date makes an item run early, and no line that asks for a run is passed over in silence.

use serde_json::json;

use crate::harness::Root;

const TASKS: &str = "workspace/.obsidian/plugins/obsidian-tasks-plugin/data.json";

/// A root with one note for each text, in which `RUN` calls `a` with the note's number.
fn with_notes(texts: &[&str]) -> Root {
    let root = Root::new();
    root.callable("a", "params: {n: string}");
    for (number, text) in texts.iter().enumerate() {
        root.write(&format!("workspace/{number}.md"), text.replace("RUN", &format!("[run:: a] [n:: {number}]")) + "\n");
    }
    root
}

fn runs(root: &Root) -> usize {
    root.events("operation.started").len()
}

#[track_caller]
fn all_are(root: &Root, texts: &[&str], state: &str) {
    let status = root.mdos("status --json --now 2100-02-28T23:59:00Z").json();
    for (number, text) in texts.iter().enumerate() {
        let row = status["work"].as_array().unwrap().iter().find(|row| row["source"] == format!("{number}.md"));
        assert!(row.is_some_and(|row| row["state"] == state), "{text}: {row:?}");
    }
}

#[test]
fn the_dates_of_other_plugins_are_honoured() {
    let texts = [
        "- [ ] Invite RUN @{2100-03-01}",
        "- [ ] Invite RUN@{1 Mar 2100}",
        "- [ ] Invite RUN @[[2100-03-01]]",
        "- [ ] Invite RUN @[2100-03-01](daily/2100-03-01.md)",
        "- [ ] Invite (@2100-03-01) RUN",
        "- [ ] Invite RUN (@[[2100-03-01]])",
        "- [ ] Invite RUN @due(2100-03-01)",
        "- [ ] Invite RUN @defer(2100-03-01) 📅 2020-01-01",
        "- [ ] Invite RUN @2100-03-01",
        "- [ ] Invite RUN >2100-03-01",
        "- [ ] Invite RUN >[[2100-03-01]]",
        "- [ ] Invite RUN due:2100-03-01",
        "- [ ] Invite RUN due:2020-01-01 t:2100-03-01",
        "- [ ] Invite RUN SCHEDULED: <2100-03-01 Mon>",
        "- [ ] Invite RUN\n  id:: 1\n  DEADLINE: <2100-03-01 Mon>",
        "- [ ] Invite RUN\n\tmore of the card\n\t@{2100-03-01}",
    ];
    let root = with_notes(&texts);
    root.at("2100-02-28T23:59").exits(0);
    all_are(&root, &texts, "waiting");
    assert_eq!(runs(&root), 0);
    root.at("2100-03-01T00:00").exits(0);
    assert_eq!(runs(&root), texts.len());
    assert_eq!(root.read("workspace/0.md"), "- [x] Invite [run:: a] [n:: 0] @{2100-03-01} ✅ 2100-03-01\n");
}

#[test]
fn so_are_their_times() {
    let texts = [
        "- [ ] RUN @{2100-03-01} @@{14:30}",
        "- [ ] RUN @{2100-03-01} @@{2:30 pm}",
        "- [ ] RUN (@2100-03-01 14:30)",
        "- [ ] RUN @ 2100-03-01T14:30",
        "- [ ] 14:30 - 15:00 Call RUN ⏳ 2100-03-01",
        "- [ ] #task **14:30** Call RUN 📅 2100-03-01",
        "- [ ] 14.30 - 15.00 Call RUN 📅 2100-03-01",
        "- [ ] Call RUN [reminder:: 2100-03-01T14:30] 📅 2100-03-01",
        "- [ ] Card @{2100-03-01} @@{14:30}\n\t- [ ] RUN",
        "- [ ] Call RUN [remind:: 2100-03-01 14:30]",
        "---\nscheduled: 2100-03-01T14:30\n---\n- [ ] RUN",
        "- [ ] [14:30] Call RUN 📅 2100-03-01",
        "- [ ] Call RUN [startTime:: 14:30] 📅 2100-03-01",
        "- [ ] Call RUN\n  SCHEDULED: <2100-03-01 Mon 14:30>",
    ];
    let root = with_notes(&texts);
    root.write("workspace/2100-03-02.md", "- [ ] 08:00 Plan [run:: a] [n:: later]\n").at("2100-03-01T14:29").exits(0);
    assert_eq!(runs(&root), 0);
    root.at("2100-03-01T14:30").exits(0);
    assert_eq!(runs(&root), texts.len());
}

#[test]
fn a_date_that_cannot_be_read_or_may_be_meant_makes_an_item_invalid() {
    let texts = [
        "- [ ] RUN @{01/03/2100}",
        "- [ ] RUN @{01-03-00}",
        "- [ ] RUN @@{noon}",
        "- [ ] RUN @due(next monday)",
        "- [ ] RUN (@tomorrow)",
        "- [ ] RUN @Friday",
        "- [ ] RUN >2100-W09",
        "- [ ] RUN due:tomorrow",
        "- [ ] RUN @{2100-03-01} 🔁 every week",
        "- [ ] RUN\n  SCHEDULED: <2100-03-01 Mon .+1w>",
        "- [ ] RUN\n  a remark\n  📅 2100-03-01",
        "- [ ] RUN\n  📅 tomorrow",
        "- [ ] RUN\n  deadline:: next week",
        "- [ ] RUN\n  due:: 2100-03-01",
        "- [ ] RUN {{03-01}}",
        "- [ ] RUN for {{date}}",
        "- [ ] RUN <% tp.date.now() %>",
        "- [ ] RUN [[2100-03-01]]",
        "- [ ] RUN [[Mar 1st, 2100]]",
        "- [ ] RUN [[2100-W10]]",
        "- [ ] RUN [[21000301]]",
        "- [ ] RUN @03/01",
        "- [ ] RUN [startTime:: 1800]",
        "- [ ] RUN\n  ⏰ 18:00",
        "## 2100-03-01\n```sh\n# a comment\n```\n- [ ] RUN",
        "- [ ] RUN [[2100_03_01]]",
        "- [ ] RUN 2100年3月1日",
        "- [ ] RUN on 01/03/2100",
        "- [ ] RUN #2100/03/01",
        "- [ ] RUN [reminder:: 2100-03-01T09:30]",
        "- [ ] RUN [deadline:: soon]",
        "- [ ] RUN ⏰ [09:00 - 10:00]",
        "## Monday, [[2100-03-01]]\n### Morning\n- [ ] RUN",
        "- [ ] Card @{2100-03-01}\n\t- [ ] RUN",
        "---\nscheduled: 2100-03-01\n---\n- [ ] RUN",
        "---\nkanban-plugin: board\n---\n- [ ] RUN !{Mar 1}",
        "---\nkanban-plugin: board\n---\n## Do\n\n***\n\n## Archive\n\n- [ ] RUN",
    ];
    let root = with_notes(&texts);
    root.at("2100-02-28T23:59").exits(1);
    all_are(&root, &texts, "invalid");
    assert_eq!(runs(&root), 0);
}

#[test]
fn what_only_looks_like_a_date_holds_nothing() {
    let texts = [
        "- [ ] Ask @alice and (@bob) about >100 at t:shirts or me@2100.example RUN",
        "- [ ] See HEAD@{1}, (@3blue1brown), node >18.2.0, @next/font and https://example.org/@2100-03-01/a RUN",
        "template:: [[Meeting]]\n\n- [ ] RUN",
        "- [ ] Sum up [[2020-01-01]] RUN",
        "- [ ] Book for 2100-03-01 RUN ⏳ 2020-01-01",
        "- [ ] Read https://example.org/2100/03/01/post and `2100-03-01` RUN",
        "- [ ] Ship 10.0.1 RUN @due(none)",
        "- [ ] Trip 📅 2100-03-01\n\t- [ ] Book RUN",
        "## 2100-03-01\n## Now\n- [ ] RUN",
        "---\ndate: 2100-03-01\n---\n## Prepare for 2100-03-01\n- [ ] RUN",
        "- [ ] Book [run:: a] [n:: 2100-03-01]",
        "- [ ] Book 2100-03-01 #mdos",
        "- [ ] Book today's @{2020-01-01} #mdos",
    ];
    let root = with_notes(&texts);
    root.callable("b", "handles: 'Book {day}'").at("2100-01-01T00:00").exits(0);
    assert_eq!((runs(&root), root.read("~/b")), (texts.len(), "DAY=today's\nDAY=2100-03-01\n".into()));
}

#[test]
fn a_mark_within_a_phrase_stays_in_its_value() {
    let root = with_notes(&["- [ ] Send lunch @ 11am #mdos\n- [ ] Send bills date:2020-01-01 to Bob #mdos"]);
    root.callable("b", "handles: 'Send {what}'").at("2100-01-01T12:00").exits(0);
    assert_eq!(root.read("~/b"), "WHAT=bills date:2020-01-01 to Bob\nWHAT=lunch @ 11am\n");
}

#[test]
fn two_cards_with_different_dates_are_two_items() {
    let root = with_notes(&["- [ ] Invite RUN @{2100-03-01}\n- [ ] Invite RUN @{2100-04-01}"]);
    let listed = root.mdos("agenda --json --now 2100-01-01T00:00:00Z").json()["items"][0].take();
    assert_eq!(
        [&listed["due"], &listed["group"], &listed["text"]],
        [&json!("2100-03-01"), &json!("upcoming"), &json!("Invite")]
    );
    root.at("2100-03-01T00:00").exits(0);
    assert_eq!(runs(&root), 1);
    root.at("2100-04-01T00:00").exits(0);
    assert_eq!(runs(&root), 2);
}

#[test]
fn a_notes_name_is_its_date_where_a_plugin_reads_it_so() {
    let tasks = json!({"useFilenameAsScheduledDate": true, "filenameAsScheduledDateFormat": "DD.MM.YY", "filenameAsDateFolders": ["daily"]});
    let planner = "workspace/.obsidian/plugins/obsidian-day-planner/main.js";
    for (settings, text, note, waits) in [
        (TASKS, tasks.to_string(), "daily/2050-03-01.md", true),
        (TASKS, tasks.to_string(), "daily/Meeting 20500301.md", true),
        (TASKS, tasks.to_string(), "daily/01.03.50.md", true),
        (TASKS, tasks.to_string(), "other/2050-03-01.md", false),
        (TASKS, "{}".to_owned(), "daily/2050-03-01.md", false),
        (planner, String::new(), "2050-03-01.md", true),
        ("workspace/logseq/config.edn", "{}".to_owned(), "journals/2050_03_01.md", true),
    ] {
        let root = with_notes(&[]);
        let lines = "- [ ] [run:: a] [n:: undated]\n- [ ] [run:: a] [n:: dated] 📅 2020-01-01\n";
        root.write(settings, text).write(&format!("workspace/{note}"), lines).at("2050-02-28T23:59").exits(0);
        assert_eq!(runs(&root), if waits { 1 } else { 2 }, "{note}");
        root.at("2050-03-01T00:00").exits(0);
        assert_eq!(runs(&root), 2, "{note}");
    }
}

#[test]
fn a_request_that_is_no_checkbox_is_reported_with_its_line() {
    for (text, cause) in [
        ("### Jobs\n\t- [ ] RUN", "reads it as code"),
        ("\n> \t\t1. [ ] RUN", "reads it as code"),
        ("Jobs\n\t- [ ] RUN", "more of the text above"),
        ("<details>\n- [ ] RUN\n</details>", "HTML block"),
        ("\n-[ ] RUN", "not a checkbox"),
        ("\n- [] Ping #mdos", "not a checkbox"),
        ("\n- [ ]RUN", "not a checkbox"),
        ("\n[ ] RUN", "not a checkbox"),
        ("\n- TODO RUN", "in place of its marker"),
    ] {
        let root = with_notes(&[text]);
        root.cycle().exits(1).says("0.md:2").says(cause);
        root.is_idle().mdos("check").exits(1).says("0.md:2").says(cause);
        root.mdos("status").says(cause);
        assert_eq!(runs(&root), 0);
    }
    let hidden = [
        "```\n\t- [ ] RUN\n```",
        "%%\n\t- [ ] RUN\n%%",
        "# A\n\t- [x] RUN\n\t- [ ] plain",
        "- TODO read about #mdos",
        "Write `- [ ] RUN`",
    ];
    with_notes(&hidden).mdos("check").exits(0);
}
