//! What becomes of operations that the ledger has as open, and that are not running.

use mdos_ledger::event::{Ended, Event};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::{Record, State};
use mdos_ledger::{Code, IntentId, Reason};

use super::{CannotRepeat, Step, cut_short, reconciled};
use crate::hold::Hold;

/// Why an open operation ends without another attempt.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Withdrawal {
    #[error("a person turned it down")]
    Rejected,
    #[error("a person cancelled it")]
    Cancelled,
    /// An agent asked for the operation, so either it or a person may have cancelled.
    #[error("it was cancelled on request")]
    CancelledForAgent,
    #[error("its intent is gone")]
    IntentGone,
    #[error("it is no longer due")]
    NoLongerDue,
    #[error("its file is gone or changed")]
    FileGone,
    #[error("a later request took its place")]
    Replaced,
    #[error("its checkbox was done meanwhile")]
    DoneMeanwhile,
}

impl Withdrawal {
    /// For an operation that someone has asked to cancel.
    pub fn on_request(open: &Operation) -> Self {
        let is_rejected = open.terms().is_some() && !open.is_cancelled_by_agent;
        if is_rejected { Self::Rejected } else { Self::cancelled(&open.occasion) }
    }

    pub fn cancelled(occasion: &Occasion) -> Self {
        if occasion.agent.is_some() { Self::CancelledForAgent } else { Self::Cancelled }
    }

    pub fn reason(self) -> Reason {
        let code = match self {
            Self::Rejected => Code::Rejected,
            Self::Cancelled | Self::CancelledForAgent => Code::Cancelled,
            Self::IntentGone => Code::IntentGone,
            Self::NoLongerDue | Self::FileGone | Self::Replaced | Self::DoneMeanwhile => Code::NoLongerDue,
        };
        Reason::new(code, self)
    }

    pub fn step(self, intent: &IntentId, open: &Operation) -> Step {
        (open.id.clone(), Event::Cancelled(Ended::because(intent, self.reason())))
    }
}

/// The entries to record for the open operations of an intent that is invalid or removed. `is_busy` is true if this
/// cycle is running an attempt of that intent.
pub fn steps_for_unusable_intent(id: &IntentId, record: &Record, state: &State, is_busy: bool) -> Vec<Step> {
    let of_pending = |open: &Operation| match record.removed {
        true => Some(Withdrawal::IntentGone.step(id, open)),
        false if open.is_cancelled => Some(Withdrawal::on_request(open).step(id, open)),
        false if open.retry_at().is_some() => None,
        false => Hold::IntentInvalid.step(id, &open.id, &open.occasion, state),
    };
    let of_started = |open: &Operation| {
        reconciled(open, Err(CannotRepeat::Unusable.reason()), &Default::default()).or_else(|| {
            let started = open.started.as_ref().filter(|_| !is_busy && is_abandoned(record, open))?;
            let ended = Ended::because(id, Withdrawal::IntentGone.reason());
            Some((open.id.clone(), cut_short(started, ended, open.is_cancelled)))
        })
    };
    let waits = |open: &Operation| open.is_pending() || record.removed && open.held_result().is_some();
    record.open.iter().filter_map(|open| if waits(open) { of_pending(open) } else { of_started(open) }).collect()
}

/// Whether `open` is an attempt on a worker that no cycle will resume. An invalid intent may still be fixed, so its
/// attempt is abandoned only if it is also cancelled.
pub fn is_abandoned(record: &Record, open: &Operation) -> bool {
    open.is_on_worker() && (record.removed || record.invalid.is_some() && open.is_cancelled)
}

/// Whether `open` already covers a due occasion, so that the occasion needs no new operation.
pub fn covers_occasion(open: &Operation, occasion: &Occasion) -> bool {
    match occasion.cause {
        Cause::Item => occasion.file == open.occasion.file,
        Cause::Checkbox => occasion.key() == open.occasion.key(),
        Cause::Once => open.occasion.checkbox.is_none(),
        cause => cause == open.occasion.cause,
    }
}

/// Why another operation makes `open` unnecessary, if one does.
pub fn superseded(open: &Operation, record: &Record) -> Option<Withdrawal> {
    let caller = |operation: &Operation| {
        operation.occasion.facts.as_ref().map(|facts| (facts.event, facts.first.intent.clone()))
    };
    let replaces = |later: &Operation| {
        let mine = &open.occasion;
        let theirs = &later.occasion;
        let is_same = if mine.cause.is_asked() {
            mine.cause == theirs.cause && mine.cause != Cause::Webhook && mine.delivery == theirs.delivery
        } else {
            matches!(mine.cause, Cause::Once | Cause::Item | Cause::Checkbox) && theirs.cause == Cause::Request
        };
        later.head.seq > open.head.seq
            && is_same
            && mine.key() == theirs.key()
            && (mine.key().is_some() || (&mine.params, &mine.file) == (&theirs.params, &theirs.file))
            && caller(open) == caller(later)
            && mine.agent == theirs.agent
    };
    let is_waiting = matches!(open.phase, Phase::Held(_)) && open.started.is_none() || open.retry_at().is_some();
    let is_done_meanwhile = open.occasion.key().is_some_and(|key| {
        record.checkboxes.unticked.contains_key(key)
            || record.checkboxes.ticked.get(key).is_some_and(|tick| tick.seq > open.head.seq)
    });
    let replaced = (is_waiting && record.open.iter().any(replaces)).then_some(Withdrawal::Replaced);
    replaced.or(is_done_meanwhile.then_some(Withdrawal::DoneMeanwhile))
}
