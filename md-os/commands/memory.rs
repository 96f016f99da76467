//! `mdos memory`

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::MemoId;
use mdos_ledger::event::{Basis, Memo};
use mdos_ledger::inbox::Action;
use mdos_ledger::state::{Recalled, State};
use mdos_ledger::text::plain;
use mdos_workspace::memory::{Draft, Origin};
use mdos_workspace::pack;
use serde_json::{Value as Json, json};

use super::post;
use crate::cli::agents::Memory;
use crate::clock::Clock;
use crate::exit::{Exit, usage};
use crate::root::Root;
use crate::term::{self, BOLD, DIM, YELLOW};

pub fn memory(root: &Root, action: Option<Memory>, now: Option<Timestamp>, json: bool) -> Result<Exit> {
    let (state, clock) = (State::load(&root.layout.ledger)?.0, root.clock(now));
    let entries = state.memory.at(clock.now());
    let (report, said) = match action.unwrap_or(Memory::List) {
        Memory::List => {
            return list(&entries, &clock, "Nothing is remembered. `mdos memory add TEXT` adds an entry.", json);
        }
        Memory::Search { query } => {
            return list(&pack::search(&entries, &query.join(" ")), &clock, "No entry matches.", json);
        }
        Memory::Add { text, key, tier, expires, replace } => {
            let draft =
                Draft { text: text.join(" "), key, tier: Some(tier.to_string()), expires, replace: Some(replace) };
            let origin = Origin { source: "person", basis: Basis::Stated, now: clock.now(), zone: &clock.zone };
            let memo = draft.into_memo(origin).map_err(|cause| usage(cause, "see `mdos memory add --help`"))?;
            let rivals: Vec<_> = rivals(&entries, &memo).iter().map(ToString::to_string).collect();
            let dispute = if rivals.is_empty() {
                String::new()
            } else {
                format!(" It conflicts with {}, and both are kept.", rivals.join(", "))
            };
            let past =
                if memo.expires.is_some_and(|time| time <= clock.now()) { " It has expired already." } else { "" };
            let waiting = post::record(root, &state, Action::Remember(memo.clone()))?;
            (report(&memo, &entries, waiting), format!("Remembered as {}.{past}{dispute}", memo.id))
        }
        Memory::Retire { id } => {
            let id = find(&state, &entries, &id)?;
            let waiting = post::record(root, &state, Action::Retire(id.clone()))?;
            (json!({"id": id, "waiting": waiting}), format!("Retired {id}."))
        }
    };
    match report["waiting"].as_str() {
        _ if json => term::json(&report),
        Some(reason) => term::say(plain(&format!("{said} It is not in the ledger yet: {reason}."))),
        None => term::say(plain(&said)),
    }
    Ok(Exit::Fine)
}

/// `known` is what the writer may see of the memory.
pub(super) fn report(memo: &Memo, known: &[Recalled<'_>], waiting: Option<String>) -> Json {
    let mut report = json!(memo);
    (report["conflicts"], report["waiting"]) = (json!(rivals(known, memo)), json!(waiting));
    report
}

/// The entries that say something else under its key, and that it does not replace.
fn rivals<'a>(entries: &[Recalled<'a>], memo: &Memo) -> Vec<&'a MemoId> {
    let differs = |other: &&Memo| memo.key.is_some() && other.key == memo.key && other.text != memo.text;
    let others = entries.iter().map(|entry| &entry.kept.memo).filter(differs);
    others.filter(|other| !memo.replace || other.source != memo.source).map(|other| &other.id).collect()
}

fn find(state: &State, entries: &[Recalled<'_>], named: &str) -> Result<MemoId> {
    let key = Some(mdos_workspace::glob::composed(named).to_lowercase());
    let keyed: Vec<_> =
        entries.iter().filter(|entry| entry.kept.memo.key == key).map(|entry| entry.kept.memo.id.as_str()).collect();
    match (MemoId::new(named).ok().filter(|id| state.memory.has(id)), &keyed[..]) {
        (Some(id), _) => Ok(id),
        (None, [only]) => MemoId::new(*only).map_err(anyhow::Error::msg),
        (None, []) => Err(usage(format!("no entry has the id or the key `{named}`"), "`mdos memory` lists them")),
        (None, several) => {
            Err(usage(format!("several entries have the key `{named}`"), format!("name one of {}", several.join(", "))))
        }
    }
}

fn list(entries: &[Recalled<'_>], clock: &Clock, otherwise: &str, json: bool) -> Result<Exit> {
    if json {
        term::json(&json!({"entries": entries}));
    } else if entries.is_empty() {
        term::say(otherwise);
    }
    for Recalled { kept, conflict } in entries.iter().filter(|_| !json) {
        let Memo { id, key, text, tier, source, basis, expires, .. } = &kept.memo;
        let key = key.as_ref().map(|key| format!("{BOLD}{}{BOLD:#}: ", plain(key))).unwrap_or_default();
        let until = expires.map(|time| format!(", until {}", clock.zone.to_datetime(time).strftime("%Y-%m-%d %H:%M")));
        let flag = if *conflict { format!("  {YELLOW}conflict{YELLOW:#}") } else { String::new() };
        let about = format!("{basis}, from {}{}", plain(source), until.unwrap_or_default());
        term::say(format!("{DIM}{id}{DIM:#}  {tier:7}  {key}{}  {DIM}({about}){DIM:#}{flag}", plain(text)));
    }
    Ok(Exit::Fine)
}
