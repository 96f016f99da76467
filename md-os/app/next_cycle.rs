//! When the next cycle is needed, if no file changes before then.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use mdos_decide::notify;
use mdos_decide::plan::Planner;
use mdos_ledger::event::When;

use crate::cycle::{DryRun, Summary};
use crate::observe::{DEBOUNCE_PERIOD, RunContext};

/// A network file system sends no change events, so the workspace is scanned at least this often.
const MAX_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

/// The polling interval, the same as cron's. It applies after trouble, and while a cycle is running, among other cases.
pub const POLL: SignedDuration = SignedDuration::from_mins(1);

/// `ended` is the summary of the cycle that has just ended, or `None` if one is still running.
pub fn next_cycle(context: &RunContext<'_>, ended: Option<&Summary>) -> Result<Timestamp> {
    let dry_run = DryRun::of(context)?;
    let scan = &dry_run.scan;
    let now = dry_run.scan.now;
    // Poll when work waits for something that sends no event: a check block's result, a disk, the passing of time, or a
    // file that is not watched.
    let mut must_poll = ended.is_none_or(|summary| !summary.errors.is_empty())
        || context.root.settings.heartbeat.is_some()
        || !dry_run.ready.is_empty()
        || !scan.workspace.problems.is_empty()
        || !dry_run.recorder.state.unreported.is_empty()
        || dry_run.recorder.state.open_operations().next().is_some();
    let mut times = vec![now + MAX_INTERVAL];
    let mut look = |planner @ Planner { trigger, .. }: &Planner<'_>| {
        let timing = &trigger.intent.contract.timing;
        must_poll |=
            trigger.is_active() && (timing.overdue.is_some() || matches!(timing.when, When::Changed | When::Each));
        // A slot that came due as the cycle ended has no entry yet.
        times.extend(trigger.next_runs().filter(|time| *time > now - DEBOUNCE_PERIOD).map(|time| time.max(now)));
        times.extend(planner.item_times(&scan.agenda()).chain(trigger.not_before()));
    };
    for id in &scan.workspace.order {
        dry_run.with_planner(id, &mut look);
    }
    // A message that is still due after a cycle had no turn, as when another cycle holds the lock.
    let message = notify::next_message(&context.root.settings.notify, &dry_run.recorder.state, now);
    times.extend(message.map(|time| if time > now { time } else { now + POLL }));
    times.extend(must_poll.then(|| now + POLL));
    // Run again soon if a file settled or work fell due as the cycle ended. Work does not count if the cycle has tried
    // it already (it has an entry), or if it is for a repeating item.
    let is_fresh = ended.is_some()
        && dry_run.ready.iter().any(|due| {
            due.successor.is_none() && dry_run.recorder.state.open_operation(&due.intent.id, &due.operation).is_none()
        });
    times.extend((is_fresh || !scan.unsettled.is_empty()).then(|| now + DEBOUNCE_PERIOD));
    Ok(times.into_iter().min().unwrap_or(now))
}
