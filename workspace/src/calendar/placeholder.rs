//! The placeholders that depend on the date, such as `${daily-1d}` and `${date-7d:GGGG-[W]WW}`.

use jiff::Span;
use jiff::civil::Date;

use super::{Calendar, CalendarError, Period, wide_glob};

const MAX_OFFSET: u16 = 9999;

#[derive(Clone, Copy, Debug)]
pub struct DatePlaceholder<'a> {
    /// `None` for `date`.
    pub period: Option<Period>,
    offset: Span,
    format: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PlaceholderError {
    #[error("`{0}` is not an offset such as `-1d`, `+2w`, `-1m` or `+1y`")]
    Offset(String),
    #[error("only `date` takes a format, since the vault's settings name its {0} notes")]
    FormatOfNote(Period),
    #[error("there is no format after its `:`")]
    EmptyFormat,
}

/// Reads `-1d` and the like.
pub(super) fn offset(text: &str) -> Option<Span> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let number: i16 =
        number.replace(' ', "").parse().ok().filter(|number: &i16| number.unsigned_abs() <= MAX_OFFSET)?;
    match unit.trim_end().to_lowercase().as_str() {
        "d" => Some(Span::new().days(number)),
        "w" => Some(Span::new().weeks(number)),
        "m" => Some(Span::new().months(number)),
        "q" => Some(Span::new().months(3 * i32::from(number))),
        "y" => Some(Span::new().years(number)),
        _ => None,
    }
}

impl<'a> DatePlaceholder<'a> {
    /// `name` is the text between the braces. `None` if that is another kind of placeholder.
    pub fn parse(name: &'a str) -> Option<Result<Self, PlaceholderError>> {
        let (head, format) = name.split_once(':').map_or((name, None), |(head, format)| (head, Some(format.trim())));
        let (word, shift) = head.split_at(head.find(['+', '-']).unwrap_or(head.len()));
        let period = match word.trim_end() {
            "date" => None,
            word => Some(Period::WORDS.iter().find(|(name, _)| *name == word)?.1),
        };
        let offset = if shift.is_empty() { Some(Span::new()) } else { offset(shift) };
        Some(match (offset, period, format) {
            (None, ..) => Err(PlaceholderError::Offset(shift.to_owned())),
            (_, Some(period), Some(_)) => Err(PlaceholderError::FormatOfNote(period)),
            (_, _, Some("")) => Err(PlaceholderError::EmptyFormat),
            (Some(offset), ..) => Ok(Self { period, offset, format }),
        })
    }

    pub fn day(&self, today: Date) -> Date {
        today.saturating_add(self.offset)
    }

    pub fn value(&self, today: Date, calendar: &Calendar) -> Result<String, CalendarError> {
        let day = self.day(today);
        Ok(match (self.period, self.format) {
            (Some(period), _) => calendar.note(period, day)?.path.to_string(),
            (None, Some(format)) => calendar.format(day, format),
            (None, None) => day.to_string(),
        })
    }

    /// A glob for its value on any day.
    pub fn glob(&self, calendar: &Calendar) -> String {
        match self.period {
            Some(period) => calendar.glob(period),
            None => wide_glob(self.format.unwrap_or_default()),
        }
    }
}
