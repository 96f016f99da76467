//! The tools of a conversation. To be offered one grants nothing: each use is judged as if it had not been.

use std::io;

use jiff::civil::Date;
use mdos_connectors::built_in::{Tool, ToolUse};
use mdos_ledger::event::{Access, Amount, Memo, ToolCall, When, WorkState};
use mdos_ledger::occasion::{Cause, Occasion};
use mdos_ledger::text::clip;
use mdos_ledger::{AgentName, Digest, IntentId, OperationId};
use mdos_workspace::agenda::Given;
use mdos_workspace::budget::Limit;
use mdos_workspace::intent::Intent;
use mdos_workspace::labelled::{Part, labelled};
use mdos_workspace::memory::{Draft, MAX_AT_ONCE};
use mdos_workspace::policy::{Capability, Reader, Request};
use mdos_workspace::scan::Workspace;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::conversation::Parent;
use super::{Discretion, Opening};
use crate::attempt::Line;
use crate::cycle::{Cycle, random};
use crate::plan;

/// The APIs take 128 at most.
const MAX_INTENTS: usize = 120;
const MAX_RECORDED_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub enum Kind {
    Run(IntentId),
    Remember,
    Delegate,
}

pub struct Toolbox {
    pub tools: Vec<(Tool, Kind)>,
}

/// What the tools of one conversation work with.
pub struct Bench<'a> {
    pub cycle: &'a Cycle<'a>,
    pub agent: &'a AgentName,
    pub trace: &'a OperationId,
    pub toolbox: &'a Toolbox,
    /// They count only if the conversation ends with an answer.
    pub memos: &'a mut Vec<Memo>,
    /// How many more tools it and its delegates may use.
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

/// What came of one use.
struct Used {
    operation: Option<OperationId>,
    state: WorkState,
    reason: String,
    /// What the model is told in place of `reason`.
    told: Option<String>,
    parts: Vec<Part>,
}

/// The intents that `reader` may run and can call without a file.
pub fn runnable<'a>(workspace: &'a Workspace, reader: &'a Reader<'_>) -> impl Iterator<Item = &'a Intent> {
    let intents = workspace.intents.values().map(|intent| &**intent);
    intents.filter(|intent| intent.enabled && intent.contract.timing.when != When::Each && reader.may_run(&intent.id))
}

/// An intent as a tool. Its words are left out if a row keeps its file from `reader`.
pub fn describe(intent: &Intent, reader: &Reader<'_>) -> Tool {
    let id = intent.id.as_str();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let name = match id.len() <= 64 && id.chars().all(is_plain) && !matches!(id, "remember" | "delegate") {
        true => id.to_owned(),
        false => {
            format!("{}_{}", id.chars().filter(|c| is_plain(*c)).take(40).collect::<String>(), Digest::of(id).short())
        }
    };
    let (mut prose, mut schema) = (intent.contract.text.as_str(), intent.contract.params.schema());
    if reader.is_kept_from(&intent.source) {
        prose = "";
        let forms = schema["properties"].as_object_mut().into_iter().flat_map(|forms| forms.values_mut());
        forms.for_each(|form| *form = json!({"type": form["type"]}));
    }
    Tool { name, description: format!("Runs `{id}`. {}", clip(prose, 600)).trim_end().to_owned(), schema }
}

/// Parameters as a person would have typed them.
pub fn given(arguments: &Json) -> Result<Given, String> {
    let typed = |(name, value): (&String, &Json)| match value {
        Json::Null => None,
        Json::String(text) => Some(Ok((name.clone(), text.clone()))),
        Json::Bool(_) | Json::Number(_) => Some(Ok((name.clone(), value.to_string()))),
        _ => Some(Err(format!("the parameter `{}` is not a single value", clip(name, 64)))),
    };
    match arguments {
        Json::Null => Ok(Given::new()),
        Json::Object(members) => members.iter().filter_map(typed).collect(),
        _ => Err("the parameters are not one JSON object".into()),
    }
}

impl Toolbox {
    pub fn of(workspace: &Workspace, reader: &Reader<'_>, agent: &AgentName, today: Date) -> Self {
        let intents = runnable(workspace, reader).take(MAX_INTENTS);
        let mut tools: Vec<_> =
            intents.map(|intent| (describe(intent, reader), Kind::Run(intent.id.clone()))).collect();
        if reader.may_use_memory(Access::Write) {
            let description = "Keeps one fact for later conversations.".to_owned();
            tools.push((Tool { name: "remember".into(), description, schema: Draft::schema() }, Kind::Remember));
        }
        let children = workspace.agents.descriptors().filter(|child| child.parent.as_ref() == Some(agent));
        let children: Vec<_> = children
            .filter(|child| workspace.agents.authority(&child.name, today).is_ok())
            .map(|child| &child.name)
            .collect();
        if !children.is_empty() {
            let (text, most) =
                (json!({"type": "string"}), json!({"type": "integer", "description": "The most that it may spend"}));
            let properties =
                json!({"agent": {"type": "string", "enum": children}, "task": text, "tokens": most, "calls": most});
            let schema = json!({"type": "object", "properties": properties, "required": ["agent", "task"]});
            let description =
                "Hands a task to another agent, which can do no more than you, and gives its answer.".to_owned();
            tools.push((Tool { name: "delegate".into(), description, schema }, Kind::Delegate));
        }
        Self { tools }
    }
}

impl Used {
    fn bare(state: WorkState, reason: impl Into<String>) -> Self {
        Self { operation: None, state, reason: reason.into(), told: None, parts: Vec::new() }
    }
}

impl Bench<'_> {
    /// The record of the use, and what the model is told.
    pub fn use_tool(&mut self, used: &ToolUse, line: &mut Line<'_>) -> io::Result<(ToolCall, String)> {
        let (setting, workspace) = (self.cycle.setting, self.cycle.look());
        let (today, offered) =
            (setting.clock.expiry().1, self.toolbox.tools.iter().find(|(tool, _)| tool.name == used.name));
        // An intent that was not offered goes to the gate too, so that the ledger has the attempt and its denial.
        let unoffered = || match workspace.intents.keys().find(|id| id.as_str() == used.name) {
            Some(id) => Some(Kind::Run(id.clone())),
            None => (used.name == "remember").then_some(Kind::Remember),
        };
        let authority = super::authority(&workspace.agents, &self.cycle.recorder().state, self.agent, today);
        let reader =
            authority.map(|authority| Reader::agent(&authority, &workspace.policy, &setting.root.layout, today));
        let Used { operation, state, reason, told, mut parts } =
            match (offered.map(|(_, kind)| kind.clone()).or_else(unoffered), reader) {
                (_, Err(reason)) => Used::bare(WorkState::Denied, reason),
                (None, _) => Used::bare(WorkState::Invalid, "there is no such tool"),
                (Some(Kind::Run(id)), Ok(reader)) => self.run(&id, &used.arguments, &workspace, &reader)?,
                (Some(Kind::Remember), Ok(reader)) => self.remember(&used.arguments, &reader),
                (Some(Kind::Delegate), _) => self.delegate(&used.arguments, &workspace, line)?,
            };
        let result = json!({"state": state, "reason": told.as_ref().unwrap_or(&reason), "operation": operation});
        parts.insert(0, Part::new("value", "result", result));
        let text = used.arguments.to_string();
        let arguments = if text.len() > MAX_RECORDED_BYTES {
            clip(&text, MAX_RECORDED_BYTES).into()
        } else {
            used.arguments.clone()
        };
        Ok((ToolCall { name: clip(&used.name, 100), arguments, operation, state, reason }, labelled(&parts)))
    }

    fn run(&self, id: &IntentId, arguments: &Json, workspace: &Workspace, reader: &Reader<'_>) -> io::Result<Used> {
        let params = match super::request(workspace, reader, id, arguments) {
            Ok(params) => params,
            Err(reason) => return Ok(Used::bare(WorkState::Invalid, reason)),
        };
        let (operation, occasion) =
            (random()?.into(), Occasion { params, agent: Some(self.agent.clone()), ..Cause::Request.into() });
        self.cycle.recorder().record([plan::requested(&operation, id, occasion)])?;
        self.cycle.run_only(&operation)?;
        let recorder = self.cycle.recorder();
        let Some(ended) = recorder.state.recent_operation(&operation) else {
            return Ok(Used { operation: Some(operation), ..Used::bare(WorkState::Waiting, "it has not ended") });
        };
        let discretion = Discretion::new(reader, workspace, self.cycle.setting.library(&recorder.state));
        let outputs = discretion
            .outputs(ended)
            .into_iter()
            .filter_map(|output| Some(Part::new("output", output.path, output.text?)));
        let (reason, told) = (ended.reason(), Some(discretion.reason(Some(ended), &ended.reason())));
        Ok(Used { operation: Some(operation), state: ended.state(), reason, told, parts: outputs.collect() })
    }

    fn remember(&mut self, arguments: &Json, reader: &Reader<'_>) -> Used {
        if let Err(reason) = reader.demand(&Request::new(Capability::Memory, Access::Write, false)) {
            return Used::bare(WorkState::Denied, reason);
        }
        match super::memo(self.agent, arguments, &self.cycle.setting.clock) {
            Ok(_) if self.memos.len() >= MAX_AT_ONCE => {
                Used::bare(WorkState::Invalid, "that is too much for one conversation")
            }
            Ok(memo) => {
                (
                    self.memos.push(memo),
                    Used::bare(WorkState::Done, "it is kept if the conversation ends with an answer"),
                )
                    .1
            }
            Err(reason) => Used::bare(WorkState::Invalid, reason),
        }
    }

    fn delegate(&mut self, arguments: &Json, workspace: &Workspace, line: &mut Line<'_>) -> io::Result<Used> {
        let (Delegation { agent, task, tokens, calls }, mut bounds) =
            match (Delegation::deserialize(arguments), line.left()) {
                (Ok(delegation), Ok(left)) => (delegation, left),
                (Err(error), _) => return Ok(Used::bare(WorkState::Invalid, error.to_string())),
                (_, Err(reason)) => return Ok(Used::bare(WorkState::Waiting, reason)),
            };
        if !workspace.agents.descriptors().any(|child| child.name == agent && child.parent.as_ref() == Some(self.agent))
        {
            return Ok(Used::bare(
                WorkState::Denied,
                format!("`{agent}` does not have `{}` for its `parent`", self.agent),
            ));
        }
        for (limit, most) in [(Limit::Tokens, tokens), (Limit::Calls, calls)] {
            most.into_iter().for_each(|most| bounds.narrow(limit, Amount::whole(most)));
        }
        let parent = Some(Parent { trace: self.trace.clone(), uses_left: self.uses_left });
        Ok(match super::ask(self.cycle, &Opening { agent: &agent, text: &task, model: None, bounds, parent })? {
            Ok(super::Answered { trace, reply, remembered, used, uses, .. }) => {
                line.charge(&used);
                self.uses_left -= uses;
                self.memos.extend(remembered);
                let calls = reply.tool_calls.iter().map(|call| format!("; `{}` is {}", call.name, call.state));
                let reason = reply.reason.unwrap_or("it has answered".into()) + &calls.collect::<String>();
                Used {
                    operation: Some(trace),
                    parts: vec![Part::new("answer", &agent, reply.text)],
                    ..Used::bare(reply.state, reason)
                }
            }
            Err(reason) => Used::bare(WorkState::Denied, reason),
        })
    }
}
