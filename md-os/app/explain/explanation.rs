//! The five answers of `explain`, worked out from an operation's entries.

use mdos_ledger::event::{
    Artifact, Branch, Change, Check, Committed, Enforced, Evidence, Granted, Inputs, Links, Packed, Params, Run,
    Started, WorkState,
};
use mdos_ledger::line::Head;
use mdos_ledger::occasion::Occasion;
use mdos_ledger::operation::{Operation, Phase, evidence};
use mdos_ledger::state::WorkStatus;
use mdos_ledger::text::count;
use mdos_ledger::wording::Wording;
use mdos_ledger::{Code, Digest, IntentId, OperationId, WorkPath};
use serde::Serialize;

use crate::app::approvals::RequestView;
use crate::app::describe_basis;

#[derive(Serialize)]
pub struct Explanation {
    pub intent: IntentPart,
    pub request: RequestPart,
    pub execution: ExecutionPart,
    pub operation: OperationPart,
    pub evidence: EvidencePart,
    /// What a person is asked to approve.
    pub pending: Option<RequestView>,
    /// The operation's terms have changed since the `pending` request was made.
    #[serde(skip)]
    pub is_outdated: bool,
    #[serde(skip)]
    pub known: Option<Operation>,
}

/// One of the three validity questions (request, execution, operation), with the checks that answer it.
pub struct Question<'a> {
    pub text: &'static str,
    pub valid: bool,
    pub checks: Vec<(&'static str, &'a CheckResult)>,
}

impl Question<'_> {
    /// `None` if the operation stopped before these checks, or has yet to pass them.
    pub fn answer(&self) -> Option<bool> {
        (self.valid || self.checks.iter().any(|(_, check)| check.ok == Some(false))).then_some(self.valid)
    }
}

#[derive(Serialize)]
pub struct IntentPart {
    pub id: IntentId,
    pub source: Option<WorkPath>,
    pub contract: Option<Digest>,
    pub text: String,
    pub params: Params,
    pub occasion: Option<Occasion>,
}

#[derive(Clone, Serialize)]
pub struct CheckResult {
    /// `None` if the check was not reached.
    pub ok: Option<bool>,
    pub reason: String,
    pub code: Code,
}

#[derive(Serialize)]
pub struct RequestPart {
    pub valid: bool,
    pub epistemic: CheckResult,
    pub semantic: CheckResult,
    pub state: CheckResult,
    pub policy: CheckResult,
}

#[derive(Serialize)]
pub struct ExecutionPart {
    pub valid: bool,
    pub capability: CheckResult,
    pub approval: CheckResult,
    pub brokered: CheckResult,
}

#[derive(Serialize)]
pub struct OperationPart {
    pub id: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub code: Code,
    /// The part of `reason` that says what to do.
    #[serde(skip)]
    fix: Option<String>,
    pub valid: bool,
    pub executed: CheckResult,
    pub verified: CheckResult,
    pub committed: CheckResult,
}

#[derive(Default, Serialize)]
pub struct EvidencePart {
    pub kinds: Vec<Evidence>,
    pub inputs: Option<Inputs>,
    pub context: Option<Packed>,
    pub artifacts: Vec<Artifact>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<Box<Branch>>,
    #[serde(skip_serializing_if = "Links::is_empty")]
    pub links: Links,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    pub allowed_by: Vec<String>,
    pub granted: Option<Granted>,
    pub enforced: Option<Enforced>,
    #[serde(flatten)]
    pub run: Run,
    pub entries: Vec<Head>,
}

impl OperationPart {
    pub fn status(&self) -> WorkStatus {
        WorkStatus {
            operation: self.id.clone(),
            fix: self.fix.clone(),
            ..WorkStatus::bare(self.state, self.code, &self.reason)
        }
    }
}

fn passed(reason: impl Into<String>) -> CheckResult {
    CheckResult { ok: Some(true), reason: reason.into(), code: Code::Passed }
}

fn verified(committed: &Committed) -> CheckResult {
    let lead = if committed.evidence == [Evidence::Outputs] { "its outputs exist, but " } else { "" };
    passed(format!("{lead}{}", evidence(committed, Wording::default())))
}

fn failed(status: &WorkStatus) -> CheckResult {
    CheckResult { ok: Some(false), reason: status.reason.clone(), code: status.code }
}

fn unreached(reason: impl Into<String>) -> CheckResult {
    CheckResult { ok: None, reason: reason.into(), code: Code::NotReached }
}

/// What a check of the gate finds out.
fn question(check: Check) -> &'static str {
    match check {
        Check::Semantic => "whether its file is a valid intent",
        Check::Policy => "whether the policy allows all that it needs",
        Check::Epistemic => "whether the files that it takes from other jobs can be used",
        Check::State | Check::Precondition => "whether it has to wait for anything",
        Check::Approval => "whether a person has to approve it",
        Check::Capability => "whether the sandbox on this machine can enforce its limits",
    }
}

fn all(answers: &[&CheckResult]) -> bool {
    answers.iter().all(|answer| answer.ok == Some(true))
}

impl Explanation {
    /// `cleared` says that the gate would let the intent through now, though it has not started.
    pub fn new(
        intent: IntentPart,
        status: WorkStatus,
        operation: Option<&Operation>,
        cleared: bool,
        entries: Vec<Head>,
    ) -> Self {
        let held = operation.and_then(|operation| match &operation.phase {
            // A denial at the precondition check comes from a worker's own policy.
            Phase::Held(held) if (held.state, held.check) == (WorkState::Denied, Check::Precondition) => {
                Some(Check::Policy)
            }
            Phase::Held(held) => Some(held.check),
            _ => None,
        });
        let stopped_at = held.or((status.state == WorkState::Invalid).then_some(Check::Semantic));
        let started = operation.and_then(|operation| operation.started.as_deref()).filter(|_| stopped_at.is_none());
        // The gate checks in a fixed order, so every check before the failing one has passed.
        let gated = |check: Check, reason: String| match stopped_at {
            Some(stop) if stop == check => failed(&status),
            Some(stop) if stop > check => passed(reason),
            None if started.is_some() || cleared || check == Check::Semantic => passed(reason),
            _ => unreached(format!("mdos has not checked {}", question(check))),
        };
        let inputs = started.map(|started| match started.inputs.count {
            0 => "it has no input files to check".to_owned(),
            number => format!(
                "it got a copy of {}, which {} {}",
                count(number, "input file"),
                if number == 1 { "is marked" } else { "are marked" },
                describe_basis(started.inputs.basis)
            ),
        });
        let rows = started.map(|started| format!("allowed by {}", started.allowed_by.join(", ")));
        let grants = started.map(|started| match started.granted.list() {
            grants if grants.is_empty() => "it may use its own temporary folder, and no network".to_owned(),
            grants => format!("it may use its own temporary folder; {}", grants.join("; ")),
        });
        let approval = started
            .and_then(|started| started.approval.as_ref())
            .map(|request| format!("a person approved it, in the request {request}"));
        let mut request = RequestPart {
            valid: false,
            epistemic: gated(Check::Epistemic, inputs.unwrap_or("no input stops it from running".into())),
            semantic: gated(Check::Semantic, "its file is a valid intent".into()),
            state: gated(
                if held == Some(Check::Precondition) { Check::Precondition } else { Check::State },
                "it has nothing to wait for".into(),
            ),
            policy: gated(Check::Policy, rows.unwrap_or("the policy denies nothing that it needs".into())),
        };
        request.valid = all(&[&request.epistemic, &request.semantic, &request.state, &request.policy]);
        let mut execution = ExecutionPart {
            valid: false,
            capability: gated(
                Check::Capability,
                grants.unwrap_or("this machine can enforce the limits of this job".into()),
            ),
            approval: gated(
                Check::Approval,
                approval.unwrap_or(match started {
                    Some(_) => "it needed no approval".into(),
                    None => "it is not waiting for an approval".into(),
                }),
            ),
            brokered: started.map_or_else(
                || unreached("it has not started"),
                |started| {
                    let Started { connector, enforced, attempt, worker, .. } = started;
                    let place = worker
                        .as_ref()
                        .map(|lease| format!(" on the worker `{}` of the pool `{}`,", lease.name, lease.pool));
                    let sandbox = match enforced {
                        Enforced { landlock_abi: 0, .. } => "without a sandbox",
                        Enforced { namespaces: false, .. } => "in the sandbox, without namespaces",
                        _ => "in the sandbox",
                    };
                    passed(format!(
                        "mdos started `{connector}`{} {sandbox}, attempt {attempt}",
                        place.unwrap_or_default()
                    ))
                },
            ),
        };
        execution.valid = request.valid && all(&[&execution.capability, &execution.approval, &execution.brokered]);

        let committed = operation.and_then(Operation::committed);
        let held = operation.and_then(Operation::held_result);
        let no_result = || unreached("it has no result to check");
        let nothing_stored = || unreached("no result is stored in the ledger");
        // While a retry is due, report on the previous attempt.
        let ended = operation
            .and_then(|operation| if let Phase::Ended(state, _) = operation.phase { Some(state) } else { None });
        let [executed, verified, is_committed] = match (committed, held, ended.unwrap_or(status.state)) {
            (Some(committed), ..) => [
                passed(if committed.evidence.contains(&Evidence::Person) {
                    "a person says so"
                } else if committed.evidence.contains(&Evidence::Reconcile) {
                    "its reconcile block says so"
                } else {
                    "it reported success"
                }),
                verified(committed),
                if operation.is_some_and(Operation::has_conflicted) {
                    failed(&status)
                } else {
                    passed("its result is stored in the ledger")
                },
            ],
            (_, Some(held), _) => [passed("it reported success"), verified(&held.commit), failed(&status)],
            _ if started.is_none() => [unreached("it has not run"), no_result(), nothing_stored()],
            (.., WorkState::Unverified) => [passed("it reported success"), failed(&status), nothing_stored()],
            (.., WorkState::Idle) => [passed(&status.reason), no_result(), nothing_stored()],
            (.., WorkState::Running) => [
                CheckResult { ok: None, reason: "it is running".into(), code: Code::Running },
                no_result(),
                nothing_stored(),
            ],
            _ => [failed(&status), no_result(), nothing_stored()],
        };
        let valid = execution.valid && all(&[&executed, &verified, &is_committed]);
        let WorkStatus { operation: id, state, reason, code, fix, .. } = status;
        let evidence = EvidencePart {
            kinds: committed.map(|committed| committed.evidence.clone()).unwrap_or_default(),
            inputs: started.map(|started| started.inputs.clone()),
            context: started.and_then(|started| started.context.clone()),
            artifacts: committed.map(|committed| committed.artifacts.clone()).unwrap_or_default(),
            changes: committed.map(|committed| committed.changes().to_vec()).unwrap_or_default(),
            branch: committed.and_then(|committed| committed.branch.clone()),
            links: committed.map(|committed| committed.links.clone()).unwrap_or_default(),
            result: committed.and_then(|committed| committed.result.clone()),
            allowed_by: started.map(|started| started.allowed_by.clone()).unwrap_or_default(),
            granted: started.map(|started| started.granted.clone()),
            enforced: started.map(|started| started.enforced),
            run: Run {
                worker: started.and_then(|started| Some(started.worker.as_ref()?.name.clone())),
                ..operation.and_then(Operation::run).cloned().unwrap_or_default()
            },
            entries,
        };
        let known = operation.cloned();
        let operation =
            OperationPart { id, state, reason, code, fix, valid, executed, verified, committed: is_committed };
        Self { intent, request, execution, operation, evidence, pending: None, is_outdated: false, known }
    }

    pub fn questions(&self) -> [Question<'_>; 3] {
        let RequestPart { semantic, policy, epistemic, state, .. } = &self.request;
        let ExecutionPart { approval, capability, brokered, .. } = &self.execution;
        let OperationPart { executed, verified, committed, .. } = &self.operation;
        let asked = vec![("intent", semantic), ("policy", policy), ("inputs", epistemic), ("ready", state)];
        let started = vec![("approval", approval), ("access", capability), ("started", brokered)];
        let ended = vec![("finished", executed), ("verified", verified), ("stored", committed)];
        [
            Question { text: "May the job run?", valid: self.request.valid, checks: asked },
            Question { text: "Did it start?", valid: self.execution.valid, checks: started },
            Question { text: "Did it succeed?", valid: self.operation.valid, checks: ended },
        ]
    }
}
