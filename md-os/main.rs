//! mdos: scan, resolve, gate, execute, read back and verify, commit, publish, build reports.
//!
//! The modules are layers, and each imports only from those below it. `docs/architecture.md` has the diagram.

mod agents;
mod app;
mod cycle;
mod execute;
mod front;
mod git;
mod observe;
mod publish;
mod root;
mod workers;

use std::process::ExitCode;

use mdos_connectors::{built_in, supervisor};

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == supervisor::PROGRAM_NAME) {
        supervisor::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    } else if std::env::args_os().nth(1).is_some_and(|argument| argument == built_in::ARGUMENT) {
        built_in::serve()
            .inspect_err(|error| front::term::eprint(error))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    } else {
        front::cli::main().into()
    }
}
