//! Puts entries into words, for the terminal and the page.

use mdos_ledger::event::{Appended, Approved, CheckboxOf, Event, FileOf, Interpreted, Moved, Reading, Ticked};
use mdos_ledger::line::Entry;
use mdos_ledger::operation::evidence;
use mdos_ledger::text::{clip, count};
use mdos_ledger::wording::Wording;

use crate::app::describe_cause;

pub fn entry(entry: &Entry) -> String {
    let detail = entry.event.as_ref().map(|event| match event {
        Event::SessionStart(start) => format!("mdos {} on {}", start.version, start.runner.name),
        Event::ChangesBegun(_)
        | Event::SessionEnd(_)
        | Event::Gap(_)
        | Event::IntentRemoved(_)
        | Event::Withdrawn(_) => String::new(),
        Event::Cancelling(cancelling) => {
            cancelling.agent.as_ref().map(|agent| format!("by {}", agent.source())).unwrap_or_default()
        }
        Event::Requested(requested) => describe_cause(&requested.occasion),
        Event::IntentOverdue(overdue) => overdue.reason.clone(),
        Event::Missed(missed) => {
            format!("{}, from {} to {}", count(missed.count as usize, "slot"), missed.first, missed.last)
        }
        Event::Counted(counted) => {
            format!("{} on {}, each {}", count(counted.count as usize, "run"), counted.day, counted.state)
        }
        Event::ItemGone(FileOf { path, .. }) | Event::Appended(Appended { path, .. }) => path.to_string(),
        Event::Repaired(repaired) => repaired.cause.clone(),
        Event::TakenOver(taken) => format!("from {}", taken.from),
        Event::Collected(collected) => count(collected.objects.len(), "object"),
        Event::ToolPinned(seen) | Event::ToolChanged(seen) => {
            format!("{} of {}, as {}", seen.tool, seen.server, seen.sha256.short())
        }
        Event::Remembered(written) => format!("{} {}", written.memo.id, clip(&written.memo.text, 200)),
        Event::Retired(retired) => retired.id.to_string(),
        Event::Packed(packed) => {
            format!("{} for {}, {}", packed.sha256.short(), packed.reader, count(packed.parts.len(), "part"))
        }
        Event::Asked(asked) => format!("to {}: {}", asked.agent, clip(&asked.text, 200)),
        Event::Replied(replied) => format!(
            "{}: {}",
            count(replied.tool_calls.len(), "tool call"),
            clip(replied.reason.as_ref().unwrap_or(&replied.text), 200)
        ),
        Event::Interpreted(Interpreted { phrase, reading, .. }) => match reading {
            Reading::Chosen { intent, .. } => format!("{}: `{intent}`", clip(phrase, 200)),
            Reading::None { reason } | Reading::Failed { reason } | Reading::Refused { reason } => {
                format!("{}: {reason}", clip(phrase, 200))
            }
        },
        Event::Drafted(drafted) => format!("{} by {}", drafted.file.path, drafted.agent),
        Event::Adopted(file) => file.path.to_string(),
        Event::Doubted(doubted) => doubted.reason.clone(),
        Event::Undoing(undoing) => count(undoing.files.len() + undoing.changes.len(), "file"),
        Event::TextRemoved(removed) => removed.path.to_string(),
        Event::Undone(undone) => undone.summary(Wording::default()),
        Event::Ticked(Ticked { checkbox, .. })
        | Event::CheckboxGone(CheckboxOf { checkbox, .. })
        | Event::Moved(Moved { to: checkbox, .. }) => {
            format!("{}:{}", checkbox.key.note, checkbox.line)
        }
        Event::Approved(Approved { grant, .. }) => format!(
            "{}{} until {}",
            grant.terms.digest.short(),
            if grant.standing { ", standing," } else { "" },
            grant.expires
        ),
        Event::Rejected(rejected) => format!("{} {}", rejected.digest.short(), rejected.reason),
        Event::Notified(sent) => format!("{}: {}", sent.channel, sent.title),
        Event::NotifyFailed(failed) => format!("{}: {}", failed.channel, failed.reason),
        Event::ButtonsMade(buttons) => format!("{}: for operation {}", buttons.channel, buttons.operation),
        Event::Polled(polled) => polled.channel.to_string(),
        Event::Signed(signed) => signed.key.clone(),
        Event::Refused(refused) => refused.reason.clone(),
        Event::TailSetAside(tail) => format!("{} bytes of {}", tail.bytes, tail.file),
        Event::ProblemFound(problem) => problem.reason.clone(),
        Event::ProblemCleared(problem) => problem.file.clone(),
        Event::IntentSeen(seen) => format!("{}, version {}", seen.source, seen.contract.short()),
        Event::IntentInvalid(invalid) => invalid.reason.clone(),
        Event::Held(held) => format!("{}: {}", held.state, held.reason),
        Event::Started(started) => {
            let worker = started.worker.as_ref().map(|lease| format!(", on `{}`", lease.name)).unwrap_or_default();
            format!("attempt {}, {}{worker}", started.attempt, count(started.inputs.count, "input"))
        }
        Event::Committed(committed) => {
            let changes = committed.edits.as_ref().map(|set| format!(", {}", count(set.changes.len(), "change")));
            format!(
                "{}{}; {}",
                count(committed.artifacts.len(), "artifact"),
                changes.unwrap_or_default(),
                evidence(committed, Wording::default())
            )
        }
        Event::ResultHeld(held) => held.reason.clone(),
        Event::ChangeApplied(step) => step.made.as_ref().map(ToString::to_string).unwrap_or_default(),
        Event::ChangeConflicted(step) => format!("{}: {}", step.conflict.path, step.conflict.reason),
        Event::Published(published) => {
            let kept = [
                (published.withheld.len(), "could not be written"),
                (published.displaced.len(), "edited by a person, and kept in the ledger"),
            ];
            let remarks = kept.into_iter().filter(|(files, _)| *files > 0);
            remarks.map(|(files, what)| format!("{} {what}", count(files, "file"))).collect::<Vec<_>>().join("; ")
        }
        Event::Resolved(resolved) => if resolved.happened { "it happened" } else { "it did not happen" }.to_owned(),
        Event::Skipped(ended)
        | Event::Failed(ended)
        | Event::Unverified(ended)
        | Event::Unknown(ended)
        | Event::Cancelled(ended)
        | Event::Reconciling(ended)
        | Event::Interrupted(ended) => ended.reason.clone(),
    });
    detail.unwrap_or_default()
}
