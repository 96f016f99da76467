//! Adds text to a note, changing none of the bytes that are there.

mod footer;

use std::ops::Range;

use mdos_ledger::line::without_ending;
use pulldown_cmark::{Event, HeadingLevel, Parser, Tag, TagEnd};

use crate::glob::composed;
use crate::note::{FrontMatter, front_matter};

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum AppendRefusal {
    #[error("it is saved as UTF-16, which the text is not; save it as UTF-8, and add the text by hand")]
    Utf16,
    #[error("it would bring a checkbox out of a comment or a code block, and that would run")]
    UncoversCheckbox,
}

/// Where text goes in a file.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    /// The heading of the section, which is made if it is missing.
    pub under: Option<&'a str>,
    /// The file is Markdown, so the text goes above a closing rule or a footer.
    pub is_note: bool,
}

/// The note with `text` at its end, or at the end of a section.
pub fn splice(note: &[u8], text: &[u8], Position { under, is_note }: Position<'_>) -> Result<Vec<u8>, AppendRefusal> {
    if note.starts_with(&[0xff, 0xfe]) || note.starts_with(&[0xfe, 0xff]) {
        return Err(AppendRefusal::Utf16);
    }
    let is_crlf = note.split_inclusive(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n"));
    let ending: &[u8] = if is_crlf { b"\r\n" } else { b"\n" };
    // Replace each invalid byte with `?`, so that offsets still match the note.
    let masked: String =
        note.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect();
    let found = under.and_then(|heading| section(&masked, heading));
    let whole = found.clone().unwrap_or(body_start(&masked)..note.len());
    let footer = is_note.then(|| footer::start(&masked, whole.clone(), &String::from_utf8_lossy(text))).flatten();
    let end = match footer.or(found.as_ref().map(|section| section.end)) {
        Some(end) => after_last_text(&masked, end),
        None => note.len(),
    };
    let (before, after) = note.split_at(end);

    let mut spliced = before.to_vec();
    let is_blank = before.strip_prefix("\u{feff}".as_bytes()).unwrap_or(before).is_empty();
    if !is_blank && !before.ends_with(b"\n") {
        spliced.extend(ending);
    }
    if let Some(heading) = under.filter(|_| found.is_none()) {
        if !is_blank && !spliced.ends_with(&ending.repeat(2)) {
            spliced.extend(ending);
        }
        spliced.extend(
            [if heading.starts_with('#') { "" } else { "## " }.as_bytes(), heading.as_bytes(), ending].concat(),
        );
    }
    for line in text.strip_suffix(b"\n").unwrap_or(text).split(|byte| *byte == b'\n') {
        spliced.extend([line.strip_suffix(b"\r").unwrap_or(line), ending].concat());
    }
    // Directly above an underlined heading, the text would become part of it.
    let stands_apart = [&b"#"[..], b"***", b"___"].iter().any(|start| after.starts_with(start));
    if after.first().is_some_and(|first| !first.is_ascii_whitespace()) && !stands_apart {
        spliced.extend(ending);
    }
    spliced.extend(after);
    Ok(spliced)
}

/// How often the lines of `text` occur together in the note.
pub fn count_copies(note: &[u8], text: &[u8]) -> usize {
    copies(&split_lines(note), &split_lines(text)).len()
}

/// The note without the `text` that was added when it had `earlier_copies` of it. `None` if no added copy is left, or if
/// it matters which copy is removed, since any of them may be a person's.
pub fn unsplice(note: &[u8], text: &[u8], earlier_copies: usize) -> Option<Vec<u8>> {
    let [lines, added] = [note, text].map(split_lines);
    let places = copies(&lines, &added);
    let first = *places.first().filter(|_| places.len() > earlier_copies)?;
    let last = *places.last()?;
    let is_any_copy_as_good = starts_with(&lines[first + added.len()..], &lines[first..last]);
    is_any_copy_as_good.then(|| [&lines[..last], &lines[last + added.len()..]].concat().concat())
}

fn split_lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n').collect()
}

/// The index of the first line of each copy of `wanted`.
fn copies(lines: &[&[u8]], wanted: &[&[u8]]) -> Vec<usize> {
    (0..lines.len()).filter(|at| starts_with(&lines[*at..], wanted)).collect()
}

/// Line endings do not matter.
fn starts_with(lines: &[&[u8]], start: &[&[u8]]) -> bool {
    lines.len() >= start.len()
        && lines.iter().zip(start).all(|(one, other)| without_ending(one) == without_ending(other))
}

/// The offset after the byte order mark and the front matter.
fn body_start(note: &str) -> usize {
    let text = note.trim_start_matches('\u{feff}');
    let body = match front_matter(text) {
        FrontMatter::Closed { body, .. } => body,
        _ => 0,
    };
    note.len() - text.len() + body
}

/// The offset after the last line before `end` that is not blank.
fn after_last_text(note: &str, end: usize) -> usize {
    let last = note[..end].trim_end().len();
    note[last..end].find('\n').filter(|_| last > 0).map_or(end, |newline| last + newline + 1)
}

/// The span of a section, with its heading.
fn section(note: &str, heading: &str) -> Option<Range<usize>> {
    let exact = |line: &str| composed(line.trim().trim_matches('#').trim()).to_lowercase();
    // Templates often decorate a heading, as in `## 📰 News`.
    let bare = |line: &str| exact(line).trim_matches(|c: char| !c.is_alphanumeric()).to_owned();
    let has_bare_name = exact(heading) == bare(heading);
    section_where(note, |line| exact(line) == exact(heading))
        .or_else(|| section_where(note, |line| has_bare_name && bare(line) == bare(heading)))
}

fn section_where(note: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Range<usize>> {
    let start = body_start(note);
    let mut depth = 0;
    let mut open = None::<(HeadingLevel, usize)>;
    let mut end = note.len();
    for (event, span) in Parser::new(&note[start..]).into_offset_iter() {
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::List(_)) => depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::List(_)) => depth -= 1,
            Event::Start(Tag::Heading { level, .. }) if depth == 0 => match open {
                Some((section, _)) if level <= section => {
                    end = start + span.start;
                    break;
                }
                None if note[start + span.start..].lines().next().is_some_and(&is_wanted) => {
                    open = Some((level, start + span.start))
                }
                _ => {}
            },
            _ => {}
        }
    }
    open.map(|(_, heading)| heading..end)
}
