//! `mdos run`, `accept`, `resolve` and `undo`

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::mpsc;

use anyhow::Result;
use mdos_ledger::event::{Before, Effect, Refusable, Refusal, WorkState};
use mdos_ledger::text::{plain, shell_word};
use mdos_ledger::{Code, IntentId};
use serde::Serialize;

use super::{args, logs};
use crate::app::refusals::Refusals;
use crate::app::run::{self, Awaited, RequestStatus, Submitted};
use crate::app::undo::Undo;
use crate::app::{self, Receipt, SigningKey};
use crate::front::exit::Exit;
use crate::front::term;
use crate::root::{Root, usage};

pub fn run(root: &Root, args::Run { id, params, trace, follow }: &args::Run, json: bool) -> Result<Exit> {
    wait_and_print(root, run::submit(root, id, pairs(params)?, *trace)?, *follow, json)
}

pub fn accept(root: &Root, path: &Path, key: &SigningKey, json: bool) -> Result<Exit> {
    wait_and_print(root, run::accept(root, path, key)?, false, json)
}

pub fn resolve(root: &Root, arguments: args::Resolve, json: bool) -> Result<Exit> {
    let args::Resolve { id, happened, signing, git, .. } = arguments;
    let answer =
        super::approvals::decide(root, git, |root| app::resolve::resolve(root, &id, happened, None, &signing.into()))?;
    Ok(print_answer(&answer, json, false))
}

fn wait_and_print(root: &Root, submitted: Submitted, follow: bool, json: bool) -> Result<Exit> {
    match submitted {
        Submitted::Answered { answer, faults } => {
            faults.iter().for_each(|fault| term::eprint(fault.render()));
            Ok(print_answer(&answer, json, answer.state == WorkState::Invalid))
        }
        Submitted::Queued { intent, receipt } => {
            let awaited = match follow {
                true => wait_following(root, &intent, receipt, json)?,
                false => run::wait(root, &intent, receipt, term::progress(json))?,
            };
            if awaited.is_on_worker {
                term::note("the job goes on running on its worker, and a later cycle collects the result");
            }
            let exit = match &awaited.trace {
                Some(trace) => print_traced(&awaited.answer, trace, json, awaited.was_reported),
                None => print_answer(&awaited.answer, json, awaited.was_reported),
            };
            Ok(if awaited.is_unfinished { Exit::Trouble } else { exit })
        }
    }
}

fn wait_following(root: &Root, intent: &IntentId, receipt: Receipt, json: bool) -> Result<Awaited> {
    let attempt = app::logs::next_attempt(root, intent, &receipt.id)?;
    if json {
        return logs::print_while(root, &attempt, io::stderr(), || run::wait(root, intent, receipt, None));
    }
    let (sender, outcomes) = mpsc::channel();
    let wait = || run::wait(root, intent, receipt, Some(Box::new(term::DeferredProgress(sender))));
    let awaited = logs::print_while(root, &attempt, io::stdout(), wait);
    outcomes.try_iter().for_each(term::print);
    awaited
}

/// `is_printed` means that the outcome has already been printed as text.
fn print_answer(answer: &RequestStatus, json: bool, is_printed: bool) -> Exit {
    if json {
        term::json(answer);
    } else if !is_printed {
        term::print(term::row(answer.state, answer.intent.as_str(), 0, &answer.reason));
    }
    if !json && answer.code == Code::NoPolicyRow {
        super::allow::suggest_allow(answer.intent.as_str());
    }
    Exit::trouble_if(answer.state.is_trouble())
}

fn print_traced(answer: &RequestStatus, trace: &Refusals, json: bool, is_printed: bool) -> Exit {
    #[derive(Serialize)]
    struct Traced<'a> {
        #[serde(flatten)]
        answer: &'a RequestStatus,
        #[serde(flatten)]
        trace: &'a Refusals,
    }
    let exit = print_answer(answer, false, is_printed || json);
    if json {
        term::json(&Traced { answer, trace });
        return exit;
    }
    let heading = match trace.blocked.is_empty() {
        true => format!("The sandbox blocked nothing that `{}` tried to use.", answer.intent),
        false => format!("The sandbox blocked `{}` from using:", answer.intent),
    };
    term::print(format!("\n{}", plain(&heading)));
    for refusal @ Refusal { capability, scope } in &trace.blocked {
        let advice = match capability {
            Refusable::Input => ", which is not among its `inputs`",
            _ if trace.granted_already.contains(refusal) => {
                ", in a `verify` or `check` block; those can only read what `needs.write` lists, so work on a copy in $TMPDIR"
            }
            _ => "",
        };
        term::print(plain(&format!("  {capability} {scope}{advice}")));
    }
    if !trace.needs.is_empty() {
        let id = shell_word(answer.intent.as_str());
        term::print(
            plain(&format!("If it should have all that, give it these `needs`, and run `mdos allow {id}`:")) + "\n",
        );
        term::lines(&trace.needs);
    }
    exit
}

pub fn undo(root: &Root, id: &str, key: &SigningKey, json: bool) -> Result<Exit> {
    let undo = app::undo::undo(root, id, key)?;
    if json {
        term::json(&undo)
    } else {
        print_undo(&undo)
    }
    Ok(Exit::trouble_if(!undo.left.is_empty() || undo.has_failed))
}

fn print_undo(undo: &Undo) {
    for file in &undo.reverted {
        let done = match &file.before {
            Before::Absent => "removed, as it was not there before".to_owned(),
            Before::Bytes { .. } => "the job's change to it is taken back".to_owned(),
            Before::Copy(place) => format!("stays, and its copy is at {place} again"),
            Before::Shorter => "the text that was added is taken out".to_owned(),
            Before::Place(from) => format!("moved back to {from}"),
        };
        term::print(term::labelled(term::GREEN, "undone", file.path.as_str(), 0, &done));
    }
    for file in &undo.left {
        term::print(term::labelled(term::RED, "not undone", file.path.as_str(), 0, &file.reason));
    }
    if let Some(pending) = &undo.waiting {
        term::print(term::row(WorkState::Waiting, undo.intent.as_str(), 0, &pending.to_string()));
    }
    if undo.effect == Effect::Write {
        term::print("What the job did outside the workspace is not undone.");
    }
    if undo.is_of_checkbox && !undo.reverted.is_empty() {
        term::print("The checkbox stays ticked.");
    }
}

/// Parses words of the form `NAME=VALUE`.
pub(super) fn pairs(words: &[String]) -> Result<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    for word in words {
        let (name, value) =
            word.split_once('=').ok_or_else(|| usage(format!("`{word}` has no value"), "write NAME=VALUE"))?;
        if pairs.insert(name.to_owned(), value.to_owned()).is_some() {
            return Err(usage(format!("`{name}` is given twice"), "keep one"));
        }
    }
    Ok(pairs)
}
