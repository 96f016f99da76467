//! Serves the tools that wait for no job.

use anyhow::Result;
use mdos_ledger::AgentName;
use mdos_workspace::listing::NoteFilter;
use mdos_workspace::pack;
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::json;

use super::catalogue::BriefCall;
use crate::app::agent::with_access;
use crate::app::context::PackQuery;
use crate::root::Root;

/// A result that has `data` both as JSON and as text.
pub fn structured(data: impl Serialize) -> CallToolResult {
    CallToolResult::structured(json!(data))
}

pub fn serve(root: &Root, agent: &AgentName, call: BriefCall) -> Result<CallToolResult> {
    let reach = if matches!(call, BriefCall::Agenda { .. }) { NoteFilter::All } else { NoteFilter::Work };
    with_access(root, agent, reach, |access| match call {
        BriefCall::Boot {} => Ok(CallToolResult::success(vec![ContentBlock::text(access.boot())])),
        BriefCall::Status {} => Ok(structured(access.status())),
        BriefCall::Agenda { all } => Ok(structured(access.agenda(all))),
        BriefCall::Explain { id } => access.explain(&id).map(structured),
        BriefCall::Context { query, budget, from } => {
            let budget = budget.unwrap_or(pack::USUAL_TOKENS);
            let pack = access.context(&PackQuery { query: &query, budget, from: &from })?;
            // A client may show its model either form, and only the text has the labels, so put the text in both.
            let mut data = json!(pack.record);
            data["text"] = json!(pack.text);
            let mut result = structured(data);
            result.content = vec![ContentBlock::text(pack.text)];
            Ok(result)
        }
        BriefCall::Remember(arguments) => access.remember(&arguments).map(structured),
        BriefCall::Propose { id, text, folder } => access.propose(&id, &text, folder.as_deref()).map(structured),
    })
}
