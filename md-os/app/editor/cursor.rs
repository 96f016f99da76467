//! Tells what the cursor is on: a key or a value of YAML, a cell of a policy's table, or a checkbox.

use std::ops::Range;

use mdos_workspace::agenda::Item;
use mdos_workspace::note::{self, FrontMatter};
use mdos_workspace::policy::Capability;

use super::yaml_cursor::{YamlPlace, place_at_end};
use super::{Document, Kind};

pub(super) struct Cursor<'a> {
    pub place: Place<'a>,
    /// The whole word, of which the part before the cursor has been typed.
    pub word: Range<usize>,
}

pub(super) enum Place<'a> {
    /// With all of the file's YAML.
    Yaml(YamlPlace, &'a str),
    Cell {
        /// The column's title, in lower case.
        column: String,
        capability: Option<Capability>,
    },
    Checkbox {
        item: Box<Item>,
        /// Counted from 1.
        line: usize,
        field: FieldPlace<'a>,
    },
}

pub(super) enum FieldPlace<'a> {
    Outside,
    Key,
    /// With the field's key.
    Value(&'a str),
}

impl<'a> Document<'a> {
    fn yaml(&self) -> Option<Range<usize>> {
        match (self.kind, note::front_matter(self.text)) {
            (Kind::Settings, _) => Some(0..self.text.len()),
            (Kind::Note, _) | (_, FrontMatter::Absent) => None,
            (_, FrontMatter::Closed { yaml, .. }) => Some(yaml.start..yaml.end.saturating_sub(1)),
            (_, FrontMatter::Unclosed(at)) => Some(at + self.text[at..].find('\n')? + 1..self.text.len()),
        }
    }

    pub(super) fn cursor(&self, at: usize) -> Option<Cursor<'a>> {
        let text = self.text;
        let line_start = text[..at].rfind('\n').map_or(0, |end| end + 1);
        let line_end = text[at..].find('\n').map_or(text.len(), |length| at + length);
        let word = |start: usize, ends: &str| {
            let rest = text[at..line_end].split(|c| ends.contains(c)).next().unwrap_or_default();
            start..at + rest.trim_end().len()
        };
        if let Some(yaml) = self.yaml().filter(|yaml| (yaml.start..=yaml.end).contains(&at)) {
            let place = place_at_end(&text[yaml.start..at]);
            let word = word(yaml.start + place.start, ":,]}\"'#");
            return (place.takes_key || place.takes_value)
                .then(|| Cursor { place: Place::Yaml(place, &text[yaml]), word });
        }
        let before = &text[line_start..at];
        let line = &text[line_start..line_end];
        let start_of = |typed: &str| at - typed.trim_start().len();
        if self.kind == Kind::Policy {
            let header =
                text[..line_start].lines().rev().take_while(|line| line.trim_start().starts_with('|')).last()?;
            let columns: Vec<_> = cells(header).iter().map(|title| title.to_lowercase()).collect();
            let column = columns.get(cells(before).len().checked_sub(1)?)?.clone();
            let named = columns.iter().zip(cells(line)).find(|(column, _)| *column == "capability");
            let capability = named.and_then(|(_, cell)| mdos_workspace::word(cell, Capability::WORDS).ok());
            let typed = before.rsplit(['|', ',', '`']).next()?;
            return Some(Cursor { place: Place::Cell { column, capability }, word: word(start_of(typed), "|,`") });
        }
        let item = Box::new(self.items_in(line.trim_start()).pop()?);
        let open = before
            .rsplit_once(['[', '('])
            .filter(|(ahead, inside)| !ahead.ends_with('[') && !inside.contains([']', ')']));
        let (field, word) = match open.map(|(_, inside)| (inside, inside.split_once("::"))) {
            Some((_, Some((key, typed)))) => (FieldPlace::Value(key.trim()), word(start_of(typed), "])")),
            Some((typed, None)) => (FieldPlace::Key, word(start_of(typed), ":]) ")),
            None => (FieldPlace::Outside, at..at),
        };
        let line = text[..line_start].matches('\n').count() + 1;
        Some(Cursor { place: Place::Checkbox { item, line, field }, word })
    }
}

/// What follows each bar of a row, without its marks.
fn cells(row: &str) -> Vec<&str> {
    let mut previous = ' ';
    let parts = row.split(|c| std::mem::replace(&mut previous, c) != '\\' && c == '|');
    parts.skip(1).map(|cell| cell.trim_matches([' ', '\t', '`', '*'])).collect()
}
