//! Adding text to a note, and taking it out again.

use mdos_workspace::append::{Position, splice, unsplice};
use proptest::prelude::*;
use proptest::sample::select;

use super::for_all;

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
fn an_undo_removes_one_copy_of_the_text_and_no_other_line() {
    let lines = vec!["NEW", "NEW", "# A", "## Feed", "- x", "", "---", "```"];
    let note = prop::collection::vec(select(lines), 0..7);
    let removals = std::cell::Cell::new(0);
    for_all(2000, (note, select(vec![None, Some("Feed")])), |(lines, under)| {
        let spliced = splice(lines.join("\n").as_bytes(), b"NEW\n", Position { under, is_note: true }).unwrap();
        let Some(undone) = unsplice(&spliced, b"NEW\n") else {
            return assert!(lines.contains(&"NEW"), "the only copy was not removed from {lines:?}");
        };
        removals.set(removals.get() + usize::from(lines.contains(&"NEW")));
        let [before, after] = [spliced, undone].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(after.matches("NEW").count() + 1, before.matches("NEW").count());
        assert!(after.lines().filter(|line| *line != "NEW").eq(before.lines().filter(|line| *line != "NEW")));
    });
    assert!(removals.get() > 100, "only {} notes had a second copy", removals.get());
}
