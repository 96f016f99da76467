//! What becomes of operations that went wrong, or that a crash cut short.

use std::time::Duration;

use jiff::Timestamp;
use mdos_ledger::event::{Committed, Ended, Event, Evidence, HeldResult, Links, Run, Started};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::State;
use mdos_ledger::{Code, Reason};

use super::Step;
use super::open::Withdrawal;

/// Limits repeats, so that a job which crashes the machine does not do so for ever.
const MAX_INTERRUPTED_ATTEMPTS: u32 = 3;

const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_hours(1);

/// What a job that failed says about trying again.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct RetryAdvice {
    /// The attempt had no effect, so a retry is safe.
    pub retryable: bool,
    /// A retry would fail in the same way.
    pub is_permanent: bool,
    pub not_before: Option<Duration>,
}

impl RetryAdvice {
    /// When the `not_before` wait ends, rounded up to a second so that the time shown is the time enforced.
    pub fn wait_ends(self, now: Timestamp) -> Option<Timestamp> {
        let end = now.checked_add(self.not_before.filter(|wait| !wait.is_zero())?).ok()?;
        Timestamp::from_second(end.as_second() + i64::from(end.subsec_nanosecond() > 0)).ok()
    }
}

/// When to retry a failed attempt, if at all. A `write` that may have half happened is never retried automatically.
pub fn retry_at(started: &Started, advice: RetryAdvice, attempts: u32, now: Timestamp) -> Option<Timestamp> {
    let backoff = FIRST_BACKOFF.saturating_mul(1 << (started.attempt - 1).min(16)).min(MAX_BACKOFF);
    let is_wanted =
        started.attempt < attempts && !advice.is_permanent && (advice.retryable || started.is_safe_to_repeat());
    now.checked_add(backoff).ok().max(advice.wait_ends(now)).filter(|_| is_wanted)
}

/// Ends the local attempts that a crash left running, and finishes what a person has decided. Call this only when no
/// attempt is alive on this machine.
pub fn recovery(state: &State) -> Vec<Step> {
    let steps = state.open_operations().filter_map(|operation| {
        let event = match (&operation.phase, &operation.started) {
            (Phase::Running, Some(started)) if started.worker.is_none() => cut_short(
                started,
                Ended::because(&operation.intent, Reason::new(Code::Interrupted, "mdos stopped while it ran")),
                operation.is_cancelled,
            ),
            (Phase::Attested, _) => attested(operation, Evidence::Person, Run::default()),
            (Phase::ResultHeld(_), _) if operation.is_cancelled => {
                return Some(Withdrawal::on_request(operation).step(&operation.intent, operation));
            }
            (Phase::ResultHeld(held), _) if operation.is_approved => approved(operation, held),
            _ => return None,
        };
        Some((operation.id.clone(), event))
    });
    steps.collect()
}

/// The event that ends an attempt which started but whose result is unknown.
pub fn cut_short(started: &Started, mut ended: Ended, is_cancelled: bool) -> Event {
    if is_cancelled {
        Reason { code: ended.code, text: ended.reason } = Withdrawal::cancelled(&started.occasion).reason();
    }
    if started.is_safe_to_repeat() {
        ended.reason += if is_cancelled { "" } else { "; it is safe to repeat" };
        return repeated(started, ended, is_cancelled);
    }
    ended.reason += ", so its effect may or may not have happened";
    if started.reconciles { Event::Reconciling(ended) } else { Event::Unknown(ended) }
}

/// The event that ends an interrupted attempt which is safe to repeat.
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

/// The entry for a `reconcile` block's `answer`: whether the effect happened, or why the block cannot tell. `asking` is
/// the block's run. Returns `None` if the operation is not being reconciled.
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

/// A commit that a person or a `reconcile` block attests. It has no artifacts, because the job's stage is gone.
pub(super) fn attested(operation: &Operation, evidence: Evidence, run: Run) -> Event {
    Event::Committed(Committed {
        intent: operation.intent.clone(),
        evidence: vec![evidence],
        artifacts: Vec::new(),
        moves: operation.started.as_ref().and_then(|started| started.moves.clone()),
        edits: None,
        branch: None,
        links: Links::default(),
        result: None,
        run,
    })
}

/// The commit of a result that a person has approved.
pub(super) fn approved(operation: &Operation, held: &HeldResult) -> Event {
    Event::Committed(Committed { intent: operation.intent.clone(), ..held.commit.clone() })
}
