//! Asks an agent one question: builds the prompt from its persona and context, runs the conversation, and updates the
//! memory.

use mdos_connectors::built_in::{Question, Turn};
use mdos_decide::gate::agent_authority;
use mdos_ledger::event::{Access, Basis, Event, Memo, Remembered, Replied, ToolCall, WorkState};
use mdos_ledger::{OperationId, WorkPath};
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::memory::{Draft, Origin};
use mdos_workspace::pack::{self, Pack, PackRequest, PackSources};
use mdos_workspace::policy::{Capability, NotAllowed, PolicyRequest, Reader};

use super::Prompt;
use super::conversation::{self, Finished, Recorded, Setup};
use super::session::{ModelError, ModelSession};
use super::tools::{ToolHandler, Toolbox};
use super::written_call::tool_written_in;
use crate::cycle::Cycle;
use crate::root::shutdown;

/// The source of a memory entry that holds what a person said.
const SOURCE: &str = "ask";

pub struct Answer {
    pub trace: OperationId,
    pub reply: Replied,
    pub pack: Pack,
    pub remembered: Vec<Memo>,
    pub may_remember: bool,
    /// Set if there are notes, and policy lets the agent read none of them.
    pub hidden_notes: Option<NotAllowed>,
    /// `used` and `uses` include the agent's delegates.
    pub(super) used: Budget,
    pub(super) uses: usize,
}

/// The inner error says why no model was called.
pub fn ask(cycle: &Cycle<'_>, prompt: &Prompt<'_>) -> Recorded<Answer> {
    let context = cycle.context;
    let workspace = cycle.read_workspace();
    let today = cycle.context.clock.expiry().day;
    let authority = match agent_authority(&workspace.agents, &cycle.recorder().state, prompt.agent, today) {
        Ok(authority) => authority,
        Err(error) => return Ok(Err(error.into())),
    };
    let reader = Reader::agent(&authority, &workspace.policy, &context.root.layout, today);
    let persona = authority.own().and_then(|own| own.persona.as_ref());
    let from = pack::all_source_kinds();
    let omits = |path: &_| Some(path) == persona;
    let request = PackRequest {
        query: prompt.text,
        budget: pack::USUAL_TOKENS,
        from: &from,
        omits: &omits,
        is_conversation: true,
    };
    let recorder = cycle.recorder();
    let sources = context.pack_sources(&recorder.state);
    let pack = sources.pack(&reader, &request);
    let sees_files = sources.notes_and_artifacts().any(|(path, _)| !omits(&path) && reader.sees(&path));
    let hidden_notes = why_notes_are_hidden(&sources, &reader, persona);
    drop(recorder);
    let toolbox = Toolbox::of(&workspace, &reader, prompt.agent, today, sees_files);

    let time = context.clock.local().strftime("%A, %Y-%m-%d %H:%M").to_string();
    let own = authority.own().map(|own| format!("{}\n\n", own.text)).unwrap_or_default();
    let about_notes = match (&hidden_notes, sees_files) {
        (Some(_), _) => " Policy keeps all the user's notes from you. If a question needs them, say so.",
        (None, true) => " To answer about the user's notes, days or tasks, look them up with your tools first.",
        (None, false) => "",
    };
    let excerpts = if pack.record.parts.is_empty() { String::new() } else { format!("{}\n", pack.text) };
    let earlier = prompt.history.iter().flat_map(|history| &history.exchanges);
    let earlier = earlier.flat_map(|past| [Turn::User(past.message.clone()), Turn::answer(&past.answer)]);
    let question = Question {
        system: Some(format!("{own}It is {time}.{about_notes}").trim_start().to_owned()),
        turns: earlier.chain([Turn::User(excerpts + prompt.text)]).collect(),
        tools: toolbox.tools.iter().map(|(tool, _)| tool.clone()).collect(),
        ..Question::default()
    };
    let tools = question.tools.iter().map(|tool| tool.name.clone()).collect();
    let setup = Setup { context: Some(pack.record.clone()), tools, is_whole_session: prompt.parent.is_none() };
    let mut memos = Vec::new();
    let mut uses = 0;
    let finished = conversation::run(cycle, &authority, prompt, setup, |session, trace, calls| {
        let own = session.allowance.budget.whole(Limit::Calls).unwrap_or_default() as usize;
        let most = prompt.parent.as_ref().map_or(own, |parent| own.min(parent.uses_left));
        let mut handler =
            ToolHandler { cycle, agent: prompt.agent, trace, toolbox: &toolbox, memos: &mut memos, uses_left: most };
        let answer = talk(session, question, &mut handler, calls);
        uses = most - handler.uses_left;
        answer
    })?;
    let Finished { trace, reply, used } = match finished {
        Ok(finished) => finished,
        Err(error) => return Ok(Err(error)),
    };

    let may_remember = reader.may_use_memory(Access::Write);
    let origin = Origin { source: SOURCE, basis: Basis::Stated, now: context.clock.now(), zone: &context.clock.zone };
    let is_worth_keeping = may_remember && prompt.parent.is_none() && may_tell_a_fact(prompt.text);
    let said =
        is_worth_keeping.then(|| Draft { text: prompt.text.to_owned(), ..Draft::default() }.into_memo(origin).ok());
    let remembered: Vec<_> =
        said.flatten().into_iter().chain(memos).filter(|_| reply.state == WorkState::Done).collect();
    let written = remembered.iter().map(|memo| Event::Remembered(Remembered { memo: memo.clone(), intent: None }));
    // A delegate's memos are recorded by its parent conversation instead.
    cycle.recorder().record(written.filter(|_| prompt.parent.is_none()).map(|event| (trace.clone(), event)))?;
    Ok(Ok(Answer { trace, reply, pack, remembered, may_remember, hidden_notes, used, uses }))
}

/// `None` if the reader may see a note, or if there are none.
fn why_notes_are_hidden(
    sources: &PackSources<'_>,
    reader: &Reader<'_>,
    persona: Option<&WorkPath>,
) -> Option<NotAllowed> {
    if sources.any_note(|path| Some(path) != persona && reader.sees(path)).is_some() {
        return None;
    }
    let note = sources.any_note(|path| Some(path) != persona)?;
    reader.require(&PolicyRequest::new(Capability::Input, note, false)).err()
}

/// Guesses whether `text` states a fact worth remembering, and errs towards yes.
fn may_tell_a_fact(text: &str) -> bool {
    const OPENINGS: [&str; 7] = ["what", "who", "when", "where", "why", "how", "which"];
    let text = text.trim().to_lowercase();
    let asks = |clause: &&str| {
        let first = clause.trim_start().split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        OPENINGS.contains(&first) || clause.ends_with(['?', '？', '吗']) || clause.contains("什么")
    };
    let is_long =
        |clause: &str| clause.split_whitespace().count() > 2 || !clause.is_ascii() && clause.chars().count() > 3;
    let mut clauses = text.split_inclusive(['.', ',', '!', '?', '\n', '。', '，', '！', '？']);
    text.contains("remember that") || clauses.any(|clause| !asks(&clause) && is_long(clause))
}

fn talk(
    session: &mut ModelSession<'_>,
    mut question: Question,
    handler: &mut ToolHandler<'_>,
    calls: &mut Vec<ToolCall>,
) -> Recorded<String> {
    let most = handler.uses_left;
    loop {
        let said = match session.send(&mut question) {
            Ok(said) if said.uses.is_empty() => {
                let written = tool_written_in(&said.text, &question.tools);
                return Ok(written.map_or(Ok(said.text), |tool| Err(ModelError::WrittenCall(tool))));
            }
            Ok(said) => said,
            Err(error) => return Ok(Err(error)),
        };
        let mut results = Vec::new();
        for used in said.uses {
            // Do not run a tool if no budget is left to tell the model its result.
            if let Err(error) = session.left() {
                return Ok(Err(error));
            } else if handler.uses_left == 0 {
                return Ok(Err(ModelError::TooManyTools(most)));
            } else if shutdown::is_requested() {
                return Ok(Err(ModelError::Stopped));
            }
            handler.uses_left -= 1;
            let (call, result) = handler.use_tool(&used, session)?;
            calls.push(call);
            results.push((used.id, result));
        }
        question.turns.extend([Turn::Model(said.message), Turn::Results(results)]);
        // A person may have paused the agent meanwhile.
        handler.cycle.read_workspace();
    }
}
