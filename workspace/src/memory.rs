//! What a person, a job or a model asks to have remembered.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mdos_ledger::Digest;
use mdos_ledger::event::{Basis, Memo, Tier};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::fields::{UnknownWord, duration, word};
use crate::glob::composed;

pub const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_KEY_BYTES: usize = 200;
/// The most entries that one operation or one conversation may add.
pub const MAX_AT_ONCE: usize = 100;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    pub text: String,
    pub key: Option<String>,
    pub tier: Option<String>,
    /// A length of time, a last day, or a time.
    pub expires: Option<String>,
    pub replace: Option<bool>,
}

/// Who writes an entry, and when. mdos sets these, not the writer.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub source: &'a str,
    pub basis: Basis,
    pub now: Timestamp,
    pub zone: &'a TimeZone,
}

#[derive(Debug, thiserror::Error)]
pub enum MemoError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("an entry has 1 byte to 8 KiB of text, and a key of at most 200 bytes; keep more in a note")]
    Length,
    #[error("`replace` means nothing without a `key`")]
    ReplaceWithoutKey,
    #[error("unknown tier; {0}")]
    Tier(UnknownWord),
    #[error("`{0}` is no time to expire; write one such as `30d` or `2027-01-31`")]
    Expiry(String),
}

impl Draft {
    /// The JSON Schema of a draft, for a model.
    pub fn schema() -> Json {
        json!({
            "type": "object",
            "properties": {
                "text": {"type": "string", "description": "One fact, in a sentence that stands alone"},
                "key": {"type": "string", "description": "What it is about. Entries that differ under one key are flagged"},
                "tier": {"type": "string", "enum": ["core", "recall", "archive"], "description": "Default: recall. Core is always shown"},
                "expires": {"type": "string", "description": "Such as 30d or 2027-01-31"},
                "replace": {"type": "boolean", "description": "In place of what you have said under that key"},
            },
            "required": ["text"],
        })
    }

    /// Reads one draft from each line, which is a JSON object or plain text.
    pub fn read_lines(text: &str) -> impl Iterator<Item = (usize, Result<Self, MemoError>)> {
        let read = |line: &str| match line.starts_with('{') {
            true => serde_json::from_str(line).map_err(MemoError::Json),
            false => Ok(Self { text: line.to_owned(), ..Self::default() }),
        };
        (1..)
            .zip(text.lines().map(str::trim))
            .filter(|(_, line)| !line.is_empty())
            .map(move |(number, line)| (number, read(line)))
    }

    pub fn into_memo(self, Origin { source, basis, now, zone }: Origin<'_>) -> Result<Memo, MemoError> {
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let text = composed(self.text.trim()).into_owned();
        let replace = self.replace == Some(true);
        let key = given(self.key).map(|key| composed(key.trim()).to_lowercase());
        if text.is_empty() || text.len() > MAX_TEXT_BYTES || key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            return Err(MemoError::Length);
        } else if replace && key.is_none() {
            return Err(MemoError::ReplaceWithoutKey);
        }
        let tier = given(self.tier).map(|tier| word(&tier, Tier::WORDS).map_err(MemoError::Tier));
        Ok(Memo {
            id: Digest::of_json(&(&key, &text, source)).into(),
            tier: tier.transpose()?.unwrap_or(Tier::Recall),
            expires: given(self.expires).map(|text| expiry(text.trim(), now, zone)).transpose()?,
            source: source.to_owned(),
            key,
            text,
            basis,
            replace,
        })
    }
}

fn expiry(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, MemoError> {
    let after_day = || zone.to_timestamp(crate::dates::date(text).ok()?.tomorrow().ok()?.into()).ok();
    let found = text.parse().ok().or_else(after_day).or_else(|| now.checked_add(duration(text).ok()?).ok());
    found.ok_or_else(|| MemoError::Expiry(mdos_ledger::text::clip(text, 64)))
}
