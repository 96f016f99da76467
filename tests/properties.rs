//! Seeded property tests of what is parsed and folded. They call the libraries, to get through many cases quickly.

use mdos_ledger::WorkPath;
use mdos_ledger::chain::Tail;
use mdos_ledger::state::State;
use mdos_workspace::layout::Layout;
use mdos_workspace::policy::{Capability, Decision, Policy, Request};
use mdos_workspace::scan::scan;
use mdos_workspace::settings::Settings;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

use crate::harness::{HEADER, Root, USUAL_ROWS};
use crate::ledger::JOURNAL;

fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config =
        ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() };
    let passes = |value| {
        test(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, passes).unwrap();
}

fn layout(root: &Root) -> Layout {
    Layout::new(&root.path(""), &Settings::default())
}

#[test]
fn mangled_files_are_explained_and_never_panic() {
    let root = Root::new();
    let intent = include_str!("../md-os/starter/intents/note-stats.md");
    let pieces = [
        "\n", "---\n", "|", "`", "```", "é", "\u{1b}", "\t", ": ", "[", "{", "*", "%%", "\r", "<!--", "\"", "\\",
        "&a ", "😀", "> ",
    ];
    for_all(400, prop::collection::vec((any::<Index>(), 0..12usize, select(pieces.to_vec())), 1..5), |edits| {
        for (name, text) in
            [("workspace/a.md", intent), ("workspace/policies/default.md", &format!("{HEADER}{USUAL_ROWS}"))]
        {
            let mut text = text.to_owned();
            for (at, length, piece) in &edits {
                let start = text.floor_char_boundary(at.index(text.len()));
                text.replace_range(start..text.floor_char_boundary(start + length), piece);
            }
            root.write(name, text);
        }
        let workspace = scan(&layout(&root), &[], &|_| true);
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
        (select(decisions.to_vec()), globs(), globs())
            .prop_map(|(decision, source, scope)| format!("| {decision} | `{source}` | input | `{scope}` |\n"))
    };
    let decide = |rows: &[String]| {
        root.write("workspace/policies/default.md", format!("{HEADER}{}", rows.concat()));
        let policy = Policy::load(&layout(&root));
        let rules = policy.rules_for(&WorkPath::new("a/b").unwrap(), jiff::civil::date(2027, 1, 1));
        let requests = [("a", true), ("a/b", false), ("a/b", true), ("a/b/c", false), ("d", false)];
        requests
            .map(|(scope, tree)| rules.decide(&Request::new(Capability::Input, scope, tree)).map(|row| row.decision))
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
    let (journal, ledger) = (root.remove("ledger/HEAD").remove(".mdos").read(JOURNAL), layout(&root).ledger);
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
