//! The gate's second look, at what a job has made. Only then is it known which files it creates, moves and deletes.

use mdos_ledger::WorkPath;
use mdos_ledger::event::{Change, Committed, Move, Started};
use mdos_workspace::policy::{Capability, Decision, PolicyRequest, Rules};

use super::approval_request::ResultToApprove;
use super::ask_reason::AskReason;
use super::asks::Asks;
use super::missing_rows::suggested_rows;
use super::rows::{Citation, MAX_SUGGESTED_ROWS};
use super::{ApprovalRequest, GateInput, JobContext, NotCleared};
use crate::hold::Hold;

/// A result that a person must approve.
pub struct AsksForResult {
    pub request: ApprovalRequest,
    pub cause: String,
}

impl GateInput<'_> {
    /// `None` if the result may be committed at once.
    pub fn review(&self, started: &Started, result: &Committed) -> Result<Option<AsksForResult>, NotCleared> {
        let intent = &self.due.intent;
        let mut asks = Asks::new();
        let rules = self.rules(&intent.source);
        let requests = requests_of(result, &rules);
        if let Some(fault) = self.policy.faults.first().filter(|_| !requests.is_empty()) {
            return Err(Hold::PolicyUnreadable(Box::new(fault.clone())).into());
        }
        let item = result.moves.iter().filter(|moves| moves.is_named).map(|moves| &moves.file.path);
        if let Some(forbidden) =
            requests.iter().map(|(path, _)| *path).chain(item).find_map(|path| self.forbidden_path(path))
        {
            return Err(Hold::Forbidden(forbidden).into());
        }
        let mut unmatched = Vec::new();
        for (_, request) in requests {
            match rules.decide(&request) {
                None => unmatched.push(request),
                Some(row) if row.decision == Decision::Deny => {
                    return Err(Hold::DeniedByRow { request, row: Citation::of(row) }.into());
                }
                // A row that asked before the job ran has had its answer.
                Some(row) if row.decision == Decision::Ask && !started.allowed_by.contains(&row.place) => {
                    let reason = AskReason::Row { rule: &row.rule, request: &request, citation: Citation::of(row) };
                    asks.entry(reason.key()).or_insert_with(|| reason.message());
                }
                Some(_) => {}
            }
        }
        if let Some(first) = unmatched.first() {
            let rows =
                suggested_rows(intent, &intent.source, &unmatched, self.layout).take(MAX_SUGGESTED_ROWS).collect();
            return Err(Hold::NoRow { first: first.clone(), others: unmatched.len() - 1, rows }.into());
        }
        if intent.contract.approves_result && self.due.occasion.accepted().is_none() && !changes_nothing(result) {
            asks.insert(AskReason::ApprovalOfResult.key(), AskReason::ApprovalOfResult.message());
        }
        let Some(cause) = asks.values().next().cloned() else { return Ok(None) };
        let request = ApprovalRequest {
            result: Some(ResultToApprove::of(&self.due.operation, result)),
            ..self.approval_request(&asks, &JobContext::default())?
        };
        Ok(Some(AsksForResult { request, cause: format!("its changes wait for a person, since {cause}") }))
    }
}

/// The requests for the paths that a job has chosen.
fn requests_of<'r>(result: &'r Committed, rules: &Rules<'_>) -> Vec<(&'r WorkPath, PolicyRequest)> {
    let request = |capability, path: &'r WorkPath| (path, PolicyRequest::new(capability, path, false));
    let mut requests = Vec::new();
    for change in result.changes() {
        let written = Some(&change.path).filter(|path| change.vacated() != Some(path));
        requests.extend(written.map(|path| request(Capability::Output, path)));
        requests.extend(Change::vacated(change).map(|path| request(Capability::Delete, path)));
    }
    if let Some(Move { file, to, is_named: true, .. }) = &result.moves {
        requests.push(request(Capability::Output, to));
        // As with `move_to`, the file of an `each` needs no row to leave its place, but one that restricts it counts.
        let own = [Capability::Output, Capability::Delete].map(|capability| request(capability, &file.path));
        requests.extend(own.into_iter().filter(|(_, request)| rules.decide(request).is_some()));
    }
    requests
}

/// The first thing that a held result would do, and that the rows no longer permit.
pub fn revoked_request(result: &Committed, rules: &Rules<'_>) -> Option<PolicyRequest> {
    let is_revoked = |request: &PolicyRequest| rules.decide(request).is_none_or(|row| row.decision == Decision::Deny);
    all_requests_of(result, rules).into_iter().find(is_revoked)
}

/// The requests for all that a result changes.
pub(super) fn all_requests_of(result: &Committed, rules: &Rules<'_>) -> Vec<PolicyRequest> {
    let of_artifacts = result.artifacts.iter().map(|made| PolicyRequest::new(Capability::Output, &made.path, false));
    let of_branch = result.branch.iter().map(|branch| PolicyRequest::new(Capability::Repo, &branch.repo, false));
    requests_of(result, rules).into_iter().map(|(_, request)| request).chain(of_artifacts).chain(of_branch).collect()
}

fn changes_nothing(result: &Committed) -> bool {
    !result.may_conflict() && result.moves.is_none() && result.artifacts.iter().all(|made| made.changes_nothing())
}
