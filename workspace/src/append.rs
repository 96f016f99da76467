//! Adds text to a note, changing none of the bytes that are there.

use mdos_ledger::line::without_ending;
use pulldown_cmark::{Event, HeadingLevel, Parser, Tag, TagEnd};

use crate::glob::composed;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum AppendRefusal {
    #[error("it is saved as UTF-16, which the text is not; save it as UTF-8, and add the text by hand")]
    Utf16,
    #[error("it would bring a checkbox out of a comment or a code block, and that would run")]
    UncoversCheckbox,
}

/// The note with `text` at its end, or at the end of the section `under`, which is made if it is missing.
pub fn splice(note: &[u8], text: &[u8], under: Option<&str>) -> Result<Vec<u8>, AppendRefusal> {
    if note.starts_with(&[0xff, 0xfe]) || note.starts_with(&[0xfe, 0xff]) {
        return Err(AppendRefusal::Utf16);
    }
    let is_crlf = note.split_inclusive(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n"));
    let ending: &[u8] = if is_crlf { b"\r\n" } else { b"\n" };
    // Replace each invalid byte with `?`, so that offsets still match the note.
    let masked: String =
        note.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect();
    let found = under.and_then(|heading| section_end(&masked, heading));
    let (before, after) = note.split_at(found.unwrap_or(note.len()));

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
    if !after.is_empty() && !after.starts_with(b"#") && !after[0].is_ascii_whitespace() {
        spliced.extend(ending);
    }
    spliced.extend(after);
    Ok(spliced)
}

/// The note without `text`, if the lines of `text` occur in it consecutively exactly once.
pub fn unsplice(note: &[u8], text: &[u8]) -> Option<Vec<u8>> {
    let [lines, added] = [note, text].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let same = |(one, other): (&&[u8], &&[u8])| without_ending(one) == without_ending(other);
    let is_at = |at: &usize| lines[*at..].iter().zip(&added).all(same);
    let mut places = (0..=lines.len().checked_sub(added.len())?).filter(is_at);
    let at = places.next().filter(|_| places.next().is_none())?;
    Some([&lines[..at], &lines[at + added.len()..]].concat().concat())
}

/// The offset after the last line of the section that is not blank.
fn section_end(note: &str, heading: &str) -> Option<usize> {
    let name = |line: &str| composed(line.trim().trim_matches('#').trim()).to_lowercase();
    let start = match crate::note::front_matter(note.trim_start_matches('\u{feff}')) {
        crate::note::FrontMatter::Closed { body, .. } => body,
        _ => 0,
    } + (note.len() - note.trim_start_matches('\u{feff}').len());
    let mut depth = 0;
    let mut open = None::<HeadingLevel>;
    let mut end = note.len();
    for (event, span) in Parser::new(&note[start..]).into_offset_iter() {
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::List(_)) => depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::List(_)) => depth -= 1,
            Event::Start(Tag::Heading { level, .. }) if depth == 0 => match open {
                Some(section) if level <= section => {
                    end = start + span.start;
                    break;
                }
                None if note[start + span.start..].lines().next().is_some_and(|line| name(line) == name(heading)) => {
                    open = Some(level)
                }
                _ => {}
            },
            _ => {}
        }
    }
    let last = open.map(|_| note[..end].trim_end().len())?;
    Some(note[last..end].find('\n').map_or(end, |newline| last + newline + 1))
}
