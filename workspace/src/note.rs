//! The two parts of a Markdown note: its front matter and its body.

use std::ops::Range;

use crate::diagnostic::{Fault, fault};
use crate::yaml::{self, Node};

#[derive(Debug, PartialEq)]
pub enum FrontMatter {
    Absent,
    /// The front matter opens at this offset and never closes.
    Unclosed(usize),
    Closed {
        yaml: Range<usize>,
        body: usize,
    },
}

/// Each line without its ending, and the offset at which it starts.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split('\n').scan(0, |offset, line| Some((std::mem::replace(offset, *offset + line.len() + 1), line)))
}

pub fn front_matter(text: &str) -> FrontMatter {
    let mut lines = lines(text).skip_while(|(_, line)| line.trim().is_empty());
    let Some((opening, fence)) = lines.next().filter(|(_, line)| line.trim() == "---") else {
        return FrontMatter::Absent;
    };
    match lines.find(|(_, line)| matches!(line.trim_end(), "---" | "...")) {
        Some((closing, line)) => FrontMatter::Closed {
            yaml: opening + fence.len() + 1..closing,
            body: text.len().min(closing + line.len() + 1),
        },
        None => FrontMatter::Unclosed(opening),
    }
}

/// The parsed front matter, if there is any, and the offset of the body.
pub fn split(text: &str) -> Result<(Option<Node>, usize), Fault> {
    match front_matter(text) {
        FrontMatter::Absent => Ok((None, 0)),
        FrontMatter::Unclosed(at) => {
            Err(fault(&(at..at + 3), "the front matter is never closed", "end it with a `---` line"))
        }
        FrontMatter::Closed { yaml, body } => Ok((Some(yaml::parse(text, yaml)?), body)),
    }
}

/// Whether the front matter has an `mdos` key. This does not rely on the YAML being valid, since a broken intent must
/// be reported, not skipped.
pub fn addresses_mdos(text: &str) -> bool {
    let is_key = |line: &str| {
        let (key, _) = line.split_once(':').unwrap_or_default();
        key.trim().trim_matches(['"', '\'', '{']).eq_ignore_ascii_case("mdos")
    };
    match front_matter(text) {
        FrontMatter::Absent => false,
        FrontMatter::Unclosed(at) => text[at..].lines().take_while(|line| !line.starts_with("```")).any(is_key),
        FrontMatter::Closed { yaml, .. } if !text[yaml.clone()].to_ascii_lowercase().contains("mdos") => false,
        FrontMatter::Closed { yaml, .. } => match yaml::parse(text, yaml.clone()).as_ref().map(Node::pairs) {
            Ok(Ok(pairs)) => pairs.iter().any(|(key, _)| is_key(&format!("{}:", key.name))),
            _ => text[yaml].lines().any(is_key),
        },
    }
}

/// A fault at the first Git conflict marker, if there is one.
pub fn conflict_marker(text: &str) -> Option<Fault> {
    let (at, line) = lines(text).find(|(_, line)| line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>"))?;
    Some(fault(
        &(at..at + line.len()),
        "the file has a Git conflict marker",
        "finish the merge, and remove the markers",
    ))
}

/// Whether the fenced block that spans `block` has a closing fence.
pub fn is_closed(block: &str) -> bool {
    let fence = |line: &str| {
        let line = line.trim_start_matches([' ', '\t', '>']).trim_end();
        let length = line.len() - line.trim_start_matches(['`', '~']).len();
        (line[..length].to_owned(), length == line.len())
    };
    match (block.lines().next().map(fence), block.lines().skip(1).last().map(fence)) {
        (Some((opening, _)), Some((closing, bare))) => bare && closing.starts_with(&opening),
        _ => false,
    }
}
