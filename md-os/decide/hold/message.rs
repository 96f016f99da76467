//! Puts a hold into words. After a rewording, each standing hold of that kind is recorded once more, so reword one only
//! for a good reason. Requests for approval are spared by [`Hold::in_present_words`].

use std::fmt;

use mdos_ledger::Reason;
use mdos_ledger::state::WorkStatus;
use mdos_ledger::text::{clip, count, wait_until};
use mdos_workspace::budget::Limit;
use mdos_workspace::policy::advice_to_add;

use super::Hold;
use crate::gate::{PastApproval, describe_ask};

const MAX_BYTES: usize = 2000;

impl Hold {
    pub fn cause(&self) -> String {
        match self {
            Self::PolicyUnreadable(fault) => {
                format!("policy cannot be read in full, so everything is denied: {}: {}", fault.place(), fault.cause)
            }
            Self::Forbidden(forbidden) => forbidden.to_string(),
            Self::AgentCannotAct(error) => error.to_string(),
            Self::NoRow { first, others: 0, .. } => format!("no policy row allows {first}"),
            Self::NoRow { first, others, .. } => {
                format!("no policy row allows {first} and {}", count(*others, "other request"))
            }
            Self::NoRowForCaller { caller, request, .. } => format!("no policy row allows {caller} to {request}"),
            Self::DeniedByRow { request, row } => format!("{request} is denied by {row}"),
            Self::InferredInputDenied { path, row } => format!("acting on the inferred `{path}` is denied by {row}"),
            Self::BudgetAboveLimit { limit, asked, ceiling, file } => {
                format!(
                    "its `budget.{limit}` of {} is above the limit of {} in {file}",
                    limit.show(*asked),
                    limit.show(*ceiling)
                )
            }
            Self::BudgetNeverFits { needed, cap } => {
                format!("its `budget.{}` of {needed} can never fit {cap}, which allows {}", cap.limit, cap.total)
            }
            Self::ProgramUnreadable { word, cause } => format!("`{word}` cannot be read: {cause}"),
            Self::ProgramNotAsPinned { word, manifest, .. } => {
                format!("`{word}` is not what connectors/{manifest}.md pins by `sha256`")
            }
            Self::WorkerHasDailyTotal { file } => {
                format!("a worker keeps no daily totals, so it cannot enforce `daily` in {file}")
            }
            Self::WorkerCannotAsk { request, row } => {
                format!("{request} needs an approval, says {row}, and nobody can give one on a worker")
            }
            Self::SecretUndefined(name) | Self::WorkerLacksSecret(name) => format!("there is no secret `{name}`"),
            Self::NoSandbox(cause) => cause.to_string(),
            Self::NoNetworkNamespace { shortfall, lacks_broker } => {
                format!(
                    "a job cannot be limited to named hosts without a network namespace ({}), since {lacks_broker}",
                    shortfall.cause
                )
            }
            Self::PathMissing(path) => format!("{} is needed by the job, but does not exist", path.display()),
            Self::IntentInvalid => "its intent is invalid".to_owned(),
            Self::BadValues(error) => error.to_string(),
            Self::EachLacksFile => "it has `each`, so it needs to know which file to run for".to_owned(),
            Self::EachUnlisted(error) | Self::InputsUnlisted(error) => error.to_string(),
            Self::Paused => "paused by `enabled: false`".to_owned(),
            Self::Stopped(stop) => format!("its intent is {stop}"),
            Self::EarlierUnknown(id) => {
                format!("operation {id} is unknown, and nothing else starts before `mdos resolve {id}`")
            }
            Self::LastResultUnpublished => "its last result is not published yet".to_owned(),
            Self::LastResultUnapproved(id) => format!("its last result, operation {id}, awaits approval"),
            Self::ConnectorAskedToWait(end) => wait_until(*end),
            Self::DoneOnce(id) => format!("operation {id} has done this already, and `once_per` allows one"),
            Self::Edge(problem) => problem.to_string(),
            Self::InputMissing(path) => format!("the input `{path}` is not there"),
            Self::InputUnreadable { path, cause } => format!("the input `{path}` cannot be read: {cause}"),
            Self::DailyTotalUsedUp(cap) => {
                let verb = if cap.limit == Limit::Runs { "are" } else { "is" };
                format!("{cap} allows {}, and today's {verb} used up", cap.total)
            }
            Self::DailyTotalTooSmall { cap, .. } => {
                format!(
                    "{cap} allows {}, and too little of that is left today for all that this job may spend",
                    cap.total
                )
            }
            Self::DailyTotalReservedByWorker => {
                "a job on a worker has reserved what is left of today's totals".to_owned()
            }
            Self::ApprovalNeeded { causes, past, .. } => approval_cause(causes, *past),
            Self::Rejected { comment, .. } if comment.is_empty() => {
                "a person rejected it; it asks again once something changes".to_owned()
            }
            Self::Rejected { comment, .. } => {
                format!("a person rejected it ({comment}); it asks again once something changes")
            }
            Self::SourceBeingWritten(file) => format!("a program is still writing {file}"),
            Self::InputBeingWritten(path) => format!("a program is still writing the input `{path}`"),
            Self::InputChanged(path) => format!("`{path}` changed just before the start"),
            Self::StageFailed { cause } => cause.clone(),
            Self::CheckSaidNo(reason) => format!("not now: {reason}"),
            Self::SecretUnavailable(reason)
            | Self::CheckInterrupted(reason)
            | Self::CheckFailed(reason)
            | Self::RepoUnusable(reason)
            | Self::Remote { reason, .. } => reason.to_string(),
        }
    }

    /// What a person can do to clear the hold.
    pub fn fix(&self) -> Option<String> {
        Some(match self {
            Self::PolicyUnreadable(fault) => fault.fix.clone(),
            Self::Forbidden(forbidden) => forbidden.fix()?.to_owned(),
            Self::NoRow { rows, .. } | Self::NoRowForCaller { rows, .. } => advice_to_add(rows),
            Self::BudgetAboveLimit { .. } => "lower that budget, or raise the limit".to_owned(),
            Self::BudgetNeverFits { .. } => "give it a lower budget, or raise the daily total".to_owned(),
            Self::ProgramNotAsPinned { found, .. } => format!("restore it, or pin {found}"),
            Self::WorkerHasDailyTotal { .. } => "remove that".to_owned(),
            Self::SecretUndefined(_) => "add it to `secrets` in mdos.yaml".to_owned(),
            Self::WorkerLacksSecret(_) => "add it to `secrets` in mdos.yaml, and start the worker again".to_owned(),
            Self::NoSandbox(_) => "only a job that asks for and is allowed `unconfined` can run here".to_owned(),
            Self::NoNetworkNamespace { shortfall, .. } => shortfall.fix.to_owned(),
            Self::PathMissing(_) => "mount its disk, or create it if it is new".to_owned(),
            Self::EachLacksFile => "pass `item=PATH`".to_owned(),
            Self::DailyTotalTooSmall { cap, has_estimates: true } => format!(
                "today's total is partly an estimate, because a job with no `budget.{0}` that reports none is \
                 assumed to spend all that is left; if such a job is free, give it `{0}: 0` in its `budget`",
                cap.limit
            ),
            Self::ApprovalNeeded { operation, .. } => {
                format!("see `mdos explain {operation}`, then `approve` or `reject` it")
            }
            _ => return None,
        })
    }

    /// The recorded reason of a request for approval, as this release would put it.
    pub(super) fn in_present_words(&self, recorded: &str) -> String {
        let key = self.approval_request().and_then(|request| request.asks.first());
        match key.and_then(|key| Some((key, recorded.strip_prefix(key)?))) {
            Some((key, rest)) => describe_ask(key) + rest,
            None => recorded.to_owned(),
        }
    }

    pub fn reason(&self) -> Reason {
        Reason::new(self.kind().code, self)
    }

    /// The hold as a status that belongs to no operation.
    pub fn status(&self) -> WorkStatus {
        WorkStatus { fix: self.fix(), ..WorkStatus::of(self.state(), &self.reason()) }
    }
}

fn approval_cause(causes: &[String], past: Option<PastApproval>) -> String {
    let mut text = causes.first().cloned().unwrap_or_default();
    if causes.len() > 1 {
        text += &format!(", and {}", count(causes.len() - 1, "other cause"));
    }
    text + match past {
        Some(PastApproval::Expired) => "; its approval has expired",
        Some(PastApproval::Unsigned) => "; its approval is not signed by one of the `approvers`",
        Some(PastApproval::Different) => "; it differs from what was last approved",
        None => "",
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fix = self.fix().map(|fix| format!("; {fix}")).unwrap_or_default();
        // Half a row could not be pasted, so a fix with rows is not cut.
        match self {
            Self::NoRow { .. } | Self::NoRowForCaller { .. } => write!(f, "{}{fix}", clip(&self.cause(), MAX_BYTES)),
            _ => f.write_str(&clip(&(self.cause() + &fix), MAX_BYTES)),
        }
    }
}

impl std::error::Error for Hold {}
