//! The stretches of a note that Obsidian does not show as Markdown: `%% %%`, `<!-- -->` and `$$ $$`, outside code.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

const MARKS: [(&str, &str); 3] = [("%%", "%%"), ("<!--", "-->"), ("$$", "$$")];
/// A comment with half a code fence in it costs another parse. After this many, the rest of the note counts as hidden.
const MAX_PARSES: usize = 20;

/// The comments of a note. Both lists are sorted by offset.
#[derive(Default)]
pub struct Comments {
    pub hidden: Vec<Range<usize>>,
    /// Spans that a comment marker in the middle of a line may or may not be meant to hide.
    pub ambiguous: Vec<Range<usize>>,
}

/// Replaces each byte of `span` with `filler`, except line endings.
pub fn fill(text: &mut String, span: Range<usize>, filler: char) {
    let kept = |byte| if matches!(byte, b'\r' | b'\n') { byte as char } else { filler };
    let filled: String = text[span.clone()].bytes().map(kept).collect();
    text.replace_range(span, &filled);
}

pub fn holds(spans: &[Range<usize>], at: usize) -> bool {
    spans.get(spans.partition_point(|span| span.end <= at)).is_some_and(|span| span.start <= at)
}

/// Finds the comments in `markdown`, and replaces the multi-line ones with spaces.
pub fn find(markdown: &mut String) -> Comments {
    let places = |mark: &str| markdown.match_indices(mark).map(|(at, _)| at).collect::<Vec<_>>();
    let closings = MARKS.map(|(_, close)| places(close));
    let openings = (0..MARKS.len()).flat_map(|kind| places(MARKS[kind].0).into_iter().map(move |at| (at, kind)));
    let mut openings: Vec<_> = openings.collect();
    openings.sort_unstable();
    let blanks = crate::note::lines(markdown).filter(|(_, line)| !openings.is_empty() && line.trim().is_empty());
    let blanks: Vec<_> = blanks.map(|(at, _)| at).collect();
    let after = |places: &[usize], at: usize| places.get(places.partition_point(|&place| place < at)).copied();

    let mut comments = Comments::default();
    let mut code = Code::default();
    let mut first_multiline = None;
    for (at, kind) in openings {
        let (open, close) = MARKS[kind];
        if holds(&comments.hidden, at) {
            continue;
        }
        let before = markdown[..at].trim_end_matches([' ', '\t', '>']);
        let opens_line = before.is_empty() || before.ends_with('\n');
        let end = match (code.holds(markdown, at), after(&closings[kind], at + open.len())) {
            (None, _) => markdown.len(),
            (Some(is_code), _) if is_code || markdown[..at].ends_with('\\') || open == "$$" && !opens_line => continue,
            (_, Some(closing)) if !opens_line && after(&blanks, at).is_some_and(|blank| blank < closing) => {
                comments.ambiguity(at..closing);
                continue;
            }
            (_, Some(closing)) => closing + close.len(),
            (_, None) if open == "$$" => continue,
            // This marker is never closed, so an earlier mid-line marker may be the unpaired one. If this marker starts
            // a line, it hides the rest of the note.
            (_, None) => {
                first_multiline.into_iter().for_each(|first| comments.ambiguity(first..at));
                if opens_line { markdown.len() } else { continue }
            }
        };
        if markdown[at..end].contains('\n') {
            first_multiline = first_multiline.or((!opens_line).then_some(at));
            code.forget_across(end);
            fill(markdown, at..end, ' ');
        }
        comments.hidden.push(at..end);
    }
    comments
}

impl Comments {
    fn ambiguity(&mut self, mut span: Range<usize>) {
        while let Some(last) = self.ambiguous.pop_if(|last| last.end >= span.start) {
            span = last.start.min(span.start)..last.end.max(span.end);
        }
        self.ambiguous.push(span);
    }
}

/// The spans of code in a note, parsed on first use.
#[derive(Default)]
struct Code {
    spans: Option<Vec<Range<usize>>>,
    parses: usize,
}

impl Code {
    /// Whether `at` is inside code. `None` once the note has been parsed more than `MAX_PARSES` times.
    fn holds(&mut self, markdown: &str, at: usize) -> Option<bool> {
        let spans = self.spans.get_or_insert_with(|| {
            self.parses += 1;
            let events = Parser::new(markdown).into_offset_iter();
            events
                .filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))))
                .map(|(_, span)| span)
                .collect()
        });
        (self.parses <= MAX_PARSES).then(|| holds(spans, at))
    }

    /// Drops the cached spans if one crosses `end`, the end of a comment: a backtick inside a comment opens no code.
    fn forget_across(&mut self, end: usize) {
        self.spans.take_if(|spans| holds(spans, end - 1));
    }
}
