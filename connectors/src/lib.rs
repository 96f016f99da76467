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
mod tmp;
mod web;

pub use capture::last_error_line;
pub use job::{Blocked, Exit, Finished, Grants, Job, Leftovers, Profile};
pub use redact::Redactor;
pub use sandbox::has_writer;
pub use tmp::{PrivateTmp, ShortPath};
pub use web::system_trust;
