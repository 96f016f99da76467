//! `mdos run-once`

use anyhow::Result;
use mdos_ledger::event::WorkState;
use serde_json::json;

use super::status;
use crate::cli::RunOnce;
use crate::cycle::{self, Setting, Summary};
use crate::exit::Exit;
use crate::root::Root;
use crate::term::{self, Told};

pub fn run_once(root: &Root, arguments: &RunOnce, json: bool) -> Result<Exit> {
    let setting = Setting::new(root, arguments.now, arguments.jobs);
    if arguments.dry_run {
        return dry_run(&setting, json);
    }
    let summary = cycle::run(&setting, !json)?;
    let handed_over = summary.is_none();
    let summary = summary.unwrap_or_default();
    report_setbacks(&summary);
    if json {
        let outcomes: Vec<_> = summary.outcomes.iter().map(Told::from).collect();
        term::json(&json!({"outcomes": outcomes, "handed_over": handed_over}));
    }
    Ok(Exit::trouble_if(summary.has_trouble()))
}

pub fn report_setbacks(summary: &Summary) {
    summary.setbacks.iter().for_each(|setback| term::error(setback, None));
}

fn dry_run(setting: &Setting<'_>, json: bool) -> Result<Exit> {
    let (survey, recorder) = cycle::rehearse(setting)?;
    if json {
        let starts = survey.ready.iter().map(|due| json!({"intent": due.intent.id, "operation": due.operation}));
        let outcomes: Vec<_> = recorder.outcomes.iter().map(Told::from).collect();
        term::json(&json!({"would_run": starts.collect::<Vec<_>>(), "outcomes": outcomes}));
    } else {
        let mut held = status::rows(&survey, &recorder.state);
        held.retain(|row| row.state.needs_person() || row.state == WorkState::Waiting);
        held.retain(|row| survey.ready.iter().all(|due| due.intent.id != row.intent));
        status::print(&held, &recorder.state);
        for due in &survey.ready {
            let unless = if due.intent.contract.blocks.check.is_some() { ", if its check block agrees" } else { "" };
            term::say(term::labelled(
                term::GREEN,
                "would run",
                due.intent.id.as_str(),
                0,
                &format!("from {}{unless}", due.intent.source),
            ));
        }
        if survey.ready.is_empty() {
            term::say("Nothing would run.");
        }
    }
    Ok(Exit::trouble_if(recorder.outcomes.iter().any(|outcome| outcome.state.is_trouble())))
}
