//! Where an intent, a checkbox or an operation stands.

use crate::event::WorkState;
use crate::operation::Operation;
use crate::{Code, OperationId, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct WorkStatus {
    pub operation: Option<OperationId>,
    pub state: WorkState,
    pub reason: String,
    pub code: Code,
    /// The part of `reason` that says what to do.
    pub fix: Option<String>,
    pub needs_person: bool,
}

impl WorkStatus {
    /// A status that belongs to no operation.
    pub fn bare(state: WorkState, code: Code, reason: &str) -> Self {
        Self { operation: None, state, reason: reason.to_owned(), code, fix: None, needs_person: state.needs_person() }
    }

    pub fn of(state: WorkState, reason: &Reason) -> Self {
        Self::bare(state, reason.code, &reason.text)
    }

    /// The reason without its fix.
    pub fn cause(&self) -> String {
        match self.fix.as_ref().and_then(|fix| self.reason.rsplit_once(&format!("; {fix}"))) {
            Some((before, after)) => format!("{before}{after}"),
            None => self.reason.clone(),
        }
    }
}

impl From<&Operation> for WorkStatus {
    fn from(operation: &Operation) -> Self {
        Self {
            operation: Some(operation.id.clone()),
            state: operation.state(),
            reason: operation.reason(),
            code: operation.code(),
            fix: operation.fix(),
            needs_person: operation.needs_person(),
        }
    }
}
