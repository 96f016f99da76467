//! `mdos ask`

use std::io::Read;

use anyhow::{Result, anyhow};
use mdos_ledger::event::{Amount, WorkState};
use mdos_ledger::text::clip;
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::models;
use serde_json::json;

use super::run_once::report_setbacks;
use super::wait_for_lock;
use crate::agents::{self, Answered, Opening};
use crate::cli::agents::Ask;
use crate::cycle::{self, Setting};
use crate::exit::{Exit, usage};
use crate::root::Root;
use crate::{halt, term};

/// It goes into the ledger.
const MAX_BYTES: u64 = 256 << 10;

fn message(words: &[String]) -> Result<String> {
    let mut bytes = words.join(" ").into_bytes();
    if words == ["-"] {
        bytes.clear();
        std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    }
    let text = mdos_workspace::document::text(&bytes)
        .filter(|text| bytes.len() as u64 <= MAX_BYTES && !text.trim().is_empty());
    text.map(|text| text.trim().to_owned())
        .ok_or_else(|| usage("a message is text, of 1 byte to 256 KiB", "keep more in a note"))
}

pub fn ask(root: &Root, asked: &Ask, json: bool) -> Result<Exit> {
    let text = message(&asked.text)?;
    if root.settings.models.is_empty() || asked.model.is_some() {
        models::choose(&root.settings.models, asked.model.as_deref()).map_err(|(cause, fix)| usage(cause, fix))?;
    }
    let bounds = [
        (Limit::Calls, asked.calls),
        (Limit::Tokens, asked.tokens),
        (Limit::Time, asked.time.map(|time| time.as_millis() as u64)),
    ];
    let bounds = Budget(bounds.into_iter().filter_map(|(limit, most)| Some((limit, Amount::whole(most?)))).collect());
    let opening = Opening { agent: &asked.agent, text: &text, model: asked.model.as_deref(), bounds, parent: None };
    let (lock, setting) = (wait_for_lock(root)?, Setting::new(root, asked.at.now, None));
    halt::listen(|| ())?;
    let (answered, summary) = cycle::attend(&setting, &lock, |cycle| Ok(agents::ask(cycle, &opening)?))?;
    // No later cycle will tell these, since the ledger has them now.
    for outcome in summary.outcomes.iter().filter(|outcome| outcome.needs_person) {
        term::complain(term::row(outcome.state, &outcome.subject.to_string(), 0, &outcome.reason));
    }
    report_setbacks(&summary);
    let answered =
        answered.map_err(|reason| anyhow!("no model was called for `{}`: {reason}", asked.agent.source()))?;
    print(&answered, &text, json);
    Ok(Exit::trouble_if(answered.reply.state != WorkState::Done))
}

fn print(Answered { trace, reply, pack, remembered, may_remember, .. }: &Answered, asked: &str, json: bool) {
    if json {
        let mut all = json!(reply);
        (all["trace_id"], all["context"], all["remembered"]) =
            (json!(trace), super::context::as_json(pack), json!(remembered));
        return term::json(&all);
    }
    reply.tool_calls.iter().for_each(|call| term::complain(term::row(call.state, &call.name, 0, &call.reason)));
    match &reply.reason {
        Some(reason) => term::error(&format!("there is no answer: {reason}"), None),
        None => term::lines(&reply.text),
    }
    remembered.iter().for_each(|memo| {
        term::complain(term::labelled(term::DIM, "remembered", memo.id.as_str(), 0, &clip(&memo.text, 200)))
    });
    if !may_remember && asked.to_lowercase().contains("remember") {
        term::warn(&format!("nothing is remembered, since no row allows `{}` memory `write`", reply.agent.source()));
    }
}
