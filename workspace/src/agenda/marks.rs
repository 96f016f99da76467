//! Splits the text of an item into its marks: Tasks emoji, Dataview fields, tags and a block id.

use std::ops::Range;

use mdos_ledger::words;

use super::boxes::COMMENT;
use super::plugin_dates;
use crate::dates::{DateError, leading_date, leading_time};

words! {
    /// The fields of an item, spelt as in Dataview.
    Field {
        Due = "due",
        Scheduled = "scheduled",
        Start = "start",
        Created = "created",
        Done = "completion",
        Cancelled = "cancelled",
        Priority = "priority",
        Repeat = "repeat",
        Id = "id",
        DependsOn = "dependsOn",
        OnCompletion = "onCompletion",
        At = "at",
        Run = "run",
    }
}

const EMOJI: [(&str, Field); 11] = [
    ("📅📆🗓", Field::Due),
    ("⏳⌛", Field::Scheduled),
    ("🛫", Field::Start),
    ("➕", Field::Created),
    ("✅", Field::Done),
    ("❌", Field::Cancelled),
    ("🔺⏫🔼🔽⏬", Field::Priority),
    ("🔁", Field::Repeat),
    ("🆔", Field::Id),
    ("⛔", Field::DependsOn),
    ("🏁", Field::OnCompletion),
];
const MAX_KEY_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Emoji(Field),
    /// A date or a time as another plugin writes it.
    Plugin(Field),
    /// `[key:: value]` or `(key:: value)`, with the span of its key.
    Inline(Range<usize>),
    /// An inline field that is never closed.
    Unclosed,
    Tag,
    BlockId,
    Comment,
}

#[derive(Clone, Debug)]
pub struct Mark {
    pub kind: Kind,
    pub span: Range<usize>,
    pub value: Range<usize>,
}

impl Field {
    pub fn is_date(self) -> bool {
        self <= Self::Cancelled
    }

    /// The field that `key` names, ignoring letter case, separators and a trailing `date`.
    pub fn named(key: &str) -> Option<Self> {
        let key = key.replace([' ', '-', '_'], "").to_ascii_lowercase();
        let key = key.strip_suffix("date").unwrap_or(&key);
        Self::WORDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, field)| *field)
    }
}

impl Mark {
    pub fn field(&self, text: &str) -> Option<Field> {
        match &self.kind {
            Kind::Emoji(field) => Some(*field),
            Kind::Inline(key) => Field::named(&text[key.clone()]),
            _ => None,
        }
    }
}

/// Whitespace, or an invisible character that keyboards and web pages leave around an emoji.
pub fn is_gap(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{fe0e}' | '\u{fe0f}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

/// The marks of `text`, whose code and comments must already be masked.
pub fn marks(text: &str) -> Vec<Mark> {
    let mut marks = Vec::new();
    let mut at = 0;
    // Once a search for a closing bracket has failed it is not tried again, which keeps the cost linear.
    let mut fields_close = true;
    let mut links_close = true;
    while let Some(c) = text[at..].chars().next() {
        let rest = &text[at..];
        let next = at + c.len_utf8();
        let whole = |kind, end| Mark { kind, span: at..end, value: next..end };
        // An invalid byte may be a legacy code page's no-break space.
        let is_boundary = |c: char| is_gap(c) || c == COMMENT || c == char::REPLACEMENT_CHARACTER;
        let starts_word = || text[..at].chars().next_back().is_none_or(is_boundary);
        let of_plugin = (c.is_ascii_alphabetic() || "@(>".contains(c)).then(|| plugin_dates::mark(text, at)).flatten();
        let mark = match c {
            _ if of_plugin.is_some() => of_plugin,
            '\\' if text[next..].starts_with(|c: char| c.is_ascii_punctuation()) => {
                at = next + 1;
                continue;
            }
            '[' | ']' if links_close && (rest.starts_with("[[") || rest.starts_with("](")) => {
                let length = rest.find(if c == '[' { "]]" } else { ")" });
                links_close = length.is_some();
                at = length.map_or(next, |length| at + length + 1);
                continue;
            }
            '[' | '(' if fields_close => inline(text, at).inspect(|mark| fields_close = mark.kind != Kind::Unclosed),
            '#' if starts_word() => {
                let end = skip(text, next, |c| {
                    c.is_alphanumeric() || "_-/".contains(c) || !c.is_ascii() && !is_gap(c) && emoji(c).is_none()
                });
                text[next..end].contains(|c: char| !c.is_ascii_digit()).then(|| whole(Kind::Tag, end))
            }
            '^' if starts_word() && next < text.len() => (skip(text, next, |c| c.is_ascii_alphanumeric() || c == '-')
                == text.len())
            .then(|| whole(Kind::BlockId, text.len())),
            COMMENT => Some(Mark { value: at..at, ..whole(Kind::Comment, skip(text, at, |c| c == COMMENT)) }),
            _ => emoji(c).map(|field| after_emoji(text, at..next, field)),
        };
        at = mark.as_ref().map_or(next, |mark| mark.span.end);
        marks.extend(mark);
    }
    marks
}

fn emoji(c: char) -> Option<Field> {
    EMOJI.iter().find(|(signs, _)| !c.is_ascii() && signs.contains(c)).map(|(_, field)| *field)
}

fn skip(text: &str, from: usize, wanted: impl Fn(char) -> bool) -> usize {
    text.len() - text[from..].trim_start_matches(wanted).len()
}

fn trimmed(text: &str, span: Range<usize>) -> Range<usize> {
    let start = skip(&text[..span.end], span.start, is_gap);
    start..start + text[start..span.end].trim_end_matches(is_gap).len()
}

fn inline(text: &str, at: usize) -> Option<Mark> {
    let (open, close) = if text[at..].starts_with('[') { ('[', ']') } else { ('(', ')') };
    let nearby = &text[..text.floor_char_boundary(at + MAX_KEY_BYTES)];
    // Dataview allows a key in bold.
    let start = skip(nearby, at + 1, |c| c == '*' || is_gap(c));
    let end = skip(nearby, start, |c| c.is_alphanumeric() || is_gap(c) || "_-".contains(c));
    let colons = skip(nearby, end, |c| c == '*');
    let key = trimmed(text, start..end);
    let rest = text[colons..].strip_prefix("::")?;
    // `(see std::fs)` is prose.
    let is_field = open == '[' || rest.starts_with(is_gap) || Field::named(&text[key.clone()]).is_some();
    if key.is_empty() || !is_field {
        return None;
    }
    let mut depth = 1;
    let mut escaped = false;
    let length = rest.find(|c| {
        depth += if escaped { 0 } else { i32::from(c == open) - i32::from(c == close) };
        escaped = !escaped && c == '\\';
        depth == 0
    });
    let Some(end) = length.map(|length| colons + 2 + length) else {
        return Some(Mark { kind: Kind::Unclosed, span: at..colons + 2, value: key });
    };
    // Tasks allows a comma after each field.
    let comma = usize::from(text[end + 1..].starts_with(','));
    Some(Mark { kind: Kind::Inline(key), span: at..end + 1 + comma, value: trimmed(text, colons + 2..end) })
}

/// The mark that starts with the emoji at `sign`. Its value is empty if what follows is not a value for `field`.
fn after_emoji(text: &str, sign: Range<usize>, field: Field) -> Mark {
    let start = skip(text, sign.end, is_gap);
    let is_id = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let end = match field {
        Field::Priority => {
            let end = skip(text, sign.end, |c| is_gap(c) && !c.is_whitespace());
            return Mark { kind: Kind::Emoji(field), span: sign.start..end, value: sign };
        }
        // Take everything that could belong to the rule, so that no part of it is ignored as prose.
        Field::Repeat => skip(text, start, |c| is_gap(c) || c.is_ascii_graphic() && !"[(#^".contains(c)),
        Field::Id | Field::OnCompletion => skip(text, start, is_id),
        Field::DependsOn => {
            let mut end = skip(text, start, is_id);
            while let comma = skip(text, end, is_gap)
                && text[comma..].starts_with(',')
            {
                end = skip(text, skip(text, comma + 1, is_gap), is_id);
            }
            end
        }
        _ => moment(&text[start..]).map_or(start, |moment| start + moment.length),
    };
    let value = trimmed(text, start..end);
    Mark { kind: Kind::Emoji(field), span: sign.start..if value.is_empty() { sign.end } else { value.end }, value }
}

/// A date, perhaps as a link to its daily note, and perhaps with a time.
pub struct Moment {
    pub date: Result<jiff::civil::Date, DateError>,
    pub date_span: Range<usize>,
    pub time: Option<Result<jiff::civil::Time, DateError>>,
    pub length: usize,
}

pub fn moment(text: &str) -> Option<Moment> {
    let start = if text.starts_with("[[") { 2 } else { 0 };
    let (date, length) = leading_date(&text[start..]).or_else(|| {
        // A partial date such as `2027-03` is an error, not prose.
        let word = &text[start..skip(text, start, |c| c.is_ascii_alphanumeric() || c == '-')];
        let has_year = word.split_once('-').is_some_and(|(year, _)| year.len() == 4 && year.parse::<u16>().is_ok());
        has_year.then(|| (Err(DateError::Incomplete(word.to_owned())), word.len()))
    })?;
    let end = start + length + if start > 0 && text[start + length..].starts_with("]]") { 2 } else { 0 };
    let clock = if text[end..].starts_with('T') { end + 1 } else { skip(text, end, is_gap) };
    let clock = if text[clock..].starts_with("at ") { skip(text, clock + 2, is_gap) } else { clock };
    let (time, time_length) = leading_time(&text[clock..])
        .map(|(time, length)| {
            // An offset would put the item in another zone than the root's.
            let zone = skip(text, clock + length, |c| c.is_ascii_digit() || "Z+-:.".contains(c));
            let is_zoned = clock == end + 1
                && text[end..].starts_with('T')
                && text[clock + length..zone].contains(['Z', '+', '-']);
            if is_zoned { (Err(DateError::HasOffset), zone - clock) } else { (time, length) }
        })
        .unzip();
    Some(Moment {
        date,
        date_span: start..start + length,
        time,
        length: time_length.map_or(end, |length| clock + length),
    })
}
