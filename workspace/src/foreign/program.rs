//! An MD-OS program: a note with the sections Trigger, Conditions, Actions and Output, all in natural language.

use pulldown_cmark::{Event, HeadingLevel, Parser, Tag, TagEnd};

use super::{Imported, inert, intent, section};
use crate::source::Source;
use crate::{Diagnostic, note};

const SECTIONS: [&str; 4] = ["Trigger", "Conditions", "Actions", "Output"];

pub fn import(file: &str, stem: &str, bytes: &[u8]) -> Result<Imported, Diagnostic> {
    let source = Source::limited(file, bytes)?.require_valid_encoding()?;
    let start = note::split(&source.text).map_or(0, |(_, body)| body);
    let mut id = stem.to_owned();
    let mut sections = vec![(String::new(), Vec::new())];
    let mut text = String::new();
    for event in Parser::new(&source.text[start..]) {
        match event {
            Event::Text(part) | Event::Code(part) | Event::Html(part) | Event::InlineHtml(part) => text += &part,
            Event::SoftBreak | Event::HardBreak => text.push(' '),
            Event::End(TagEnd::Heading(HeadingLevel::H1)) => {
                let title = std::mem::take(&mut text);
                let named = title
                    .split_once(':')
                    .filter(|(word, name)| word.trim().eq_ignore_ascii_case("program") && !name.trim().is_empty());
                id = named.map_or(id, |(_, name)| name.trim().to_owned());
            }
            Event::End(TagEnd::Heading(HeadingLevel::H2)) => sections.push((std::mem::take(&mut text), Vec::new())),
            Event::Start(Tag::List(_))
            | Event::End(
                TagEnd::Item | TagEnd::Paragraph | TagEnd::CodeBlock | TagEnd::HtmlBlock | TagEnd::Heading(_),
            ) => {
                let item = Some(std::mem::take(&mut text)).filter(|item| !item.trim().is_empty());
                sections.last_mut().into_iter().for_each(|(_, items)| items.extend(item.clone()));
            }
            _ => {}
        }
    }
    let is = |title: &str, name: &str| title.trim().trim_end_matches(':').eq_ignore_ascii_case(name);
    let missing: Vec<_> =
        SECTIONS.into_iter().filter(|name| !sections.iter().any(|(title, _)| is(title, name))).collect();
    if !missing.is_empty() {
        let cause = format!("this is no MD-OS program, as it has no `## {}`", missing.join("`, `## "));
        return Err(Diagnostic::new(file, cause, "add what is missing; for a crontab, use `mdos import crontab`"));
    }
    let body: String = sections
        .iter()
        .map(|(title, items)| section(&inert(if title.is_empty() { "About" } else { title }), items))
        .collect();
    let losses = vec![
        ("its trigger is prose, and not a schedule".to_owned(), "give it a `schedule`, `each` or `when`"),
        ("its conditions are prose, and nothing checks them".to_owned(), "write a `check` block"),
        ("its output is prose, and nothing verifies it".to_owned(), "correct `outputs`, and add a `verify` block"),
    ];
    Ok(intent(file, &id, "", &format!("# {}\n\n{body}", inert(&id)), losses))
}
