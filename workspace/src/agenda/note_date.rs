//! Reads a date from a note's name, for vaults whose plugins apply that date to the note's items.

use jiff::civil::Date;
use mdos_ledger::WorkPath;

use crate::dates;

/// The tokens of Moment.js that name a day, longest first, as `strptime` spells them.
const TOKENS: [(&str, &str); 11] = [
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%m"),
    ("DD", "%d"),
    ("Do", "%d"),
    ("D", "%d"),
    ("dddd", "%A"),
    ("ddd", "%a"),
];

/// How one plugin reads a date from a note's name.
#[derive(Clone, Debug, Default)]
pub struct NameRule {
    /// The folders where the rule applies, relative to the vault. Empty means everywhere.
    pub folders: Vec<String>,
    /// Moment.js formats, which are tried before the usual spellings.
    pub formats: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NoteDate {
    Day(Date),
    /// The name may be a date in this format, which mdos cannot read.
    Unreadable(String),
}

impl NameRule {
    /// The date in `path`, which is relative to the vault.
    pub fn date_of(&self, path: &str) -> Option<NoteDate> {
        let is_inside =
            |folder: &String| path.strip_prefix(folder.trim_matches('/')).is_some_and(|rest| rest.starts_with('/'));
        if !self.folders.is_empty() && !self.folders.iter().any(is_inside) {
            return None;
        }
        let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
        let name = stem.rsplit('/').next().unwrap_or(stem);
        let by_format = self.formats.iter().find_map(|format| parse(stem, format));
        by_format.or_else(|| in_name(name)).map(NoteDate::Day).or_else(|| {
            let unknown = self.formats.iter().find(|format| !is_readable(format))?;
            let has_year = stem.split(|c: char| !c.is_ascii_digit()).any(|number| matches!(number.len(), 2 | 4));
            (has_year && name.contains(|c: char| c.is_ascii_digit())).then(|| NoteDate::Unreadable(unknown.clone()))
        })
    }
}

/// The first date in a file's name that starts with its year, or else the first eight digits, as Tasks reads those.
pub fn in_name(name: &str) -> Option<Date> {
    let starts_with_year = |at: usize| name[at..].bytes().take_while(u8::is_ascii_digit).count() == 4;
    let spelt = dates::all_in(name).into_iter().find(|(_, span)| starts_with_year(span.start));
    let digits = || name.as_bytes().windows(8).find(|part| part.iter().all(u8::is_ascii_digit));
    spelt.map(|(day, _)| day).or_else(|| Date::strptime("%Y%m%d", digits()?).ok())
}

/// The day that a daily note is for, by any usual spelling in its name or its folders.
pub fn day_in_path(note: &WorkPath) -> Option<Date> {
    let name = note.as_str().rsplit('/').next().unwrap_or_default();
    in_name(name).or_else(|| dates::all_in(note.as_str()).pop().map(|(day, _)| day))
}

/// Parses the end of a path with a Moment.js format. A format such as `YYYY/MM/DD` covers folders too.
fn parse(stem: &str, format: &str) -> Option<Date> {
    let start = stem.rmatch_indices('/').nth(format.matches('/').count()).map_or(0, |(at, _)| at + 1);
    let text = if format.contains("Do") { without_ordinals(&stem[start..]) } else { stem[start..].to_owned() };
    let parsed = jiff::fmt::strtime::parse(translate(format)?, text).ok()?;
    Date::new(parsed.year()?, parsed.month().unwrap_or(1), parsed.day().unwrap_or(1)).ok()
}

pub fn is_readable(format: &str) -> bool {
    translate(format).is_some()
}

/// Translates a Moment.js format for `strptime`. `None` if it has an unsupported token, such as a week number.
fn translate(mut format: &str) -> Option<String> {
    let mut translated = String::new();
    while let Some(c) = format.chars().next() {
        if let Some((literal, rest)) = format.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            translated += &literal.replace('%', "%%");
            format = rest;
        } else if let Some((token, directive)) = TOKENS.iter().find(|(token, _)| format.starts_with(token)) {
            translated += directive;
            format = &format[token.len()..];
        } else if c.is_ascii_alphabetic() {
            return None;
        } else {
            translated += &c.to_string().replace('%', "%%");
            format = &format[c.len_utf8()..];
        }
    }
    Some(translated)
}

fn without_ordinals(text: &str) -> String {
    let without_suffix = |part| ["st", "nd", "rd", "th"].iter().find_map(|suffix| str::strip_prefix(part, suffix));
    let mut parts = text.split_inclusive(|c: char| c.is_ascii_digit());
    let first = parts.next().unwrap_or_default();
    [first].into_iter().chain(parts.map(|part| without_suffix(part).unwrap_or(part))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_day_by_a_format_or_by_the_usual_spellings() {
        let march = Some(NoteDate::Day(jiff::civil::date(2027, 3, 1)));
        for (path, format, expected) in [
            ("d/2027-03-01.md", "YYYY", march.clone()),
            ("d/Board 2027-03-01 and 2027-04-01.md", "YYYY", march.clone()),
            ("d/Daily2027-03-01.md", "YYYY", march.clone()),
            ("d/x20270301123.md", "YYYY", march.clone()),
            ("d/2027_03_01.md", "YYYY", march.clone()),
            ("d/01.03.27.md", "DD.MM.YY", march.clone()),
            ("d/03-01-2027.md", "MM-DD-YYYY", march.clone()),
            ("d/Monday, March 1st 2027.md", "dddd, MMMM Do YYYY", march.clone()),
            ("d/2027/Mar/100% 1.md", "YYYY/MMM/[100%] D", march.clone()),
            ("d/2027-03.md", "YYYY-MM", march.clone()),
            ("d/2027-W09.md", "gggg-[W]ww", Some(NoteDate::Unreadable("gggg-[W]ww".into()))),
            ("d/Ideas.md", "gggg-[W]ww", None),
            ("d/2027-02-30.md", "YYYY", None),
            ("dd/2027-03-01.md", "YYYY", None),
        ] {
            let rule = NameRule { folders: vec!["d".into()], formats: vec![format.into()] };
            assert_eq!(rule.date_of(path), expected, "{path}");
        }
    }
}
