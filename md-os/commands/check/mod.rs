//! `mdos check`

mod contract;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use mdos_ledger::event::{Enforced, When, WorkState};
use mdos_ledger::text::{count, shell_word};
use mdos_workspace::layout::{Layout, resolve as follow_links};
use mdos_workspace::listing::Reach;
use mdos_workspace::policy::{Capability, Request};
use mdos_workspace::scan::{Workspace, examine, missing_workspace};
use mdos_workspace::{Diagnostic, settings};
use serde_json::json;

pub use contract::contract;

use super::status;
use crate::cycle::{self, Rehearsal, Setting};
use crate::exit::{Exit, usage};
use crate::publish::FileSystem;
use crate::root::Root;
use crate::term::{self, Finding};

pub fn check(root: &Root, now: Option<jiff::Timestamp>, file: Option<&Path>, json: bool) -> Result<Exit> {
    let setting = &Setting::new(root, now, None).reaching(Reach::All);
    let rehearsal = cycle::rehearse(setting)?;
    let (layout, workspace) = (&setting.root.layout, &rehearsal.survey.workspace);
    let mut rows = status::rows(setting, &rehearsal);
    let broken = workspace.broken.iter().flat_map(|broken| &broken.diagnostics);
    let unusable = workspace.policy.faults.iter().chain(&workspace.problems).chain(broken);
    let mut errors: Vec<_> = unusable.cloned().collect();
    let mut warnings = Vec::new();
    warnings.extend((!layout.workspace.is_dir() && !workspace.is_absent).then(|| missing_workspace(layout)));
    agenda(workspace, &rows, &mut errors, &mut warnings);
    // While the policy is broken, every intent would only repeat that.
    if workspace.policy.faults.is_empty() {
        held_back(setting, &rehearsal, &rows, &mut errors, &mut warnings);
        warnings.extend(rows::warnings(workspace, setting.root, setting.clock.expiry().1));
    }

    let mut checked = format!(
        "{} and {}",
        count(workspace.intents.len() + workspace.broken.len(), "intent"),
        count(workspace.policy.rows.len(), "policy row")
    );
    if let Some(file) = file {
        let places = [std::path::absolute(file)?, layout.workspace.join(file), layout.root.join(file)];
        let path = places.iter().find(|path| path.exists()).map(|path| follow_links(path));
        let path = path.ok_or_else(|| usage(format!("there is no file {}", file.display()), "check the spelling"))?;
        let is_within = |diagnostic: &Diagnostic| {
            [&layout.workspace, &layout.root]
                .iter()
                .any(|base| follow_links(&base.join(&diagnostic.file)).starts_with(&path))
        };
        errors.retain(is_within);
        warnings.retain(is_within);
        rows.retain(|row| {
            row.source.as_ref().is_some_and(|source| follow_links(&layout.workspace.join(source)).starts_with(&path))
        });
        checked = file.display().to_string();
        if errors.is_empty() && !was_read(&path, layout, workspace) {
            errors = examine(layout, &setting.root.settings, &path, &checked);
            let unseen = Diagnostic::new(
                &checked,
                "no cycle scans this file",
                "move it into the workspace, outside hidden and ignored folders",
            );
            warnings.extend(errors.is_empty().then_some(unseen));
        }
    }

    let (enforced, mut lacks) = machine(setting);
    let file_system = layout.workspace.is_dir().then(|| FileSystem::probe(layout));
    lacks.extend(file_system.iter().flat_map(FileSystem::shortfalls));
    if json {
        let findings: Vec<_> = errors.iter().map(Finding::error).chain(warnings.iter().map(Finding::warning)).collect();
        let machine = json!({"enforced": enforced, "lacks": lacks, "file_system": file_system.and_then(Result::ok)});
        term::json(&json!({"ok": errors.is_empty(), "diagnostics": findings, "work": rows, "machine": machine}));
    } else {
        let rendered = errors.iter().map(Diagnostic::render).chain(warnings.iter().map(Diagnostic::render_warning));
        rendered.for_each(|text| term::say(format!("{text}\n")));
        for row in rows.iter().filter(|row| !row.upcoming.is_empty()) {
            term::say(mdos_ledger::text::plain(&format!(
                "`{}` runs next at {}",
                row.subject(),
                row.upcoming.join(", ")
            )));
        }
        term::say(format!("This machine holds jobs with {enforced}."));
        lacks.iter().for_each(|lack| term::say(mdos_ledger::text::plain(lack)));
        let (errors, warnings) = (count(errors.len(), "error"), count(warnings.len(), "warning"));
        term::say(format!("Checked {}: {errors}, {warnings}.", mdos_ledger::text::plain(&checked)));
    }
    Ok(Exit::trouble_if(!errors.is_empty()))
}

/// What this machine can enforce, and in words what it cannot.
fn machine(setting: &Setting<'_>) -> (Enforced, Vec<String>) {
    let means = match setting.means() {
        Ok(means) => means,
        Err(cause) => return (Enforced::default(), vec![format!("Only what is allowed `unconfined` runs: {cause}.")]),
    };
    let lacks = means.shortfall.iter().map(|cause| {
        format!(
            "Without namespaces ({cause}), named hosts are refused, \
            and a job can change the modes and times of its user's files."
        )
    });
    let signals = (!means.enforced.signals).then(|| "A job can signal its user's other processes.".to_owned());
    (means.enforced, lacks.chain(signals).collect())
}

fn was_read(path: &Path, layout: &Layout, workspace: &Workspace) -> bool {
    path.is_dir()
        || path == follow_links(&layout.root.join(settings::FILE_NAME))
        || path.parent() == Some(&layout.connectors)
        || workspace.policy.files.iter().any(|file| file == path)
        || workspace.intents.values().any(|intent| follow_links(&layout.workspace.join(&intent.source)) == path)
        || workspace.agents.descriptors().any(|agent| follow_links(&layout.workspace.join(&agent.file.path)) == path)
        || workspace.agenda.items.iter().any(|item| layout.workspace.join(&item.note) == path)
}

/// Items that cannot run or are in trouble, impossible dates, and lines that were probably meant to run.
fn agenda(workspace: &Workspace, rows: &[status::Row], errors: &mut Vec<Diagnostic>, warnings: &mut Vec<Diagnostic>) {
    let agenda = &workspace.agenda;
    errors.extend(agenda.invalid.iter().map(|invalid| invalid.diagnostic.clone()));
    for item in agenda.items.iter().filter(|item| item.is_open && !item.asks()) {
        errors.extend(item.error());
        warnings.extend(
            item.is_near_miss().then(|| item.remark("this item does not run", "to opt in, write `[run:: ID]`")),
        );
    }
    let rows: BTreeMap<_, _> = rows.iter().filter_map(|row| Some(((row.source.as_ref()?, row.line?), row))).collect();
    let deadlocked = agenda.deadlocked();
    for item in agenda.calls.values().flatten().map(|call| &call.item) {
        let stuck = item.fields.depends_on.iter().find(|id| deadlocked.contains(id.as_str()));
        errors.extend(stuck.map(|id| {
            item.remark(format!("it waits for `{id}`, and so for items that wait for each other"), "remove one `⛔`")
        }));
        let unknown = item.fields.depends_on.iter().filter(|id| agenda.with_id(id).is_none());
        warnings.extend(unknown.map(|id| {
            item.remark(format!("no item has the id `{id}`, so this does not wait for it"), "correct it, or remove it")
        }));
        if let Some(row) = rows
            .get(&(&item.note, item.line))
            .filter(|row| row.state.needs_person() && workspace.policy.faults.is_empty())
        {
            let look = format!("see `mdos explain {}`", shell_word(&row.subject()));
            let (cause, fix) =
                row.reason.split_once("; ").filter(|_| row.state == WorkState::Denied).unwrap_or((&row.reason, &look));
            if row.state.is_trouble() { &mut *errors } else { &mut *warnings }
                .push(item.remark(format!("this item stands at `{}`: {cause}", row.state), fix));
        }
    }
}

/// Sound intents that are in trouble, or that the gate would stop if someone ran them.
fn held_back(
    setting: &Setting<'_>,
    rehearsal: &Rehearsal,
    rows: &[status::Row],
    errors: &mut Vec<Diagnostic>,
    warnings: &mut Vec<Diagnostic>,
) {
    let intents = &rehearsal.survey.workspace.intents;
    let timings = intents.values().map(|intent| &intent.contract.timing);
    let handlers: BTreeSet<_> =
        timings.flat_map(|timing| timing.on_failure.iter().chain(&timing.on_recovery)).collect();
    for row in rows.iter().filter(|row| row.line.is_none()) {
        let Some(intent) = row.intent.as_ref().and_then(|id| intents.get(id)) else { continue };
        let is_of_item =
            |item: &status::Row| item.line.is_some() && item.operation.is_some() && item.operation == row.operation;
        if row.state.needs_person() && rows.iter().any(is_of_item) {
            continue;
        }
        let finding = |state: WorkState, verb: &str, reason: &str| {
            let look = format!("see `mdos explain {}`", shell_word(intent.id.as_str()));
            // Only the gate's own reasons end in a fix. The others quote a job.
            let (cause, fix) =
                reason.split_once("; ").filter(|_| state == WorkState::Denied).unwrap_or((reason, &look));
            Diagnostic::new(&intent.source, format!("`{}` {verb} `{state}`: {cause}", intent.id), fix)
        };
        if row.state.is_trouble() {
            errors.push(finding(row.state, "stands at", &row.reason));
        } else if row.state == WorkState::AwaitingApproval {
            warnings.push(finding(row.state, "stands at", &row.reason));
        } else if intent.enabled
            && (intent.contract.timing.when != When::Once || row.state != WorkState::Done)
            && let Some(Err(hold)) = rehearsal.try_gate(setting, &intent.id)
        {
            warnings.push(finding(hold.state, "would be", &hold.reason));
        }
        warnings.extend(intent.doubts());
        let settings = &setting.root.settings;
        let lacking = [("nats", settings.nats.is_none()), ("signing_key", settings.signing_key.is_none())].into_iter();
        for (key, _) in lacking.filter(|(_, lacks)| *lacks && intent.contract.runs_on.is_some()) {
            errors.push(Diagnostic::new(&intent.source, format!("`runs_on` needs `{key}`"), "add that to mdos.yaml"));
        }
        let ahead = rehearsal.with_planner(&intent.id, |planner| {
            planner.outlook.marks.last_slot.filter(|slot| *slot > planner.outlook.now)
        });
        if let Some(slot) = ahead.flatten() {
            let cause = format!("`{}` has run its slot of {slot}, and runs none until that has passed", intent.id);
            warnings.push(Diagnostic::new(
                &intent.source,
                cause,
                "if that clock was wrong, pause the intent for one cycle",
            ));
        }
        if handlers.contains(&intent.id) && intent.contract.timing.when == When::Once {
            warnings.push(Diagnostic::new(
                &intent.source,
                format!("the handler `{}` also runs once uncalled", intent.id),
                "add `when: manual`",
            ));
        }
        let rules = rehearsal.survey.workspace.policy.rules_for(&intent.source, setting.clock.expiry().1);
        let timing = &intent.contract.timing;
        let calls = timing
            .on_failure
            .iter()
            .chain(&timing.on_recovery)
            .map(|handler| Request::new(Capability::Run, handler, false));
        for call in calls.collect::<BTreeSet<_>>().iter().filter(|call| rules.decide(call).is_none()) {
            let fix = format!("add to a table under policies/: {}", call.allowing_row(&intent.source, None));
            warnings.push(Diagnostic::new(&intent.source, format!("no policy row allows it to {call}"), fix));
        }
    }
}
