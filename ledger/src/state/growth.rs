//! How much the ledger has grown on its last two days, and by which intents.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use jiff::civil::Date;
use serde::Serialize;

use crate::IntentId;
use crate::cache::foreign;
use crate::event::{Committed, Event};
use crate::line::Entry;
use crate::objects::MAX_KEPT_BYTES;

/// A job that runs each minute and makes little adds less than half of this.
const FAST_BYTES_A_DAY: u64 = 10 << 20;

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Growth {
    earlier: DayOfGrowth,
    latest: DayOfGrowth,
}

#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
struct DayOfGrowth {
    #[borsh(serialize_with = "foreign::write", deserialize_with = "foreign::read")]
    date: Date,
    bytes: u64,
    intents: BTreeMap<IntentId, Added>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
struct Added {
    bytes: u64,
    runs: u64,
}

/// A day on which the ledger grew fast, and the intent that added most.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FastGrowth {
    pub day: Date,
    pub bytes: u64,
    pub intent: IntentId,
    pub intent_bytes: u64,
}

/// The size of the artifacts and the edited files that a commit adds to the objects.
fn new_object_bytes(committed: &Committed) -> u64 {
    let kept = committed.artifacts.iter().filter(|made| made.bytes <= MAX_KEPT_BYTES);
    let new = kept.filter(|made| made.replaces != Some(made.sha256)).map(|made| made.bytes);
    new.chain(committed.edits.as_ref().map(|edits| edits.bytes)).fold(0, u64::saturating_add)
}

impl Growth {
    pub(super) fn add(&mut self, date: Date, entry: &Entry, event: &Event) {
        if self.latest.date != date {
            self.earlier = std::mem::replace(&mut self.latest, DayOfGrowth { date, ..DayOfGrowth::default() });
        }
        let objects = if let Event::Committed(committed) = event { new_object_bytes(committed) } else { 0 };
        let bytes = objects.saturating_add(entry.bytes as u64);
        self.latest.bytes = self.latest.bytes.saturating_add(bytes);
        let Some(intent) = event.intent() else { return };
        let added = match self.latest.intents.get_mut(intent) {
            Some(added) => added,
            None => self.latest.intents.entry(intent.clone()).or_default(),
        };
        added.bytes = added.bytes.saturating_add(bytes);
        added.runs += u64::from(matches!(event, Event::Started(_)));
    }

    /// Today or yesterday, if the ledger grew fast then. One large run alone is no trend.
    pub fn fast(&self, today: Date) -> Option<FastGrowth> {
        let is_recent = |day: &&DayOfGrowth| day.date == today || today.yesterday().is_ok_and(|date| date == day.date);
        let days = || [&self.earlier, &self.latest].into_iter().filter(is_recent);
        let day = days().max_by_key(|day| day.bytes).filter(|day| day.bytes >= FAST_BYTES_A_DAY)?;
        let (intent, added) = day.intents.iter().max_by_key(|(_, added)| added.bytes)?;
        let runs: u64 = days().filter_map(|day| day.intents.get(intent)).map(|added| added.runs).sum();
        let growth = FastGrowth { day: day.date, bytes: day.bytes, intent: intent.clone(), intent_bytes: added.bytes };
        (runs > 1).then_some(growth)
    }
}
