//! Components that several views share.

use std::fmt::Display;

use anyhow::Result;
use jiff::Timestamp;
use maud::{Markup, html};
use mdos_ledger::event::WorkState;
use mdos_ledger::state::WorkStatus;
use mdos_ledger::text::{duration, plain};
use mdos_ledger::{Code, IntentId, OperationId};
use mdos_workspace::built_in::percent_encoded;
use serde_json::Value;

use crate::app::overview::Overview;
use crate::app::status::StatusRow;
use crate::front::term::plain_with_tabs;
use crate::front::web::query::Query;

const PAGE_LENGTH: usize = 200;

/// One line of untrusted text, isolated so that right-to-left characters cannot reorder the text around it.
pub fn text(text: impl Display) -> Markup {
    html! { bdi { (plain(&text.to_string())) } }
}

/// A message, with the parts in backticks shown as code.
pub fn words(message: &str) -> Markup {
    let message = plain(message);
    let is_paired = message.matches('`').count().is_multiple_of(2);
    html! {
        bdi dir="ltr" {
            @for (index, part) in message.split(|c| is_paired && c == '`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            }
        }
    }
}

/// Like [`words`], but capitalises the message unless it begins with a name.
pub fn sentence(message: &str) -> Markup {
    match message.split_once(' ') {
        Some((first, _))
            if first != "mdos" && !first.is_empty() && first.bytes().all(|byte| byte.is_ascii_lowercase()) =>
        {
            words(&(message[..1].to_uppercase() + &message[1..]))
        }
        _ => words(message),
    }
}

/// A status's reason. Advice on which command to type is left out where the page has a button for it.
pub fn reason(status: &WorkStatus) -> Markup {
    if status.code == Code::ApprovalNeeded || status.state == WorkState::Unknown {
        return sentence(&status.cause());
    }
    // Show suggested policy rows verbatim, so that they can be copied. The first release put them all on one line.
    let advice = status.fix.as_ref().filter(|_| status.code == Code::NoPolicyRow);
    match advice.and_then(|fix| fix.split_once(":\n").or(fix.split_once(": "))) {
        Some((lead, rows)) => html! {
        (sentence(&format!("{}; {lead}:", status.cause()))) code.rows { (lines(&rows.replace("| and |", "|\n|"))) }
        },
        None => sentence(&status.reason),
    }
}

/// Multi-line text, with control characters other than tabs escaped.
pub fn lines(text: &str) -> String {
    text.lines().map(plain_with_tabs).collect::<Vec<_>>().join("\n")
}

/// Terminal output without its colour codes. Any other escape sequence is made visible, so that it cannot hide text.
pub fn output(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default().to_owned();
    let bare = pieces.fold(first, |bare, piece| {
        match piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix(['m', 'K']) {
            Some(rest) => bare + rest,
            None => bare + "\x1b[" + piece,
        }
    });
    lines(&bare.replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn chip(state: WorkState) -> Markup {
    html! { span.chip.(state) { (state.to_string().replace('_', " ")) } }
}

pub fn intent_path(id: &IntentId) -> String {
    format!("/intents/{}", percent_encoded(id.as_str()))
}

pub fn operation_path(id: &OperationId) -> String {
    format!("/operations/{id}")
}

pub fn intent_link(id: &IntentId) -> Markup {
    html! { a.name href=(intent_path(id)) { (text(id)) } }
}

/// The intent's name as a link, or as plain text if it is unknown or has been renamed, and so has no page.
pub fn intent_name(overview: &Overview<'_>, id: &IntentId) -> Markup {
    if overview.state().intents.contains_key(id) {
        intent_link(id)
    } else {
        html! { span.name { (text(id)) } }
    }
}

/// The page that a row links to: its operation, or else its intent.
pub fn row_path(row: &StatusRow) -> Option<String> {
    let intent = row.intent.as_ref().filter(|_| row.line.is_none() || row.state != WorkState::Invalid);
    row.operation.as_ref().map(operation_path).or(intent.map(intent_path))
}

/// A short time such as "today 07:00", with the exact time as a tooltip.
pub fn time(overview: &Overview<'_>, time: Timestamp) -> Markup {
    let local = time.to_zoned_datetime(overview.zone.clone());
    let today = overview.zone.to_datetime(overview.now).date();
    let form = match (local.date() - today).get_days() {
        0 => "today %H:%M",
        -1 => "yesterday %H:%M",
        1 => "tomorrow %H:%M",
        _ if local.year() == today.year() => "%-d %b %H:%M",
        _ => "%-d %b %Y %H:%M",
    };
    html! { time datetime=(time) title=(local.strftime("%a %Y-%m-%d %H:%M:%S %Z")) { (local.strftime(form)) } }
}

pub fn since(overview: &Overview<'_>, time: Timestamp) -> String {
    duration(overview.now.duration_since(time).as_secs().max(0) as u64 * 1000).replace("0 ms", "0 s")
}

/// Formats a number with thousands separators, as in "12,345".
pub fn number(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", self::number(number / 1000), number % 1000) }
}

pub fn figure(label: &str, value: &Markup) -> Markup {
    html! { div { dt { (label) } dd { (value) } } }
}

pub fn empty(message: &str) -> Markup {
    html! { p.empty { (words(message)) } }
}

/// A button that posts `body`, and the fields of its form, to the API.
pub fn button(class: &str, label: &str, path: &str, body: &Value) -> Markup {
    html! { button.(class) id=(percent_encoded(label)) data-post={ "/api/v1" (path) } data-body=(body) { (label) } }
}

/// Like [`button`], but it first shows `question`, and posts only if the person agrees.
pub fn careful_button(label: &str, path: &str, question: &str) -> Markup {
    html! { button.danger id=(percent_encoded(label)) data-post={ "/api/v1" (path) } data-confirm=(question) { (label) } }
}

/// A button that saves what the API has at `path` as a file.
pub fn download_button(label: &str, path: &str, name: &str) -> Markup {
    html! { button.plain type="button" data-download={ "/api/v1" (path) } data-name=(plain(name)) { (label) } }
}

pub fn cycle_button() -> Markup {
    html! { form { (button("plain", "Run a cycle now", "/cycle", &serde_json::json!({}))) } }
}

/// Returns the page of `all` that starts at the query's `from`, and links to the previous and next pages. The links
/// preserve the query parameters named in `kept`.
pub fn paged<'a, T>(all: &'a [T], query: &Query, kept: &[&str]) -> Result<(&'a [T], Markup)> {
    let start =
        (query.number("from")?.unwrap_or(0) as usize).min(all.len().saturating_sub(1) / PAGE_LENGTH * PAGE_LENGTH);
    let end = (start + PAGE_LENGTH).min(all.len());
    let kept = query.keeping(kept);
    let links = html! {
        @if end - start < all.len() {
            nav.pager aria-label="Pages" {
                @if start > 0 { a.button href={ (kept) "from=" (start.saturating_sub(PAGE_LENGTH)) } { "Previous" } }
                span.dim { (number(start as u64 + 1)) " to " (number(end as u64)) " of " (number(all.len() as u64)) }
                @if end < all.len() { a.button href={ (kept) "from=" (end) } { "Next" } }
            }
        }
    };
    Ok((&all[start..end], links))
}

pub fn search(query: &Query, label: &str) -> Markup {
    html! { form role="search" { input type="search" name="q" value=[query.get("q")] placeholder=(label) aria-label=(label); } }
}

/// Whether one of `texts` has what the search asks for.
pub fn is_found<'a>(query: &Query, texts: impl IntoIterator<Item = &'a str>) -> bool {
    let wanted = query.get("q").map(|wanted| wanted.trim().to_lowercase());
    wanted.is_none_or(|wanted| texts.into_iter().any(|text| text.to_lowercase().contains(&wanted)))
}
