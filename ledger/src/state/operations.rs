//! Folds the events of an operation.

use jiff::civil::DateTime;

use super::{Author, Outcome, Provenance, State, Subject};
use crate::Digest;
use crate::event::{Appended, Basis, Committed, Event, WorkState};
use crate::line::Entry;
use crate::occasion::Cause;
use crate::operation::{Operation, Phase};

impl State {
    pub(super) fn advance(&mut self, entry: &Entry, event: &Event, at: DateTime) -> Option<Outcome> {
        let intent = event.intent()?;
        let asked_before =
            self.open_operation(intent, &entry.trace).filter(|open| open.terms().is_some()).map(Operation::bare_reason);
        let wording = self.wording;
        let operation = self.record(intent).advance(entry, event, intent, at, wording);
        if !matches!(event, Event::ResultHeld(_)) {
            self.memory.settle(&entry.trace, matches!(event, Event::Committed(_)));
        }
        if let Some(run) =
            operation.run().or(if let Event::Interrupted(ended) = event { Some(&ended.run) } else { None })
        {
            self.spending.settle(&operation.id, run);
        }
        match event {
            Event::Started(started) => {
                self.spending.start(&operation.id, started, at.date());
                self.possibly_executed
                    .get_mut(intent)
                    .into_iter()
                    .for_each(|possibly_executed| possibly_executed.start(&operation.id, started));
            }
            Event::Requested(requested) => {
                self.requests.insert(&entry.trace);
                // Match a handler call by the entry that caused it. Its id derives from a hash, which a repair may
                // change.
                if let Some(facts) = &requested.occasion.facts {
                    self.intents
                        .values_mut()
                        .for_each(|owner| owner.calls.retain(|call| call.facts.first.seq != facts.first.seq));
                }
            }
            Event::Appended(Appended { path, edit: Some(edit), .. }) => {
                let before = self.unowned.remove(path);
                let added = operation.artifacts().find(|made| made.path == *path);
                let before = before.filter(|(digest, _)| *digest == edit.before).map(|(_, basis)| basis);
                let basis = added.filter(|_| before.is_some() || edit.before == Digest::of("")).map(|made| made.basis);
                self.unowned.extend(basis.and(basis.max(before)).map(|basis| (path.clone(), (edit.after, basis))));
            }
            Event::Resolved(resolved) => self.requests.insert(&resolved.request),
            Event::Committed(committed) => self.note_provenance(&operation, committed),
            // A moved file keeps its basis and its authors, so a proposal in it stays a proposal.
            Event::Published(published) => {
                self.changing.remove(&entry.trace);
                if let Some((item, to)) = operation.occasion.item().zip(published.moved_to.as_ref()) {
                    self.proposals.follow_note(&item.path, to);
                    for moves in operation.committed().into_iter().flat_map(|committed| &committed.moves) {
                        let author = Author { intent: intent.clone(), basis: Basis::Observed };
                        self.proposals.note_lines(to, &moves.proposes, &author);
                    }
                    self.edited.extend(self.edited.get(&item.path).map(|edited| (to.clone(), edited.clone())));
                    self.artifacts.extend(self.artifacts.get(&item.path).map(|made| (to.clone(), made.clone())));
                    self.artifacts.entry(item.path.clone()).and_modify(|made| made.left = None);
                    self.appended.extend(self.appended.get(&item.path).map(|authors| (to.clone(), authors.clone())));
                }
            }
            _ => {}
        }
        // Do not report a pending approval again when only its inputs have changed.
        let is_repeat = matches!(event, Event::Held(held) if asked_before.as_ref() == Some(&held.reason));
        let outcome = if is_repeat { None } else { self.outcome_of(&operation, event, at) };
        self.note_operation(&operation, outcome.as_ref().is_some_and(|outcome| outcome.needs_person));
        outcome
    }

    fn outcome_of(&mut self, operation: &Operation, event: &Event, at: DateTime) -> Option<Outcome> {
        let intent = &operation.intent;
        let cause = operation.occasion.cause;
        let state = match &operation.phase {
            // Report an automatic cancellation only if a person requested the operation.
            Phase::Ended(WorkState::Cancelled, _) if !cause.is_persons() && !operation.is_cancelled => return None,
            Phase::Ended(state, _) => *state,
            Phase::Held(held) => held.state,
            Phase::ResultHeld(_) => operation.state(),
            _ if !operation.is_open() || matches!(event, Event::Interrupted(_)) => operation.state(),
            _ => return None,
        };
        let subject = Subject::Intent(intent.clone());
        let needs_person = operation.needs_person();
        let outcome = Outcome {
            at,
            subject,
            operation: Some(operation.id.clone()),
            state,
            reason: operation.reason(),
            code: operation.code(),
            needs_person,
        };
        let flagged = &mut self.record(intent).flagged;
        if !needs_person {
            *flagged = flagged.filter(|_| !matches!(operation.state(), WorkState::Done | WorkState::Idle));
        } else if (flagged.replace(state) != Some(state) || matches!(cause, Cause::Item | Cause::Checkbox))
            && !matches!(cause, Cause::Attention | Cause::Accept)
        {
            // `Attention` runs raise no alerts, or two `when: attention` intents could trigger each other forever.
            self.alert(&outcome);
        }
        Some(outcome)
    }

    /// Records provenance at the commit, since a crash may leave a file published without `operation.published`.
    fn note_provenance(&mut self, operation: &Operation, committed: &Committed) {
        for artifact in committed.artifacts.iter().filter(|artifact| !artifact.spares_existing) {
            let accepted = self.artifacts.get(&artifact.path).filter(|_| operation.occasion.cause == Cause::Accept);
            let Some(started) = accepted.map(|made| &made.started).or(operation.started.as_ref()).cloned() else {
                return;
            };
            let path = artifact.path.clone();
            let intent = operation.intent.clone();
            self.proposals.note(artifact, &intent);
            if artifact.basis == Basis::Stated {
                self.edited.remove(&path);
            }
            if artifact.append.is_some() {
                self.appended.entry(path).or_default().insert(intent);
            } else {
                self.unowned.remove(&path);
                let sha256 = artifact.sha256;
                let basis = artifact.basis;
                let at = operation.updated;
                self.artifacts.insert(
                    path,
                    Provenance {
                        intent,
                        sha256,
                        basis,
                        at,
                        executable: artifact.executable,
                        left: Some(sha256),
                        is_earlier_artifact: false,
                        started,
                    },
                );
            }
        }
    }
}
