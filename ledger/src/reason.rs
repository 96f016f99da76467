//! Why work is in its state: a code for programs, and a message for people.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::words;

words! {
    /// A released code never changes, though its message may. `docs/reference/codes.md` explains each one.
    #[derive(Default, BorshSerialize, BorshDeserialize)]
    Code {
        // Done, or under way
        Verified = "verified",
        Running = "running",
        Requested = "requested",
        Due = "due",
        AwaitingWorker = "awaiting_worker",
        Attested = "attested",
        NotHappened = "not_happened",
        Unpublished = "unpublished",
        Unticked = "unticked",
        NothingToDo = "nothing_to_do",
        Repeated = "repeated",
        NeverRun = "never_run",
        InInbox = "in_inbox",
        Accepted = "accepted",
        Answered = "answered",

        // Denied
        PolicyUnreadable = "policy_unreadable",
        NoPolicyRow = "no_policy_row",
        DeniedByRow = "denied_by_row",
        Forbidden = "forbidden",
        AgentCannotAct = "agent_cannot_act",
        BudgetTooLarge = "budget_too_large",
        ProgramChanged = "program_changed",
        NoSandbox = "no_sandbox",
        NoNetworkNamespace = "no_network_namespace",
        CannotAsk = "cannot_ask",
        WorkerPolicy = "worker_policy",

        // Invalid
        IntentInvalid = "intent_invalid",
        ItemInvalid = "item_invalid",
        FileUnusable = "file_unusable",
        BadValues = "bad_values",
        SecretUndefined = "secret_undefined",
        WorkspaceAbsent = "workspace_absent",

        // Waiting
        ApprovalNeeded = "approval_needed",
        Approved = "approved",
        MayHaveRun = "may_have_run",
        Paused = "paused",
        Stopped = "stopped",
        NotDueYet = "not_due_yet",
        WaitsForOther = "waits_for_other",
        Marked = "marked",
        EarlierUnknown = "earlier_unknown",
        AskedToWait = "asked_to_wait",
        OncePer = "once_per",
        ProducerNotReady = "producer_not_ready",
        InputTooOld = "input_too_old",
        InputChanged = "input_changed",
        InputMissing = "input_missing",
        InputUnreadable = "input_unreadable",
        PathMissing = "path_missing",
        BeingWritten = "being_written",
        DailyLimit = "daily_limit",
        CheckSaidNo = "check_said_no",
        Overdue = "overdue",
        WorkerUnavailable = "worker_unavailable",

        // Failed, unverified or unknown
        CheckFailed = "check_failed",
        StageFailed = "stage_failed",
        SecretUnavailable = "secret_unavailable",
        NotStarted = "not_started",
        ExitCode = "exit_code",
        Killed = "killed",
        TimedOut = "timed_out",
        OutOfMemory = "out_of_memory",
        OverBudget = "over_budget",
        ConnectorFailed = "connector_failed",
        ConnectorUnsure = "connector_unsure",
        ProtocolBroken = "protocol_broken",
        ToolChanged = "tool_changed",
        Interrupted = "interrupted",
        WorkerLost = "worker_lost",
        OutputMissing = "output_missing",
        OutputRefused = "output_refused",
        SchemaMismatch = "schema_mismatch",
        VerifyFailed = "verify_failed",
        WorkLeftRunning = "work_left_running",
        NothingChanged = "nothing_changed",
        MemoryRefused = "memory_refused",
        Overtaken = "overtaken",
        ModelFailed = "model_failed",
        RepoUnusable = "repo_unusable",
        BranchExists = "branch_exists",

        // Ended without a run
        Rejected = "rejected",
        Cancelled = "cancelled",
        NoLongerDue = "no_longer_due",
        IntentGone = "intent_gone",
        SlotsMissed = "slots_missed",
        ApprovalsWithdrawn = "approvals_withdrawn",
        DecisionRefused = "decision_refused",
        ItemMoved = "item_moved",

        // The workspace and the ledger
        FileEdited = "file_edited",
        FileNotShown = "file_not_shown",
        FileExists = "file_exists",
        Conflict = "conflict",
        AppendRefused = "append_refused",
        SaveCrossed = "save_crossed",
        PublishBlocked = "publish_blocked",
        ObjectMissing = "object_missing",
        NotRestored = "not_restored",
        Undone = "undone",
        SyncBlocked = "sync_blocked",
        SyncDelayed = "sync_delayed",
        ChannelFailing = "channel_failing",
        CyclesStopped = "cycles_stopped",
        LedgerUnsound = "ledger_unsound",
        Repaired = "repaired",
        TakenOver = "taken_over",
        MoreUnreported = "more_unreported",

        // Checks
        Passed = "passed",
        NotReached = "not_reached",
        SameBytes = "same_bytes",
        OtherBytes = "other_bytes",
        NotRepeatable = "not_repeatable",

        /// The reason is hidden from the agent that asks.
        Withheld = "withheld",
        /// The entry was written by an earlier release, which recorded no codes, or by a later one with a new code.
        #[default]
        #[serde(other)]
        Unspecified = "unspecified",
    }
}

impl Code {
    pub fn is_unspecified(&self) -> bool {
        *self == Self::Unspecified
    }
}

/// A typed reason after it has been put into words, as the ledger and JSON hold it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Reason {
    pub code: Code,
    #[serde(rename = "reason")]
    pub text: String,
}

impl Reason {
    pub fn new(code: Code, text: impl ToString) -> Self {
        Self { code, text: text.to_string() }
    }

    /// The same code with another message.
    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self { code: self.code, text: reword(&self.text) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Reason {}
