//! The artifacts of an operation, each against what it replaced. Both come from the objects, checked by their hashes.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use maud::{Markup, html};
use mdos_ledger::Digest;
use mdos_ledger::event::{Artifact, Change};
use mdos_ledger::text::{clip, count, size};
use similar::{ChangeTag, TextDiff};

use super::parts;
use crate::app::overview::Overview;
use crate::app::stored::{self, StoredText};
use crate::root::Root;

const MAX_ARTIFACTS: usize = 200;
const MAX_DIFFS: usize = 20;
const MAX_OPEN: usize = 3;
const MAX_BYTES: u64 = 1 << 20;
const MAX_LINES: usize = 500;
const MAX_LINE_BYTES: usize = 2000;

pub fn artifacts(overview: &Overview<'_>, artifacts: &[Artifact]) -> Markup {
    let deadline = Instant::now() + Duration::from_secs(1);
    let mut sorted: Vec<_> = artifacts.iter().collect();
    sorted.sort_by_key(|made| made.replaces == Some(made.sha256));
    html! {
        @for (index, made) in sorted.iter().take(MAX_ARTIFACTS).enumerate() {
            details.card.file open[index < MAX_OPEN] {
                summary {
                    b { (parts::text(&made.path)) } " "
                    span.dim {
                        (change(made)) " · " (size(made.bytes)) " · " (made.basis) " · "
                        code title=(made.sha256) { (made.sha256.short()) }
                    }
                }
                (body(overview.root, made.replaces, Some(made.sha256), index, deadline))
            }
        }
        @if sorted.len() > MAX_ARTIFACTS { p.dim { "And " (count(sorted.len() - MAX_ARTIFACTS, "other")) "." } }
    }
}

pub fn changes(overview: &Overview<'_>, changes: &[Change]) -> Markup {
    let deadline = Instant::now() + Duration::from_secs(1);
    html! {
        @for (index, change) in changes.iter().take(MAX_ARTIFACTS).enumerate() {
            details.card.file open[index < MAX_OPEN] {
                summary { b { (parts::text(change)) } }
                @if change.moved_from().is_none() { (body(overview.root, change.old_object(), change.new_object(), index, deadline)) }
            }
        }
        @if changes.len() > MAX_ARTIFACTS { p.dim { "And " (count(changes.len() - MAX_ARTIFACTS, "other")) "." } }
    }
}

/// The digests of a file before and after. `None` where there is no file.
type Versions = (Option<Digest>, Option<Digest>);

/// Renders a file's diff. Diffs are cached by their two digests, because a page polls every second.
fn body(root: &Root, old: Option<Digest>, new: Option<Digest>, index: usize, deadline: Instant) -> Markup {
    static DRAWN: Mutex<BTreeMap<Versions, Markup>> = Mutex::new(BTreeMap::new());
    let mut drawn = DRAWN.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (old, new);
    if let Some(table) = drawn.get(&key).filter(|_| index < MAX_DIFFS) {
        return table.clone();
    } else if drawn.len() >= 3 * MAX_DIFFS {
        drawn.clear();
    }
    match texts(root, key, index) {
        Ok((old, new)) => drawn.entry(key).or_insert(table(&old, &new, deadline)).clone(),
        Err(why) => html! { p.dim { (parts::words(&why.to_string())) } },
    }
}

fn change(made: &Artifact) -> &'static str {
    match made.replaces {
        _ if made.append.is_some() => "appended",
        None => "new",
        Some(old) if old == made.sha256 => "unchanged",
        Some(_) if made.displaces_unseen_edit.unwrap_or(made.replaces_edit) => "replaced a hand-edited file",
        Some(_) => "changed",
    }
}

/// Why a version of a file is not shown. `what` names the version.
#[derive(Debug, thiserror::Error)]
enum NotShown {
    #[error("{what} is not among the objects: it was too large to keep, or `mdos gc` has removed it.")]
    NotKept { what: &'static str },
    #[error("Only the first {MAX_DIFFS} are shown. This one is {object}.")]
    TooMany { object: String },
    #[error("{what} is too large to show. It is {object}.")]
    TooLarge { what: &'static str, object: String },
    #[error("{what} is not text. It is {object}.")]
    NotText { what: &'static str, object: String },
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
}

/// The text before and after.
fn texts(root: &Root, (old, new): Versions, index: usize) -> Result<(String, String), NotShown> {
    let read = |what, digest: Digest| {
        let object = root.layout.ledger.object_layout.name(digest);
        let is_past_limit = index >= MAX_DIFFS;
        match stored::text(root, digest, if is_past_limit { 0 } else { MAX_BYTES })? {
            StoredText::NotKept => Err(NotShown::NotKept { what }),
            _ if is_past_limit => Err(NotShown::TooMany { object }),
            StoredText::TooLarge => Err(NotShown::TooLarge { what, object }),
            StoredText::Binary => Err(NotShown::NotText { what, object }),
            StoredText::Text(text) => Ok(text),
        }
    };
    let new = new.map(|new| read("The file", new)).transpose()?.unwrap_or_default();
    Ok((old.map(|old| read("What it replaced", old)).transpose()?.unwrap_or_default(), new))
}

fn table(old: &str, new: &str, deadline: Instant) -> Markup {
    let diff = TextDiff::configure().deadline(deadline).diff_lines(old, new);
    let groups = if old == new { vec![diff.ops().to_vec()] } else { diff.grouped_ops(3) };
    let changes = || {
        let each = groups.iter().map(|group| group.iter().flat_map(|op| diff.iter_changes(op)).enumerate());
        each.flatten().enumerate()
    };
    let hidden = changes().count().saturating_sub(MAX_LINES);
    html! {
        div.diff {
            @for (row, (in_group, change)) in changes().take(MAX_LINES) {
                @let line = parts::lines(&clip(change.value(), MAX_LINE_BYTES));
                div.gap[row > 0 && in_group == 0] {
                    @for index in [change.old_index(), change.new_index()] { span.dim { @if let Some(index) = index { (index + 1) } } }
                    @match change.tag() {
                        ChangeTag::Equal => span { (line) },
                        ChangeTag::Delete => del { (line) },
                        ChangeTag::Insert => ins { (line) },
                    }
                }
            }
        }
        @if hidden > 0 { p.dim { "And " (count(hidden, "more line")) "." } }
        @if old != new && old.lines().eq(new.lines()) { p.dim { "Only line endings differ." } }
        @if new.is_empty() { p.dim { "It is empty." } }
    }
}
