//! Dates in paths, and periodic notes.

use serde_json::json;

use super::{NOON, vault};
use crate::harness::Root;

/// What a path becomes, as its job is told.
#[track_caller]
fn filled(root: &Root, path: &str) -> String {
    let id = format!("show-{}", root.starts().len());
    let keys = format!("outputs: [out/{id}, {{path: '{path}', optional: true, mode: create}}]");
    root.job(&id, &keys, r#"printf %s "$MDOS_OUTPUT_2" > "$MDOS_OUTPUT_1""#).at(NOON).exits(0);
    root.read(&format!("workspace/out/{id}"))
}

#[test]
fn dates_take_offsets_and_formats() {
    let root = vault();
    for (path, expected) in [
        ("${daily}", "2027-03-03.md"),
        ("${daily-3d}", "2027-02-28.md"),
        ("${weekly+1w}", "2027-W11.md"),
        ("${monthly-3m}", "2026-12.md"),
        ("log/${date-7d:GGGG-[W]WW}.md", "log/2027-W08.md"),
        ("${date:YYYY/MM MMMM/dddd Do}.md", "2027/03 March/Wednesday 3rd.md"),
        ("${date+1y}.md", "2028-03-03.md"),
    ] {
        assert_eq!(filled(&root, path), expected);
    }
}

#[test]
fn periodic_notes_are_where_the_plugin_in_charge_puts_them() {
    let root = vault();
    root.plugin("daily-notes.json", json!({"folder": "/Daily Notes/", "format": "YYYY/MM/[Day] D"}));
    assert_eq!(filled(&root, "${daily}"), "Daily Notes/2027/03/Day 3.md");

    let weekly = json!({"enabled": true, "folder": "Weeks", "format": "GGGG-[W]WW"});
    root.plugin("periodic-notes", json!({"daily": {"enabled": false, "folder": "Unused"}, "weekly": weekly}));
    assert_eq!(filled(&root, "${daily}"), "Daily Notes/2027/03/Day 3.md");
    assert_eq!(filled(&root, "${weekly}"), "Weeks/2027-W09.md");

    let set = json!({"id": "Default", "day": {"enabled": true, "folder": "Journal"}});
    root.plugin("periodic-notes", json!({"activeCalendarSet": "Default", "calendarSets": [set]}));
    assert_eq!(filled(&root, "${daily}"), "Journal/2027-03-03.md");

    root.plugin("community-plugins.json", json!(["dataview"]));
    assert_eq!(filled(&root, "${daily}"), "Daily Notes/2027/03/Day 3.md");
}

#[test]
fn a_block_is_told_each_path() {
    let root = vault();
    root.plugin("daily-notes.json", json!({"folder": "Daily"})).note("Daily/2027-03-02.md", "");
    let script = r#"echo "$MDOS_DAILY $MDOS_WEEKLY $MDOS_MONTHLY $MDOS_INPUT_1 $MDOS_EDIT_1" > out/paths"#;
    root.job("show", "inputs: ['${daily-1d}']\nedits: ['${daily+1d}']\noutputs: out/paths", script).at(NOON).exits(0);
    root.holds("out/paths", "Daily/2027-03-03.md 2027-W10.md 2027-03.md Daily/2027-03-02.md Daily/2027-03-04.md\n");
}

#[test]
fn a_mistake_in_a_date_is_shown_with_its_line() {
    for (path, cause) in [
        ("${daily-1}", "is not an offset"),
        ("${daily:YYYY}", "only `date` takes a format"),
        ("${date:}.md", "no format"),
        ("${dayly}", "daily"),
    ] {
        let root = vault();
        root.job("bad", &format!("outputs: ['{path}']"), "true").mdos("check").exits(1).says(cause).says("bad.md:3");
    }
}

#[test]
fn unreadable_settings_hold_a_job_that_needs_them_and_no_other() {
    let root = vault();
    root.write("workspace/.obsidian/daily-notes.json", "{\"folder\": ").simple("other");
    root.job("log", "outputs: [{path: '${daily}', mode: append}]", r#"echo text > "$MDOS_OUTPUT_1""#);
    root.at(NOON).exits(1).says("daily-notes.json cannot be read");
    root.lacks("2027-03-03.md").holds("out/other", "other\n");
}

#[test]
fn a_new_periodic_note_starts_from_its_template() {
    let root = vault();
    root.plugin("daily-notes.json", json!({"folder": "Daily", "template": "Templates/Day"}));
    let template =
        "# {{title}}\n{{date:dddd}} at {{time}}, after [[{{yesterday}}]] {{unknown}}\n\n## News\n\n## Notes\n";
    root.note("Templates/Day.md", template);
    root.job("news", "outputs: [{path: '${daily}', mode: append, under: News}]", r#"echo '- Rain' > "$MDOS_DAILY""#);
    root.at(NOON).exits(0);
    let head = "# 2027-03-03\nWednesday at 12:00, after [[2027-03-02]] {{unknown}}\n\n";
    root.holds("Daily/2027-03-03.md", &format!("{head}## News\n- Rain\n\n## Notes\n"));
    root.mdos("undo news").exits(0);
    root.holds("Daily/2027-03-03.md", &format!("{head}## News\n\n## Notes\n"));
}

#[test]
fn a_job_that_edits_finds_the_template_in_todays_note_but_not_in_one_of_the_past() {
    let root = vault();
    root.plugin("daily-notes.json", json!({"template": "Day"})).note("Templates/Day.md", "- [ ] Stretch\n");
    let edits = "edits: ['${daily-1d}', '${daily}']";
    root.job("look", edits, r#"test ! -e "$MDOS_EDIT_1"; grep -q Stretch "$MDOS_EDIT_2""#).at(NOON).exits(0);
    root.is("look", "idle", "").lacks("2027-03-03.md");
    root.job("plan", edits, r#"echo more >> "$MDOS_EDIT_2""#).at(NOON).exits(0);
    root.holds("2027-03-03.md", "- [ ] Stretch\nmore\n").lacks("2027-03-02.md").mdos("undo plan").exits(0);
    root.lacks("2027-03-03.md");
}

#[test]
fn a_note_that_a_person_makes_while_the_job_runs_is_merged_with_the_jobs() {
    let root = vault();
    root.plugin("daily-notes.json", json!({"template": "Day"})).note("Day.md", "## Plan\n\n## Log\n");
    root.slow_job("plan", "edits: ['${daily}']", r#"sed -i '1a - from the job' "$MDOS_DAILY""#);
    root.meanwhile(|| root.note("2027-03-03.md", "## Plan\n\n## Log\ntyped\n")).exits(0);
    root.holds("2027-03-03.md", "## Plan\n- from the job\n\n## Log\ntyped\n");
}

#[test]
fn a_missing_template_is_named_and_no_note_is_made() {
    let root = vault();
    root.plugin("daily-notes.json", json!({"template": "Templates/Day"}));
    root.job("log", "outputs: [{path: '${daily}', mode: append}]", r#"echo text > "$MDOS_DAILY""#);
    root.at(NOON).exits(1).says("the template `Templates/Day.md`");
    root.lacks("2027-03-03.md");
}

#[test]
fn a_day_without_a_note_is_left_out_of_the_inputs() {
    let root = vault();
    root.note("2027-03-01.md", "Monday\n");
    root.job("sum", "inputs: ['${daily-2d}', '${daily-1d}']\noutputs: out/sum", "cat 2027*.md > out/sum");
    root.at(NOON).exits(0);
    root.holds("out/sum", "Monday\n");
}

#[test]
fn a_suggested_row_is_a_glob_that_also_does_for_the_next_day() {
    let root = Root::new();
    root.plugin("daily-notes.json", json!({"folder": "Daily", "format": "YYYY/MM-DD"}));
    let keys = "schedule: '0 6 * * *'\noutputs: [{path: '${daily}', mode: append}, 'log/${date}.txt']";
    root.job("log", keys, r#"echo text | tee "$MDOS_OUTPUT_1" > "$MDOS_OUTPUT_2""#).at("2027-03-02T12:00").exits(0);
    let rows = ["Daily/*/*.md", "log/*.txt"].map(|glob| format!("| allow | `intents/log.md` | output | `{glob}` |"));
    root.at(NOON).exits(1).says(&rows[0]).says(&rows[1]);
    root.policy(&(rows.join("\n") + "\n")).at("2028-01-01T12:00").exits(0);
    root.holds("Daily/2028/01-01.md", "text\n");
}
