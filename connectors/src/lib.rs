//! Runs programs in the kernel's sandbox and captures their output. This crate also has the built-in connectors.

pub mod broker;
pub mod built_in;
mod capture;
mod error_line;
mod failure;
pub mod gateway;
mod job;
mod log;
pub mod notify;
pub mod protocol;
pub mod proxy;
mod redact;
mod sandbox;
pub mod supervisor;
mod tmp;
mod tokens;
mod web;

pub use error_line::last_error_line;
pub use job::{Blocked, Exit, Finished, Grants, Job, Leftovers, Logging, Profile};
pub use log::{LogFile, LogPiece};
pub use redact::{RedactedStream, Redactor};
pub use sandbox::has_writer;
pub use tmp::{PrivateTmp, ShortPath};
pub use web::system_trust;
