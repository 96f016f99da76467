//! Agents: a model may propose, and only mdos decides, runs and records.

mod ask;
mod conversation;
mod discretion;
mod interpret;
mod shown;
mod tools;

use jiff::civil::Date;
use mdos_ledger::event::{Basis, Memo};
use mdos_ledger::state::State;
use mdos_ledger::text::shell_word;
use mdos_ledger::{AgentName, IntentId};
use mdos_workspace::agenda::Given;
use mdos_workspace::agents::{Agents, Authority};
use mdos_workspace::memory::{Draft, Origin};
use mdos_workspace::policy::{Capability, Reader, Request};
use mdos_workspace::scan::Workspace;
use serde_json::Value as Json;

pub use ask::{Answered, ask};
pub use conversation::Opening;
pub use discretion::{Discretion, Output};
pub use interpret::interpret;
pub use shown::Shown;
pub use tools::{describe, given, runnable};

use crate::clock::Clock;

/// An error says why it cannot act.
pub fn authority<'a>(
    agents: &'a Agents,
    state: &State,
    name: &AgentName,
    today: Date,
) -> Result<Authority<'a>, String> {
    let authority = agents.authority(name, today)?;
    // A job could otherwise lift a pause or a budget.
    match authority
        .descriptors
        .iter()
        .find_map(|descriptor| Some((&descriptor.file.path, state.author_of(&descriptor.file.path)?)))
    {
        Some((path, author)) => Err(format!(
            "`{}` wrote to the descriptor {path}, so it is only a proposal; read it, and run `mdos accept {}`",
            author.intent,
            shell_word(path.as_str())
        )),
        None => Ok(authority),
    }
}

/// The parameters of an agent's request. One that it may not make is left for the gate to deny, and tells it nothing.
pub fn request(workspace: &Workspace, reader: &Reader<'_>, id: &IntentId, arguments: &Json) -> Result<Given, String> {
    let intent = workspace.intents.get(id).ok_or_else(|| format!("there is no valid intent `{id}`"))?;
    match given(arguments).and_then(|given| intent.contract.params.bind(&given).map(|_| given)) {
        Err(_) if !reader.may_run(id) => {
            reader.demand(&Request::new(Capability::Run, id, false)).map(|()| Given::new())
        }
        bound => bound,
    }
}

/// What an agent asks to have remembered. It has no say in the source or the basis.
pub fn memo(agent: &AgentName, arguments: &Json, clock: &Clock) -> Result<Memo, String> {
    let draft: Draft = serde_json::from_value(arguments.clone()).map_err(|error| error.to_string())?;
    draft.into_memo(Origin {
        source: agent.source().as_str(),
        basis: Basis::Inferred,
        now: clock.now(),
        zone: &clock.zone,
    })
}
