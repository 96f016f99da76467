//! Works out which intent an item calls, with which values, and the identity that follows from those.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::civil::Date;
use mdos_ledger::Digest;

use super::timing::{Mention, OWN_DATE, is_unread_date};
use super::{Field, Fields, Item};
use crate::diagnostic::{Fault, fault, nearest, suggest};
use crate::fields::unlinked;
use crate::glob::composed;
use crate::intent::{BindError, Intent};

/// Fields that only categorise an item, and so are allowed whichever intent it calls.
const LABELS: [&str; 2] = ["project", "tags"];

/// Parameters, as they were typed.
pub type Given = BTreeMap<String, String>;

/// A digest of an item's parameters, day and time. Together with the intent and the note, it identifies the item.
/// Editing anything else keeps the identity.
pub fn identity(given: &Given, fields: &Fields) -> Digest {
    Digest::of(&*composed(&serde_json::json!([given, fields.day(), fields.at]).to_string()))
}

impl Item {
    /// The parameter values that the item passes to `intent`, or `None` if it does not call that intent.
    pub fn values_for(&self, intent: &Intent) -> Option<Given> {
        let mut given = match &self.fields.run {
            Some(name) => (composed(name).to_lowercase() == intent.id.as_str().to_lowercase()).then(Given::new)?,
            None if self.fields.is_opted_in() => intent
                .contract
                .handles
                .values(&self.fields.phrase)
                .or_else(|| intent.readings.get(&self.fields.phrase).cloned())?,
            None => return None,
        };
        for (key, value, _) in &self.fields.inline {
            if let Some(name) = parameter(intent, key) {
                given.entry(name.to_owned()).or_insert_with(|| value.clone());
            }
        }
        Some(given)
    }

    /// Whether the item calls `intent` only because a model resolved its phrase to that intent.
    pub fn is_interpreted(&self, intent: &Intent) -> bool {
        self.fields.run.is_none() && intent.contract.handles.values(&self.fields.phrase).is_none()
    }

    /// Why the item must not run, even though it calls `intent`.
    pub(super) fn flaw(&self, intent: &Intent, given: &Given, today: Date) -> Option<Fault> {
        let names = intent.contract.params.names();
        let whole = 0..self.text.len();
        let unset: Vec<_> = names.iter().copied().filter(|name| !given.contains_key(*name)).collect();
        let known = || Field::WORDS.iter().map(|(name, _)| *name).chain(names.iter().copied());
        for (key, value, span) in &self.fields.inline {
            match parameter(intent, key) {
                Some(name) if given[name] != *value => {
                    return Some(fault(span, format!("`{name}` is given twice"), "keep one"));
                }
                None if Field::named(key).is_none() && !LABELS.contains(&&*key.to_lowercase()) => {
                    // Unknown fields are allowed, as notes use them for other purposes. But one that may be a misspelt
                    // parameter is an error, or the default would silently be used.
                    let meant = nearest(key, known().filter(|name| name.len() > 2 && !given.contains_key(*name)));
                    let fix = meant.map(|name| format!("did you mean `{name}`?"));
                    if let Some(fix) = fix.or_else(|| (!unset.is_empty()).then(|| suggest(key, &unset))) {
                        return Some(fault(span, format!("`{}` has no parameter `{key}`", intent.id), fix));
                    }
                }
                _ => {}
            }
        }
        if let Some(name) = known().find(|name| seems_field(&self.fields.description, name)) {
            return Some(fault(&whole, format!("`{name}` is not written as a field"), format!("write `[{name}:: …]`")));
        }
        if let Err(error) = intent.contract.params.bind(given) {
            return Some(match error {
                BindError::Missing { name, .. } => {
                    fault(&whole, format!("the parameter `{name}` is missing"), format!("add `[{name}:: …]`"))
                }
                error => fault(&whole, error, format!("see `params` in {}", intent.source)),
            });
        }
        self.recurrence_fault(today)
            .map(|(cause, fix)| fault(&whole, cause, fix))
            .or_else(|| self.unclear_date(intent, given, today))
    }

    /// A fault if an undated item mentions a later date that it may be meant to wait for. Dates that are parameter
    /// values do not count.
    fn unclear_date(&self, intent: &Intent, given: &Given, today: Date) -> Option<Fault> {
        if self.fields.day().is_some() {
            return None;
        }
        let (values, others): (Vec<_>, Vec<_>) =
            self.fields.inline.iter().partition(|(key, ..)| parameter(intent, key).is_some());
        if let Some((key, _, span)) = others.iter().find(|(key, value, _)| is_unread_date(key, value)) {
            return Some(fault(span, format!("mdos cannot read the date in `{key}`"), OWN_DATE));
        }
        let is_value = |span: &Range<usize>| {
            values.iter().any(|(.., field)| field.contains(&span.start))
                || given.values().any(|value| unlinked(value) == &self.text[span.clone()])
        };
        let first_day = today.max(self.due_from(today).date());
        let mut later = self.fields.mentions.iter().filter(|mention| mention.day > first_day);
        let Mention { day, holder, span } = later.find(|mention| !mention.span.as_ref().is_some_and(is_value))?;
        let cause =
            format!("{holder} has the date {day}, and mdos cannot tell whether the checkbox should wait until then");
        Some(fault(&span.clone().unwrap_or(0..self.text.len()), cause, OWN_DATE))
    }

    /// Why the item's recurrence rule cannot be followed, as a cause and a fix.
    fn recurrence_fault(&self, today: Date) -> Option<(&'static str, &'static str)> {
        let rule = self.fields.repeat.as_ref()?;
        let Some(first_day) = self.fields.day().and(self.fields.first_day()) else {
            return Some(("it repeats and has no date, so it would never stop running", "add a due date"));
        };
        let ticked = today.max(first_day);
        match self.fields.next_dates(ticked).map(|dates| Fields { dates, ..Fields::default() }.first_day()) {
            None => Some(("its rule names no later day", "correct the rule, or remove it")),
            Some(next) if rule.when_done && next <= Some(ticked) => {
                Some(("its next line would be due at once, every time", "bring its dates closer together"))
            }
            Some(_) => None,
        }
    }

    /// Whether the item looks meant to opt in but does not, as with `#mdos/x` or `[run: x]`.
    pub fn is_near_miss(&self) -> bool {
        let has_subtag = self.fields.tags.iter().any(|tag| tag.to_lowercase().starts_with("mdos/"));
        !self.fields.is_opted_in() && (has_subtag || seems_field(&self.fields.description, "run"))
    }
}

fn parameter<'a>(intent: &'a Intent, key: &str) -> Option<&'a str> {
    let key = key.replace([' ', '-'], "_");
    intent.contract.params.names().into_iter().find(|name| name.eq_ignore_ascii_case(&key))
}

/// Whether the description has a malformed field, `[name: …` or `name:: …`, outside code.
fn seems_field(description: &str, name: &str) -> bool {
    let text = description.to_lowercase();
    let name = name.to_lowercase();
    text.split('`').step_by(2).any(|prose| {
        prose.match_indices(&format!("{name}:")).any(|(at, key)| {
            let before = prose[..at].chars().next_back();
            before == Some('[') && !prose[..at].ends_with("[[")
                || before.is_none_or(char::is_whitespace) && prose[at + key.len()..].starts_with(':')
        })
    })
}
