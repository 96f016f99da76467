//! `mdos watch`

use anyhow::Result;
use mdos_ledger::text::plain;
use serde_json::json;

use super::run_once::report_setbacks;
use crate::cli::Watch;
use crate::cycle::Summary;
use crate::exit::Exit;
use crate::root::Root;
use crate::term::{self, Told};
use crate::watch::{self, Options};

pub fn watch(root: Root, arguments: &Watch, json: bool) -> Result<Exit> {
    let report = |summary: &Summary| {
        report_setbacks(summary);
        if json && !summary.outcomes.is_empty() {
            term::say(json!({"outcomes": summary.outcomes.iter().map(Told::from).collect::<Vec<_>>()}));
        }
    };
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        term::complain(format!("Watching {}. Ctrl-C stops.", plain(&root.layout.workspace.to_string_lossy())));
    }
    let options = Options { jobs: arguments.workers.jobs, poll: arguments.poll, tell: !json, report: &report };
    watch::watch(root, &options).map(|()| Exit::Fine)
}
