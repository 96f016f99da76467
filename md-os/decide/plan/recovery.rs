//! What becomes of operations that went wrong, or that a crash cut short.

use std::time::Duration;

use jiff::Timestamp;
use mdos_ledger::event::{Committed, Ended, Event, Evidence, Run, Started};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::State;
use mdos_ledger::{Code, Reason};

use super::Step;
use super::open::Withdrawal;

/// A job that takes the machine down with it must not do so for ever.
const MAX_INTERRUPTED_ATTEMPTS: u32 = 3;

const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_hours(1);

/// What a job that failed says about trying again.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct RetryAdvice {
    /// It had no effect.
    pub retryable: bool,
    /// It would fail in the same way.
    pub is_permanent: bool,
    pub not_before: Option<Duration>,
}

impl RetryAdvice {
    /// The end of the wait, rounded up so that the time that is shown is the time that holds.
    pub fn wait_ends(self, now: Timestamp) -> Option<Timestamp> {
        let end = now.checked_add(self.not_before.filter(|wait| !wait.is_zero())?).ok()?;
        Timestamp::from_second(end.as_second() + i64::from(end.subsec_nanosecond() > 0)).ok()
    }
}

/// When to try again after a bad end. A `write` that may have half happened is never tried again unasked.
pub fn retry_at(started: &Started, advice: RetryAdvice, attempts: u32, now: Timestamp) -> Option<Timestamp> {
    let backoff = FIRST_BACKOFF.saturating_mul(1 << (started.attempt - 1).min(16)).min(MAX_BACKOFF);
    let is_wanted =
        started.attempt < attempts && !advice.is_permanent && (advice.retryable || started.is_safe_to_repeat());
    now.checked_add(backoff).ok().max(advice.wait_ends(now)).filter(|_| is_wanted)
}

/// For when no attempt is alive on this machine: ends those that never ended, and commits what a person attested.
pub fn recovery(state: &State) -> Vec<Step> {
    let steps = state.open_operations().filter_map(|operation| {
        let event = match (&operation.phase, &operation.started) {
            (Phase::Running, Some(started)) if started.worker.is_none() => cut_short(
                started,
                Ended::because(&operation.intent, Reason::new(Code::Interrupted, "mdos stopped while it ran")),
                operation.is_cancelled,
            ),
            (Phase::Attested, _) => attested(operation, Evidence::Person, Run::default()),
            _ => return None,
        };
        Some((operation.id.clone(), event))
    });
    steps.collect()
}

/// The end of an attempt of which nothing more is known than that it started.
pub fn cut_short(started: &Started, mut ended: Ended, is_cancelled: bool) -> Event {
    if is_cancelled {
        Reason { code: ended.code, text: ended.reason } = Withdrawal::Cancelled.reason();
    }
    if started.is_safe_to_repeat() {
        ended.reason += if is_cancelled { "" } else { "; it is safe to repeat" };
        return repeated(started, ended, is_cancelled);
    }
    ended.reason += ", so its effect may or may not have happened";
    if started.reconciles { Event::Reconciling(ended) } else { Event::Unknown(ended) }
}

/// The end of an attempt that can do no harm by being made again.
pub fn repeated(started: &Started, mut ended: Ended, is_cancelled: bool) -> Event {
    if is_cancelled {
        Event::Cancelled(ended)
    } else if started.attempt < MAX_INTERRUPTED_ATTEMPTS {
        ended.reason += ", and runs again";
        Event::Interrupted(ended)
    } else {
        ended.reason += &format!(", but that was attempt {}", started.attempt);
        Event::Failed(Ended { retryable: !started.is_safe_to_repeat(), ..ended })
    }
}

/// The entry for whether it happened, or for why its `reconcile` block cannot say. `asking` is the run of that block.
/// `None` if the operation does not wait for that.
pub fn reconciled(operation: &Operation, answer: Result<bool, Reason>, asking: &Run) -> Option<Step> {
    let (Phase::Reconciling(ended), Some(started)) = (&operation.phase, &operation.started) else { return None };
    let mut ended = Ended { intent: operation.intent.clone(), ..ended.clone() };
    ended.run.log = asking.log.clone().or(ended.run.log);
    ended.run.connections.extend(asking.connections.iter().cloned());
    let event = match answer {
        Ok(true) => attested(operation, Evidence::Reconcile, ended.run),
        Ok(false) => {
            ended.reason += "; its reconcile block says that it did not";
            repeated(started, ended, operation.is_cancelled)
        }
        Err(cause) => {
            ended.reason += &format!("; its reconcile block cannot say: {cause}");
            Event::Unknown(ended)
        }
    };
    Some((operation.id.clone(), event))
}

/// A commit on somebody's word. Whatever the job wrote in its stage is gone.
pub(super) fn attested(operation: &Operation, evidence: Evidence, run: Run) -> Event {
    Event::Committed(Committed {
        intent: operation.intent.clone(),
        evidence: vec![evidence],
        artifacts: Vec::new(),
        moves: operation.started.as_ref().and_then(|started| started.moves.clone()),
        run,
    })
}
