//! Tracks the outcomes that are still to be reported, so that each is reported once, whichever command recorded it.

use jiff::civil::DateTime;
use mdos_ledger::event::WorkState;
use mdos_ledger::state::{Outcome, State, Subject, Unreported};
use mdos_ledger::{Code, OperationId};

use super::Audience;

pub struct Reporter {
    /// The outcomes that have not been reported yet.
    pub pending: Vec<Outcome>,
    /// How many attempts have recorded their end and are waiting for the next start to sync it.
    pub(super) unsynced_ends: usize,
    /// Who the outcomes are reported to.
    audience: Audience,
    /// What was unreported when the ledger was read.
    backlog: Unreported,
}

impl Reporter {
    pub(super) fn new(state: &State) -> Self {
        Self { pending: Vec::new(), unsynced_ends: 0, audience: Audience::Nobody, backlog: state.unreported.clone() }
    }

    /// Takes the outcomes to report now. Returns none while an attempt's end is unsynced, as a power cut could undo it.
    pub(super) fn take_durable(&mut self) -> Vec<Outcome> {
        if self.unsynced_ends == 0 { std::mem::take(&mut self.pending) } else { Vec::new() }
    }

    /// Sets the audience. An operator first gets what earlier sessions left unreported, except for operations that are
    /// about to run after all. `current` is what the ledger has as unreported now.
    pub(super) fn report_to(
        &mut self,
        audience: &Audience,
        current: &Unreported,
        now: DateTime,
        is_about_to_run: impl Fn(&OperationId) -> bool,
    ) {
        self.audience = audience.clone();
        if *audience != Audience::Operator {
            return;
        }
        let Unreported { outcomes, unlisted } = std::mem::take(&mut self.backlog);
        // Drop the outcomes that the scan found resolved. If the list overflowed, keep all: a missing one may only have
        // been pushed out.
        let is_current = |seq: &u64| current.unlisted > 0 || current.outcomes.iter().any(|(other, _)| other == seq);
        let outcomes = outcomes.into_iter().filter(|(seq, _)| is_current(seq)).map(|(_, outcome)| outcome);
        let mut backlog: Vec<_> =
            outcomes.filter(|outcome| !outcome.operation.as_ref().is_some_and(&is_about_to_run)).collect();
        if unlisted > 0 {
            backlog.push(Outcome {
                at: now,
                subject: Subject::File("ledger".to_owned()),
                operation: None,
                state: WorkState::Waiting,
                reason: format!("{unlisted} more needed a person, which `mdos status` and `mdos log` show"),
                code: Code::MoreUnreported,
                needs_person: true,
            });
        }
        self.pending.splice(..0, backlog);
    }

    /// The operation whose outcome goes to the person who asked for it.
    pub(super) fn answered(&self) -> Option<OperationId> {
        match &self.audience {
            Audience::Requester(operation) => Some(operation.clone()),
            Audience::Nobody | Audience::Operator => None,
        }
    }

    pub(super) fn has_reported(&self, unreported: &Unreported) -> bool {
        match &self.audience {
            Audience::Nobody => false,
            Audience::Operator => self.pending.is_empty(),
            Audience::Requester(operation) => {
                let is_answer = |(_, outcome): &(u64, Outcome)| outcome.operation.as_ref() == Some(operation);
                unreported.unlisted == 0 && unreported.outcomes.iter().all(is_answer)
            }
        }
    }
}
