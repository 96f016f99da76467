//! Files as people really save and type them read like clean ones, or are refused with the cause.

use crate::harness::{HEADER, Root, USUAL_ROWS, block};

const KEYS: &str = "mdos: intent\nid: 007\noutputs: [out/a]\nbudget: {time: 90m}\nstop: {until: 2100-01-31}";

fn intent(keys: &str, script: &str) -> String {
    format!("---\n{keys}\n---\n# É\n{}", block("sh run", script))
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

#[test]
fn the_way_an_intent_was_saved_changes_nothing() {
    let root = Root::new();
    let clean = intent(KEYS, "echo > out/a");
    root.write("workspace/a.md", &clean).cycle().exits(0);
    let by_obsidian = "mdos: intent\nid: \"007\"\ntags:\n  - x\ninputs:\noutputs:\n  - out/a\n  - \n\
        budget: '{\"time\":\"90m\"}'\nstop:\n  until: 2100-01-31T00:00:00";
    let keys = [
        KEYS.replace("mdos: intent", "Mdos: Intent\ntitle: x").replace("[out/a]", "./out/a\ninputs:"),
        KEYS.replace(' ', "\u{a0}").replace("{time:\u{a0}90m}", "\n\u{a0} time:\u{202f}90\u{a0}min\u{a0}"),
        KEYS.replace("90m", "1 Hour and 30 Mins.").replace("2100-01-31", "31 Jan 2100"),
        KEYS.replace("90m", "PT1H30M").replace("2100-01-31", "31.01.2100"),
        KEYS.replace("90m", "1.5h").replace("2100-01-31", "1/31/2100"),
        by_obsidian.to_owned(),
    ];
    let texts = [format!("\u{feff}{}", clean.replace('\n', "\r\n")), format!("\n{clean}")];
    let texts = texts.into_iter().chain(keys.map(|keys| intent(&keys, "echo > out/a")));
    for bytes in texts.map(String::into_bytes).chain([utf16(&clean), latin1(&clean)]) {
        root.write("workspace/a.md", bytes).is_idle().is("007", "done", "");
    }
}

#[test]
fn what_has_two_readings_is_refused_with_the_cause() {
    for (bytes, cause) in [
        (latin1(&intent(KEYS, "echo é > out/a")), "a.md:10: the file is not UTF-8"),
        (latin1(&intent(&KEYS.replace("out/a", "out/é"), "true")), "a.md:4: the file is not UTF-8"),
        (intent(&KEYS.replace("2100-01-31", "01/02/2100"), "true").into(), "could be 2100-02-01 or 2100-01-02"),
        (intent(&KEYS.replace("2100-01-31", "31.01.99"), "true").into(), "year of four digits"),
        (intent(&format!("{KEYS}\nenv: {}", "[".repeat(200_000)), "true").into(), "a.md:7"),
        (intent(&format!("{KEYS}\nx-a: &a [1]\nx-b: [*a, *a]"), "true").into(), "alias"),
        (intent(KEYS, &"#".repeat(1 << 20)).into(), "the limit is 1048576"),
    ] {
        Root::new().write("workspace/a.md", bytes).cycle().exits(1).says(cause);
    }
}

#[test]
fn the_way_a_policy_or_the_settings_were_saved_changes_nothing() {
    let policy = format!("# Règles\n\n{HEADER}{USUAL_ROWS}| deny | `**` | connector | Shell |\n");
    let formatted = policy.replace("`**`", "\\*\\*").replace("|---|---|---|---|", "| :-- | :-: | --: | --- |");
    let spaced = policy.replace(" | ", "\u{a0}|\u{a0}").replace("deny", "DENY");
    for bytes in [utf16(&policy), latin1(&policy), formatted.into(), spaced.into()] {
        Root::new()
            .simple("a")
            .write("workspace/policies/default.md", bytes)
            .cycle()
            .exits(1)
            .says("is denied by policies/default.md:10");
    }
    let settings = "# Réglages\nWorkspace: my vault\nignore: skip/**\n";
    for bytes in [
        utf16(settings),
        latin1(&settings.replace(' ', "\u{a0}").replace("y\u{a0}v", "y v")),
        format!("```yaml\n{settings}```\n").into(),
    ] {
        let root = Root::absent();
        root.write("mdos.yaml", bytes).write("my vault/a.md", "- [ ] seen").write("my vault/skip/b.md", "- [ ] not");
        assert_eq!(root.mdos("agenda --json").json()["items"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn accents_match_however_they_are_composed() {
    let root = Root::new();
    root.callable("cafe\u{301}", "inputs: né/a b.md").policy("| allow | `né/**` | run | café |");
    root.write("workspace/ne\u{301}/a b.md", "- [ ] [run:: café]").cycle().exits(0);
    assert_eq!(root.starts(), "café");
}

#[test]
fn a_note_in_a_legacy_code_page_is_ticked_with_no_other_byte_changed() {
    let root = Root::new();
    let before = latin1("# Déjà\n- [ ] Café `crème` [run:: a]\nà bientôt\n");
    root.callable("a", "").write("workspace/n.md", &before).cycle().exits(0);
    let after = &root.snapshot("workspace")["n.md"];
    assert!(
        after.starts_with(&latin1("# Déjà\n- [x] Café `crème` [run:: a]")) && after.ends_with(&latin1("\nà bientôt\n"))
    );
}

#[test]
fn a_legacy_code_page_hides_no_date_and_no_request() {
    // In Shift-JIS the second byte of a character may be a backtick, a backslash or a bracket.
    for line in [
        &b"- [ ] [run:: a] \x83` [due:: 2100-01-01] \x83`"[..],
        b"- [ ] [run:: a] \x95\\[due:: 2100-01-01]",
        b"- [ ] [run:: a] \x81[ [due:: 2100-01-01]",
        b"- [ ] [run:: a] \x81[\x81[ [due:: 2100-01-01] \x83]\x83]",
    ] {
        let root = Root::new();
        root.callable("a", "").write("workspace/n.md", line).cycle();
        assert_eq!(root.starts(), "", "{}", line.escape_ascii());
    }
    let root = Root::new();
    root.callable("a", "handles: 'Ping{rest}'").write("workspace/n.md", b"- [ ] Ping\xa0#mdos");
    root.cycle().exits(1).says("the file is not UTF-8");
}
