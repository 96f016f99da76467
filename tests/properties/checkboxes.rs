//! Reading and ticking checkboxes.

use jiff::civil::Date;
use mdos_ledger::WorkPath;
use mdos_workspace::agenda::{Item, ParsedNote, Vault, items, requests_in};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::for_all;

const TODAY: Date = jiff::civil::date(2027, 1, 5);

/// Parses a note and ticks one item. `choose` gets every item, and returns the index of the one to tick.
fn tick(bytes: &[u8], result: Option<&str>, choose: impl FnOnce(&[Item]) -> Option<usize>) -> Option<Vec<u8>> {
    let vault = Vault::default();
    let mut parsed = ParsedNote::new(&WorkPath::new("n.md").unwrap(), bytes, &vault);
    choose(parsed.items()).map(|index| parsed.tick(index, &vault, TODAY, result))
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
            let ticked = tick(&note(" ", ""), None, choose);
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
            expected -= usize::from(items[chosen].fields.next_dates(TODAY).is_none());
            Some(chosen)
        };
        if let Some(ticked) = tick(note.as_bytes(), None, choose) {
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
                let expected = tick(&bytes, None, |_| Some(*index)).unwrap();
                bytes = parsed.tick(*index, &vault, TODAY, None);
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
        let ticked = |result| tick(note.as_bytes(), result, |_| Some(0));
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
    for_all(3000, (select(forms), select(days), noise(), any::<bool>()), |(form, day, noise, is_spaced)| {
        let date = form.replace('~', day);
        let noise = noise.join(if is_spaced { " " } else { "" });
        let note = format!("- [ ] [run:: a] {date} {noise}\n");
        let found = items(&path, note.as_bytes(), &Vault::default());
        let [Item { fields, .. }] = &found[..] else { panic!("{note}") };
        let is_held = fields.first_day() > Some(TODAY) || fields.mentions.iter().any(|mention| mention.day > TODAY);
        assert!(is_held || fields.ambiguity.is_some(), "{note}");
    });
}
