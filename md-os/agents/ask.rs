//! One question to an agent: persona, memory, model, ledger, memory update.

use std::io;

use mdos_connectors::built_in::{Question, Turn};
use mdos_ledger::OperationId;
use mdos_ledger::event::{Access, Basis, Event, Memo, Remembered, Replied, ToolCall, WorkState};
use mdos_workspace::budget::{Budget, Limit};
use mdos_workspace::memory::{Draft, Origin};
use mdos_workspace::pack::{self, Order, Pack};
use mdos_workspace::policy::Reader;

use super::conversation::{self, Held, Opening, Setup, Spoken};
use super::tools::{Bench, Toolbox};
use crate::attempt::Line;
use crate::cycle::Cycle;
use crate::halt;

/// The source of an entry that holds what a person said.
const SOURCE: &str = "ask";

pub struct Answered {
    pub trace: OperationId,
    pub reply: Replied,
    pub pack: Pack,
    pub remembered: Vec<Memo>,
    pub may_remember: bool,
    /// These two count its delegates too.
    pub(super) used: Budget,
    pub(super) uses: usize,
}

/// The inner error says why no model was called.
pub fn ask(cycle: &Cycle<'_>, opening: &Opening<'_>) -> io::Result<Result<Answered, String>> {
    let (setting, workspace, today) = (cycle.setting, cycle.look(), cycle.setting.clock.expiry().1);
    let authority = match super::authority(&workspace.agents, &cycle.recorder().state, opening.agent, today) {
        Ok(authority) => authority,
        Err(reason) => return Ok(Err(reason)),
    };
    let reader = Reader::agent(&authority, &workspace.policy, &setting.root.layout, today);
    let persona = authority.own().and_then(|own| own.persona.as_ref());
    let (from, omits) = (pack::all_shelves(), |path: &_| Some(path) == persona);
    let order =
        Order { query: opening.text, budget: pack::USUAL_TOKENS, from: &from, omits: &omits, is_conversation: true };
    let pack = setting.library(&cycle.recorder().state).pack(&reader, &order);
    let toolbox = Toolbox::of(&workspace, &reader, opening.agent, today);

    let time = setting.clock.local().strftime("%A, %Y-%m-%d %H:%M").to_string();
    let own = authority.own().map(|own| format!("{}\n\n", own.text)).unwrap_or_default();
    let context = if pack.record.parts.is_empty() { String::new() } else { format!("{}\n", pack.text) };
    let question = Question {
        system: Some(format!("{own}It is {time}.").trim_start().to_owned()),
        turns: vec![Turn::User(context + opening.text)],
        schema: None,
        tools: toolbox.tools.iter().map(|(tool, _)| tool.clone()).collect(),
    };
    let tools = question.tools.iter().map(|tool| tool.name.clone()).collect();
    let (setup, mut memos) =
        (Setup { context: Some(pack.record.clone()), tools, is_whole_session: opening.parent.is_none() }, Vec::new());
    let mut uses = 0;
    let held = conversation::hold((cycle, &workspace), &authority, opening, setup, |line, trace, calls| {
        let own = line.allowance.budget.whole(Limit::Calls).unwrap_or_default() as usize;
        let most = opening.parent.as_ref().map_or(own, |parent| own.min(parent.uses_left));
        let mut bench =
            Bench { cycle, agent: opening.agent, trace, toolbox: &toolbox, memos: &mut memos, uses_left: most };
        let spoken = talk(line, question, &mut bench, calls);
        uses = most - bench.uses_left;
        spoken
    })?;
    let Held { trace, reply, used } = match held {
        Ok(held) => held,
        Err(reason) => return Ok(Err(reason)),
    };

    let may_remember = reader.may_use_memory(Access::Write);
    let origin = Origin { source: SOURCE, basis: Basis::Stated, now: setting.clock.now(), zone: &setting.clock.zone };
    let is_worth_keeping = may_remember && opening.parent.is_none() && may_tell_a_fact(opening.text);
    let said =
        is_worth_keeping.then(|| Draft { text: opening.text.to_owned(), ..Draft::default() }.into_memo(origin).ok());
    let remembered: Vec<_> =
        said.flatten().into_iter().chain(memos).filter(|_| reply.state == WorkState::Done).collect();
    let written = remembered.iter().map(|memo| Event::Remembered(Remembered { memo: memo.clone(), intent: None }));
    // Those of a delegate are for the conversation above it to keep.
    cycle.recorder().record(written.filter(|_| opening.parent.is_none()).map(|event| (trace.clone(), event)))?;
    Ok(Ok(Answered { trace, reply, pack, remembered, may_remember, used, uses }))
}

/// A guess, which errs towards yes.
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

fn talk(line: &mut Line<'_>, mut question: Question, bench: &mut Bench<'_>, calls: &mut Vec<ToolCall>) -> Spoken {
    let most = bench.uses_left;
    loop {
        let said = match line.say(&question) {
            Ok(said) if said.uses.is_empty() => return Ok(Ok(said.text)),
            Ok(said) => said,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut results = Vec::new();
        for used in said.uses {
            // A tool is not run if the model could never be told what came of it.
            let spent = line
                .left()
                .err()
                .or((bench.uses_left == 0).then(|| format!("it has used {most} tools, as many as its `calls`")));
            if let Some(reason) = spent.or(halt::is_asked().then(|| "mdos was told to stop".to_owned())) {
                return Ok(Err(reason));
            }
            bench.uses_left -= 1;
            let (call, result) = bench.use_tool(&used, line)?;
            calls.push(call);
            results.push((used.id, result));
        }
        question.turns.extend([Turn::Model(said.message), Turn::Results(results)]);
        // A person may have paused the agent meanwhile.
        bench.cycle.look();
    }
}
