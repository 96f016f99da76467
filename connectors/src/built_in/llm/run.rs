//! `connector: llm`: one answer, and further rounds for as long as it breaks its schema.

use super::Llm;
use mdos_workspace::labelled::{Part, labelled};

use super::chat::Chat;
use super::form::Form;
use super::question::{ModelMessage, Question, Turn};

use crate::built_in::prompt;
use crate::built_in::task::{Work, write};
use crate::built_in::{Ended, Findings};
use crate::failure::Failure;
use crate::web;

/// Four times what the largest model contexts hold.
const MAX_INPUT_BYTES: u64 = 16 << 20;

pub(super) fn run(with: &Llm, work: &Work, findings: &mut Findings) -> Ended {
    findings.is_idle = work.task.lacks_inputs;
    if findings.is_idle {
        return Ok(Some("no file matches its `inputs`".into()));
    }
    let client = work.client(web::system_trust(), work.task.allowed.calls)?;
    let mut chat =
        Chat::new(with, with.model.key.as_ref().and_then(|name| work.secrets.get(name)), client, &work.task.allowed);
    let ended = match work.task.question.clone() {
        Some(mut question) => {
            question.system = prompt::system_prompt(work, question.system)?;
            let answered = chat.ask(&mut question).map(|said| findings.said = Some(said));
            findings.turns_reasoning_off = question.turns_reasoning_off;
            answered
        }
        None => make_output(with, work, &mut chat),
    };
    chat.report(findings);
    ended.map(|()| Some(format!("answered by {}", with.model.model)))
}

fn make_output(with: &Llm, work: &Work, chat: &mut Chat<'_>) -> Result<(), Failure> {
    let output = work.task.outputs.first().ok_or_else(|| Failure::permanent("there is no output"))?;
    let form = Form::of(output)?;
    let question = Question {
        system: prompt::system_prompt(work, with.system.as_ref().map(|system| system.plain(&work.secrets)))?,
        turns: vec![Turn::User(prompt(work, &form)?)],
        schema: form.schema(),
        ..Question::default()
    };
    Ok(write(&output.path, converse(chat, question, &form, with.repairs)?)?)
}

fn prompt(work: &Work, form: &Form) -> Result<String, Failure> {
    let mut parts = prompt::values(work);
    for (input, text) in work.texts(MAX_INPUT_BYTES)? {
        let cause = || format!("the input `{}` is not text; leave it out, or convert it first", input.path);
        let labels = vec![("input", input.path.to_string()), ("basis", input.basis.to_string())];
        parts.push(Part { labels, text: text.ok_or_else(|| Failure::permanent(cause()))? });
    }
    // The instructions go last, since models follow them best when they come after a long text.
    let context = work.task.context.as_deref().unwrap_or_default();
    Ok(format!("{context}{}\n{}{}", labelled(&parts), work.task.prose, form.instruction()))
}

fn converse(chat: &mut Chat<'_>, mut question: Question, form: &Form, mut repairs: u32) -> Result<String, Failure> {
    loop {
        let ModelMessage { text: answer, uses, message } = chat.ask(&mut question)?;
        if !uses.is_empty() {
            return Err(Failure::transient("the model's answer is incomplete: it wants a tool, and was offered none"));
        }
        let fault = match form.file(&answer) {
            Ok(file) => return Ok(file),
            Err(fault) => fault,
        };
        eprintln!("this answer cannot be used: {fault}\n{answer}");
        let again = format!("That answer cannot be used: {fault}\nAnswer again, with the whole corrected JSON alone.");
        question.turns.extend([Turn::Model(message), Turn::User(again)]);
        if let Some(limit) = if repairs == 0 { Some("`repairs`") } else { chat.answer_limit(&question).err() } {
            let cause =
                format!("the model's answer does not fit its output, and {limit} allows no further round: {fault}");
            return Err(Failure::transient(cause));
        }
        repairs -= 1;
    }
}
