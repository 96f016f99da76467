//! A file for each command.

mod agenda;
mod check;
mod decide;
mod explain;
mod import;
mod init;
mod log;
mod new;
mod post;
mod replay;
mod request;
mod run_once;
mod status;
mod verify;
mod watch;

use anyhow::Result;
use mdos_ledger::state::{Record, State};
use mdos_ledger::{IntentId, WorkPath};
use mdos_workspace::glob::composed;

use crate::cli::{Cli, Command, Import};
use crate::cycle::Setting;
use crate::exit::{Exit, usage};
use crate::root::{self, Root};

pub fn dispatch(Cli { root, json, command }: Cli) -> Result<Exit> {
    let open = || Root::open(&root::find(root.clone())?);
    let bare = || root::find(root.clone()).map(|folder| Root::bare(&folder));
    match command {
        Command::Init(arguments) => init::init(root.as_deref(), &arguments, json),
        Command::New { name } => new::new(&open()?, &name, json),
        Command::Check { file, at } => check::check(&Setting::new(&open()?, at.now, None), file.as_deref(), json),
        Command::Import(Import::Crontab { file }) => import::crontab(&open()?, &file, json),
        Command::Accept { path, signing } => request::accept(&open()?, &path, &signing, json),
        Command::Approve(arguments) => decide::approve(&open()?, &arguments, json),
        Command::Reject(arguments) => decide::reject(&open()?, &arguments, json),
        Command::Cancel { id, signing } => decide::cancel(&open()?, &id, &signing, json),
        Command::RunOnce(arguments) => run_once::run_once(&open()?, &arguments, json),
        Command::Watch(arguments) => watch::watch(open()?, &arguments, json),
        Command::Agenda(arguments) => agenda::agenda(&open()?, &arguments, json),
        Command::Run { id, params } => request::run(&open()?, &id, &params, json),
        Command::Resolve(arguments) => request::resolve(&open()?, &arguments, json),
        Command::Status { check, at } => status::status(&Setting::new(&open()?, at.now, None), check, json),
        Command::Explain { id } => explain::explain(&open()?, &id, json),
        Command::Log(arguments) => log::log(&bare()?, &arguments, json),
        Command::Verify => verify::verify(&bare()?, json),
        Command::Replay { check } => replay::replay(&bare()?, check, json),
    }
}

/// The intent that a person means by `id`: its id, or else the path of its file.
fn find_intent<'a>(state: &'a State, id: &str) -> Result<(&'a IntentId, &'a Record)> {
    let id = composed(id);
    let by_id = state.intents.iter().find(|(known, _)| known.as_str() == id);
    let is_source =
        |record: &Record| record.source().is_some_and(|source| std::path::Path::new(&*id).ends_with(source));
    by_id.or_else(|| state.intents.iter().find(|(_, record)| !record.removed && is_source(record))).ok_or_else(|| {
        let near = mdos_workspace::nearest(&id, state.intents.keys().map(IntentId::as_str));
        if id.rsplit_once(".md:").is_some_and(|(_, line)| line.parse::<usize>().is_ok()) {
            return usage(format!("there is no open checkbox that opts in at {id}"), "`mdos status` lists those");
        }
        let fix =
            near.map_or_else(|| "`mdos status` lists the intents".to_owned(), |near| format!("did you mean `{near}`?"));
        usage(format!("nothing has the id `{id}`"), fix)
    })
}

/// Whether `id` is `NOTE:LINE` for this line. The note may be named from the workspace or from a folder above it.
fn is_place(id: &str, note: &WorkPath, line: usize) -> bool {
    let is_note = |path: &str| std::path::Path::new(&*composed(path)).ends_with(&*composed(note.as_str()));
    id.rsplit_once(':').is_some_and(|(path, number)| number.parse() == Ok(line) && is_note(path))
}
