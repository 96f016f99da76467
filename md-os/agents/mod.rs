//! Agents: a model may propose, and only mdos decides, runs and records.

mod ask;
mod conversation;
mod history;
mod interpret;
mod lookups;
mod session;
mod tools;
mod visibility;
mod written_call;

use mdos_ledger::event::{Basis, Memo};
use mdos_ledger::text::clip;
use mdos_ledger::{AgentName, IntentId};
use mdos_workspace::agenda::Given;
use mdos_workspace::intent::BindError;
use mdos_workspace::memory::{Draft, MemoError, Origin};
use mdos_workspace::policy::{Capability, NotAllowed, PolicyRequest, Reader};
use mdos_workspace::scan::Workspace;
use serde_json::Value as Json;

pub use ask::{Answer, ask};
pub use conversation::Prompt;
pub use history::History;
pub use interpret::ModelItemInterpreter;
pub use lookups::visible_agenda;
pub use tools::{as_tool, params_from_json, runnable_intents};
pub use visibility::{VisibilityFilter, VisibleOutput};

use crate::root::Clock;

/// Why an agent's request to run an intent is not made.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadCall {
    #[error("there is no valid intent `{0}`")]
    NoIntent(IntentId),
    #[error("the parameters are not one JSON object")]
    NotAnObject,
    #[error("the parameter `{}` is not a single value", clip(.0, 64))]
    NotAValue(String),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    NotAllowed(#[from] NotAllowed),
}

/// Validates the parameters of an agent's request. If the agent may not run the intent, it gets the denial instead of a
/// parameter error, which would reveal details of the intent.
pub fn bind_params(
    workspace: &Workspace,
    reader: &Reader<'_>,
    id: &IntentId,
    arguments: &Json,
) -> Result<Given, BadCall> {
    let intent = workspace.intents.get(id).ok_or_else(|| BadCall::NoIntent(id.clone()))?;
    let bound = params_from_json(arguments).and_then(|given| {
        intent.contract.params.bind(&given)?;
        Ok(given)
    });
    if bound.is_err() && !reader.may_run(id) {
        reader.require(&PolicyRequest::new(Capability::Run, id, false))?;
    }
    bound
}

/// The memo that an agent asks to have remembered. The agent cannot choose its source or its basis.
pub fn memo(agent: &AgentName, arguments: &Json, clock: &Clock) -> Result<Memo, MemoError> {
    let draft: Draft = serde_json::from_value(arguments.clone())?;
    draft.into_memo(Origin {
        source: agent.source().as_str(),
        basis: Basis::Inferred,
        now: clock.now(),
        zone: &clock.zone,
    })
}
