//! Seeded property tests of what is parsed and folded. They call the libraries, to get through many cases quickly.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use mdos_ledger::chain::Tail;
use mdos_ledger::state::State;
use mdos_ledger::{Endpoint, WorkPath};
use mdos_workspace::agenda::{Item, ParsedNote, Vault, items, requests_in, tick};
use mdos_workspace::append::{Position, splice};
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Capability, Decision, Policy, PolicyRequest};
use mdos_workspace::scan::scan;
use mdos_workspace::schedule::{Schedule, Slots};
use mdos_workspace::settings::Settings;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

use crate::harness::{HEADER, Root, USUAL_ROWS};
use crate::ledger::JOURNAL;

pub fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config =
        ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() };
    let passes = |value| {
        test(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, passes).unwrap();
}

pub fn layout(root: &Root) -> Layout {
    Layout::new(&root.path(""), &Settings::default(), mdos_connectors::built_in::ALL)
}

#[test]
fn mangled_files_are_explained_and_never_panic() {
    let root = Root::new();
    let intent = include_str!("../md-os/starter/intents/note-stats.md");
    let timed = include_str!("../examples/feed/workspace/intents/poll.md");
    let pieces = [
        "${", "\n", "---\n", "|", "`", "```", "é", "\u{1b}", "\t", ": ", "[", "{", "*", "%%", "\r", "<!--", "\"", "\\",
        "&a ", "😀", "> ",
    ];
    for_all(400, prop::collection::vec((any::<Index>(), 0..12usize, select(pieces.to_vec())), 1..5), |edits| {
        for (name, text) in [
            ("workspace/a.md", intent),
            ("workspace/b.md", timed),
            ("workspace/policies/default.md", &format!("{HEADER}{USUAL_ROWS}")),
        ] {
            let mut text = text.to_owned();
            for (at, length, piece) in &edits {
                let start = text.floor_char_boundary(at.index(text.len()));
                text.replace_range(start..text.floor_char_boundary(start + length), piece);
            }
            root.write(name, text);
        }
        let workspace = scan(
            &layout(&root),
            &Settings::default(),
            jiff::civil::date(2027, 1, 4),
            &mdos_workspace::scan::Known::NOTHING,
        );
        for diagnostic in workspace.broken.iter().flat_map(|broken| &broken.diagnostics).chain(&workspace.policy.faults)
        {
            assert!(diagnostic.excerpt.is_some() && diagnostic.render().contains("help"));
        }
    });
}

#[test]
fn the_order_of_rows_never_matters_and_a_restriction_never_allows() {
    let root = Root::new();
    let row = |decisions: &[&'static str]| {
        let globs = || select(vec!["**", "a/**", "a/*", "a/b", "a", "*/b", "**/c"]);
        let hosts = select(vec!["*", "a.test", "*.test", "a.test:25", "*:443"]);
        (select(decisions.to_vec()), globs(), globs(), hosts).prop_map(|(decision, source, scope, host)| {
            format!(
                "| {decision} | `{source}` | input | `{scope}` |\n| {decision} | `{source}` | network | `{host}` |\n"
            )
        })
    };
    let decide = |rows: &[String]| {
        root.write("workspace/policies/default.md", format!("{HEADER}{}", rows.concat()));
        let policy = Policy::load(&layout(&root));
        let rules = policy.rules_for(&WorkPath::new("a/b").unwrap(), jiff::civil::date(2027, 1, 1));
        let requests = [("a", true), ("a/b", false), ("a/b", true), ("a/b/c", false), ("d", false)];
        let hosts = ["*", "a.test", "a.test:25", "b.test:443"]
            .map(|host| PolicyRequest::network(&Endpoint::new(host).unwrap()));
        let requests =
            requests.map(|(scope, tree)| PolicyRequest::new(Capability::Input, scope, tree)).into_iter().chain(hosts);
        requests.map(|request| rules.decide(&request).map(|row| (row.decision, row.rule.clone()))).collect::<Vec<_>>()
    };
    let rows = prop::collection::vec(row(&["allow", "allow", "ask", "deny"]), 0..6);
    for_all(
        200,
        (rows.prop_flat_map(|rows| (Just(rows.clone()), Just(rows).prop_shuffle())), row(&["ask", "deny"])),
        |((rows, mut shuffled), more)| {
            let before = decide(&rows);
            assert_eq!(before, decide(&shuffled));
            shuffled.push(more);
            for (before, after) in before.into_iter().zip(decide(&shuffled)) {
                let before = before.map(|(decision, _)| decision);
                let after = after.map(|(decision, _)| decision);
                assert!(after >= before && (after != Some(Decision::Allow) || before == after));
            }
        },
    );
}

#[test]
fn any_changed_byte_is_caught() {
    let root = Root::new();
    root.simple("a").cycle().exits(0);
    let journal = root.read(JOURNAL).into_bytes();
    for_all(500, (0..journal.len() - 1, 1..=255u8), |(at, flip)| {
        let mut damaged = journal.clone();
        damaged[at] ^= flip;
        assert!(State::load(&layout(root.write(JOURNAL, damaged)).ledger).is_err());
    });
}

#[test]
fn a_ledger_cut_at_any_byte_folds_as_its_whole_lines_do() {
    let root = Root::new();
    root.simple("a").cycle().exits(0);
    let journal = root.remove("ledger/HEAD").remove(".mdos").read(JOURNAL);
    let ledger = layout(&root).ledger;
    let mut whole = State::default();
    for cut in 0..journal.len() {
        root.write(JOURNAL, &journal.as_bytes()[..cut]);
        let (state, end) = State::load(&ledger).unwrap();
        if journal.as_bytes()[cut] == b'\n' {
            assert_eq!((state.head.seq, &end.tail), (whole.head.seq + 1, &Tail::Unended));
            whole = state;
        } else {
            assert_eq!(state, whole);
        }
    }
    assert_eq!(whole.head.seq, 6);
}

/// Vixie cron as it works: it wakes each minute, and looks at how far the wall clock has moved.
fn vixie(
    minutes: &[i8],
    hours: &[i8],
    is_fixed: bool,
    zone: &TimeZone,
    from: Timestamp,
    to: Timestamp,
) -> Vec<Timestamp> {
    let minute = SignedDuration::from_mins(1);
    let matches = |wall: jiff::civil::DateTime| minutes.contains(&wall.minute()) && hours.contains(&wall.hour());
    let mut reached = zone.to_datetime(from - minute);
    let fires = |now: &Timestamp| {
        let wall = zone.to_datetime(*now);
        let mut fires = false;
        while reached < wall {
            reached += minute;
            fires |= matches(reached);
        }
        if is_fixed { fires } else { matches(wall) }
    };
    std::iter::successors(Some(from), |now| Some(*now + minute)).take_while(|now| *now <= to).filter(fires).collect()
}

#[test]
fn slots_are_those_of_vixie_cron_however_cycles_fall() {
    let minutes = vec![("30", vec![30]), ("0,15", vec![0, 15]), ("*/20", vec![0, 20, 40]), ("0-59/30", vec![0, 30])];
    let hours = vec![
        ("2", vec![2]),
        ("1", vec![1]),
        ("0-3", vec![0, 1, 2, 3]),
        ("*", (0..24).collect()),
        ("*/2", (0..24).step_by(2).collect()),
    ];
    let changes = vec![
        ("America/New_York", "2026-03-07"),
        ("America/New_York", "2026-10-31"),
        ("Europe/Berlin", "2026-10-24"),
        ("Australia/Lord_Howe", "2026-04-04"),
        ("Australia/Lord_Howe", "2026-10-03"),
        ("America/Havana", "2026-03-07"),
    ];
    for_all(
        300,
        (select(minutes), select(hours), select(changes), 0..2880i64, 1..4usize),
        |(minute, hour, (zone, day), cut, count)| {
            let zone = TimeZone::get(zone).unwrap();
            let origin = format!("{day}T00:00:00Z").parse::<Timestamp>().unwrap();
            let end = origin + SignedDuration::from_hours(48);
            let cut = origin + SignedDuration::from_mins(cut);
            let expected =
                vixie(&minute.1, &hour.1, !minute.0.starts_with('*') && !hour.0.starts_with('*'), &zone, origin, end);
            let schedule = Schedule::parse(&format!("{} {} * * *", minute.0, hour.0)).unwrap();
            let slots = Slots { schedule: &schedule, zone: &zone, origin };
            let (past, future) = expected.split_at(expected.partition_point(|slot| *slot <= cut));
            assert_eq!(slots.after(None).take_while(|slot| *slot <= end).collect::<Vec<_>>(), expected);
            assert_eq!(slots.after(Some(cut)).take_while(|slot| *slot <= end).collect::<Vec<_>>(), future);
            assert_eq!(slots.last(count, None, cut), past[past.len().saturating_sub(count)..].to_vec());
        },
    );
}

#[test]
fn an_append_only_inserts() {
    let lines: Vec<&[u8]> = vec![
        b"# A",
        b"## Feed",
        b"Feed",
        b"---",
        b"===",
        b"```",
        b"",
        b"- x",
        b"> ## Feed",
        b"***",
        b"%%",
        b"[^1]: note",
        b"<!-- a -->",
        b"[[a]]",
        b"caf\xe9",
        b"\xef\xbb\xbf",
        b" ",
    ];
    let note = (prop::collection::vec(select(lines), 0..9), select(vec![&b"\n"[..], b"\r\n"]));
    for_all(2000, (note, select(vec![None, Some("Feed")])), |((lines, ending), under)| {
        let note = lines.join(ending);
        let spliced = splice(&note, b"NEW\n", Position { under, is_note: true }).unwrap();
        let kept_before = note.iter().zip(&spliced).take_while(|(old, new)| old == new).count();
        assert!(spliced.ends_with(&note[kept_before..]) && spliced.len() > note.len());
        assert_eq!(
            String::from_utf8_lossy(&spliced)
                .lines()
                .filter(|line| line.trim_start_matches('\u{feff}') == "NEW")
                .count(),
            1
        );
    });
}

#[test]
fn a_tick_changes_no_other_byte() {
    let others: Vec<&[u8]> = vec![
        b"# Title",
        b"",
        b"text \xe9\xff",
        b"- [x] old",
        b"- [ ] other \xf0\x9f\x93\x85 2027-01-04",
        b"  ",
        b"\ttabbed",
        b"> quote",
        b"---",
        b"`%%` [a:: b]",
        b"%% c %%",
        "é 😀".as_bytes(),
    ];
    let lines = || prop::collection::vec((select(others.clone()), select(vec!["\n", "\r\n"])), 0..5);
    let words = vec![
        "Send",
        "é",
        "#tag",
        "⏫\u{fe0f}",
        "📅\u{a0}2027-01-04",
        "`x`",
        "[[a]]",
        "%% c %%",
        "[to:: [b]]",
        "🆔 a1",
        "✅",
    ];
    let line = (select(vec!["- ", "1) ", "> * ", " +\t", "- - "]), prop::collection::vec(select(words), 0..5));
    let tails = select(vec!["", " ^id", "  ", "\n", " ^id\r\n", "\t\r\n"]);
    for_all(
        1500,
        (select(vec!["", "\u{feff}"]), lines(), line, tails, lines()),
        |(mark, above, (marker, words), tail, below)| {
            let join = |lines: &[(&[u8], &str)]| {
                lines.iter().flat_map(|(line, ending)| [line, ending.as_bytes()].concat()).collect::<Vec<_>>()
            };
            let below = if tail.ends_with('\n') { join(&below) } else { Vec::new() };
            let note = |status: &str, stamp: &str| {
                let line = format!("\n{marker}[{status}] {} [run:: it]{stamp}{tail}", words.join(" "));
                [mark.as_bytes(), b"top\n", &join(&above), line.as_bytes(), &below].concat()
            };
            let choose = |items: &[Item]| items.iter().position(Item::asks);
            let ticked = tick(
                &WorkPath::new("n.md").unwrap(),
                &note(" ", ""),
                &Vault::default(),
                jiff::civil::date(2027, 1, 5),
                None,
                choose,
            );
            assert_eq!(ticked, Some(note("x", " ✅ 2027-01-05")));
        },
    );
}

#[test]
fn any_item_of_any_note_can_be_ticked_and_leaves_the_others() {
    let pieces = vec![
        "\n- [ ] ",
        "\n\t- [/] ",
        "\n> ",
        "\n",
        "\r",
        " ",
        "é",
        "%%",
        "<!--",
        "-->",
        "`",
        "```",
        "$$",
        "[",
        "]",
        "[[",
        "](",
        "(",
        ")",
        "\\",
        " ^a",
        " #b",
        "📅",
        "✅",
        "⛔ a,",
        "🆔 b",
        "🔁 every week",
        "🏁 delete",
        "2027-01-04",
        " 9pm",
        "T",
        "[due:: ",
        "[!",
        "\0",
        "\u{fe0f}",
        "---",
    ];
    let path = WorkPath::new("n.md").unwrap();
    let vault = Vault::default();
    for_all(4000, (prop::collection::vec(select(pieces), 0..20), any::<Index>()), |(pieces, index)| {
        let note = format!("- [ ] {}", pieces.concat());
        let open = |bytes: &[u8]| items(&path, bytes, &vault).iter().filter(|item| item.is_open).count();
        let mut expected = open(note.as_bytes());
        let choose = |items: &[Item]| {
            let chosen = (!items.is_empty()).then(|| index.index(items.len()))?;
            expected -= usize::from(items[chosen].fields.next_dates(jiff::civil::date(2027, 1, 5)).is_none());
            Some(chosen)
        };
        if let Some(ticked) = tick(&path, note.as_bytes(), &vault, jiff::civil::date(2027, 1, 5), None, choose) {
            assert_eq!(open(&ticked), expected, "{note:?} became {:?}", String::from_utf8_lossy(&ticked));
        }
    });
}

#[test]
fn ticks_in_a_note_that_is_parsed_once_equal_those_with_a_parse_for_each() {
    #[rustfmt::skip]
    let pieces = vec![
        "\n- [ ] ", "\n- [ ] ", "\r\n - [ ] ", "\n\t- [/] ", "\n- [`] ", "\n> ", "\n", "\n\n", "\r", " ", "é", "%%", "<!--", "-->", "`",
        "```", "$$", "[", "]", "(", ")", "\\", " ^a", " #mdos", "📅", "✅", "🔁 every week", "🏁 delete", "2027-01-04", "[due:: ",
    ];
    let path = WorkPath::new("n.md").unwrap();
    let vault = Vault::default();
    let today = jiff::civil::date(2027, 1, 5);
    let reuses = std::cell::Cell::new(0);
    let choices = prop::collection::vec(any::<Index>(), 1..5);
    for_all(
        4000,
        (prop::collection::vec(select(pieces), 0..24), choices, any::<bool>()),
        |(pieces, choices, is_utf16)| {
            let text = format!("\u{feff}- [ ] {}", pieces.concat());
            let mut bytes =
                if is_utf16 { text.encode_utf16().flat_map(u16::to_le_bytes).collect() } else { text.into_bytes() };
            let mut parsed = ParsedNote::new(&path, &bytes, &vault);
            for choice in choices {
                let open = |items: &[Item]| {
                    let open = items.iter().enumerate().filter(|(_, item)| item.is_open);
                    Vec::from_iter(open.map(|(index, item)| (index, item.line, item.text.clone())))
                };
                let fresh = open(&items(&path, &bytes, &vault));
                assert_eq!(open(parsed.items()), fresh, "{pieces:?}");
                let Some((index, ..)) = fresh.get(choice.index(fresh.len().max(1))) else { break };
                let expected = tick(&path, &bytes, &vault, today, None, |_| Some(*index)).unwrap();
                bytes = parsed.tick(*index, &vault, today, None);
                assert_eq!(bytes, expected, "{pieces:?}");
                match parsed.is_of(&bytes) {
                    true => reuses.set(reuses.get() + 1),
                    false => parsed = ParsedNote::new(&path, &bytes, &vault),
                }
            }
        },
    );
    assert!(reuses.get() > 1000, "only {} parses were saved", reuses.get());
}

#[test]
fn a_result_is_always_written_and_never_makes_hides_or_changes_an_item() {
    #[rustfmt::skip]
    let pieces = vec![
        "\n", "\r", "\u{2028}", " ", "\t", "- ", "1. ", "> ", "[ ] ", "[x] ", "[", "]", "(", ")", "[[", "#mdos", "#", "run", "::", ":",
        "it", "TODO ", "%", "%%", "<!--", "<div>", "`", "```", "~~~", "$$", "\\", "---", "📅 2027-01-04", "\u{a0}", "\u{200b}",
    ];
    let lines = vec!["- [ ] [run:: it]\n", "1. [ ] [run:: it]\n\t- [ ] child\n", "> - [ ] [run:: it]\r\n> more\r\n"];
    let path = WorkPath::new("n.md").unwrap();
    let vault = Vault::default();
    for_all(4000, (select(lines), prop::collection::vec(select(pieces), 0..12)), |(line, pieces)| {
        let note = format!("{line}- [ ] Below #mdos %% a comment %% `code`\n");
        let ticked = |result| tick(&path, note.as_bytes(), &vault, jiff::civil::date(2027, 1, 5), result, |_| Some(0));
        let result = pieces.concat() + "END";
        let [plain, answered] = [None, Some(&*result)].map(|result| ticked(result).unwrap());
        let texts = |bytes| items(&path, bytes, &vault).into_iter().map(|item| item.text).collect::<Vec<_>>();
        let text = String::from_utf8_lossy(&answered);
        assert!(text.contains("END"), "{result:?}");
        assert_eq!(texts(&answered), texts(&plain), "{text:?}");
        assert!(requests_in(&answered) == requests_in(&plain), "{text:?}");
    });
}

#[test]
fn an_item_with_a_later_date_in_any_plugins_form_is_never_due_now() {
    let forms = vec![
        "@{~}",
        "@[[~]]",
        "(@~)",
        "@due(~)",
        "@~",
        ">~",
        "due:~",
        "[[~]]",
        "#~",
        "!{~}",
        "~",
        "\n  SCHEDULED: <~ Mon>",
    ];
    let days = vec!["2100-03-01", "2100/3/1", "01.03.2100", "1 Mar 2100", "March 1st, 2100", "2100_03_01"];
    let long = "写".repeat(70);
    let noise = [
        "a",
        "é",
        &long,
        "@today<!--",
        "-->",
        "`x`",
        "@{",
        "}",
        "(@",
        "@@{9}",
        "t:",
        "{",
        "[[",
        "12:30",
        "#a",
        "://",
        "@",
    ];
    let noise = || prop::collection::vec(select(noise.map(str::to_owned).to_vec()), 0..4);
    let path = WorkPath::new("n.md").unwrap();
    let today = jiff::civil::date(2027, 1, 5);
    for_all(3000, (select(forms), select(days), noise(), any::<bool>()), |(form, day, noise, is_spaced)| {
        let date = form.replace('~', day);
        let noise = noise.join(if is_spaced { " " } else { "" });
        let note = format!("- [ ] [run:: a] {date} {noise}\n");
        let found = items(&path, note.as_bytes(), &Vault::default());
        let [Item { fields, .. }] = &found[..] else { panic!("{note}") };
        let is_held = fields.first_day() > Some(today) || fields.mentions.iter().any(|mention| mention.day > today);
        assert!(is_held || fields.ambiguity.is_some(), "{note}");
    });
}

#[test]
fn no_caller_lends_its_grants() {
    let needs = [
        ("connector", "shell"),
        ("input", "n.md"),
        ("output", "out/a"),
        ("write", "~/"),
        ("network", "a.test"),
        ("secret", "S"),
    ];
    let sources = || {
        prop::collection::vec(
            select(vec!["intents/a.md", "intents/a.md", "`**`", "n.md", "intents/owner.md"]),
            needs.len(),
        )
    };
    let root = Root::new();
    root.write("mdos.yaml", "secrets: {S: {env: S}}").write("workspace/n.md", "- [ ] [run:: a]");
    // The approval holds back what the rows allow, so nothing that is granted here is ever used.
    let keys = "when: manual\napproval: required\ninputs: n.md\noutputs: out/a\nneeds: {write: ['~/'], network: a.test, secrets: S}";
    root.job("a", keys, "true").job("owner", "verify: exit-code\non_failure: a", "false");
    for_all(40, sources(), |sources| {
        let rows: String = needs
            .iter()
            .zip(&sources)
            .map(|((capability, scope), source)| format!("| allow | {source} | {capability} | `{scope}` |\n"))
            .collect();
        let fixed = "| allow | `**` | run | a |\n| allow | intents/owner.md | connector | shell |\n";
        root.write("workspace/policies/default.md", format!("{HEADER}{fixed}{rows}"))
            .shell("rm -rf ledger .mdos; mdos run-once");
        let has_its_own = sources.iter().all(|source| matches!(*source, "intents/a.md" | "`**`"));
        let holds = root.events("operation.held").into_iter().map(|held| held["payload"].clone());
        let states: Vec<_> =
            holds.map(|held| format!("{} {}", held["cause"], held["state"]).replace('"', "")).collect();
        let state = if has_its_own { "awaiting_approval" } else { "denied" };
        assert_eq!(states, [format!("checkbox {state}"), format!("handler {state}")]);
    });
}
