//! Printing. Colour reaches only a terminal, and a closed pipe never stops a cycle.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;

use anstyle::{AnsiColor, Style};
use mdos_ledger::event::WorkState;
use mdos_ledger::state::Outcome;
use mdos_ledger::text::{plain, split_rows};
use serde::Serialize;

use crate::cycle::{Activity, Progress};
use crate::root::Notice;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
/// The length of `awaiting_approval`.
const STATE_WIDTH: usize = 17;
const CLEAR_LINE: &str = "\r\x1b[K";

pub fn print(line: impl Display) {
    let _ = writeln!(anstream::stdout(), "{line}");
}

/// Like [`plain`], but tabs stay.
pub fn plain_with_tabs(line: &str) -> String {
    line.split('\t').map(plain).collect::<Vec<_>>().join("\t")
}

/// Prints multi-line text with control characters escaped, so that it cannot control the terminal.
pub fn lines(text: &str) {
    text.lines().for_each(|line| print(plain_with_tabs(line)));
}

/// Prints a job's text as it comes, with control characters escaped. A carriage return ends a line, so that no line can
/// hide another. When this is dropped, it ends the last line.
pub struct JobOutput<W: Write> {
    to: W,
    last: char,
}

impl<W: Write> JobOutput<W> {
    pub fn new(to: W) -> Self {
        Self { to, last: '\n' }
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        let rest = if self.last == '\r' { text.strip_prefix('\n').unwrap_or(text) } else { text };
        self.last = text.chars().next_back().unwrap_or(self.last);
        let lines: Vec<_> = rest.replace("\r\n", "\n").split(['\n', '\r']).map(plain_with_tabs).collect();
        self.to.write_all(lines.join("\n").as_bytes()).and_then(|()| self.to.flush())
    }
}

impl<W: Write> Drop for JobOutput<W> {
    fn drop(&mut self) {
        if !matches!(self.last, '\n' | '\r') {
            let _ = self.write("\n");
        }
    }
}

/// One line, followed by any policy rows that it suggests.
pub fn message(text: &str) -> String {
    let (text, rows) = split_rows(text);
    [vec![plain(text)], rows].concat().join("\n")
}

pub fn eprint(line: impl Display) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn error(message: &str, fix: Option<&str>) {
    eprint(format!("{RED}error{RED:#}: {}", self::message(message)));
    if let Some(fix) = fix {
        eprint(format!("  {BOLD}help{BOLD:#}: {}", self::message(fix)));
    }
}

pub fn note(message: &str) {
    eprint(format!("note: {}", plain(message)));
}

pub fn warn(message: &str) {
    eprint(format!("{YELLOW}warning{YELLOW:#}: {}", plain(message)));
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
    let label = format!("{style}{label:>STATE_WIDTH$}{style:#}");
    // A mistake in a file begins with the file's name, which need not be shown twice.
    match reason.strip_prefix(subject).filter(|rest| rest.starts_with(':')) {
        Some(rest) => format!("{label}  {BOLD}{}{BOLD:#}{}", plain(subject), message(rest)),
        None => format!("{label}  {BOLD}{:width$}{BOLD:#}  {}", plain(subject), message(reason)),
    }
}

fn outcome_line(outcome: &Outcome) -> String {
    row(outcome.state, &outcome.subject.to_string(), 0, &outcome.reason)
}

pub fn notify(notice: Notice<'_>) {
    match notice {
        Notice::Warning(message) => warn(message),
        Notice::Error(message) => error(message, None),
        Notice::Detail(line) => eprint(plain(line)),
        Notice::WaitingForLock => eprint("Waiting for the running cycle to end."),
        Notice::Outcome(outcome) => eprint(outcome_line(outcome)),
    }
}

/// Prints each outcome as it comes, unless the command prints JSON at its end.
pub fn progress(json: bool) -> Option<Box<dyn Progress>> {
    let has_status_line =
        std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    if json { None } else { Some(Box::new(TerminalProgress { has_status_line })) }
}

/// Collects the lines of outcomes, for a command that prints them after a job's output.
pub struct DeferredProgress(pub mpsc::Sender<String>);

impl Progress for DeferredProgress {
    fn outcome(&self, outcome: &Outcome) {
        let _ = self.0.send(outcome_line(outcome));
    }

    fn busy(&self, _: &dyn Fn() -> Activity) {}

    fn idle(&self) {}
}

struct TerminalProgress {
    /// Whether to draw a status line while jobs run.
    has_status_line: bool,
}

impl Progress for TerminalProgress {
    fn outcome(&self, outcome: &Outcome) {
        self.idle();
        print(outcome_line(outcome));
    }

    fn busy(&self, activity: &dyn Fn() -> Activity) {
        if self.has_status_line {
            let Activity { running, queued } = activity();
            let running: Vec<_> = running.iter().map(|(id, time)| format!("{id} ({} s)", time.as_secs())).collect();
            let line = plain(&format!("{:>STATE_WIDTH$}  {}; {queued} queued", "running", running.join(", ")));
            // Wrapping is switched off while it is drawn, since only the last screen line could be cleared.
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}\x1b[?7l{line}\x1b[?7h");
        }
    }

    fn idle(&self) {
        if self.has_status_line {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
}
