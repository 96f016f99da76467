use serde_json::{Value, json};

use super::{PRIVATE, says, states, talking, uses};
use crate::mock::Mock;

const NOW: &str = "--now 2027-03-02T09:00:00Z";

/// The messages of the last request to the model.
fn last_messages(mock: &Mock) -> Vec<Value> {
    mock.heard().last().unwrap().json()["messages"].as_array().unwrap().clone()
}

fn tool_results(mock: &Mock) -> Vec<String> {
    let results = last_messages(mock).into_iter().filter(|message| message["role"] == "tool");
    results.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_model_finds_yesterday_by_the_settings_of_the_vault_or_by_a_name() {
    let calls = [
        ("read_note", json!({"date": "yesterday", "path": ""})),
        ("read_note", json!({"date": "2027-02-20"})),
        ("read_agenda", json!({"done_on": "yesterday"})),
        ("read_agenda", json!({})),
        ("list_notes", json!({"from": "2027-02-25"})),
        ("search_notes", json!({"query": "radishes"})),
        ("read_note", json!({"path": "[[Garden]]"})),
    ];
    let (root, mock) = talking([uses(&calls), says("You dug.")], "allow agent:* input **");
    root.write("workspace/.obsidian/daily-notes.json", r#"{"folder": "days", "format": "YYYY/DDDD"}"#);
    root.write("workspace/days/2027/060.md", "Dug the bed.\n- [x] Buy seeds\n- [-] Dropped\n");
    root.write("workspace/old/2027-02-20.md", "Pruned.\n");
    root.write(
        "workspace/plans/garden.md",
        "Sow radishes.\n- [x] Oil the spade ✅ 2027-03-01\n- [ ] Water 📅 2027-03-01\n",
    );
    let reply = root.mdos(&format!("ask --json {NOW} What did I do yesterday?")).exits(0).json();
    assert_eq!(states(&reply), ["done"; 7]);
    let expected: [(&[&str], &str); 7] = [
        (&["Dug the bed."], "Pruned"),
        (&["Pruned."], "Dug"),
        (&["Buy seeds", "Oil the spade"], "Dropped"),
        (&["Water (overdue 2027-03-01, in plans/garden.md:3)"], "seeds"),
        (&["days/2027/060.md"], "old/"),
        (&["Sow radishes."], "Dug"),
        (&["Sow radishes."], "Dug"),
    ];
    for (result, (present, absent)) in tool_results(&mock).iter().zip(expected) {
        assert!(present.iter().all(|text| result.contains(text)) && !result.contains(absent), "{result}");
    }
    assert!(root.last("agent.reply")["tool_calls"][0]["reason"].as_str().unwrap().starts_with("read days/2027/060.md"));
}

#[test]
fn no_lookup_shows_what_policy_hides() {
    let calls = [
        ("read_note", json!({"path": "private/2027-03-01.md"})),
        ("read_note", json!({"path": "private/absent.md"})),
        ("read_note", json!({"date": "yesterday"})),
        ("read_note", json!({"path": "link.md"})),
        ("read_note", json!({"path": "../mdos.yaml"})),
        ("read_note", json!({"path": "policies/default.md"})),
        ("list_notes", json!({})),
        ("search_notes", json!({"query": "plan"})),
        ("read_agenda", json!({})),
    ];
    let (root, mock) = talking([uses(&calls), says("No.")], "allow agent:* input **; deny agent:* input private/**");
    root.write("workspace/private/2027-03-01.md", format!("- [ ] Plan {PRIVATE}\n"))
        .write("workspace/open.md", "- [ ] Plan\n");
    root.write(&format!("workspace/private/{PRIVATE}.md"), "Plan").link("workspace/link.md", "private/2027-03-01.md");
    let reply = root.mdos(&format!("ask --json {NOW} Look around.")).exits(0).json();
    assert_eq!(
        states(&reply),
        ["denied", "denied", "invalid", "invalid", "invalid", "invalid", "done", "done", "done"]
    );
    assert!(tool_results(&mock).iter().all(|result| !result.contains(PRIVATE)) && reply["notes_hidden"].is_null());
}

#[test]
fn a_long_note_is_read_in_pieces() {
    let read = |offset: usize| ("read_note", json!({"path": "long.md", "offset": offset}));
    let calls = [read(0), read(16383), read(16384), read(usize::MAX), ("read_note", json!({"path": "x"}))];
    let (root, mock) = talking([uses(&calls), says("Long.")], "allow agent:* input **");
    root.manual("x").write("workspace/long.md", "日".repeat(6000) + "end");
    let reply = root.mdos("ask --json Read it.").exits(0).json();
    assert_eq!(states(&reply), ["done", "done", "done", "done", "invalid"]);
    let results = tool_results(&mock);
    assert!(results[0].contains("goes on at offset 16383") && !results[1].contains("goes on"));
    assert!((results[0].clone() + &results[1]).matches('日').count() == 6000 && results[1].contains("日end"));
}

#[test]
fn it_names_the_row_when_policy_hides_all_the_notes() {
    let (root, mock) = talking([says("No.")], "allow agent:shut input **; deny agent:shut input notes/**");
    assert!(!root.simple("x").mdos("ask Hello").exits(0).stderr.contains("none of your notes"));
    root.write("workspace/notes/a.md", "Dug.");
    root.mdos("ask Hello")
        .exits(0)
        .says("can read none of your notes")
        .says("| allow | `agent:default` | input | `**/*.md` |");
    assert!(mock.heard().last().unwrap().json()["tools"].is_null());
    assert!(last_messages(&mock)[0]["content"].as_str().unwrap().contains("keeps all the user's notes from you"));
    root.mdos("ask --agent shut Hello").exits(0).says("can read none of your notes").says("says policies/default.md:");
}

#[test]
fn a_conversation_goes_on_only_when_asked_to_and_only_for_its_agent() {
    let (root, mock) = talking(["A1", "B1", "A2", "A3", "C1", "C2"].map(says), "");
    root.mdos("ask --continue Hello").exits(2).says("no conversation yet");
    let turns = || last_messages(&mock)[1..].iter().map(|turn| turn["content"].clone()).collect::<Value>();
    for line in ["ask Q1", "ask --agent b Other", "ask --continue Q2"] {
        root.mdos(line).exits(0);
    }
    root.remove(".mdos").mdos("ask --continue Q3").exits(0);
    assert_eq!(turns(), json!(["Q1", "A1", "Q2", "A2", "Q3"]));
    root.mdos("ask New").exits(0);
    root.mdos("ask --continue More").exits(0);
    assert_eq!(turns(), json!(["New", "C1", "More"]));
}
