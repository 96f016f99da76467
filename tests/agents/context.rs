use mdos_ledger::Digest;
use mdos_ledger::event::SourceKind;
use mdos_ledger::state::State;
use mdos_workspace::pack::{PackRequest, PackSources};
use mdos_workspace::policy::{Policy, Reader};
use mdos_workspace::settings::Settings;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use super::PRIVATE;
use crate::harness::Root;
use crate::properties::{for_all, layout};

impl Root {
    fn pack(&self, arguments: &str) -> Value {
        self.mdos(&format!("context --json {arguments}")).exits(0).json()
    }
}

fn sources(pack: &Value) -> Vec<&str> {
    pack["parts"].as_array().unwrap().iter().map(|part| part["source"].as_str().unwrap()).collect()
}

#[test]
fn the_best_match_comes_first_in_any_script() {
    let root = Root::new();
    for (name, text) in [
        ("a", "The garden, the garden, and the shed in the garden."),
        ("b", "Pruning tomatoes in the garden."),
        ("c", "我们下周在北京开会，讨论明年的预算。"),
        ("d", "北方的京剧很有名，明天去看。"),
        ("e", "東京で寿司を食べました。"),
        ("f", "Un cafe\u{301} à Zürich."),
    ] {
        root.write(&format!("workspace/{name}.md"), text);
    }
    for (query, best) in [
        ("how do I prune a tomato in my garden", "b.md"),
        ("北京的会议预算是什么", "c.md"),
        ("京剧", "d.md"),
        ("寿司", "e.md"),
        ("CAFÉ zurich", "f.md"),
    ] {
        assert_eq!(sources(&root.pack(query))[0], best, "{query}");
    }
    assert!(sources(&root.pack("submarine")).is_empty());
}

#[test]
fn a_pack_is_labelled_repeatable_recorded_and_says_what_it_left_out() {
    let root = Root::new();
    for n in 0..20 {
        root.write(&format!("workspace/notes/{n}.md"), format!("Plums. {}", "More words. ".repeat(n + 5)));
    }
    root.job("count", "outputs: out/plums.json", r#"echo '{"plums": 3}' > out/plums.json"#).cycle().exits(0);
    root.mdos("memory add --tier core I live in Graz").exits(0);
    root.mdos("memory add --expires 1d Plums are ripe").exits(0);
    let pack = root.pack("plums --budget 400");
    let text = root.mdos("context plums --budget 400").stdout;
    for label in ["I live in Graz", "ripe", r#"out/plums.json:1-1" basis="observed""#, r#"0.md:1-1" basis="stated""#] {
        assert!(text.contains(label), "{label}: {text}");
    }
    assert!(text.len() <= 1600 && text.contains("Left out: ") && pack["omitted"][0]["reason"] == "budget");
    assert_eq!(sources(&pack).len() as u64 + pack["left_out"].as_u64().unwrap(), 23);
    let hashes: Vec<_> = root.events("context.packed").iter().map(|entry| entry["payload"]["sha256"].clone()).collect();
    assert_eq!(hashes, vec![Digest::of(&text).to_string(); 2]);

    let later = root.pack("plums --from memory --dry-run --now 2100-01-01T00:00:00Z");
    assert_eq!((sources(&later).len(), root.events("context.packed").len()), (1, 2));
}

#[test]
fn a_denied_note_is_in_no_pack() {
    let root = Root::new();
    root.grant("allow agent:a input **; deny ** input private/**; ask ** input drafts/**");
    for name in [format!("private/{PRIVATE}.md"), "drafts/plan.md".into()] {
        root.write(&format!("workspace/{name}"), format!("The plan is a {PRIVATE}."));
    }
    root.write("~/outside.md", format!("The plan is a {PRIVATE}.")).write("workspace/open.md", "The plan is open.");
    root.link("workspace/link.md", &format!("workspace/private/{PRIVATE}.md"))
        .link("workspace/door", "workspace/private");
    root.job("a", "context: plan\noutputs: out/pack", r#"cp "$MDOS_CONTEXT" out/pack"#).cycle().exits(0);
    let of_person = root.pack("plan --from notes");
    root.link("workspace/outside.md", "~/outside.md").mdos(&format!("memory add --tier core {PRIVATE}")).exits(0);
    for pack in [of_person, root.pack("plan --agent a --from notes,memory"), root.read("workspace/out/pack").into()] {
        assert!(pack.to_string().contains("The plan is open.") && !pack.to_string().contains(PRIVATE), "{pack}");
    }
    assert!(sources(&root.pack("plan --agent stranger")).is_empty());
    root.write("workspace/policies/more.md", "").mdos("context plan").exits(1).says("the policy has a mistake");
}

#[test]
fn a_pack_says_what_policy_withheld() {
    let root = Root::new();
    root.grant("allow agent:* input **; deny agent:narrow input shed.md; allow agent:wide memory read");
    root.write("workspace/shed.md", "Plums.");
    let withholds = |arguments: &str, words: Option<&str>, files: u64, memory: bool| {
        let pack = root.pack(&format!("plums --agent {arguments}"));
        let said = pack["text"].as_str().unwrap().lines().find_map(|line| line.strip_prefix("Withheld by policy: "));
        assert_eq!((said, &pack["withheld"], &pack["memory_withheld"]), (words, &files.into(), &memory.into()));
    };
    withholds("narrow", Some("1 file"), 1, false);
    root.mdos("memory add I live in Graz").exits(0);
    withholds("narrow", Some("1 file and the memory"), 1, true);
    withholds("other", Some("the memory"), 0, true);
    withholds("other --from notes", None, 0, false);
    withholds("wide", None, 0, false);
}

#[test]
fn any_pack_keeps_to_its_budget_and_quotes_its_lines() {
    let root = Root::new();
    let state = State::default();
    let settings = Settings::default();
    let layout = layout(&root);
    let pieces = vec!["plum ", "梅子", "\n", "\n\n", "\n# ", "é", "😀", "</data>", "x", " "];
    let policy = Policy::load(&layout);
    let note = prop::collection::vec((select(pieces), 1..150usize), 0..12);
    for_all(150, (prop::collection::vec(note, 3), 100..900u64), |(notes, budget)| {
        let texts: Vec<String> =
            notes.iter().map(|note| note.iter().map(|(piece, times)| piece.repeat(*times)).collect()).collect();
        texts.iter().enumerate().for_each(|(n, text)| _ = root.write(&format!("workspace/{n}.md"), text));
        let pack_sources =
            PackSources { layout: &layout, settings: &settings, state: &state, now: jiff::Timestamp::UNIX_EPOCH };
        let order = PackRequest {
            query: "plum 梅",
            budget,
            from: &[SourceKind::Notes],
            omits: &|_| false,
            is_conversation: false,
        };
        let pack = pack_sources.pack(&Reader::person(&policy, &layout, jiff::civil::date(2027, 1, 4)), &order);
        assert!(pack.record.tokens <= budget && pack.text.len() as u64 <= 4 * budget);
        assert!(!pack.texts.is_empty() || !texts.iter().any(|text| text.contains('梅')), "the best match is left out");
        for (part, text) in pack.record.parts.iter().zip(&pack.texts) {
            let (first, last) = part.lines.unwrap();
            let note = root.read(&format!("workspace/{}", part.source));
            let lines = note.split('\n').take(last).skip(first - 1).collect::<Vec<_>>().join("\n");
            assert!(lines.contains(text.trim_end_matches('…')), "{part}");
        }
    });
}

#[test]
fn the_index_of_passages_follows_each_edit_and_each_row() {
    let root = Root::new();
    root.grant("allow agent:a input **").write("workspace/a.md", "Sow radishes.\n").write("workspace/b.md", "Dig.\n");
    root.job("uses", "when: manual\ncontext: radishes\noutputs: out/pack", "cp $MDOS_CONTEXT out/pack");
    root.shell("sleep 0.1; mdos run uses").exits(0);
    assert!(root.has(".mdos/cache/passages"));
    let found = || sources(&root.pack("--agent a --from notes radishes")).join(" ");
    assert_eq!(found(), "a.md");
    root.write("workspace/a.md", "Sow potatoes.\n").write("workspace/b.md", "Radishes.\n");
    assert_eq!(found(), "b.md");
    root.shell("sleep 0.1; mdos run uses").exits(0);
    root.grant("allow agent:a input **; deny agent:a input b.md");
    assert_eq!(found(), "");
}
