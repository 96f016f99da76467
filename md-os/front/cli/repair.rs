//! `mdos repair`

use anyhow::Result;
use mdos_ledger::event::{Doubted, Repaired};
use mdos_ledger::objects::ObjectLayout;
use mdos_ledger::occasion::Cause;
use mdos_ledger::text::{count, plain};
use serde_json::json;

use super::args;
use crate::app;
use crate::app::repair::{RepairOptions, RepairReport};
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD};
use crate::root::Root;

pub fn repair(
    root: &Root,
    &args::Repair { dry_run, hold_writes_only, take_over, vouch, at: args::At { now } }: &args::Repair,
    json: bool,
) -> Result<Exit> {
    let report = app::repair::repair(root, &RepairOptions { dry_run, hold_writes_only, take_over, vouch, now })?;
    print(&report, root.layout.ledger.object_layout, dry_run, json);
    if let Some(error) = &report.error {
        term::error(&format!("the repair is made, and the next cycle will try the rest: {error:#}"), None);
    }
    Ok(Exit::trouble_if(report.error.is_some()))
}

fn print(report: &RepairReport, objects: ObjectLayout, dry_run: bool, json: bool) {
    let RepairReport { repaired, remark, found_objects, held, ran_twice, .. } = report;
    if json {
        return term::json(
            &json!({"ok": true, "repaired": repaired, "found_objects": found_objects, "held": held, "ran_twice": ran_twice}),
        );
    }
    let Some(repaired) = repaired else {
        return term::print(remark.as_deref().unwrap_or("The ledger is sound, so there is nothing to repair."));
    };
    term::print(format!(
        "{BOLD}{}{BOLD:#} {}",
        if dry_run { "Would repair" } else { "Repaired" },
        plain(&repaired.cause)
    ));
    facts(repaired, *found_objects, objects).iter().for_each(|fact| term::print(format!("  {}", plain(fact))));
    let row = |style, label, repeat: &Doubted| {
        term::print(term::labelled(
            style,
            label,
            repeat.intent.as_str(),
            0,
            &format!("{}: {}", work(repeat), repeat.reason),
        ))
    };
    ran_twice.iter().for_each(|repeat| row(term::RED, "ran twice", repeat));
    held.iter().for_each(|repeat| row(term::YELLOW, "held", repeat));
    term::print(match held.is_empty() {
        true => "Nothing is held.",
        false => "Each of those awaits approval when it comes due: `mdos approve` runs it, and `mdos reject` does not.",
    });
    if repaired.recovered > 0 {
        term::print("If files that jobs made are missing too, `mdos replay --restore` brings them back.");
    }
    if !dry_run && report.is_git_unfinished {
        term::print("To finish the merge: `git add ledger reports`, settle any other conflict, and `git commit`.");
    }
}

fn facts(repaired: &Repaired, found_objects: usize, objects: ObjectLayout) -> Vec<String> {
    let entries = |number: u64| if number == 1 { "1 entry".to_owned() } else { format!("{number} entries") };
    let Repaired { recovered, set_aside, lost, lost_objects, .. } = repaired;
    let facts = [
        (*recovered > 0).then(|| format!("found again in Git: {}", entries(*recovered))),
        (*set_aside > 0)
            .then(|| format!("set aside, because they conflict with the entries that stay: {}", entries(*set_aside))),
        (*lost > 0).then(|| format!("unreadable, and marked as a gap: {}", entries(*lost))),
        (repaired.incomplete && *lost == 0).then(|| "the newest entries were not found, here or in Git".to_owned()),
        repaired.rehashed_from.map(|seq| format!("from entry {seq} on, the entries have new hashes")),
        repaired.leaves_doubt().then(|| "any approvals that were in force are withdrawn".to_owned()),
        (found_objects > 0).then(|| format!("found again in Git or the workspace: {}", count(found_objects, "object"))),
        (!lost_objects.is_empty()).then(|| format!("recorded as lost: {}", count(lost_objects.len(), "object"))),
    ];
    let kept = repaired
        .kept
        .iter()
        .map(|kept| format!("ledger/{} as it was found is {}", kept.file, objects.name(kept.object)));
    facts.into_iter().flatten().chain(kept).collect()
}

fn work(Doubted { occasion, .. }: &Doubted) -> String {
    match (&occasion.checkbox, &occasion.file, occasion.slot, occasion.cause) {
        (Some(checkbox), ..) => format!("{}:{}", checkbox.key.note, checkbox.line),
        (_, Some(file), ..) => file.path.to_string(),
        (_, _, Some(slot), _) => format!("its slots up to {slot:.0}"),
        (.., Cause::Once) => "its one run".to_owned(),
        (.., Cause::Request | Cause::Accept) => "a person's request".to_owned(),
        _ => "its next run".to_owned(),
    }
}
