//! The time of a cycle, which is the real time unless `--now` gave another.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use mdos_decide::gate::Expiry;

#[derive(Clone)]
pub struct Clock {
    pub zone: TimeZone,
    /// Shared between clones, since a second `run-once --now` moves the clock of the running cycle.
    given: Arc<Mutex<Option<(Timestamp, Instant)>>>,
}

impl Clock {
    pub fn new(zone: TimeZone, given: Option<Timestamp>) -> Self {
        Self { zone, given: Arc::new(Mutex::new(given.map(|now| (now, Instant::now())))) }
    }

    pub fn set(&self, now: Timestamp) {
        *self.given.lock().unwrap_or_else(PoisonError::into_inner) = Some((now, Instant::now()));
    }

    /// The current time according to `--now`, if that was given.
    pub fn given(&self) -> Option<Timestamp> {
        let given = *self.given.lock().unwrap_or_else(PoisonError::into_inner);
        given.map(|(given, at)| given.checked_add(at.elapsed()).unwrap_or(given))
    }

    pub fn now(&self) -> Timestamp {
        self.given().unwrap_or_else(Timestamp::now)
    }

    pub fn local(&self) -> ZonedDateTime {
        self.now().to_zoned_datetime(self.zone.clone())
    }

    /// The time against which approvals expire, and the day against which policy rows do. It is never before the real
    /// time, so `--now` cannot revive either.
    pub fn expiry(&self) -> Expiry {
        let time = self.now().max(Timestamp::now());
        Expiry { time, day: self.zone.to_datetime(time).date() }
    }
}

pub fn parse_now(text: &str) -> Result<Timestamp, &'static str> {
    let years = |time: &Timestamp| (1970..9000).contains(&TimeZone::UTC.to_datetime(*time).year());
    text.parse().ok().filter(years).ok_or("write a time with its offset, from 1970 on, such as 2027-01-04T07:00:00Z")
}
