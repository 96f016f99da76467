//! `mdos approve`, `reject` and `cancel`.
//!
//! A job may have written any of a request's text. So each line is prefixed with a bar, invisible characters are
//! escaped, and mdos prints its own text last, where the request cannot scroll it off the screen.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use mdos_ledger::text::escape_invisible;

use super::args;
use crate::app;
use crate::app::approvals::{self, Approval, ApprovalTerms, Decision, RequestView};
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD};
use crate::root::Root;

/// Lines are wrapped at this width, so that the terminal does not wrap one without its bar.
const COLUMNS: usize = 74;

pub fn approve(root: &Root, arguments: args::Approve, json: bool) -> Result<Exit> {
    let confirm = |Approval { approved, reach, differs, is_overtaken, .. }: &Approval| {
        if !json {
            print_request(approved);
        }
        if *differs {
            term::warn(
                "on this machine the job's files or paths no longer match that request; \
                if they do not match when it is about to run, it asks again",
            );
        }
        if *is_overtaken {
            term::warn("this intent has run since that request was made, so a later request may have taken its place");
        }
        let must_ask = !json && std::io::stdin().is_terminal() && arguments.digest.is_none();
        ensure!(!must_ask || term::confirm(&format!("Approve it {reach}?")), "nothing was approved");
        Ok(())
    };
    let terms = ApprovalTerms { period: arguments.period, digest: arguments.digest.as_deref() };
    let key = arguments.signing.into();
    Ok(print(
        &decide(root, arguments.git, |root| approvals::approve(root, &arguments.id, &terms, &key, confirm))?,
        arguments.git,
        json,
    ))
}

pub fn reject(root: &Root, args::Reject { id, reason, signing, git }: args::Reject, json: bool) -> Result<Exit> {
    let reject = |root: &Root| approvals::reject(root, &id, &reason.unwrap_or_default(), None, &signing.into());
    Ok(print(&decide(root, git, reject)?, git, json))
}

pub fn cancel(root: &Root, args::Cancel { id, signing, git }: args::Cancel, json: bool) -> Result<Exit> {
    Ok(print(&decide(root, git, |root| approvals::cancel(root, &id, &signing.into()))?, git, json))
}

pub(super) fn decide<T>(root: &Root, git: args::Git, decide: impl FnOnce(&Root) -> Result<T>) -> Result<T> {
    if git.sync { app::sync::around(root, decide) } else { decide(root) }
}

fn print(decision: &Decision, git: args::Git, json: bool) -> Exit {
    match &decision.note {
        _ if git.sync => term::note("this is pushed, and the runner will act on it after its next sync"),
        Some(note) => term::note(&note.to_string()),
        None => {}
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
