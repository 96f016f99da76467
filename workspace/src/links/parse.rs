//! Finds the wiki links and the Markdown links of a note.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, Parser, Tag};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// `[[a b]]`
    Wiki,
    /// `[words](a%20b.md)`
    Markdown,
    /// `[words](<a b.md>)`
    Bracketed,
}

pub struct Link {
    /// Where the path is, without a heading or the words to show.
    pub span: Range<usize>,
    /// The path, decoded.
    pub target: String,
    pub style: Style,
}

/// Everything that looks like a link to a file, in order. That includes what is in code.
pub fn candidates(text: &str) -> Vec<Link> {
    let mut links = Vec::new();
    for (opening, style) in [("[[", Style::Wiki), ("](", Style::Markdown), ("]: ", Style::Markdown)] {
        links.extend(text.match_indices(opening).filter_map(|(at, _)| link_at(text, at + opening.len(), style)));
    }
    links.sort_by_key(|link| link.span.start);
    links
}

fn link_at(text: &str, start: usize, style: Style) -> Option<Link> {
    // No path is longer, and the limit keeps a long line with many brackets from costing its square.
    const MAX_LINK_BYTES: usize = 2048;
    let line = text[start..text.floor_char_boundary(start + MAX_LINK_BYTES)].lines().next()?;
    let (start, whole, style) = match (style, line.strip_prefix('<')) {
        (Style::Wiki, _) => (start, line.split_once("]]")?.0.split('|').next()?.trim_end_matches('\\'), style),
        (_, Some(rest)) => (start + 1, rest.split_once('>')?.0, Style::Bracketed),
        (_, None) => (start, destination(line), style),
    };
    let written = whole.split('#').next()?.trim_end();
    let target = if style == Style::Wiki {
        written.trim_start().into()
    } else {
        percent_decode_str(written).decode_utf8().ok()?
    };
    let is_file = !target.is_empty() && !target.contains("://") && !target.contains("[[");
    is_file.then(|| Link { span: start..start + written.len(), target: target.into_owned(), style })
}

/// The start of `line`, up to a space or a bracket that closes none of its own.
fn destination(line: &str) -> &str {
    let mut depth = 0;
    let end = line.find(|c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth < 0 || c.is_whitespace()
    });
    &line[..end.unwrap_or(line.len())]
}

/// The spans of code, in order. A link there is only an example.
pub fn code_spans(text: &str) -> Vec<Range<usize>> {
    let events = Parser::new(text).into_offset_iter();
    let code = events.filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    code.map(|(_, span)| span).collect()
}
