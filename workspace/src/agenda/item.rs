//! One checkbox of a note.

use std::cell::LazyCell;
use std::ops::Range;

use jiff::civil::{Date, DateTime};
use mdos_ledger::text::clip;
use mdos_ledger::{Digest, WorkPath};

use super::boxes::{self, CheckboxSpans};
use super::fields::{Fields, LegacyFields};
use super::marks::{Mark, marks};
use super::outline::{self, OutlineContext};
use super::plugin_dates::is_meant_as_date;
use super::timing::NoteName;
use super::vault::Vault;
use crate::diagnostic::{Diagnostic, Fault, fault};
use crate::encoding::Decoded;
use crate::source::not_text;

/// The limit for an item that runs, since its text goes into the ledger.
const MAX_RUNNABLE_BYTES: usize = 16 << 10;
const MAX_LABEL_BYTES: usize = 200;

#[derive(Clone, Debug)]
pub struct Item {
    pub note: WorkPath,
    /// Counted from 1.
    pub line: usize,
    /// The character in the box.
    pub status: char,
    pub is_open: bool,
    /// All that follows the box.
    pub text: String,
    pub fields: Fields,
    /// All that precedes `text`.
    prefix: String,
}

/// The items of a note, each with the positions of its checkbox and marks.
pub(super) fn placed<'a>(
    note: &'a WorkPath,
    decoded: &'a Decoded<'_>,
    vault: &'a Vault,
) -> impl Iterator<Item = (Item, CheckboxSpans, Vec<Mark>)> + 'a {
    let note_date = vault.date_of(note);
    let has_template = vault.is_logseq && decoded.text.contains("template:: ");
    // Lazy, since most notes have no item that needs the outline.
    let places = LazyCell::new(|| outline::places(&decoded.text));
    boxes::find(&decoded.text).into_iter().filter_map(move |found| {
        let text = &decoded.text[found.text.clone()];
        let marks = marks(&found.visible);
        let mut fields = Fields::read(text, &marks);
        fields.drops_scheduled = vault.tasks.drops_scheduled;
        vault.tasks.global_filter.iter().for_each(|filter| fields.remove_global_filter(filter));
        let whole = 0..text.len();
        let place = if has_template || fields.is_opted_in() { places.get(&found.number).copied() } else { None };
        let place: OutlineContext = place.unwrap_or_default();
        if place.is_template && vault.is_logseq {
            return None;
        }
        let name = note.as_str().rsplit('/').next().unwrap_or_default();
        let note_name = NoteName { name, may_be_template: vault.has_template_named(name), date: note_date.as_ref() };
        fields.take_surroundings(&found, &marks, place, note_name);
        let has_invalid_bytes =
            |span: &Range<usize>| decoded.has_invalid_bytes(found.text.start + span.start..found.text.start + span.end);
        let mut values = fields.inline.iter().map(|(.., span)| span).chain(fields.run.is_none().then_some(&whole));
        let has_value =
            |mark: &Mark| !mark.value.is_empty() || is_meant_as_date(found.continuation[mark.span.end..].trim_start());
        let ambiguity = if found.is_in_merge_conflict {
            Some(fault(&whole, "it is between Git conflict markers", "finish the merge, and remove the markers"))
        } else if found.may_be_hidden {
            Some(fault(
                &whole,
                "a `%%` or `<!--` in mid-line may be meant to hide it",
                "put that mark on a line of its own, or `\\` before it",
            ))
        } else if super::marks::marks(&found.continuation)
            .iter()
            .any(|mark| mark.field(&found.continuation).is_some() && has_value(mark))
        {
            Some(fault(
                &whole,
                "it has a field on its next line, where none is read",
                "put the checkbox and its fields on one line",
            ))
        } else if fields.repeat.is_some() && found.visible.replace("\\%%", "").contains("%%") {
            let cause = "its `%%` is never closed, and the one in its next line would make a comment of the two";
            Some(fault(&whole, cause, "close it, or put `\\` before it"))
        } else if text.len() > MAX_RUNNABLE_BYTES {
            Some(fault(&(0..0), "a checkbox that runs is at most 16 KiB long", "pass long text in an input file"))
        } else if has_invalid_bytes(&whole) && may_be_split_character(text) {
            Some(not_text(0))
        } else {
            values.find(|span| has_invalid_bytes(span)).map(|span| not_text(span.start))
        };
        fields.ambiguity = ambiguity.or(fields.ambiguity);
        let status = decoded.text[found.status.clone()].chars().next().filter(|c| !c.is_whitespace()).unwrap_or(' ');
        let item = Item {
            note: note.clone(),
            line: found.number,
            status,
            is_open: vault.is_open(status),
            text: text.to_owned(),
            fields,
            prefix: decoded.text[found.line.start..found.text.start].to_owned(),
        };
        Some((item, found, marks))
    })
}

pub fn items(note: &WorkPath, bytes: &[u8], vault: &Vault) -> Vec<Item> {
    placed(note, &Decoded::new(bytes), vault).map(|(item, ..)| item).collect()
}

/// The signature of each checkbox line in `bytes` that opts in, even if it is ticked, hidden or outside a list.
pub fn requests_in(bytes: &[u8]) -> Vec<Signature> {
    let text = crate::source::lossy(bytes);
    let mut signatures = Vec::new();
    for line in text.lines().filter_map(boxes::after_box).map(|rest| format!("- [ ]{rest}")) {
        for found in boxes::find(&line) {
            let fields = Fields::read(&line[found.text], &marks(&found.visible));
            signatures.extend(fields.is_opted_in().then(|| Signature::of(&fields)));
        }
    }
    signatures
}

/// Whether Markdown's syntax begins straight after an invalid byte. In Shift-JIS or GBK that byte may be the second half
/// of a character, and the code span or the escape that it seems to begin could hide a date.
fn may_be_split_character(text: &str) -> bool {
    let mut before_code_spans = text.split_inclusive('`').step_by(2);
    before_code_spans.any(|before| before.ends_with("\u{fffd}`"))
        || text.contains("\u{fffd}\\[")
        || text.contains("\u{fffd}\\(")
}

/// Digests of what a line requests, computed without knowing the intents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature {
    /// The digest of the `run` name, or else the phrase, and of the parameter fields. Dates do not affect it.
    pub call: Digest,
    /// The digest of `call` and the phrase.
    pub line: Digest,
}

impl Signature {
    pub fn of(fields: &Fields) -> Self {
        let values = fields.inline.iter().filter(|(key, ..)| super::Field::named(key).is_none());
        let values: std::collections::BTreeSet<_> = values.map(|(key, value, _)| (key.to_lowercase(), value)).collect();
        // Use the phrase as release c9971ab parses it, since the ledger may hold digests from that release.
        let phrase = fields.former.as_ref().map_or(&fields.phrase, |former| &former.phrase);
        let callee = fields.run.as_ref().unwrap_or(phrase).to_lowercase();
        let call = Digest::of_json(&(callee, values));
        Self { call, line: Digest::of_json(&(call, phrase)) }
    }
}

impl Item {
    /// The earliest time at which the item may run. An item without a date is due `today`.
    pub fn due_from(&self, today: Date) -> DateTime {
        self.fields
            .first_day()
            .unwrap_or(today)
            .to_datetime(self.fields.at.max(self.fields.not_before_time).unwrap_or_default())
    }

    /// The item's name in the ledger: its description, clipped.
    pub fn label(&self) -> String {
        clip(&self.fields.description, MAX_LABEL_BYTES)
    }

    /// The item with the label and identity that release c9971ab gives it, if those differ. The returned item still
    /// waits for the same day.
    pub fn as_formerly_read(&self) -> Option<Self> {
        let LegacyFields { description, phrase, dates } = self.fields.former.clone()?;
        let fields = Fields { description, phrase, dates, not_before: self.fields.first_day(), ..self.fields.clone() };
        Some(Self { fields, ..self.clone() })
    }

    /// Whether the item is open and opts in.
    pub fn asks(&self) -> bool {
        self.is_open && self.fields.is_opted_in()
    }

    /// The error that is reported whether or not the item opts in.
    pub fn error(&self) -> Option<Diagnostic> {
        self.fields.error.clone().map(|fault| self.explain(fault))
    }

    pub fn remark(&self, cause: impl ToString, fix: impl ToString) -> Diagnostic {
        self.explain(fault(&(0..self.text.len()), cause, fix))
    }

    /// Turns `fault`, whose span is relative to `self.text`, into a diagnostic.
    pub(super) fn explain(&self, fault: Fault) -> Diagnostic {
        let span = self.prefix.len() + fault.span.start..self.prefix.len() + fault.span.end;
        let line = clip(&(self.prefix.clone() + &self.text), MAX_RUNNABLE_BYTES);
        Diagnostic::at(self.note.as_str(), &line, Fault { span, ..fault }).on_line(self.line)
    }
}
