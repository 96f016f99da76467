//! Dates and times of day, as people type them. A spelling with two readings is refused, never guessed.

use std::ops::Range;

use jiff::civil::{Date, Time};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
pub const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MAX_DATE_BYTES: usize = 40;
pub const FIX: &str = "write it as year, month, day: 2027-01-31";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DateError {
    #[error("`{0}` is not a date")]
    NotADate(String),
    #[error("`{0}` is not a whole date")]
    Incomplete(String),
    #[error("`{written}` could be {one} or {other}")]
    Ambiguous { written: String, one: Date, other: Date },
    #[error("`{0}` has no year of four digits")]
    NoYear(String),
    #[error("there is no such day as `{0}`")]
    NoSuchDay(String),
    #[error("there is no such time as `{0}`")]
    NoSuchTime(String),
    #[error("times are in the root's zone, and take no offset")]
    HasOffset,
    /// The mark of another plugin, as it was written.
    #[error("mdos cannot read the date or time in `{0}`")]
    UnreadableMark(String),
}

/// The index of the first name that starts with `word`, which must have at least `shortest` letters.
pub fn abbreviated(word: &str, names: &[&str], shortest: usize) -> Option<usize> {
    let word = word.to_lowercase();
    names.iter().position(|name| word.len() >= shortest && name.starts_with(&word))
}

pub fn month(word: &str) -> Option<i8> {
    abbreviated(word, &MONTHS, 3).map(|index| index as i8 + 1)
}

/// Parses all of `text` as a date. A property editor may have added a time, which is dropped.
pub fn date(text: &str) -> Result<Date, DateError> {
    let text = text.trim().trim_start_matches("[[").trim_end_matches("]]");
    let is_time = |rest: &str| rest.is_empty() || leading_time(&rest[rest.ceil_char_boundary(1)..]).is_some();
    match leading_date(text) {
        Some((date, length)) if is_time(&text[length..]) => date,
        _ => text.parse().map_err(|_| DateError::NotADate(text.to_owned())),
    }
}

/// The date at the start of `text`, and its length. `None` unless `text` starts like a year, month and day in some
/// order.
pub fn leading_date(text: &str) -> Option<(Result<Date, DateError>, usize)> {
    let Readings { days, has_year, length } = readings(text)?;
    let written = text[..length].to_owned();
    let date = match days[..] {
        [one, other] if one != other => Err(DateError::Ambiguous { written, one, other }),
        [date, ..] => Ok(date),
        [] if !has_year => Err(DateError::NoYear(written)),
        [] => Err(DateError::NoSuchDay(written)),
    };
    Some((date, length))
}

/// Each date in `text`, with its span. An ambiguous date gives the later day. The spellings of journal pages,
/// `2027_03_01` and `2027年3月1日`, are recognised too.
pub fn all_in(text: &str) -> Vec<(Date, Range<usize>)> {
    // Each replacement has the same length, so that the spans fit `text`.
    let plain = text.replace('_', "-").replace(['年', '月'], "—");
    let mut found = Vec::new();
    let mut from = 0;
    let mut previous = ' ';
    for (at, c) in plain.char_indices() {
        let before = std::mem::replace(&mut previous, c);
        let starts_word = c.is_ascii_digit() && !before.is_ascii_digit()
            || c.is_ascii_alphabetic() && !before.is_ascii_alphanumeric();
        if starts_word
            && at >= from
            && let Some(Readings { days, length, .. }) =
                readings(&plain[at..plain.floor_char_boundary(at + MAX_DATE_BYTES)])
            && let Some(day) = days.into_iter().max()
        {
            from = at + length;
            found.push((day, at..from));
        }
    }
    found
}

/// The days that three numbers or words can mean.
struct Readings {
    days: Vec<Date>,
    has_year: bool,
    length: usize,
}

fn readings(text: &str) -> Option<Readings> {
    let is_gap = |c: char| c.is_whitespace() || "-/.,‐‑‒–—−".contains(c);
    let mut parts = [""; 3];
    let mut end = 0;
    for (index, part) in parts.iter_mut().enumerate() {
        let rest = if index == 0 { text } else { text[end..].trim_start_matches(is_gap) };
        let after = match rest.trim_start_matches(|c: char| c.is_ascii_digit()) {
            after if after.len() < rest.len() => after,
            _ => rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        *part = Some(&rest[..rest.len() - after.len()]).filter(|part| !part.is_empty())?;
        let after = ["st", "nd", "rd", "th"].iter().find_map(|suffix| after.strip_prefix(suffix)).unwrap_or(after);
        end = text.len() - after.len();
    }
    let written = &text[..end];
    let number = |part: &str| part.parse::<u32>().ok();
    let [first, second, third] = parts;
    // Three numbers are a date only if both separators are the same, and are not a space or a comma.
    let gaps: Vec<_> = written.split(|c: char| c.is_ascii_digit()).filter(|gap| !gap.is_empty()).collect();
    let is_numeric = parts.iter().all(|part| number(part).is_some());
    if is_numeric
        && !gaps.iter().all(|gap| *gap == gaps[0] && gap.starts_with(|c: char| c != ',' && !c.is_whitespace()))
    {
        return None;
    }
    let named = |part| month(part).map(|month| month as u32);
    let readings = match (number(first), number(second), number(third)) {
        (Some(year), _, Some(day)) if first.len() >= 4 => vec![(year, number(second).or(named(second))?, day)],
        (Some(day), None, Some(year)) => vec![(year, named(second)?, day)],
        (None, Some(day), Some(year)) => vec![(year, named(first)?, day)],
        (Some(one), Some(other), Some(year)) => vec![(year, other, one), (year, one, other)],
        _ => return None,
    };
    let days = readings
        .into_iter()
        .filter(|(year, ..)| (1000..9000).contains(year))
        .filter_map(|(year, month, day)| Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok());
    Some(Readings { days: days.collect(), has_year: first.len() >= 4 || third.len() >= 4, length: end })
}

/// `14:30`, `9:05:30`, `2:30 pm` or `9am` at the start of `text`, and its length.
pub fn leading_time(text: &str) -> Option<(Result<Time, DateError>, usize)> {
    let digits = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ':');
    let clock = text[..text.len() - digits.len()].trim_end_matches(':');
    let suffix = text[clock.len()..].trim_start();
    let half = suffix.get(..2).filter(|_| !suffix[2..].starts_with(char::is_alphabetic));
    let half = half.and_then(|half| ["am", "pm"].iter().position(|word| half.eq_ignore_ascii_case(word)));
    let end = if half.is_some() { text.len() - suffix.len() + 2 } else { clock.len() };
    let numbers = clock.split(':').map(|part| part.parse::<i8>().ok()).collect::<Option<Vec<_>>>()?;
    let time = match (&numbers[..], half) {
        ([_], None) => return None,
        _ if clock.split(':').skip(1).any(|part| part.len() < 2) => return None,
        ([hour, rest @ ..], _) if rest.len() < 3 && half.is_none_or(|_| (1..=12).contains(hour)) => {
            let hour = half.map_or(*hour, |half| hour % 12 + 12 * half as i8);
            let part = |index| rest.get(index).copied();
            Time::new(hour, part(0).unwrap_or(0), part(1).unwrap_or(0), 0).ok()
        }
        _ => None,
    };
    Some((time.ok_or_else(|| DateError::NoSuchTime(text[..end].to_owned())), end))
}
