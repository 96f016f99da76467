//! `mdos notify`

use anyhow::Result;
use mdos_ledger::text::count;
use serde_json::json;

use crate::app::notify::channels::{self, ChannelStatus};
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::Root;

pub fn notify(root: &Root, test: bool, json: bool) -> Result<Exit> {
    let channels = channels::status(root, test)?;
    if json {
        term::json(&json!({"channels": channels}));
    } else {
        channels.iter().for_each(|channel| term::print(line(channel, test)));
    }
    Ok(Exit::trouble_if(channels.iter().any(|channel| channel.error.is_some())))
}

fn line(ChannelStatus { id, description, queued, error, retry_at, .. }: &ChannelStatus, test: bool) -> String {
    let mut parts = vec![error.as_ref().map_or(description.clone(), |error| format!("{description}: {error}"))];
    parts.extend((*queued > 0).then(|| format!("{} queued", count(*queued, "notice"))));
    parts.extend(retry_at.map(|time| format!("the next try is due at {time:.0}")));
    let (style, label) = match (error, test) {
        (Some(_), _) => (term::RED, "failed"),
        (None, true) => (term::GREEN, "sent"),
        (None, false) => (term::GREEN, "ready"),
    };
    term::labelled(style, label, id.as_str(), 0, &parts.join("; "))
}
