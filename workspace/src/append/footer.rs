//! Finds what closes a note or a section and must stay last: a rule, a plugin's comment, footnotes, a line of links.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use crate::note::{self, lines};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Content,
    Rule,
    /// A comment, in which plugins such as Kanban and Excalidraw keep their data.
    Comment,
    Footnote,
    /// A line of links or tags, or a query. It is a footer only below a rule.
    Navigation,
    /// A code block or a comment that is never closed, and would swallow all that follows.
    Unclosed,
}

/// Where the footer of `note[span]` begins, if it has one.
pub fn start(note: &str, span: Range<usize>, added: &str) -> Option<usize> {
    // A job that ends its own text with a rule or a comment uses those to separate its entries.
    let own_ending = blocks(added).last().map(|(_, kind)| *kind).filter(|kind| *kind != Kind::Footnote);
    let mut start = None;
    let mut needs_rule = false;
    for (at, kind) in blocks(&note[span.clone()]).into_iter().rev() {
        match kind {
            Kind::Content => break,
            _ if Some(kind) == own_ending && kind != Kind::Navigation => break,
            Kind::Navigation => needs_rule = true,
            Kind::Rule => needs_rule = false,
            Kind::Comment | Kind::Footnote | Kind::Unclosed => {}
        }
        start = if needs_rule { start } else { Some(span.start + at) };
    }
    start
}

/// The top-level blocks of `text`, each with the offset of its first line.
fn blocks(text: &str) -> Vec<(usize, Kind)> {
    let (end, comments) = closing_comments(text);
    let text = &text[..end];
    let parser = Parser::new_ext(text, Options::ENABLE_FOOTNOTES).into_offset_iter();
    let definitions = parser.reference_definitions().iter();
    let mut blocks: Vec<_> = definitions.map(|(_, definition)| (definition.span.start, Kind::Footnote)).collect();
    let mut block_end = 0;
    for (event, span) in parser {
        if span.start < block_end || matches!(event, Event::End(_)) {
            continue;
        }
        block_end = span.end;
        let block = &text[span.clone()];
        let kind = match event {
            Event::Rule => Kind::Rule,
            Event::Start(Tag::FootnoteDefinition(_)) => Kind::Footnote,
            Event::Start(Tag::HtmlBlock) if block.starts_with("<!--") => Kind::Comment,
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) if !note::is_closed(block) => Kind::Unclosed,
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) if is_query(&language) => Kind::Navigation,
            Event::Start(Tag::Paragraph) if block.lines().all(is_navigation) => Kind::Navigation,
            _ => Kind::Content,
        };
        blocks.push((text[..span.start].rfind('\n').map_or(0, |newline| newline + 1), kind));
    }
    blocks.sort_by_key(|(at, _)| *at);
    blocks.extend(comments.into_iter().rev().map(|at| (at, Kind::Comment)));
    blocks
}

/// Splits off the `%%` comments that end `text` on lines of their own, which CommonMark does not know. Returns where the
/// text before them ends, and where each begins, last first.
fn closing_comments(text: &str) -> (usize, Vec<usize>) {
    let mut end = text.len();
    let mut starts = Vec::new();
    while let Some((before, _)) = text[..end].trim_end().strip_suffix("%%").and_then(|inside| inside.rsplit_once("%%"))
        && (before.is_empty() || before.ends_with('\n'))
    {
        end = before.len();
        starts.push(end);
    }
    // A section can end inside a comment, since Excalidraw has headings in its own.
    let is_inside_comment = text[..end].matches("%%").count() % 2 == 1;
    let last_line = lines(text[..end].trim_end()).last().filter(|(_, line)| is_inside_comment && *line == "%%");
    if let Some((at, _)) = last_line {
        end = at;
        starts.push(at);
    }
    (end, starts)
}

fn is_query(language: &str) -> bool {
    matches!(language.trim(), "dataview" | "dataviewjs" | "tasks" | "query" | "base")
}

/// Whether a line has links or tags, and otherwise only labels such as `Related:` and signs such as `<<`.
fn is_navigation(line: &str) -> bool {
    let outside_links: String =
        line.split("[[").map(|part| part.split_once("]]").map_or(part, |(_, rest)| rest)).collect();
    let is_tag = |word: &str| word.len() > 1 && word.starts_with('#');
    let is_prose = |word: &&str| word.contains(char::is_alphanumeric) && !is_tag(word) && !word.contains(':');
    let words = || outside_links.split_whitespace();
    (line.contains("[[") || words().any(is_tag)) && words().filter(is_prose).count() == 0
}
