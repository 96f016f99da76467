//! Damaged intents and policies.

use mdos_workspace::scan::scan;
use mdos_workspace::settings::Settings;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{for_all, layout};
use crate::harness::{HEADER, Root, USUAL_ROWS};

#[test]
fn mangled_files_are_explained_and_never_panic() {
    let root = Root::new();
    let intent = include_str!("../../md-os/starter/intents/note-stats.md");
    let timed = include_str!("../../examples/feed/workspace/intents/poll.md");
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
