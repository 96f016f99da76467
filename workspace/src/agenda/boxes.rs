//! Finds the checkboxes that Obsidian would show: list items that open with `[c] `, outside code and comments.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use super::comments::{self, fill, holds};
use super::outline::is_list_item;
use crate::note::{self, FrontMatter};

/// The characters that mask each byte of inline code, and of a comment, in [`CheckboxSpans::visible`].
pub const CODE: char = '\0';
pub const COMMENT: char = '\u{1}';
/// Parsing is quadratic in the number of lists and quotes that one line opens, so a line with more than this many is
/// treated as prose.
const MAX_MARKERS: usize = 100;

pub struct CheckboxSpans {
    /// Counted from 1.
    pub number: usize,
    /// The whole line, without its ending.
    pub line: Range<usize>,
    /// The character in the box.
    pub status: Range<usize>,
    /// What follows the box, up to the end of the line or code or a comment that runs past it.
    pub text: Range<usize>,
    /// `text`, with code and comments masked byte for byte.
    pub visible: String,
    /// The line ends in code or a comment that continues on the next line.
    pub is_cut_short: bool,
    /// Further lines belong to the item.
    pub has_children: bool,
    /// The line is between Git conflict markers.
    pub is_in_merge_conflict: bool,
    pub may_be_hidden: bool,
    /// The item's continuation lines, masked like `visible`.
    pub continuation: String,
}

impl CheckboxSpans {
    /// Follows the line after `added` bytes were inserted above it.
    pub fn shift(&mut self, added: usize) {
        for span in [&mut self.line, &mut self.status, &mut self.text] {
            *span = span.start + added..span.end + added;
        }
    }
}

/// What follows the first `[c]` in `text`, whether or not that is a checkbox.
pub fn after_box(text: &str) -> Option<&str> {
    let (at, _) = text.match_indices(']').find(|(at, _)| text[..*at].chars().nth_back(1) == Some('['))?;
    Some(&text[at + 1..])
}

/// A note's block structure. Byte offsets in `markdown` and `visible` are the same as in the note.
pub struct Blocks {
    markdown: String,
    /// The note with inline code and comments masked.
    pub visible: String,
    items: Vec<Range<usize>>,
    pub fenced_code: Vec<Range<usize>>,
    pub indented_code: Vec<Range<usize>>,
    pub html: Vec<Range<usize>>,
    ambiguous: Vec<Range<usize>>,
}

impl Blocks {
    pub fn of(note: &str) -> Self {
        let mut markdown = prepared(note);
        let mut visible = markdown.clone();
        let comments = comments::find(&mut markdown);
        let [mut items, mut fenced_code, mut indented_code, mut html] = [const { Vec::new() }; 4];
        let mut masks = Vec::new();
        for (event, span) in Parser::new(&markdown).into_offset_iter() {
            match event {
                Event::Start(Tag::Item) => items.push(span),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => fenced_code.push(span),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => indented_code.push(span),
                Event::Start(Tag::HtmlBlock) => html.push(span),
                Event::Code(_) => masks.push((span, CODE)),
                _ => {}
            }
        }
        for (span, filler) in masks.into_iter().chain(comments.hidden.into_iter().map(|span| (span, COMMENT))) {
            let is_inline = !note[span.clone()].contains(['\r', '\n']);
            fill(&mut visible, span, if is_inline { filler } else { '\n' });
        }
        Self { markdown, visible, items, fenced_code, indented_code, html, ambiguous: comments.ambiguous }
    }

    /// The note with its front matter, multi-line comments and fenced code replaced by spaces.
    pub fn without_fenced_code(mut self) -> String {
        self.fenced_code.into_iter().for_each(|span| fill(&mut self.markdown, span, ' '));
        self.markdown
    }
}

pub fn find(note: &str) -> Vec<CheckboxSpans> {
    if after_box(note).is_none() {
        return Vec::new();
    }
    let Blocks { markdown, visible, items, ambiguous, .. } = Blocks::of(note);
    let mut found = Vec::new();
    let mut is_in_merge_conflict = false;
    let mut boxes = items.into_iter().filter_map(|item| Some((status(&markdown, item.start)?, item.end))).peekable();
    for (index, (start, line)) in note::lines(&markdown).enumerate() {
        is_in_merge_conflict = line.starts_with("<<<<<<< ") || is_in_merge_conflict && !line.starts_with(">>>>>>> ");
        let end = start + line.trim_end_matches('\r').len();
        let Some((status, item_end)) = boxes.next_if(|(status, _)| status.start < end) else { continue };
        let rest = &visible[status.end + 1..end];
        let shown = rest.split('\n').next().unwrap_or_default();
        let from = status.end + 1 + shown.len() - shown.trim_start().len();
        let below = markdown.get(end..item_end).unwrap_or_default();
        found.push(CheckboxSpans {
            number: index + 1,
            line: start..end,
            status,
            text: from..from + shown.trim().len(),
            visible: shown.trim().to_owned(),
            is_cut_short: shown.len() < rest.len(),
            has_children: below.contains(|c: char| c != '>' && !c.is_whitespace()),
            is_in_merge_conflict,
            may_be_hidden: holds(&ambiguous, end.saturating_sub(1)),
            continuation: continuation(visible.get(end..item_end).unwrap_or_default()),
        });
    }
    found
}

/// The item's continuation lines, which end where a nested list or a code block begins.
fn continuation(below: &str) -> String {
    let lines = below.split('\n').skip(1).map(|line| line.trim_start_matches([' ', '\t', '>']).trim_end());
    let own = lines.take_while(|line| !is_list_item(line) && !line.starts_with("```") && !line.starts_with("~~~"));
    own.collect::<Vec<_>>().join("\n")
}

/// The character in the box of the list item that starts at `at`.
fn status(markdown: &str, at: usize) -> Option<Range<usize>> {
    let marked = markdown[at..].trim_start_matches([' ', '\t', '\r', '\n', '>']);
    let spaced = marked.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(['-', '*', '+', '.', ')'])?;
    let boxed = spaced.trim_start_matches([' ', '\t']);
    let mut chars = boxed.strip_prefix('[').filter(|_| spaced.len() - boxed.len() <= 4)?.chars();
    let status = chars.next()?;
    let start = markdown.len() - boxed.len() + 1;
    let is_inline = |c: char| !matches!(c, '\r' | '\n');
    let is_box =
        is_inline(status) && chars.next()? == ']' && chars.next().is_some_and(|c| c.is_whitespace() && is_inline(c));
    is_box.then(|| start..start + status.len_utf8())
}

/// Rewrites the note so that CommonMark parses it as Obsidian does. Byte offsets do not change.
fn prepared(note: &str) -> String {
    let mut markdown = note.to_owned();
    for (at, _) in note.match_indices('\r').filter(|(at, _)| !note[at + 1..].starts_with('\n')) {
        markdown.replace_range(at..at + 1, "\n");
    }
    // After a leading blank line, Obsidian reads `---` as a horizontal rule. It counts as front matter there only if
    // the note has an `mdos` key.
    if let FrontMatter::Closed { body, .. } = note::front_matter(&markdown)
        && (markdown.starts_with("---") || note::addresses_mdos(&markdown))
    {
        fill(&mut markdown, 0..body, ' ');
    }
    let deep = note::lines(&markdown).filter(|(_, line)| line.len() > MAX_MARKERS && markers(line) > MAX_MARKERS);
    for start in deep.map(|(start, _)| start).collect::<Vec<_>>() {
        markdown.replace_range(start..start + 1, "x");
    }
    // A callout's title is not a paragraph that the next line can continue, so parse it as a heading.
    for (at, _) in note.match_indices("[!") {
        let before = note[..at].trim_end_matches([' ', '\t', '>']);
        if note[before.len()..at].contains('>') && before.chars().next_back().is_none_or(|c| c == '\n') {
            markdown.replace_range(at..at + 2, "# ");
        }
    }
    markdown
}

fn markers(line: &str) -> usize {
    let prose = line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t>-*+.)".contains(c));
    let prefix = &line[..line.len() - prose.len()];
    prefix.split_ascii_whitespace().count() + prefix.matches('>').count()
}
