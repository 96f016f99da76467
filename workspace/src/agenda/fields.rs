//! Interprets the marks of an item: its dates, priority, recurrence, tags and other fields.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::civil::{Date, Time};
use mdos_ledger::words;

use super::marks::{Field, Kind, Mark, is_gap, moment};
use super::plugin_dates::is_bare_time;
use super::recurrence::Rule;
use super::timing::Mention;
use crate::ValueError;
use crate::dates::{self, leading_time};
use crate::diagnostic::{Fault, fault};
use crate::fields::{unlinked, word};

words! {
    /// Most urgent first.
    Priority {
        Highest = "highest",
        High = "high",
        Medium = "medium",
        Normal = "normal",
        Low = "low",
        Lowest = "lowest",
    }
}

const SIGNS: [(&str, Priority); 6] = [
    ("🔺", Priority::Highest),
    ("⏫", Priority::High),
    ("🔼", Priority::Medium),
    ("🔽", Priority::Low),
    ("⏬", Priority::Lowest),
    ("none", Priority::Normal),
];

/// An item as release c9971ab parses it, with the marks of other plugins as plain words. A ledger may identify the item
/// by this form.
#[derive(Clone, Debug)]
pub struct LegacyFields {
    pub description: String,
    pub phrase: String,
    pub dates: BTreeMap<Field, Date>,
}

#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// The text without its fields, comments and block id.
    pub description: String,
    /// The description without `#mdos` and without leading or trailing tags. `handles` is matched against this.
    pub phrase: String,
    /// Set if the line has marks of other plugins.
    pub former: Option<LegacyFields>,
    /// Without their `#`.
    pub tags: Vec<String>,
    pub dates: BTreeMap<Field, Date>,
    pub at: Option<Time>,
    /// An extra day and time before which the item does not run. Neither is part of the item's identity.
    pub not_before: Option<Date>,
    pub not_before_time: Option<Time>,
    /// The day taken from the note's name, if the item has no other date.
    pub note_day: Option<Date>,
    /// Dates in or around the item that may be meant as its date. Empty unless the item opts in and has no date of its
    /// own.
    pub mentions: Vec<Mention>,
    pub priority: Option<Priority>,
    pub repeat: Option<Rule>,
    pub id: Option<String>,
    pub depends_on: Vec<String>,
    /// The word after `⛔ a`, which may be an id that lacks its comma.
    pub after_ids: Option<String>,
    /// `🏁 delete`
    pub deletes: bool,
    /// The next occurrence has no scheduled date, if it has another.
    pub drops_scheduled: bool,
    pub run: Option<String>,
    /// Every inline field, as key, value and span.
    pub inline: Vec<(String, String, Range<usize>)>,
    /// A fault that is reported whether or not the item opts in.
    pub error: Option<Fault>,
    /// An ambiguity that is harmless in a plain checkbox, but makes an item that opts in invalid.
    pub ambiguity: Option<Fault>,
}

/// Whether `text` has `⏰` or `⏲` and then a digit, as the Reminder and Todoist plugins write a time.
pub(super) fn has_alarm(text: &str) -> bool {
    let mut values = text.split(['⏰', '⏲']).skip(1).map(|after| after.trim_start_matches(|c| is_gap(c) || c == '['));
    values.any(|value| value.starts_with(|c: char| c.is_ascii_digit()))
}

impl Fields {
    pub fn read(text: &str, marks: &[Mark]) -> Self {
        let mut fields = Self::default();
        let mut given = BTreeMap::new();
        // The spans to cut from the description. `true` marks a tag, which is cut only from the phrase.
        let mut cuts = Vec::new();
        let mut plugin_cuts = Vec::new();
        for mark in marks {
            let value = &text[mark.value.clone()];
            match (&mark.kind, mark.field(text)) {
                (Kind::Tag, _) => fields.tags.push(value.to_owned()),
                (Kind::Plugin(_), _) => {
                    plugin_cuts.extend((!is_bare_time(text, mark)).then(|| mark.span.clone()));
                    continue;
                }
                (Kind::Unclosed, _) => {
                    fields.flag_ambiguity(
                        &mark.span,
                        format!("the field `{value}` is never closed"),
                        "add its bracket",
                    );
                    continue;
                }
                (Kind::Inline(key), _) => {
                    fields.inline.push((text[key.clone()].to_owned(), value.to_owned(), mark.span.clone()))
                }
                _ => {}
            }
            if let Some(field) = mark.field(text) {
                if !fields.take(field, value, mark) && matches!(mark.kind, Kind::Emoji(_)) {
                    continue;
                }
                if given.insert(field, value).is_some_and(|before| before != value) && field != Field::DependsOn {
                    fields.flag_ambiguity(&mark.span, format!("`{field}` is given twice"), "keep one");
                }
            }
            if mark.kind == Kind::Emoji(Field::DependsOn) {
                fields.after_ids = text[mark.span.end..].split_whitespace().next().map(str::to_owned);
            }
            cuts.push((mark.span.clone(), mark.kind == Kind::Tag));
        }
        fields.describe(text, &cuts);
        if !plugin_cuts.is_empty() {
            fields.cut_plugin_marks(text, &cuts, &plugin_cuts);
        }
        fields.take_plugin_marks(text, marks);
        let prose = fields.description.clone();
        let whole = 0..text.len();
        if prose.starts_with("~~") {
            fields.flag_ambiguity(&whole, "it is struck out", "mark it `[-]`, or remove the `~~`");
        } else if has_alarm(&prose) {
            fields.flag_ambiguity(&whole, "a `⏰` time is not read", "write `⏳ DATE` and `[at:: 14:30]`");
        }
        fields
    }

    pub fn is_opted_in(&self) -> bool {
        self.run.is_some() || self.tags.iter().any(|tag| tag.eq_ignore_ascii_case("mdos"))
    }

    /// From `[project:: NAME]` and `#project/NAME`.
    pub fn projects(&self) -> impl Iterator<Item = &str> {
        let fields = self.inline.iter().filter(|(key, ..)| key.eq_ignore_ascii_case("project"));
        fields.map(|(_, name, _)| unlinked(name)).chain(self.tags.iter().filter_map(|tag| tag.strip_prefix("project/")))
    }

    pub(super) fn flag_ambiguity(&mut self, span: &Range<usize>, cause: impl ToString, fix: &str) {
        self.ambiguity.get_or_insert_with(|| fault(span, cause, fix));
    }

    /// Stores `value` in `field`. Returns whether it could be read as a value of that field.
    fn take(&mut self, field: Field, value: &str, mark: &Mark) -> bool {
        let unclear = |fix: String| match value {
            "" => ValueError::new(format!("the `{field}` field has no value that mdos can read"), fix),
            _ => ValueError::new(format!("`{value}` is not a value for `{field}`"), fix),
        };
        let has_year = value.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() >= 4);
        let is_decoration = matches!(mark.kind, Kind::Emoji(_)) && !has_year;
        let taken = match field {
            Field::Created | Field::Done | Field::Cancelled if is_decoration => return false,
            _ if field.is_date() => self.take_date(field, value, &mark.span).ok_or_else(|| unclear(dates::FIX.into())),
            Field::At => {
                let time = leading_time(value).filter(|(_, length)| *length == value.len());
                time.map(|(time, _)| self.take_time(time, &mark.span))
                    .ok_or_else(|| unclear("write it as 14:30".into()))
            }
            Field::Priority => word(value, &SIGNS)
                .or_else(|_| word(value, Priority::WORDS))
                .map(|priority| self.priority = Some(priority))
                .map_err(|unknown| unclear(unknown.to_string())),
            Field::Repeat => Rule::parse(value).map(|rule| self.repeat = Some(rule)),
            Field::OnCompletion => word(value, &[("keep", false), ("delete", true)])
                .map(|deletes| self.deletes = deletes)
                .map_err(|unknown| unclear(unknown.to_string())),
            Field::Id | Field::DependsOn if value.is_empty() => Err(unclear("give an id, or remove it".into())),
            _ => {
                self.take_name(field, value);
                Ok(())
            }
        };
        taken.map_err(|error| self.flag_ambiguity(&mark.span, error.cause, &error.fix)).is_ok()
    }

    fn take_name(&mut self, field: Field, value: &str) {
        let ids = value.split(',').map(|id| id.trim_matches(is_gap)).filter(|id| !id.is_empty());
        match field {
            // An empty `[run:: ]` opts in, so that it is reported.
            Field::Run => self.run = Some(unlinked(value).to_owned()),
            Field::Id => self.id = Some(value.to_owned()),
            _ => self.depends_on.extend(ids.map(str::to_owned)),
        }
    }

    fn take_date(&mut self, field: Field, value: &str, span: &Range<usize>) -> Option<()> {
        let moment = moment(value).filter(|moment| moment.length == value.len())?;
        match moment.date {
            Ok(date) => drop(self.dates.insert(field, date)),
            Err(cause) => drop(self.error.get_or_insert_with(|| fault(span, cause, dates::FIX))),
        }
        if let Some(time) = moment.time.filter(|_| field <= Field::Start) {
            self.take_time(time, span);
        }
        Some(())
    }

    fn take_time(&mut self, time: Result<Time, crate::dates::DateError>, span: &Range<usize>) {
        match time {
            Ok(time) if self.at.replace(time).is_some_and(|before| before != time) => {
                self.flag_ambiguity(span, "it has two times of day", "keep one")
            }
            Ok(_) => {}
            Err(cause) => drop(self.error.get_or_insert_with(|| fault(span, cause, "write it as 14:30"))),
        }
    }

    /// Cuts the marks of other plugins from the description. Like tags, they are cut from the phrase only at its ends,
    /// since in the middle they may be part of a value.
    fn cut_plugin_marks(&mut self, text: &str, cuts: &[(Range<usize>, bool)], marks: &[Range<usize>]) {
        let phrase = std::mem::take(&mut self.phrase);
        self.former = Some(LegacyFields { description: self.description.clone(), phrase, dates: self.dates.clone() });
        let with_marks = |are_like_tags| {
            let mut all: Vec<_> =
                marks.iter().map(|span| (span.clone(), are_like_tags)).chain(cuts.iter().cloned()).collect();
            all.sort_by_key(|(span, _)| span.start);
            all
        };
        self.describe(text, &with_marks(true));
        let phrase = std::mem::take(&mut self.phrase);
        self.describe(text, &with_marks(false));
        self.phrase = phrase;
    }

    /// Takes the Tasks plugin's global filter out of the phrase, where it could become part of a parameter.
    pub(super) fn remove_global_filter(&mut self, filter: &str) {
        let without = |text: &str| format!(" {text} ").replace(&format!(" {filter} "), " ").trim().to_owned();
        if self.run.is_some() || without(&self.phrase) == self.phrase {
            return;
        }
        let Self { description, phrase, dates, .. } = self.clone();
        self.description = without(&description);
        self.phrase = without(&phrase);
        self.former.get_or_insert(LegacyFields { description, phrase, dates });
    }

    fn describe(&mut self, text: &str, cuts: &[(Range<usize>, bool)]) {
        // Runs of prose, and tags, in order.
        let mut parts = Vec::new();
        let mut from = 0;
        for (span, is_tag) in cuts {
            parts.push((from..span.start, false));
            parts.extend(is_tag.then(|| (span.clone(), true)));
            from = span.end;
        }
        parts.push((from..text.len(), false));
        parts.retain(|(span, _)| text[span.clone()].contains(|c| !is_gap(c)));
        let join = |parts: &mut dyn Iterator<Item = &(Range<usize>, bool)>| {
            let mut joined = String::new();
            let mut end = 0;
            for (span, _) in parts {
                let part = &text[span.clone()];
                if span.start == end {
                    joined += part;
                } else {
                    joined.truncate(joined.trim_end_matches(is_gap).len());
                    joined.extend([" ", part.trim_start_matches(is_gap)]);
                }
                end = span.end;
            }
            joined.trim_matches(is_gap).to_owned()
        };
        self.description = join(&mut parts.iter());
        // The full stop of "Clip this #mdos." is no part of a value.
        if let [.., (_, true), (last, false)] = &parts[..]
            && matches!(&text[last.clone()], "." | "!")
        {
            parts.pop();
        }
        let is_prose = |(_, is_tag): &(_, bool)| !is_tag;
        if let Some((first, last)) = parts.iter().position(is_prose).zip(parts.iter().rposition(is_prose))
            && self.is_opted_in()
        {
            self.phrase = join(
                &mut parts[first..=last].iter().filter(|(span, _)| !text[span.clone()].eq_ignore_ascii_case("#mdos")),
            );
        }
    }

    /// The item's scheduled date, or else its due or start date. With `at`, this is part of the item's identity.
    pub fn day(&self) -> Option<Date> {
        [Field::Scheduled, Field::Due, Field::Start].iter().find_map(|field| self.dates.get(field)).copied()
    }

    /// The first day on which the item may run.
    pub fn first_day(&self) -> Option<Date> {
        self.day().max(self.dates.get(&Field::Start).copied()).max(self.not_before).or(self.note_day)
    }

    /// The dates of the next occurrence when the item is ticked on `today`. All move by the same number of days.
    pub fn next_dates(&self, today: Date) -> Option<BTreeMap<Field, Date>> {
        let mut dates: BTreeMap<_, _> =
            self.dates.range(..=Field::Start).map(|(field, date)| (*field, *date)).collect();
        if self.drops_scheduled && dates.len() > 1 {
            dates.remove(&Field::Scheduled);
        }
        let (_, &reference) = dates.first_key_value()?;
        let shift = self.repeat.as_ref()?.next(reference, today)?.duration_since(reference);
        dates.into_iter().map(|(field, date)| Some((field, date.checked_add(shift).ok()?))).collect()
    }
}
