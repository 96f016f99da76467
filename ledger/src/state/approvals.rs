//! What people have approved and rejected for one intent.

use std::collections::BTreeMap;

use crate::event::{Approved, Grant, Rejected, Terms};
use crate::{Digest, OperationId};
use borsh::{BorshDeserialize, BorshSerialize};

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Approvals {
    /// Includes expired approvals, until they are replaced.
    pub granted: Vec<Approval>,
    /// The digests of rejected terms, each with the person's reason.
    pub rejected: BTreeMap<Digest, String>,
    /// The digest of the last approved terms, with which a new request is compared for display.
    pub last: Option<Digest>,
    /// The entry that last used or rejected each digest. An approval that was given before it is stale.
    settled: BTreeMap<Digest, u64>,
    /// The entry that last withdrew all approvals.
    withdrawn: u64,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Approval {
    pub request: OperationId,
    /// The operation that the approval was given for, or once it is used, the operation that used it.
    pub operation: OperationId,
    pub is_used: bool,
    pub grant: Grant,
    pub signer: Option<String>,
}

impl Approval {
    /// Whether the approval covers `terms`. A used approval still covers retries of the operation that used it.
    pub fn covers(&self, terms: &Terms, operation: &OperationId) -> bool {
        let given = &self.grant.terms;
        match self.grant.standing {
            true => given.scope == terms.scope && terms.asks.iter().all(|ask| given.asks.contains(ask)),
            false => given == terms && (!self.is_used || self.operation == *operation),
        }
    }
}

impl Approvals {
    /// Whether an approval that answers entry `seq` comes too late.
    pub fn is_stale(&self, grant: &Grant, seq: u64) -> bool {
        self.withdrawn > seq || self.settled.get(&grant.terms.digest).is_some_and(|settled| *settled > seq)
    }

    pub(super) fn grant(&mut self, approved: &Approved, operation: &OperationId, signer: Option<String>) {
        let Approved { request, grant, .. } = approved.clone();
        // Two people who approve one request have not approved two runs.
        self.granted.retain(|other| other.grant.standing != grant.standing || !other.covers(&grant.terms, operation));
        self.rejected.remove(&grant.terms.digest);
        self.last = Some(grant.terms.digest);
        self.granted.push(Approval { request, operation: operation.clone(), is_used: false, grant, signer });
    }

    /// `lasts` means that the same occasion will recur, so the rejection is remembered and nobody is asked again.
    pub(super) fn reject(&mut self, rejected: &Rejected, lasts: bool, seq: u64) {
        self.granted.retain(|approval| approval.grant.terms.digest != rejected.digest);
        self.rejected.extend(lasts.then(|| (rejected.digest, rejected.reason.clone())));
        self.settled.insert(rejected.digest, seq);
    }

    pub(super) fn withdraw(&mut self, seq: u64) {
        self.granted = Vec::new();
        self.withdrawn = seq;
    }

    pub(super) fn spend(&mut self, request: &OperationId, operation: &OperationId, seq: u64) {
        for approval in
            self.granted.iter_mut().filter(|approval| approval.request == *request && !approval.grant.standing)
        {
            approval.operation = operation.clone();
            approval.is_used = true;
            self.settled.insert(approval.grant.terms.digest, seq);
        }
    }

    /// The operation needs approval for `terms`, so its one-time approvals for other terms are dropped.
    pub(super) fn void(&mut self, operation: &OperationId, terms: &Terms) {
        self.granted.retain(|Approval { grant, operation: given_for, .. }| {
            grant.standing || given_for != operation || grant.terms == *terms
        });
    }

    pub(super) fn cancel(&mut self, operation: &OperationId) {
        self.granted.retain(|approval| approval.grant.standing || approval.operation != *operation);
    }

    /// Drops the approval that a finished operation used. An unused one stays, for a request that may replace it.
    pub(super) fn close(&mut self, operation: &OperationId) {
        self.granted.retain(|approval| !approval.is_used || approval.operation != *operation);
    }
}
