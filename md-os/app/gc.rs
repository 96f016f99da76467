//! Removes old logs and objects, and compresses old files of the journal.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::state::State;

use super::cycle_options;
use crate::cycle::{self, Garbage, Summary};
use crate::observe::RunContext;
use crate::root::{Lock, Root};

/// What [`collect`] would remove. `older_than` takes the place of each period under `retention`.
pub fn find(root: &Root, now: Option<Timestamp>, older_than: Option<Duration>) -> Result<Garbage> {
    let (state, _) = State::load(&root.layout.ledger)?;
    Garbage::all(&RunContext::new(root, now), older_than, &state)
}

pub fn collect(root: &Root, now: Option<Timestamp>, older_than: Option<Duration>) -> Result<(Garbage, Summary)> {
    let context = RunContext::new(root, now);
    let mut garbage = Garbage::default();
    let summary = cycle::run_without_jobs(&context, &cycle_options(root), &Lock::wait_for(root)?, |recorder| {
        garbage = Garbage::all(&context, older_than, &recorder.state)?;
        Ok(garbage.collect(&root.layout.ledger, recorder)?)
    })?;
    Ok((garbage, summary))
}
