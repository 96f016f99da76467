//! When the next cycle is needed, if no file changes before then.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use mdos_ledger::event::When;

use super::BEAT;
use crate::cycle::{Setting, Summary, rehearse};
use crate::plan::Planner;
use crate::stillness::QUIET;

/// A network file system announces no change, so the workspace is scanned this often whatever happens.
const LONGEST_REST: SignedDuration = SignedDuration::from_hours(1);

/// `ended` is the cycle that has just ended, unless one is still running.
pub fn next(setting: &Setting<'_>, ended: Option<&Summary>) -> Result<Timestamp> {
    let rehearsal = rehearse(setting)?;
    let (survey, now) = (&rehearsal.survey, rehearsal.survey.now);
    // What these wait for gives no sign: a check block's answer, a disk, the passing of time, a file outside the watch.
    let mut beats = ended.is_none_or(|summary| !summary.setbacks.is_empty())
        || setting.root.settings.heartbeat.is_some()
        || !rehearsal.ready.is_empty()
        || !survey.workspace.problems.is_empty()
        || !rehearsal.recorder.state.unreported.is_empty()
        || rehearsal.recorder.state.open_operations().next().is_some();
    let mut times = vec![now + LONGEST_REST];
    let mut look = |planner @ Planner { outlook, .. }: &Planner<'_>| {
        let timing = &outlook.intent.contract.timing;
        beats |= outlook.is_active() && (timing.overdue.is_some() || matches!(timing.when, When::Changed | When::Each));
        // A slot that came due as the cycle ended has no entry yet.
        times.extend(outlook.next_runs().filter(|time| *time > now - QUIET).map(|time| time.max(now)));
        times.extend(planner.item_times(&survey.items()).chain(outlook.not_before()));
    };
    for id in &survey.workspace.order {
        rehearsal.with_planner(id, &mut look);
    }
    times.extend(beats.then(|| now + BEAT));
    // Something came to rest or fell due as the cycle ended. What it has tried already has an entry, or is a next line.
    let is_fresh = ended.is_some()
        && rehearsal.ready.iter().any(|due| {
            due.successor.is_none() && rehearsal.recorder.state.open_operation(&due.intent.id, &due.operation).is_none()
        });
    times.extend((is_fresh || !survey.unsettled.is_empty()).then(|| now + QUIET));
    Ok(times.into_iter().min().unwrap_or(now))
}
