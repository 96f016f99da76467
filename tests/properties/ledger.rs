//! Damaged and shortened ledgers.

use mdos_ledger::chain::Tail;
use mdos_ledger::state::State;

use super::{for_all, layout};
use crate::harness::Root;
use crate::ledger::JOURNAL;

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
