//! Schedules, and the slots that they give. Nothing here reads a clock.

use std::collections::VecDeque;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::civil::date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::Serialize;

use crate::diagnostic::{ValueError, suggest};
use crate::fields::duration;

pub const NICKNAMES: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

const FIELDS: [&str; 5] =
    ["the minutes 0-59", "the hours 0-23", "the days 1-31", "the months 1-12", "the weekdays 0-7"];

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Schedule {
    /// Normalised, so that changing spaces or letter case does not change the contract.
    text: String,
    #[serde(skip)]
    rule: Rule,
}

#[derive(Clone, Debug)]
enum Rule {
    Cron {
        cron: Box<Cron>,
        either_day: bool,
    },
    Every(Duration),
    /// A date that never occurs, such as 30 February. A search for its next slot would be slow and find nothing.
    Never,
}

/// A schedule in its zone, counted from the minute in which it was first seen.
pub struct Slots<'a> {
    pub schedule: &'a Schedule,
    pub zone: &'a TimeZone,
    pub origin: Timestamp,
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let fix = r#"write five cron fields such as "0 7 * * 1-5", or "@daily", or `every 15m`"#;
        let rule = if let Some(length) = text.strip_prefix("every ").or(text.strip_prefix("@every ")) {
            match duration(length).or_else(|cause| duration(&format!("1 {length}")).map_err(|_| cause)) {
                Ok(period) if period.subsec_nanos() == 0 => Rule::Every(period),
                Ok(_) => return Err(ValueError::new("a period is a whole number of seconds", fix)),
                Err(cause) => return Err(ValueError::new(cause, fix)),
            }
        } else if text.starts_with('@') {
            let Some((_, fields)) = NICKNAMES.iter().find(|(name, _)| *name == text) else {
                let cause = format!("`{text}` is not a schedule that mdos can follow");
                return Err(ValueError::new(cause, suggest(&text, &NICKNAMES.map(|(name, _)| name))));
            };
            cron(fields).map_err(|cause| ValueError::new(cause, fix))?
        } else {
            cron(&text).map_err(|cause| ValueError::new(format!("`{text}` is not a schedule: {cause}"), fix))?
        };
        Ok(Self { text, rule })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn warning(&self) -> Option<(String, &'static str)> {
        match self.rule {
            Rule::Never => {
                Some((format!("the schedule `{}` never fires", self.text), "choose a day that the month has"))
            }
            Rule::Cron { either_day: true, .. } => Some((
                format!("the schedule `{}` sets both day fields, so it fires when either one matches", self.text),
                "to need both, set one and test the other in a `check` block",
            )),
            Rule::Every(period) if period.as_secs() < 60 => Some((
                format!("`{}` is more often than cron can start a cycle, so it will miss slots", self.text),
                "use `every 1m`",
            )),
            _ => None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum CronError {
    #[error("it has {}", mdos_ledger::text::count(*.0, "field"))]
    FieldCount(usize),
    #[error("`L`, `W`, `#`, `?` and `+` are not part of cron")]
    Extension,
    #[error("`{field}` does not fit {range}, in ranges that rise")]
    OutOfRange { field: String, range: &'static str },
    #[error(transparent)]
    Other(croner::errors::CronError),
}

fn cron(text: &str) -> Result<Rule, CronError> {
    let fields: Vec<_> = text.split(' ').collect();
    let [minute, hour, day, _, weekday] = fields[..] else {
        return Err(CronError::FieldCount(fields.len()));
    };
    let is_extension = |word: &str| word.ends_with(['l', 'w']) && word != "jul";
    if text.contains(['#', '?', '+']) || text.split([' ', ',', '-', '/']).any(is_extension) {
        return Err(CronError::Extension);
    }
    // Vixie cron looks only at the first character of a field, both for the days and at a change of the clocks.
    let either_day = !day.starts_with('*') && !weekday.starts_with('*');
    let is_fixed = !minute.starts_with('*') && !hour.starts_with('*');
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
    let parser = parser.dom_and_dow(!either_day).fixed_time_rule(if is_fixed {
        FixedTimeRule::All
    } else {
        FixedTimeRule::NoWildcard
    });
    let parser = parser.build();
    let cron = parser.parse(text).map_err(|error| {
        let alone =
            |at: usize| (0..5).map(|index| if index == at { fields[at] } else { "*" }).collect::<Vec<_>>().join(" ");
        let wrong = (0..5).find(|at| parser.parse(&alone(*at)).is_err());
        wrong.map_or(CronError::Other(error), |at| CronError::OutOfRange {
            field: fields[at].to_owned(),
            range: FIELDS[at],
        })
    })?;

    // In 28 years every date falls on every weekday.
    let first_minute = |field: &dyn Fn(u32) -> bool| (0..60).find(|value| field(*value)).unwrap_or_default() as i8;
    let hour = first_minute(&|hour| cron.pattern.hour_match(hour).unwrap_or_default());
    let minute = first_minute(&|minute| cron.pattern.minute_match(minute).unwrap_or_default());
    let mut days = date(2000, 1, 1).series(1.day()).take(28 * 366);
    let fires = days.any(|day| cron.is_time_matching(&day.at(hour, minute, 0, 0)).unwrap_or_default());
    Ok(if fires { Rule::Cron { cron: Box::new(cron), either_day } } else { Rule::Never })
}

impl Slots<'_> {
    /// Every slot later than `after`, in order.
    pub fn after(&self, after: Option<Timestamp>) -> impl Iterator<Item = Timestamp> {
        let before_origin = self.origin.as_second() - 1;
        let first = self.next(after.map_or(before_origin, |after| after.as_second().max(before_origin)));
        std::iter::successors(first, |slot| self.next(slot.as_second()))
    }

    /// The last `count` slots that are later than `after` and not later than `now`. The search goes back from `now` in
    /// growing steps, so a year of downtime costs no more than a day.
    pub fn last(&self, count: usize, after: Option<Timestamp>, now: Timestamp) -> VecDeque<Timestamp> {
        let mut stride = SignedDuration::from_mins(1);
        let mut found = VecDeque::new();
        loop {
            let from = now.checked_sub(stride).ok().filter(|from| Some(*from) > after && *from >= self.origin);
            found.clear();
            for slot in self.after(from.or(after)).take_while(|slot| *slot <= now) {
                found.push_back(slot);
                found.drain(..found.len().saturating_sub(count));
            }
            if found.len() == count || from.is_none() {
                return found;
            }
            stride = stride.saturating_mul(4);
        }
    }

    fn next(&self, after_second: i64) -> Option<Timestamp> {
        match &self.schedule.rule {
            Rule::Never => None,
            Rule::Every(period) => {
                let origin = self.origin.as_second();
                let period = period.as_secs() as i64;
                Timestamp::from_second(origin + ((after_second - origin).div_euclid(period) + 1) * period).ok()
            }
            Rule::Cron { cron, .. } => {
                let after = Timestamp::from_second(after_second).ok()?.to_zoned_datetime(self.zone.clone());
                cron.find_next_occurrence(&after, false)
                    .ok()
                    .map(|slot| slot.timestamp())
                    .filter(|slot| slot.as_second() > after_second)
            }
        }
    }
}
