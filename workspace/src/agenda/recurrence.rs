//! `🔁` rules: RFC 5545 recurrences in words, which give the same dates as the Tasks plugin. Words that Tasks would
//! ignore are an error here.

use jiff::ToSpan;
use jiff::civil::Date;

use super::marks::is_gap;
use crate::ValueError;
use crate::dates::{WEEKDAYS, abbreviated, month};

const MAX_INTERVAL: i32 = 1000;
/// A rule that matches no day in this many periods never matches. A fifth Monday of February can take 40 years.
const MAX_PERIODS: i32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Day,
    Week,
    Month,
    Year,
}

#[derive(Clone, Debug)]
pub struct Rule {
    unit: Unit,
    interval: i32,
    months: Vec<i8>,
    /// Days of the month. Negative ones count from the end.
    days: Vec<i16>,
    /// Weekdays, with Monday as 0. `Some(n)` means only the nth such day of the month or year.
    weekdays: Vec<(i8, Option<i16>)>,
    pub when_done: bool,
}

fn weekday(word: &str) -> Option<i8> {
    abbreviated(word, &WEEKDAYS, 2).map(|index| index as i8)
}

fn ordinal(word: &str) -> Option<i16> {
    let number = ["st", "nd", "rd", "th"].iter().find_map(|suffix| word.strip_suffix(suffix)?.parse().ok());
    let named = || ["first", "second", "third"].iter().position(|name| *name == word).map(|index| index as i16 + 1);
    number.filter(|number| (1..=53).contains(number)).or_else(named)
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        let lower = text.to_lowercase();
        let words: Vec<_> = lower.split(|c| is_gap(c) || c == ',').filter(|word| !word.is_empty()).collect();
        Self::of(&words).ok_or_else(|| {
            let fix = "write one such as `every 2 weeks on Monday` or `every month on the last when done`";
            ValueError::new(format!("the rule `{text}` is not understood"), fix)
        })
    }

    fn of(words: &[&str]) -> Option<Self> {
        let (words, when_done) = words.strip_suffix(&["when", "done"]).map_or((words, false), |words| (words, true));
        let mut words = words.strip_prefix(&["every"])?;
        let interval = words.first()?.parse().ok().inspect(|_| words = &words[1..]).unwrap_or(1);
        let (unit, details) = match words.first()?.trim_end_matches('s') {
            "day" if words.len() == 1 => (Unit::Day, &words[1..]),
            "week" => (Unit::Week, &words[1..]),
            "month" => (Unit::Month, &words[1..]),
            "year" => (Unit::Year, &words[1..]),
            word if word == "weekday" || weekday(word).is_some() => (Unit::Week, words),
            _ => month(words[0]).map(|_| (Unit::Year, words))?,
        };
        let mut rule = Self { unit, interval, months: Vec::new(), days: Vec::new(), weekdays: Vec::new(), when_done };
        rule.read_details(details)?;
        let counted = rule.weekdays.iter().filter(|(_, nth)| nth.is_some()).count();
        let is_coherent = counted == 0 || counted == rule.weekdays.len() && unit != Unit::Week;
        (is_coherent && (1..=MAX_INTERVAL).contains(&interval)).then_some(rule)
    }

    fn read_details(&mut self, words: &[&str]) -> Option<()> {
        let is_filler = |word: &str| matches!(word, "on" | "in" | "the" | "and" | "or");
        let mut rest =
            Some(words).filter(|words| !words.last().is_some_and(|last| is_filler(last)))?.iter().copied().peekable();
        while let Some(word) = rest.next() {
            let nth = match ordinal(word) {
                Some(nth) => Some(rest.next_if_eq(&"last").map_or(nth, |_| -nth)),
                None => (word == "last").then_some(-1),
            };
            let weekday = |word: &str| weekday(word.trim_end_matches('s'));
            match (nth, word) {
                (Some(nth), _) => {
                    match rest.next_if(|next| !is_filler(next) && ordinal(next).is_none() && *next != "last") {
                        None | Some("day") => self.days.push(nth),
                        Some(word) => self.weekdays.push((weekday(word)?, Some(nth))),
                    }
                }
                (None, "weekday" | "weekdays") => self.weekdays.extend((0..5).map(|day| (day, None))),
                _ if is_filler(word) => {}
                _ => match weekday(word) {
                    Some(day) => self.weekdays.push((day, None)),
                    None => self.months.push(month(word)?),
                },
            }
        }
        Some(())
    }

    /// The first day of the rule after the item's own date, or under `when done` after `today`.
    pub fn next(&self, reference: Date, today: Date) -> Option<Date> {
        let base = if self.when_done { today } else { reference };
        let periods = |count: i32| match self.unit {
            Unit::Day => count.days(),
            Unit::Week => count.weeks(),
            Unit::Month => count.months(),
            Unit::Year => count.min(9000).years(),
        };
        // A plain `every month` from the 31st falls on the last day of a shorter month. A rule that names the 31st
        // skips that month.
        if self.months.is_empty() && self.days.is_empty() && self.weekdays.is_empty() {
            return base.checked_add(periods(self.interval)).ok();
        }
        let origin = match self.unit {
            Unit::Day | Unit::Week => base.checked_sub(base.weekday().to_monday_zero_offset().days()).ok()?,
            Unit::Month => base.first_of_month(),
            Unit::Year => base.first_of_year(),
        };
        (0..MAX_PERIODS).find_map(|index| {
            let start = origin.checked_add(periods(index * self.interval)).ok()?;
            let end = start.checked_add(periods(1)).ok()?;
            let days = std::iter::successors(Some(start), |day| day.tomorrow().ok());
            days.take_while(|day| *day < end).find(|day| *day > base && self.names(*day, base))
        })
    }

    fn names(&self, date: Date, base: Date) -> bool {
        let in_month = (i16::from(date.day()), i16::from(date.days_in_month()));
        let in_year = self.unit == Unit::Year && self.months.is_empty();
        let (place, length) = if in_year { (date.day_of_year(), date.days_in_year()) } else { in_month };
        let is_weekday = |&(day, nth): &(i8, Option<i16>)| {
            day == date.weekday().to_monday_zero_offset()
                && nth.is_none_or(|nth| nth == (place + 6) / 7 || nth == -((length - place) / 7 + 1))
        };
        let is_day = match (&self.days[..], self.unit) {
            ([], _) if !self.weekdays.is_empty() => true,
            ([], Unit::Week) => date.weekday() == base.weekday(),
            ([], _) => date.day() == base.day(),
            (days, _) => days.contains(&in_month.0) || days.contains(&(in_month.0 - in_month.1 - 1)),
        };
        is_day
            && (self.months.is_empty() || self.months.contains(&date.month()))
            && (self.weekdays.is_empty() || self.weekdays.iter().any(is_weekday))
    }
}
