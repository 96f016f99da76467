//! `mdos approve`, `reject` and `cancel`.
//!
//! A job may have written any of a request's text. So each line is prefixed with a bar, invisible characters are
//! escaped, and mdos prints its own text last, where the request cannot scroll it off the screen.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use mdos_ledger::text::{escape_invisible, plain};

use super::args;
use crate::app::SigningKey;
use crate::app::approvals::{self, Approval, ApprovalTerms, Decision, RequestView};
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD};
use crate::root::Root;

/// Lines are wrapped at this width, so that the terminal does not wrap one without its bar.
const COLUMNS: usize = 74;

pub fn approve(root: &Root, arguments: args::Approve, json: bool) -> Result<Exit> {
    let confirm = |Approval { approved, reach, differs, .. }: &Approval| {
        if !json {
            print_request(approved);
        }
        if *differs {
            term::warn(
                "on this machine the job's files or paths no longer match that request; \
                if they do not match when it is about to run, it asks again",
            );
        }
        let must_ask = !json && std::io::stdin().is_terminal() && arguments.digest.is_none();
        ensure!(!must_ask || term::confirm(&format!("Approve it {reach}?")), "nothing was approved");
        Ok(())
    };
    let terms = ApprovalTerms { period: arguments.period, digest: arguments.digest.as_deref() };
    Ok(print(&approvals::approve(root, &arguments.id, &terms, &arguments.signing.into(), confirm)?, json))
}

pub fn reject(root: &Root, args::Reject { id, reason, signing }: args::Reject, json: bool) -> Result<Exit> {
    Ok(print(&approvals::reject(root, &id, &reason.unwrap_or_default(), None, &signing.into())?, json))
}

pub fn cancel(root: &Root, id: &str, key: &SigningKey, json: bool) -> Result<Exit> {
    Ok(print(&approvals::cancel(root, id, key)?, json))
}

fn print(decision: &Decision, json: bool) -> Exit {
    if let Some(note) = &decision.note {
        term::eprint(format!("note: {}", plain(&note.to_string())));
    }
    let line = |style| term::labelled(style, decision.label, decision.intent.as_str(), 0, &decision.effect);
    match decision.granted {
        _ if json => term::json(decision),
        Some(_) => term::print(format!("\n{}", line(term::GREEN))),
        None => term::print(line(term::YELLOW)),
    }
    Exit::Success
}

pub fn print_request(request: &RequestView) {
    let columns = if std::io::stdout().is_terminal() { COLUMNS } else { usize::MAX };
    for (title, lines) in request.all_sections() {
        term::print(format!("{BOLD}{title}{BOLD:#}"));
        lines.iter().for_each(|line| term::print(behind_bar(&escape_invisible(line), columns)));
    }
    term::print(format!("{BOLD}Digest{BOLD:#} {}", request.digest));
}

/// Prefixes `line` with a bar, and each continuation line with a dotted bar. Non-ASCII characters count as two columns.
fn behind_bar(line: &str, columns: usize) -> String {
    let mut text = "  │ ".to_owned();
    let mut width = 0;
    for c in line.chars() {
        let own = if c == '\t' { 8 } else { 1 + usize::from(!c.is_ascii()) };
        if width + own > columns {
            text += "\n  ┆ ";
            width = 0;
        }
        text.push(c);
        width += own;
    }
    text
}
