//! The text with which a new periodic note starts: its template, with `{{date}}` and the like filled in.

use std::io;
use std::path::Path;

use jiff::Span;
use jiff::civil::{Time, Weekday};
use mdos_ledger::{WorkPath, disk};

use super::placeholder::offset;
use super::{Calendar, PeriodicNote, moment, note_path};
use crate::dates::WEEKDAYS;
use crate::source::MAX_FILE_BYTES;

#[derive(Debug, thiserror::Error)]
#[error("the template `{template}` of `{note}` cannot be read: {cause}; restore it, or choose another in Obsidian")]
pub struct TemplateError {
    template: String,
    note: WorkPath,
    cause: io::Error,
}

impl Calendar {
    /// Empty if the note has no template. `find` looks for a note by its name alone, as Obsidian does for a template.
    pub fn starting_text(
        &self,
        note: &PeriodicNote,
        time: Time,
        workspace: &Path,
        find: impl FnOnce(&str) -> Option<WorkPath>,
    ) -> Result<Vec<u8>, TemplateError> {
        let named = &self.settings(note.period).template;
        if named.is_empty() {
            return Ok(Vec::new());
        }
        let template = note_path("", named);
        let vault = workspace.ancestors().nth(Path::new(&self.prefix).components().count()).unwrap_or(workspace);
        let read = || {
            let exact = vault.join(WorkPath::new(&*template).map_err(io::Error::other)?);
            let found = (!exact.exists()).then(|| find(&template)).flatten();
            disk::read(&found.map_or(exact, |path| workspace.join(path)), MAX_FILE_BYTES)
        };
        let bytes =
            read().map_err(|cause| TemplateError { template: template.clone(), note: note.path.clone(), cause })?;
        Ok(self.fill(&crate::encoding::Decoded::new(&bytes).text, note, time).into_bytes())
    }

    /// A placeholder that is not known stays as it is, since another plugin may fill it in.
    fn fill(&self, template: &str, note: &PeriodicNote, time: Time) -> String {
        let mut parts = template.split("{{");
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part.split_once("}}").and_then(|(name, rest)| Some((self.placeholder(name, note, time)?, rest))) {
                Some((value, rest)) => filled.extend([&value, rest]),
                None => filled.extend(["{{", part]),
            }
        }
        filled
    }

    fn placeholder(&self, name: &str, note: &PeriodicNote, time: Time) -> Option<String> {
        let (head, format) = name.split_once(':').map_or((name, None), |(head, format)| (head, Some(format.trim())));
        let (word, shift) = head.split_at(head.find(['+', '-']).unwrap_or(head.len()));
        let shift = if shift.is_empty() { Span::new() } else { offset(shift)? };
        let day = note.first_day;
        let of_name = self.name_format(note.period).rsplit('/').next().unwrap_or_default();
        let (day, usual_format) = match word.trim().to_lowercase().as_str() {
            "title" => return Some(note.path.as_ref().file_stem()?.to_string_lossy().into_owned()),
            "date" | "month" => (day, of_name),
            "time" => (day, "HH:mm"),
            "yesterday" => (day.yesterday().ok()?, of_name),
            "tomorrow" => (day.tomorrow().ok()?, of_name),
            word => {
                let weekday =
                    Weekday::from_monday_zero_offset(WEEKDAYS.iter().position(|day| *day == word)? as i8).ok()?;
                (self.weeks_of_notes().day_of_week(day, weekday), "YYYY-MM-DD")
            }
        };
        Some(moment::format(day.saturating_add(shift).to_datetime(time), format.unwrap_or(usual_format), self.weeks))
    }
}
