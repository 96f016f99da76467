//! Renders a contract or an approval request, and the decisions that a person can make on an operation.

use maud::{Markup, html};
use mdos_ledger::event::WorkState;
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::text::escape_invisible;
use serde_json::json;

use super::parts::{self, button};
use crate::app::SigningKey;
use crate::app::approvals::{self, RequestView, Section};
use crate::app::explain::Explanation;
use crate::app::overview::Overview;

/// A job may have written any of this text, so invisible characters are escaped, and no line is truncated or hidden.
fn sections(sections: &[Section]) -> Markup {
    html! {
        dl.sections {
            @for (title, lines) in sections {
                dt { (title) }
                dd { pre { @for line in lines { span { (escape_invisible(line)) "\n" } } } }
            }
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
    let is_locked = overview.dry_run.scan.workspace.policy.front.approvers.is_some() && matches!(key, SigningKey::None);
    let offer = |command: String, forms: Markup| match is_locked {
        true => html! { p.note { (parts::words(&format!(
            "The policy names `approvers`, and this server has no key. Decide in a terminal, with `mdos {command}`."
        ))) } },
        false => forms,
    };
    let id = &operation.id;
    let state = explanation.operation.state;
    html! {
        @if let Some(request) = &explanation.pending {
            section.card.asks data-asks={ (id) " " (request.digest) } {
                h2 { @if request.request.result.is_some() { "It asks to make exactly these changes" } @else { "It asks to run exactly this" } }
                (sections(&request.all_sections()))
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
            section.card.asks data-asks={ (id) " " (operation.attempts()) } {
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
                (offer(format!("cancel {id}"), html! { form { (button("danger", "Cancel it", &path("cancel"), &json!({}))) } }))
            }
        } @else if state == WorkState::Waiting && operation.is_open() && !overview.is_cycle_running {
            div.actions { (parts::cycle_button()) }
        } @else if state.is_trouble() && operation.occasion.checkbox.is_some() && !operation.is_open() {
            form.actions data-follow { (button("plain", "Run this item again", &format!("/intents/{id}/run"), &json!({}))) }
        }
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
