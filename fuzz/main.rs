//! Hands libFuzzer's inputs to the target that `$TARGET` names.

#![expect(clippy::disallowed_methods, reason = "it writes only scratch files")]
#![no_main]

use std::sync::LazyLock;

use mdos_fuzz::{Scratch, TARGETS, Target};

static CHOSEN: LazyLock<(Target, Scratch)> = LazyLock::new(|| {
    let name = std::env::var("TARGET").unwrap_or_default();
    let (_, target) = TARGETS.iter().find(|(known, _)| *known == name).expect("$TARGET names no target");
    (*target, Scratch::default())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| (CHOSEN.0)(&CHOSEN.1, bytes));
