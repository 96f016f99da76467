//! Serves one tool call, and puts the result into the form that MCP wants.

use std::path::Path;

use anyhow::Result;
use mdos_ledger::AgentName;
use mdos_ledger::event::WorkState;
use mdos_workspace::listing::NoteFilter;
use mdos_workspace::pack;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::catalogue::Call;
use crate::app::agent::with_access;
use crate::app::context::PackQuery;
use crate::front::term;
use crate::root::Root;

pub struct Reply {
    pub text: String,
    pub data: Option<Json>,
    pub is_error: bool,
}

impl Reply {
    fn of(data: impl Serialize) -> Self {
        let data = json!(data);
        Self { text: data.to_string(), data: Some(data), is_error: false }
    }
}

pub fn serve(folder: &Path, agent: &AgentName, call: Call) -> Result<Reply> {
    let reach = if matches!(call, Call::Agenda { .. }) { NoteFilter::All } else { NoteFilter::Work };
    with_access(&Root::open(folder, term::notify)?, agent, reach, |access| match call {
        Call::Boot {} => Ok(Reply { text: access.boot(), data: None, is_error: false }),
        Call::Status {} => Ok(Reply::of(access.status())),
        Call::Agenda { all } => Ok(Reply::of(access.agenda(all))),
        Call::Explain { id } => access.explain(&id).map(Reply::of),
        Call::Context { query, budget, from } => {
            let pack = access.context(&PackQuery {
                query: &query,
                budget: budget.unwrap_or(pack::USUAL_TOKENS),
                from: &from,
            })?;
            // A client may show its model either form, and only the text has the labels, so put the text in both.
            let mut data = json!(pack.record);
            data["text"] = json!(pack.text);
            Ok(Reply { text: pack.text, data: Some(data), is_error: false })
        }
        Call::Remember(arguments) => access.remember(&arguments).map(Reply::of),
        Call::Run { intent, params, idempotency_key } => {
            let outcome = access.run(&intent, &params, &idempotency_key)?;
            Ok(Reply {
                is_error: outcome.state.is_trouble() || outcome.state == WorkState::Cancelled,
                ..Reply::of(outcome)
            })
        }
        Call::Propose { id, text, folder } => access.propose(&id, &text, folder.as_deref()).map(Reply::of),
    })
}
