//! Adding text to a note, and taking it out again.

use mdos_workspace::append::{Position, splice, unsplice};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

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
    let note = (vec(select(lines), 0..9), select(vec![&b"\n"[..], b"\r\n"]));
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
fn an_undo_gives_the_same_note_whichever_copy_of_the_text_was_added() {
    let lines = || select(vec!["a\n", "a\n", "b\n", "\n"]);
    let with_copies = std::cell::Cell::new(0);
    for_all(3000, (vec(lines(), 0..6), vec(lines(), 1..4), any::<Index>()), |(note, text, index)| {
        let (above, below) = note.split_at(index.index(note.len() + 1));
        let has_copy = note.windows(text.len()).any(|lines| lines == text);
        let appended = [above, &text, below].concat();
        match unsplice(appended.concat().as_bytes(), text.concat().as_bytes(), 0) {
            Some(undone) => {
                assert_eq!(String::from_utf8(undone).unwrap(), note.concat(), "{text:?} in {appended:?}");
                with_copies.set(with_copies.get() + usize::from(has_copy));
            }
            None => assert!(appended.windows(text.len()).filter(|lines| *lines == text).count() > 1),
        }
    });
    assert!(with_copies.get() > 100, "only {} notes had a second copy", with_copies.get());
}
