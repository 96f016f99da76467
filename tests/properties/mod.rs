//! Seeded property tests of what is parsed and folded. They call the libraries, to get through many cases quickly.

mod appending;
mod checkboxes;
mod ledger;
mod parsing;
mod policy;
mod schedules;

use mdos_workspace::layout::Layout;
use mdos_workspace::settings::Settings;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::harness::Root;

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
