//! How an attempt has ended, judged from what the job claims and what mdos has read back.

use jiff::Timestamp;
use mdos_ledger::event::{Branch, Change, Ended, Event, Evidence, Links, Run, Started};
use mdos_ledger::text::clip;
use mdos_ledger::{Code, Digest, Reason, WorkPath};
use mdos_workspace::budget::Limit;
use serde::{Deserialize, Serialize};

use crate::gate::Allowance;
use crate::plan::{RetryAdvice, cut_short, retry_at};
use crate::usage::{self, UsageReport};

const MAX_REASON_BYTES: usize = 2000;

/// What a job says of its work, with a reason of type `R`. Only reading its outputs back turns `Ok` into `done`.
/// Workers send these variants by name.
#[derive(Serialize, Deserialize)]
pub enum Claim<R> {
    Ok,
    Skip(R),
    Failed(R, RetryAdvice),
    Unknown(R),
    /// The job timed out, was killed, or ended without a result.
    Stopped(R),
    /// The job or its supervisor was killed, through no fault of the job.
    Lost(R),
    /// The job stopped before its effect, because a person must be asked first.
    Withheld(R),
}

impl<R> Claim<R> {
    pub fn reason(&self) -> Option<&R> {
        match self {
            Self::Ok => None,
            Self::Skip(reason)
            | Self::Failed(reason, _)
            | Self::Unknown(reason)
            | Self::Stopped(reason)
            | Self::Lost(reason)
            | Self::Withheld(reason) => Some(reason),
        }
    }

    pub fn map<S>(self, convert: impl FnOnce(R) -> S) -> Claim<S> {
        match self {
            Self::Ok => Claim::Ok,
            Self::Skip(reason) => Claim::Skip(convert(reason)),
            Self::Failed(reason, advice) => Claim::Failed(convert(reason), advice),
            Self::Unknown(reason) => Claim::Unknown(convert(reason)),
            Self::Stopped(reason) => Claim::Stopped(convert(reason)),
            Self::Lost(reason) => Claim::Lost(convert(reason)),
            Self::Withheld(reason) => Claim::Withheld(convert(reason)),
        }
    }

    pub fn is_cut_short(&self) -> bool {
        matches!(self, Self::Stopped(_) | Self::Lost(_))
    }
}

/// A file that a job made.
pub struct OutputFile {
    pub path: WorkPath,
    pub sha256: Digest,
    pub bytes: u64,
    pub executable: bool,
}

#[derive(Default)]
pub struct Verified {
    pub files: Vec<OutputFile>,
    pub evidence: Vec<Evidence>,
    pub changes: Vec<Change>,
    pub branch: Option<Branch>,
    /// The path that the job wrote to `$MDOS_MOVE_TO`.
    pub moved_to: Option<WorkPath>,
    pub links: Links,
    /// What the job wrote to `$MDOS_RESULT`.
    pub result: Option<String>,
    /// The job changed nothing, and owed nothing.
    pub is_idle: bool,
}

/// All that is known once the processes of an attempt are dead. No reason in it holds a secret.
pub struct RunResult {
    pub claim: Claim<Reason>,
    /// Empty unless the claim is `Ok`.
    pub verified: Result<Verified, Reason>,
    pub run: Run,
    pub reporting: UsageReport,
    /// A block was killed because mdos was told to stop, or a person cancelled it.
    pub was_stopped: bool,
}

pub enum Ending {
    /// The attempt succeeded, and its outputs are to be committed.
    Done(Verified, Run),
    Other(Event),
}

/// The attempt whose result is judged.
pub struct Judge<'a> {
    pub started: &'a Started,
    pub allowance: &'a Allowance,
    pub is_cancelled: bool,
    pub now: Timestamp,
}

impl Judge<'_> {
    pub fn judge(&self, RunResult { claim, mut verified, mut run, reporting, was_stopped }: RunResult) -> Ending {
        let Self { started, allowance, .. } = self;
        usage::count_spending(&mut run, allowance, claim.is_cut_short(), reporting);
        let overrun = usage::overrun(&run, allowance);
        if let (Claim::Ok, Some(overrun)) = (&claim, &overrun) {
            verified = Err(overrun.clone());
        }

        let is_over_budget = |reason: &Reason| reason.code == Code::OverBudget;
        let was_refused_a_call = matches!(&claim, Claim::Stopped(reason) if is_over_budget(reason))
            || !run.models.is_empty() && verified.as_ref().is_err_and(is_over_budget);
        let may_retry = started.occasion.accepted().is_none() && overrun.is_none() && !was_refused_a_call;
        let attempts = allowance.budget.whole(Limit::Attempts).filter(|_| may_retry).unwrap_or(1) as u32;
        let ended = |reason: Reason| Ended {
            run: run.clone(),
            ..Ended::because(&started.intent, reason.reworded(|text| clip(text, MAX_REASON_BYTES)))
        };
        let bad = |reason, advice: RetryAdvice| Ended {
            retryable: advice.retryable,
            retry_at: retry_at(started, advice, attempts, self.now),
            not_before: advice.wait_ends(self.now),
            ..ended(reason)
        };
        let cut_short = |reason| cut_short(started, ended(reason), self.is_cancelled);

        Ending::Other(match (claim, verified) {
            (_, Err(reason)) if was_stopped => cut_short(reason),
            (_, Err(reason)) => Event::Unverified(bad(reason, RetryAdvice::default())),
            (Claim::Ok, Ok(verified)) => return Ending::Done(verified, run),
            (Claim::Withheld(reason), _) => Event::Interrupted(ended(reason)),
            (Claim::Skip(reason), _) => Event::Skipped(ended(reason)),
            (Claim::Failed(reason, advice), _) => match overrun {
                Some(overrun) => Event::Failed(bad(reason.reworded(|text| format!("{text}; {overrun}")), advice)),
                None => Event::Failed(bad(reason, advice)),
            },
            (Claim::Unknown(reason), _) if started.reconciles && !started.is_safe_to_repeat() => cut_short(reason),
            (Claim::Unknown(reason), _) => Event::Unknown(ended(reason)),
            (Claim::Stopped(reason), _) if started.is_safe_to_repeat() => {
                Event::Failed(bad(reason, RetryAdvice::default()))
            }
            (Claim::Stopped(reason) | Claim::Lost(reason), _) => cut_short(reason),
        })
    }
}
