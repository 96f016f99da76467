//! An agent's request to run an intent: making it, cancelling it, and what the agent is told of it.

use anyhow::Result;
use mdos_ledger::event::WorkState;
use mdos_ledger::inbox::Action;
use mdos_ledger::operation::Operation;
use mdos_ledger::state::WorkStatus;
use mdos_ledger::{Code, IntentId, OperationId, Reason};
use serde::Serialize;
use serde_json::Value as Json;

use super::AgentAccess;
use crate::agents::{self, BadCall, VisibleOutput};
use crate::app::Pending;
use crate::app::inbox::{Delivery, Submission};
use crate::app::lookup::load_operation;

pub struct RunRequest {
    /// The caller derives it from its own key, so that a request which is repeated runs once.
    pub operation: OperationId,
    pub intent: IntentId,
    pub arguments: Json,
    pub context_id: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadRequest {
    #[error("that key was used for another request; choose a new one")]
    KeyReused,
    #[error(transparent)]
    Call(#[from] BadCall),
}

pub struct Accepted {
    /// The request had been made before, so nothing runs again.
    pub is_repeat: bool,
    /// Set if another machine is the runner.
    pub elsewhere: Option<Pending>,
}

#[derive(Serialize)]
pub struct RunOutcome {
    intent: IntentId,
    operation: OperationId,
    pub state: WorkState,
    reason: String,
    code: Code,
    outputs: Vec<VisibleOutput>,
    /// The idempotency key had been used before, so nothing ran again.
    repeated: bool,
}

impl RunOutcome {
    pub fn pending(request: &RunRequest, pending: &Pending, repeated: bool) -> Self {
        let WorkStatus { state, reason, code, .. } = pending.status();
        let RunRequest { intent, operation, .. } = request;
        Self {
            intent: intent.clone(),
            operation: operation.clone(),
            state,
            reason,
            code,
            outputs: Vec::new(),
            repeated,
        }
    }
}

impl AgentAccess<'_> {
    /// Puts the request in the inbox, unless it was made before. The caller sees to it that a cycle runs. The gate
    /// decides in that cycle, so that the ledger has a denial too.
    pub fn request_run(&self, request: &RunRequest) -> Result<Result<Accepted, BadRequest>> {
        let RunRequest { operation, intent, arguments, context_id } = request;
        let earlier = if self.state.requests.contains(operation) { self.find_operation(operation)? } else { None };
        let accepted = Accepted { is_repeat: earlier.is_some(), elsewhere: Pending::on_other_runner(self.state) };
        if let Some(earlier) = earlier {
            let params = agents::params_from_json(arguments);
            let is_same = earlier.intent == *intent && params.as_ref() == Ok(&earlier.occasion.params);
            return Ok(if is_same { Ok(accepted) } else { Err(BadRequest::KeyReused) });
        }
        let params = match agents::bind_params(self.workspace, self.reader, intent, arguments) {
            Ok(params) => params,
            Err(error) => return Ok(Err(error.into())),
        };
        let action = Action::Run {
            intent: intent.clone(),
            params,
            item: None,
            checkbox: None,
            agent: Some(self.agent.clone()),
            trace: false,
            delivery: None,
            context_id: context_id.clone(),
        };
        let submission = Submission::new(action, self.dry_run.recorder.durable_head, Delivery::ByCaller);
        Submission { id: Some(operation.clone()), ..submission }.submit(self.context.root, self.state)?;
        Ok(Ok(accepted))
    }

    /// Asks the next cycle to end an operation that the agent has asked for. Returns `false` if it is too late.
    pub fn cancel(&self, id: &OperationId) -> Result<bool> {
        let Some(open) = self.as_recorded(id)?.filter(Operation::can_be_cancelled) else { return Ok(false) };
        let action = Action::CancelOwn { agent: self.agent.clone(), intent: open.intent, operation: open.id };
        Submission::new(action, open.head, Delivery::ByNextCycle).submit(self.context.root, self.state)?;
        Ok(true)
    }

    /// An operation that the agent has asked for, as the ledger has it. One that is still in the inbox is queued.
    pub fn as_recorded(&self, id: &OperationId) -> Result<Option<Operation>> {
        // The dry run's state would not do, since it includes what the next cycle has yet to decide.
        let recorded = load_operation(self.context.root, id)?;
        let found = recorded.or_else(|| self.state.recent_operation(id).map(Operation::as_requested));
        Ok(found.filter(|found| found.occasion.agent.as_ref() == Some(self.agent)))
    }

    pub fn outcome(&self, operation: Operation, repeated: bool) -> RunOutcome {
        let filter = self.filter();
        let shown = filter.reason(Some(&operation), Reason::new(operation.code(), operation.reason()));
        RunOutcome {
            state: operation.state(),
            reason: shown.text,
            code: shown.code,
            outputs: filter.outputs(&operation),
            repeated,
            intent: operation.intent,
            operation: operation.id,
        }
    }
}
