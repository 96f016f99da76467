//! `mdos trace`

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use mdos_ledger::text::{count, plain};

use crate::app::describe_basis;
use crate::app::lineage::{self, Lineage, Step};
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD, YELLOW};
use crate::root::Root;

/// An intent that runs often fills a trace with steps that are all alike. The JSON has every one.
const MAX_STEPS_OF_INTENT: usize = 5;
const MAX_NAMES: usize = 8;
const MAX_FILES: usize = 50;

pub fn trace(root: &Root, path: &Path, json: bool) -> Result<Exit> {
    let lineage = lineage::of_path(root, path)?;
    if json {
        term::json(&lineage);
        return Ok(Exit::Success);
    }
    let Lineage { path, basis, upstream, sources, downstream, incomplete } = &lineage;
    let about = if path.is_absolute() {
        "is outside the workspace".to_owned()
    } else {
        format!("is marked {}", describe_basis(*basis))
    };
    term::print(format!("{BOLD}{}{BOLD:#} {about}.", plain(&path.to_string_lossy())));
    section(root, "Where it came from", upstream, "None of what it holds now was written by a job.");
    let sources = sources.iter().map(|source| source.display().to_string()).collect();
    list("It all began with", &sources);
    section(root, "What was made from it", downstream, "No job has read it.");
    let reached: BTreeSet<_> = downstream.iter().flat_map(|step| &step.paths).collect();
    if !reached.is_empty() {
        term::print(format!("\n{BOLD}If that file was wrong, check these{BOLD:#}"));
        reached.iter().take(MAX_FILES).for_each(|file| term::print(format!("  {}", plain(file))));
        if reached.len() > MAX_FILES {
            term::print(format!("  and {} more, which `--json` lists", reached.len() - MAX_FILES));
        }
    }
    let acting = downstream.iter().filter(|step| !step.outside.is_empty());
    let effects: BTreeSet<_> =
        acting.flat_map(|step| step.outside.iter().map(|effect| format!("{}: {effect}", step.intent))).collect();
    if !effects.is_empty() {
        term::print(format!("\n{YELLOW}It may have reached beyond the workspace{YELLOW:#}"));
        effects.iter().for_each(|effect| term::print(format!("  {}", plain(effect))));
    }
    if !incomplete.is_empty() {
        let runs = count(incomplete.len(), "run");
        term::warn(&format!("the lists of inputs of {runs} have been cleaned up, so some links may be missing"));
    }
    Ok(Exit::Success)
}

fn section(root: &Root, title: &str, steps: &[Step], if_none: &str) {
    term::print(format!("\n{BOLD}{title}{BOLD:#}"));
    if steps.is_empty() {
        term::print(format!("  {if_none}"));
    }
    let zone = root.clock(None).zone;
    let mut by_intent = BTreeMap::<_, Vec<_>>::new();
    steps.iter().for_each(|step| by_intent.entry(&step.intent).or_default().push(step));
    let mut groups: Vec<_> = by_intent.into_values().collect();
    groups.sort_by_key(|group| group.iter().map(|step| (step.steps, step.at)).min());
    for mut group in groups {
        group.sort_by_key(|step| step.at);
        let earlier = group.drain(..group.len().saturating_sub(MAX_STEPS_OF_INTENT)).collect::<Vec<_>>();
        if let Some(first) = earlier.first() {
            let since = first.at.to_zoned_datetime(zone.clone()).date();
            let runs = count(earlier.len(), "earlier run");
            term::print(format!(
                "  {BOLD}{}{BOLD:#}  {runs} since {since}, which `--json` lists",
                plain(&first.intent)
            ));
            list("  wrote", &earlier.iter().flat_map(|step| step.paths.clone()).collect());
        }
        for step in group {
            let Step { intent, operation, state, basis, .. } = step;
            let at = step.at.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M");
            let approved = if step.approval.is_some() { ", approved by a person" } else { "" };
            let undone = if step.undone { ", undone since" } else { "" };
            let away = match step.steps {
                0 | 1 => "linked directly".to_owned(),
                steps => format!("linked through {}", count(steps - 1, "other job")),
            };
            term::print(format!(
                "  {BOLD}{}{BOLD:#}  {operation}  {at}  {state}{approved}{undone}; its result is `{basis}`; {away}",
                plain(intent)
            ));
            for (label, names) in [
                ("read", &step.inputs),
                ("wrote", &step.paths),
                ("models", &step.models),
                ("hosts", &step.hosts),
                ("outside", &step.outside),
            ] {
                list(&format!("  {label}"), names);
            }
        }
    }
}

fn list(label: &str, names: &BTreeSet<String>) {
    let shown: Vec<_> = names.iter().take(MAX_NAMES).map(|name| plain(name)).collect();
    let rest = (names.len() > MAX_NAMES).then(|| format!(" and {} more", names.len() - MAX_NAMES));
    if !shown.is_empty() {
        term::print(format!("  {label} {}{}", shown.join(", "), rest.unwrap_or_default()));
    }
}
