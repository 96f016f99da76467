//! Finds lines that request a run but are not valid checkboxes, which would otherwise be silently ignored.

use std::cell::LazyCell;

use mdos_ledger::WorkPath;

use super::boxes::{self, Blocks};
use super::comments::holds;
use super::fields::Fields;
use super::marks::marks;
use super::outline::places;
use super::vault::Vault;
use crate::diagnostic::{Diagnostic, fault};
use crate::encoding::Decoded;
use crate::note;

const LOGSEQ_MARKERS: [&str; 5] = ["TODO ", "LATER ", "NOW ", "DOING ", "WAITING "];
/// The most lines reported for one note. Further messages would add nothing.
const MAX_REPORTED: usize = 20;

/// How a line that was meant as an open item starts.
enum LineStart {
    WellFormed,
    NoBreakSpace,
    Misspelt,
    Logseq,
}

/// A line in fenced code, a comment or front matter is hidden on purpose, and is not reported.
pub fn malformed_requests(name: &WorkPath, bytes: &[u8], vault: &Vault) -> Vec<Diagnostic> {
    let text = Decoded::new(bytes).text;
    let found = LazyCell::new(|| boxes::find(&text).into_iter().map(|found| found.line).collect::<Vec<_>>());
    let blocks = LazyCell::new(|| Blocks::of(&text));
    let places = LazyCell::new(|| places(&text));
    let mut diagnostics = Vec::new();
    for (index, (at, line)) in note::lines(&text).enumerate() {
        let end = at + line.trim_end().len();
        if request(line).is_none() || holds(&found, at) || holds(&blocks.fenced_code, end - 1) {
            continue;
        }
        let Some(start) = request(&blocks.visible[at..end]) else { continue };
        if vault.is_logseq && places.get(&(index + 1)).is_some_and(|place| place.is_template) {
            continue;
        }
        let (cause, fix) = match start {
            LineStart::NoBreakSpace => (
                "there is a no-break space before the `[ ]`, so Obsidian shows no checkbox",
                "type a plain space there",
            ),
            LineStart::Misspelt => {
                ("this line is not a checkbox, so it does not run", "start it with `- [ ] `, with all three spaces")
            }
            LineStart::Logseq => {
                ("this line is not a checkbox, so it does not run", "write `[ ]` in place of its marker")
            }
            LineStart::WellFormed if holds(&blocks.indented_code, end - 1) => (
                "this line is indented with no list item above it, so Markdown reads it as code and it does not run",
                "remove the indentation; or fence it with ``` if it is an example",
            ),
            LineStart::WellFormed if holds(&blocks.html, end - 1) => (
                "this line is inside an HTML block, so it does not run",
                "put a blank line above it; or fence it with ``` if it is an example",
            ),
            LineStart::WellFormed => (
                "Markdown reads this line as more of the text above it, so it does not run",
                "remove its indentation, or put a blank line above it",
            ),
        };
        let line = line.trim_end();
        diagnostics.push(Diagnostic::at(name.as_str(), line, fault(&(0..line.len()), cause, fix)).on_line(index + 1));
        if diagnostics.len() == MAX_REPORTED {
            break;
        }
    }
    diagnostics
}

/// How a line starts, if it looks like an open item that opts in.
fn request(line: &str) -> Option<LineStart> {
    let content = line.trim_start_matches(|c: char| c == '>' || c.is_whitespace());
    let after_marker =
        content.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(['-', '*', '+', '.', ')', '–', '—', '•']);
    let boxed = after_marker.unwrap_or(content).trim_start();
    let read = |rest: &str| Fields::read(rest, &marks(rest));
    if let Some(rest) = LOGSEQ_MARKERS.iter().find_map(|marker| boxed.strip_prefix(marker)) {
        // `#mdos` alone may only be what the task is about.
        return (after_marker.is_some() && read(rest).run.is_some()).then_some(LineStart::Logseq);
    }
    let rest = boxed.strip_prefix('[')?.trim_start().strip_prefix(']')?;
    let start = &line[..line.len() - rest.len()];
    let is_spaced =
        start.ends_with(" [ ]") && start.contains(['-', '*', '+', '.', ')']) && rest.starts_with(char::is_whitespace);
    read(rest).is_opted_in().then_some(match after_marker {
        _ if start.contains('\u{a0}') => LineStart::NoBreakSpace,
        Some(_) if is_spaced => LineStart::WellFormed,
        _ => LineStart::Misspelt,
    })
}
