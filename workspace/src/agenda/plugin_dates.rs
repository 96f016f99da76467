//! The ways in which plugins other than Tasks and Dataview mark a date or a time in an item's line.

use std::ops::Range;

use super::boxes::{CODE, COMMENT};
use super::marks::{Field, Kind, Mark, is_gap, moment};
use crate::dates::{self, WEEKDAYS, abbreviated, leading_time};

/// The names in `@due(…)`, `due:…` and `[due:: …]` that say when an item is for.
const NAMES: [(&str, Field); 14] = [
    ("due", Field::Due),
    ("deadline", Field::Due),
    ("date", Field::Due),
    ("when", Field::Scheduled),
    ("scheduled", Field::Scheduled),
    ("planned", Field::Scheduled),
    ("remind", Field::Scheduled),
    ("reminder", Field::Scheduled),
    ("start", Field::Start),
    ("defer", Field::Start),
    ("wait", Field::Start),
    ("threshold", Field::Start),
    ("snooze", Field::Start),
    ("t", Field::Start),
];
const RELATIVE_DAYS: [&str; 6] = ["today", "tonight", "tomorrow", "next", "someday", "later"];
/// The search for a closing bracket stops after this many bytes, which keeps the cost linear.
pub const MAX_MARK_BYTES: usize = 200;

pub fn field_named(name: &str) -> Option<Field> {
    NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, field)| *field)
}

/// The mark that begins at `at`, if one does.
pub fn mark(text: &str, at: usize) -> Option<Mark> {
    let rest = &text[at..text.floor_char_boundary(at + MAX_MARK_BYTES)];
    let starts_word = text[..at].chars().next_back().is_none_or(|before| is_gap(before) || before == COMMENT);
    // Kanban and Reminder need no space before their marks, but `HEAD@{1}` is no date.
    let is_joined = || (rest.starts_with("@{") || rest.starts_with("@@{") || rest.starts_with("(@")) && !is_index(rest);
    if !starts_word && !is_joined() {
        return None;
    }
    let (field, value, length) = bracketed(rest).or_else(|| prefixed(rest))?;
    Some(Mark { kind: Kind::Plugin(field), span: at..at + length, value: at + value.start..at + value.end })
}

fn is_index(text: &str) -> bool {
    text.strip_prefix("@{").is_some_and(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('}'))
}

/// Whether a mark is only `@` and a time, which is how people also write "at".
pub fn is_bare_time(text: &str, mark: &Mark) -> bool {
    mark.kind == Kind::Plugin(Field::At) && !text[mark.span.clone()].starts_with("@@")
}

/// The field, the span of its value, and the length of the whole mark.
type Parts = (Field, Range<usize>, usize);

/// Kanban's `@{…}`, `@@{…}` and `@[…](…)`, Reminder's `(@…)`, TaskPaper's `@due(…)`, and Logseq's `SCHEDULED: <…>`.
fn bracketed(text: &str) -> Option<Parts> {
    let between = |open: usize, close: char| Some(open..open + text[open..].find(close)?);
    let enclosed = |field, open, close| between(open, close).map(|value| (field, value.clone(), value.end + 1));
    if text.starts_with("@@{") {
        enclosed(Field::At, 3, '}')
    } else if text.starts_with("@{") {
        enclosed(Field::Due, 2, '}')
    } else if text.starts_with("@[") && !text.starts_with("@[[") {
        let value = between(2, ']').filter(|value| is_meant_as_date(&text[value.clone()]))?;
        let link = text[value.end..].starts_with("](").then(|| between(value.end, ')')).flatten();
        Some((Field::Due, value.clone(), link.unwrap_or(value).end + 1))
    } else if text.starts_with("(@") {
        enclosed(Field::Due, 2, ')').filter(|(_, value, _)| is_meant_as_date(&text[value.clone()]))
    } else if let Some(field) = logseq_field(text) {
        enclosed(field, text.find('<')? + 1, '>')
    } else {
        let (name, _) = text.strip_prefix('@')?.split_once('(')?;
        // CardBoard writes `@due(none)` for an item that has no date.
        enclosed(field_named(name)?, name.len() + 2, ')').filter(|(_, value, _)| &text[value.clone()] != "none")
    }
}

fn logseq_field(text: &str) -> Option<Field> {
    let (name, rest) = text.split_once(':')?;
    field_named(name).filter(|_| matches!(name, "SCHEDULED" | "DEADLINE") && rest.trim_start().starts_with('<'))
}

/// `@DATE`, `@[[DATE]]` and `@14:30`, NotePlan's and Slated's `>DATE`, and todo.txt's `due:DATE` and `t:DATE`.
fn prefixed(text: &str) -> Option<Parts> {
    let (field, start) = match text.as_bytes().first()? {
        b'@' => (Field::Due, 1 + usize::from(text[1..].starts_with(' '))),
        b'>' => (Field::Scheduled, 1),
        _ => {
            let name_length = text.bytes().take_while(u8::is_ascii_alphabetic).count();
            text[name_length..].starts_with(':').then_some((field_named(&text[..name_length])?, name_length + 1))?
        }
    };
    let rest = &text[start..];
    let whole = |field, length| (field, start..start + length, start + length);
    // `>18.2.0` is a version.
    if let Some(moment) = moment(rest).filter(|moment| has_year(&rest[..moment.length])) {
        return Some(whole(field, moment.length));
    }
    if let Some((_, length)) = leading_time(rest).filter(|_| text.starts_with('@')) {
        return Some(whole(Field::At, length));
    }
    // `>100` and `@alice` are prose. A word that can only be a day is a mark whose value cannot be read.
    let word = rest.split(|c| is_gap(c) || c == CODE || c == COMMENT).next().unwrap_or_default();
    let is_day = match &text[..start] {
        "@ " => false,
        "@" => is_day_in_words(rest) || is_meant_as_date(rest) && word.contains('/'),
        ">" => is_day_in_words(rest),
        _ => is_meant_as_date(rest),
    };
    is_day.then(|| whole(field, word.len()))
}

fn has_year(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() >= 4)
}

/// `03/01`, `1 Mar`, `20270301`, `+3d`, or a day in words.
pub fn is_meant_as_date(text: &str) -> bool {
    let text = text.trim_start_matches('[');
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_numeric = match text.len() - rest.len() {
        0 => rest.strip_prefix('+').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())),
        digits => digits == 8 || rest.starts_with(['-', '/', '.', ':', ' ', '_', '年']),
    };
    is_numeric || is_day_in_words(text)
}

/// `tomorrow`, `Friday` or `Mar 1`. Short forms such as `sat` or `may` alone could be people, and `@next/font` is a
/// package.
fn is_day_in_words(text: &str) -> bool {
    let text = text.trim_start_matches('[');
    let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
    let is_whole_word = !rest.starts_with(|c: char| c.is_ascii_digit() || "/_-".contains(c));
    is_whole_word && RELATIVE_DAYS.iter().chain(&WEEKDAYS).any(|day| day.eq_ignore_ascii_case(word))
        || dates::month(word).is_some() && rest.trim_start().starts_with(|c: char| c.is_ascii_digit())
}

/// A value without the day of the week that Logseq puts after the date.
pub fn without_weekday(value: &str) -> String {
    let words = value.split_whitespace().filter(|word| abbreviated(word.trim_end_matches(','), &WEEKDAYS, 3).is_none());
    words.collect::<Vec<_>>().join(" ")
}
