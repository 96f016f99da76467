//! Why a built-in connector gave up, whether a retry can help, and whether one could do harm.

use std::time::Duration;

#[derive(Debug)]
pub struct Failure {
    /// Put any quoted text last, since a long message is truncated.
    pub cause: String,
    pub retry: Retry,
    pub harm: Harm,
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
pub enum Harm {
    None,
    /// The server reported a failure, but may have done part of the work.
    Partial,
    /// The request may have worked, but its response was lost.
    Unknown,
}

impl Failure {
    pub fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry: Retry::Useless, harm: Harm::None }
    }

    pub fn passing(cause: impl ToString) -> Self {
        Self { retry: Retry::Helps(None), ..Self::lasting(cause) }
    }

    pub fn lost(cause: impl ToString) -> Self {
        Self::passing(cause).with(Harm::Unknown)
    }

    pub fn with(self, harm: Harm) -> Self {
        Self { harm, ..self }
    }
}

/// An I/O error means that a file in the stage cannot be read or written, so a retry will not help.
impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::lasting(error)
    }
}
