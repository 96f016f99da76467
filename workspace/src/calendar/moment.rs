//! Writes a date in a Moment.js format, as Obsidian and its plugins do in English.

use jiff::Span;
use jiff::civil::{Date, DateTime, Weekday};
use serde::{Deserialize, Serialize};

/// Longest first, so that `MMMM` is not read as twice `MM`.
const TOKENS: [&str; 44] = [
    "YYYY", "GGGG", "gggg", "MMMM", "DDDD", "dddd", "DDDo", "MMM", "DDD", "ddd", "YY", "GG", "gg", "Qo", "MM", "Mo",
    "DD", "Do", "dd", "do", "WW", "Wo", "ww", "wo", "HH", "hh", "mm", "ss", "Y", "Q", "M", "D", "d", "e", "E", "W",
    "w", "H", "h", "m", "s", "A", "a", "N",
];
/// Moment's shorthands for whole dates.
const SHORTHANDS: [(&str, &str); 6] = [
    ("LLLL", "dddd, MMMM D, YYYY h:mm A"),
    ("LLL", "MMMM D, YYYY h:mm A"),
    ("LTS", "h:mm:ss A"),
    ("LL", "MMMM D, YYYY"),
    ("LT", "h:mm A"),
    ("L", "MM/DD/YYYY"),
];

/// How weeks are numbered for the tokens `w` and `gggg`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WeekRule {
    /// The first day of a week, counted from Sunday.
    pub first_day: i8,
    /// Week 1 is the one with 4 January, as in Britain, and not the one with 1 January.
    pub is_iso: bool,
}

pub enum Piece<'a> {
    Literal(&'a str),
    Token(&'static str),
}

impl WeekRule {
    pub const ISO: Self = Self { first_day: 1, is_iso: true };

    fn days_into_week(self, weekday: Weekday) -> i8 {
        (weekday.to_sunday_zero_offset() - self.first_day).rem_euclid(7)
    }

    pub fn start_of_week(self, date: Date) -> Date {
        date.saturating_sub(Span::new().days(self.days_into_week(date.weekday())))
    }

    /// The day of `date`'s week that is `weekday`.
    pub fn day_of_week(self, date: Date, weekday: Weekday) -> Date {
        self.start_of_week(date).saturating_add(Span::new().days(self.days_into_week(weekday)))
    }

    /// The year that a date's week belongs to, and the week's number in it.
    fn week_of(self, date: Date) -> (i16, i16) {
        let deciding_day = self.start_of_week(date).saturating_add(Span::new().days(if self.is_iso { 3 } else { 6 }));
        (deciding_day.year(), (deciding_day.day_of_year() - 1) / 7 + 1)
    }
}

pub fn pieces(mut format: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(c) = format.chars().next() {
        if let Some((literal, rest)) = format.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            pieces.push(Piece::Literal(literal));
            format = rest;
        } else if let Some((shorthand, whole)) = SHORTHANDS.iter().find(|(name, _)| format.starts_with(name)) {
            pieces.extend(self::pieces(whole));
            format = &format[shorthand.len()..];
        } else if let Some(token) = TOKENS.iter().find(|token| format.starts_with(**token)) {
            pieces.push(Piece::Token(token));
            format = &format[token.len()..];
        } else {
            let escaped = format.strip_prefix('\\').filter(|rest| !rest.is_empty());
            let literal = escaped.unwrap_or(format);
            let (character, rest) = literal.split_at(literal.chars().next().unwrap_or(c).len_utf8());
            pieces.push(Piece::Literal(character));
            format = rest;
        }
    }
    pieces
}

pub fn format(time: DateTime, format: &str, weeks: WeekRule) -> String {
    let text = |piece| match piece {
        Piece::Literal(text) => text.to_owned(),
        Piece::Token(token) => token_text(token, time, weeks),
    };
    pieces(format).into_iter().map(text).collect()
}

fn token_text(token: &str, time: DateTime, weeks: WeekRule) -> String {
    let date = time.date();
    let named = |directive: &str| time.strftime(directive).to_string();
    let number: i16 = match token.trim_end_matches('o') {
        "MMMM" => return named("%B"),
        "MMM" => return named("%b"),
        "dddd" => return named("%A"),
        "ddd" => return named("%a"),
        "dd" => return named("%a")[..2].to_owned(),
        "A" => return named("%p"),
        "a" => return named("%P"),
        "N" => return "AD".to_owned(),
        "YYYY" | "Y" => return named("%Y"),
        "GGGG" => return WeekRule::ISO.week_of(date).0.to_string(),
        "gggg" => return weeks.week_of(date).0.to_string(),
        "DDDD" => return named("%j"),
        "DDD" => return with_suffix(token, date.day_of_year()),
        "YY" => date.year() % 100,
        "GG" => WeekRule::ISO.week_of(date).0 % 100,
        "gg" => weeks.week_of(date).0 % 100,
        "Q" => (i16::from(date.month()) + 2) / 3,
        "MM" | "M" => date.month().into(),
        "DD" | "D" => date.day().into(),
        "d" => date.weekday().to_sunday_zero_offset().into(),
        "e" => weeks.days_into_week(date.weekday()).into(),
        "E" => date.weekday().to_monday_one_offset().into(),
        "WW" | "W" => WeekRule::ISO.week_of(date).1,
        "ww" | "w" => weeks.week_of(date).1,
        "HH" | "H" => time.hour().into(),
        "hh" | "h" => (i16::from(time.hour()) + 11) % 12 + 1,
        "mm" | "m" => time.minute().into(),
        _ => time.second().into(),
    };
    if token.len() == 2 && !token.ends_with('o') { format!("{number:02}") } else { with_suffix(token, number) }
}

/// The number, as an ordinal if the token asks for one.
fn with_suffix(token: &str, number: i16) -> String {
    let suffix = match (number % 100, number % 10) {
        _ if !token.ends_with('o') => "",
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_give_what_moment_gives() {
        let sunday = WeekRule::default();
        let monday = WeekRule { first_day: 1, is_iso: false };
        for (time, written, weeks, expected) in [
            ("2027-01-04", "YYYY/MM-MMMM/DD ddd", sunday, "2027/01-January/04 Mon"),
            ("2027-03-22", "dddd, MMM Do YY", sunday, "Monday, Mar 22nd 27"),
            ("2027-03-12", "Do [of] M, [Q]Q, DDDD DDDo", sunday, "12th of 3, Q1, 071 71st"),
            ("2027-01-03", "GGGG-[W]WW E", sunday, "2026-W53 7"),
            ("2027-01-03", "gggg-[W]ww e", sunday, "2027-W02 0"),
            ("2026-12-27", "gggg-[W]ww", sunday, "2027-W01"),
            ("2027-01-03", "gggg-[W]ww e", monday, "2027-W01 6"),
            ("2027-01-03", "gggg-[W]w", WeekRule::ISO, "2026-W53"),
            ("2027-01-04T00:05", "h:mm a HH", sunday, "12:05 am 00"),
            ("2027-01-04", "LL \\W 年", sunday, "January 4, 2027 W 年"),
        ] {
            assert_eq!(format(time.parse().unwrap(), written, weeks), expected, "{written}");
        }
    }
}
