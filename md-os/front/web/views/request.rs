//! Renders a contract or an approval request, and the decisions that a person can make on an operation.

use maud::{Markup, html};
use mdos_ledger::IntentId;
use mdos_ledger::event::WorkState;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::state::Approval;
use mdos_ledger::text::{escape_invisible, plain, shell_word};
use serde_json::json;

use super::files;
use super::parts::{self, button};
use crate::app::approvals::{self, RequestView, Section};
use crate::app::explain::Explanation;
use crate::app::overview::Overview;
use crate::app::{SigningKey, start};

/// A job may have written any of this text, so invisible characters are escaped, and no line is truncated or hidden.
fn sections(sections: &[Section]) -> Markup {
    html! {
        dl.sections {
            @for (title, lines) in sections {
                dt { (title) }
                dd { pre { @for line in lines { span class=[diff_class(title, line)] { (escape_invisible(line)) "\n" } } } }
            }
        }
    }
}

fn diff_class(title: &str, line: &str) -> Option<&'static str> {
    match line.chars().next().filter(|_| approvals::is_diff(title))? {
        '+' => Some("added"),
        '-' => Some("removed"),
        _ => None,
    }
}

/// `forms`, or where this server cannot sign a decision, the command that can.
fn offer(overview: &Overview<'_>, key: &SigningKey, command: &str, forms: Markup) -> Markup {
    match overview.dry_run.scan.workspace.policy.front.approvers.is_some() && matches!(key, SigningKey::None) {
        true => html! { p.note { (parts::words(&format!(
            "The policy names `approvers`, and this server has no key. Decide in a terminal, with `mdos {command}`."
        ))) } },
        false => forms,
    }
}

/// The approvals that an intent can still use, and the button that withdraws them.
pub fn approvals(overview: &Overview<'_>, intent: &IntentId, key: &SigningKey) -> Markup {
    let granted = overview.state().intents.get(intent).into_iter().flat_map(|record| &record.approvals.granted);
    let usable: Vec<_> =
        granted.filter(|approval| !approval.is_used && approval.grant.expires > overview.now).collect();
    let path = format!("{}/withdraw", parts::intent_path(intent));
    html! {
        @if !usable.is_empty() {
            section.card id="approvals" {
                @for Approval { grant, .. } in usable {
                    p {
                        @if grant.standing { "Approved with any inputs until " } @else { "Approved for one run before " }
                        (parts::time(overview, grant.expires)) "."
                    }
                }
                (offer(overview, key, &format!("reject {}", shell_word(intent.as_str())), html! {
                    form.actions { (button("danger", "Withdraw approval", &path, &json!({}))) }
                }))
            }
        }
    }
}

/// What a person is asked before a job is cancelled.
fn cancel_question(operation: &Operation) -> String {
    let risk = match operation.started.as_ref().filter(|_| operation.phase == Phase::Running) {
        None => "It is dropped, and does not run.",
        Some(started) if started.is_safe_to_repeat() => {
            "It is running. It will be killed, and nothing that it has made is published."
        }
        Some(_) => {
            "It is running, and will be killed halfway. mdos cannot undo what it has done outside the workspace, \
             so you will have to check that yourself."
        }
    };
    format!("Cancel {}? {risk}", plain(operation.intent.as_str()))
}

fn repeat_form(operation: &Operation, path: &str) -> Markup {
    let question = "It may have done part of its work, which a second run would repeat. Run it again?";
    html! {
        form.actions data-follow {
            @if operation.may_have_half_happened() { (parts::careful_button("Run again", path, question)) }
            @else { (button("plain", "Run again", path, &json!({}))) }
        }
    }
}

pub fn contract(canonical: &[u8]) -> Markup {
    sections(&approvals::contract_sections(serde_json::from_slice(canonical).unwrap_or_default()))
}

/// The forms for deciding on an operation. A pending request is shown even if this server cannot sign a decision.
pub fn decisions(
    overview: &Overview<'_>,
    explanation: &Explanation,
    operation: &Operation,
    key: &SigningKey,
) -> Markup {
    let path = |verb| format!("{}/{verb}", parts::operation_path(&operation.id));
    let offer = |command: String, forms: Markup| offer(overview, key, &command, forms);
    let id = &operation.id;
    let state = explanation.operation.state;
    html! {
        @if let Some(request) = &explanation.pending {
            section.card.asks data-asks={ "approval " (id) " " (request.digest) } {
                h2 {
                    @if request.request.result.is_some() { "It asks to make exactly these changes" }
                    @else { "It asks to run exactly this" }
                }
                (sections(&request.all_sections()))
                @if request.request.result.is_none() {
                    (files::inputs(overview, &Vec::from_iter(request.request.inputs.iter().chain(&request.request.accepts))))
                }
                p.digest { "Digest " code { (request.digest) } }
                @if explanation.is_outdated {
                    div.actions { p { "Things have changed since this request. The next cycle makes a new one." } (parts::cycle_button()) }
                } @else {
                    (offer(format!("approve {id} --digest {}", request.digest.short()), verdicts(request, &path)))
                }
            }
        } @else if state == WorkState::AwaitingApproval {
            div.actions { p { "The next cycle makes the request, which this page then shows." } (parts::cycle_button()) }
        } @else if matches!(operation.phase, Phase::Ended(WorkState::Unknown, _)) {
            section.card.asks data-asks={ "outcome " (id) " " (operation.attempts()) } {
                h2 { "Did it happen?" }
                p { "mdos cannot tell, and starts nothing else of this intent until you have found out." }
                (offer(format!("resolve {id} --happened"), html! {
                    form.actions {
                        @for (label, happened) in [("It happened: record it as done", true), ("It did not: run it again", false)] {
                            (button("plain", label, &path("resolve"), &json!({"happened": happened, "attempt": operation.attempts()})))
                        }
                    }
                }))
            }
        } @else if state == WorkState::Running || approvals::can_be_cancelled(operation) {
            div.actions {
                @if state == WorkState::Waiting && !overview.is_cycle_running { (parts::cycle_button()) }
                (offer(format!("cancel {id}"), html! {
                    form { (parts::careful_button("Cancel it", &path("cancel"), &cancel_question(operation))) }
                }))
            }
        } @else if state == WorkState::Waiting && operation.is_open() && !overview.is_cycle_running {
            div.actions { (parts::cycle_button()) }
        } @else if start::can_be_repeated(operation) {
            (repeat_form(operation, &path("repeat")))
        } @else if state.is_trouble() && operation.occasion.checkbox.is_some() && !operation.is_open() {
            form.actions data-follow { (button("plain", "Run again", &format!("/intents/{id}/run"), &json!({}))) }
        }
        @if state == WorkState::Waiting { (approvals(overview, &operation.intent, key)) }
    }
}

fn verdicts(request: &RequestView, path: &dyn Fn(&'static str) -> String) -> Markup {
    html! {
        div.verdicts {
            form.actions {
                @if request.request.result.is_none() { label {
                    "Covers"
                    select name="for" {
                        option value="" { "this one run" }
                        @for (period, words) in [("1d", "a day"), ("7d", "7 days"), ("30d", "30 days")] {
                            option value=(period) { "any inputs for " (words) }
                        }
                    }
                } }
                (button("main", "Approve", &path("approve"), &json!({"digest": request.digest})))
            }
            form.actions {
                label { "Reason" input name="reason" placeholder="Optional"; }
                (button("danger", "Reject", &path("reject"), &json!({"digest": request.digest})))
            }
        }
    }
}
