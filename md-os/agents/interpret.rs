//! Asks a model which intent a `#mdos` item means, where no phrase fits it. The answer is a proposal, for the gate to hold.

use std::collections::BTreeSet;
use std::io;

use jiff::SignedDuration;
use mdos_connectors::built_in::{Question, Turn};
use mdos_ledger::event::{Amount, Event, Interpreted, Reading};
use mdos_ledger::text::clip;
use mdos_ledger::{AgentName, Digest};
use mdos_workspace::agenda::Item;
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::intent::Intent;
use mdos_workspace::labelled::{Part, labelled};
use mdos_workspace::policy::{Capability, Reader, Request};
use mdos_workspace::scan::Workspace;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::conversation::{self, Opening, Setup};
use super::tools::{describe, given, runnable};
use crate::cycle::Cycle;
use crate::halt;

/// The jobs of a cycle wait for these.
const MAX_AT_ONCE: usize = 5;
const TIME_MS: u64 = 120_000;
const MAX_CANDIDATES: usize = 100;
/// After a failure the model is left alone for this long, and then twice as long each time.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Deserialize)]
struct Choice {
    intent: Option<String>,
    #[serde(default)]
    params: Json,
}

pub fn interpret(cycle: &Cycle<'_>, agent: &AgentName) -> io::Result<()> {
    let (setting, workspace, mut phrases, mut asked) = (cycle.setting, cycle.look(), BTreeSet::new(), 0);
    let riddles = workspace.agenda.riddles.iter().filter(|item| item.status == ' ' && !setting.is_settling(&item.note));
    let (layout, today) = (&setting.root.layout, setting.clock.expiry().1);
    let caller = |item: &Item| Reader::intent(&item.note, &workspace.policy, layout, today);
    let authority = workspace.agents.authority(agent, today).ok();
    let reader = authority.map(|authority| Reader::agent(&authority, &workspace.policy, layout, today));
    // Of the lines with one phrase, one that can be resolved speaks for all.
    let mut riddles: Vec<_> = riddles.collect();
    riddles.sort_by_cached_key(|item| {
        runnable(&workspace, &caller(item)).next().is_none()
            || reader.as_ref().is_none_or(|reader| !reader.sees(&item.note))
    });
    for item in riddles.into_iter().filter(|item| phrases.insert(&item.fields.phrase)) {
        let caller = caller(item);
        let candidates: Vec<_> = runnable(&workspace, &caller).take(MAX_CANDIDATES).collect();
        let offer = Digest::of_json(&candidates.iter().map(|intent| (&intent.id, intent.digest)).collect::<Vec<_>>());
        let known = cycle.recorder().state.readings.get(&item.fields.phrase).cloned();
        let rests = known.as_ref().is_some_and(|known| {
            let pause = PATIENCE.saturating_mul(1 << known.failures.saturating_sub(1).min(20));
            known.answered.contains(&offer)
                || matches!(known.reading, Reading::Failed { .. })
                    && setting.clock.now().duration_since(known.at) < pause
        });
        if rests || asked == MAX_AT_ONCE || halt::is_asked() || !workspace.policy.faults.is_empty() {
            continue;
        }
        let reading = read(cycle, &workspace, agent, item, &candidates)?;
        asked = match reading {
            // The next item would only wait for the same server.
            Reading::Failed { .. } => MAX_AT_ONCE,
            Reading::Refused { .. } if known.is_some_and(|known| known.reading == reading) => continue,
            Reading::Refused { .. } => asked,
            _ => asked + 1,
        };
        let (note, phrase) = (item.note.clone(), item.fields.phrase.clone());
        cycle.recorder().note(Event::Interpreted(Interpreted { note, phrase, offer, reading }))?;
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
    let (layout, today) = (&cycle.setting.root.layout, cycle.setting.clock.expiry().1);
    let admitted = super::authority(&workspace.agents, &cycle.recorder().state, agent, today).and_then(|authority| {
        let reader = Reader::agent(&authority, &workspace.policy, layout, today);
        reader.demand(&Request::new(Capability::Input, &item.note, false))?;
        reader
            .sees(&item.note)
            .then_some((authority, reader))
            .ok_or_else(|| format!("`{agent}` may not see where the note leads"))
    });
    let (authority, reader) = match admitted {
        _ if candidates.is_empty() => {
            return Ok(Reading::None { reason: "no row lets its note run any intent".into() });
        }
        _ if !workspace.agents.knows(agent) => {
            return Ok(Reading::Refused {
                reason: format!("`resolve_items` names `{agent}`, which has no descriptor"),
            });
        }
        Ok(admitted) => admitted,
        Err(reason) => return Ok(Reading::Refused { reason }),
    };
    let bounds = Budget([(Limit::Time, Amount::whole(TIME_MS))].into());
    let opening = Opening { agent, text: &item.fields.phrase, model: None, bounds, parent: None };
    let setup = Setup {
        context: None,
        tools: candidates.iter().map(|intent| intent.id.to_string()).collect(),
        is_whole_session: false,
    };
    let question = question(item, candidates, &reader, authority.own().map(|own| own.text.clone()));
    let held = conversation::hold((cycle, workspace), &authority, &opening, setup, |line, _, _| {
        Ok(line.say(&question).map(|said| said.text))
    })?;
    Ok(match held.map(|held| (held.reply.reason, held.reply.text)) {
        Err(reason) => Reading::Refused { reason },
        Ok((Some(reason), _)) => Reading::Failed { reason: clip(&reason, 300) },
        Ok((None, text)) => {
            choice(&text, candidates).unwrap_or_else(|reason| Reading::None { reason: clip(&reason, 300) })
        }
    })
}

fn question(item: &Item, candidates: &[&Intent], reader: &Reader<'_>, system: Option<String>) -> Question {
    let (mut parts, mut forms) = (vec![Part::new("value", "task", &item.fields.phrase)], Vec::new());
    for intent in candidates {
        let tool = describe(intent, reader);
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
    let (properties, required) =
        (json!({"intent": {"type": "string", "enum": ids}, "params": params}), ["intent", "params"]);
    let schema =
        Some(json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}));
    Question { system, turns: vec![Turn::User(format!("{}\n{order}", labelled(&parts)))], schema, tools: Vec::new() }
}

fn choice(text: &str, candidates: &[&Intent]) -> Result<Reading, String> {
    let object =
        text.find('{').and_then(|start| serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?.ok());
    let Choice { intent, params } = object.ok_or("the model's answer is not the JSON that was asked for")?;
    let chosen = candidates.iter().find(|candidate| Some(candidate.id.as_str()) == intent.as_deref());
    let chosen = chosen.ok_or("the model finds no intent that fits")?;
    // One schema has the parameters of all the candidates.
    let (mut params, names) = (given(&params)?, chosen.contract.params.names());
    params.retain(|name, _| names.contains(&name.as_str()));
    chosen.contract.params.bind(&params).map_err(|cause| format!("the model chose `{}`, but {cause}", chosen.id))?;
    Ok(Reading::Chosen { intent: chosen.id.clone(), params })
}
