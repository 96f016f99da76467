//! Reads history from the ledger: entries, runs, and the state of the chain.

use std::ops::RangeInclusive;

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::chain::Tail;
use mdos_ledger::event::Event;
use mdos_ledger::inbox::Inbox;
use mdos_ledger::line::{Entry, Head};
use mdos_ledger::runs::{self, Page};
use mdos_ledger::state::State;
use mdos_ledger::{Digest, segment};
use serde::Serialize;

use super::find_intent;
use super::verify::Signature;
use crate::root::{Lock, Root, machine, usage};

pub struct EntryFilter<'a> {
    pub period: RangeInclusive<Timestamp>,
    pub intent: Option<&'a str>,
    pub operation: Option<&'a str>,
    /// Empty means all types.
    pub event_types: &'a [String],
}

#[derive(Serialize)]
pub struct Chain {
    pub head: Head,
    pub origin: Option<Digest>,
    pub written: Option<Timestamp>,
    pub files: usize,
    pub bytes: u64,
    pub torn_tail: bool,
    pub checkpoint: Option<Signature>,
    pub runner: Option<String>,
    pub is_runner: bool,
    pub cycle_running: bool,
    /// The number of requests waiting in the inbox.
    pub inbox: usize,
}

/// Calls `visit` with each matching entry and its raw line. If the ledger is broken anywhere, `visit` is never called.
pub fn entries(root: &Root, filter: &EntryFilter<'_>, mut visit: impl FnMut(&Entry, &[u8])) -> Result<()> {
    if let Some(unknown) =
        filter.event_types.iter().find(|wanted| !Event::TYPES.iter().any(|known| is_of(known, wanted)))
    {
        let near = mdos_workspace::nearest(unknown, Event::TYPES.iter().copied());
        let fix = near.map_or_else(
            || format!("the types are {}", Event::TYPES.join(", ")),
            |near| format!("did you mean `{near}`?"),
        );
        return Err(usage(format!("no event has the type `{unknown}`"), fix));
    }
    State::load(&root.layout.ledger)?;
    root.layout.ledger.read(|entry, line| {
        let intent = entry.event.as_ref().and_then(Event::intent).map(|id| id.as_str());
        if filter.period.contains(&entry.timestamp)
            && filter.intent.is_none_or(|wanted| intent == Some(wanted))
            && filter.operation.is_none_or(|wanted| entry.trace.as_str() == wanted)
            && (filter.event_types.is_empty()
                || filter.event_types.iter().any(|wanted| is_of(&entry.event_type, wanted)))
        {
            visit(entry, line);
        }
    })?;
    Ok(())
}

/// `wanted` may be the whole type or one part of it: `operation.started`, `operation` or `started`.
fn is_of(event_type: &str, wanted: &str) -> bool {
    event_type == wanted || event_type.split('.').any(|part| part == wanted.trim_end_matches(['.', '*']))
}

/// The last `count` entries up to `head`, the latest first.
pub fn latest_entries(root: &Root, head: Head, count: u64) -> Result<Vec<Entry>> {
    let last = head.seq.saturating_sub(count) + 1..head.seq + 1;
    Ok(root.layout.ledger.read_back(last, None, &|_| true, &|_| true, count as usize)?)
}

/// The latest runs that pass the filter, of one intent or of all.
pub fn runs(root: &Root, intent: Option<&str>, filter: &runs::Filter, limit: usize) -> Result<Page> {
    let (state, _) = State::load(&root.layout.ledger)?;
    let intent = intent.map(|id| find_intent(root, &state, id)).transpose()?;
    Ok(runs::latest(&root.layout.ledger, intent, filter, limit)?)
}

pub fn chain(root: &Root) -> Result<Chain> {
    let ledger = &root.layout.ledger;
    let (state, end) = State::load(ledger)?;
    let files = segment::list(&ledger.folder)?;
    let has_begun = end.head.seq > 0;
    Ok(Chain {
        head: end.head,
        origin: has_begun.then_some(state.origin),
        written: has_begun.then_some(state.time),
        files: files.len(),
        bytes: files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum(),
        torn_tail: matches!(end.tail, Tail::Torn(_)),
        checkpoint: Signature::of(&end),
        is_runner: machine::other_runner(&state).is_none(),
        runner: state.runner.map(|runner| runner.name),
        cycle_running: Lock::is_held(&root.layout),
        inbox: Inbox::of(ledger).files()?.len(),
    })
}
