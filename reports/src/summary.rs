//! `state.json`: the reports' facts, for programs.

use std::collections::BTreeSet;

use mdos_ledger::event::{Problem, WorkState};
use mdos_ledger::line::Head;
use mdos_ledger::state::State;
use mdos_ledger::{Digest, IntentId, OperationId, WorkPath};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
struct Summary<'a> {
    v: u32,
    head: Head,
    work: Vec<Work<'a>>,
    problems: &'a BTreeSet<Problem>,
}

#[derive(Serialize)]
struct Work<'a> {
    intent: &'a IntentId,
    source: Option<&'a WorkPath>,
    contract: Option<Digest>,
    operation: Option<OperationId>,
    state: WorkState,
    reason: String,
}

pub fn page(state: &State) -> String {
    let work = state.intents.iter().filter_map(|(intent, record)| {
        let status = record.status();
        (!record.removed || status.needs_person).then(|| Work {
            intent,
            source: record.source(),
            contract: record.seen.as_ref().map(|seen| seen.contract),
            operation: status.operation,
            state: status.state,
            reason: status.reason,
        })
    });
    let summary = Summary { v: 1, head: state.head, work: work.collect(), problems: &state.problems };
    serde_json::to_string_pretty(&summary).expect("a summary has only strings for keys") + "\n"
}

/// The head that a summary was made from.
pub fn head_of(summary: &[u8]) -> Option<Head> {
    #[derive(Deserialize)]
    struct Stamp {
        head: Head,
    }
    serde_json::from_slice::<Stamp>(summary).ok().map(|stamp| stamp.head)
}
