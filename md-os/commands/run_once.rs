//! `mdos run-once`

use anyhow::Result;
use mdos_ledger::cache::Keeping;
use mdos_ledger::event::WorkState;
use serde_json::json;

use super::status;
use crate::cli::RunOnce;
use crate::cycle::{self, Audience, Setting, Summary};
use crate::exit::Exit;
use crate::git::Sharing;
use crate::root::Root;
use crate::term::{self, Told};
use crate::{git, halt, runner};

pub fn run_once(root: &Root, arguments: &RunOnce, json: bool) -> Result<Exit> {
    if arguments.dry_run {
        return dry_run(&setting(root, arguments), json);
    }
    halt::listen(|| ())?;
    let summary = match cycle::run(&setting(root, arguments), !json) {
        Err(error) if error.is::<cycle::NewSettings>() => {
            cycle::run(&setting(&Root::open(&root.layout.root)?, arguments), !json)?
        }
        summary => summary?,
    };
    let handed_over = summary.is_none();
    let summary = summary.unwrap_or_default();
    report_setbacks(&summary);
    if json {
        let outcomes: Vec<_> = summary.outcomes.iter().map(Told::from).collect();
        term::json(&json!({"outcomes": outcomes, "handed_over": handed_over}));
    }
    Ok(Exit::trouble_if(summary.has_trouble()))
}

fn setting<'a>(root: &'a Root, arguments: &RunOnce) -> Setting<'a> {
    let mut setting = Setting::new(root, arguments.now, arguments.workers.jobs);
    (setting.takes_over, setting.rescan) = (arguments.take_over, arguments.rescan);
    setting.audience = if arguments.detached { Audience::Nobody } else { Audience::Operator };
    setting.sharing = arguments.sync.then_some(Sharing::Sync).or(arguments.commit.then_some(Sharing::Commit));
    setting
}

pub fn report_setbacks(summary: &Summary) {
    summary.setbacks.iter().for_each(|setback| term::error(setback, None));
}

fn dry_run(setting: &Setting<'_>, json: bool) -> Result<Exit> {
    setting.root.layout.ledger.cache.keep(Keeping::Never);
    let rehearsal = cycle::rehearse(setting)?;
    let cycle::Rehearsal { survey, recorder, ready } = &rehearsal;
    let other_runner = runner::check(&setting.root.layout, &recorder.state).err().filter(|_| !setting.takes_over);
    if let Some(cause) = other_runner
        .map(|refusal| refusal.cause)
        .or(git::check_at_rest(&setting.root.layout).err().map(|error| error.to_string()))
    {
        term::warn(&format!("a cycle here would be refused: {cause}"));
    }
    if json {
        let starts = ready
            .iter()
            .map(|due| json!({"intent": due.intent.id, "operation": due.operation, "occasion": due.occasion}));
        let outcomes: Vec<_> = recorder.outcomes.iter().map(Told::from).collect();
        term::json(&json!({"would_run": starts.collect::<Vec<_>>(), "outcomes": outcomes}));
    } else {
        let mut held = status::rows(setting, &rehearsal);
        held.retain(|row| row.state.needs_person() || row.state == WorkState::Waiting);
        held.retain(|row| match (&row.intent, row.line) {
            (Some(id), None) => ready.iter().all(|due| due.intent.id != *id) && !survey.deferred.contains_key(id),
            _ => !ready
                .iter()
                .filter_map(|due| due.item.as_ref())
                .any(|item| (Some(&item.note), Some(item.line)) == (row.source.as_ref(), row.line)),
        });
        status::print(&held, &recorder.state);
        for due in ready {
            let unless = if due.intent.contract.blocks.check.is_some() { ", if its check block agrees" } else { "" };
            let about = due.values.slot.clone().or(due.values.item.as_ref().map(ToString::to_string));
            let about = about.or(due.item.as_ref().map(|item| format!("{}:{}", item.note, item.line)));
            let unless = format!("{}{unless}", about.map(|about| format!(", for {about}")).unwrap_or_default());
            term::say(term::labelled(
                term::GREEN,
                "would run",
                due.intent.id.as_str(),
                0,
                &format!("from {}{unless}", due.intent.source),
            ));
        }
        for (intent, producer) in &survey.deferred {
            term::say(term::labelled(term::DIM, "may run", intent.as_str(), 0, &format!("after `{producer}`")));
        }
        if ready.is_empty() {
            term::say("Nothing would run.");
        }
    }
    Ok(Exit::trouble_if(recorder.outcomes.iter().any(|outcome| outcome.state.is_trouble())))
}
