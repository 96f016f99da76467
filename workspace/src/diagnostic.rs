//! A message about a file: where, why, and what to do.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use mdos_ledger::text::{clip, plain};

/// What is wrong with a stretch of text, before it is tied to a file.
#[derive(Clone, Debug)]
pub struct Fault {
    pub span: Range<usize>,
    pub cause: String,
    pub fix: String,
    /// The line may hold a secret, so it is not quoted: cron would mail it.
    pub is_private: bool,
    pub is_duplicate_key: bool,
}

pub fn fault(span: &Range<usize>, cause: impl ToString, fix: impl ToString) -> Fault {
    Fault {
        span: span.clone(),
        cause: cause.to_string(),
        fix: fix.to_string(),
        is_private: false,
        is_duplicate_key: false,
    }
}

/// What is wrong with a value and how to correct it, before the value's place in a file is known.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct ValueError {
    pub cause: String,
    pub fix: String,
}

impl ValueError {
    pub fn new(cause: impl ToString, fix: impl ToString) -> Self {
        Self { cause: cause.to_string(), fix: fix.to_string() }
    }

    pub fn at(self, span: &Range<usize>) -> Fault {
        fault(span, self.cause, self.fix)
    }
}

impl Fault {
    pub fn private(self) -> Self {
        Self { is_private: true, ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub file: String,
    pub excerpt: Option<Box<Excerpt>>,
    pub cause: String,
    pub fix: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Excerpt {
    /// Counted from 1, like `column`.
    pub line: usize,
    pub column: usize,
    /// How many characters of the line are marked. It may be more than the line has.
    pub length: usize,
    text: String,
    marked: Range<usize>,
}

impl Diagnostic {
    pub fn new(file: impl ToString, cause: impl ToString, fix: impl ToString) -> Self {
        Self {
            file: file.to_string(),
            excerpt: None,
            cause: clip(&cause.to_string(), 600),
            fix: clip(&fix.to_string(), 600),
        }
    }

    pub(crate) fn at(file: &str, text: &str, fault: Fault) -> Self {
        let start = text.floor_char_boundary(fault.span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |index| index + 1);
        let line = if fault.is_private { "…" } else { text[line_start..].lines().next().unwrap_or_default() };
        let from = line.floor_char_boundary(start - line_start);
        let to = line.floor_char_boundary(fault.span.end.saturating_sub(line_start)).max(from);
        let before = plain(&line[..from]);
        let marked = plain(&line[from..to]);
        let excerpt = Excerpt {
            line: text[..line_start].matches('\n').count() + 1,
            column: line[..from].chars().count() + 1,
            length: if fault.is_private { usize::MAX } else { line[from..to].chars().count() },
            marked: before.len()..before.len() + marked.len(),
            text: before + &marked + &plain(&line[to..]),
        };
        Self { excerpt: Some(Box::new(excerpt)), ..Self::new(file, fault.cause, fault.fix) }
    }

    /// Sets the line number of a diagnostic that was built from a single line of text.
    pub(crate) fn on_line(mut self, line: usize) -> Self {
        self.excerpt.iter_mut().for_each(|excerpt| excerpt.line = line);
        self
    }

    /// For an excerpt that is not spelt as the line in the file is.
    pub(crate) fn for_whole_line(mut self) -> Self {
        self.excerpt.iter_mut().for_each(|excerpt| excerpt.length = usize::MAX);
        self
    }

    /// The word that the fix suggests, and the word of the cause that it should replace, if the cause quotes one.
    pub fn suggestion(&self) -> Option<(&str, Option<&str>)> {
        let (_, rest) = self.fix.split_once("did you mean `").or_else(|| self.cause.split_once("did you mean `"))?;
        let (meant, _) = rest.split_once("`?")?;
        let quoted =
            self.cause.split('`').skip(1).step_by(2).map(|word| word.trim_start_matches("${").trim_end_matches('}'));
        let distance = |word: &&str| strsim::damerau_levenshtein(&word.to_lowercase(), &meant.to_lowercase());
        Some((meant, quoted.filter(|word| *word != meant).min_by_key(distance).filter(|word| distance(word) <= 3)))
    }

    /// `FILE` or `FILE:LINE`.
    pub fn place(&self) -> String {
        self.excerpt.as_ref().map_or(self.file.clone(), |excerpt| format!("{}:{}", self.file, excerpt.line))
    }

    /// Renders the excerpt, a caret, the cause and the fix, as a compiler would. The text has ANSI colours, which the
    /// output stream may strip.
    pub fn render(&self) -> String {
        self.render_as(Level::ERROR)
    }

    pub fn render_warning(&self) -> String {
        self.render_as(Level::WARNING)
    }

    fn render_as(&self, level: Level<'_>) -> String {
        let file = plain(&self.file);
        let cause = plain(&self.cause);
        let (fix, rows) = mdos_ledger::text::split_rows(&self.fix);
        let fix = plain(fix);
        let title = level.primary_title(cause);
        let group = match &self.excerpt {
            Some(excerpt) => title.element(
                Snippet::source(&excerpt.text)
                    .line_start(excerpt.line)
                    .path(&file)
                    .annotation(AnnotationKind::Primary.span(excerpt.marked.clone())),
            ),
            None => title.element(annotate_snippets::Origin::path(&file)),
        };
        let rendered = Renderer::styled().render(&[group.element(Level::HELP.message(fix))]);
        [vec![rendered], rows].concat().join("\n")
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.place(), self.cause, self.fix)
    }
}

impl std::error::Error for Diagnostic {}

/// The candidate of which `word` is most likely a misspelling, if any is close enough.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 256).to_lowercase();
    let distances =
        candidates.into_iter().map(|other| (strsim::damerau_levenshtein(&word, &other.to_lowercase()), other));
    distances.min().filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 3)).map(|(_, other)| other)
}

/// The fix for a word that is none of `candidates`.
pub fn suggest(word: &str, candidates: &[&str]) -> String {
    match (nearest(word, candidates.iter().copied()), candidates) {
        (Some(candidate), _) => format!("did you mean `{candidate}`?"),
        (None, []) => "remove it".to_owned(),
        (None, _) => format!("use one of `{}`", candidates.join("`, `")),
    }
}
