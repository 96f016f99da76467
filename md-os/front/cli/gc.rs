//! `mdos gc`

use anyhow::Result;
use mdos_ledger::text::{count, size};
use serde_json::json;

use super::args;
use crate::app::gc;
use crate::cycle::{Garbage, Summary};
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::Root;

pub fn gc(root: &Root, &args::Gc { dry_run, older_than, at: args::At { now } }: &args::Gc, json: bool) -> Result<Exit> {
    let (garbage, summary) = if dry_run {
        (gc::find(root, now, older_than)?, Summary::default())
    } else {
        gc::collect(root, now, older_than)?
    };
    summary.notify_errors(root);
    let Garbage { logs, objects, segments, failed_files, bytes } = garbage;
    if json {
        term::json(&json!({
            "logs": logs.len(),
            "objects": objects,
            "bytes": bytes,
            "segments": segments.len(),
            "failed_attempts": failed_files.len(),
        }));
    } else {
        let mut removed = count(logs.len(), "log");
        if !failed_files.is_empty() {
            removed += &format!(", the files of {}", count(failed_files.len(), "failed attempt"));
        }
        removed += &format!(" and {} ({})", count(objects.len(), "object"), size(bytes));
        let files = count(segments.len(), "file");
        term::print(match dry_run {
            true => format!("Would remove {removed}, and compress {files} of the journal."),
            false => format!("Removed {removed}, and compressed {files} of the journal."),
        });
    }
    Ok(Exit::trouble_if(summary.has_trouble()))
}
