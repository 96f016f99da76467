//! The operations that an agent has asked for over A2A, as that agent may see them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use mdos_ledger::event::{Artifact, Event, WorkState};
use mdos_ledger::objects::Content;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::{IntentId, OperationId, Reason};

use super::AgentAccess;
use crate::agents::VisibilityFilter;
use crate::app::made;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskStage {
    Queued,
    /// A job runs, or mdos is about to retry, reconcile or publish.
    Working,
    AwaitingApproval,
    /// A person must say whether its effect happened.
    AwaitingResolution,
    Succeeded,
    Failed,
    /// It has ended without a start.
    Refused,
    Cancelled,
}

pub struct Task {
    pub id: OperationId,
    pub context_id: String,
    pub intent: IntentId,
    pub stage: TaskStage,
    pub state: WorkState,
    pub reason: Reason,
    pub updated: Timestamp,
    /// The verified outputs that the agent may read.
    pub artifacts: Vec<Artifact>,
    operation: Operation,
}

#[derive(Default)]
pub struct TaskFilter {
    pub context_id: Option<String>,
    pub stage: Option<TaskStage>,
    pub updated_since: Option<Timestamp>,
    /// The `next` of the page before.
    pub after: Option<u64>,
    pub limit: usize,
}

pub struct TaskPage {
    /// The most recently changed comes first.
    pub tasks: Vec<Task>,
    pub next: Option<u64>,
    /// How many there are on all pages.
    pub total: usize,
}

impl TaskStage {
    fn of(operation: &Operation) -> Self {
        match (operation.state(), operation.is_open()) {
            (WorkState::AwaitingApproval, true) => Self::AwaitingApproval,
            (WorkState::Unknown, true) if !matches!(operation.phase, Phase::Reconciling(_)) => Self::AwaitingResolution,
            (_, true) if operation.started.is_none() => Self::Queued,
            (_, true) => Self::Working,
            (WorkState::Done | WorkState::Idle, false) => Self::Succeeded,
            (WorkState::Cancelled, false) => Self::Cancelled,
            (_, false) if operation.started.is_none() => Self::Refused,
            (_, false) => Self::Failed,
        }
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Refused | Self::Cancelled)
    }
}

impl AgentAccess<'_> {
    pub fn task(&self, id: &OperationId) -> Result<Option<Task>> {
        Ok(self.as_recorded(id)?.and_then(|operation| self.as_task(operation, &self.filter())))
    }

    fn as_task(&self, operation: Operation, filter: &VisibilityFilter<'_>) -> Option<Task> {
        let stage = TaskStage::of(&operation);
        let readable = |made: &&Artifact| stage == TaskStage::Succeeded && self.reader.sees(&made.path);
        Some(Task {
            id: operation.id.clone(),
            context_id: operation.occasion.context_id.clone()?,
            intent: operation.intent.clone(),
            stage,
            state: operation.state(),
            reason: filter.reason(Some(&operation), Reason::new(operation.code(), operation.reason())),
            updated: operation.updated,
            artifacts: operation.artifacts().filter(readable).cloned().collect(),
            operation,
        })
    }

    pub fn tasks(&self, wanted: &TaskFilter) -> Result<TaskPage> {
        let mut found = self.all_task_operations()?;
        found.retain(|operation| {
            (wanted.context_id.is_none() || operation.occasion.context_id == wanted.context_id)
                && wanted.stage.is_none_or(|stage| TaskStage::of(operation) == stage)
                && wanted.updated_since.is_none_or(|since| operation.updated >= since)
        });
        let total = found.len();
        found.retain(|operation| wanted.after.is_none_or(|after| operation.head.seq < after));
        found.sort_by_key(|operation| std::cmp::Reverse(operation.head.seq));
        let has_more = found.len() > wanted.limit;
        found.truncate(wanted.limit);
        let next = found.last().filter(|_| has_more).map(|last| last.head.seq);
        let filter = self.filter();
        let tasks = found.into_iter().filter_map(|operation| self.as_task(operation, &filter)).collect();
        Ok(TaskPage { tasks, next, total })
    }

    /// Reads the ledger, since the state forgets old operations.
    fn all_task_operations(&self) -> Result<Vec<Operation>> {
        let is_task = |occasion: &mdos_ledger::occasion::Occasion| {
            occasion.context_id.is_some() && occasion.agent.as_ref() == Some(self.agent)
        };
        let is_wanted = |event: &Event| matches!(event, Event::Requested(requested) if is_task(&requested.occasion));
        let in_inbox = self.state.open_operations().filter(|open| is_task(&open.occasion));
        let mut all: BTreeMap<_, _> = in_inbox.map(|open| (open.id.clone(), open.as_requested())).collect();
        all.extend(Operation::load_requested(&self.context.root.layout.ledger, is_wanted)?);
        Ok(all.into_values().collect())
    }

    /// The bytes of one of the task's artifacts, checked against their digest.
    pub fn open_artifact(&self, task: &Task, path: &str) -> Result<Content> {
        let root = self.context.root;
        task.artifacts.iter().find(|made| made.path.as_str() == path).context("the task has no such artifact")?;
        made::open(root, &task.operation, &made::find_file(root, &task.operation, path)?)
    }
}
