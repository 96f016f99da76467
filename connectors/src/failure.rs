//! Why a built-in connector gave up, whether a retry can help, and whether one could do harm.

use std::time::Duration;

#[derive(Debug)]
pub struct Failure {
    /// Put any quoted text last, since a long message is truncated.
    pub cause: String,
    pub retry: Retry,
    pub harm: SideEffect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// The same request would fail in the same way.
    Useless,
    /// A retry may succeed. Holds the delay that the server asked for, if any.
    Helps(Option<Duration>),
}

/// What may have changed outside the stage, least first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum SideEffect {
    None,
    /// The server reported a failure, but may have done part of the work.
    Partial,
    /// The request may have worked, but its response was lost.
    Unknown,
}

impl Failure {
    pub fn permanent(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry: Retry::Useless, harm: SideEffect::None }
    }

    pub fn transient(cause: impl ToString) -> Self {
        Self { retry: Retry::Helps(None), ..Self::permanent(cause) }
    }

    pub fn lost(cause: impl ToString) -> Self {
        Self::transient(cause).with(SideEffect::Unknown)
    }

    pub fn with(self, harm: SideEffect) -> Self {
        Self { harm, ..self }
    }
}

/// An I/O error means that a file in the stage cannot be read or written, so a retry will not help.
impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::permanent(error)
    }
}
