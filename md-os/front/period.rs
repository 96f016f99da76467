//! Reads the `since` and `until` of a command or a query.

use std::ops::RangeInclusive;

use anyhow::Result;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::root::usage;

/// A date as `until` includes that day.
pub fn period(since: Option<&str>, until: Option<&str>, zone: &TimeZone) -> Result<RangeInclusive<Timestamp>> {
    let start = since.map_or(Ok(Timestamp::MIN), |text| moment(text, zone, false))?;
    Ok(start..=until.map_or(Ok(Timestamp::MAX), |text| moment(text, zone, true))?)
}

fn moment(text: &str, zone: &TimeZone, end_of_day: bool) -> Result<Timestamp> {
    let local = || match text.parse::<Date>() {
        Ok(date) if text.len() <= "2027-01-04".len() && end_of_day => Some(DateTime::from(date).end_of_day()),
        _ => text.parse().ok(),
    };
    let ago = || Timestamp::now().to_zoned_datetime(zone.clone()).checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let found = text.parse().ok().or_else(|| zone.to_timestamp(local()?).ok()).or_else(|| Some(ago()?.timestamp()));
    found.ok_or_else(|| {
        usage(format!("`{text}` is not a time"), "write 2027-01-04, 2027-01-04T07:00:00Z, or a length such as 2h")
    })
}
