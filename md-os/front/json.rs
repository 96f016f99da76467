//! The JSON forms that several front ends share.

use mdos_ledger::event::WorkState;
use mdos_ledger::state::{Outcome, Subject};
use mdos_ledger::{Code, IntentId, OperationId};
use mdos_workspace::Diagnostic;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::app::agenda::AgendaList;

/// A diagnostic under `--json`.
#[derive(Serialize)]
pub struct DiagnosticJson<'a> {
    severity: &'static str,
    file: &'a str,
    line: Option<usize>,
    column: Option<usize>,
    cause: &'a str,
    fix: &'a str,
}

impl<'a> DiagnosticJson<'a> {
    pub fn error(diagnostic: &'a Diagnostic) -> Self {
        let (line, column) = diagnostic.excerpt.as_ref().map(|excerpt| (excerpt.line, excerpt.column)).unzip();
        Self { severity: "error", file: &diagnostic.file, line, column, cause: &diagnostic.cause, fix: &diagnostic.fix }
    }

    pub fn warning(diagnostic: &'a Diagnostic) -> Self {
        Self { severity: "warning", ..Self::error(diagnostic) }
    }
}

/// An outcome under `--json`.
#[derive(Serialize)]
pub struct OutcomeJson<'a> {
    intent: Option<&'a IntentId>,
    file: Option<&'a str>,
    operation: Option<&'a OperationId>,
    state: WorkState,
    reason: &'a str,
    code: Code,
}

impl<'a> OutcomeJson<'a> {
    pub fn list(outcomes: &'a [Outcome]) -> Vec<Self> {
        outcomes.iter().map(Self::of).collect()
    }

    fn of(outcome: &'a Outcome) -> Self {
        let (intent, file) = match &outcome.subject {
            Subject::Intent(id) => (Some(id), None),
            Subject::File(file) => (None, Some(file.as_str())),
        };
        Self {
            intent,
            file,
            operation: outcome.operation.as_ref(),
            state: outcome.state,
            reason: &outcome.reason,
            code: outcome.code,
        }
    }
}

pub fn agenda_json(agenda: &AgendaList) -> Json {
    let diagnostics =
        agenda.errors.iter().map(DiagnosticJson::error).chain(agenda.problems.iter().map(DiagnosticJson::warning));
    json!({"items": agenda.entries, "diagnostics": diagnostics.collect::<Vec<_>>()})
}
