//! `mdos log`

use std::io::{BufWriter, Write};

use anyhow::Result;
use jiff::tz::TimeZone;
use mdos_ledger::event::Event;
use mdos_ledger::line::Entry;
use mdos_ledger::text::plain;

use super::args;
use crate::app::history::{self, EntryFilter};
use crate::front::describe;
use crate::front::exit::Exit;
use crate::front::period::period;
use crate::front::term::{BOLD, DIM};
use crate::root::Root;

const JSON_START: &str = "{\"entries\": [";

pub fn log(root: &Root, filter: &args::Log, json: bool) -> Result<Exit> {
    let zone = root.clock(None).zone;
    let period = period(filter.since.as_deref(), filter.until.as_deref(), &zone)?;
    let filter = EntryFilter {
        period,
        intent: filter.intent.as_deref(),
        operation: filter.operation.as_deref(),
        event_types: &filter.event,
    };
    let mut out = BufWriter::new(anstream::stdout().lock());
    let mut is_first = true;
    history::entries(root, &filter, |entry, line| {
        let _ = match json {
            true => write!(out, "{}\n{}", if is_first { JSON_START } else { "," }, String::from_utf8_lossy(line)),
            false => writeln!(out, "{}", log_line(entry, &zone)),
        };
        is_first = false;
    })?;
    if json {
        let _ = write!(out, "{}\n]}}\n", if is_first { JSON_START } else { "" });
    }
    Ok(Exit::Success)
}

fn log_line(entry: &Entry, zone: &TimeZone) -> String {
    let intent =
        entry.event.as_ref().and_then(Event::intent).map(|id| format!("{BOLD}{}{BOLD:#}  ", plain(id.as_str())));
    let time = zone.to_datetime(entry.timestamp).strftime("%Y-%m-%d %H:%M:%S");
    let seq = entry.head.seq;
    let kind = plain(&entry.event_type);
    let detail = plain(&describe::entry(entry));
    format!("{DIM}{seq:>5}  {time}  {}{DIM:#}  {kind:21}  {}{detail}", entry.trace, intent.unwrap_or_default())
        .trim_end()
        .to_owned()
}
