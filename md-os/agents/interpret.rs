//! Asks a model which intent a `#mdos` item means, when no phrase matches it. The answer is only a proposal, which the
//! gate holds for approval.

use std::collections::BTreeSet;
use std::io;

use jiff::SignedDuration;
use mdos_connectors::built_in::{Question, Turn};
use mdos_decide::gate::agent_authority;
use mdos_ledger::event::{Amount, Event, Interpreted, Reading};
use mdos_ledger::text::clip;
use mdos_ledger::{AgentName, Digest, IntentId};
use mdos_workspace::agenda::Item;
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::intent::{BindError, Intent};
use mdos_workspace::labelled::{Part, labelled};
use mdos_workspace::policy::{Capability, PolicyRequest, Reader};
use mdos_workspace::scan::Workspace;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::conversation::{self, Setup};
use super::{BadCall, Prompt, as_tool, params_from_json, runnable_intents};
use crate::cycle::{Cycle, ItemInterpreter};
use crate::root::shutdown;

/// The most items to interpret in one cycle. The cycle's jobs wait until they are done.
const MAX_AT_ONCE: usize = 5;
const TIME_MS: u64 = 120_000;
const MAX_CANDIDATES: usize = 100;
/// The backoff after a model failure. It doubles with each further failure.
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

#[derive(Deserialize)]
struct Choice {
    intent: Option<String>,
    #[serde(default)]
    params: Json,
}

pub struct ModelItemInterpreter;

impl ItemInterpreter for ModelItemInterpreter {
    fn interpret(&self, cycle: &Cycle<'_>, agent: &AgentName) -> io::Result<()> {
        interpret(cycle, agent)
    }
}

/// Why a model's answer names no intent.
#[derive(Debug, thiserror::Error)]
enum NoChoice {
    #[error("the model's answer is not the JSON that was asked for")]
    NotJson,
    #[error("the model finds no intent that fits")]
    NoneFits,
    #[error(transparent)]
    BadCall(#[from] BadCall),
    #[error("the model chose `{0}`, but {1}")]
    BadParams(IntentId, BindError),
}

fn interpret(cycle: &Cycle<'_>, agent: &AgentName) -> io::Result<()> {
    let context = cycle.context;
    let workspace = cycle.read_workspace();
    let mut phrases = BTreeSet::new();
    let mut asked = 0;
    let unmatched =
        workspace.agenda.unmatched.iter().filter(|item| item.status == ' ' && !context.is_settling(&item.note));
    let layout = &context.root.layout;
    let today = context.clock.expiry().day;
    let caller = |item: &Item| Reader::intent(&item.note, &workspace.policy, layout, today);
    let authority = workspace.agents.authority(agent, today).ok();
    let reader = authority.map(|authority| Reader::agent(&authority, &workspace.policy, layout, today));
    // Each phrase is interpreted once, so put first the lines that can be resolved.
    let mut unmatched: Vec<_> = unmatched.collect();
    unmatched.sort_by_cached_key(|item| {
        runnable_intents(&workspace, &caller(item)).next().is_none()
            || reader.as_ref().is_none_or(|reader| !reader.sees(&item.note))
    });
    for item in unmatched.into_iter().filter(|item| phrases.insert(&item.fields.phrase)) {
        let caller = caller(item);
        let candidates: Vec<_> = runnable_intents(&workspace, &caller).take(MAX_CANDIDATES).collect();
        let offer = Digest::of_json(&candidates.iter().map(|intent| (&intent.id, intent.digest)).collect::<Vec<_>>());
        let known = cycle.recorder().state.readings.get(&item.fields.phrase).cloned();
        let is_skipped = known.as_ref().is_some_and(|known| {
            let pause = FIRST_BACKOFF.saturating_mul(1 << known.failures.saturating_sub(1).min(20));
            known.answered.contains(&offer)
                || matches!(known.reading, Reading::Failed { .. })
                    && context.clock.now().duration_since(known.at) < pause
        });
        if is_skipped || asked == MAX_AT_ONCE || shutdown::is_requested() || !workspace.policy.faults.is_empty() {
            continue;
        }
        let reading = read(cycle, &workspace, agent, item, &candidates)?;
        asked = match reading {
            // Stop asking in this cycle: the next item would only wait for the same server.
            Reading::Failed { .. } => MAX_AT_ONCE,
            Reading::Refused { .. } if known.is_some_and(|known| known.reading == reading) => continue,
            Reading::Refused { .. } => asked,
            _ => asked + 1,
        };
        let note = item.note.clone();
        let phrase = item.fields.phrase.clone();
        cycle.recorder().record_session_event(Event::Interpreted(Interpreted { note, phrase, offer, reading }))?;
    }
    Ok(())
}

fn read(
    cycle: &Cycle<'_>,
    workspace: &Workspace,
    agent: &AgentName,
    item: &Item,
    candidates: &[&Intent],
) -> io::Result<Reading> {
    let layout = &cycle.context.root.layout;
    let today = cycle.context.clock.expiry().day;
    if candidates.is_empty() {
        return Ok(Reading::None {
            reason: "no policy row lets this note run any intent; add one with the capability `run`".into(),
        });
    }
    let refused = |cause: &dyn std::fmt::Display| Ok(Reading::Refused { reason: cause.to_string() });
    if !workspace.agents.knows(agent) {
        return refused(&format!("`resolve_items` names `{agent}`, which has no descriptor"));
    }
    let authority = match agent_authority(&workspace.agents, &cycle.recorder().state, agent, today) {
        Ok(authority) => authority,
        Err(error) => return refused(&error),
    };
    let reader = Reader::agent(&authority, &workspace.policy, layout, today);
    if let Err(error) = reader.require(&PolicyRequest::new(Capability::Input, &item.note, false)) {
        return refused(&error);
    } else if !reader.sees(&item.note) {
        return refused(&format!("`{agent}` may not see where the note leads"));
    }
    let bounds = Budget([(Limit::Time, Amount::whole(TIME_MS))].into());
    let prompt = Prompt { agent, text: &item.fields.phrase, model: None, bounds, parent: None, history: None };
    let setup = Setup {
        context: None,
        tools: candidates.iter().map(|intent| intent.id.to_string()).collect(),
        is_whole_session: false,
    };
    let mut question = question(item, candidates, &reader, authority.own().map(|own| own.text.clone()));
    let finished = conversation::run(cycle, &authority, &prompt, setup, |session, _, _| {
        Ok(session.send(&mut question).map(|said| said.text))
    })?;
    Ok(match finished.map(|finished| (finished.reply.reason, finished.reply.text)) {
        Err(error) => Reading::Refused { reason: error.to_string() },
        Ok((Some(reason), _)) => Reading::Failed { reason: clip(&reason, 300) },
        Ok((None, text)) => {
            choice(&text, candidates).unwrap_or_else(|error| Reading::None { reason: clip(&error.to_string(), 300) })
        }
    })
}

fn question(item: &Item, candidates: &[&Intent], reader: &Reader<'_>, system: Option<String>) -> Question {
    let mut parts = vec![Part::new("value", "task", &item.fields.phrase)];
    let mut forms = Vec::new();
    for intent in candidates {
        let tool = as_tool(intent, reader);
        parts.push(Part::new("intent", &intent.id, format!("{}\nIts parameters: {}", tool.description, tool.schema)));
        forms.extend(
            tool.schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, form)| (name.clone(), json!({"type": form["type"]}))),
        );
    }
    let ids: Vec<_> = candidates.iter().map(|intent| intent.id.as_str()).chain([""]).collect();
    let params =
        json!({"type": "object", "properties": forms.into_iter().collect::<Json>(), "additionalProperties": false});
    let order = r#"Which intent does the task, and with which parameters? If none does, its ID is "".
Answer with JSON alone: {"intent": ID, "params": {…}}"#;
    let properties = json!({"intent": {"type": "string", "enum": ids}, "params": params});
    let required = ["intent", "params"];
    let schema =
        Some(json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}));
    Question {
        system,
        turns: vec![Turn::User(format!("{}\n{order}", labelled(&parts)))],
        schema,
        ..Question::default()
    }
}

fn choice(text: &str, candidates: &[&Intent]) -> Result<Reading, NoChoice> {
    let object =
        text.find('{').and_then(|start| serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?.ok());
    let Choice { intent, params } = object.ok_or(NoChoice::NotJson)?;
    let chosen = candidates.iter().find(|candidate| Some(candidate.id.as_str()) == intent.as_deref());
    let chosen = chosen.ok_or(NoChoice::NoneFits)?;
    // The schema merges the parameters of all candidates, so drop those that the chosen intent lacks.
    let mut params = params_from_json(&params)?;
    let names = chosen.contract.params.names();
    params.retain(|name, _| names.contains(&name.as_str()));
    chosen.contract.params.bind(&params).map_err(|cause| NoChoice::BadParams(chosen.id.clone(), cause))?;
    Ok(Reading::Chosen { intent: chosen.id.clone(), params })
}
