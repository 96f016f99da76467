//! `mdos run-once`, `watch` and `worker`

use anyhow::Result;
use mdos_ledger::state::Subject;
use mdos_ledger::text::plain;
use mdos_ledger::{Code, WorkPath};
use serde_json::json;

use super::allow::suggest_allow;
use super::args;
use super::status::print_rows;
use crate::app::run_once::{self, Preview};
use crate::app::{self, cycle_options};
use crate::cycle::{Audience, CycleOptions, Selection};
use crate::front::exit::Exit;
use crate::front::json::OutcomeJson;
use crate::front::{term, watch};
use crate::git::Sharing;
use crate::root::{Root, shutdown};
use crate::workers::WorkerEvent;

pub fn run_once(root: &Root, arguments: &args::RunOnce, json: bool) -> Result<Exit> {
    if arguments.dry_run {
        return Ok(print_preview(&run_once::preview(root, arguments.now, arguments.take_over)?, json));
    }
    shutdown::listen(|| ())?;
    let options = |root: &Root| CycleOptions {
        jobs: root.jobs(arguments.workers.jobs),
        audience: if arguments.detached { Audience::Nobody } else { Audience::Operator },
        takes_over: arguments.take_over,
        sharing: sharing(&arguments.git),
        rescan: arguments.rescan,
        only: arguments.agent.clone().map(Selection::RequestsOf),
        progress: term::progress(json),
        ..cycle_options(root)
    };
    let summary = run_once::run_once(root, arguments.now, options)?;
    let handed_over = summary.is_none();
    let summary = summary.unwrap_or_default();
    summary.notify_errors(root);
    if json {
        term::json(&json!({"outcomes": OutcomeJson::list(&summary.outcomes), "handed_over": handed_over}));
    } else if let Some(denied) = summary.outcomes.iter().find(|outcome| outcome.code == Code::NoPolicyRow)
        && let Subject::Intent(intent) = &denied.subject
        && !arguments.detached
    {
        suggest_allow(intent.as_str());
    }
    Ok(Exit::trouble_if(summary.has_trouble()))
}

fn sharing(flags: &args::CycleGit) -> Option<Sharing> {
    flags.sync.then_some(Sharing::Sync).or(flags.commit.then_some(Sharing::Commit))
}

fn print_preview(Preview { refusal, ready, deferred, outcomes, held, problems }: &Preview, json: bool) -> Exit {
    if let Some(cause) = refusal {
        term::warn(&format!("a cycle here would be refused: {cause}"));
    }
    if json {
        let starts = ready
            .iter()
            .map(|due| json!({"intent": due.intent.id, "operation": due.operation, "occasion": due.occasion}));
        term::json(&json!({"would_run": starts.collect::<Vec<_>>(), "outcomes": OutcomeJson::list(outcomes)}));
    } else {
        print_rows(held, problems);
        for due in ready {
            let about = due.values.slot.clone().or(due.values.item.as_ref().map(ToString::to_string));
            let about = about.or(due.item.as_ref().map(|item| format!("{}:{}", item.note, item.line)));
            let about = about.map(|about| format!(", for {about}")).unwrap_or_default();
            let unless = if due.intent.contract.blocks.check.is_some() { ", if its check block passes" } else { "" };
            term::print(term::labelled(
                term::GREEN,
                "would run",
                due.intent.id.as_str(),
                0,
                &format!("from {}{about}{unless}", due.intent.source),
            ));
        }
        for (intent, producer) in deferred {
            term::print(term::labelled(term::DIM, "may run", intent.as_str(), 0, &format!("after `{producer}`")));
        }
        if ready.is_empty() {
            term::print("Nothing would run.");
        }
    }
    Exit::trouble_if(outcomes.iter().any(|outcome| outcome.state.is_trouble()))
}

pub fn watch(root: Root, arguments: &args::Watch, json: bool) -> Result<Exit> {
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        term::eprint(format!("Watching {}. Ctrl-C stops.", plain(&root.layout.workspace.to_string_lossy())));
    }
    watch::watch(
        root,
        &watch::Options { jobs: arguments.workers.jobs, poll: arguments.poll, sharing: sharing(&arguments.git), json },
    )
    .map(|()| Exit::Success)
}

pub fn worker(root: &Root, args::Worker { pool, name, workers }: args::Worker, json: bool) -> Result<Exit> {
    let as_json = |event: &WorkerEvent<'_>| term::print(json!(event));
    app::worker::serve(root, pool, name, workers.jobs, if json { as_json } else { print_worker_event })
        .map(|()| Exit::Success)
}

fn print_worker_event(WorkerEvent { worker, event, source, operation, detail }: &WorkerEvent<'_>) {
    let detail = operation.map_or(detail.to_string(), |operation| format!("{operation}: {detail}"));
    term::print(term::labelled(term::DIM, event, source.map_or(worker.as_str(), WorkPath::as_str), 0, &detail));
}
