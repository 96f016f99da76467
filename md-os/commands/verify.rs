//! `mdos verify`

use anyhow::Result;
use mdos_ledger::chain::Tail;
use serde_json::json;

use crate::exit::Exit;
use crate::root::Root;
use crate::term::{self, GREEN};

pub fn verify(root: &Root, json: bool) -> Result<Exit> {
    let end = root.layout.ledger.read(|_, _| ())?;
    let torn = matches!(end.tail, Tail::Torn(_));
    if json {
        term::json(&json!({"ok": true, "entries": end.head.seq, "head": end.head, "torn_tail": torn}));
    } else if end.head.seq == 0 {
        term::say("The ledger is empty.");
    } else {
        term::say(format!("{GREEN}The chain is sound{GREEN:#} up to its head, {}", end.head));
    }
    if torn && !json {
        term::say("Its last line was cut short. The next cycle sets that line aside.");
    }
    Ok(Exit::Fine)
}
