//! Printing. Colour reaches only a terminal, and a closed pipe never stops a cycle.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use mdos_ledger::event::WorkState;
use mdos_ledger::state::{Outcome, Subject};
use mdos_ledger::text::plain;
use mdos_ledger::{IntentId, OperationId};
use mdos_workspace::Diagnostic;
use serde::Serialize;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
/// The length of `awaiting_approval`.
const STATE_WIDTH: usize = 17;
const CLEAR_LINE: &str = "\r\x1b[K";

pub fn say(line: impl Display) {
    let _ = writeln!(anstream::stdout(), "{line}");
}

/// Text of several lines, in which nothing can steer a terminal.
pub fn lines(text: &str) {
    text.lines().for_each(|line| say(line.split('\t').map(plain).collect::<Vec<_>>().join("\t")));
}

pub fn complain(line: impl Display) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn error(message: &str, fix: Option<&str>) {
    complain(format!("{RED}error{RED:#}: {}", plain(message)));
    if let Some(fix) = fix {
        complain(format!("  {BOLD}help{BOLD:#}: {}", plain(fix)));
    }
}

pub fn warn(message: &str) {
    complain(format!("{YELLOW}warning{YELLOW:#}: {}", plain(message)));
}

pub fn confirm(question: &str) -> bool {
    let _ = write!(anstream::stderr(), "\n{BOLD}{question}{BOLD:#} [y/N] ");
    std::io::stdin()
        .lines()
        .next()
        .and_then(Result::ok)
        .is_some_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

pub fn json(value: &impl Serialize) {
    let mut stdout = std::io::stdout().lock();
    let _ = serde_json::to_writer_pretty(&mut stdout, value);
    let _ = writeln!(stdout);
}

/// One line about one piece of work.
pub fn row(state: WorkState, subject: &str, width: usize, reason: &str) -> String {
    let style = match state {
        WorkState::Done => GREEN,
        WorkState::Idle | WorkState::Cancelled => DIM,
        state if state.is_trouble() => RED,
        _ => YELLOW,
    };
    labelled(style, state, subject, width, reason)
}

pub fn labelled(style: Style, label: impl Display, subject: &str, width: usize, reason: &str) -> String {
    format!("{style}{label:>STATE_WIDTH$}{style:#}  {BOLD}{:width$}{BOLD:#}  {}", plain(subject), plain(reason))
}

pub fn outcome(outcome: &Outcome) {
    say(outcome_line(outcome));
}

pub fn outcome_line(outcome: &Outcome) -> String {
    row(outcome.state, &outcome.subject.to_string(), 0, &outcome.reason)
}

/// A line on the terminal that is redrawn while jobs run.
#[derive(Clone, Copy)]
pub struct Progress {
    shown: bool,
}

impl Progress {
    pub fn new(wanted: bool) -> Self {
        Self {
            shown: wanted
                && std::io::stderr().is_terminal()
                && std::env::var_os("TERM").is_some_and(|term| term != "dumb"),
        }
    }

    pub fn show(self, text: impl FnOnce() -> String) {
        // Wrapping is switched off while it is drawn, since only the last screen line could be cleared.
        if self.shown {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}\x1b[?7l{}\x1b[?7h", plain(&text()));
        }
    }

    pub fn clear(self) {
        if self.shown {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
}

/// A diagnostic under `--json`.
#[derive(Serialize)]
pub struct Finding<'a> {
    severity: &'static str,
    file: &'a str,
    line: Option<usize>,
    column: Option<usize>,
    cause: &'a str,
    fix: &'a str,
}

impl<'a> Finding<'a> {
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
pub struct Told<'a> {
    intent: Option<&'a IntentId>,
    file: Option<&'a str>,
    operation: Option<&'a OperationId>,
    state: WorkState,
    reason: &'a str,
}

impl<'a> From<&'a Outcome> for Told<'a> {
    fn from(outcome: &'a Outcome) -> Self {
        let (intent, file) = match &outcome.subject {
            Subject::Intent(id) => (Some(id), None),
            Subject::File(file) => (None, Some(file.as_str())),
        };
        Self { intent, file, operation: outcome.operation.as_ref(), state: outcome.state, reason: &outcome.reason }
    }
}
