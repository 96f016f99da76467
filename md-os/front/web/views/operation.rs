//! One operation: the answers of `explain`, with its artifacts, logs, contract and entries.

use std::collections::VecDeque;

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::OperationId;
use mdos_ledger::event::{Meter, WorkState};
use mdos_ledger::line::Entry;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::text::{count, duration};

use super::parts::{self, chip, figure, text, words};
use super::{chain, diff, files, logs, request};
use crate::app::describe_cause;
use crate::app::explain::{self, CheckResult, Explanation, Question};
use crate::app::overview::Overview;
use crate::app::{SigningKey, stored};
use crate::front::describe;

const MAX_ENTRIES: usize = 200;

pub fn view(overview: &Overview<'_>, id: &str, key: &SigningKey) -> Result<Markup> {
    let explanation = explain::explain(overview.root, id)?;
    let Explanation { intent, operation: outcome, evidence, known, .. } = &explanation;
    let contract = intent.contract.and_then(|digest| stored::contract(overview.root, digest));
    let logs = known
        .as_ref()
        .filter(|known| known.started.is_some())
        .map(|known| logs::section(overview, known))
        .unwrap_or_default();
    // The log is what a person has come for while the job runs, and when it has gone wrong.
    let is_log_first = outcome.state == WorkState::Running || outcome.state.is_trouble();
    Ok(html! {
        div.title {
            h1 { (parts::intent_name(overview, &intent.id)) @if let Some(id) = &outcome.id { " " small { (id) } } }
            (chip(outcome.state))
        }
        p.lead { (parts::reason(&outcome.status())) }
        @if let Some(known) = known { (request::decisions(overview, &explanation, known, key)) }
        @if is_log_first { (logs) }
        @if let Some(known) = known { (figures(overview, &explanation, known)) }
        ol.stages { @for stage in explanation.questions() { (self::stage(&stage)) } }
        @if !evidence.changes.is_empty() { section { h2 { "Changes" } (diff::changes(overview, &evidence.changes)) } }
        @if !evidence.artifacts.is_empty() { section { h2 { "Artifacts" } (diff::artifacts(overview, &evidence.artifacts)) } }
        @if let Some(known) = known { (files::section(overview, known)) }
        @if !is_log_first { (logs) }
        @if let Some(contract) = contract.filter(|_| explanation.pending.is_none()) {
            section {
                div.heading { h2 { "The job" } @if let Some(source) = &intent.source { span.dim { (text(source)) } } }
                div.card { (request::contract(&contract)) }
            }
        }
        (reached(&explanation))
        @if let Some(id) = &outcome.id { (entries(overview, id)?) }
    })
}

fn figures(overview: &Overview<'_>, explanation: &Explanation, known: &Operation) -> Markup {
    let run = &explanation.evidence.run;
    html! {
        dl.figures {
            (figure("Cause", &text(describe_cause(&known.occasion))))
            @if known.phase == Phase::Running {
                (figure("Running for", &text(parts::since(overview, known.updated))))
            } @else if known.head.seq <= overview.head.seq {
                (figure(if known.is_open() { "Since" } else { "Ended" }, &parts::time(overview, known.updated)))
            }
            @if let Some(ms) = run.duration_ms { (figure("Took", &text(duration(ms)))) }
            @if let Some(lease) = known.lease() { (figure(&format!("Worker, of {}", lease.pool), &text(&lease.name))) }
            @if known.attempts() > 1 { (figure("Attempt", &text(known.attempts()))) }
            @for (meter, spent) in run.spent.iter().filter(|(meter, _)| **meter != Meter::Seconds) {
                (figure(&format!("{meter}, {}", spent.how), &text(spent.amount)))
            }
        }
    }
}

fn stage(question @ Question { text: asked, checks, .. }: &Question<'_>) -> Markup {
    let class = |answer: &CheckResult| answer.ok.map_or("idle", |ok| if ok { "done" } else { "failed" });
    let (state, verdict) = match question.answer() {
        Some(true) => ("done", "Yes"),
        Some(false) => ("failed", "No"),
        None => ("idle", "Not reached"),
    };
    html! {
        li.card {
            div.heading { h2 { (asked) } span.chip.(state) { (verdict) } }
            dl {
                @for (name, answer) in checks {
                    div.(class(answer)) {
                        dt { (name) span.unseen { @match answer.ok { Some(true) => ", passed", Some(false) => ", failed", None => "" } } }
                        dd { (words(&answer.reason)) }
                    }
                }
            }
        }
    }
}

/// The operation's parameters, inputs and context, and the connections that it made.
fn reached(Explanation { intent, evidence, .. }: &Explanation) -> Markup {
    let mut lines: Vec<_> =
        intent.params.iter().map(|(name, value)| ("Parameter", format!("{name} = {value}"))).collect();
    if let Some(inputs) = &evidence.inputs {
        lines.extend(
            inputs.files.iter().map(|file| ("Input", format!("{}, sha256 {}", file.path, file.sha256.short()))),
        );
        let rest = inputs.count.saturating_sub(inputs.files.len());
        lines.extend((rest > 0).then(|| ("Inputs", format!("and {}", count(rest, "other file")))));
    }
    lines.extend(evidence.context.iter().flat_map(|pack| &pack.parts).map(|part| ("Context", part.to_string())));
    lines.extend(evidence.run.traffic().into_iter().map(|line| ("Connection", line)));
    html! {
        @if !lines.is_empty() {
            section {
                h2 { "What it was given" }
                table { tbody { @for (kind, line) in lines { tr { td.dim { (kind) } td.wide { (text(line)) } } } } }
            }
        }
    }
}

/// The operation's entries. Consecutive entries that read the same, such as a hold for each new input, share one row.
fn entries(overview: &Overview<'_>, id: &OperationId) -> Result<Markup> {
    let mut rows = VecDeque::<(Entry, usize)>::new();
    overview.root.layout.ledger.read_trace(id, |entry| {
        let is_same = |(last, _): &mut (Entry, _)| {
            (&last.event_type, describe::entry(last)) == (&entry.event_type, describe::entry(entry))
        };
        let before = rows.pop_back_if(is_same).map_or(0, |(_, before)| before + 1);
        rows.push_back((entry.clone(), before));
        rows.drain(..rows.len().saturating_sub(MAX_ENTRIES));
    })?;
    Ok(html! {
        section {
            h2 { "In the ledger" }
            @if rows.is_empty() { (parts::empty("Nothing yet.")) } @else {
                table { tbody { @for (entry, before) in &rows { (chain::row(overview, entry, &html! {
                    @if *before > 0 { span.tag { (before + 1) " times" } }
                })) } } }
            }
        }
    })
}
