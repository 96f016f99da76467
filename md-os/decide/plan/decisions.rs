//! What a person's decision adds to the ledger.

use mdos_ledger::event::{Approved, Decided, Event, Grant, Refused, Rejected};
use mdos_ledger::inbox::InboxRequest;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::State;
use mdos_ledger::{AgentName, Code, Digest, IntentId, OperationId};

use mdos_workspace::policy::Policy;

use super::Step;
use super::open::Withdrawal;
use super::recovery::approved;
use crate::gate::{Expiry, revoked_request};

/// Turns a person's decision from the inbox into ledger steps.
pub struct DecisionIntake<'a> {
    pub request: &'a InboxRequest,
    pub intent: &'a IntentId,
    pub state: &'a State,
    pub policy: &'a Policy,
    pub expiry: Expiry,
    /// The agent that cancels its own operation. `None` for a person.
    pub agent: Option<&'a AgentName>,
}

impl DecisionIntake<'_> {
    fn decided(&self) -> Decided {
        Decided { intent: self.intent.clone(), request: self.request.id.clone(), agent: self.agent.cloned() }
    }

    fn too_late(&self, operation: &OperationId, what: &str) -> Vec<Step> {
        let reason = format!("operation {operation} of `{}` {what}", self.intent);
        vec![(
            self.request.id.clone(),
            Event::Refused(Refused { request: self.request.id.clone(), reason, code: Code::DecisionRefused }),
        )]
    }

    pub fn approve(&self, operation: &OperationId, grant: &Grant) -> Vec<Step> {
        if let Some(open) = self.with_held_result(operation) {
            return self.approve_result(open, grant);
        }
        let record = self.state.intents.get(self.intent);
        // The gate compares the digest itself. This check only stops an outdated approval from reviving a request that
        // has since changed.
        let asking = self
            .state
            .open_operation(self.intent, operation)
            .filter(|open| open.committed().is_none() && open.terms().is_none_or(|terms| *terms == grant.terms));
        if record.is_none_or(|record| record.approvals.is_stale(grant, self.request.answers.seq)) {
            return self.too_late(operation, "was run or turned down since this approval was given");
        } else if asking.is_none() && !grant.standing {
            return self.too_late(operation, "no longer asks for what was approved");
        }
        let Decided { intent, request, .. } = self.decided();
        vec![(operation.clone(), Event::Approved(Approved { intent, request, grant: grant.clone() }))]
    }

    fn with_held_result(&self, operation: &OperationId) -> Option<&Operation> {
        self.state.open_operation(self.intent, operation).filter(|open| open.held_result().is_some())
    }

    fn approve_result(&self, open: &Operation, grant: &Grant) -> Vec<Step> {
        let Some(held) = open.held_result().filter(|held| held.terms == grant.terms && !grant.standing) else {
            return self.too_late(&open.id, "has a result, and this approval is not for that");
        };
        let source = self.state.intents.get(self.intent).and_then(|record| record.source());
        let Some(source) = source.filter(|_| grant.expires > self.expiry.time) else {
            return self.too_late(&open.id, "still waits, since its approval has expired");
        };
        if let Some(request) = revoked_request(&held.commit, &self.policy.rules_for(source, self.expiry.day)) {
            return self.too_late(&open.id, &format!("still waits, since the policy no longer allows {request}"));
        }
        let Decided { intent, request, .. } = self.decided();
        let events = [Event::Approved(Approved { intent, request, grant: grant.clone() }), approved(open, held)];
        events.map(|event| (open.id.clone(), event)).into()
    }

    /// The request to cancel comes first, so that recovery ends the operation if a crash cuts these entries short.
    fn drop_result(&self, open: &Operation, rejected: Option<Event>) -> Vec<Step> {
        let decisions = [Event::Cancelling(self.decided())].into_iter().chain(rejected);
        let why = if self.agent.is_some() { Withdrawal::CancelledForAgent } else { Withdrawal::Rejected };
        decisions.map(|event| (open.id.clone(), event)).chain([why.step(self.intent, open)]).collect()
    }

    /// A rejection applies to the operation's current request, even if that has changed since the person saw it.
    pub fn reject(&self, operation: &OperationId, digest: Digest, reason: &str) -> Vec<Step> {
        let waits = |open: &&Operation| open.is_pending() || open.held_result().is_some();
        let Some(open) = self.state.open_operation(self.intent, operation).filter(waits) else {
            return self.too_late(operation, "no longer waits, and so cannot be rejected");
        };
        let Decided { intent, request, .. } = self.decided();
        let digest = open.terms().map_or(digest, |terms| terms.digest);
        let rejected =
            Event::Rejected(Rejected { intent, request, digest, reason: mdos_ledger::text::clip(reason, 500) });
        if open.held_result().is_some() {
            return self.drop_result(open, Some(rejected));
        }
        let ends = (!open.occasion.cause.recurs()).then(|| Event::Cancelling(self.decided()));
        [rejected].into_iter().chain(ends).map(|event| (operation.clone(), event)).collect()
    }

    pub fn withdraw(&self) -> Vec<Step> {
        vec![(self.request.id.clone(), Event::Withdrawn(self.decided()))]
    }

    pub fn cancel(&self, operation: &OperationId) -> Vec<Step> {
        match self.state.open_operation(self.intent, operation) {
            Some(open) if self.agent.is_some() && self.agent != open.occasion.agent.as_ref() => {
                self.too_late(operation, "was not asked for by the agent that would cancel it")
            }
            Some(open) if open.held_result().is_some() => self.drop_result(open, None),
            Some(open) if open.can_be_cancelled() => {
                vec![(operation.clone(), Event::Cancelling(self.decided()))]
            }
            _ => self.too_late(operation, "has ended, and so cannot be cancelled"),
        }
    }
}
