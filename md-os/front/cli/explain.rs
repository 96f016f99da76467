//! `mdos explain`

use anyhow::Result;
use mdos_ledger::event::WorkState;
use mdos_ledger::text::plain;

use crate::app::explain::{self, Explanation, Question};
use crate::app::logs;
use crate::app::{describe_basis, describe_cause};
use crate::front::exit::Exit;
use crate::front::term::{self, BOLD, DIM, GREEN, RED};
use crate::root::Root;

const MAX_LINES: usize = 12;

pub fn explain(root: &Root, id: &str, json: bool) -> Result<Exit> {
    let explanation = explain::explain(root, id)?;
    if json {
        term::json(&explanation);
    } else {
        print(root, &explanation);
        print_pending(&explanation);
    }
    Ok(Exit::Success)
}

fn print(root: &Root, explanation @ Explanation { intent, operation, evidence, known, .. }: &Explanation) {
    let id = operation.id.as_ref().map(|id| format!(", operation {id}")).unwrap_or_default();
    term::print(format!("{BOLD}{}{BOLD:#}{id}: {}", plain(intent.id.as_str()), operation.state));
    indented([operation.reason.clone()]);

    term::print(format!("\n{BOLD}The job, and why it was due{BOLD:#}"));
    indented(intent.text.lines().filter(|line| !line.trim().is_empty()).take(MAX_LINES).map(str::to_owned));
    indented(intent.params.iter().map(|(name, value)| format!("with {name}={value}")));
    indented(intent.occasion.iter().map(|occasion| format!("cause: {}", describe_cause(occasion))));
    let contract = intent.contract.map(|digest| format!(", version {}", digest.short())).unwrap_or_default();
    indented(intent.source.iter().map(|source| format!("({source}{contract})")));

    let if_undecided = match operation.state {
        WorkState::Waiting | WorkState::Running | WorkState::AwaitingApproval => "Not yet",
        WorkState::Idle if operation.executed.ok == Some(true) => "It had no result to check",
        _ => "No",
    };
    explanation.questions().iter().for_each(|asked| question(asked, if_undecided));

    term::print(format!("\n{BOLD}The evidence{BOLD:#}"));
    let artifacts = evidence.artifacts.iter().take(MAX_LINES);
    indented(artifacts.map(|made| {
        let added = if made.append.is_some() { "the text added to " } else { "" };
        format!(
            "{added}{} ({} bytes, sha256 {}) is marked {}",
            made.path,
            made.bytes,
            made.sha256.short(),
            describe_basis(made.basis)
        )
    }));
    indented(evidence.changes.iter().take(MAX_LINES).map(ToString::to_string));
    indented(
        evidence
            .branch
            .iter()
            .map(|branch| format!("the branch {} at {}, from {}", branch.name, branch.commit, branch.base)),
    );
    let broken = evidence.links.broken.iter().take(MAX_LINES);
    indented(broken.map(|link| format!("broke the link to {} in {}", link.target, link.note)));
    indented(evidence.result.iter().flat_map(|result| result.lines()).map(|line| format!("result: {line}")));
    indented(evidence.context.iter().map(|pack| {
        format!(
            "it was shown the context {}, of {}",
            pack.sha256.short(),
            mdos_ledger::text::count(pack.parts.len(), "part")
        )
    }));
    indented(evidence.run.traffic().into_iter().chain(evidence.run.expenses()));
    let entries: Vec<_> = evidence.entries.iter().map(|entry| entry.seq.to_string()).collect();
    indented([if entries.is_empty() {
        "nothing in the ledger yet".into()
    } else {
        format!("ledger entries {}", entries.join(", "))
    }]);
    let Some(known) = known else { return };
    // An attempt that is running, or that a crash cut short, has a log that no entry names.
    let text = logs::read(root, &known.id, known.attempts()).ok().flatten().unwrap_or_default();
    if evidence.run.log.is_some() || !text.is_empty() {
        let path = logs::path(root, &known.id, known.attempts());
        indented([format!(
            "{}{}",
            root.layout.show(&path),
            if text.is_empty() { " (not on this machine)" } else { ", which ends:" }
        )]);
        let lines: Vec<_> = text.lines().collect();
        indented(
            lines[lines.len().saturating_sub(MAX_LINES)..]
                .iter()
                .map(|line| format!("  {}", mdos_ledger::text::clip(line, 300))),
        );
    }
}

fn print_pending(Explanation { operation, pending, is_outdated, .. }: &Explanation) {
    match pending.as_ref().zip(operation.id.as_ref()) {
        Some((request, id)) => {
            term::print("");
            super::approvals::print_request(request);
            term::print(match is_outdated {
                true => "\nThings here have changed since that request. The next cycle makes a new one.".to_owned(),
                false => {
                    let what = if request.request.result.is_some() {
                        "make exactly these changes"
                    } else {
                        "run exactly this"
                    };
                    format!("\nTo {what}: mdos approve {id} --digest {}", request.digest.short())
                }
            });
        }
        None if operation.state == WorkState::AwaitingApproval => {
            term::print("\nThe next cycle makes the request, which this command then shows.")
        }
        None => {}
    }
}

fn indented(lines: impl IntoIterator<Item = String>) {
    lines.into_iter().for_each(|line| term::print(format!("  {}", plain(&line))));
}

fn question(question @ Question { text, checks, .. }: &Question<'_>, if_undecided: &str) {
    let answer = question.answer().map_or(if_undecided, |valid| if valid { "Yes" } else { "No" });
    term::print(format!("\n{BOLD}{text}{BOLD:#} {answer}"));
    for (name, answer) in checks {
        let (style, sign) = answer.ok.map_or((DIM, '-'), |ok| if ok { (GREEN, '✓') } else { (RED, '✗') });
        term::print(format!("  {style}{sign} {name:10}{style:#}  {}", plain(&answer.reason)));
    }
}
