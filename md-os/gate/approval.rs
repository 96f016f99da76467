//! Whether a person has approved exactly this.

use mdos_ledger::OperationId;
use mdos_ledger::event::{Check, WorkState};
use mdos_ledger::state::{Approval, Approvals};
use mdos_ledger::text::count;

use super::Case;
use super::asks::Asks;
use crate::plan::{Hold, Purpose};

impl Case<'_> {
    /// The request that approved it, if it needs one.
    pub(super) fn approval(&self, asks: &Asks) -> Result<Option<OperationId>, Hold> {
        let Some(first) = asks.values().next() else { return Ok(None) };
        // What was approved to start may be asked how it went, though its approval is used up or has expired.
        let open = self.state.open_operation(&self.due.intent.id, &self.due.operation);
        let used = open.and_then(|open| open.started.as_ref()?.approval.clone());
        if self.due.purpose == Purpose::Reconcile && used.is_some() {
            return Ok(used);
        }
        let petition = self.petition(asks).map_err(|cause| Hold::waiting(Check::State, cause))?;
        let (terms, operation, none) = (petition.terms(), &self.due.operation, Approvals::default());
        let approvals = self.state.intents.get(&self.due.intent.id).map_or(&none, |record| &record.approvals);
        let hold =
            |state, reason| Hold { petition: Some(Box::new(petition)), ..Hold::new(state, Check::Approval, reason) };
        if let Some(reason) = approvals.rejected.get(&terms.digest).filter(|_| self.due.occasion.cause.recurs()) {
            let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
            return Err(hold(
                WorkState::Cancelled,
                format!("a person rejected it{reason}; it asks again once something changes"),
            ));
        }

        let covering = || approvals.granted.iter().filter(|approval| approval.covers(&terms, operation));
        let is_current = |approval: &&Approval| self.expiry.0 < approval.grant.expires;
        let is_signed = |approval: &&Approval| self.policy.front.accepts(approval.signer.as_deref());
        // One for a single run is used first, so that it does not outlast a standing one unspent.
        if let Some(approval) =
            covering().filter(is_current).filter(is_signed).min_by_key(|approval| approval.grant.standing)
        {
            return Ok(Some(approval.request.clone()));
        }
        let past = match covering().next_back() {
            Some(approval) if !is_current(&approval) => "; its approval has expired",
            Some(_) => "; its approval is not signed by one of the `approvers`",
            None if approvals.last.is_some_and(|last| last != terms.digest) => {
                "; it differs from what was last approved"
            }
            None => "",
        };
        let more =
            if asks.len() > 1 { format!(", and {}", count(asks.len() - 1, "other cause")) } else { String::new() };
        Err(hold(
            WorkState::AwaitingApproval,
            format!("{first}{more}{past}; see `mdos explain {operation}`, then `approve` or `reject` it"),
        ))
    }
}
