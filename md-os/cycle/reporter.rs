//! Which outcomes a command must still tell, so that bad news is reported once, whichever command recorded it.

use jiff::civil::DateTime;
use mdos_ledger::event::WorkState;
use mdos_ledger::state::{Outcome, State, Subject, Unreported};
use mdos_ledger::{Code, OperationId};

use super::Audience;

pub struct Reporter {
    /// The outcomes that nobody has been told yet.
    pub pending: Vec<Outcome>,
    /// How many attempts have left it to the next start to sync their end.
    pub(super) unsynced_ends: usize,
    /// Who has been told all that needed a person before `pending`.
    audience: Audience,
    /// What was unreported when the ledger was read.
    backlog: Unreported,
}

impl Reporter {
    pub(super) fn new(state: &State) -> Self {
        Self { pending: Vec::new(), unsynced_ends: 0, audience: Audience::Nobody, backlog: state.unreported.clone() }
    }

    /// The outcomes to tell now. None is told while a power cut could take an end back.
    pub(super) fn take_durable(&mut self) -> Vec<Outcome> {
        if self.unsynced_ends == 0 { std::mem::take(&mut self.pending) } else { Vec::new() }
    }

    /// From now on `audience` is told the outcomes. An operator is first told what earlier sessions left unreported, less
    /// what `is_about_to_run` after all. `current` is what the ledger has as unreported now.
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
        // The scan may have found some of it mended. If the list is full, an outcome may only have been pushed out.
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
