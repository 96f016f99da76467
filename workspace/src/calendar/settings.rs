//! Reads the settings of Daily Notes, Periodic Notes and Calendar, in the order in which those plugins defer to each other.

use serde_json::Value as Json;

use super::moment::WeekRule;
use super::{Calendar, NoteSettings};
use crate::dates::WEEKDAYS;

/// The English locales whose weeks begin on Monday, and are numbered as in ISO 8601.
const ISO_LOCALES: [&str; 4] = ["en-gb", "en-ie", "en-nz", "en-sg"];

/// The saved settings of one settings folder. Each is `Null` if it is absent, or its plugin is turned off.
#[derive(Default)]
pub struct CalendarSettings {
    pub daily_notes: Json,
    pub periodic_notes: Json,
    pub calendar: Json,
    pub unreadable: Option<String>,
}

fn text(value: &Json) -> String {
    value.as_str().unwrap_or_default().trim().trim_matches('/').to_owned()
}

fn note_settings(saved: &Json, [folder, format, template]: [&str; 3]) -> NoteSettings {
    NoteSettings { folder: text(&saved[folder]), format: text(&saved[format]), template: text(&saved[template]) }
}

impl CalendarSettings {
    /// `prefix` is the path of the workspace, relative to the vault.
    pub fn into_calendar(self, prefix: &str) -> Calendar {
        let of_core = || note_settings(&self.daily_notes, ["folder", "format", "template"]);
        let of_calendar =
            || note_settings(&self.calendar, ["weeklyNoteFolder", "weeklyNoteFormat", "weeklyNoteTemplate"]);
        Calendar {
            daily: self.periodic("daily", "day").unwrap_or_else(of_core),
            weekly: self.periodic("weekly", "week").unwrap_or_else(of_calendar),
            monthly: self.periodic("monthly", "month").unwrap_or_default(),
            weeks: self.weeks(),
            prefix: prefix.to_owned(),
            unreadable: self.unreadable,
        }
    }

    /// Periodic Notes 0 keeps each period under its adjective. Version 1 keeps it under its noun, in a "calendar set".
    fn periodic(&self, adjective: &str, noun: &str) -> Option<NoteSettings> {
        let saved = &self.periodic_notes;
        let sets = saved["calendarSets"].as_array().map_or(&[][..], Vec::as_slice);
        let (period, template) = match sets.iter().find(|set| set["id"] == saved["activeCalendarSet"]).or(sets.first())
        {
            Some(set) => (&set[noun], "templatePath"),
            None => (&saved[adjective], "template"),
        };
        (period["enabled"] == true).then(|| note_settings(period, ["folder", "format", template]))
    }

    fn weeks(&self) -> WeekRule {
        let setting = |key: &'static str| [&self.calendar, &self.periodic_notes].map(|saved| text(&saved[key]));
        let is_iso = setting("localeOverride").iter().any(|locale| ISO_LOCALES.contains(&locale.as_str()));
        let chosen = setting("weekStart").into_iter().find_map(|name| WEEKDAYS.iter().position(|day| *day == name));
        WeekRule { first_day: chosen.map_or(i8::from(is_iso), |from_monday| (from_monday as i8 + 1) % 7), is_iso }
    }
}
