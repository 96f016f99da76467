//! What should happen, as pure functions. Facts about the workspace, the ledger, the machine and the time go in, and a
//! plan or a verdict comes out. This is a crate of its own so that its `clippy.toml` can forbid all I/O in it.

pub mod changes;
pub mod ending;
#[cfg(test)]
mod fixture;
pub mod gate;
pub mod hold;
pub mod notify;
pub mod paths;
pub mod plan;
pub mod usage;
