//! Puts what a job wrote to `$MDOS_RESULT` below its ticked line, as text that can do nothing but link.

use mdos_ledger::text::plain;

use super::boxes::CheckboxSpans;
use super::outline::is_list_item;

/// The lines of `result` as sub-items of the item at `found`. Each begins with a line ending.
pub(super) fn as_children(result: &str, note: &str, found: &CheckboxSpans, ending: &str) -> String {
    let indent = child_indent(note, found);
    let lines = result.lines().map(inert).filter(|line| !line.is_empty());
    lines.map(|line| format!("{ending}{indent}- {line}")).collect()
}

/// The indentation of the item's first sub-item. If it has none, the note's usual indentation.
fn child_indent(note: &str, found: &CheckboxSpans) -> String {
    let indent_of = |line: &str| line[..line.len() - line.trim_start_matches([' ', '\t', '>']).len()].to_owned();
    let is_item = |line: &&str| is_list_item(&line[indent_of(line).len()..]);
    if let Some(child) = note[found.line.end..].lines().nth(1).filter(is_item).filter(|_| found.has_children) {
        return indent_of(child);
    }
    let prefix = &note[found.line.start..found.status.start - 1];
    let own = indent_of(prefix);
    let marker_width = prefix.len() - own.len();
    let uses_tabs = !own.contains('>') && note.lines().filter(is_item).any(|line| line.starts_with('\t'));
    own + &if uses_tabs && marker_width <= 4 { "\t".to_owned() } else { " ".repeat(marker_width) }
}

/// One line, escaped so that it holds no checkbox, tag, field, comment, code or HTML. Links stay.
fn inert(line: &str) -> String {
    let line = plain(line);
    let line = line.trim();
    let line = ["- ", "* ", "+ "].iter().find_map(|bullet| line.strip_prefix(bullet)).unwrap_or(line).trim_start();
    let mut escaped = String::new();
    for (at, c) in line.char_indices() {
        let before = &line[..at];
        let after = &line[at + c.len_utf8()..];
        let opens_block = match c {
            '-' | '*' | '+' | '>' | '_' | '=' | '~' => at == 0,
            '.' | ')' => at > 0 && before.bytes().all(|byte| byte.is_ascii_digit()) && after.starts_with(' '),
            _ => false,
        };
        let is_active = match c {
            '\\' | '`' | '<' | '$' => true,
            '%' => before.ends_with('%') || after.starts_with('%'),
            ':' => before.ends_with(':'),
            // In the middle of a word, `#` is the heading of a link or the fragment of an address.
            '#' => !before.ends_with(|c: char| c.is_alphanumeric() || c == '/'),
            '[' => !before.ends_with('[') && after.chars().nth(1) == Some(']'),
            // Obsidian fetches a Markdown image as soon as it shows the note.
            '!' => after.starts_with('[') && !after.starts_with("[["),
            _ => false,
        };
        escaped.extend((opens_block || is_active).then_some('\\'));
        escaped.push(c);
    }
    escaped
}
