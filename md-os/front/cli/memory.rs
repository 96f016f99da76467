//! `mdos memory`

use anyhow::Result;
use jiff::Timestamp;
use mdos_ledger::MemoId;
use mdos_ledger::event::Memo;
use mdos_ledger::state::Recalled;
use mdos_ledger::text::plain;
use mdos_workspace::memory::Draft;
use serde_json::json;

use super::args::agents::Memory as Subcommand;
use crate::app::Pending;
use crate::app::memory::Memory;
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD, DIM, YELLOW};
use crate::root::{Clock, Root};

pub fn memory(root: &Root, subcommand: Option<Subcommand>, now: Option<Timestamp>, json: bool) -> Result<Exit> {
    let memory = Memory::open(root, now)?;
    let clock = &memory.clock;
    match subcommand.unwrap_or(Subcommand::List) {
        Subcommand::List => {
            list(&memory.entries(), clock, "Nothing is remembered. `mdos memory add TEXT` adds an entry.", json)
        }
        Subcommand::Search { query } => list(&memory.search(&query.join(" ")), clock, "No entry matches.", json),
        Subcommand::Add { text, key, tier, expires, replace } => {
            let added = memory.add(Draft {
                text: text.join(" "),
                key,
                tier: Some(tier.to_string()),
                expires,
                replace: Some(replace),
            })?;
            let mut message = format!("Remembered as {}.", added.memo.id);
            if added.memo.expires.is_some_and(|time| time <= clock.now()) {
                message += " It has expired already.";
            }
            if !added.conflicts.is_empty() {
                let others: Vec<_> = added.conflicts.iter().map(MemoId::as_str).collect();
                message += &format!(" It conflicts with {}, and both are kept.", others.join(", "));
            }
            if json { term::json(&added) } else { confirm(&message, added.waiting) }
        }
        Subcommand::Retire { id } => {
            let retired = memory.retire(&id)?;
            if json { term::json(&retired) } else { confirm(&format!("Retired {}.", retired.id), retired.waiting) }
        }
    }
    Ok(Exit::Success)
}

fn confirm(message: &str, waiting: Option<Pending>) {
    let delay = waiting.map(|why| format!(" It is not in the ledger yet: {why}.")).unwrap_or_default();
    term::print(plain(&format!("{message}{delay}")));
}

fn list(entries: &[Recalled<'_>], clock: &Clock, otherwise: &str, json: bool) {
    if json {
        term::json(&json!({"entries": entries}));
    } else if entries.is_empty() {
        term::print(otherwise);
    }
    for Recalled { kept, conflict } in entries.iter().filter(|_| !json) {
        let Memo { id, key, text, tier, source, basis, expires, .. } = &kept.memo;
        let key = key.as_ref().map(|key| format!("{BOLD}{}{BOLD:#}: ", plain(key))).unwrap_or_default();
        let until = expires.map(|time| format!(", until {}", clock.zone.to_datetime(time).strftime("%Y-%m-%d %H:%M")));
        let flag = if *conflict { format!("  {YELLOW}conflict{YELLOW:#}") } else { String::new() };
        let about = format!("{basis}, from {}{}", plain(source), until.unwrap_or_default());
        term::print(format!("{DIM}{id}{DIM:#}  {tier:7}  {key}{}  {DIM}({about}){DIM:#}{flag}", plain(text)));
    }
}
