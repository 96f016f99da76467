//! `mdos ask` and `mdos context`

use std::io::Read;

use anyhow::Result;
use mdos_ledger::AgentName;
use mdos_ledger::event::{Amount, WorkState};
use mdos_ledger::text::clip;
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::pack::Pack;
use mdos_workspace::policy::NotAllowed;
use serde_json::{Value as Json, json};

use super::args;
use crate::agents::{Answer, Prompt};
use crate::app;
use crate::app::context::PackQuery;
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::{Root, usage};

/// The size limit of a message, which is stored in the ledger.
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

pub fn ask(root: &Root, asked: &args::agents::Ask, json: bool) -> Result<Exit> {
    let text = message(&asked.text)?;
    let bounds = [
        (Limit::Calls, asked.calls),
        (Limit::Tokens, asked.tokens),
        (Limit::Time, asked.time.map(|time| time.as_millis() as u64)),
    ];
    let bounds = Budget(bounds.into_iter().filter_map(|(limit, most)| Some((limit, Amount::whole(most?)))).collect());
    let history = asked.continues.then(|| app::ask::history(root, &asked.agent)).transpose()?;
    let prompt = Prompt {
        history: history.as_ref(),
        agent: &asked.agent,
        text: &text,
        model: asked.model.as_deref(),
        bounds,
        parent: None,
    };
    let answer = app::ask::ask(root, &prompt, asked.at.now)?;
    print(&answer, &text, json);
    Ok(Exit::trouble_if(answer.reply.state != WorkState::Done))
}

fn print(Answer { trace, reply, pack, remembered, may_remember, hidden_notes, .. }: &Answer, asked: &str, json: bool) {
    let hidden_notes = hidden_notes.as_ref().map(|why| describe_hidden_notes(&reply.agent, why));
    if json {
        let mut all = json!(reply);
        all["trace_id"] = json!(trace);
        all["context"] = pack_json(pack);
        all["remembered"] = json!(remembered);
        all["notes_hidden"] = json!(hidden_notes);
        return term::json(&all);
    }
    hidden_notes.inspect(|text| term::warn(text));
    reply.tool_calls.iter().for_each(|call| term::eprint(term::row(call.state, &call.name, 0, &call.reason)));
    match &reply.reason {
        Some(reason) => term::error(&format!("there is no answer: {reason}"), None),
        None => term::lines(&reply.text),
    }
    remembered.iter().for_each(|memo| {
        term::eprint(term::labelled(term::DIM, "remembered", memo.id.as_str(), 0, &clip(&memo.text, 200)))
    });
    if !may_remember && asked.to_lowercase().contains("remember") {
        term::warn(&format!("nothing is remembered, since no row allows `{}` memory `write`", reply.agent.source()));
    }
}

fn describe_hidden_notes(agent: &AgentName, why: &NotAllowed) -> String {
    let agent = agent.source();
    match why {
        NotAllowed::NoRow { has_parents, .. } => format!(
            "`{agent}` can read none of your notes, since it has no `input` row for them{}; add this to a table under \
             policies/, or name only some folders:\n| allow | `{agent}` | input | `**/*.md` |",
            if *has_parents { ", or one of its parents has none" } else { "" }
        ),
        _ => format!("`{agent}` can read none of your notes; for example, {why}"),
    }
}

pub fn context(root: &Root, asked: &args::agents::Context, json: bool) -> Result<Exit> {
    let subject = PackQuery { query: &asked.query.join(" "), budget: asked.budget, from: &asked.from };
    let pack = app::context::context(root, &subject, asked.agent.as_ref(), !asked.dry_run, asked.at.now)?;
    if json {
        term::json(&pack_json(&pack));
    } else {
        term::lines(&pack.text);
        if pack.texts.is_empty() && pack.left_out.is_empty() {
            term::eprint("Nothing matches, among the notes and memory that the policy lets this reader see.");
        }
    }
    Ok(Exit::Success)
}

fn pack_json(pack: &Pack) -> Json {
    let mut all = json!(pack.record);
    for (index, text) in pack.texts.iter().enumerate() {
        all["parts"][index]["text"] = json!(text);
    }
    all["text"] = json!(pack.text);
    all["omitted"] = json!(pack.left_out);
    all["withheld"] = json!(pack.withheld.files);
    all["memory_withheld"] = json!(pack.withheld.memory);
    all
}
