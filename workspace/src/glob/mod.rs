//! Globs over paths and names, matched part by part. That lets the gate ask of a folder whether a glob covers all of
//! it or reaches into it, without listing the folder.

mod compare;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use globset::{GlobBuilder, GlobMatcher};
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

pub use compare::PathSet;

const MAX_GLOB_BYTES: usize = 2048;

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Glob {
    text: String,
    #[serde(skip)]
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Literal(String),
    /// `*` and then plain text: the usual case, which needs no automaton.
    Suffix(String),
    Pattern(Arc<Pattern>),
    /// `**`
    AnyDepth,
}

/// A compiled matcher takes tens of kilobytes, and a policy may have thousands of patterns. So one is compiled only
/// when a name has all its plain text.
#[derive(Debug)]
struct Pattern {
    text: String,
    matcher: OnceLock<Option<Box<GlobMatcher>>>,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, GlobError> {
        Self::parse(text).map(|_| Self { text: text.to_owned(), matcher: OnceLock::new() })
    }

    fn parse(text: &str) -> Result<globset::Glob, GlobError> {
        let glob = GlobBuilder::new(text).backslash_escape(true).empty_alternates(true).build();
        glob.map_err(|error| GlobError::Syntax(error.kind().clone()))
    }

    /// Runs of plain text that every match has, in this order.
    fn required(&self) -> impl Iterator<Item = &str> {
        // Whatever lies between the first and the last of these may be a choice, a class or an escape.
        const SPECIAL: [char; 5] = ['{', '}', '[', ']', '\\'];
        let start = self.text.split(SPECIAL).next().unwrap_or_default();
        let end = self.text.rsplit_once(SPECIAL).map_or("", |(_, end)| end);
        [start, end].into_iter().flat_map(|plain| plain.split(['*', '?'])).filter(|run| !run.is_empty())
    }

    fn is_match(&self, name: &str) -> bool {
        let has_required = self.required().try_fold(name, |rest, run| Some(rest.split_once(run)?.1)).is_some();
        let compile = || Self::parse(&self.text).ok().map(|glob| Box::new(glob.compile_matcher()));
        has_required && self.matcher.get_or_init(compile).as_ref().is_some_and(|matcher| matcher.is_match(name))
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GlobError {
    #[error("a glob is at most {MAX_GLOB_BYTES} bytes long")]
    TooLong,
    #[error("it contains `..`")]
    ParentFolder,
    #[error("{0}")]
    Syntax(globset::ErrorKind),
    /// The glob is not allowed where it is used, such as in a policy row.
    #[error("{0}")]
    Unfit(&'static str),
}

/// Normalises to NFC, so that accents compare equal however a file system stores them.
pub fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfc().collect::<String>().into() }
}

pub(crate) fn is_plain(text: &str) -> bool {
    !text.contains(['*', '?', '[', '{', '\\'])
}

/// A glob that matches `text` and nothing else.
pub fn escape(text: &str) -> String {
    text.chars().flat_map(|c| "*?[]{},\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

impl Glob {
    /// A trailing `/` means all that is in the folder.
    pub fn new(text: &str) -> Result<Self, GlobError> {
        if text.len() > MAX_GLOB_BYTES {
            return Err(GlobError::TooLong);
        }
        let mut parts = Vec::new();
        for part in composed(text).split('/').filter(|part| !matches!(*part, "" | ".")) {
            parts.push(match part {
                "**" => Part::AnyDepth,
                ".." => return Err(GlobError::ParentFolder),
                _ if is_plain(part) => Part::Literal(part.to_owned()),
                _ if part.strip_prefix('*').is_some_and(is_plain) => Part::Suffix(part[1..].to_owned()),
                _ => Part::Pattern(Arc::new(Pattern::new(part)?)),
            });
        }
        if text.ends_with('/') {
            parts.push(Part::AnyDepth);
        }
        parts.shrink_to_fit();
        Ok(Self { text: text.to_owned(), parts })
    }

    /// A glob for one path, whatever characters that has.
    pub fn literal(path: &str) -> Self {
        let parts = composed(path).split('/').map(|part| Part::Literal(part.to_owned())).collect();
        Self { text: path.to_owned(), parts }
    }

    /// A glob that is written as `text` and matches as `self` does, for a text that is still to be filled in.
    pub fn written_as(self, text: &str) -> Self {
        Self { text: text.to_owned(), ..self }
    }

    /// The same glob in lower case.
    pub fn to_lowercase(&self) -> Option<Self> {
        let text = self.text.to_lowercase();
        if self.is_literal() { Some(Self::literal(&text)) } else { Self::new(&text).ok() }
    }

    /// The path below which all its matches lie. It is empty if they can be anywhere.
    pub fn fixed_part(&self) -> &str {
        if self.is_literal() { &self.text } else { Self::split_literal(&self.text).0 }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A path that most likely matches: `any` for each run of stars, and the first of each choice.
    pub fn example(&self, any: &str) -> String {
        let mut path = String::new();
        let mut chars = self.as_str().chars().peekable();
        let mut is_in_braces = false;
        while let Some(c) = chars.next() {
            match c {
                '\\' => path.extend(chars.next()),
                '*' if chars.peek() == Some(&'*') => {}
                '*' => path += any,
                '?' => path.push('a'),
                '[' => {
                    path.extend(chars.next().map(|first| if matches!(first, '!' | '^') { 'a' } else { first }));
                    chars.find(|c| *c == ']');
                }
                '{' | '}' => is_in_braces = c == '{',
                ',' if is_in_braces => is_in_braces = chars.find(|c| *c == '}').is_none(),
                _ => path.push(c),
            }
        }
        path
    }

    pub fn is_literal(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Literal(_)))
    }

    /// The one path that it matches, if it has no wildcard.
    pub fn only_path(&self) -> Option<String> {
        let names = self.parts.iter().map(|part| if let Part::Literal(name) = part { Some(&**name) } else { None });
        Some(names.collect::<Option<Vec<_>>>()?.join("/"))
    }

    pub fn ends_in_name(&self) -> bool {
        !self.text.rsplit('/').next().unwrap_or_default().contains('*')
    }

    /// The text up to the first part with a wildcard, and the rest.
    pub fn split_literal(text: &str) -> (&str, &str) {
        let length = text.split_inclusive('/').take_while(|part| is_plain(part)).map(str::len).sum();
        text.split_at(length)
    }

    pub fn matches(&self, path: &str) -> bool {
        self.walk(path).whole
    }

    /// Whether the glob matches `path` or a folder above it.
    pub fn matches_at_or_above(&self, path: &str) -> bool {
        self.walk(path).at_or_above
    }

    /// Whether the glob matches everything that `folder` could hold.
    pub fn covers(&self, folder: &str) -> bool {
        self.covering_tail().is_some_and(|tail| self.walk(folder).positions.contains(&tail))
    }

    /// The position of a final `**` or `**/*`.
    fn covering_tail(&self) -> Option<usize> {
        match &self.parts[..] {
            [before @ .., Part::AnyDepth] => Some(before.len()),
            [before @ .., Part::AnyDepth, Part::Suffix(suffix)] if suffix.is_empty() => Some(before.len()),
            _ => None,
        }
    }

    /// Whether the glob matches anything that `folder` could hold.
    pub fn reaches_into(&self, folder: &str) -> bool {
        self.walk(folder).positions.iter().any(|&at| at < self.parts.len())
    }

    /// Whether a part of the glob matches the hidden `name` with an explicit leading dot, as it must to select hidden
    /// files.
    pub fn names_hidden(&self, name: &str) -> bool {
        self.parts.iter().any(|part| match part {
            Part::Literal(literal) => literal == name,
            Part::Pattern(pattern) => pattern.text.starts_with('.') && pattern.is_match(name),
            _ => false,
        })
    }

    /// Follows every way of matching at once, so the cost is the product of the two lengths at worst.
    fn walk(&self, path: &str) -> Walk {
        let end = self.parts.len();
        let mut positions = Vec::new();
        self.enter(0, &mut positions);
        let mut at_or_above = positions.contains(&end);
        for name in composed(path).split('/').filter(|name| !name.is_empty()) {
            for at in std::mem::take(&mut positions) {
                match self.parts.get(at) {
                    Some(Part::AnyDepth) => self.enter(at, &mut positions),
                    Some(Part::Literal(literal)) if literal == name => self.enter(at + 1, &mut positions),
                    Some(Part::Suffix(suffix)) if name.ends_with(suffix) => self.enter(at + 1, &mut positions),
                    Some(Part::Pattern(pattern)) if pattern.is_match(name) => self.enter(at + 1, &mut positions),
                    _ => {}
                }
            }
            at_or_above |= positions.contains(&end);
        }
        Walk { whole: positions.contains(&end), at_or_above, positions }
    }

    /// Adds `at`, and the positions after it that a `**` can skip to. Positions arrive in rising order.
    fn enter(&self, mut at: usize, positions: &mut Vec<usize>) {
        while positions.last().is_none_or(|&last| last < at) {
            positions.push(at);
            if !matches!(self.parts.get(at), Some(Part::AnyDepth)) {
                break;
            }
            at += 1;
        }
    }
}

struct Walk {
    /// How many parts of the glob the path can have used up.
    positions: Vec<usize>,
    whole: bool,
    at_or_above: bool,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn naive(glob: &[&str], path: &[&str]) -> bool {
        match (glob, path) {
            ([], _) => path.is_empty(),
            (["**", rest @ ..], _) => (0..=path.len()).any(|skip| naive(rest, &path[skip..])),
            ([part, rest @ ..], [name, below @ ..]) => {
                globset::Glob::new(part).unwrap().compile_matcher().is_match(name) && naive(rest, below)
            }
            _ => false,
        }
    }

    #[test]
    fn a_pattern_that_is_compiled_late_matches_as_one_that_is_compiled_at_once() {
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 2000, ..ProptestConfig::default() };
        proptest!(config, |(text in r"(a|b|é|\*|\?|\\\*|\\|,|\[a\*\]|\[!b\]|\{a\*,\}){1,5}", name in r"[abé*,]{0,4}")| {
            if let Ok(pattern) = Pattern::new(&text) {
                prop_assert_eq!(pattern.is_match(&name), Pattern::parse(&text).unwrap().compile_matcher().is_match(&name));
            }
        });
    }

    fn parts(choices: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(choices), 1..5)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 600, ..Default::default() })]

        #[test]
        fn answers_about_a_folder_hold_for_its_files(
            pattern in parts(&["a", "b", "*", "**", "**", "*b", "a?"]),
            path in parts(&["a", "b", "ab"]),
            cut in 0..4usize,
        ) {
            let glob = Glob::new(&pattern.join("/")).unwrap();
            let matches = glob.matches(&path.join("/"));
            prop_assert_eq!(matches, naive(&pattern, &path));
            let folder = path[..cut.min(path.len() - 1)].join("/");
            prop_assert!(!glob.covers(&folder) || matches);
            prop_assert!(!matches || glob.reaches_into(&folder));
        }
    }

    #[test]
    fn an_example_matches_its_glob() {
        for text in ["in/*.{pdf,PDF}", "**/a,b-[0-9]?.md", r"a\*/[!x]*", "in/**"] {
            let glob = Glob::new(text).unwrap();
            assert!(glob.matches(&glob.example("any")), "{}", glob.example("any"));
        }
    }
}
