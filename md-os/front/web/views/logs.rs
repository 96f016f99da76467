//! The logs of an operation's attempts. The page polls, so that of a running job grows, and `page.js` keeps to its end.

use maud::{Markup, html};
use mdos_ledger::operation::{Operation, Phase};
use mdos_ledger::text::size;

use super::parts;
use crate::app::logs;
use crate::app::overview::Overview;

const MAX_LOGS: u32 = 5;
const MAX_SHOWN_BYTES: usize = 200 << 10;

pub fn section(overview: &Overview<'_>, operation: &Operation) -> Markup {
    let Operation { id, intent, .. } = operation;
    let last = operation.attempts();
    let read = |attempt| Some((attempt, logs::read(overview.root, id, attempt).ok()??));
    let logs: Vec<_> = (last.saturating_sub(MAX_LOGS) + 1..=last).rev().filter_map(read).collect();
    let why_none = match operation.run() {
        _ if operation.phase == Phase::Running => "It has printed nothing yet.",
        Some(run) if run.log.is_some() => "Its log is not on this machine.",
        _ => "It left no log.",
    };
    html! {
        section id="logs" {
            h2 { "Logs" }
            @if logs.is_empty() { (parts::empty(why_none)) }
            @for (attempt, text) in &logs {
                @let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_SHOWN_BYTES));
                details.card.file id={ "attempt-" (attempt) } open[*attempt == last] {
                    summary {
                        b { "Attempt " (attempt) } " "
                        span.dim { @if start > 0 { "the end of " } (size(text.len() as u64)) }
                    }
                    pre.log tabindex="0" { (parts::output(&text[start..])) }
                    @if start > 0 {
                        @let path = format!("{}/log?attempt={attempt}", parts::operation_path(id));
                        p { (parts::download_button("Download the whole log", &path, &format!("{intent}-{attempt}.log"))) }
                    }
                }
            }
        }
    }
}
