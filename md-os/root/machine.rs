//! Only one machine, the runner, writes a root's journal. A file lock does not work across synced folders or clones, so
//! the ledger records which machine that is.

use mdos_ledger::Digest;
use mdos_ledger::chain::Untrusted;
use mdos_ledger::event::Runner;
use mdos_ledger::state::State;
use mdos_workspace::layout::Layout;

pub fn this_runner() -> Runner {
    if let Some(name) = std::env::var_os("MDOS_RUNNER").filter(|name| !name.is_empty()) {
        return Runner { name: name.to_string_lossy().into_owned(), machine: None };
    }
    // The machine id is confidential, so only a hash of it with an mdos-specific prefix is recorded.
    let id = std::fs::read("/etc/machine-id").ok().filter(|id| id.trim_ascii().len() == 32);
    Runner {
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        machine: id.map(|id| Digest::of_parts(&[b"mdos runner ", id.trim_ascii()]).short()),
    }
}

/// The name of the root's runner, if that is not this one.
pub fn other_runner(state: &State) -> Option<&str> {
    state.runner.as_ref().filter(|runner| !runner.is(&this_runner())).map(|runner| runner.name.as_str())
}

pub fn check_is_runner(layout: &Layout, state: &State) -> Result<(), Untrusted> {
    let Some(other) = other_runner(state) else { return Ok(()) };
    let own = Some(this_runner().name).filter(|own| own != other);
    let own = own.map_or("another machine of that name".to_owned(), |own| format!("`{own}`"));
    let cause = format!("it was last written by the runner `{other}`, and this is {own}");
    let fix = "leave the jobs to that one; or stop it, fetch all that it wrote, and pass `--take-over` once";
    let refusal = Untrusted::new(&layout.ledger.folder, None, cause).with_fix(fix);
    Err(Untrusted { verdict: "this machine is not the runner", ..refusal })
}
