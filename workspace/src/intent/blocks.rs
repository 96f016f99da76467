//! The fenced blocks of an intent that have a role, and the prose around them.

use std::ops::Range;

use mdos_ledger::words;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use serde::Serialize;

use crate::diagnostic::{Fault, fault, nearest};
use crate::fields::word;
use crate::note;
use crate::source::Source;

words! {
    Language {
        Sh = "sh",
        Bash = "bash",
        Python = "python",
        Node = "node",
    }
}

const ROLES: [&str; 4] = ["run", "verify", "check", "reconcile"];

#[derive(Clone, Debug, Serialize)]
pub struct Block {
    pub language: Language,
    pub code: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Blocks {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconcile: Option<Block>,
}

#[derive(Default)]
pub struct Body {
    pub blocks: Blocks,
    pub run_span: Range<usize>,
    pub prose: String,
    pub title: Option<String>,
}

pub fn read(source: &Source, start: usize, faults: &mut Vec<Fault>) -> Body {
    let text = &*source.text;
    let mut body = Body::default();
    let mut prose_from = start;
    let mut counted_to = start;
    let mut comment_marks = 0;
    let mut events = Parser::new(&text[start..]).into_offset_iter();
    while let Some((event, span)) = events.next() {
        let span = start + span.start..start + span.end;
        match event {
            Event::Start(Tag::Heading { .. }) if body.title.is_none() => body.title = Some(inner_text(&mut events)),
            Event::Code(_) => {
                comment_marks += text[counted_to..span.start].matches("%%").count();
                counted_to = span.end;
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                let code = inner_text(&mut events);
                comment_marks += text[counted_to..span.start].matches("%%").count();
                counted_to = span.end;
                match body.add(&info, code, text, &span, comment_marks % 2 == 1) {
                    Ok(true) => {
                        body.prose += &text[std::mem::replace(&mut prose_from, span.end)..span.start];
                        faults.extend(source.invalid_bytes_in(span));
                    }
                    Ok(false) => {}
                    Err(fault) => faults.push(fault),
                }
            }
            _ => {}
        }
    }
    body.prose = (body.prose + &text[prose_from..]).trim().to_owned();
    body
}

fn inner_text<'a>(events: impl Iterator<Item = (Event<'a>, Range<usize>)>) -> String {
    let inside = events.take_while(|(event, _)| !matches!(event, Event::End(TagEnd::CodeBlock | TagEnd::Heading(_))));
    inside.fold(String::new(), |all, (event, _)| match event {
        Event::Text(text) | Event::Code(text) => all + &text,
        _ => all,
    })
}

impl Body {
    /// Stores the block if it has a role, and returns whether it has one.
    fn add(&mut self, info: &str, code: String, text: &str, span: &Range<usize>, hidden: bool) -> Result<bool, Fault> {
        let words: Vec<_> = info.split_whitespace().map(str::to_lowercase).collect();
        let (language, role) = match &words[..] {
            [role] if ROLES.contains(&role.as_str()) => {
                return Err(fault(span, "this block has a role but no language", format!("write `sh {role}`")));
            }
            [language, role, ..] => (word(language, Language::WORDS), role.as_str()),
            _ => return Ok(false),
        };
        let slot = match role {
            "run" => &mut self.blocks.run,
            "verify" => &mut self.blocks.verify,
            "check" => &mut self.blocks.check,
            "reconcile" => &mut self.blocks.reconcile,
            // A misspelt `verify` taken for prose would let unverified work through.
            _ => match nearest(role, ROLES) {
                Some(meant) => {
                    return Err(fault(span, format!("unknown role `{role}`"), format!("did you mean `{meant}`?")));
                }
                None => return Ok(false),
            },
        };
        let language = language.map_err(|fix| fault(span, format!("mdos cannot run `{}`", words[0]), fix))?;
        let (cause, fix) = if hidden {
            (
                "this block is inside a `%%` comment, where a reader would not see it".into(),
                "move it out, or remove its role",
            )
        } else if slot.is_some() {
            (format!("this is a second `{role}` block"), "join the two")
        } else if !note::is_closed(&text[span.clone()]) {
            ("this block is never closed".into(), "end it with a line of backticks")
        } else if code.trim().is_empty() {
            (format!("the `{role}` block is empty"), "write its commands, or remove it")
        } else {
            *slot = Some(Block { language, code });
            if role == "run" {
                self.run_span = span.clone();
            }
            return Ok(true);
        };
        Err(fault(span, cause, fix))
    }
}
