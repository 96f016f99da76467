//! Whether a person has approved exactly this operation.

use mdos_ledger::OperationId;
use mdos_ledger::state::{Approval, Approvals};

use super::asks::Asks;
use super::{GateInput, JobContext, NotCleared};
use crate::hold::Hold;
use crate::plan::Purpose;

/// Why an earlier approval does not count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PastApproval {
    Expired,
    Unsigned,
    Different,
}

impl GateInput<'_> {
    /// The id of the inbox request that approved the operation, or `None` if it needs no approval.
    pub(super) fn approval(&self, asks: &Asks, job_context: &JobContext) -> Result<Option<OperationId>, NotCleared> {
        if asks.is_empty() {
            return Ok(None);
        }
        let operation = &self.due.operation;
        // An approved attempt may be reconciled even if its approval is used up or has expired.
        let open = self.state.open_operation(&self.due.intent.id, operation);
        let used = open.and_then(|open| open.started.as_ref()?.approval.clone());
        if self.due.purpose == Purpose::Reconcile && used.is_some() {
            return Ok(used);
        }

        let request = Box::new(self.approval_request(asks, job_context)?);
        let terms = request.terms();
        let none = Approvals::default();
        let approvals = self.state.intents.get(&self.due.intent.id).map_or(&none, |record| &record.approvals);
        if let Some(comment) = approvals.rejected.get(&terms.digest).filter(|_| self.due.occasion.cause.recurs()) {
            return Err(Hold::Rejected { request, comment: comment.clone() }.into());
        }

        let covering = || approvals.granted.iter().filter(|approval| approval.covers(&terms, operation));
        let is_current = |approval: &&Approval| self.time.expiry.time < approval.grant.expires;
        let is_signed = |approval: &&Approval| self.policy.front.accepts(approval.signer.as_deref());
        // Prefer a one-run approval, so that it is not left over, unused, after a standing approval ends.
        if let Some(approval) =
            covering().filter(is_current).filter(is_signed).min_by_key(|approval| approval.grant.standing)
        {
            return Ok(Some(approval.request.clone()));
        }
        let past = match covering().next_back() {
            Some(approval) if !is_current(&approval) => Some(PastApproval::Expired),
            Some(_) => Some(PastApproval::Unsigned),
            None => approvals.last.filter(|last| *last != terms.digest).map(|_| PastApproval::Different),
        };
        let causes = asks.values().cloned().collect();
        Err(Hold::ApprovalNeeded { operation: operation.clone(), request, causes, past }.into())
    }
}
