//! Runs under `record: changes` that are counted but not yet in the ledger. The counts are kept in `.mdos/`, and losing
//! them may repeat a slot.

#![expect(clippy::disallowed_methods, reason = "the counts may be lost")]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use mdos_ledger::event::Counted;
use mdos_ledger::state::{RunCounters, State};
use mdos_ledger::{IntentId, disk};
use mdos_workspace::layout::Layout;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct PendingCount {
    /// The `seq` of the counters that this count adds to. If that has changed, the count is already in the ledger or
    /// belongs to another ledger.
    base: u64,
    counted: Counted,
}

pub struct CountedRuns {
    path: PathBuf,
    by_intent: BTreeMap<IntentId, PendingCount>,
}

pub(super) fn path(layout: &Layout) -> PathBuf {
    layout.local.join("counts.json")
}

impl CountedRuns {
    pub fn load(layout: &Layout) -> Self {
        let path = path(layout);
        let by_intent = disk::read(&path, 64 << 20).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, by_intent: by_intent.unwrap_or_default() }
    }

    /// The intent's counted runs that are not in the ledger yet.
    pub fn pending(&self, intent: &IntentId, state: &State) -> Option<&Counted> {
        let base = state.intents.get(intent)?.counters.seq;
        self.by_intent.get(intent).filter(|pending| pending.base == base).map(|pending| &pending.counted)
    }

    pub fn counters(&self, intent: &IntentId, state: &State) -> RunCounters {
        let mut counters = state.intents.get(intent).map(|record| record.counters).unwrap_or_default();
        self.pending(intent, state).into_iter().for_each(|counted| counters.count(counted));
        counters
    }

    pub fn add(&mut self, mut counted: Counted, state: &State) -> io::Result<()> {
        if let Some(before) = self.pending(&counted.intent, state) {
            counted.day = before.day;
            counted.count += before.count;
            counted.missed += before.missed;
        }
        let base = self.counters(&counted.intent, state).seq;
        self.by_intent.insert(counted.intent.clone(), PendingCount { base, counted });
        let draft = self.path.with_extension("tmp");
        fs::write(&draft, serde_json::to_vec(&self.by_intent)?).and_then(|()| fs::rename(&draft, &self.path))
    }
}
