//! `mdos replay`

use anyhow::Result;
use mdos_ledger::state::State;
use mdos_ledger::text::{count, plain};
use serde_json::json;

use crate::exit::Exit;
use crate::lock::Lock;
use crate::root::Root;
use crate::{report, term};

pub fn replay(root: &Root, check: bool, json: bool) -> Result<Exit> {
    let layout = &root.layout;
    // A running cycle has yet to write its reports. Comparing alone takes no lock, so it works on a read-only copy.
    let busy = Lock::is_held(layout);
    if busy {
        term::complain("Waiting for the running cycle to end.");
    }
    let _lock = (busy || !check).then(|| Lock::wait_for(layout)).transpose()?;
    let (state, _) = State::load(&layout.ledger)?;
    let differing = if check {
        report::differences(layout, &state)?.into_keys().collect()
    } else {
        report::rebuild(layout, &state)?
    };
    let failed = check && !differing.is_empty();
    if json {
        term::json(&json!({"ok": !failed, "entries": state.head.seq, "differing": differing}));
    } else if failed {
        differing.iter().for_each(|name| term::say(format!("reports/{} differs from the ledger", plain(name))));
        term::say("`mdos replay` rebuilds the reports.");
    } else if differing.is_empty() {
        term::say(format!("The reports match the ledger at entry {}.", state.head.seq));
    } else {
        term::say(format!("Rebuilt {} from the ledger at entry {}.", count(differing.len(), "report"), state.head.seq));
    }
    Ok(Exit::trouble_if(failed))
}
