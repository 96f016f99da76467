//! Why a built-in connector gave up, whether a retry can help, and whether one could do harm.

use std::time::Duration;

#[derive(Debug)]
pub struct Failure {
    /// Whatever is quoted comes last, since the end may be cut.
    pub cause: String,
    pub retry: Retry,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// The same request would fail in the same way.
    Useless,
    /// With how long the other side asked to be left alone.
    Helps(Option<Duration>),
}

/// What may have changed outside the stage, least first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Harm {
    None,
    /// The other side says that it failed, perhaps halfway.
    Partial,
    /// It may have worked, and the answer is lost.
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

/// A file of the stage that cannot be read or written.
impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::lasting(error)
    }
}
