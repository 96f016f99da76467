//! Finds what is wrong with the files, and what this machine can enforce. It runs nothing.

mod remote;
mod rows;
mod sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use mdos_connectors::supervisor::{Shortfall, find_program};
use mdos_ledger::event::{Enforced, When, WorkState};
use mdos_ledger::state::WorkStatus;
use mdos_ledger::text::{count, shell_word};
use mdos_ledger::{Code, IntentId};
use mdos_workspace::agenda::Call;
use mdos_workspace::foreign::task::{Flaw, Task};
use mdos_workspace::intent::{ANY_VALUE, Intent};
use mdos_workspace::layout::{Layout, resolve as follow_links};
use mdos_workspace::listing::NoteFilter;
use mdos_workspace::policy::{Capability, Decision, PolicyRequest, advice_to_add};
use mdos_workspace::scan::{Workspace, examine, missing_workspace};
use mdos_workspace::unscanned::why_not_scanned;
use mdos_workspace::{Diagnostic, ValueError, settings};
use rustix::fs::{Access, access};
use serde::Serialize;

use sockets::strong_sockets;

use super::files::read_import;
use super::status::StatusRow;
use crate::app::status;
use crate::cycle::DryRun;
use crate::observe::{RunContext, near_misses, repo, search_path};
use crate::publish::FileSystem;
use crate::root::{Root, usage};

pub struct CheckReport {
    /// What was checked, in words.
    pub subject: String,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    pub work: Vec<StatusRow>,
    pub machine: Machine,
}

#[derive(Serialize)]
pub struct Machine {
    pub enforced: Enforced,
    /// What the machine cannot enforce, and what its file system cannot do, in words.
    pub lacks: Vec<String>,
    file_system: Option<FileSystem>,
}

#[derive(Default)]
pub struct Findings {
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl Findings {
    /// The files and the opted-in checkboxes that cannot be used as they are written.
    pub fn of_reading(dry_run: &DryRun<'_>, rows: &[StatusRow]) -> Self {
        let workspace = &dry_run.scan.workspace;
        let layout = &dry_run.context.root.layout;
        let broken = workspace.broken.iter().flat_map(|broken| &broken.diagnostics);
        let mut errors = workspace.policy.faults.iter().chain(&workspace.problems).chain(broken).cloned().collect();
        let is_missing = !layout.workspace.is_dir() && !workspace.is_absent;
        let mut warnings = Vec::from_iter(is_missing.then(|| missing_workspace(layout)));
        agenda(workspace, rows, &mut errors, &mut warnings);
        Self { errors, warnings }
    }

    /// What is valid, and yet would be held back or has no effect. The costly checks are made only for wanted files.
    pub fn of_gate(dry_run: &DryRun<'_>, rows: &[StatusRow], is_wanted: &dyn Fn(&str) -> bool) -> Self {
        let workspace = &dry_run.scan.workspace;
        let context = dry_run.context;
        let mut warnings = Vec::from_iter(remote::unusable_decide_from(workspace, context.root));
        let mut errors = Vec::from_iter(remote::undefined_webhook_secrets(workspace, context.root));
        // With a broken policy, every intent would only repeat the policy's error.
        if workspace.policy.faults.is_empty() {
            held_back(dry_run, rows, is_wanted, &mut errors, &mut warnings);
            warnings.extend(coming_denials_of_items(workspace, rows, context));
            warnings.extend(rows::warnings(workspace, context, is_wanted));
            warnings.extend(remote::closed_webhooks(workspace, context));
        }
        Self { errors, warnings }
    }
}

/// With a `file`, only what concerns that file or folder is reported.
pub fn check(root: &Root, now: Option<Timestamp>, file: Option<&Path>) -> Result<CheckReport> {
    let context = &RunContext::new(root, now);
    let dry_run = DryRun::reaching(context, NoteFilter::All)?;
    let layout = &context.root.layout;
    let workspace = &dry_run.scan.workspace;
    let mut rows = status::rows(&dry_run);
    let Findings { mut errors, mut warnings } = Findings::of_reading(&dry_run, &rows);
    let plain = workspace.agenda.items.iter().filter(|item| item.is_open && !item.asks());
    let mistakes: Vec<_> = plain.filter_map(|item| item.error()).collect();
    match (root.settings.sums_up_plain_checkboxes, file) {
        (false, _) => errors.extend(mistakes),
        (true, Some(_)) => warnings.extend(mistakes),
        (true, None) => warnings.extend(summed_up(&mistakes)),
    }
    let of_gate = Findings::of_gate(&dry_run, &rows, &|_| true);
    errors.extend(of_gate.errors);
    warnings.extend(of_gate.warnings);

    let mut checked = format!(
        "{} and {}",
        count(workspace.intents.len() + workspace.broken.len(), "intent"),
        count(workspace.policy.rows.len(), "policy row")
    );
    if let Some(file) = file {
        let path = super::files::candidates(root, file).find(|path| path.exists()).map(|path| follow_links(&path));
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
            errors = examine(layout, &context.root.settings, &path, &checked);
            let unseen = match why_not_scanned(&path, layout, &root.settings) {
                Some(why) => Diagnostic::new(&checked, format!("no cycle scans this file, because {why}"), why.fix()),
                None => Diagnostic::new(&checked, "no cycle scans this file", "move it into the workspace itself"),
            };
            warnings.extend(errors.is_empty().then_some(unseen));
        }
    }

    let (enforced, mut lacks) = machine(context);
    let file_system = layout.workspace.is_dir().then(|| FileSystem::probe(layout));
    lacks.extend(file_system.iter().flat_map(FileSystem::shortfalls));
    let machine = Machine { enforced, lacks, file_system: file_system.and_then(Result::ok) };
    Ok(CheckReport { subject: checked, errors, warnings, work: rows, machine })
}

/// One warning for all the mistakes in checkboxes that do not opt in, shown at the first.
fn summed_up(mistakes: &[Diagnostic]) -> Option<Diagnostic> {
    let first = mistakes.first()?;
    let cause =
        format!("{} in checkboxes that mdos does not run, such as: {}", count(mistakes.len(), "mistake"), first.cause);
    Some(Diagnostic { cause, fix: "`mdos check FOLDER` lists those of a folder or a note".to_owned(), ..first.clone() })
}

/// Reads a `hello.task/v1` contract.
pub fn contract(path: &Path) -> Result<Result<Task, Vec<Flaw>>> {
    Ok(Task::read(&read_import(path)?))
}

/// The cause of a status, and what to do about it. Only the gate's denials come with a fix of their own.
fn cause_and_fix(status: &WorkStatus, subject: &str) -> ValueError {
    match status.fix.as_ref().filter(|_| status.state == WorkState::Denied) {
        Some(fix) => ValueError::new(status.cause(), fix),
        // The reason of a request that is still to come would name an operation that does not exist.
        None if status.code == Code::ApprovalNeeded => {
            ValueError::new(status.cause(), format!("see `mdos explain {}`", shell_word(subject)))
        }
        // `check` runs nothing, so it cannot tell whether an edit has fixed the job.
        None if matches!(status.state, WorkState::Failed | WorkState::Unverified) => ValueError::new(
            &status.reason,
            format!(
                "that is how its last run ended, so fix the cause and run it again; see `mdos explain {}`",
                shell_word(subject)
            ),
        ),
        None => ValueError::new(&status.reason, format!("see `mdos explain {}`", shell_word(subject))),
    }
}

/// What this machine can enforce, and in words what it cannot.
fn machine(context: &RunContext<'_>) -> (Enforced, Vec<String>) {
    let support = match context.sandbox() {
        Ok(support) => support,
        Err(cause) => {
            return (
                Enforced::default(),
                vec![format!("This machine has no sandbox, so only `unconfined` jobs can run: {cause}.")],
            );
        }
    };
    let of_namespaces = support.shortfall.iter().map(|Shortfall { cause, fix }| {
        format!(
            "Without namespaces ({cause}), a job has no `/tmp` or `/dev/shm` of its own, \
            and can change the modes and times of its user's files. To get them, {fix}."
        )
    });
    let of_broker = support.lacks_broker.iter().map(|cause| {
        let hosts = if support.enforced.namespaces { "" } else { "named hosts, " };
        format!("Since {cause}, {hosts}`needs.sockets` and `needs.processes` are refused, and `--trace` sees no files.")
    });
    let lacks = of_namespaces.chain(of_broker);
    let signals = (!support.enforced.signals).then(|| "A job can signal its user's other processes.".to_owned());
    (support.enforced, lacks.chain(signals).collect())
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

/// Reports items that cannot run or are in trouble, and lines that were probably meant to run.
fn agenda(workspace: &Workspace, rows: &[StatusRow], errors: &mut Vec<Diagnostic>, warnings: &mut Vec<Diagnostic>) {
    let agenda = &workspace.agenda;
    errors.extend(agenda.invalid.iter().map(|invalid| invalid.diagnostic.clone()));
    for item in agenda.items.iter().filter(|item| item.is_open && !item.asks()) {
        warnings.extend(
            item.is_near_miss()
                .then(|| item.remark("this checkbox does not run", "to have it run an intent, write `[run:: ID]`")),
        );
    }
    let rows: BTreeMap<_, _> = rows.iter().filter_map(|row| Some(((row.source.as_ref()?, row.line?), row))).collect();
    let deadlocked = agenda.deadlocked();
    for item in agenda.calls.values().flatten().map(|call| &call.item) {
        let stuck = item.fields.depends_on.iter().find(|id| deadlocked.contains(id.as_str()));
        errors.extend(stuck.map(|id| {
            item.remark(
                format!("it waits for `{id}`, which is one of several checkboxes that wait for each other"),
                "remove one `⛔`",
            )
        }));
        let unknown = item.fields.depends_on.iter().filter(|id| agenda.with_id(id).is_none());
        warnings.extend(unknown.map(|id| {
            item.remark(
                format!("no checkbox has the id `{id}`, so this one does not wait for it"),
                "correct it, or remove it",
            )
        }));
        if let Some(row) = rows
            .get(&(&item.note, item.line))
            .filter(|row| row.state.needs_person() && workspace.policy.faults.is_empty())
        {
            let ValueError { cause, fix } = cause_and_fix(&row.status(), &row.subject());
            if row.state.is_trouble() { &mut *errors } else { &mut *warnings }
                .push(item.remark(format!("this checkbox is `{}`: {cause}", row.state), fix));
        }
    }
}

/// One warning for each note whose checkboxes have yet to be due, and will then be denied the call.
fn coming_denials_of_items(workspace: &Workspace, rows: &[StatusRow], context: &RunContext<'_>) -> Vec<Diagnostic> {
    let denied = rows.iter().filter(|row| row.state == WorkState::Denied);
    let mut told: BTreeSet<_> = denied.filter_map(|row| row.intent.as_ref().zip(row.source.as_ref())).collect();
    let calls = workspace.agenda.all_calls().filter(|(intent, call)| told.insert((intent, &call.item.note)));
    let warning = |(intent, call): (&IntentId, &Call)| {
        let request = PolicyRequest::new(Capability::Run, intent, false);
        let note = &call.item.note;
        let (cause, fix) = match workspace.policy.rules_for(note, context.clock.expiry().day).decide(&request) {
            None => (
                format!("no policy row allows {note} to {request}"),
                advice_to_add(&[request.allowing_row(note, None)]),
            ),
            Some(row) if row.decision == Decision::Deny => {
                (format!("{request} is denied by {}", row.place), "change that row".to_owned())
            }
            Some(_) => return None,
        };
        Some(call.item.remark(format!("this checkbox would be `denied`: {cause}"), fix))
    };
    calls.filter_map(warning).collect()
}

/// The program of a connector, an agent or an MCP server that a job would not find. A worker has its own programs.
fn missing_program(intent: &Intent, layout: &Layout) -> Option<Diagnostic> {
    let name = intent.manifest.as_ref()?.command.first().filter(|_| intent.contract.runs_on.is_none())?;
    let place = match name.strip_prefix("./") {
        Some(file) => Ok(layout.connectors.join(file)),
        None if name.starts_with("~/") => Ok(layout.place(name)),
        None => find_program(name, &search_path(layout, intent)),
    };
    let is_executable = place.is_ok_and(|place| place.is_file() && access(&place, Access::EXEC_OK).is_ok());
    let cause = format!("its program `{name}` cannot be started, as it is not installed or not executable");
    (!is_executable)
        .then(|| Diagnostic::new(&intent.source, cause, "install it, or add its folder to `tools` in mdos.yaml"))
}

/// The gate reports a folder that is missing.
fn unusable_repo(intent: &Intent, layout: &Layout) -> Option<Diagnostic> {
    let wanted = intent.contract.repo.as_ref()?;
    let place = Some(layout.place(&wanted.path)).filter(|place| place.exists())?;
    let error = repo::find_base(&place, wanted.base.as_deref(), &layout.workspace).err()?;
    Some(Diagnostic::new(&intent.source, error.to_string(), "see `repo` in the intent"))
}

/// Reports valid intents that are in trouble, or that the gate would stop if someone ran them.
fn held_back(
    dry_run: &DryRun<'_>,
    rows: &[StatusRow],
    is_wanted: &dyn Fn(&str) -> bool,
    errors: &mut Vec<Diagnostic>,
    warnings: &mut Vec<Diagnostic>,
) {
    let context = dry_run.context;
    let intents = &dry_run.scan.workspace.intents;
    let timings = intents.values().map(|intent| &intent.contract.timing);
    let handlers: BTreeSet<_> =
        timings.flat_map(|timing| timing.on_failure.iter().chain(&timing.on_recovery)).collect();
    for row in rows.iter().filter(|row| row.line.is_none()) {
        let intent = row.intent.as_ref().and_then(|id| intents.get(id));
        let Some(intent) = intent.filter(|intent| is_wanted(intent.source.as_str())) else { continue };
        let is_of_item =
            |item: &StatusRow| item.line.is_some() && item.operation.is_some() && item.operation == row.operation;
        let is_told_as_item = row.state.needs_person() && rows.iter().any(is_of_item);
        let finding = |verb: &str, status: &WorkStatus| {
            let ValueError { cause, fix } = cause_and_fix(status, intent.id.as_str());
            let cause = cause.replace(&*ANY_VALUE, "*");
            Diagnostic::new(&intent.source, format!("`{}` {verb} `{}`: {cause}", intent.id, status.state), fix)
        };
        let can_run_again = intent.contract.timing.when != When::Once || row.state != WorkState::Done;
        let coming = match row.state {
            WorkState::Denied => None,
            _ if !intent.enabled || !can_run_again => None,
            state if state.needs_person() => dry_run.coming_denial(&intent.id),
            _ => dry_run.coming_denial(&intent.id).or_else(|| dry_run.try_gate(&intent.id)?.err()),
        };
        if row.state.is_trouble() && !is_told_as_item {
            errors.push(finding("is", &row.status()));
        } else if row.state == WorkState::AwaitingApproval && !is_told_as_item {
            warnings.push(finding("is", &row.status()));
        }
        warnings.extend(coming.map(|hold| finding("would be", &hold.status())));
        warnings.extend(strong_sockets(intent, &context.root.layout));
        warnings.extend(intent.warnings());
        warnings.extend(intent.unpriced_model(&dry_run.scan.workspace.policy));
        warnings.extend(unusable_repo(intent, &context.root.layout));
        warnings.extend(missing_program(intent, &context.root.layout));
        warnings.extend(near_misses(intent, context));
        let settings = &context.root.settings;
        let lacking = [("nats", settings.nats.is_none()), ("signing_key", settings.signing_key.is_none())].into_iter();
        for (key, _) in lacking.filter(|(_, lacks)| *lacks && intent.contract.runs_on.is_some()) {
            errors.push(Diagnostic::new(&intent.source, format!("`runs_on` needs `{key}`"), "add that to mdos.yaml"));
        }
        let ahead = dry_run.with_planner(&intent.id, |planner| {
            planner.trigger.counters.last_slot.filter(|slot| *slot > planner.trigger.now)
        });
        if let Some(slot) = ahead.flatten() {
            let cause = format!(
                "`{}` has already run for {slot}, which is in the future, so its schedule waits until then",
                intent.id
            );
            warnings.push(Diagnostic::new(
                &intent.source,
                cause,
                "if the clock or `--now` was wrong, run `mdos disable`, `mdos run-once` and `mdos enable` for it",
            ));
        }
        if handlers.contains(&intent.id) && intent.contract.timing.when == When::Once {
            warnings.push(Diagnostic::new(
                &intent.source,
                format!("the handler `{}` will also run once by itself, without being called", intent.id),
                "add `when: manual`",
            ));
        }
        let rules = dry_run.scan.workspace.policy.rules_for(&intent.source, context.clock.expiry().day);
        let timing = &intent.contract.timing;
        let calls = timing
            .on_failure
            .iter()
            .chain(&timing.on_recovery)
            .map(|handler| PolicyRequest::new(Capability::Run, handler, false));
        for call in calls.collect::<BTreeSet<_>>().iter().filter(|call| rules.decide(call).is_none()) {
            let fix = advice_to_add(&[call.allowing_row(&intent.source, None)]);
            warnings.push(Diagnostic::new(&intent.source, format!("no policy row allows it to {call}"), fix));
        }
    }
}
