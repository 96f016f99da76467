//! One intent: its status, its history, and a form that runs it.

use anyhow::Result;
use maud::{Markup, html};
use mdos_ledger::event::{Amount, When, WorkState};
use mdos_ledger::runs::Filter;
use mdos_ledger::state::WorkStatus;
use mdos_ledger::text::{duration, plain};
use mdos_workspace::intent::Intent;
use serde_json::json;

use super::parts::{self, chip, figure, number, text};
use super::{plot, request, runs};
use crate::app::describe_cause;
use crate::app::overview::Overview;
use crate::app::status::StatusRow;
use crate::app::{SigningKey, find_intent};
use crate::front::web::query::Query;

const PAGE_LENGTH: usize = 50;

pub fn view(overview: &Overview<'_>, id: &str, query: &Query, key: &SigningKey) -> Result<Markup> {
    let (id, record) = find_intent(overview.root, overview.state(), id)?;
    let before = query.number("before")?;
    let page = overview.runs(Some((id, record)), &Filter { before, ..Filter::default() }, PAGE_LENGTH)?;
    let row = overview.rows.iter().find(|row| row.line.is_none() && row.intent.as_ref() == Some(id));
    let workspace = &overview.dry_run.scan.workspace;
    let status = row.map_or_else(|| record.status(), StatusRow::status);
    let WorkStatus { state, ref operation, .. } = status;
    let intent = workspace.intents.get(id);
    let seen = record.seen.as_ref();
    let faults = workspace.broken.iter().filter(|broken| broken.id == *id).flat_map(|broken| &broken.diagnostics);
    let asking: Vec<_> = record.awaiting_answer(overview.now).collect();
    let totals = overview.state().spending.of_intent(id);
    let cost = |cost: f64| Amount::try_from(cost).unwrap_or_default().to_string();
    Ok(html! {
        div.title { h1 { (text(id)) } (chip(state)) }
        @if let Some(seen) = seen.filter(|seen| seen.title != id.as_str()) { p.lead { (text(&seen.title)) } }
        ul.urgent { li.(state) {
            p.reason { (parts::reason(&status)) }
            @if let Some(operation) = operation { a.button href=(parts::operation_path(operation)) { "Open the operation" } }
        } }
        @if asking.iter().any(|open| Some(&open.id) != operation.as_ref()) {
            ul.urgent { @for open in asking.iter().rev().take(PAGE_LENGTH) { li.awaiting_approval {
                p { "A request of " (parts::time(overview, open.updated)) ": " (text(describe_cause(&open.occasion))) }
                a.button href=(parts::operation_path(&open.id)) { "Review" }
            } } }
        }
        @for fault in faults { pre.card tabindex="0" { (parts::output(&fault.render())) } }
        @if let Some(intent) = intent.filter(|intent| intent.enabled && state != WorkState::Unknown) { (form(intent)) }
        (request::approvals(overview, id, key))
        dl.figures {
            @if let Some(seen) = seen {
                (figure("When", &text(seen.schedule.clone().unwrap_or(seen.when.to_string()))))
            }
            @if let Some(next) = row.and_then(|row| row.next_run) { (figure("Next run", &parts::time(overview, next))) }
            @if let Some(done) = record.counters.last_done { (figure("Last done", &parts::time(overview, done))) }
            (figure("Runs", &html! { (number(record.counters.runs)) }))
            @if record.counters.streak > 0 { (figure("Bad ends in a row", &html! { (number(record.counters.streak)) })) }
        }
        section {
            h2 { "History" }
            @if page.runs.is_empty() { (parts::empty("It has not run yet.")) }
            div.plots {
                (plot::bars(overview, "Duration", &page.runs, |run| Some(run.duration_ms? as f64), totals.duration_ms as f64, |ms| duration(ms as u64)))
                (plot::bars(overview, "Cost", &page.runs, |run| Some(run.cost?.number()), totals.cost.number(), cost))
                (plot::bars(overview, "Tokens", &page.runs, |run| Some(run.tokens?.number()), totals.tokens.number(), |tokens| number(tokens as u64)))
            }
            (runs::table(overview, &page, before, "?", false))
        }
        @if let Some(intent) = intent {
            section {
                div.heading { h2 { "Its contract now" } span.dim { (text(&intent.source)) } }
                div.card { (request::contract(&intent.canonical)) }
            }
        }
    })
}

fn form(intent: &Intent) -> Markup {
    let path = format!("{}/run", parts::intent_path(&intent.id));
    html! {
        form.actions data-follow {
            @if intent.contract.timing.when == When::Each {
                label id="item" { "item" input name="params.item" required placeholder="A path in the workspace"; }
            }
            @for field in intent.contract.params.fields() {
                // The `id` keeps typed text with its parameter when a page update adds another field.
                label id={ "param-" (field.name) } {
                    span { (field.name) @if !field.is_required { " (optional)" } }
                    @if field.choices.is_empty() {
                        input name={ "params." (field.name) } required[field.is_required] placeholder=(plain(&field.hint));
                    } @else {
                        select name={ "params." (field.name) } required[field.is_required] {
                            option value="" { @if field.is_required { "Choose" } @else { "The default" } }
                            @for choice in &field.choices { option value=(choice) { (plain(choice)) } }
                        }
                    }
                    @if let Some(description) = field.description { small { (text(description)) } }
                }
            }
            (parts::button("main", "Run now", &path, &json!({})))
        }
    }
}
