//! Runs programs in the kernel's sandbox and captures their output. This crate also has the built-in connectors.

pub mod broker;
pub mod built_in;
mod capture;
mod failure;
mod job;
pub mod protocol;
pub mod proxy;
mod redact;
mod sandbox;
pub mod supervisor;
mod web;

pub use capture::last_error_line;
pub use job::{Exit, Finished, Grants, Isolation, Job, Leftovers};
pub use redact::Redactor;
pub use sandbox::has_writer;
pub use web::system_trust;
