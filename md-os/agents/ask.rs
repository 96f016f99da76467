//! Asks an agent one question: builds the prompt from its persona and context, runs the conversation, and updates the
//! memory.

use mdos_connectors::built_in::{Question, Turn};
use mdos_decide::gate::agent_authority;
use mdos_ledger::OperationId;
use mdos_ledger::event::{Access, Basis, Event, Memo, Remembered, Replied, ToolCall, WorkState};
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::memory::{Draft, Origin};
use mdos_workspace::pack::{self, Pack, PackRequest};
use mdos_workspace::policy::Reader;

use super::Prompt;
use super::conversation::{self, Finished, Recorded, Setup};
use super::session::{ModelError, ModelSession};
use super::tools::{ToolHandler, Toolbox};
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
    let pack = context.pack_sources(&cycle.recorder().state).pack(&reader, &request);
    let toolbox = Toolbox::of(&workspace, &reader, prompt.agent, today);

    let time = context.clock.local().strftime("%A, %Y-%m-%d %H:%M").to_string();
    let own = authority.own().map(|own| format!("{}\n\n", own.text)).unwrap_or_default();
    let excerpts = if pack.record.parts.is_empty() { String::new() } else { format!("{}\n", pack.text) };
    let question = Question {
        system: Some(format!("{own}It is {time}.").trim_start().to_owned()),
        turns: vec![Turn::User(excerpts + prompt.text)],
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
    Ok(Ok(Answer { trace, reply, pack, remembered, may_remember, used, uses }))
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
            Ok(said) if said.uses.is_empty() => return Ok(Ok(said.text)),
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
