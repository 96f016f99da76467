//! Dates in paths, and the vault's daily, weekly and monthly notes.

mod moment;
mod placeholder;
mod settings;
mod template;

use jiff::civil::Date;
use mdos_ledger::{WorkPath, words};
use serde::{Deserialize, Serialize};

use moment::{Piece, WeekRule};
pub use placeholder::{DatePlaceholder, PlaceholderError};
pub(crate) use settings::CalendarSettings;
pub use template::TemplateError;

use crate::glob::escape;

words! {
    Period {
        Daily = "daily",
        Weekly = "weekly",
        Monthly = "monthly",
    }
}

/// Where a vault keeps its periodic notes. The default is that of a vault with no settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calendar {
    daily: NoteSettings,
    weekly: NoteSettings,
    monthly: NoteSettings,
    weeks: WeekRule,
    /// The path of the workspace, relative to the vault. Empty if they are the same folder.
    prefix: String,
    /// A settings file that cannot be read. No periodic note then has a path.
    unreadable: Option<String>,
}

/// The settings for one kind of periodic note. Paths are relative to the vault, and an empty text means "not set".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct NoteSettings {
    folder: String,
    format: String,
    template: String,
}

/// The note for one day, week or month.
#[derive(Clone, Debug, PartialEq)]
pub struct PeriodicNote {
    pub path: WorkPath,
    pub period: Period,
    /// The first day of its period.
    pub first_day: Date,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CalendarError {
    #[error("{0} cannot be read, so mdos cannot tell where the periodic notes are; save those settings again")]
    Unreadable(String),
    #[error("the {0} note `{1}` is outside the workspace; set `workspace` to the whole vault")]
    Outside(Period, String),
    #[error("the {0} note would be `{1}`, and {2}; correct its folder or format in Obsidian's settings")]
    BadPath(Period, String, &'static str),
}

impl Calendar {
    fn settings(&self, period: Period) -> &NoteSettings {
        match period {
            Period::Daily => &self.daily,
            Period::Weekly => &self.weekly,
            Period::Monthly => &self.monthly,
        }
    }

    fn name_format(&self, period: Period) -> &str {
        match (self.settings(period).format.as_str(), period) {
            ("", Period::Daily) => "YYYY-MM-DD",
            ("", Period::Weekly) => "gggg-[W]ww",
            ("", Period::Monthly) => "YYYY-MM",
            (format, _) => format,
        }
    }

    /// A format with ISO week numbers has ISO weeks, whatever the vault's first day of the week.
    fn weeks_of_notes(&self) -> WeekRule {
        let is_iso = |piece: &Piece<'_>| matches!(piece, Piece::Token(token) if token.starts_with('W'));
        if moment::pieces(self.name_format(Period::Weekly)).iter().any(is_iso) { WeekRule::ISO } else { self.weeks }
    }

    pub fn first_day(&self, period: Period, date: Date) -> Date {
        match period {
            Period::Daily => date,
            Period::Weekly => self.weeks_of_notes().start_of_week(date),
            Period::Monthly => date.first_of_month(),
        }
    }

    pub fn format(&self, date: Date, format: &str) -> String {
        moment::format(date.into(), format, self.weeks)
    }

    /// The note whose period has `date` in it.
    pub fn note(&self, period: Period, date: Date) -> Result<PeriodicNote, CalendarError> {
        if let Some(file) = &self.unreadable {
            return Err(CalendarError::Unreadable(file.clone()));
        }
        let first_day = self.first_day(period, date);
        let name = self.format(first_day, self.name_format(period));
        let in_vault = note_path(&self.settings(period).folder, &name);
        let path = self.in_workspace(&in_vault).ok_or_else(|| CalendarError::Outside(period, in_vault.clone()))?;
        let path = WorkPath::new(path).map_err(|cause| CalendarError::BadPath(period, in_vault.clone(), cause))?;
        Ok(PeriodicNote { path, period, first_day })
    }

    /// A glob for every note of a period, for a policy row.
    pub fn glob(&self, period: Period) -> String {
        let folder = &self.settings(period).folder;
        let format = self.name_format(period);
        // At the top of the vault, `*.md` would match far more than the periodic notes.
        let name = if folder.is_empty() { narrow_glob(format) } else { wide_glob(format) };
        let in_vault = note_path(&escape(folder), &name);
        self.in_workspace(&in_vault).unwrap_or(&in_vault).to_owned()
    }

    fn in_workspace<'a>(&self, in_vault: &'a str) -> Option<&'a str> {
        if self.prefix.is_empty() { Some(in_vault) } else { in_vault.strip_prefix(&self.prefix)?.strip_prefix('/') }
    }
}

/// Joins the parts as Obsidian does, which drops empty ones and adds the extension.
fn note_path(folder: &str, name: &str) -> String {
    let parts: Vec<_> = folder.split('/').chain(name.split('/')).filter(|part| !matches!(*part, "" | ".")).collect();
    format!("{}.md", parts.join("/").trim_end_matches(".md"))
}

/// One `*` for each folder and name that a format makes.
fn wide_glob(format: &str) -> String {
    let sample = moment::format(Date::default().into(), format, WeekRule::ISO);
    vec!["*"; sample.split('/').count()].join("/")
}

/// A `*` for each run of tokens, and the rest as it is.
fn narrow_glob(format: &str) -> String {
    let mut glob = String::new();
    for piece in moment::pieces(format) {
        match piece {
            Piece::Literal(text) => glob += &escape(text),
            Piece::Token(_) if glob.ends_with('*') => {}
            Piece::Token(_) => glob.push('*'),
        }
    }
    glob
}
