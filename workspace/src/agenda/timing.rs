//! The dates and times that an item has beyond the fields of Tasks and Dataview. Each is either honoured, or keeps the
//! item from running early by making it invalid.

use std::ops::Range;

use jiff::civil::{Date, ISOWeekDate, Time, Weekday};

use super::boxes::CheckboxSpans;
use super::comments::fill;
use super::fields::{Fields, has_alarm};
use super::marks::{Field, Kind, Mark, marks, moment};
use super::note_date::{NoteDate, in_name};
use super::outline::OutlineContext;
use super::plugin_dates::{MAX_MARK_BYTES, field_named, without_weekday};
use crate::dates::{self, DateError, leading_time};

pub const OWN_DATE: &str = "give it a date of its own, such as `⏳ 2027-01-31`";

/// A date that may be the item's own date, or may only be mentioned in passing.
#[derive(Clone, Debug)]
pub struct Mention {
    pub day: Date,
    /// Where the date was found, in words for a message.
    pub holder: &'static str,
    /// The date's span, if it is in the item's own text.
    pub span: Option<Range<usize>>,
}

impl Fields {
    /// Takes the marks of other plugins in the item's own line. The first date is the item's, unless it has one
    /// already.
    pub(super) fn take_plugin_marks(&mut self, text: &str, marks: &[Mark]) {
        for mark in marks {
            let Kind::Plugin(field) = mark.kind else { continue };
            let day = self.read_mark(field, &text[mark.value.clone()], &text[mark.span.clone()], &mark.span);
            if day.is_some() && self.repeat.is_some() {
                let cause = format!(
                    "it repeats, but mdos cannot advance a date that is written as `{}`",
                    &text[mark.span.clone()]
                );
                self.flag_ambiguity(&mark.span, cause, "write that date as `📅 2027-01-31`");
            }
            match day {
                Some(day) if self.day().is_none() => drop(self.dates.insert(field, day)),
                day => self.not_before = self.not_before.max(day),
            }
        }
    }

    /// Returns the day of a mark, and stores its time in `not_before_time`.
    fn read_mark(&mut self, field: Field, value: &str, written: &str, span: &Range<usize>) -> Option<Date> {
        let value = without_weekday(value);
        let read = match field {
            Field::At => {
                leading_time(&value).filter(|(_, length)| *length == value.len()).map(|(time, _)| (None, Some(time)))
            }
            _ => moment(&value)
                .filter(|moment| moment.length == value.len())
                .map(|moment| (Some(moment.date), moment.time)),
        };
        let read = read.ok_or_else(|| DateError::UnreadableMark(written.to_owned()));
        match read.and_then(|(day, time)| Ok((day.transpose()?, time.transpose()?))) {
            Ok((day, time)) => {
                self.not_before_time = self.not_before_time.max(time);
                day
            }
            Err(cause) => {
                self.flag_ambiguity(
                    span,
                    cause,
                    "write `⏳ 2027-01-31`, with `[at:: 14:30]` or a `🔁` rule if it needs one",
                );
                None
            }
        }
    }

    /// Reads dates and times from outside the fields: the prose, the lines below, the outline and the note's name.
    pub(super) fn take_surroundings(
        &mut self,
        found: &CheckboxSpans,
        own_marks: &[Mark],
        place: OutlineContext,
        note: NoteName<'_>,
    ) {
        let whole = 0..found.visible.len();
        let prose = prose(&found.visible, own_marks);
        for mark in marks(&found.continuation) {
            if let Kind::Plugin(field) = mark.kind {
                let day =
                    self.read_mark(field, &found.continuation[mark.value], &found.continuation[mark.span], &whole);
                self.not_before = self.not_before.max(day);
            }
        }
        if has_alarm(&found.continuation) {
            self.flag_ambiguity(&whole, "a `⏰` time is not read", "write `⏳ DATE` and `[at:: 14:30]`");
        }
        let time = opening_time(&prose).max(self.time_in_fields());
        self.not_before_time = self.not_before_time.max(time).max(place.time.filter(|_| self.day().is_none()));

        if self.first_day().is_none() {
            match note.date.cloned().or_else(|| time.and(in_name(note.name)).map(NoteDate::Day)) {
                Some(NoteDate::Day(day)) => self.note_day = Some(day),
                Some(NoteDate::Unreadable(format)) => self.flag_ambiguity(
                    &whole,
                    format!("its note's name may be a date in the format `{format}`, which mdos cannot read"),
                    OWN_DATE,
                ),
                None => {}
            }
        }
        if !self.is_opted_in() {
            return;
        }
        if place.is_under_template {
            let fix = "move it out of that block, or mark it `[-]`";
            self.flag_ambiguity(
                &whole,
                "it is under a block with `template::`, which Logseq takes for a template",
                fix,
            );
        }
        if note.may_be_template {
            let fix = "name the template with its folder in the plugin's settings";
            self.flag_ambiguity(&whole, "its note has the name of a template in the vault's settings", fix);
        }
        if place.is_archived {
            self.flag_ambiguity(&whole, "it is in the archive of its board", "mark it `[-]`, or move it to a lane");
        }
        if let Some(span) = unread_mark(&prose, place.is_on_board) {
            let cause = format!("`{}` looks like a date or a placeholder that mdos cannot read", &prose[span.clone()]);
            self.flag_ambiguity(&span, cause, "write a date as `⏳ 2027-01-31`, or put this in backticks");
        }
        if self.day().is_none() {
            self.take_mentions(&prose, &found.continuation, place);
        }
    }

    /// The time of Full Calendar's `startTime`, or of Reminder's `reminder`.
    fn time_in_fields(&mut self) -> Option<Time> {
        let named = |name: &str| self.inline.iter().find(|(key, ..)| key.eq_ignore_ascii_case(name)).cloned();
        let reminder =
            named("reminder").or_else(|| named("remind")).and_then(|(_, value, _)| moment(&value)?.time?.ok());
        let start = named("startTime").and_then(|(_, value, span)| {
            let time = leading_time(&value).and_then(|(time, _)| time.ok());
            if time.is_none() {
                self.flag_ambiguity(&span, format!("mdos cannot read the time `{value}`"), "write it as 14:30");
            }
            time
        });
        reminder.max(start)
    }

    fn take_mentions(&mut self, prose: &str, below: &str, place: OutlineContext) {
        let in_line = dates::all_in(prose).into_iter().chain(periods_linked(prose)).map(|(day, span)| Mention {
            day,
            holder: "its text",
            span: Some(span),
        });
        let below_prose = self::prose(below, &marks(below));
        let in_sequel = dates::all_in(&below_prose).into_iter().map(|(day, _)| (day, "a line below it"));
        let elsewhere = in_sequel.chain(place.date).map(|(day, holder)| Mention { day, holder, span: None });
        self.mentions = in_line.chain(elsewhere).collect();

        // Logseq puts a block's properties on the lines below it.
        let mut properties = below.lines().filter_map(|line| line.trim().split_once(":: "));
        if let Some((key, _)) = properties.find(|(key, value)| is_unread_date(key, value)) {
            self.flag_ambiguity(
                &(0..prose.len()),
                format!("mdos cannot read the date in `{key}::` below it"),
                OWN_DATE,
            );
        }
    }
}

/// Day Planner starts a line with its time, as `18:00` or `18.00 - 19.00`. Tags and emphasis may come before it.
fn opening_time(prose: &str) -> Option<Time> {
    let words: Vec<_> = prose.split_whitespace().skip_while(|word| word.starts_with('#')).take(3).collect();
    let opening = words.join(" ");
    let opening = opening.trim_start_matches(['[', '*', '_', '=']);
    let read = |text: &str| leading_time(text).and_then(|(time, _)| time.ok());
    read(opening).or_else(|| {
        let dotted = opening.replace('.', ":");
        let (start, end) = dotted.split_once(['-', '–'])?;
        read(end.trim()).and(read(start.trim())).filter(|_| start.trim().len() <= "18:00".len())
    })
}

/// The first day of each linked note of a day, a week, a month or a quarter: `[[20270301]]`, `[[2027-W09]]`,
/// `[[2027-03]]`, `[[2027-Q1]]`.
fn periods_linked(prose: &str) -> impl Iterator<Item = (Date, Range<usize>)> {
    let first_day = |name: &str| match name.split_once('-') {
        None => Date::strptime("%Y%m%d", name).ok().filter(|_| name.len() == 8),
        Some((year, period)) => {
            let year = year.parse().ok().filter(|_| year.len() == 4)?;
            match (period.strip_prefix('W'), period.strip_prefix('Q')) {
                (Some(week), _) => {
                    ISOWeekDate::new(year, week.parse().ok()?, Weekday::Monday).ok().map(ISOWeekDate::date)
                }
                (_, Some(quarter)) => {
                    Date::new(year, quarter.parse::<i8>().ok()?.checked_mul(3)?.checked_sub(2)?, 1).ok()
                }
                _ => Date::new(year, period.parse().ok()?, 1).ok(),
            }
        }
    };
    prose.match_indices("[[").filter_map(move |(at, open)| {
        let start = at + open.len();
        let length = prose[start..].bytes().take_while(|byte| byte.is_ascii_digit() || b"-WQ".contains(byte)).count();
        let span = start..start + length;
        first_day(&prose[span.clone()])
            .filter(|_| prose[span.end..].starts_with([']', '|', '#']))
            .map(|day| (day, span))
    })
}

/// The name of an item's note, and what follows from it.
#[derive(Clone, Copy)]
pub struct NoteName<'a> {
    pub name: &'a str,
    pub may_be_template: bool,
    /// The day that a plugin of the vault takes from the name.
    pub date: Option<&'a NoteDate>,
}

/// Whether a field has the name of a date field, but a value with no readable date.
pub fn is_unread_date(key: &str, value: &str) -> bool {
    field_named(key).is_some() && !value.is_empty() && dates::all_in(value).is_empty()
}

/// `text` with spaces in place of its URLs and its recognised fields and plugin marks.
fn prose(text: &str, marks: &[Mark]) -> String {
    let mut prose = text.to_owned();
    let is_known =
        |mark: &&Mark| mark.field(text).is_some() && !mark.value.is_empty() || matches!(mark.kind, Kind::Plugin(_));
    marks.iter().filter(is_known).for_each(|mark| fill(&mut prose, mark.span.clone(), ' '));
    let mut from = 0;
    while let Some(start) = text[from..].find("://").map(|at| from + at) {
        from = text[start..].find(char::is_whitespace).map_or(text.len(), |length| start + length);
        let end = prose.floor_char_boundary(from);
        fill(&mut prose, start..end, ' ');
    }
    prose
}

/// Finds text that looks like a date but cannot be read: a template placeholder, Todoist's `{{03-01}}`, `#tomorrow`, or
/// Kanban's `{…}` after a custom trigger character.
fn unread_mark(prose: &str, is_on_board: bool) -> Option<Range<usize>> {
    let mut at = 0;
    for word in prose.split(' ') {
        let lower = word.to_lowercase();
        let after = |open: &str| lower.split_once(open).map(|(_, rest)| rest);
        let is_digit = |c: char| c.is_ascii_digit();
        let is_placeholder = |rest: &str| {
            rest.starts_with(is_digit) || ["date", "time", "title"].iter().any(|name| rest.starts_with(name))
        };
        let is_unread = after("{{").is_some_and(is_placeholder)
            || word.starts_with("<%")
            || lower == "#tomorrow"
            || is_on_board
                && after("{").is_some()
                && prose[at..prose.floor_char_boundary(at + MAX_MARK_BYTES)]
                    .split('}')
                    .next()
                    .is_some_and(|inside| inside.contains(is_digit));
        if is_unread {
            return Some(at..at + word.len());
        }
        at += word.len() + 1;
    }
    None
}
