//! Runs a cycle, or says what one would do.

use std::collections::BTreeMap;
use std::process::Stdio;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use mdos_decide::plan::Due;
use mdos_ledger::IntentId;
use mdos_ledger::cache::CacheMode;
use mdos_ledger::event::{Problem, WorkState};
use mdos_ledger::state::{Outcome, State};

use super::health;
use super::notify::failed_cycle;
use super::status::{self, StatusRow};
use crate::cycle::{self, CycleOptions, DryRun, NewSettings, Summary};
use crate::git;
use crate::observe::RunContext;
use crate::root::detached::{self, CycleFlags};
use crate::root::{Root, machine};

/// What a cycle would do now.
pub struct Preview {
    /// Why a cycle would be refused on this machine, if it would.
    pub refusal: Option<String>,
    pub ready: Vec<Due>,
    /// Each intent that is planned only after the named producer has run.
    pub deferred: BTreeMap<IntentId, IntentId>,
    /// The outcomes that the cycle would record before its first job.
    pub outcomes: Vec<Outcome>,
    pub held: Vec<StatusRow>,
    pub problems: Vec<Problem>,
}

/// Returns `None` if a cycle is running, which then does the work. `options` is called again if a pull changes the
/// settings.
pub fn run_once(
    root: &Root,
    now: Option<Timestamp>,
    options: impl Fn(&Root) -> CycleOptions,
) -> Result<Option<Summary>> {
    let run = |root: &Root| run_cycle(&RunContext::new(root, now), &options(root));
    match run(root) {
        Err(error) if error.is::<NewSettings>() => run(&root.reopen()?),
        summary => summary,
    }
}

/// Like [`run_once`], for a caller that reads the settings afresh for each cycle.
pub fn run_cycle(context: &RunContext<'_>, options: &CycleOptions) -> Result<Option<Summary>> {
    let result = cycle::run(context, options);
    // A cycle that leaves due work aside says nothing about whether the timer works.
    if options.only.is_some() {
        return result;
    } else if let Ok(Some(_)) = result {
        health::note_cycle(&context.root.layout, context.clock.now());
    }
    match &result {
        Ok(None) => {}
        Err(error) if error.is::<NewSettings>() => {}
        ended => failed_cycle::tell(context.root, ended.as_ref().err()),
    }
    result
}

/// Starts a cycle in a separate process, so that Ctrl-C in this one does not interrupt a job.
pub fn start_detached(root: &Root) -> Result<()> {
    let (state, _) = State::load(&root.layout.ledger)?;
    machine::check_is_runner(&root.layout, &state)?;
    git::check_nothing_unfinished(&root.layout)?;
    detached::start_cycle(&root.layout.root, CycleFlags::default(), Stdio::inherit())
        .context("no cycle could be started")
}

/// Works out what a cycle would do. Writes nothing, not even a cache.
pub fn preview(root: &Root, now: Option<Timestamp>, takes_over: bool) -> Result<Preview> {
    root.layout.ledger.cache.keep(CacheMode::Never);
    let context = RunContext::new(root, now);
    let dry_run = DryRun::of(&context)?;
    let mut held = status::rows(&dry_run);
    let DryRun { scan, recorder, ready, .. } = dry_run;
    held.retain(|row| row.state.needs_person() || row.state == WorkState::Waiting);
    held.retain(|row| match (&row.intent, row.line) {
        (Some(id), None) => ready.iter().all(|due| due.intent.id != *id) && !scan.deferred.contains_key(id),
        _ => !ready
            .iter()
            .filter_map(|due| due.item.as_ref())
            .any(|item| (Some(&item.note), Some(item.line)) == (row.source.as_ref(), row.line)),
    });
    let other_runner = machine::check_is_runner(&root.layout, &recorder.state).err().filter(|_| !takes_over);
    let git_refusal = git::check_nothing_unfinished(&root.layout).err().map(|error| error.to_string());
    Ok(Preview {
        refusal: other_runner.map(|refusal| refusal.cause).or(git_refusal),
        ready,
        deferred: scan.deferred,
        problems: status::other_problems(&recorder.state).cloned().collect(),
        outcomes: recorder.reporter.pending,
        held,
    })
}
