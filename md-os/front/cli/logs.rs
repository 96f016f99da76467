//! `mdos logs`, and the output of `mdos run --follow`

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use mdos_ledger::operation::Operation;
use serde::Serialize;

use super::args;
use crate::app::logs::{self, Attempt, Choice, Followed, Until};
use crate::front::exit::Exit;
use crate::front::term::{self, JobOutput};
use crate::root::Root;

#[derive(Serialize)]
struct LogJson<'a> {
    #[serde(flatten)]
    attempt: &'a Attempt,
    log: Option<String>,
}

pub fn logs(root: &Root, arguments: &args::Logs, json: bool) -> Result<Exit> {
    let choice =
        arguments.attempt.map_or(if arguments.failed { Choice::Failed } else { Choice::Latest }, Choice::Number);
    let attempt = logs::find(root, arguments.id.as_deref(), choice)?;
    let Attempt { intent, operation, number } = &attempt;
    match &arguments.id {
        _ if json => {}
        None => term::note(&format!("this is attempt {number} of operation {operation} of `{intent}`")),
        Some(id) if choice != Choice::Failed => super::show::note_if_earlier(root, id, operation)?,
        Some(_) => {}
    }
    if arguments.follow && json {
        logs::follow(root, &attempt, &Until::AttemptEnds, |_| ControlFlow::Continue(()))?;
    } else if arguments.follow {
        let until = if choice == Choice::Latest { Until::OperationRests } else { Until::AttemptEnds };
        let last_seen = print_followed(root, &attempt, &until, io::stdout())?;
        if let Some(open) =
            last_seen.filter(|open| choice == Choice::Latest && (open.is_pending() || open.is_on_worker()))
        {
            term::note(&format!("this operation has not ended, but no cycle is working on it now: {}", open.reason()));
        }
        return Ok(Exit::Success);
    }
    let log = logs::read(root, operation, *number)?;
    match log {
        _ if json => term::json(&LogJson { attempt: &attempt, log }),
        Some(text) => drop(JobOutput::new(io::stdout()).write(&text)),
        None if attempt.was_silent(root)? => term::note(&format!("that run of `{intent}` printed nothing")),
        None => term::note(&format!(
            "the log of that run of `{intent}` is not on this machine; the job may have printed nothing yet or run \
             elsewhere, or its log may have been cleaned up"
        )),
    }
    Ok(Exit::Success)
}

/// Prints the job's output while `wait` runs.
pub fn print_while<T>(
    root: &Root,
    attempt: &Attempt,
    to: impl Write + Send,
    wait: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if let Err(error) = print_followed(root, attempt, &Until::Told(&|| is_over.load(Ordering::Acquire)), to) {
                term::warn(&format!("the job's output is no longer followed: {error:#}"));
            }
        });
        let result = wait();
        is_over.store(true, Ordering::Release);
        result
    })
}

fn print_followed(root: &Root, attempt: &Attempt, until: &Until<'_>, to: impl Write) -> Result<Option<Operation>> {
    let mut output = JobOutput::new(to);
    logs::follow(root, attempt, until, |followed| {
        let written = match followed {
            Followed::Text(text) => output.write(text),
            Followed::NextAttempt(number) => output.write(&format!("=== attempt {number}\n")),
            Followed::Silence => Ok(()),
        };
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })
}
