//! What every conversation with a model shares: ask the gate, record `user.message`, talk, and record `agent.reply`.

use std::io;

use mdos_connectors::built_in::Connector;
use mdos_connectors::built_in::llm::Llm;
use mdos_connectors::supervisor::Supervisors;
use mdos_decide::plan::Due;
use mdos_ledger::event::{Asked, Event, Packed, Replied, ToolCall, WorkState};
use mdos_ledger::{AgentName, Code, IntentId, OperationId};
use mdos_workspace::agents::Authority;
use mdos_workspace::budget::Budget;
use mdos_workspace::built_in::BuiltIn;
use mdos_workspace::glob::{Glob, escape};
use mdos_workspace::intent::{Contract, Intent};
use mdos_workspace::models;

use super::History;
use super::session::{ModelError, ModelSession};
use crate::cycle::Cycle;
use crate::root::{Root, random};

pub struct Prompt<'a> {
    pub agent: &'a AgentName,
    pub text: &'a str,
    /// Overrides the agent's model.
    pub model: Option<&'a str>,
    /// An extra budget, which can only narrow what the descriptors allow.
    pub bounds: Budget,
    pub parent: Option<Parent>,
    pub history: Option<&'a History>,
}

/// The conversation that delegates.
pub struct Parent {
    pub trace: OperationId,
    pub uses_left: usize,
}

/// What `user.message` says beyond the prompt.
pub struct Setup {
    pub context: Option<Packed>,
    pub tools: Vec<String>,
    /// Whether the conversation is the session's whole purpose, and so uses the session's trace id.
    pub is_whole_session: bool,
}

pub struct Finished {
    pub trace: OperationId,
    pub reply: Replied,
    /// What the conversation spent, including its delegates.
    pub used: Budget,
}

/// The outer error is a ledger error, and ends the command.
pub type Recorded<T> = io::Result<Result<T, ModelError>>;

/// The intent that the gate judges: an `llm` call with the agent as its source and the persona as an input.
fn model_call(root: &Root, authority: &Authority<'_>, prompt: &Prompt<'_>) -> Result<Intent, ModelError> {
    let source = authority.name().source();
    let name = prompt.model.or_else(|| authority.descriptors.iter().find_map(|descriptor| descriptor.model.as_deref()));
    let model = models::choose(&root.settings.models, name).map_err(ModelError::NoModel)?;
    let mut contract = Contract::new(Llm::NAME, "");
    contract.budget = authority.budget(&prompt.bounds);
    if let Some(persona) = authority.own().and_then(|own| own.persona.as_ref()) {
        let glob = Glob::new(&escape(persona.as_str())).ok().filter(|_| root.layout.workspace.join(persona).is_file());
        contract.inputs.include.push(glob.ok_or_else(|| ModelError::PersonaMissing(persona.clone()))?);
    }
    let mut llm: Box<dyn BuiltIn> = Box::new(Llm::new(model.clone()));
    let manifest = llm.full_manifest(&contract.needs).map_err(|error| ModelError::Failed(error.to_string()))?;
    Ok(Intent::new(IntentId::nearest(source.as_str()), source, contract, manifest, Some(llm)))
}

/// `talk` returns the text of the answer. An inner error from this function means that no model was called, and nothing
/// was recorded.
pub fn run(
    cycle: &Cycle<'_>,
    authority: &Authority<'_>,
    prompt: &Prompt<'_>,
    setup: Setup,
    talk: impl FnOnce(&mut ModelSession<'_>, &OperationId, &mut Vec<ToolCall>) -> Recorded<String>,
) -> Recorded<Finished> {
    let intent = match model_call(cycle.context.root, authority, prompt) {
        Ok(intent) => intent,
        Err(error) => return Ok(Err(error)),
    };
    let model = intent.profile().model.map(|model| model.model.clone()).unwrap_or_default();
    let due = Due::conversation(intent, prompt.agent, random()?.into(), &cycle.context.clock.local());
    let mut supervisors = Supervisors::default();
    let mut session = match ModelSession::open(cycle, &due, prompt.agent, &mut supervisors) {
        Ok(session) => session,
        Err(error) => return Ok(Err(error)),
    };
    let trace = if setup.is_whole_session { cycle.recorder().trace()? } else { due.operation.clone() };
    let asked = Asked {
        agent: prompt.agent.clone(),
        text: prompt.text.to_owned(),
        model,
        descriptors: authority.descriptors.iter().map(|descriptor| descriptor.file.clone()).collect(),
        persona: session.personas(),
        context: setup.context,
        tools: setup.tools,
        parent: prompt.parent.as_ref().map(|parent| parent.trace.clone()),
        continues: prompt.history.map(|history| history.latest.clone()),
        allowed_by: session.allowed_by.clone(),
        reserved: session.allowance.reserved.clone(),
    };
    // No promise rests on this sync, but a power cut should not hide from the day's total what a model was paid.
    cycle.record_durably(&trace, Event::Asked(Box::new(asked)))?;

    let mut tool_calls = Vec::new();
    let answer = talk(&mut session, &trace, &mut tool_calls)?;
    let failure = answer.as_ref().err().map(ModelError::reason);
    let reply = Replied {
        agent: prompt.agent.clone(),
        state: if answer.is_ok() { WorkState::Done } else { WorkState::Failed },
        text: answer.unwrap_or_default(),
        code: failure.as_ref().map_or(Code::Answered, |reason| reason.code),
        reason: failure.map(|reason| reason.text),
        tool_calls,
        run: session.close(),
    };
    cycle.recorder().record([(trace.clone(), Event::Replied(reply.clone()))])?;
    Ok(Ok(Finished { trace, reply, used: session.used() }))
}
