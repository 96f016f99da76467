//! What ordinary programs can do in the sandbox, what it keeps from them, and how a person finds out.

mod allow;
mod blocked;
mod escapes;
mod grants;
mod order;
mod postgres;
mod programs;
mod recipes;

use crate::harness::Root;
use crate::machines::Machine;

/// A root in which a job may have whatever it asks for, within the sandbox.
fn generous(machine: Machine) -> Root {
    let root = Root::new().on(machine);
    let capabilities = ["read", "write", "socket", "processes", "network"];
    root.policy(&capabilities.map(|capability| format!("| allow | `**` | {capability} | `**` |\n")).concat());
    root
}
