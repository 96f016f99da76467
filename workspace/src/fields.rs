//! Reads typed values out of YAML nodes, as people write them.

use std::time::Duration;

use mdos_ledger::IntentId;

use crate::diagnostic::{Fault, fault, suggest};
use crate::glob::composed;
use crate::source::Source;
use crate::yaml::{Key, Node, Value};

/// Keys that Obsidian and its plugins add to any note. A space stands for any separator, or none.
#[rustfmt::skip]
pub const EDITOR_KEYS: &[&str] = &[
    "title", "tags", "tag", "aliases", "alias", "cssclasses", "cssclass", "publish", "permalink", "uid", "banner", "icon",
    "created", "updated", "modified", "date created", "date modified", "date updated", "created at", "modified at",
    "updated at", "creation date", "modification date", "last modified", "last updated", "linter yaml title alias",
    "disabled rules",
];
const MAX_LIST_LENGTH: usize = 1000;
const MAX_DAYS: u64 = 3660;

fn is_editor_key(name: &str) -> bool {
    let letters = name.replace([' ', '-', '_'], "");
    name.starts_with("x-") || EDITOR_KEYS.iter().any(|key| key.split(' ').flat_map(str::chars).eq(letters.chars()))
}

/// The keys that a map may have.
pub struct Keys {
    pub known: &'static [&'static str],
}

/// A map whose keys are all known.
#[derive(Default)]
pub struct Fields<'a> {
    entries: Vec<(&'static str, &'a Key, &'a Node)>,
}

impl<'a> Fields<'a> {
    /// The known keys of `node`. Each of the others adds a fault.
    pub fn collect(node: &'a Node, keys: &Keys, in_note: bool, faults: &mut Vec<Fault>) -> Self {
        let mut fields = Self { entries: Vec::new() };
        for (key, value) in node.pairs().map_err(|fault| faults.push(fault)).unwrap_or_default() {
            let name = key.name.trim().to_lowercase();
            if in_note && is_editor_key(&name) {
                continue;
            }
            faults.push(match keys.known.iter().find(|known| **known == name) {
                Some(known) if fields.entries.iter().all(|entry| entry.0 != *known) => {
                    fields.entries.push((known, key, value));
                    continue;
                }
                Some(_) => fault(&key.span, format!("`{name}` is given twice"), "keep one"),
                None => fault(&key.span, format!("unknown key `{}`", key.name), suggest(&name, keys.known)),
            });
        }
        fields
    }

    pub fn of(node: &'a Node, keys: &Keys) -> Result<Self, Fault> {
        let mut faults = Vec::new();
        let fields = Self::collect(node, keys, false, &mut faults);
        faults.into_iter().next().map_or(Ok(fields), Err)
    }

    /// A fault if a value has non-ASCII text and the file has invalid bytes. Comments and editors' keys do not count.
    pub fn invalid_bytes(&self, source: &Source) -> Option<Fault> {
        let mut pending: Vec<_> = self.entries.iter().map(|entry| entry.2).collect();
        while let Some(node) = pending.pop() {
            let invalid = match &node.value {
                Value::Scalar { .. } => source.invalid_bytes_in(node.span.clone()),
                Value::List(items) => {
                    pending.extend(items);
                    None
                }
                Value::Map(pairs) => {
                    pending.extend(pairs.iter().map(|(_, value)| value));
                    pairs.iter().find_map(|(key, _)| source.invalid_bytes_in(key.span.clone()))
                }
            };
            if invalid.is_some() {
                return invalid;
            }
        }
        None
    }

    /// A key with no value is absent: property editors leave such keys behind.
    pub fn get(&self, name: &str) -> Option<&'a Node> {
        self.entries.iter().find(|entry| entry.0 == name).map(|entry| entry.2).filter(|node| !node.is_null())
    }

    pub fn read<T>(&self, name: &str, read: impl FnOnce(&'a Node) -> Result<T, Fault>) -> Result<Option<T>, Fault> {
        self.get(name).map(read).transpose()
    }

    /// The key among `names` that is given, with its value. Giving two is a fault.
    pub fn one_of(&self, names: &[&'static str]) -> Result<Option<(&'static str, &'a Node)>, Fault> {
        let mut given = names.iter().filter_map(|name| Some((*name, self.get(name)?)));
        match (given.next(), given.next()) {
            (Some((first, _)), Some((second, node))) => {
                Err(node.fault(format!("`{first}` and `{second}` cannot both be given"), "keep one"))
            }
            (only, _) => Ok(only),
        }
    }

    /// Like [`Self::read`], but notes the fault and goes on, so that one run of `check` shows them all.
    pub fn take<T>(
        &self,
        name: &str,
        faults: &mut Vec<Fault>,
        read: impl FnOnce(&'a Node) -> Result<T, Fault>,
    ) -> Option<T> {
        self.read(name, read).map_err(|fault| faults.push(fault)).ok().flatten()
    }
}

/// The note's name, if `text` is a link such as `[[jobs/digest|the digest]]`.
pub fn unlinked(text: &str) -> &str {
    let Some(link) = text.strip_prefix("[[").and_then(|rest| rest.strip_suffix("]]")) else { return text };
    let target = link.split(['|', '#']).next().unwrap_or_default();
    target.rsplit('/').next().unwrap_or_default().trim().trim_end_matches(".md")
}

/// A word that is none of the expected ones. It is displayed as advice, such as "did you mean `write`?".
#[derive(Debug, thiserror::Error)]
#[error("{suggestion}")]
pub struct UnknownWord {
    suggestion: String,
}

/// The value that `text` names, in any letter case.
pub fn word<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, UnknownWord> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())).map(|(_, value)| *value);
    found.ok_or_else(|| {
        let expected: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        UnknownWord { suggestion: suggest(text.trim(), &expected) }
    })
}

impl Node {
    pub fn fault(&self, cause: impl ToString, fix: impl ToString) -> Fault {
        fault(&self.span, cause, fix)
    }

    /// The scalar without trimming, for free-form values.
    pub fn verbatim(&self) -> Result<&str, Fault> {
        match &self.value {
            Value::Scalar { text, .. } if text.contains('\0') => {
                Err(self.fault("this has a NUL character", "remove it"))
            }
            Value::Scalar { text, .. } => Ok(text),
            _ => {
                Err(self
                    .fault("a single value is expected here", "give one value, in double quotes if it has brackets"))
            }
        }
    }

    pub fn text(&self) -> Result<&str, Fault> {
        let text = self.verbatim()?.trim();
        if matches!(self.value, Value::Scalar { quoted: false, .. }) && text.starts_with(['“', '”', '‘', '’', '„'])
        {
            let straight = text.trim_matches(['“', '”', '‘', '’', '„']);
            return Err(self.fault("curly quotes do not quote in YAML", format!("write \"{straight}\"")));
        }
        if text.is_empty() { Err(self.fault("this is empty", "give a value, or remove it")) } else { Ok(text) }
    }

    pub fn word<T: Copy>(&self, words: &[(&str, T)]) -> Result<T, Fault> {
        let text = self.text()?;
        word(text, words)
            .map_err(|fix| self.fault(format!("`{text}` is not one of the values that are allowed here"), fix))
    }

    pub fn boolean(&self) -> Result<bool, Fault> {
        self.word(&[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)])
    }

    pub fn whole_number(&self, max: u32) -> Result<u32, Fault> {
        let number = self.text()?.parse().ok().filter(|number| (1..=max).contains(number));
        number
            .ok_or_else(|| self.fault("this is not a number in range", format!("give a whole number from 1 to {max}")))
    }

    pub fn intent_id(&self) -> Result<IntentId, Fault> {
        IntentId::new(composed(unlinked(self.text()?))).map_err(|cause| self.fault(cause, "choose another name"))
    }

    pub fn date(&self) -> Result<jiff::civil::Date, Fault> {
        crate::dates::date(self.text()?).map_err(|cause| self.fault(cause, crate::dates::FIX))
    }

    pub fn duration(&self) -> Result<Duration, Fault> {
        duration(self.text()?)
            .map_err(|cause| self.fault(cause, "write a length of time such as `90s`, `10m` or `1h30m`"))
    }

    pub fn pairs(&self) -> Result<&[(Key, Node)], Fault> {
        match &self.value {
            Value::Map(pairs) => Ok(pairs),
            _ if self.is_null() => Ok(&[]),
            _ => {
                Err(self
                    .fault("keys and values are expected here", "write `{key: value}`, with a space after the colon"))
            }
        }
    }

    /// Reads each item of a list. A single value counts as a list of one, and items that an editor left blank are
    /// skipped.
    pub fn each<'a, T>(&'a self, read: impl FnMut(&'a Node) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        match &self.value {
            Value::List(items) if items.len() > MAX_LIST_LENGTH => {
                Err(self.fault(format!("this list has more than {MAX_LIST_LENGTH} items"), "use a glob or a folder"))
            }
            Value::List(items) => {
                items.iter().filter(|item| !item.is_null() || !item.span.is_empty()).map(read).collect()
            }
            _ => std::iter::once(self).map(read).collect(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DurationError {
    #[error("`{0}` has no unit")]
    NoUnit(String),
    #[error("`{0}` is not between 1 ms and {MAX_DAYS} days")]
    OutOfRange(String),
    #[error("`{0}` is not a length of time")]
    Unreadable(String),
}

pub fn duration(text: &str) -> Result<Duration, DurationError> {
    if text.parse::<f64>().is_ok() {
        return Err(DurationError::NoUnit(text.to_owned()));
    }
    let words =
        text.split_whitespace().map(|word| word.trim_end_matches('.').to_lowercase()).filter(|word| word != "and");
    let span = words.collect::<Vec<_>>().join(" ").parse::<jiff::Span>().ok();
    let length = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    match length.and_then(|length| Duration::try_from(length).ok()) {
        Some(length) if length.as_millis() > 0 && length.as_secs() <= MAX_DAYS * 86_400 => Ok(length),
        Some(_) => Err(DurationError::OutOfRange(text.to_owned())),
        None => Err(DurationError::Unreadable(text.to_owned())),
    }
}
