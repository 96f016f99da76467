//! Every reason why an operation does not start. `message.rs` puts them into words.

mod entry;
mod message;

use std::path::PathBuf;

use jiff::Timestamp;
use mdos_connectors::supervisor::{NoSandbox, Shortfall};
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
    // The policy denies the operation.
    PolicyUnreadable(Box<Diagnostic>),
    Forbidden(Forbidden),
    AgentCannotAct(CannotAct),
    /// No row matches the request `first`, nor `others` further requests. Adding `rows` would allow them.
    NoRow {
        first: PolicyRequest,
        others: usize,
        rows: Vec<String>,
    },
    /// No row lets `caller` (a note, agent or intent) run the intent. Adding `rows` would, and would allow all else.
    NoRowForCaller {
        caller: WorkPath,
        request: PolicyRequest,
        rows: Vec<String>,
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

    // A worker's own gate denies the operation.
    WorkerHasDailyTotal {
        file: String,
    },
    WorkerCannotAsk {
        request: PolicyRequest,
        row: Citation,
    },
    WorkerLacksSecret(String),

    // This machine cannot enforce the operation's grants.
    NoSandbox(NoSandbox),
    NoNetworkNamespace {
        shortfall: Shortfall,
        lacks_broker: String,
    },
    PathMissing(PathBuf),

    // The intent cannot run as it is written or called.
    IntentInvalid,
    SecretUndefined(String),
    BadValues(FillError),
    EachLacksFile,
    EachUnlisted(ListingError),

    // The intent's state makes the operation wait.
    Paused,
    Stopped(StopReached),
    EarlierUnknown(OperationId),
    LastResultUnpublished,
    LastResultUnapproved(OperationId),
    ConnectorAskedToWait(Timestamp),
    DoneOnce(OperationId),

    // The inputs are not ready.
    Edge(EdgeProblem),
    InputMissing(WorkPath),
    InputsUnlisted(ListingError),
    InputUnreadable {
        path: WorkPath,
        cause: String,
    },

    // A daily total makes the operation wait.
    DailyTotalUsedUp(DailyCap),
    /// `has_estimates` is true if part of today's spending is estimated, for jobs that reported none.
    DailyTotalTooSmall {
        cap: DailyCap,
        has_estimates: bool,
    },
    DailyTotalReservedByWorker,

    // A person must decide.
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

    // Found only while trying to start an attempt.
    /// A program is still writing the intent's file, the item's note or a policy file.
    SourceBeingWritten(String),
    InputBeingWritten(WorkPath),
    InputChanged(WorkPath),
    StageFailed {
        cause: String,
    },
    SecretUnavailable(Reason),
    RepoUnusable(Reason),
    CheckSaidNo(Reason),
    CheckInterrupted(Reason),
    CheckFailed(Reason),
    /// A hold that the broker or a worker caused, with its own reason.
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
            Self::LastResultUnapproved(_) => waiting(Code::WaitsForOther),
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
            Self::RepoUnusable(reason) => kind(WorkState::Failed, Check::Precondition, reason.code),
            Self::CheckSaidNo(_) => not_now(Code::CheckSaidNo),
            Self::CheckInterrupted(_) => not_now(Code::Interrupted),
            Self::CheckFailed(_) => kind(WorkState::Failed, Check::Precondition, Code::CheckFailed),
            // As with a `check` block, only another try can tell whether the cause has cleared.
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
