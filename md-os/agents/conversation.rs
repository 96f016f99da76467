//! The frame of any talk with a model: the gate, `user.message` before it, and `agent.reply` after it.

use std::io;

use mdos_ledger::event::{Asked, Event, Packed, Replied, ToolCall, WorkState};
use mdos_ledger::{AgentName, IntentId, OperationId};
use mdos_workspace::agents::Authority;
use mdos_workspace::budget::Budget;
use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::Intent;
use mdos_workspace::models;
use mdos_workspace::scan::Workspace;
use serde_json::json;

use crate::attempt::{self, Line};
use crate::cycle::{Cycle, random};
use crate::plan::Due;

pub struct Opening<'a> {
    pub agent: &'a AgentName,
    pub text: &'a str,
    /// In place of the agent's.
    pub model: Option<&'a str>,
    /// It can only narrow what the descriptors allow.
    pub bounds: Budget,
    pub parent: Option<Parent>,
}

/// The conversation that delegates.
pub struct Parent {
    pub trace: OperationId,
    pub uses_left: usize,
}

/// What `user.message` says beyond the opening.
pub struct Setup {
    pub context: Option<Packed>,
    pub tools: Vec<String>,
    /// It is what its session is for, and has that for its trace.
    pub is_whole_session: bool,
}

pub struct Held {
    pub trace: OperationId,
    pub reply: Replied,
    /// With what its delegates spent.
    pub used: Budget,
}

/// The text of the answer, or why there is none. The outer error is one of the ledger's.
pub type Spoken = io::Result<Result<String, String>>;

/// What the gate judges: a call of the model, with the agent for its source and the personas for its inputs.
fn as_intent(
    cycle: &Cycle<'_>,
    workspace: &Workspace,
    authority: &Authority<'_>,
    opening: &Opening<'_>,
) -> Result<(Intent, String), String> {
    let (root, source) = (cycle.setting.root, authority.name().source());
    let name =
        opening.model.or_else(|| authority.descriptors.iter().find_map(|descriptor| descriptor.model.as_deref()));
    let model = models::choose(&root.settings.models, name).map_err(|(cause, fix)| format!("{cause}; {fix}"))?;
    let keys = json!({"mdos": "intent", "id": "talk", "connector": "llm", "with": {"model": name}, "outputs": "reply"});
    let imagined =
        workspace.imagine((&root.layout, &root.settings), &|_| false, &source, &format!("---\n{keys}\n---\nTalk.\n"));
    let mut intent = imagined.map_err(|broken| broken.diagnostics[0].cause.clone())?;
    let (contract, persona) = (&mut intent.contract, authority.own().and_then(|own| own.persona.as_ref()));
    if let Some(path) = persona.filter(|path| !root.layout.workspace.join(path).is_file()) {
        return Err(format!("its persona `{path}` is not there; correct `persona` in its descriptor"));
    }
    contract.inputs.include.extend(persona.map(|path| Glob::new(&escape(path.as_str()))).transpose()?);
    (contract.outputs, contract.budget) = (Vec::new(), authority.budget(&opening.bounds));
    Ok((Intent { id: IntentId::nearest(source.as_str()), ..intent }, model.model.clone()))
}

/// The inner error says why no model was called, and nothing was recorded.
pub fn hold(
    (cycle, workspace): (&Cycle<'_>, &Workspace),
    authority: &Authority<'_>,
    opening: &Opening<'_>,
    setup: Setup,
    talk: impl FnOnce(&mut Line<'_>, &OperationId, &mut Vec<ToolCall>) -> Spoken,
) -> io::Result<Result<Held, String>> {
    let (intent, model) = match as_intent(cycle, workspace, authority, opening) {
        Ok(found) => found,
        Err(reason) => return Ok(Err(reason)),
    };
    let due = Due::talk(intent, opening.agent, random()?.into(), &cycle.setting.clock);
    let held = attempt::connect(cycle, &due, |line| {
        let trace = if setup.is_whole_session { cycle.recorder().trace()? } else { due.operation.clone() };
        let asked = Asked {
            agent: opening.agent.clone(),
            text: opening.text.to_owned(),
            model,
            descriptors: authority.descriptors.iter().map(|descriptor| descriptor.file.clone()).collect(),
            persona: line.personas(),
            context: setup.context,
            tools: setup.tools,
            parent: opening.parent.as_ref().map(|parent| parent.trace.clone()),
            allowed_by: line.allowed_by.clone(),
            reserved: line.allowance.reserved.clone(),
        };
        // No promise rests on this sync, but a power cut should not hide from the day's total what a model was paid.
        cycle.record_durably(&trace, Event::Asked(Box::new(asked)))?;
        let mut tool_calls = Vec::new();
        let (state, text, reason) = match talk(line, &trace, &mut tool_calls)? {
            Ok(text) => (WorkState::Done, text, None),
            Err(reason) => (WorkState::Failed, String::new(), Some(reason)),
        };
        let reply = Replied { agent: opening.agent.clone(), state, text, reason, tool_calls, run: line.hang_up() };
        cycle.recorder().record([(trace.clone(), Event::Replied(reply.clone()))])?;
        Ok(Held { trace, reply, used: line.used() })
    });
    held.map_or_else(|reason| Ok(Err(reason)), |held: io::Result<Held>| held.map(Ok))
}
