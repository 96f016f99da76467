//! The tools of a conversation. Offering a tool grants nothing: every use is checked against the policy.

use std::io;

use jiff::civil::Date;
use mdos_connectors::built_in::{Tool, ToolUse};
use mdos_decide::gate::agent_authority;
use mdos_decide::plan;
use mdos_ledger::event::{Access, Amount, Memo, ToolCall, When, WorkState};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::text::clip;
use mdos_ledger::{AgentName, Code, Digest, IntentId, OperationId, Reason};
use mdos_workspace::agenda::Given;
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::Intent;
use mdos_workspace::labelled::{Part, labelled};
use mdos_workspace::memory::{Draft, MAX_AT_ONCE};
use mdos_workspace::policy::{Capability, NotAllowed, PolicyRequest, Reader};
use mdos_workspace::scan::Workspace;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::conversation::Parent;
use super::lookups::{self, Found, LookupError, Lookups};
use super::session::ModelSession;
use super::{BadCall, Prompt, VisibilityFilter};
use crate::cycle::Cycle;
use crate::root::random;

/// Model APIs accept at most 128 tools.
const MAX_INTENTS: usize = 120;
const MAX_RECORDED_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub enum ToolKind {
    Run(IntentId),
    Remember,
    Delegate,
    Lookup,
}

pub struct Toolbox {
    pub tools: Vec<(Tool, ToolKind)>,
}

/// What the tools of one conversation work with.
pub struct ToolHandler<'a> {
    pub cycle: &'a Cycle<'a>,
    pub agent: &'a AgentName,
    pub trace: &'a OperationId,
    pub toolbox: &'a Toolbox,
    /// The memos from `remember`. They are kept only if the conversation ends with an answer.
    pub memos: &'a mut Vec<Memo>,
    /// How many more tool calls the agent and its delegates may make.
    pub uses_left: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Delegation {
    agent: AgentName,
    task: String,
    tokens: Option<u64>,
    calls: Option<u64>,
}

/// The result of one tool call.
struct ToolResult {
    operation: Option<OperationId>,
    state: WorkState,
    reason: Reason,
    /// What the model is told in place of `reason`.
    told: Option<String>,
    parts: Vec<Part>,
}

/// The intents that `reader` may run and can call without a file.
pub fn runnable_intents<'a>(workspace: &'a Workspace, reader: &'a Reader<'_>) -> impl Iterator<Item = &'a Intent> {
    let intents = workspace.intents.values().map(|intent| &**intent);
    intents.filter(|intent| intent.enabled && intent.contract.timing.when != When::Each && reader.may_run(&intent.id))
}

/// An intent as a tool. Its description and parameter details are omitted if a row hides its file from `reader`.
pub fn as_tool(intent: &Intent, reader: &Reader<'_>) -> Tool {
    let id = intent.id.as_str();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let is_reserved = matches!(id, "remember" | "delegate") || lookups::NAMES.contains(&id);
    let name = match id.len() <= 64 && id.chars().all(is_plain) && !is_reserved {
        true => id.to_owned(),
        false => {
            format!("{}_{}", id.chars().filter(|c| is_plain(*c)).take(40).collect::<String>(), Digest::of(id).short())
        }
    };
    let mut prose = intent.contract.text.as_str();
    let mut schema = intent.contract.params.schema();
    if reader.is_kept_from(&intent.source) {
        prose = "";
        let forms = schema["properties"].as_object_mut().into_iter().flat_map(|forms| forms.values_mut());
        forms.for_each(|form| *form = json!({"type": form["type"]}));
    }
    Tool { name, description: format!("Runs `{id}`. {}", clip(prose, 600)).trim_end().to_owned(), schema }
}

/// Converts JSON arguments to the strings that a person would have typed.
pub fn params_from_json(arguments: &Json) -> Result<Given, BadCall> {
    let typed = |(name, value): (&String, &Json)| match value {
        Json::Null => None,
        Json::String(text) => Some(Ok((name.clone(), text.clone()))),
        Json::Bool(_) | Json::Number(_) => Some(Ok((name.clone(), value.to_string()))),
        _ => Some(Err(BadCall::NotAValue(name.clone()))),
    };
    match arguments {
        Json::Null => Ok(Given::new()),
        Json::Object(members) => members.iter().filter_map(typed).collect(),
        _ => Err(BadCall::NotAnObject),
    }
}

impl Toolbox {
    pub fn of(workspace: &Workspace, reader: &Reader<'_>, agent: &AgentName, today: Date, sees_files: bool) -> Self {
        let intents = runnable_intents(workspace, reader).take(MAX_INTENTS);
        let mut tools: Vec<_> =
            intents.map(|intent| (as_tool(intent, reader), ToolKind::Run(intent.id.clone()))).collect();
        if sees_files {
            tools.extend(lookups::tools().map(|tool| (tool, ToolKind::Lookup)));
        }
        if reader.may_use_memory(Access::Write) {
            let description = "Keeps one fact for later conversations.".to_owned();
            tools.push((Tool { name: "remember".into(), description, schema: Draft::schema() }, ToolKind::Remember));
        }
        let children = workspace.agents.descriptors().filter(|child| child.parent.as_ref() == Some(agent));
        let children: Vec<_> = children
            .filter(|child| workspace.agents.authority(&child.name, today).is_ok())
            .map(|child| &child.name)
            .collect();
        if !children.is_empty() {
            let text = json!({"type": "string"});
            let most = json!({"type": "integer", "description": "The most that it may spend"});
            let properties =
                json!({"agent": {"type": "string", "enum": children}, "task": text, "tokens": most, "calls": most});
            let schema = json!({"type": "object", "properties": properties, "required": ["agent", "task"]});
            let description =
                "Hands a task to another agent, which can do no more than you, and gives its answer.".to_owned();
            tools.push((Tool { name: "delegate".into(), description, schema }, ToolKind::Delegate));
        }
        Self { tools }
    }
}

impl ToolResult {
    fn bare(state: WorkState, code: Code, reason: impl ToString) -> Self {
        Self { operation: None, state, reason: Reason::new(code, reason), told: None, parts: Vec::new() }
    }
}

impl ToolHandler<'_> {
    /// Runs one tool call. Returns its record for the ledger, and the text for the model.
    pub fn use_tool(&mut self, used: &ToolUse, session: &mut ModelSession<'_>) -> io::Result<(ToolCall, String)> {
        let context = self.cycle.context;
        let workspace = self.cycle.read_workspace();
        let today = context.clock.expiry().day;
        let offered = self.toolbox.tools.iter().find(|(tool, _)| tool.name == used.name);
        // An intent that was not offered goes to the gate too, so that the ledger has the attempt and its denial.
        let unoffered = || match workspace.intents.keys().find(|id| id.as_str() == used.name) {
            Some(id) => Some(ToolKind::Run(id.clone())),
            None => (used.name == "remember").then_some(ToolKind::Remember),
        };
        let authority = agent_authority(&workspace.agents, &self.cycle.recorder().state, self.agent, today);
        let reader =
            authority.map(|authority| Reader::agent(&authority, &workspace.policy, &context.root.layout, today));
        let ToolResult { operation, state, reason, told, mut parts } =
            match (offered.map(|(_, kind)| kind.clone()).or_else(unoffered), reader) {
                (_, Err(error)) => ToolResult::bare(WorkState::Denied, Code::AgentCannotAct, error),
                (None, _) => ToolResult::bare(WorkState::Invalid, Code::BadValues, "there is no such tool"),
                (Some(ToolKind::Run(id)), Ok(reader)) => self.run(&id, &used.arguments, &workspace, &reader)?,
                (Some(ToolKind::Remember), Ok(reader)) => self.remember(&used.arguments, &reader),
                (Some(ToolKind::Lookup), Ok(reader)) => self.look_up(used, &reader),
                (Some(ToolKind::Delegate), _) => self.delegate(&used.arguments, &workspace, session)?,
            };
        let result = json!({"state": state, "reason": told.as_ref().unwrap_or(&reason.text), "operation": operation});
        parts.insert(0, Part::new("value", "result", result));
        let text = used.arguments.to_string();
        let arguments = if text.len() > MAX_RECORDED_BYTES {
            clip(&text, MAX_RECORDED_BYTES).into()
        } else {
            used.arguments.clone()
        };
        Ok((
            ToolCall {
                name: clip(&used.name, 100),
                arguments,
                operation,
                state,
                reason: reason.text,
                code: reason.code,
            },
            labelled(&parts),
        ))
    }

    fn run(
        &self,
        id: &IntentId,
        arguments: &Json,
        workspace: &Workspace,
        reader: &Reader<'_>,
    ) -> io::Result<ToolResult> {
        let params = match super::bind_params(workspace, reader, id, arguments) {
            Ok(params) => params,
            Err(error) => return Ok(ToolResult::bare(WorkState::Invalid, Code::BadValues, error)),
        };
        let operation = random()?.into();
        let occasion = Occasion { params, agent: Some(self.agent.clone()), ..Cause::Request.into() };
        self.cycle.recorder().record([plan::requested(&operation, id, occasion)])?;
        self.cycle.run_only(&operation)?;
        let recorder = self.cycle.recorder();
        let Some(ended) = recorder.state.recent_operation(&operation) else {
            return Ok(ToolResult {
                operation: Some(operation),
                ..ToolResult::bare(WorkState::Waiting, Code::Running, "it has not ended")
            });
        };
        let filter = VisibilityFilter::new(reader, workspace, self.cycle.context.pack_sources(&recorder.state));
        let outputs =
            filter.outputs(ended).into_iter().filter_map(|output| Some(Part::new("output", output.path, output.text?)));
        let reason = Reason::new(ended.code(), ended.reason());
        let told = Some(filter.reason(Some(ended), reason.clone()).text);
        Ok(ToolResult { operation: Some(operation), state: ended.state(), reason, told, parts: outputs.collect() })
    }

    fn look_up(&self, used: &ToolUse, reader: &Reader<'_>) -> ToolResult {
        let context = self.cycle.context;
        let recorder = self.cycle.recorder();
        let lookups =
            Lookups { sources: context.pack_sources(&recorder.state), reader, today: context.clock.local().date() };
        match lookups.run(&used.name, &used.arguments) {
            Ok(Found { summary, parts }) => {
                ToolResult { parts, ..ToolResult::bare(WorkState::Done, Code::Answered, summary) }
            }
            Err(LookupError::NotAllowed(error)) => ToolResult::bare(WorkState::Denied, denial_code(&error), error),
            Err(error) => ToolResult::bare(WorkState::Invalid, Code::BadValues, error),
        }
    }

    fn remember(&mut self, arguments: &Json, reader: &Reader<'_>) -> ToolResult {
        if let Err(error) = reader.require(&PolicyRequest::new(Capability::Memory, Access::Write, false)) {
            return ToolResult::bare(WorkState::Denied, denial_code(&error), error);
        }
        match super::memo(self.agent, arguments, &self.cycle.context.clock) {
            Ok(_) if self.memos.len() >= MAX_AT_ONCE => {
                ToolResult::bare(WorkState::Invalid, Code::MemoryRefused, "that is too much for one conversation")
            }
            Ok(memo) => {
                self.memos.push(memo);
                ToolResult::bare(WorkState::Done, Code::Answered, "it is kept if the conversation ends with an answer")
            }
            Err(error) => ToolResult::bare(WorkState::Invalid, Code::MemoryRefused, error),
        }
    }

    fn delegate(
        &mut self,
        arguments: &Json,
        workspace: &Workspace,
        session: &mut ModelSession<'_>,
    ) -> io::Result<ToolResult> {
        let (Delegation { agent, task, tokens, calls }, mut bounds) =
            match (Delegation::deserialize(arguments), session.left()) {
                (Ok(delegation), Ok(left)) => (delegation, left),
                (Err(error), _) => return Ok(ToolResult::bare(WorkState::Invalid, Code::BadValues, error)),
                (_, Err(error)) => return Ok(ToolResult::bare(WorkState::Waiting, error.reason().code, error)),
            };
        if !workspace.agents.descriptors().any(|child| child.name == agent && child.parent.as_ref() == Some(self.agent))
        {
            return Ok(ToolResult::bare(
                WorkState::Denied,
                Code::AgentCannotAct,
                format!("`{agent}` does not have `{}` for its `parent`", self.agent),
            ));
        }
        for (limit, most) in [(Limit::Tokens, tokens), (Limit::Calls, calls)] {
            most.into_iter().for_each(|most| bounds.narrow(limit, Amount::whole(most)));
        }
        let parent = Some(Parent { trace: self.trace.clone(), uses_left: self.uses_left });
        Ok(
            match super::ask(
                self.cycle,
                &Prompt { agent: &agent, text: &task, model: None, bounds, parent, history: None },
            )? {
                Ok(super::Answer { trace, reply, remembered, used, uses, .. }) => {
                    session.charge(&used);
                    self.uses_left -= uses;
                    self.memos.extend(remembered);
                    let calls = reply.tool_calls.iter().map(|call| format!("; `{}` is {}", call.name, call.state));
                    let reason = reply.reason.unwrap_or("it has answered".into()) + &calls.collect::<String>();
                    ToolResult {
                        operation: Some(trace),
                        parts: vec![Part::new("answer", &agent, reply.text)],
                        ..ToolResult::bare(reply.state, reply.code, reason)
                    }
                }
                Err(error) => ToolResult::bare(WorkState::Denied, error.reason().code, error),
            },
        )
    }
}

fn denial_code(error: &NotAllowed) -> Code {
    match error {
        NotAllowed::PolicyUnreadable => Code::PolicyUnreadable,
        NotAllowed::ByRow { .. } => Code::DeniedByRow,
        NotAllowed::NoRow { .. } => Code::NoPolicyRow,
    }
}
