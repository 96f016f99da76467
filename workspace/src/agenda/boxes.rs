//! Finds the checkboxes that Obsidian would show: list items that open with `[c] `, outside code and comments.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

use crate::note::{self, FrontMatter};

/// What stands for each byte of inline code, and of a comment, in [`Found::visible`].
pub const CODE: char = '\0';
pub const COMMENT: char = '\u{1}';
/// A comment with half a code fence in it costs another parse. After this many, the rest of the note counts as hidden.
const MAX_PARSES: usize = 20;

pub struct Found {
    /// Counted from 1.
    pub number: usize,
    /// The whole line, without its ending.
    pub line: Range<usize>,
    /// The character in the box.
    pub status: Range<usize>,
    /// What follows the box, up to the end of the line or a comment that runs past it.
    pub text: Range<usize>,
    /// That text, with code and comments masked byte for byte.
    pub visible: String,
    /// It ends in a comment that runs on below.
    pub is_cut_short: bool,
    /// Further lines belong to the item.
    pub has_children: bool,
    /// It is on one side of an unfinished merge.
    pub is_contested: bool,
}

pub fn find(note: &str) -> Vec<Found> {
    if !note.match_indices(']').any(|(at, _)| note[..at].chars().nth_back(1) == Some('[')) {
        return Vec::new();
    }
    let mut markdown = prepared(note);
    let mut visible = markdown.clone();
    for comment in comments(&mut markdown) {
        let is_inline = !visible[comment.clone()].contains('\n');
        fill(&mut visible, comment, if is_inline { COMMENT } else { '\n' });
    }
    let mut items = Vec::new();
    for (event, span) in Parser::new(&markdown).into_offset_iter() {
        match event {
            Event::Start(Tag::Item) => items.push(span),
            Event::Code(_) => fill(&mut visible, span, CODE),
            _ => {}
        }
    }

    let (mut found, mut is_contested) = (Vec::new(), false);
    let mut boxes = items.into_iter().filter_map(|item| Some((status(&markdown, item.start)?, item.end))).peekable();
    for (index, (start, line)) in note::lines(&markdown).enumerate() {
        is_contested = line.starts_with("<<<<<<< ") || is_contested && !line.starts_with(">>>>>>> ");
        let end = start + line.trim_end_matches('\r').len();
        let Some((status, item_end)) = boxes.next_if(|(status, _)| status.start < end) else { continue };
        let after_box = &visible[status.end + 1..end];
        let shown = after_box.split('\n').next().unwrap_or_default();
        let from = status.end + 1 + shown.len() - shown.trim_start().len();
        let below = markdown.get(end..item_end).unwrap_or_default();
        found.push(Found {
            number: index + 1,
            line: start..end,
            status,
            text: from..from + shown.trim().len(),
            visible: shown.trim().to_owned(),
            is_cut_short: shown.len() < after_box.len(),
            has_children: below.contains(|c: char| c != '>' && !c.is_whitespace()),
            is_contested,
        });
    }
    found
}

/// The character in the box of the list item that starts at `at`.
fn status(markdown: &str, at: usize) -> Option<Range<usize>> {
    let marked = markdown[at..].trim_start_matches([' ', '\t', '\r', '\n', '>']);
    let spaced = marked.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(['-', '*', '+', '.', ')'])?;
    let boxed = spaced.trim_start_matches([' ', '\t']);
    let mut chars = boxed.strip_prefix('[').filter(|_| spaced.len() - boxed.len() <= 4)?.chars();
    let (status, start) = (chars.next()?, markdown.len() - boxed.len() + 1);
    let is_inline = |c: char| !matches!(c, '\r' | '\n');
    let is_box =
        is_inline(status) && chars.next()? == ']' && chars.next().is_some_and(|c| c.is_whitespace() && is_inline(c));
    is_box.then(|| start..start + status.len_utf8())
}

/// The note as CommonMark must see it to agree with Obsidian, with every offset kept.
fn prepared(note: &str) -> String {
    let mut markdown = note.to_owned();
    for (at, _) in note.match_indices('\r').filter(|(at, _)| !note[at + 1..].starts_with('\n')) {
        markdown.replace_range(at..at + 1, "\n");
    }
    // Below a blank line, Obsidian takes `---` for a rule. Only an intent gets the benefit of the doubt.
    if let FrontMatter::Closed { body, .. } = note::front_matter(&markdown)
        && (markdown.starts_with("---") || note::addresses_mdos(&markdown))
    {
        fill(&mut markdown, 0..body, ' ');
    }
    // A callout's title is no paragraph, so whatever follows it starts afresh, as after a heading.
    for (at, _) in note.match_indices("[!") {
        let before = note[..at].trim_end_matches([' ', '\t', '>']);
        if note[before.len()..at].contains('>') && before.chars().next_back().is_none_or(|c| c == '\n') {
            markdown.replace_range(at..at + 2, "# ");
        }
    }
    markdown
}

/// Puts `filler` for each byte of `span`, but for line endings.
fn fill(text: &mut String, span: Range<usize>, filler: char) {
    let kept = |byte| if matches!(byte, b'\r' | b'\n') { byte as char } else { filler };
    let filled: String = text[span.clone()].bytes().map(kept).collect();
    text.replace_range(span, &filled);
}

/// Each `%% %%`, `<!-- -->` and `$$ $$` outside code. Those of several lines are blanked in `markdown`.
fn comments(markdown: &mut String) -> Vec<Range<usize>> {
    const MARKS: [(&str, &str); 3] = [("%%", "%%"), ("<!--", "-->"), ("$$", "$$")];
    let openings = MARKS.iter().flat_map(|&(open, close)| {
        let last = markdown.rfind(close).unwrap_or_default();
        markdown.match_indices(open).map(move |(at, _)| (at, open, close, last))
    });
    let mut openings: Vec<_> = openings.collect();
    openings.sort_unstable();
    let (mut found, mut code, mut parses) = (Vec::<Range<usize>>::new(), None, 0);
    for (at, open, close, last) in openings {
        if found.last().is_some_and(|comment| at < comment.end) {
            continue;
        }
        let code_spans: &Vec<_> = code.get_or_insert_with(|| {
            parses += 1;
            code_in(markdown)
        });
        let in_code = |at: usize| {
            code_spans.get(code_spans.partition_point(|span| span.end <= at)).is_some_and(|span| span.start <= at)
        };
        let before = markdown[..at].trim_end_matches([' ', '\t', '>']);
        let (opens_line, inside) = (before.is_empty() || before.ends_with('\n'), at + open.len());
        let closing = (last >= inside).then(|| markdown[inside..].find(close)).flatten();
        let end = match closing {
            _ if parses > MAX_PARSES => markdown.len(),
            _ if in_code(at) || markdown[..at].ends_with('\\') || open == "$$" && !opens_line => continue,
            Some(length) => inside + length + close.len(),
            // A stray mark in a sentence is text. One that opens a line hides the rest.
            None if opens_line && open != "$$" => markdown.len(),
            None => continue,
        };
        if markdown[at..end].contains('\n') {
            code = code.take().filter(|spans| {
                spans.get(spans.partition_point(|span| span.end <= end)).is_none_or(|span| span.start >= end)
            });
            fill(markdown, at..end, ' ');
        }
        found.push(at..end);
    }
    found
}

fn code_in(markdown: &str) -> Vec<Range<usize>> {
    let events = Parser::new(markdown).into_offset_iter();
    events
        .filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))))
        .map(|(_, span)| span)
        .collect()
}
