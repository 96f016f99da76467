//! The command line. `args/` declares it, and each other file renders the commands that its name stands for.

mod agenda;
mod allow;
mod approvals;
mod args;
mod ask;
mod check;
mod connectors;
mod diff;
mod explain;
mod gc;
mod help;
mod import;
mod init;
mod log;
mod logs;
mod memory;
mod notify;
mod print;
mod repair;
mod replay;
mod run;
mod run_once;
mod serve;
mod show;
mod status;
mod trace;
mod verify;

use std::path::PathBuf;

use anyhow::Result;
use clap::FromArgMatches;
use mdos_workspace::ValueError;

use args::{Cli, Command, Connectors, Import, Other, Replay, Verify};

use super::exit::{self, Exit};
use super::{lsp, mcp, term};
use crate::app;
use crate::root::{self, Root, Usage, UsageDetail, usage};

pub fn main() -> Exit {
    let cli = Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    let json = cli.json;
    let folder = cli.root.clone();
    dispatch(cli).unwrap_or_else(|error| exit::print_error(&better_error(&error, folder).unwrap_or(error), json))
}

/// If a name was not found, the notes may show why.
fn better_error(error: &anyhow::Error, folder: Option<PathBuf>) -> Option<anyhow::Error> {
    let UsageDetail::NotFound(name) = &error.downcast_ref::<Usage>()?.detail else { return None };
    let root = Root::open(&root::find(folder).ok()?, |_| ()).ok()?;
    app::not_found::diagnose(&root, name).map(|ValueError { cause, fix }| usage(cause, fix))
}

fn dispatch(Cli { root, json, command }: Cli) -> Result<Exit> {
    let open = || Root::open(&root::find(root.clone())?, term::notify);
    let open_for_audit = || root::find(root.clone()).map(|folder| Root::open_for_audit(&folder, term::notify));
    match command {
        Command::Init(arguments) => init::init(root.as_deref(), &arguments, json),
        Command::New(arguments) => init::new(&open()?, &arguments, json),
        Command::Check { file: Some(file), .. } if app::import::is_contract(&file) => {
            check::contract(&app::locate(&file, open_for_audit().ok().as_ref()), &file, json)
        }
        Command::Check { file, at } => check::check(&open()?, at.now, file.as_deref(), json),
        Command::Import(Import { other: Some(Other::Crontab { file, idempotent, unconfined }), .. }) => {
            import::crontab(&open()?, &file, mdos_workspace::crontab::Options { idempotent, unconfined }, json)
        }
        Command::Import(Import { file, .. }) => import::foreign(&open()?, &file.unwrap_or_default(), json),
        Command::Diff(arguments) => diff::diff(&open()?, &arguments, json),
        Command::Trace(arguments) => trace::trace(&open()?, &arguments.path, json),
        Command::Lsp { .. } => lsp::serve(root.clone()),
        Command::Ask(arguments) => ask::ask(&open()?, &arguments, json),
        Command::Memory { action, now } => memory::memory(&open()?, action, now, json),
        Command::Context(arguments) => ask::context(&open()?, &arguments, json),
        Command::Mcp { agent } => mcp::serve(&root::find(root.clone())?, &agent),
        Command::A2a(arguments) => serve::a2a(&open()?, arguments, json),
        Command::Connectors { action: Some(Connectors::Test(asked)) } => connectors::test(&open()?, &asked, json),
        Command::Connectors { .. } => connectors::list(&open()?, json),
        Command::Accept { path, signing } => run::accept(&open()?, &path, &signing.into(), json),
        Command::Approve(arguments) => approvals::approve(&open()?, arguments, json),
        Command::Reject(arguments) => approvals::reject(&open()?, arguments, json),
        Command::Cancel(arguments) => approvals::cancel(&open()?, arguments, json),
        Command::Notify { test } => notify::notify(&open()?, test, json),
        Command::RunOnce(arguments) => run_once::run_once(&open()?, &arguments, json),
        Command::Watch(arguments) => run_once::watch(open()?, &arguments, json),
        Command::Worker(arguments) => run_once::worker(&open()?, arguments, json),
        Command::Agenda(arguments) => agenda::agenda(&open()?, arguments, json),
        Command::Run(arguments) => run::run(&open()?, &arguments, json),
        Command::Allow { id, yes } => allow::allow(&open()?, &id, yes, json),
        Command::Enable { id } => allow::switch(&open()?, &id, true, json),
        Command::Disable { id } => allow::switch(&open()?, &id, false, json),
        Command::Resolve(arguments) => run::resolve(&open()?, arguments, json),
        Command::Status { ids, check, at } => status::status(&open()?, at.now, &ids, check, json),
        Command::Explain { id } => explain::explain(&open()?, &id, json),
        Command::Logs(arguments) => logs::logs(&open_for_audit()?, &arguments, json),
        Command::Show(arguments) => show::show(&open_for_audit()?, &arguments, json),
        Command::Log(arguments) => log::log(&open_for_audit()?, &arguments, json),
        Command::Serve(arguments) => serve::serve(&open()?, arguments, json),
        Command::Undo { id, signing } => run::undo(&open()?, &id, &signing.into(), json),
        Command::Verify(Verify { bundle: Some(bundle), key }) => verify::bundle(&bundle, key.as_deref(), json),
        Command::Verify(Verify { key, .. }) => verify::verify(&open_for_audit()?, key.as_deref(), json),
        Command::Replay(Replay { rerun: Some(ids), .. }) => replay::rerun(&open()?, &ids, json),
        Command::Replay(Replay { into: Some(folder), to, .. }) => replay::into(&open_for_audit()?, &folder, to, json),
        Command::Replay(Replay { check, restore: true, .. }) => replay::replay(&open()?, check, true, json),
        Command::Replay(Replay { check, .. }) => replay::replay(&open_for_audit()?, check, false, json),
        Command::Export { id, into, unsearched } => verify::export(&open()?, &id, into, unsearched, json),
        Command::Gc(arguments) => gc::gc(&open()?, &arguments, json),
        Command::Print(arguments) => print::print(open, arguments, json),
        Command::Repair(arguments) => repair::repair(&open()?, &arguments, json),
    }
}
