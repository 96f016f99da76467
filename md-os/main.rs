//! mdos: scan, resolve, gate, execute, read back and verify, commit, publish, build reports.

mod agents;
mod arrival;
mod attempt;
mod bundle;
mod cli;
mod clock;
mod commands;
mod cycle;
mod detached;
mod exit;
mod gate;
mod git;
mod halt;
mod heartbeat;
mod lock;
mod observe;
mod plan;
mod presence;
mod publish;
mod remote;
mod report;
mod resolve;
mod root;
mod runner;
mod signing;
mod stillness;
mod term;
mod watch;
mod worker;
mod writers;

use std::process::ExitCode;

use clap::Parser;
use mdos_connectors::{built_in, warden};

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == warden::PROGRAM_NAME) {
        return warden::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    } else if std::env::args_os().nth(1).is_some_and(|argument| argument == built_in::ARGUMENT) {
        return built_in::serve()
            .inspect_err(|error| term::complain(error))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = cli::Cli::parse();
    let json = cli.json;
    commands::dispatch(cli).unwrap_or_else(|error| exit::explain(&error, json)).into()
}
