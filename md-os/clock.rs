//! The time of a cycle, which is the real time unless `--now` gave another.

use std::time::Instant;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

#[derive(Clone)]
pub struct Clock {
    pub zone: TimeZone,
    given: Option<(Timestamp, Instant)>,
}

impl Clock {
    pub fn new(zone: TimeZone, given: Option<Timestamp>) -> Self {
        Self { zone, given: given.map(|now| (now, Instant::now())) }
    }

    pub fn is_given(&self) -> bool {
        self.given.is_some()
    }

    pub fn now(&self) -> Timestamp {
        self.given.map_or_else(Timestamp::now, |(given, at)| given.checked_add(at.elapsed()).unwrap_or(given))
    }

    pub fn local(&self) -> ZonedDateTime {
        self.now().to_zoned_datetime(self.zone.clone())
    }

    /// The day by which rows expire. `--now` cannot bring an expired row back.
    pub fn expiry_day(&self) -> Date {
        self.zone.to_datetime(self.now().max(Timestamp::now())).date()
    }
}

pub fn parse_now(text: &str) -> Result<Timestamp, &'static str> {
    let years = |time: &Timestamp| (1970..9000).contains(&TimeZone::UTC.to_datetime(*time).year());
    text.parse().ok().filter(years).ok_or("write a time with its offset, from 1970 on, such as 2027-01-04T07:00:00Z")
}
