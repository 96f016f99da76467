//! Runs one program at a time inside the kernel's confinement, and reads what it says.

mod capture;
mod job;
pub mod protocol;
pub mod proxy;
mod redact;
mod sandbox;
pub mod warden;

pub use job::{Exit, Finished, Grants, Isolation, Job};
pub use redact::Redactor;
