//! The values of one operation, and what each `${name}` stands for.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use jiff::civil::Date;
use mdos_ledger::WorkPath;
use mdos_ledger::event::{Param, Params};
use mdos_ledger::occasion::{Delivery, Facts, Occasion};
use mdos_ledger::text::clip;
use serde::{Deserialize, Serialize};

use super::{FillError, Intent};
use crate::calendar::{Calendar, DatePlaceholder};

/// The values that one operation fills in, and passes to its blocks as environment variables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Values {
    pub date: Date,
    pub slot: Option<String>,
    pub item: Option<WorkPath>,
    pub params: Params,
    /// The event that triggered the run, if the intent runs as a handler.
    pub facts: Option<Box<Facts>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Box<Delivery>>,
    /// The note with the checkbox that called the intent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<WorkPath>,
    #[serde(default)]
    pub vault: VaultPaths,
    /// These stand for any run, so a value that a caller would give is [`ANY_VALUE`].
    #[serde(skip)]
    pub is_sample: bool,
}

/// Takes the place of a value that is not known yet. It is valid in a path and in a host name. It becomes `*` in a
/// suggested row, so it is random: no file or intent may be able to have it in its name.
pub static ANY_VALUE: LazyLock<String> = LazyLock::new(|| format!("any{:016x}", RandomState::new().hash_one(())));

/// What an intent's paths take from the vault. A worker has no vault, so this travels with the values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VaultPaths {
    pub calendar: Calendar,
    /// The files that each `[[link]]` of the intent can mean.
    pub links: BTreeMap<String, Vec<WorkPath>>,
}

impl Values {
    /// For a run that has no slot, file or parameters.
    pub fn on(date: Date, intent: &Intent) -> Self {
        let vault = intent.vault.clone();
        Self {
            date,
            slot: None,
            item: None,
            params: Params::new(),
            facts: None,
            delivery: None,
            note: None,
            vault,
            is_sample: false,
        }
    }

    /// Adds what follows from the occasion of the run.
    pub fn for_occasion(self, occasion: &Occasion) -> Self {
        Self {
            item: occasion.item().map(|item| item.path.clone()),
            facts: occasion.facts.clone(),
            delivery: occasion.delivery.clone(),
            note: occasion.key().map(|key| key.note.clone()),
            ..self
        }
    }

    pub(crate) fn typed(&self, name: &str) -> Result<Param, FillError> {
        if let Some(placeholder) = DatePlaceholder::parse(name) {
            return Ok(Param::Text(placeholder?.value(self.date, &self.vault.calendar)?));
        }
        let value = match name {
            "slot" => self.slot.clone().map(Param::Text),
            "item" => self.item.as_ref().map(|item| Param::Text(item.to_string())),
            _ if name.starts_with("event.") => self.facts.as_ref().map(|facts| {
                Param::Text(facts.to_json()[&name["event.".len()..]].as_str().unwrap_or_default().to_owned())
            }),
            _ => name.strip_prefix("params.").and_then(|name| self.params.get(name)).cloned(),
        };
        let sample = || self.is_sample.then(|| Param::Text(ANY_VALUE.clone()));
        value.or_else(sample).ok_or_else(|| FillError::NoValue(name.to_owned()))
    }

    pub(super) fn get(&self, name: &str) -> Result<String, FillError> {
        self.typed(name).map(|value| value.to_string())
    }

    /// The value of `name`, for use in a path. An unsafe value is refused rather than escaped, since the job must be
    /// able to build the same path from its environment variable.
    pub(super) fn in_path(&self, name: &str) -> Result<String, FillError> {
        let value = self.get(name)?;
        let is_unsafe = value.is_empty()
            || value.starts_with(['.', '~'])
            || value.contains(['/', '\\'])
            || value.contains(char::is_control);
        // No caller chooses an item's path, a date's format or the folder of a periodic note.
        if is_unsafe && name != "item" && DatePlaceholder::parse(name).is_none() {
            return Err(FillError::NotAPathPart { name: name.to_owned(), value: clip(&value, 64) });
        }
        Ok(value)
    }
}
