//! Writes Markdown with a user's text escaped, so that it renders literally on a Git host and in Obsidian.

use std::fmt::Write;

use mdos_ledger::IntentId;
use mdos_ledger::event::WorkState;
use mdos_ledger::text::{clip, plain};

const MAX_TEXT_BYTES: usize = 600;

/// A page, built block by block.
pub struct Page(String);

impl Page {
    pub fn titled(title: &str) -> Self {
        Self(format!("# {title}\n"))
    }

    pub fn block(&mut self, markdown: impl AsRef<str>) {
        self.0 += &format!("\n{}\n", markdown.as_ref());
    }

    /// Cells are not padded, so that a changed row changes no other line. Rows past `limit` are only counted.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
        limit: usize,
    ) {
        let mut rows = rows.into_iter();
        self.0 += &format!("\n| {} |\n|{}\n", header.join(" | "), "---|".repeat(N));
        for row in rows.by_ref().take(limit) {
            self.0 += &format!("| {} |\n", row.map(|cell| cell.replace('|', "\\|")).join(" | "));
        }
        if let more @ 1.. = rows.count() {
            self.block(format!("And {more} more."));
        }
    }

    pub fn finish(self) -> String {
        self.0
    }
}

/// Escapes text so that it renders literally.
pub fn text(raw: &str) -> String {
    let mut escaped = String::new();
    let mut last = ' ';
    for c in plain(&clip(raw, MAX_TEXT_BYTES)).chars() {
        // Beyond CommonMark these start tags, maths, comments, highlights, fields and automatic links.
        if "\\`*_[]<>&~#$%=^@".contains(c) || matches!((last, c), (':', '/' | ':') | ('w', '.')) {
            escaped.push('\\');
        }
        escaped.push(c);
        last = c;
    }
    escaped
}

/// A message, with the spans that it has in backticks kept as code.
pub fn message(raw: &str) -> String {
    let raw = clip(raw, MAX_TEXT_BYTES);
    let parts: Vec<_> = raw.split('`').collect();
    // With an empty part two spans would touch, and their fences would be read as one.
    if parts.len() % 2 == 0 || raw.contains("``") {
        return text(&raw);
    }
    parts.iter().enumerate().map(|(index, part)| if index % 2 == 0 { text(part) } else { code(part) }).collect()
}

pub fn code(raw: &str) -> String {
    // Dataview evaluates inline code that starts with `=` or `$`, and code in a table cannot contain `\|`.
    if raw.contains('`') || raw.contains("\\|") || raw.trim().is_empty() || raw.trim_start().starts_with(['=', '$']) {
        return text(raw);
    }
    format!("`{}`", plain(&clip(raw, MAX_TEXT_BYTES)))
}

/// A link to an intent's page. `up` leads from the linking page to the top of the reports, such as `../`.
pub fn intent_link(id: &IntentId, up: &str) -> String {
    link(id, &format!("{up}intents"))
}

pub fn link(id: &IntentId, folder: &str) -> String {
    let target = id.as_str().bytes().fold(String::new(), |mut target, byte| {
        let plain = byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let _ = if plain { write!(target, "{}", byte as char) } else { write!(target, "%{byte:02X}") };
        target
    });
    format!("[{}]({folder}/{target}.md)", text(id.as_str()))
}

pub fn badge(state: WorkState) -> String {
    let sign = match state {
        WorkState::Done => "✅",
        WorkState::Idle | WorkState::Cancelled => "⚪",
        WorkState::Waiting | WorkState::Running => "⏳",
        WorkState::AwaitingApproval => "✋",
        WorkState::Denied => "⛔",
        WorkState::Unknown => "❓",
        WorkState::Invalid | WorkState::Failed | WorkState::Unverified => "❌",
    };
    format!("{sign} {state}")
}
