//! `connector: llm`: one answer, and further rounds for as long as it breaks its schema.

pub(super) mod anthropic;
mod chat;
mod form;
mod openai;

use mdos_workspace::built_in::llm::Llm;

use chat::{Chat, Question, Turn};
use form::Form;

use super::prompt::{self, Part};
use super::task::{Work, write};
use super::{Ended, Findings};
use crate::failure::Failure;
use crate::web;

/// Four times what the largest contexts hold.
const MAX_INPUT_BYTES: u64 = 16 << 20;

pub(super) fn run(with: &Llm, work: &Work, findings: &mut Findings) -> Ended {
    let output = work.task.outputs.first().ok_or_else(|| Failure::lasting("there is no output"))?;
    let (form, key) = (Form::of(output)?, with.model.key.as_ref().and_then(|name| work.secrets.get(name)));
    findings.is_idle = work.task.lacks_inputs;
    if findings.is_idle {
        return Ok(Some("no file matches its `inputs`".into()));
    }
    let question = Question {
        system: with.system.as_ref().map(|system| system.plain(&work.secrets)),
        turns: vec![Turn::User(prompt(work, &form)?)],
        schema: form.schema(),
    };
    let client = work.client(web::system_trust(), work.task.allowed.calls)?;
    let mut chat = Chat::new(with, key, client, &work.task.allowed);
    let answer = converse(&mut chat, question, &form, with.repairs);
    chat.report(findings);
    write(&output.path, answer?)?;
    Ok(Some(format!("answered by {}", with.model.model)))
}

fn prompt(work: &Work, form: &Form) -> Result<String, Failure> {
    let mut parts = prompt::values(work);
    for (input, text) in work.texts(MAX_INPUT_BYTES)? {
        let cause = || format!("the input `{}` is not text; leave it out, or convert it first", input.path);
        let labels = vec![("input", input.path.to_string()), ("basis", input.basis.to_string())];
        parts.push(Part { labels, text: text.ok_or_else(|| Failure::lasting(cause()))? });
    }
    // Models follow best what comes after a long text.
    Ok(format!("{}\n{}{}", prompt::labelled(parts), work.task.prose, form.instruction()))
}

fn converse(chat: &mut Chat<'_>, mut question: Question, form: &Form, mut repairs: u32) -> Result<String, Failure> {
    loop {
        let answer = chat.ask(&mut question)?;
        let fault = match form.file(&answer) {
            Ok(file) => return Ok(file),
            Err(fault) => fault,
        };
        eprintln!("this answer cannot be used: {fault}\n{answer}");
        let again = format!("That answer cannot be used: {fault}\nAnswer again, with the whole corrected JSON alone.");
        question.turns.extend([Turn::Model(answer), Turn::User(again)]);
        if let Some(limit) = if repairs == 0 { Some("`repairs`") } else { chat.room(&question).err() } {
            let cause =
                format!("the model's answer does not fit its output, and {limit} allows no further round: {fault}");
            return Err(Failure::passing(cause));
        }
        repairs -= 1;
    }
}
