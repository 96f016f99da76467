//! Writes mdos's part of the status note. That part lies between two comments, and text outside them stays.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::Path;

use mdos_ledger::Digest;
use mdos_workspace::layout::Layout;

use super::{edit_note, read_note};
use crate::observe::writers::require_saved;

const BEGIN: &str = "<!-- mdos rewrites everything from here to its closing comment";
/// Follows `BEGIN`. Earlier releases wrote only a colon here, so the checksum is found as the comment's last word.
const ADVICE: &str = ", so write your own text above or below that part. Checksum:";
const END: &str = "<!-- mdos: end -->";
/// Each box has this comment, with the id of the request that a tick makes.
const BOX: &str = "<!-- mdos: box ";

/// A line with a box that a person can tick.
pub fn checkbox(label: &str, id: &str) -> String {
    format!("- [ ] {label} {BOX}{id} -->")
}

/// The id of the box on this line, and whether it is ticked. A plugin may have added a date after the comment.
fn read_box(line: &str) -> Option<(&str, bool)> {
    let (status, rest) = line.strip_prefix(['-', '*', '+'])?.strip_prefix(" [")?.split_once(']')?;
    Some((rest.split_once(BOX)?.1.split_once(' ')?.0, status.eq_ignore_ascii_case("x")))
}

fn ticked_in(text: &str) -> Vec<String> {
    text.lines().filter_map(read_box).filter(|(_, is_ticked)| *is_ticked).map(|(id, _)| id.to_owned()).collect()
}

/// The ids of the boxes that are ticked.
pub fn ticked(note: &Path) -> io::Result<Vec<String>> {
    require_saved(note)?;
    Ok(ticked_in(&String::from_utf8_lossy(&read_note(note)?.unwrap_or_default())))
}

/// The lines that are not blank, without their ticks and the date that a plugin adds to a tick.
fn bare_lines(body: &str) -> impl Iterator<Item = String> {
    let bare = |line: &str| match read_box(line).and(line.split_once(']')) {
        Some((_, rest)) => ["✅", "[completion::"]
            .iter()
            .fold(rest, |rest, date| rest.split(date).next().unwrap_or(rest))
            .trim()
            .to_owned(),
        None => line.trim_end().to_owned(),
    };
    body.lines().map(bare).filter(|line| !line.is_empty())
}

fn checksum(body: &str) -> String {
    Digest::of(bare_lines(body).collect::<Vec<_>>().join("\n")).short()
}

/// A callout with the lines of `edited` that `body` lacks. mdos cannot tell which of them a person typed.
fn rescued(edited: &str, body: &str) -> String {
    let kept: BTreeSet<_> = bare_lines(body).collect();
    let lines: String =
        bare_lines(edited).filter(|line| !kept.contains(line)).map(|line| format!("\n> {line}")).collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n\n> [!note] Moved out of mdos's part, in which someone had typed{lines}")
    }
}

/// mdos's part of an existing note.
struct Part {
    span: Range<usize>,
    /// The checksum of the text that mdos wrote.
    written: String,
    body: String,
}

impl Part {
    fn find(note: &[u8]) -> Option<Self> {
        let position = |text: &str, from: usize| {
            note[from..].windows(text.len()).position(|window| window == text.as_bytes()).map(|at| from + at)
        };
        let start = position(BEGIN, 0)?;
        let end = position(END, start);
        let inside = String::from_utf8_lossy(&note[start + BEGIN.len()..end.unwrap_or(note.len())]);
        let (comment, body) = inside.split_once(" -->").unwrap_or(("", &inside));
        let written = comment.rsplit(' ').next().unwrap_or_default();
        Some(Self {
            span: start..end.map_or(note.len(), |end| end + END.len()),
            written: written.into(),
            body: body.into(),
        })
    }
}

/// Brings the note up to date. What a person has typed in mdos's part is moved below that.
pub fn write(layout: &Layout, note: &Path, body: &str) -> io::Result<()> {
    let sum = checksum(body);
    let edit = |old: &[u8]| {
        let part = Part::find(old);
        let edited = part.as_ref().filter(|part| part.written != checksum(&part.body));
        if part.as_ref().is_some_and(|part| part.written == sum) && edited.is_none() {
            return None;
        }
        let below = edited.map(|part| rescued(&part.body, body)).unwrap_or_default();
        // A box that was ticked since the cycle looked stays ticked, for the next cycle.
        let ticks = ticked_in(&String::from_utf8_lossy(old));
        let with_tick = |line: &str| match read_box(line) {
            Some((id, _)) if ticks.iter().any(|ticked| ticked == id) => line.replacen("[ ]", "[x]", 1) + "\n",
            _ => format!("{line}\n"),
        };
        let own =
            format!("{BEGIN}{ADVICE} {sum} -->\n{}\n{END}{below}", body.lines().map(with_tick).collect::<String>());
        Some(match part {
            Some(Part { span, .. }) => [&old[..span.start], own.as_bytes(), &old[span.end..]].concat(),
            None => [old, if old.is_empty() { b"" } else { b"\n\n" }, own.as_bytes(), b"\n"].concat(),
        })
    };
    edit_note(layout, note, edit).map(drop)
}
