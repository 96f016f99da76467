//! The gate's second look, at what a job has made. Only then is it known which files it creates, moves and deletes.

use mdos_ledger::WorkPath;
use mdos_ledger::event::{Change, Committed, Move, Started};
use mdos_workspace::policy::{Capability, Decision, PolicyRequest};

use super::approval_request::ResultToApprove;
use super::ask_reason::AskReason;
use super::asks::Asks;
use super::rows::{Citation, suggested_rows};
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
        let requests = self.requests_of(result);
        if let Some(fault) = self.policy.faults.first().filter(|_| !requests.is_empty()) {
            return Err(Hold::PolicyUnreadable(Box::new(fault.clone())).into());
        }
        let rules = self.rules(&intent.source);
        let mut unmatched = Vec::new();
        for (path, request) in requests {
            if let Some(forbidden) = self.forbidden_path(path) {
                return Err(Hold::Forbidden(forbidden).into());
            }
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
            let rows = suggested_rows(intent, &intent.source, &unmatched, self.layout);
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

    fn requests_of<'r>(&self, result: &'r Committed) -> Vec<(&'r WorkPath, PolicyRequest)> {
        let request = |capability, path: &'r WorkPath| (path, PolicyRequest::new(capability, path, false));
        let mut requests = Vec::new();
        for change in result.changes() {
            requests.extend(
                Some(&change.path)
                    .filter(|path| change.vacated() != Some(path))
                    .map(|path| request(Capability::Output, path)),
            );
            requests.extend(Change::vacated(change).map(|path| request(Capability::Delete, path)));
        }
        if let Some(Move { file, to, is_named: true, .. }) = &result.moves {
            requests.push(request(Capability::Output, to));
            // As with `move_to`, the file itself needs no row, but one that restricts it counts.
            let own = request(Capability::Output, &file.path);
            let is_restricted = self.rules(&self.due.intent.source).decide(&own.1).is_some();
            requests.extend((is_restricted || self.forbidden_path(&file.path).is_some()).then_some(own));
        }
        requests
    }
}

fn changes_nothing(result: &Committed) -> bool {
    result.edits.is_none() && result.moves.is_none() && result.artifacts.iter().all(|made| made.changes_nothing())
}
