//! `handles`: the phrases by which a `#mdos` item calls an intent.

use std::collections::BTreeMap;

use serde::Serialize;

use super::is_variable_name;
use crate::diagnostic::Fault;
use crate::glob::composed;
use crate::yaml::{Node, Value};

const MAX_PHRASE_BYTES: usize = 500;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Phrases(Vec<Phrase>);

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
struct Phrase {
    text: String,
    /// The fixed text before, between and after the names.
    #[serde(skip)]
    fixed: Vec<Vec<char>>,
    #[serde(skip)]
    names: Vec<String>,
}

/// Each character with its offset, normalised for comparison: in lower case, with each run of whitespace as one space.
fn folded(text: &str) -> Vec<(char, usize)> {
    let fold = |c: char| if c.is_whitespace() { ' ' } else { c.to_lowercase().next().unwrap_or(c) };
    let mut chars: Vec<_> = text.char_indices().map(|(at, c)| (fold(c), at)).collect();
    chars.dedup_by(|one, before| (one.0, before.0) == (' ', ' '));
    chars
}

impl Phrases {
    pub(super) fn read(node: &Node) -> Result<Self, Fault> {
        node.each(Phrase::read).map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|phrase| phrase.text.as_str())
    }

    /// Each name, and whether every phrase has it.
    pub(super) fn names(&self) -> BTreeMap<&String, bool> {
        let mut counts = BTreeMap::<_, usize>::new();
        self.0.iter().flat_map(|phrase| &phrase.names).for_each(|name| *counts.entry(name).or_default() += 1);
        counts.into_iter().map(|(name, count)| (name, count == self.0.len())).collect()
    }

    /// What the names stand for in `text`. Of the phrases that fit, the one with the most fixed text counts.
    pub fn values(&self, text: &str) -> Option<BTreeMap<String, String>> {
        let text = composed(text);
        let chars = folded(&text);
        let fitting = self.0.iter().rev().filter_map(|phrase| Some((phrase, phrase.values(&text, &chars)?)));
        fitting.max_by_key(|(phrase, _)| phrase.fixed.iter().map(Vec::len).sum::<usize>()).map(|(_, values)| values)
    }
}

impl Phrase {
    fn read(node: &Node) -> Result<Self, Fault> {
        if matches!(node.value, Value::Map(_)) {
            return Err(node.fault("YAML reads this phrase as keys", "put it in double quotes"));
        }
        let text = composed(node.text()?).into_owned();
        let refuse = |cause: &str| Err(node.fault(cause, "write a phrase such as \"Archive {url}\""));
        let mut fixed = Vec::new();
        let mut names = Vec::new();
        let mut rest = text.as_str();
        while let Some((before, after)) = rest.split_once('{') {
            let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_variable_name(name.trim())) else {
                return refuse("a `{` must enclose the name of a parameter");
            };
            if before.is_empty() && !names.is_empty() || names.iter().any(|other| other == name.trim()) {
                return refuse("each name must come once, with fixed text between two");
            }
            fixed.push(before);
            names.push(name.trim().to_owned());
            rest = after;
        }
        fixed.push(rest);
        if text.len() > MAX_PHRASE_BYTES || fixed.iter().all(|part| part.trim().is_empty()) {
            return refuse("a phrase has some fixed text, and is at most 500 bytes long");
        }
        let fixed = fixed.iter().map(|part| folded(part).into_iter().map(|(c, _)| c).collect()).collect();
        Ok(Self { text, fixed, names })
    }

    /// Matches the phrase against `text`. Each name takes the shortest text that fits, and the last takes the rest.
    fn values(&self, text: &str, chars: &[(char, usize)]) -> Option<BTreeMap<String, String>> {
        let is_at = |fixed: &[char], at: usize| {
            chars.get(at..at + fixed.len()).is_some_and(|part| part.iter().map(|(c, _)| c).eq(fixed))
        };
        let offset = |at: usize| chars.get(at).map_or(text.len(), |(_, offset)| *offset);
        let mut values = BTreeMap::new();
        let mut at = is_at(&self.fixed[0], 0).then_some(self.fixed[0].len())?;
        for (index, (name, after)) in self.names.iter().zip(&self.fixed[1..]).enumerate() {
            let last = chars.len().checked_sub(after.len())?;
            let first = if index + 1 == self.names.len() { last } else { 0 };
            let end = (first.max(at + 1)..=last).find(|&end| is_at(after, end))?;
            values.insert(name.clone(), text[offset(at)..offset(end)].trim().to_owned());
            at = end + after.len();
        }
        (at == chars.len()).then_some(values)
    }
}
