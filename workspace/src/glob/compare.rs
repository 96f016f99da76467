//! Compares two globs without looking at any file. Where it cannot tell, it says that one does not include the other,
//! and that they may overlap.

use super::{Glob, Part};

/// A glob with more choices than this is compared by its text alone.
const MAX_ALTERNATIVES: usize = 256;

/// A glob as a set of paths.
#[derive(Clone, Debug)]
pub struct PathSet {
    glob: Glob,
    /// The set also has all that is below a path that matches.
    is_recursive: bool,
    /// `None` if the glob is too intricate to take apart.
    segments: Option<Vec<Segment>>,
}

#[derive(Clone, Debug)]
enum Segment {
    AnyDepth,
    /// One name, which matches any of these sequences.
    Name(Vec<Vec<Token>>),
}

#[derive(Clone, Debug, PartialEq)]
enum Token {
    /// The matcher works on bytes, so `?` never stands for a character that has several.
    Byte(u8),
    /// `?`
    AnyByte,
    /// `[…]`, as it is written.
    Class(String),
    Star,
}

/// The sequences that one part of a glob stands for, with its `{a,b}` multiplied out.
fn sequences(text: &str) -> Option<Vec<Vec<Token>>> {
    let mut finished = vec![Vec::new()];
    let mut choices: Option<Vec<Vec<Token>>> = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let tokens = match (c, &mut choices) {
            ('{', Some(_)) | ('}', None) => return None,
            ('{', None) => {
                choices = Some(vec![Vec::new()]);
                continue;
            }
            (',', Some(open)) => {
                open.push(Vec::new());
                continue;
            }
            ('}', Some(open)) if finished.len() * open.len() > MAX_ALTERNATIVES => return None,
            ('}', Some(open)) => {
                let joined = |start: &Vec<Token>| open.iter().map(|end| [&start[..], end].concat()).collect::<Vec<_>>();
                finished = finished.iter().flat_map(joined).collect();
                choices = None;
                continue;
            }
            ('*', _) => vec![Token::Star],
            ('?', _) => vec![Token::AnyByte],
            ('[', _) => {
                let (inside, rest) = chars.as_str().split_once(']')?;
                if inside.trim_start_matches(['!', '^']).is_empty() {
                    return None;
                }
                chars = rest.chars();
                vec![Token::Class(inside.to_owned())]
            }
            ('\\', _) => bytes(&chars.next()?.to_string()),
            _ => bytes(&c.to_string()),
        };
        match choices.as_mut().and_then(|open| open.last_mut()) {
            Some(choice) => choice.extend(tokens),
            None => finished.iter_mut().for_each(|sequence| sequence.extend(tokens.clone())),
        }
    }
    Some(finished)
}

fn bytes(text: &str) -> Vec<Token> {
    text.bytes().map(Token::Byte).collect()
}

impl Segment {
    fn of(part: &Part) -> Option<Self> {
        Some(match part {
            Part::AnyDepth => Self::AnyDepth,
            Part::Literal(name) => Self::Name(vec![bytes(name)]),
            Part::Suffix(suffix) => Self::Name(vec![[vec![Token::Star], bytes(suffix)].concat()]),
            Part::Pattern(pattern) => Self::Name(sequences(&pattern.text)?),
        })
    }

    fn is_any_depth(&self) -> bool {
        matches!(self, Self::AnyDepth)
    }

    fn includes(&self, other: &Self) -> bool {
        let (Self::Name(own), Self::Name(others)) = (self, other) else { return false };
        others.iter().all(|other| own.iter().any(|own| sequence_includes(own, other)))
    }

    fn may_overlap(&self, other: &Self) -> bool {
        let (Self::Name(own), Self::Name(others)) = (self, other) else { return true };
        let is_star = |token: &Token| *token == Token::Star;
        own.iter().any(|own| others.iter().any(|other| may_meet(own, other, is_star, Token::may_overlap)))
    }
}

impl Token {
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Star) => false,
            (Self::Class(class), Self::Byte(byte)) => class_has(class, *byte) == Some(true),
            _ => *self == Self::AnyByte || self == other,
        }
    }

    fn may_overlap(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Byte(own), Self::Byte(other)) => own == other,
            (Self::Class(class), Self::Byte(byte)) | (Self::Byte(byte), Self::Class(class)) => {
                class_has(class, *byte) != Some(false)
            }
            _ => true,
        }
    }
}

/// `None` unless the class has only ASCII letters and digits, and ranges of them.
fn class_has(class: &str, byte: u8) -> Option<bool> {
    let mut rest = class.strip_prefix(['!', '^']).unwrap_or(class).as_bytes();
    let is_negated = rest.len() < class.len();
    let mut has = false;
    while !rest.is_empty() {
        let (range, length) = match *rest {
            [first, b'-', last, ..] => (first..=last, 3),
            _ => (rest[0]..=rest[0], 1),
        };
        if !range.start().is_ascii_alphanumeric() || !range.end().is_ascii_alphanumeric() {
            return None;
        }
        has |= range.contains(&byte);
        rest = &rest[length..];
    }
    Some(has != is_negated)
}

/// How far `own` can have got once it has taken in all of `other`, as one flag for each position. A repeating item,
/// which is `*` or `**`, takes in any number of items. Any other takes in one that it `includes`.
fn positions<T>(own: &[T], other: &[T], repeats: fn(&T) -> bool, includes: fn(&T, &T) -> bool) -> Vec<bool> {
    let skip_repeating = |mut reached: Vec<bool>| {
        (0..own.len()).for_each(|at| reached[at + 1] |= reached[at] && repeats(&own[at]));
        reached
    };
    let start = skip_repeating((0..=own.len()).map(|at| at == 0).collect());
    other.iter().fold(start, |reached, item| {
        let mut next = vec![false; reached.len()];
        for at in (0..own.len()).filter(|at| reached[*at]) {
            next[at] |= repeats(&own[at]);
            next[at + 1] |= !repeats(&own[at]) && includes(&own[at], item);
        }
        skip_repeating(next)
    })
}

fn sequence_includes(own: &[Token], other: &[Token]) -> bool {
    positions(own, other, |token| *token == Token::Star, Token::includes)[own.len()]
}

/// Whether one text could match both sequences.
fn may_meet<T>(one: &[T], other: &[T], repeats: fn(&T) -> bool, may_overlap: fn(&T, &T) -> bool) -> bool {
    let mut reached = vec![vec![false; other.len() + 2]; one.len() + 2];
    reached[0][0] = true;
    for (i, j) in (0..=one.len()).flat_map(|i| (0..=other.len()).map(move |j| (i, j))) {
        if !reached[i][j] {
            continue;
        }
        let is_repeating = one.get(i).is_some_and(repeats) || other.get(j).is_some_and(repeats);
        reached[i + 1][j] |= is_repeating;
        reached[i][j + 1] |= is_repeating;
        reached[i + 1][j + 1] |= one.get(i).zip(other.get(j)).is_some_and(|(one, other)| may_overlap(one, other));
    }
    reached[one.len()][other.len()]
}

impl PathSet {
    pub fn new(glob: &Glob, is_recursive: bool) -> Self {
        let below = is_recursive.then_some(Some(Segment::AnyDepth));
        Self { glob: glob.clone(), is_recursive, segments: glob.parts.iter().map(Segment::of).chain(below).collect() }
    }

    pub fn glob(&self) -> &Glob {
        &self.glob
    }

    /// One set for each way through its `{a,b}`. Together they are this set.
    pub fn alternatives(&self) -> Vec<Self> {
        let mut all = vec![Vec::new()];
        for segment in self.segments.iter().flatten() {
            let choices = match segment {
                Segment::Name(sequences) => sequences.iter().map(|one| Segment::Name(vec![one.clone()])).collect(),
                Segment::AnyDepth => vec![Segment::AnyDepth],
            };
            if all.len() * choices.len() > MAX_ALTERNATIVES {
                return vec![self.clone()];
            }
            let extended = |start: &Vec<Segment>, choice: &Segment| start.iter().chain([choice]).cloned().collect();
            all = all.iter().flat_map(|start| choices.iter().map(move |choice| extended(start, choice))).collect();
        }
        all.into_iter()
            .map(|segments| Self { segments: self.segments.as_ref().and(Some(segments)), ..self.clone() })
            .collect()
    }

    /// Whether this has every path of `other`, and [covers](Glob::covers) every folder that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (&self.segments, &other.segments) else {
            let is_everything = matches!(self.glob.parts[..], [Part::AnyDepth]);
            return is_everything || self.glob.text == other.glob.text && self.is_recursive >= other.is_recursive;
        };
        let reached = |others| positions(own, others, Segment::is_any_depth, Segment::includes);
        let covers_all = match (self.glob.covering_tail(), other.glob.covering_tail()) {
            (_, None) => true,
            (own_tail, Some(tail)) => {
                let reached = reached(&others[..tail]);
                own_tail.is_some_and(|at| reached[at]) || self.is_recursive && reached[own.len()]
            }
        };
        covers_all && reached(others)[own.len()]
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (&self.segments, &other.segments) else { return true };
        may_meet(own, others, Segment::is_any_depth, Segment::may_overlap)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn set(text: &str) -> PathSet {
        PathSet::new(&Glob::new(text).unwrap(), false)
    }

    #[test]
    fn usual_globs_are_compared_exactly() {
        for (wide, narrow) in [
            ("**", "notes/**"),
            ("notes/**", "notes/a/*.md"),
            ("**/*.md", "notes/**/a*.md"),
            ("*.{md,txt}", "a.txt"),
            ("day-[0-9]?.md", "day-12.md"),
            ("*.example.org/**", "api.example.org/443"),
        ] {
            assert!(set(wide).includes(&set(narrow)) && !set(narrow).includes(&set(wide)), "{wide} {narrow}");
        }
        for (one, other) in [("notes/a/**", "notes/b/**"), ("**/*.md", "**/*.txt"), ("a/*", "a/*/b"), ("[0-9]*", "x*")]
        {
            assert!(!set(one).may_overlap(&set(other)), "{one} {other}");
        }
    }

    fn texts(parts: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(parts), 1..=most).prop_map(|parts| parts.join("/"))
    }

    const PARTS: &[&str] = &["a", "b", "é", "*", "*", "**", "**", "*b", "a*", "?", "{a,b}", "{*,a}", "[!a]", "[a-b]*"];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn no_path_contradicts_an_answer(
            globs in [texts(PARTS, 3), texts(PARTS, 3)],
            recursive in any::<[bool; 2]>(),
            paths in prop::collection::vec(texts(&["a", "b", "ab", "é", "c"], 4), 20),
        ) {
            let [one, other] = [0, 1].map(|at| PathSet::new(&Glob::new(&globs[at]).unwrap(), recursive[at]));
            let has = |set: &PathSet, path| set.glob.matches(path) || set.is_recursive && set.glob.matches_at_or_above(path);
            let covers = |set: &PathSet, path| set.glob.covers(path) || set.is_recursive && has(set, path);
            let includes = other.alternatives().iter().all(|other| one.includes(other));
            let may_overlap = one.may_overlap(&other);
            prop_assert!(one.includes(&one));
            for path in &paths {
                prop_assert!(!includes || !has(&other, path) || has(&one, path), "{path}");
                prop_assert!(!includes || !covers(&other, path) || covers(&one, path), "{path}/");
                prop_assert!(may_overlap || !has(&one, path) || !has(&other, path), "{path}");
            }
        }
    }
}
