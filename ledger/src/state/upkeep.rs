//! Folds the events for repairs, take-overs and undos.

use super::{Outcome, State, Subject};
use crate::Code;
use crate::event::{Basis, Before, Event, Undone, WorkState};
use crate::line::Entry;

impl State {
    pub(super) fn take_upkeep(&mut self, entry: &Entry, event: &Event) -> Option<Outcome> {
        let ledger = || Subject::File("ledger".into());
        let (subject, code, reason) = match event {
            Event::TakenOver(taken) => {
                let runner = self.runner.as_ref().map_or("", |runner| &runner.name);
                (ledger(), Code::TakenOver, format!("`{runner}` took over from `{}`", taken.from))
            }
            Event::Repaired(repaired) => {
                self.repair_seq = entry.head.seq;
                // The missing entries may include the withdrawal of an approval, so all approvals are withdrawn.
                for record in self.intents.values_mut().filter(|_| repaired.leaves_doubt()) {
                    record.approvals.withdraw(entry.head.seq);
                }
                (ledger(), Code::Repaired, format!("it was repaired: {}", repaired.cause))
            }
            Event::Doubted(doubted) => {
                self.possibly_executed.entry(doubted.intent.clone()).or_default().add(doubted);
                return None;
            }
            Event::Undoing(undoing) => {
                self.requests.insert(&undoing.request);
                self.undoing.insert(entry.trace.clone(), undoing.clone());
                return None;
            }
            Event::TextRemoved(removed) => {
                self.shortened.entry(entry.trace.clone()).or_default().push(removed.path.clone());
                return None;
            }
            Event::Undone(undone) => {
                self.undo(entry, undone);
                (Subject::Intent(undone.intent.clone()), Code::Undone, undone.summary(self.wording))
            }
            _ => return None,
        };
        let operation = (!entry.is_of_session()).then(|| entry.trace.clone());
        Some(Outcome {
            at: self.local(entry.timestamp),
            subject,
            operation,
            state: WorkState::Idle,
            reason,
            code,
            needs_person: false,
        })
    }

    fn undo(&mut self, entry: &Entry, undone: &Undone) {
        self.undoing.remove(&entry.trace);
        self.shortened.remove(&entry.trace);
        self.changing.remove(&entry.trace);
        for reversal in
            undone.reverted.iter().filter(|reversal| !matches!(reversal.before, Before::Shorter | Before::Copy(_)))
        {
            let Some(made) = self.artifacts.get_mut(&reversal.path) else { continue };
            made.left = None;
            if let Before::Bytes { sha256, basis } = reversal.before {
                made.left = Some(sha256);
                made.basis = made.basis.max(basis);
                made.is_earlier_artifact = basis != Basis::Stated;
            }
        }
        for record in self.intents.values_mut() {
            let finished = record.history.iter_mut().map(|(_, operation)| operation).chain(&mut record.last_run);
            for operation in finished.filter(|operation| operation.id == entry.trace) {
                operation.wording = self.wording;
                operation.apply(entry);
            }
        }
    }
}
