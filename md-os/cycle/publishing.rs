//! Publishes committed work to the workspace, and records whatever blocks that.

use std::collections::BTreeSet;
use std::io;

use mdos_ledger::event::{Change, Committed, Event, Problem};
use mdos_ledger::operation::Phase;
use mdos_ledger::state::State;
use mdos_ledger::{Code, IntentId, OperationId, WorkPath};

use super::{Cycle, locked};
use crate::observe::presence;
use crate::publish::{self, Progress};

pub(super) fn unpublished(state: &State) -> Vec<(OperationId, Committed)> {
    let committed = state.open_operations().filter_map(|operation| match &operation.phase {
        Phase::Committed(committed) => {
            Some((operation.id.clone(), Committed { intent: operation.intent.clone(), ..Committed::clone(committed) }))
        }
        _ => None,
    });
    committed.collect()
}

impl Cycle<'_> {
    /// Publishes the commits and applies the undos that the ledger has but the workspace still lacks.
    pub(super) fn catch_up(&self) -> io::Result<()> {
        self.clear_last_tick();
        let unpublished = unpublished(&self.recorder().state);
        unpublished.iter().try_for_each(|(operation, committed)| self.publish(operation, committed))?;
        self.undo_requested().map(drop)
    }

    /// Publishes the results that a person has approved since the cycle began. Returns whether there were any.
    pub(super) fn publish_approved(&self) -> io::Result<bool> {
        let mut waiting = unpublished(&self.recorder().state);
        waiting.retain(|(id, _)| !locked(&self.published).contains(id) && !locked(&self.active).contains(id));
        if waiting.is_empty() || self.lacks_workspace() {
            return Ok(false);
        }
        waiting.iter().try_for_each(|(operation, committed)| self.publish(operation, committed)).map(|()| true)
    }

    pub(super) fn progress_of<'a>(
        &self,
        intent: &IntentId,
        operation: &OperationId,
        record: &'a dyn Fn(Event) -> io::Result<()>,
    ) -> Progress<'a> {
        let state = &self.recorder().state;
        let open = state.open_operation(intent, operation);
        let appended = open.map(|open| open.appended.keys().cloned().collect()).unwrap_or_default();
        let shortened = state.shortened.get(operation).cloned().unwrap_or_default();
        Progress { appended, shortened, changes: state.changing.get(operation).cloned(), record }
    }

    /// While the workspace is absent, nothing is published, ticked or undone. The scan reports the absence.
    pub(super) fn lacks_workspace(&self) -> bool {
        presence::absence(&self.context.root.layout, &self.recorder().state).is_some()
    }

    /// The commit must be durable already.
    pub(super) fn publish(&self, operation: &OperationId, committed: &Committed) -> io::Result<()> {
        if self.lacks_workspace() {
            return Ok(());
        }
        let mut errors = locked(&self.errors);
        locked(&self.published).insert(operation.clone());
        let record = |event| self.record_durably(operation, event);
        let progress = self.progress_of(&committed.intent, operation, &record);
        let layout = &self.context.root.layout;
        let moved = committed.moves.iter().map(|moves| &moves.file.path);
        let changed = || committed.changes().iter().flat_map(Change::paths);
        let paths = || changed().chain(committed.artifacts.iter().map(|artifact| &artifact.path)).chain(moved.clone());
        match self.context.writing(paths(), || publish::publish(layout, operation, committed, &progress)) {
            Ok(published) => {
                if let Some((debouncer, moved)) = self.context.debouncer.zip(published.moved_to.as_ref()) {
                    debouncer.mark_as_own(layout.workspace.join(moved));
                }
                self.recorder().record([(operation.clone(), Event::Published(published))])?
            }
            Err(error) => {
                let intent = &committed.intent;
                let reason = format!("`{intent}` is committed, and the next cycle will try to publish it: {error}");
                self.record_obstacle(&mut errors, operation, paths().next(), reason)?;
            }
        }
        Ok(())
    }

    /// Reports why the workspace could not be changed for an operation. The reason goes into this cycle's errors, and
    /// once into the ledger, where it needs a person until a scan finds the change made.
    pub(super) fn record_obstacle(
        &self,
        errors: &mut BTreeSet<String>,
        operation: &OperationId,
        file: Option<&WorkPath>,
        reason: String,
    ) -> io::Result<()> {
        let file = file.map(WorkPath::to_string).unwrap_or_default();
        let problem = Problem {
            file,
            reason: reason.clone(),
            code: Code::PublishBlocked,
            item: None,
            operation: Some(operation.clone()),
        };
        errors.insert(reason);
        if !self.recorder().state.problems.contains(&problem) {
            self.clear_obstacle(operation)?;
            self.recorder().record_session_event(Event::ProblemFound(problem))?;
        }
        Ok(())
    }

    pub(super) fn clear_obstacle(&self, operation: &OperationId) -> io::Result<()> {
        let mut recorder = self.recorder();
        let obstacle =
            recorder.state.problems.iter().find(|known| known.operation.as_ref() == Some(operation)).cloned();
        obstacle.map_or(Ok(()), |obstacle| recorder.record_session_event(Event::ProblemCleared(obstacle)))
    }
}
