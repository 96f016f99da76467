//! Every reason why an operation does not start. `message.rs` puts them into words.

mod entry;
mod message;

use std::path::PathBuf;

use jiff::Timestamp;
use mdos_connectors::supervisor::NoSandbox;
use mdos_ledger::event::{Amount, Check, WorkState};
use mdos_ledger::{Code, Digest, OperationId, Reason, WorkPath};
use mdos_workspace::Diagnostic;
use mdos_workspace::agents::CannotAct;
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::FillError;
use mdos_workspace::policy::PolicyRequest;

use crate::gate::{ApprovalRequest, Citation, DailyCap, Forbidden, PastApproval};
use crate::paths::ListingError;
use crate::plan::{EdgeProblem, StopReached};

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    // The policy denies it.
    PolicyUnreadable(Box<Diagnostic>),
    Forbidden(Forbidden),
    AgentCannotAct(CannotAct),
    /// No row speaks to `first`, nor to so many `others`. `rows` would allow them.
    NoRow {
        first: PolicyRequest,
        others: usize,
        rows: Vec<String>,
    },
    /// No row lets this note, agent or intent call it. `row` would.
    NoRowForCaller {
        caller: WorkPath,
        request: PolicyRequest,
        row: String,
    },
    DeniedByRow {
        request: PolicyRequest,
        row: Citation,
    },
    InferredInputDenied {
        path: WorkPath,
        row: Citation,
    },
    BudgetAboveLimit {
        limit: Limit,
        asked: Amount,
        ceiling: Amount,
        file: String,
    },
    BudgetNeverFits {
        needed: Amount,
        cap: DailyCap,
    },
    ProgramUnreadable {
        word: String,
        cause: String,
    },
    ProgramNotAsPinned {
        word: String,
        manifest: String,
        found: Digest,
    },

    // A worker's own gate denies it.
    WorkerHasDailyTotal {
        file: String,
    },
    WorkerCannotAsk {
        request: PolicyRequest,
        row: Citation,
    },
    WorkerLacksSecret(String),

    // This machine cannot enforce its grants.
    NoSandbox(NoSandbox),
    NoNetworkNamespace {
        cause: String,
    },
    PathMissing(PathBuf),

    // It cannot run as it is written or called.
    IntentInvalid,
    SecretUndefined(String),
    BadValues(FillError),
    EachLacksFile,
    EachUnlisted(ListingError),

    // The state of its intent makes it wait.
    Paused,
    Stopped(StopReached),
    EarlierUnknown(OperationId),
    LastResultUnpublished,
    ConnectorAskedToWait(Timestamp),
    DoneOnce(OperationId),

    // Its inputs are not ready.
    Edge(EdgeProblem),
    InputMissing(WorkPath),
    InputsUnlisted(ListingError),
    InputUnreadable {
        path: WorkPath,
        cause: String,
    },

    // A daily total makes it wait.
    DailyTotalUsedUp(DailyCap),
    /// `has_estimates` says that jobs which reported nothing have used some of it.
    DailyTotalTooSmall {
        cap: DailyCap,
        has_estimates: bool,
    },
    DailyTotalReservedByWorker,

    // It is up to a person.
    ApprovalNeeded {
        operation: OperationId,
        request: Box<ApprovalRequest>,
        causes: Vec<String>,
        past: Option<PastApproval>,
    },
    Rejected {
        request: Box<ApprovalRequest>,
        comment: String,
    },

    // Only an attempt to start it could tell.
    /// Its intent, its note or a policy file.
    SourceBeingWritten(String),
    InputBeingWritten(WorkPath),
    InputChanged(WorkPath),
    StageFailed {
        cause: String,
    },
    SecretUnavailable(Reason),
    CheckSaidNo(Reason),
    CheckInterrupted(Reason),
    CheckFailed(Reason),
    /// The server or a worker has said so, in its own words.
    Remote {
        state: WorkState,
        reason: Reason,
    },
}

/// How a hold is recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HoldKind {
    pub state: WorkState,
    pub check: Check,
    pub code: Code,
}

impl Hold {
    pub fn kind(&self) -> HoldKind {
        let kind = |state, check, code| HoldKind { state, check, code };
        let denied = |code| kind(WorkState::Denied, Check::Policy, code);
        let invalid = |code| kind(WorkState::Invalid, Check::Semantic, code);
        let waiting = |code| kind(WorkState::Waiting, Check::State, code);
        let not_now = |code| kind(WorkState::Waiting, Check::Precondition, code);
        match self {
            Self::PolicyUnreadable(_) => denied(Code::PolicyUnreadable),
            Self::Forbidden(_) => denied(Code::Forbidden),
            Self::AgentCannotAct(_) => denied(Code::AgentCannotAct),
            Self::NoRow { .. } | Self::NoRowForCaller { .. } => denied(Code::NoPolicyRow),
            Self::DeniedByRow { .. } | Self::InferredInputDenied { .. } => denied(Code::DeniedByRow),
            Self::BudgetAboveLimit { .. } | Self::BudgetNeverFits { .. } => denied(Code::BudgetTooLarge),
            Self::ProgramUnreadable { .. } | Self::ProgramNotAsPinned { .. } => denied(Code::ProgramChanged),
            Self::WorkerHasDailyTotal { .. } => denied(Code::WorkerPolicy),
            Self::WorkerCannotAsk { .. } => denied(Code::CannotAsk),
            Self::WorkerLacksSecret(_) => denied(Code::SecretUndefined),
            Self::NoSandbox(_) => kind(WorkState::Denied, Check::Capability, Code::NoSandbox),
            Self::NoNetworkNamespace { .. } => kind(WorkState::Denied, Check::Capability, Code::NoNetworkNamespace),
            Self::PathMissing(_) => kind(WorkState::Waiting, Check::Capability, Code::PathMissing),
            Self::IntentInvalid => invalid(Code::IntentInvalid),
            Self::SecretUndefined(_) => invalid(Code::SecretUndefined),
            Self::BadValues(_) | Self::EachLacksFile => invalid(Code::BadValues),
            Self::EachUnlisted(_) => kind(WorkState::Invalid, Check::State, Code::InputUnreadable),
            Self::Paused => waiting(Code::Paused),
            Self::Stopped(_) => waiting(Code::Stopped),
            Self::EarlierUnknown(_) => waiting(Code::EarlierUnknown),
            Self::LastResultUnpublished => waiting(Code::Unpublished),
            Self::ConnectorAskedToWait(_) => not_now(Code::AskedToWait),
            Self::DoneOnce(_) => kind(WorkState::Idle, Check::State, Code::OncePer),
            Self::Edge(problem) => kind(WorkState::Waiting, Check::Epistemic, problem.code()),
            Self::InputMissing(_) => waiting(Code::InputMissing),
            Self::InputsUnlisted(_) | Self::InputUnreadable { .. } => waiting(Code::InputUnreadable),
            Self::DailyTotalUsedUp(_) | Self::DailyTotalTooSmall { .. } => waiting(Code::DailyLimit),
            Self::DailyTotalReservedByWorker => not_now(Code::DailyLimit),
            Self::ApprovalNeeded { .. } => kind(WorkState::AwaitingApproval, Check::Approval, Code::ApprovalNeeded),
            Self::Rejected { .. } => kind(WorkState::Cancelled, Check::Approval, Code::Rejected),
            Self::SourceBeingWritten(_) | Self::InputBeingWritten(_) => not_now(Code::BeingWritten),
            Self::InputChanged(_) => waiting(Code::InputChanged),
            Self::StageFailed { .. } => kind(WorkState::Failed, Check::State, Code::StageFailed),
            Self::SecretUnavailable(_) => kind(WorkState::Failed, Check::Capability, Code::SecretUnavailable),
            Self::CheckSaidNo(_) => not_now(Code::CheckSaidNo),
            Self::CheckInterrupted(_) => not_now(Code::Interrupted),
            Self::CheckFailed(_) => kind(WorkState::Failed, Check::Precondition, Code::CheckFailed),
            // As with a `check` block, only another try can tell whether it has passed.
            Self::Remote { state, reason } => kind(*state, Check::Precondition, reason.code),
        }
    }

    pub fn state(&self) -> WorkState {
        self.kind().state
    }

    /// What a person is asked to approve, or has rejected.
    pub fn approval_request(&self) -> Option<&ApprovalRequest> {
        match self {
            Self::ApprovalNeeded { request, .. } | Self::Rejected { request, .. } => Some(request),
            _ => None,
        }
    }
}
