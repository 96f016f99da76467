//! Folds the events for people's decisions.

use jiff::Timestamp;

use super::{Record, State};
use crate::event::{Event, WorkState};
use crate::line::Entry;
use crate::occasion::Cause;
use crate::operation::Operation;
use crate::{Code, IntentId, OperationId, Reason};

impl Record {
    /// The operations that wait for a person to approve or reject them, the oldest first. An approved operation stands at
    /// `awaiting_approval` until it starts, and is left out here.
    pub fn awaiting_answer(&self, now: Timestamp) -> impl Iterator<Item = &Operation> {
        let is_approved = move |open: &Operation| {
            let mut current = self.approvals.granted.iter().filter(|approval| approval.grant.expires > now);
            current.any(|approval| open.terms().is_some_and(|terms| approval.covers(terms, &open.id)))
        };
        self.open
            .iter()
            .filter(move |open| open.state() == WorkState::AwaitingApproval && !open.is_cancelled && !is_approved(open))
    }
}

impl State {
    /// See [`Record::awaiting_answer`].
    pub fn awaiting_answer(&self, now: Timestamp) -> impl Iterator<Item = &Operation> {
        self.intents.values().flat_map(move |record| record.awaiting_answer(now.max(self.time)))
    }

    fn has_held_result(&self, intent: &IntentId, operation: &OperationId) -> bool {
        self.open_operation(intent, operation).is_some_and(|open| open.held_result().is_some())
    }

    /// Applies a decision, and returns the state and reason to report, if any.
    pub(super) fn take_decision(&mut self, entry: &Entry, event: &Event) -> Option<(WorkState, Reason)> {
        let (request, told) = match event {
            Event::Signed(signed) => {
                self.signer = Some((signed.request.clone(), signed.key.clone()));
                return None;
            }
            Event::Approved(approved) if self.has_held_result(&approved.intent, &entry.trace) => {
                let open = self.record(&approved.intent).open.iter_mut().filter(|open| open.id == entry.trace);
                open.for_each(|open| open.apply(entry));
                (&approved.request, None)
            }
            Event::Approved(approved) => {
                let signer = self.signer.take().filter(|(request, _)| *request == approved.request).map(|(_, key)| key);
                let by = signer.as_ref().map(|key| format!(" by {key}"));
                let until = self.local(approved.grant.expires).strftime("%Y-%m-%d %H:%M");
                let reach = if approved.grant.standing { "with any inputs until" } else { "for one run before" };
                self.record(&approved.intent).approvals.grant(approved, &entry.trace, signer);
                (
                    &approved.request,
                    Some((
                        WorkState::Waiting,
                        Reason::new(Code::Approved, format!("approved{} {reach} {until}", by.unwrap_or_default())),
                    )),
                )
            }
            Event::Rejected(rejected) => {
                let open = self.open_operation(&rejected.intent, &entry.trace);
                let cause = open.filter(|open| open.held_result().is_none()).map(|open| open.occasion.cause);
                self.record(&rejected.intent).approvals.reject(
                    rejected,
                    cause.is_some_and(Cause::recurs),
                    entry.head.seq,
                );
                (&rejected.request, None)
            }
            Event::Withdrawn(withdrawn) => {
                self.record(&withdrawn.intent).approvals.withdraw(entry.head.seq);
                (
                    &withdrawn.request,
                    Some((WorkState::Idle, Reason::new(Code::ApprovalsWithdrawn, "its approvals are withdrawn"))),
                )
            }
            Event::Cancelling(cancelling) => {
                self.record(&cancelling.intent).approvals.cancel(&entry.trace);
                let open = self.record(&cancelling.intent).open.iter_mut().filter(|open| open.id == entry.trace);
                open.for_each(|open| open.apply(entry));
                (&cancelling.request, None)
            }
            Event::Refused(refused) => (
                &refused.request,
                Some((
                    WorkState::Cancelled,
                    Reason::new(Code::DecisionRefused, format!("a decision does not count: {}", refused.reason)),
                )),
            ),
            _ => return None,
        };
        self.requests.insert(request);
        told
    }
}
